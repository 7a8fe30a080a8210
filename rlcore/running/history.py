"""The record of a run."""

import numpy as np

from rlcore.protocol import Array, State


class History:
    """The finished episodes of a run, in the order in which they ended."""

    def __init__(self) -> None:
        self.steps = 0
        """Transitions given to the agent, those of unfinished episodes included."""
        self.episodes = 0
        """Episodes finished."""
        self.stopped = False
        """Whether a callback ended the run."""
        self._returns = np.zeros(0)
        self._lengths = np.zeros(0, np.int64)

    @property
    def returns(self) -> Array:
        """Each episode's sum of rewards."""
        return self._returns[: self.episodes]

    @property
    def lengths(self) -> Array:
        """Each episode's number of steps."""
        return self._lengths[: self.episodes]

    def __repr__(self) -> str:
        return f"<History of {self.episodes:,} episodes and {self.steps:,} steps>"

    def _add(self, total: float, length: int) -> None:
        count = self.episodes
        if count == len(self._returns):
            self._returns = np.resize(self._returns, 2 * count + 64)
            self._lengths = np.resize(self._lengths, 2 * count + 64)
        self._returns[count], self._lengths[count] = total, length
        self.episodes = count + 1

    def _state(self) -> State:
        episodes = {"returns": self.returns, "lengths": self.lengths}
        return {"steps": self.steps, "stopped": self.stopped, **episodes}

    def _load(self, state: State) -> None:
        self.steps, self.stopped = state["steps"], state["stopped"]
        self.episodes = len(state["returns"])
        self._returns, self._lengths = state["returns"], state["lengths"]
