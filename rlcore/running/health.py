"""Noticing a run that can't have learnt."""

import warnings
from dataclasses import InitVar, asdict, dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlcore.agents.agent import BuiltInAgent
from rlcore.protocol import State
from rlcore.support import checks

_STILL_STEPS, _STILL_SHARE = 100, 0.8  # which episodes of five steps or more reach
_LARGEST_SCAN = 2_000_000  # entries of a table, about a millisecond


class LearningWarning(UserWarning):
    """`train` has ended a run that can't have learnt."""


@dataclass
class Experience:
    """What a run has met, as far as it is known: `steps` says over how many transitions."""

    space: InitVar[Space[Any]]
    steps: int = 0
    lowest: float = 0.0
    highest: float = 0.0
    """The range of the rewards and 0."""
    moved: bool = False
    """Whether an observation has changed inside an episode, or never could."""
    still_steps: int = 0

    def __post_init__(self, space: Space[Any]) -> None:
        self.moved = _has_one_value(space)
        self.first_obs: Any = None

    def state_dict(self) -> State:
        """Return the fields."""
        return asdict(self)

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""
        self.steps = checks.integer("the steps of experience", state["steps"], 0)
        self.still_steps = checks.integer("still_steps", state["still_steps"], 0)
        self.lowest, self.highest = checks.array(
            "the rewards' range", [state["lowest"], state["highest"]], (2,)
        ).tolist()
        self.moved = checks.flag("moved", state["moved"])


def _has_one_value(space: Space[Any]) -> bool:
    if isinstance(space, spaces.Dict):
        return all(map(_has_one_value, space.values()))
    if isinstance(space, spaces.Tuple):
        return all(map(_has_one_value, space))
    if isinstance(space, spaces.Box):
        return bool(np.all(space.low == space.high))
    if isinstance(space, spaces.MultiDiscrete):
        return bool(np.all(space.nvec == 1))
    return isinstance(space, spaces.Discrete) and bool(space.n == 1)


class Health:
    """Compares the end of one call of `train` with its start."""

    def __init__(self, agent: Any, experience: Experience) -> None:
        self._agent, self._experience = agent, experience
        self._built_in = isinstance(agent, BuiltInAgent)
        self._known_steps = experience.steps
        self._updates = agent.tally.updates if self._built_in else 0
        self._gamma = agent.settings["gamma"] if self._built_in else None
        self._start_values: list[float] | None = None

    def note_values(self) -> None:
        """See where the values begin, which the user may have set. Call after the first step."""
        agent = self._agent
        if self._start_values is not None or not self._built_in:
            return
        table = getattr(agent, "table", None)
        if table is None:
            table = BuiltInAgent.q_values(agent, self._experience.first_obs)
        known = table if table.size <= _LARGEST_SCAN else [-np.inf, np.inf]
        recent = np.nan_to_num(agent.tally.recent()["mean_value"])
        self._start_values = [np.min(known, initial=recent), np.max(known, initial=recent)]

    def warn(self, agent_steps: int) -> None:
        """Warn of the first sign, if any. The agent has had `agent_steps` in all its life."""
        seen = self._experience
        steps = seen.steps - self._known_steps
        # A short run of an old hand says little about what it has met and learnt.
        is_telling = 2 * seen.steps >= agent_steps
        sign = self._no_update(steps) or (is_telling and self._sign_in_experience())
        if steps and sign:
            warnings.warn(f"this run can't have learnt: {sign}", LearningWarning, stacklevel=3)

    def _no_update(self, steps: int) -> str | None:
        if not self._built_in or self._agent.tally.updates != self._updates:
            return None
        settings = self._agent.settings
        if self._updates and steps <= settings.get("train_every", 1) + settings["n_step"]:
            return None
        names = [name for name in ("learning_starts", "train_every", "n_step") if name in settings]
        waits = ", ".join(f"{name}={settings[name]:,}" for name in names)
        return (
            f"no update was made in its {steps:,} steps. Train for longer, or lower what the "
            f"agent waits for ({waits})"
        )

    def _sign_in_experience(self) -> str | None:
        seen = self._experience
        if seen.lowest == seen.highest == 0:
            return (
                f"every reward was 0, for {seen.steps:,} steps. Check that step returns the "
                "reward; if rewards are rare, train for longer, explore more, or reward progress"
            )
        is_long = seen.still_steps >= max(_STILL_STEPS, _STILL_SHARE * seen.steps)
        if is_long and not seen.moved and self._gamma != 0:
            return (
                f"the observation never changed within an episode, in {seen.steps:,} steps. Check "
                "that step returns the new state. For a bandit, use the observation_space "
                "Discrete(1), one step in each episode, or gamma=0"
            )
        return self._wild_values()

    def _wild_values(self) -> str | None:
        if self._start_values is None:
            return None
        seen, gamma = self._experience, max(self._gamma or 0, self._agent.settings["gamma"])
        if gamma == 1:
            return None
        low, high = seen.lowest / (1 - gamma), seen.highest / (1 - gamma)
        floor, ceiling = min(low, self._start_values[0]), max(high, self._start_values[1])
        value = self._agent.tally.recent()["mean_value"]
        slack = ceiling - floor  # a sound network overshoots now and then
        if np.isnan(value) or floor - slack <= value <= ceiling + slack:
            return None
        return (
            f"its values average {value:.3g}, outside the range of {low:.3g} to {high:.3g} that "
            f"the rewards allow with gamma={gamma:g}. They diverge: lower learning_rate or gamma, "
            "or give a DQN double=True or a slower target"
        )
