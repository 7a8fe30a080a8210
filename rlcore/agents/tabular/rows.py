"""Which rows of the table an observation stands for."""

import math
from typing import Any

import numpy as np

from rlcore.discretizers import Discretizer, TileCoder
from rlcore.protocol import Array
from rlcore.spaces.leaves import strides
from rlcore.spaces.transitions import Reader

_WHOLE = {int, bool, np.int64}
_MOST_REMEMBERED = 8192


class TableRows:
    """Maps an encoded observation to its row or, with a `TileCoder`, to an array of rows."""

    def __init__(self, reader: Reader, discretizer: Discretizer | TileCoder | None) -> None:
        coder, actions = reader.observations, reader.actions
        counts, self._starts = coder.counts(), coder.starts()
        if discretizer is None and not counts.all():
            raise ValueError(
                "observation_space contains a Box, which a table has no rows for. Pass "
                "discretizer=Discretizer.from_space(observation_space, bins=10), or use a DQN"
            )
        if discretizer is not None and len(discretizer.bins) != coder.width:
            raise ValueError(
                f"discretizer has {len(discretizer.bins)} dimensions, but observation_space "
                f"has {coder.width}"
            )
        self.discretizer, self.tiled, self.active = discretizer, False, 1
        self.shape = tuple(counts.tolist()) if discretizer is None else discretizer.bins
        if isinstance(discretizer, TileCoder):
            self.tiled, self.active, self.shape = True, discretizer.active, (discretizer.n,)
        self.count: int = math.prod(self.shape)
        self._strides, self._shifted = strides(counts), bool(self._starts.any())
        self._recent: list[tuple[Any, Any]] = [(None, None)] * 2
        is_index = discretizer is None and reader.prefer_indices()
        self.is_plain = is_index and not self._shifted and actions.scalar and not actions.start
        """Whether observations and actions are their own indices."""
        self._read, self._remembered = reader.encode, dict[Any, Array]()
        if discretizer is None and not is_index:
            reader.encode = self._read_once

    def _read_once(self, obs: Any, name: str) -> Any:
        """Checking an observation costs several steps of learning, and a table's come again."""
        key: Any
        if type(obs) is np.ndarray and obs.dtype.kind in "bi":
            key = obs.tobytes(), obs.dtype, obs.shape
        elif type(obs) is tuple and _WHOLE.issuperset(types := tuple(map(type, obs))):
            key = obs, types
        elif type(obs) is dict and _WHOLE.issuperset(types := tuple(map(type, obs.values()))):
            key = tuple(obs.items()), types
        else:
            return self._read(obs, name)
        if (row := self._remembered.get(key)) is None:
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered.clear()
            row = self._remembered[key] = self._read(obs, name)
        return row

    def find(self, state: Any) -> Any:
        """Take an index as it is, and look up a row of numbers."""
        if type(state) is int:
            return state
        recent = self._recent  # replaced whole, as other threads may ask too
        for seen, found in recent:  # the last step's obs and next_obs come again
            if seen is state:
                return found
        if self.discretizer is None:
            found = int(self._strides.dot(state))
        else:
            found = self.discretizer.locate(state + self._starts if self._shifted else state)
        self._recent = [(state, found), recent[0]]
        return found

    def find_all(self, states: Array) -> Array:
        """`find` each row of a batch."""
        if self.discretizer is None:
            return (states @ self._strides).astype(np.int64)
        return self.discretizer.locate_all(states + self._starts if self._shifted else states)
