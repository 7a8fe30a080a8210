"""The DQN agent: what to store, when to learn and how to act."""

import math
from collections.abc import Mapping
from itertools import compress
from threading import RLock
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from gymnasium import Space

from rlcore import rules
from rlcore.agents.agent import BuiltInAgent
from rlcore.agents.deep import format_1
from rlcore.agents.deep.backends import choose_backend, make_learner
from rlcore.agents.deep.experience import Experience
from rlcore.agents.deep.guard import Guard, in_force
from rlcore.agents.deep.handover import settings_to_take_over
from rlcore.agents.deep.learner import Learner
from rlcore.agents.deep.presets import resolve
from rlcore.agents.deep.scaling import Scaling
from rlcore.agents.deep.settings import Settings
from rlcore.agents.settings import document, takes
from rlcore.protocol import Array, State
from rlcore.replay.minibatch import NOW
from rlcore.replay.ring import no_latest_steps
from rlcore.schedules import current
from rlcore.spaces.transitions import Trajectory, Transition, Transitions
from rlcore.support import checks

if TYPE_CHECKING:
    import torch

_AVERAGE_WARM_UP = 10
_NOTHING_SEEN: tuple[int, Array, Array] = -1, np.empty(0), np.empty(0)


class DQN(BuiltInAgent):
    """A deep Q-network (Mnih et al. 2015) whose defaults need no tuning.

    A keyword left at `None` takes the preset's value, adapted to the keywords given.

    Args:
        observation_space: Any nesting of `Box`, `Discrete`, `MultiDiscrete`, `MultiBinary`,
            `Tuple` and `Dict`.
        action_space: The same, with bounds on each `Box`.
    """

    __slots__ = ("_last_values", "_lock", "experience", "guard", "learner", "scaling")
    kind, declaration, _values_key = "DQN", Settings, "learner"
    resolved: Settings
    experience: Experience
    scaling: Scaling
    learner: Learner
    guard: Guard | None
    from_format_1 = staticmethod(format_1.upgrade)

    @takes(Settings)
    def __init__(
        self, observation_space: Space[Any], action_space: Space[Any], **keywords: Any
    ) -> None:
        self._construct((observation_space, action_space), keywords, resolve)

    @classmethod
    def classic(
        cls, observation_space: Space[Any], action_space: Space[Any], **keywords: Any
    ) -> Self:
        """The textbook algorithm, with the same keywords. Its defaults never change.

        A plain ReLU network, one-step targets, the Huber loss, Adam, a copied target network and
        ε-greedy exploration, with nothing normalised.
        """
        return cls.from_preset("classic", observation_space, action_space, **keywords)

    @classmethod
    def rainbow(
        cls, observation_space: Space[Any], action_space: Space[Any], **keywords: Any
    ) -> Self:
        """The default agent with the parts of Rainbow (Hessel et al. 2018), and the same keywords.

        It is double, dueling, prioritized, categorical and, without a `network`, noisy.
        """
        parts: dict[str, Any] = {"double": True, "dueling": True, "prioritized": True}
        parts["distribution"] = keywords.get("loss") is None and "categorical"
        parts["noisy"] = keywords.get("network") is None
        return cls(observation_space, action_space, **parts | keywords)

    def _build(self) -> None:
        settings, reader = self.resolved, self.reader
        coder, levels = reader.observations, reader.actions.levels
        self._backend = choose_backend(settings, coder, levels)
        generator = np.random.default_rng(settings.seed)
        experience = Experience(settings, reader, generator)
        scaling = experience.scaling
        learner = make_learner(self._backend, settings, coder, levels, scaling, generator)
        self._set_reserved(experience=experience, scaling=scaling, learner=learner, guard=None)
        self._last_values = _NOTHING_SEEN
        self._lock = RLock()
        """Lets other threads ask questions while one trains."""

    def _adopt(self, settings: Settings) -> None:
        with self._lock:
            if settings.gamma != self.resolved.gamma:
                self.experience.ring.check_rediscount(self.resolved.gamma)
            settings = in_force(settings, self.guard)
            self.learner.adopt(settings)
            self.experience.adopt(settings)

    def set_guard(self, guard: Guard | None) -> None:
        # Also to be called after a change in the guard.
        with self._lock:
            had_guard, self._last_values = bool(self.guard), _NOTHING_SEEN
            self._set_reserved(guard=guard)
            if guard is not None or had_guard:
                self._adopt(self.resolved)

    def _load_guard(self, state: State | None) -> None:
        guard = None
        if state is not None:
            guard = Guard(self.resolved, self.reader, self.experience)
            guard.load_state_dict(state)
        self.set_guard(guard)

    @property
    def advantage(self) -> float:
        # The factor of advantage learning in force.
        return self.learner.settings.advantage

    @property
    def network(self) -> "torch.nn.Module":
        """The module being trained, current on every backend.

        Its weights are not the whole policy, which also has scaling and averaged weights. To give
        it to a new agent, call `new.start_from(agent)`.
        """
        return self.learner.network

    @property
    def backend(self) -> str:
        """`"fused"` or `"torch"`."""
        return self._backend

    @property
    def settings(self) -> Mapping[str, Any]:
        """Each constructor keyword's value in force. It is read-only; see `configure`."""
        return MappingProxyType({**super().settings, "backend": self._backend})

    def return_distribution(self, obs: Any) -> tuple[Array, Array]:
        """Return `(returns, probabilities)`, each with a row for each action.

        The returns rise, in the reward's own units, and each row's mean is its `q_values`. It
        needs an agent with a `distribution`.
        """
        if self.resolved.distribution is None:
            raise ValueError('this agent learns only means; build it with distribution="quantile"')
        row, actions = self.reader.situation(obs, None)[0], self.reader.actions
        with self._lock:
            returns, probabilities = self.learner.distribution(row, self.is_averaged)
            means = self._returns(self.preferences(row[None], True)[0], None)
            returns /= self.scaling.reward_scale
        spread = (
            np.sort(returns) - (returns * probabilities).sum(-1)[:, None]
        )  # quantiles may cross
        if actions.factored:
            spread, probabilities = (
                np.moveaxis(actions.in_rows(part.T, 0), 0, -1) for part in (spread, probabilities)
            )
        return means[..., None] + spread, probabilities

    def new_trajectory(self, copies: int = 1) -> Trajectory:
        return Trajectory(no_latest_steps(copies))

    def _learn(self, trajectory: Trajectory, transition: Transition) -> None:
        obs, action, reward, _, _, ended, mask, _ = transition
        with self._lock:
            joins = True
            if self.resolved.cut_returns and self.resolved.factored:
                joins = self._are_greedy(obs[None], action[None], mask).item()
            elif self.resolved.cut_returns:  # the same, sooner
                values = self._present_values(obs[None]).tolist()[0]
                best = max(values if mask is None else compress(values, mask.tolist()))
                joins = values[action] >= best and self.learner.updates > 0
            self.experience.add(trajectory.pending, transition, joins)
            if self._explorer and reward > self.scaling.rewards.limit:
                self._explorer.come_back(obs, action)
            self._advance(ended, self.experience.ring.added)

    def _learn_batch(self, trajectory: Trajectory, steps: Transitions) -> None:
        with self._lock:
            first, joins = self.experience.ring.added + 1, np.ones(len(steps.action), bool)
            if self.resolved.cut_returns:
                joins = self._are_greedy(steps.obs, steps.action, steps.mask)
            self.experience.add_batch(trajectory.pending, steps, joins)
            if self._explorer:
                for row in np.flatnonzero(steps.reward > self.scaling.rewards.limit):
                    self._explorer.come_back(steps.obs[row], steps.action[row])
            for stored, ended in enumerate(steps.ended.tolist(), first):
                self._advance(ended, stored)

    def _are_greedy(self, rows: Array, actions: Array, masks: Array | None) -> Array:
        """Only such a step may extend earlier returns, which exploration would bias."""
        values = self.reader.actions.in_rows(rules.masked(self._present_values(rows), masks))
        is_best = rules.value_of(values, actions.reshape(len(rows), -1)) >= values.max(-1)
        joins: Array = is_best.all(-1) & (self.learner.updates > 0)
        return joins

    def _present_values(self, rows: Array) -> Array:
        """Return the values that `act` has just chosen by, or else those of `q_values`."""
        steps, seen, values = self._last_values
        if steps == self._steps and seen.tobytes() == rows.tobytes():
            return values
        return (
            self.preferences(rows, True)
            if self.guard
            else self.learner.values(rows, self.is_averaged)
        )

    def _advance(self, ended: bool, stored: int) -> None:
        settings = self.resolved
        self._steps += 1
        self._episodes += ended
        if stored >= settings.learning_starts and self._steps % settings.train_every == 0:
            if (self.guard is None) != self._explores:
                self._review_guard()
            self._update(self._steps, 1.0)
        if settings.target_every and self._steps % settings.target_every == 0:
            self.learner.copy_to_target()
            self.experience.sampler.forget_values()

    def _review_guard(self) -> None:
        if self.guard is None:
            self.set_guard(Guard(self.resolved, self.reader, self.experience))
        elif self.guard.is_outgrown(self.resolved.train_every):
            self.set_guard(None)

    def rehearse(self, slowdown: float) -> None:
        # An update without a new step. Schedules go by the steps that it would have taken online.
        settings = self.resolved
        with self._lock:
            self._update(steps := (self.learner.updates + 1) * settings.train_every, slowdown)
            if settings.target_every and steps % settings.target_every < settings.train_every:
                self.learner.copy_to_target()

    def _update(self, steps: int, slowdown: float) -> None:
        settings, learner, experience = self.resolved, self.learner, self.experience
        average_rate = settings.average_rate
        if average_rate:  # a young average forgets faster, or the initial weights would linger
            young = _AVERAGE_WARM_UP / (_AVERAGE_WARM_UP + learner.updates)
            average_rate = max(average_rate, young)
        rate = current(settings.learning_rate, steps * experience.haste, self._episodes) * slowdown
        rates = rate, settings.target_rate or 0.0, average_rate
        batch = experience.draw(learner, steps, self._episodes)
        if self.guard is None:
            loss, value, error = learner.update(batch, rates)
            if settings.tied_levels:
                learner.tie_levels()
            if settings.centred:
                learner.centre_outputs(batch.observations[NOW])
        else:
            loss, value, error = self.guard.update(learner, batch, rates)
        scale = self.scaling.rewards.scale
        value, error = value / scale, error / scale
        experience.remember(value, error)
        self.tally.add(loss / scale / scale, value, error)

    def preferences_of(self, state: Array, greedy: bool) -> list[float]:
        values: list[float] = self.preferences(state[None], greedy).tolist()[0]
        if not math.isfinite(sum(values)):
            raise ValueError(f"the network's values are not finite: {values}")
        return values

    def preferences(self, rows: Array, greedy: bool) -> Array:
        with self._lock:
            if greedy:
                values = self.learner.values(rows, self.is_averaged)
                values = values / np.float64(self.scaling.reward_scale)
                return self.guard.rank(values, rows, self.advantage) if self.guard else values
            noise = self._random.getrandbits(32) if self.resolved.noisy else None
            values = self.learner.values(rows, False, noise)
            if self.guard is not None:
                values = self.guard.rank(values / self.scaling.reward_scale, rows, self.advantage)
            self._last_values = self._steps, rows, values
            return values

    @property
    def is_averaged(self) -> bool:
        """Whether greedy play uses the averaged weights."""
        return self.resolved.average_rate > 0 and self.learner.updates > 0

    def as_returns(self, preferences: Array) -> Array:
        factor = self.resolved.advantage * bool(self.learner.updates and not self.guard)
        return rules.narrow_gaps(preferences, factor) if factor else preferences

    def take_values(self, source: Self) -> None:
        presets = source._recipe.preset, self._recipe.preset
        units = settings_to_take_over(source.resolved, self.resolved, presets)
        if source.describe_network() != self.describe_network():
            raise ValueError("source's network has other layers than this agent's")
        if units:
            self._rebuild(self.resolved.changed(**units))
        with self._lock:
            self.learner.load_state_dict(source.learner.state_dict())
            self.experience.take_scaling(source.experience.state_dict(with_rows=False))
            self._load_guard(source.guard.state_dict(with_rows=False) if source.guard else None)

    def describe_network(self) -> State | None:
        if self.resolved.network is None:
            return None
        from rlcore.agents.deep.pytorch.model import tensors_of

        return {name: tuple(t.shape) for name, t in tensors_of(self.network).items()}

    def learning_state(self, replay: bool) -> State:
        return {
            "backend": self._backend,
            "learner": self.learner.state_dict(),
            "guard": self.guard and self.guard.state_dict(with_rows=replay),
            "latest": (self._trajectory if replay else self.new_trajectory()).pending,
            **self.experience.state_dict(with_rows=replay),
        }

    def load_learning_state(self, state: State) -> None:
        with self._lock:
            self.experience.load_state_dict(state)
            self.learner.load_state_dict(state["learner"])
            self._trajectory.pending[...] = checks.finite_array("latest", state["latest"], (1,))
            self._load_guard(state["guard"])


document(DQN, Settings)
