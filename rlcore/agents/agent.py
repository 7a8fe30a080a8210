"""What `QTable` and `DQN` both offer, built on the interface in `family.py`."""

from collections.abc import Iterator
from itertools import starmap
from typing import Any

import numpy as np

from rlcore import rules
from rlcore.agents.exploration import best_action, choose_action, random_action
from rlcore.agents.resuming import Resumable
from rlcore.protocol import Agent, Array
from rlcore.schedules import current
from rlcore.spaces import describe_space
from rlcore.spaces.transitions import Trajectory, Transitions
from rlcore.support import checks


class BuiltInAgent(Resumable):
    """Acting, observing, and the questions that change nothing."""

    __slots__ = ()

    @property
    def steps(self) -> int:
        """The number of transitions observed, in all streams."""
        return self._steps

    @property
    def episodes(self) -> int:
        """The number of episodes seen to end, in all streams."""
        return self._episodes

    @property
    def epsilon(self) -> float:
        """The present chance of a random action."""
        return current(self.resolved.epsilon, self._steps, self._episodes)

    def act(self, obs: Any, *, greedy: bool = False, mask: Any = None) -> Any:
        """Choose an allowed action: ε-greedily, or with `greedy` the first argmax of `q_values`."""
        reader = self.reader
        state, mask = reader.situation(obs, mask)
        actions, random = reader.actions, self._random.random
        if not (self._explores or greedy):
            self.set_exploring(True)
        if (
            not greedy
            and self._explorer
            and (index := self._explorer.choose(state, mask)) is not None
        ):
            return actions.action(index)
        if actions.factored:
            values, epsilon = self.preferences_of(state, greedy), 0.0 if greedy else self.epsilon
            index = choose_action(values, mask, epsilon, None if greedy else random, actions.spans)
        elif greedy:
            index = best_action(self.preferences_of(state, True), mask, None)
        elif current(self.resolved.epsilon, self._steps, self._episodes) > random():
            index = random_action(actions.n, mask, random())
        else:
            index = best_action(self.preferences_of(state, False), mask, random)
        return actions.action(index)

    def act_batch(self, rows: Array, masks: Array | None, greedy: bool) -> Array:
        """Return an encoded action for each encoded row, from one pass."""
        values, actions = self._checked_preferences(rows, greedy), self.reader.actions
        if greedy:
            return self._best(values, masks)
        if not self._explores:
            self.set_exploring(True)
        chance = self.epsilon, self._random.random, actions.spans if actions.factored else None
        indices = []
        for row, preferences in enumerate(values.tolist()):
            mask = None if masks is None else masks[row]
            index = self._explorer and self._explorer.choose(rows[row], mask)
            indices.append(choose_action(preferences, mask, *chance) if index is None else index)
        return np.array(indices)

    def _best(self, values: Array, masks: Array | None) -> Array:
        allowed, actions = rules.masked(values, masks), self.reader.actions
        best: Array = (actions.in_rows(allowed) if actions.factored else allowed).argmax(-1)
        return best

    def _returns(self, preferences: Array, masks: Array | None) -> Array:
        actions, values = self.reader.actions, preferences.astype(np.float64, copy=False)
        if not actions.factored:
            return rules.masked(self.as_returns(values), masks)  # type: ignore[no-any-return]
        padded = np.where(actions.present, actions.in_rows(values), values.min(initial=0))
        allowed = actions.present if masks is None else actions.in_rows(masks, 0)
        return rules.level_returns(self.as_returns(padded), allowed)  # type: ignore[no-any-return]

    def _checked_preferences(self, rows: Array, greedy: bool) -> Array:
        values = self.preferences(rows, greedy)
        if np.isnan(values).any():
            raise ValueError("the agent's values contain NaN")
        return values

    def observe(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        *,
        mask: Any = None,
        next_mask: Any = None,
    ) -> None:
        """Learn from one transition, whoever chose its action."""
        transition = self.reader.transition(
            self._trajectory, obs, action, reward, next_obs, terminated, truncated, mask, next_mask
        )
        if self._explorer is not None:
            self._explorer.note(transition)
            self._explorer = None if self._explorer.has_stopped else self._explorer
        self._learn(self._trajectory, transition)

    def observe_in(self, trajectory: Trajectory, /, *transition: Any, **keywords: Any) -> None:
        """Call `observe` for another trajectory than the agent's own."""
        own, self._trajectory = self._trajectory, trajectory
        try:
            self.observe(*transition, **keywords)
        finally:
            self._trajectory = own

    def observe_batch(self, trajectory: Trajectory, steps: Transitions) -> None:
        """Learn from an encoded step of each of several copies."""
        if self._explorer is not None:
            self._explorer.note_batch(steps)
            self._explorer = None if self._explorer.has_stopped else self._explorer
        self._learn_batch(trajectory, steps)

    def q_values(self, obs: Any, *, mask: Any = None) -> Array:
        """Return each action's estimated return in the reward's own units, or -inf if masked.

        A factored agent has a row for each dimension, padded with -inf: a level's return, with the
        best ones in the other dimensions.
        """
        state, mask = self.reader.situation(obs, mask)
        return self._returns(np.array(self.preferences_of(state, True)), mask)

    def predict(self, observations: Any, *, mask: Any = None) -> Any:
        """Return `act(greedy=True)` for each of many observations, as one array.

        They may be batched as a vector environment does it, or be a list or a DataFrame. `mask`
        has a row for each, or is one for all.
        """
        best = starmap(self._best, self._chunks(observations, mask))
        return self.reader.actions.actions(np.concatenate([self.reader.actions.none(0), *best]))

    def predict_values(self, observations: Any, *, mask: Any = None) -> Array:
        """Return `q_values` for each of many observations, given as for `predict`."""
        none = self._returns(np.zeros((0, self.reader.actions.n)), None)
        return np.concatenate([none, *starmap(self._returns, self._chunks(observations, mask))])

    def _chunks(self, observations: Any, mask: Any) -> Iterator[tuple[Array, Array | None]]:
        for rows, masks in self.reader.batches(observations, mask):
            yield self._checked_preferences(rows, True), masks

    def diagnostics(self) -> dict[str, float]:
        """Return how learning goes: `steps`, `episodes`, `updates`, `epsilon` and four more.

        `loss`, `mean_value` and `error` (the size of target minus value) are means over the last
        500 to 1,000 updates, in the reward's own units, and NaN before the first. `curious` is
        whether curiosity is at work: it stops once it has seen too many cells.
        """
        counts = {"steps": self._steps, "episodes": self._episodes, "updates": self.tally.updates}
        exploring = {"epsilon": self.epsilon, "curious": self._explorer is not None}
        return {**counts, **exploring, **self.tally.recent()}

    def start_from(self, source: "BuiltInAgent") -> None:
        """Take over a trained agent's values, so that this one plays as it does and goes on.

        The two need the same spaces and the same table or network. This agent keeps its own
        settings, counters and replay.
        """
        if not isinstance(source, BuiltInAgent) or source.kind != self.kind:
            raise TypeError(f"source must be a {self.kind}, not a {type(source).__name__}")
        for name in ("observation_space", "action_space"):
            theirs, ours = getattr(source, name), getattr(self, name)
            if not checks.equal(describe_space(theirs), describe_space(ours)):
                raise ValueError(f"source has the {name} {theirs}, but this agent has {ours}")
        self.take_values(source)

    def stream(self) -> Agent:
        """Return an agent that shares this one's learning and has its own trajectory.

        Use one for each player of a game, or each copy of an environment.
        """
        return Stream(self)


class Stream:
    """One more trajectory for an agent."""

    def __init__(self, agent: BuiltInAgent) -> None:
        self._agent, self._trajectory = agent, agent.new_trajectory()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._agent.rejoin(self._trajectory)

    def act(self, obs: Any, **keywords: Any) -> Any:
        """See `Agent`."""
        return self._agent.act(obs, **keywords)

    def observe(self, *transition: Any, **keywords: Any) -> None:
        """Call the agent's own `observe`, which a subclass may have changed."""
        self._agent.observe_in(self._trajectory, *transition, **keywords)

    def q_values(self, obs: Any, *, mask: Any = None) -> Array:
        """The agent's `q_values`."""
        return self._agent.q_values(obs, mask=mask)

    def stream(self) -> Agent:
        """Another stream of the same agent."""
        return self._agent.stream()
