"""The values that an agent chooses from in each dimension of a `Box` action."""

from typing import Any

import numpy as np

from rlcore.protocol import Array
from rlcore.spaces.leaves import BoxLeaf
from rlcore.spaces.values import numeric
from rlcore.support import checks
from rlcore.support.memory import require_memory

_UNBOUNDED = 1e30  # some environments write float32's largest number for infinity
_MOST_WHOLE = 32
_EXACT = 2**52  # floats beyond it skip whole numbers, and may round past a bound


def check_levels(name: str, value: Any) -> tuple[int, ...] | None:
    """Return one count for all dimensions, or one for each."""
    counts = () if value is None else numeric(value, name).ravel().tolist()
    return None if value is None else tuple(checks.integer(name, count) for count in counts)


def usual_count(dimensions: int) -> int:
    """Many coarse dimensions can make up for each other, and a lone one can't."""
    return 9 if dimensions == 1 else 3


class Levels:
    """A `Box` leaf as a grid. Its levels include both bounds and, from three on, zero."""

    def __init__(self, leaf: BoxLeaf, name: str, wanted: list[int | None], usual: int) -> None:
        self.space, self.shape, self.size, self._leaf = leaf.space, leaf.shape, leaf.size, leaf
        low, high = leaf.low.astype(np.float64), leaf.high.astype(np.float64)
        is_bounded = (leaf.space.bounded_below & leaf.space.bounded_above).ravel()
        if unbounded := np.flatnonzero(~is_bounded | (high - low > _UNBOUNDED)).tolist():
            raise ValueError(
                f"{name} is unbounded in dimensions {unbounded}, so it has no levels to choose "
                "from. Give the Box the bounds of the actions that make sense"
            )
        ranges = zip(leaf.low.tolist(), leaf.high.tolist(), wanted, strict=True)
        rows = [_spread(*each, usual, leaf.dtype) for each in ranges]
        self.counts = np.array([len(row) for row in rows], np.int64)
        most = self.counts.max(initial=1)
        self.values = np.array([np.pad(row, (0, most - len(row)), "edge") for row in rows])
        """(dimensions, ranks), in the space's type. Spare ranks repeat the upper bound."""
        self._rows = np.arange(self.size)

    def read(self, value: Any, name: str, batch: tuple[int, ...] = ()) -> Array:
        """Check an action, or a batch of them, and return the nearest level in each dimension."""
        flat = self._leaf.read(value, name, batch)
        if (outside := (flat < self._leaf.low) | (flat > self._leaf.high)).any():
            place = tuple(np.argwhere(outside)[0])
            dimension = place[-1]
            raise ValueError(
                f"{name} is {flat[place]} in dimension {dimension}, outside its bounds "
                f"[{self._leaf.low[dimension]}, {self._leaf.high[dimension]}]"
            )
        pair = flat[..., None], self.values
        exact = np.float64 if flat.dtype.kind == "f" else np.uint64  # in which a gap wraps right
        gaps = np.maximum(*pair).astype(exact) - np.minimum(*pair).astype(exact)
        nearest: Array = gaps.argmin(-1)
        return nearest

    def restore(self, flat: Array) -> Array:
        """Return the actions that have these levels."""
        return self.values[self._rows, flat].reshape(flat.shape[:-1] + self.shape)


def _spread(low: float, high: float, count: int | None, usual: int, dtype: np.dtype[Any]) -> Array:
    is_whole = dtype.kind != "f"
    if count is None:
        count = int(high - low + 1) if is_whole and high - low < _MOST_WHOLE else usual
    if count < 2 and low < high:
        raise ValueError("levels must be at least 2, for both bounds")
    require_memory(32 * count, f"levels={count:,}", "Lower levels")
    origin = low if is_whole and (low > _EXACT or high < -_EXACT) else 0
    values = np.linspace(float(low - origin), float(high - origin), count)
    if low < 0 < high and count > 2:
        below = min(max(round((count - 1) * low / (low - high)), 1), count - 2)
        values = np.append(np.linspace(low, 0, below + 1), np.linspace(0, high, count - below)[1:])
    if not is_whole:
        return np.unique(values.astype(dtype))
    inner = (min(max(origin + round(value), low), high) for value in values[1:-1].tolist())
    return np.unique(np.array([low, *inner, high], dtype))
