"""The spaces that hold numbers, as opposed to `Tuple` and `Dict`, which hold spaces."""

import math
import reprlib
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from gymnasium import spaces

from rlcore.protocol import Array
from rlcore.spaces.values import shaped

GridSpace = spaces.Discrete[Any] | spaces.MultiDiscrete | spaces.MultiBinary
GRID_SPACES = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
SHORT = 64
"""Up to so many numbers are checked faster by Python than by NumPy."""


class BoxLeaf:
    """A `Box`. Its bounds are not enforced: many environments overstep their own."""

    def __init__(self, space: spaces.Box) -> None:
        self.space = space
        self.shape = space.shape
        self.size = math.prod(space.shape)
        self.dtype = np.dtype(space.dtype)
        self.low, self.high = space.low.ravel(), space.high.ravel()
        self.feature_shape = space.shape
        is_short = self.dtype.kind == "f" and self.size <= SHORT
        self._largest = float(np.finfo(self.dtype.name).max) if is_short else 0

    def read(self, value: Any, name: str, batch: tuple[int, ...] = ()) -> Array:
        """Check a value, or a batch of them, and return it flat."""
        array = given = shaped(value, name, self.shape, batch)
        if self._largest and not batch and math.hypot(*given.ravel().tolist()) < self._largest:
            return given.ravel().astype(self.dtype, copy=False)
        if given.dtype.kind == "f" and not np.isfinite(given).all():
            raise ValueError(f"{name} contains NaN or infinity")
        if given.dtype != self.dtype:
            with np.errstate(all="ignore"):
                array = given.astype(self.dtype)
            if not (np.isfinite(array) if self.dtype.kind == "f" else array == given).all():
                raise ValueError(f"{name} has values that its space's {self.dtype} can't hold")
        return array.reshape(*batch, self.size)

    def restore(self, flat: Array) -> Array:
        """Invert `read`."""
        return flat.astype(self.dtype).reshape(flat.shape[:-1] + self.shape)


class GridLeaf:
    """A `Discrete`, `MultiDiscrete` or `MultiBinary`: numbers that each take `counts` values."""

    def __init__(self, space: GridSpace) -> None:
        self.space = space
        self.shape: tuple[int, ...] = space.shape or ()
        self.size = math.prod(self.shape)
        self.one_hot = not isinstance(space, spaces.MultiBinary)
        self.scalar = isinstance(space, spaces.Discrete)
        if isinstance(space, spaces.MultiBinary):
            self.counts, self.low = np.full(self.size, 2), np.zeros(self.size, np.int64)
        else:
            counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
            self.counts = np.ravel(counts).astype(np.int64)
            self.low = np.ravel(space.start).astype(np.int64)
        self.high = self.low + self.counts - 1
        self.dtype = np.min_scalar_type(self.counts.max(initial=1) - 1)
        self.feature_shape = (sum(self.counts.tolist()),) if self.one_hot else self.shape
        self.start = int(self.low[0]) if self.scalar else 0
        self._scalar_count = int(self.counts[0]) if self.scalar else 0

    @cached_property
    def n(self) -> int:
        """The number of different values."""
        return int(math.prod(self.counts.tolist()))

    @cached_property
    def strides(self) -> Array:
        """What each number is worth in an index."""
        return strides(self.counts)

    def read(self, value: Any, name: str, batch: tuple[int, ...] = ()) -> Array:
        """Check a value, or a batch of them, and return it flat and counted from 0."""
        flat = shaped(value, name, self.shape, batch).reshape(*batch, self.size)
        kind = flat.dtype.kind
        if kind == "f" and not np.isfinite(flat).all():
            raise ValueError(f"{name} contains NaN or infinity")
        # A lone bool is usually a flag in the wrong place.
        if kind == "b" and self.scalar and not batch and self.n > 2:
            raise TypeError(f"{name} must be an integer in {self.space}, not {reprlib.repr(value)}")
        outside = (flat < self.low) | (flat > self.high)
        if outside.any() or (kind == "f" and (flat != np.floor(flat)).any()):
            raise ValueError(f"{name} is {reprlib.repr(value)}, which is not in {self.space}")
        return flat.astype(np.int64) - self.low

    def restore(self, flat: Array) -> Array:
        """Invert `read`."""
        values: Array = (flat.astype(np.int64) + self.low).astype(self.space.dtype)
        return values.reshape(flat.shape[:-1] + self.shape)

    def index(self, value: Any, name: str) -> int:
        """Check one value and return its number, below `n`."""
        if type(value) is int or isinstance(value, np.integer):
            index = (value if type(value) is int else int(value)) - self.start
            if 0 <= index < self._scalar_count:
                return index
        return int(self.read(value, name) @ self.strides)


def spans(sizes: Iterable[int]) -> list[slice]:
    """Return where parts of these sizes lie, end to end."""
    return [slice(*span) for span in pairwise(accumulate(sizes, initial=0))]


def strides(counts: Array) -> Array:
    """Return the weights that turn digits with these counts into an index, last digit fastest."""
    return np.append(np.cumprod(counts[:0:-1], dtype=np.int64)[::-1], 1)[: len(counts)]


Leaf = BoxLeaf | GridLeaf
