"""Which rows of the table an observation stands for."""

import math
from typing import Any

import numpy as np

from rlcore.discretizers import Discretizer, TileCoder
from rlcore.protocol import Array
from rlcore.spaces import ObservationCoder
from rlcore.spaces.leaves import strides


class TableRows:
    """Maps an encoded observation to its row or, with a `TileCoder`, to an array of rows."""

    def __init__(
        self, coder: ObservationCoder, discretizer: Discretizer | TileCoder | None
    ) -> None:
        counts = coder.counts()
        if discretizer is None:
            if not counts.all():
                raise ValueError(
                    "observation_space contains a Box, which a table has no rows for. Pass "
                    "discretizer=Discretizer.from_space(observation_space, bins=10), or use a DQN"
                )
            self.count: int = math.prod(counts.tolist())
        else:
            if len(discretizer.bins) != coder.width:
                raise ValueError(
                    f"discretizer has {len(discretizer.bins)} dimensions, but observation_space "
                    f"has {coder.width}"
                )
            self.count = discretizer.n
        self.discretizer = discretizer
        self.tiled = isinstance(discretizer, TileCoder)
        self._strides, self._starts = strides(counts), coder.starts()
        self._shifted = bool(self._starts.any())
        self._recent: list[tuple[Any, Any]] = [(None, None)] * 2

    def find(self, state: Any) -> Any:
        """Take an index as it is, and look up a row of numbers."""
        if type(state) is int:
            return state
        for seen, found in self._recent:  # the last step's obs and next_obs come again
            if seen is state:
                return found
        if self.discretizer is None:
            found = int(state @ self._strides)
        else:
            found = self.discretizer(state + self._starts if self._shifted else state)
        self._recent = [(state, found), self._recent[0]]
        return found

    def find_all(self, states: Array) -> Array:
        """`find` each row of a batch."""
        if self.discretizer is None:
            return (states @ self._strides).astype(np.int64)
        return np.array([self.discretizer(values) for values in states + self._starts])
