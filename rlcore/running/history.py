"""The record of a run."""

import numpy as np

from rlcore.protocol import Array, State
from rlcore.support import checks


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

    # For rlcore's own loops and files; without docstrings, the reference leaves them out.

    def has_reached(self, steps: float, episodes: float) -> bool:
        return self.steps >= steps or self.episodes >= episodes or self.stopped

    def add(self, total: float, length: int) -> None:
        count = self.episodes
        if count == len(self._returns):
            self._returns = np.resize(self._returns, 2 * count + 64)
            self._lengths = np.resize(self._lengths, 2 * count + 64)
        self._returns[count], self._lengths[count] = total, length
        self.episodes = count + 1

    def state_dict(self) -> State:
        episodes = {"returns": self.returns, "lengths": self.lengths}
        return {"steps": self.steps, "stopped": self.stopped, **episodes}

    def load_state_dict(self, state: State) -> None:
        count = len(state["returns"])
        returns = checks.array("the history's returns", state["returns"], (count,))
        lengths = checks.array("the history's lengths", state["lengths"], (count,))
        if lengths.dtype.kind != "i" or (lengths < 1).any():
            raise ValueError("the history's lengths must be whole numbers above 0")
        self.steps = checks.integer("the history's steps", state["steps"], int(lengths.sum()))
        self.stopped = checks.flag("the history's stopped", state["stopped"])
        self.episodes, self._returns, self._lengths = count, returns.astype(float), lengths
