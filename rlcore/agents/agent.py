"""The side of a built-in agent that does not depend on how it learns."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from random import Random
from typing import Any, Self

import numpy as np
from gymnasium import Space

from rlcore import rules
from rlcore.agents.exploration import best_action, random_action
from rlcore.protocol import Agent, Array, State
from rlcore.schedules import Setting, current
from rlcore.spaces import build_space, describe_space
from rlcore.spaces.transitions import Reader, Trajectory, Transition, Transitions
from rlcore.support import checks


@dataclass
class Tally:
    """Running totals over updates, for logs."""

    updates: int = 0
    loss: float = 0.0
    value: float = 0.0

    def add(self, loss: float, value: float) -> None:
        """Count an update, with its loss and the value that it started from."""
        self.updates += 1
        self.loss += loss
        self.value += value


class BuiltInAgent(ABC):
    """Counters, exploration, streams and state, shared by `QTable` and `DQN`."""

    # Slots for what every step reads: they are found faster than entries of __dict__.
    __slots__ = ("__dict__", "__weakref__", "_episodes", "_random", "_steps", "_tally")
    _trajectory: Trajectory

    def __init__(self, reader: Reader, epsilon: Setting, seed: int | None) -> None:
        self.reader = reader
        self._epsilon = epsilon
        self._seed = checks.seed(seed)
        self._random = Random(self._seed)  # for single numbers, much faster than NumPy's
        self._steps = 0
        self._episodes = 0
        self._tally: Tally | None = None

    @property
    def observation_space(self) -> Space[Any]:
        """The space that the agent was built for."""
        return self.reader.observations.space

    @property
    def action_space(self) -> Space[Any]:
        """The space that the agent was built for."""
        return self.reader.actions.space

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
        return current(self._epsilon, self._steps, self._episodes)

    def act(self, obs: Any, *, greedy: bool = False, mask: Any = None) -> Any:
        """Choose an allowed action: ε-greedily, or with `greedy` the first argmax of `q_values`."""
        reader = self.reader
        state = reader.obs(obs)
        if mask is not None:
            mask = reader.choices(mask)
        random = self._random.random
        if greedy:
            index = best_action(self._preferences(state, True), mask, None)
        elif random() < current(self._epsilon, self._steps, self._episodes):
            index = random_action(reader.actions.n, mask, random())
        else:
            index = best_action(self._preferences(state, False), mask, random)
        return reader.actions.action(index)

    def q_values(self, obs: Any, *, mask: Any = None) -> Array:
        """Return each action's estimated return in the reward's own units, or -inf if masked."""
        state = self.reader.obs(obs)
        return self._q_values(state, None if mask is None else self.reader.choices(mask))

    def stream(self) -> Agent:
        """Return an agent that shares this one's learning and has its own trajectory.

        Use one for each player of a game, or each copy of an environment.
        """
        return Stream(self)

    def state_dict(self) -> State:
        """Return a copy of the whole learning state."""
        return copy.deepcopy(self.shared_state(replay=True))

    def load_state_dict(self, state: State) -> None:
        """Continue from the state of an agent with the same spaces and settings."""
        checks.same(state["description"], self.describe(), "")
        self._steps = checks.integer("steps", state["steps"], 0)
        self._episodes = checks.integer("episodes", state["episodes"], 0)
        self._random.setstate((3, tuple(state["random"].tolist()), None))
        self._trajectory.last_obs = state["last_obs"]
        self._load_learning(state["learning"])

    def shared_state(self, replay: bool) -> State:
        """Return the state, sharing its arrays."""
        return {
            "description": self.describe(),
            "steps": self._steps,
            "episodes": self._episodes,
            "random": np.array(self._random.getstate()[1], np.uint32),
            "last_obs": self._trajectory.last_obs,
            "learning": self._learning_state(replay),
        }

    def describe(self) -> State:
        return {
            **self.describe_learning(),
            "observation_space": describe_space(self.observation_space),
            "action_space": describe_space(self.action_space),
        }

    def _keep_tally(self) -> Tally:
        """Start the totals, which cost a little at each update, and return them."""
        self._tally = self._tally or Tally()
        return self._tally

    def act_batch(self, rows: Array, masks: Array | None, greedy: bool) -> Array:
        """Return an action's index for each row, from one pass over the table or network."""
        values = self._batch_preferences(rows, greedy)
        if np.isnan(values).any():
            raise ValueError("the agent's values contain NaN")
        if greedy:
            best: Array = rules.masked(values, masks).argmax(-1)
            return best
        random, epsilon, count = self._random.random, self.epsilon, self.reader.actions.n
        pairs = zip(values.tolist(), [None] * len(rows) if masks is None else masks, strict=True)
        return np.array(
            [
                random_action(count, mask, random())
                if random() < epsilon
                else best_action(row, mask, random)
                for row, mask in pairs
            ]
        )

    @abstractmethod
    def _preferences(self, state: Any, greedy: bool) -> list[float]:
        """Return what ranks the actions: in training, or in the order of `q_values`."""

    @abstractmethod
    def _batch_preferences(self, rows: Array, greedy: bool) -> Array: ...

    @abstractmethod
    def _q_values(self, state: Any, mask: Array | None) -> Array: ...

    @abstractmethod
    def learn(self, trajectory: Trajectory, transition: Transition) -> None: ...

    @abstractmethod
    def learn_batch(self, trajectory: Trajectory, steps: Transitions) -> None: ...

    @abstractmethod
    def new_trajectory(self, copies: int = 1) -> Trajectory: ...

    @abstractmethod
    def describe_learning(self) -> State:
        """Return the agent's `kind` and its resolved `settings`."""

    @abstractmethod
    def _learning_state(self, replay: bool) -> State: ...

    @abstractmethod
    def _load_learning(self, state: State) -> None: ...

    @abstractmethod
    def _rebuild(self, spaces: list[Space[Any]], state: State, **options: Any) -> None:
        """Initialise a blank instance as the agent that `state` describes."""

    @classmethod
    def from_state(cls, state: State, **options: Any) -> Self:
        agent = cls.__new__(cls)
        agent.__setstate__((state, options, {}))
        return agent

    def _finish_building(self) -> None:
        """Note which attributes a copy rebuilds. Any others are a subclass's, or the user's."""
        self._own = {"_own", "_preset", *(name for name in vars(self) if name.startswith("_"))}

    def options(self) -> dict[str, Any]:
        """Return what a copy needs beside the state."""
        return {}

    def __getstate__(self) -> tuple[State, dict[str, Any], dict[str, Any]]:
        # Copying the attributes would cut the ties between arrays and their views.
        added = {name: value for name, value in vars(self).items() if name not in self._own}
        return self.shared_state(replay=True), self.options(), added

    def __setstate__(self, parts: tuple[State, dict[str, Any], dict[str, Any]]) -> None:
        state, options, added = parts
        names = ("observation_space", "action_space")
        self._rebuild([build_space(state["description"][name]) for name in names], state, **options)
        self.load_state_dict(state)
        vars(self).update(added)


class Stream:
    """One more trajectory for an agent."""

    def __init__(self, agent: BuiltInAgent) -> None:
        self._agent = agent
        self._trajectory = agent.new_trajectory()

    def act(self, obs: Any, *, greedy: bool = False, mask: Any = None) -> Any:
        """See `Agent`."""
        return self._agent.act(obs, greedy=greedy, mask=mask)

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
        """See `Agent`."""
        transition = self._agent.reader.transition(
            self._trajectory, obs, action, reward, next_obs, terminated, truncated, mask, next_mask
        )
        self._agent.learn(self._trajectory, transition)

    def q_values(self, obs: Any, *, mask: Any = None) -> Array:
        """The agent's `q_values`."""
        return self._agent.q_values(obs, mask=mask)

    def stream(self) -> Agent:
        """Another stream of the same agent."""
        return self._agent.stream()
