"""One grid."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from gymnasium import Space
from numpy.typing import ArrayLike

from rlcore.discretizers.arguments import check_bins, check_grid, check_obs
from rlcore.protocol import Array, State
from rlcore.spaces import ObservationCoder
from rlcore.spaces.values import numeric
from rlcore.support import checks
from rlcore.support.memory import allocating

_UNBOUNDED = 1e30  # some environments write float32's largest number for infinity


class Discretizer:
    """Cuts each dimension into bins, and numbers the cells with the last dimension fastest.

    Give `bins`, `low` and `high` for bins of equal width, each per dimension or one for all.
    Three single numbers make one dimension, which a `QTable` repeats for each of its own. Or give
    `edges`, the rising inner edges of each dimension. A value on an edge is in the bin above it,
    and one outside the bounds is in the outer bin.
    """

    def __init__(
        self,
        *,
        bins: ArrayLike | None = None,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        edges: Iterable[ArrayLike] | None = None,
    ) -> None:
        grid = [argument is not None for argument in (bins, low, high)]
        self._one_for_all = all(map(np.isscalar, (bins, low, high)))
        if edges is None and all(grid):
            edges = _even_edges(bins, low, high)
        elif edges is None or any(grid):
            raise TypeError("give either all of bins, low and high, or edges")
        self._edges = [_check_edges(inner, number) for number, inner in enumerate(edges)]
        if not self._edges:
            raise ValueError("a Discretizer needs at least one dimension")
        self._edge_arrays = self.edges

    @classmethod
    def from_space(cls, space: Space[Any], bins: ArrayLike) -> Self:
        """Cut a space's declared bounds evenly. A discrete number gets at most a bin per value."""
        leaves = ObservationCoder(space).leaves
        low = np.concatenate([leaf.low for leaf in leaves]).astype(float)
        high = np.concatenate([leaf.high for leaf in leaves]).astype(float)
        unbounded = np.flatnonzero((low < -_UNBOUNDED) | (high > _UNBOUNDED)).tolist()
        if unbounded:
            raise ValueError(
                f"space is unbounded in dimensions {unbounded}. Give the bounds yourself with "
                "Discretizer(bins=, low=, high=), or use Discretizer.fit on observations"
            )
        whole = np.concatenate([[leaf.dtype.kind != "f"] * leaf.size for leaf in leaves]) > 0
        counts = np.array(check_bins(bins, len(low)))
        counts = np.where(whole | (low == high), np.minimum(counts, high - low + 1), counts)
        margin = np.where(whole, 0.5, (low == high) * (1 + np.abs(low)))
        return cls(bins=counts, low=low - margin, high=high + margin)

    @classmethod
    def fit(cls, samples: ArrayLike, bins: ArrayLike) -> Self:
        """Give each bin about as many of the observations in `samples`, and leave none empty.

        A dimension with few distinct values, or with one very common value, gets fewer bins.
        """
        array = np.atleast_1d(numeric(samples, "samples")).astype(float)
        if array.size == 0:
            raise ValueError("samples is empty")
        columns = checks.finite_array("samples", array, array.shape).reshape(len(array), -1).T
        counts = check_bins(bins, len(columns))
        return cls(edges=map(_quantile_edges, columns, counts))

    @property
    def edges(self) -> list[Array]:
        """The inner edges of each dimension."""
        return [np.array(inner) for inner in self._edges]

    @property
    def bins(self) -> tuple[int, ...]:
        """The number of bins in each dimension."""
        return tuple(len(inner) + 1 for inner in self._edges)

    @property
    def n(self) -> int:
        """The number of cells."""
        return math.prod(self.bins)

    def __call__(self, obs: ArrayLike) -> int:
        """Return the cell of an observation, below `n`."""
        return self.locate(check_obs(obs, len(self._edges)))

    def locate(self, numbers: Array) -> int:
        cell = 0
        for inner, value in zip(self._edges, numbers.tolist(), strict=True):
            cell = cell * (len(inner) + 1) + bisect_right(inner, value)
        return cell

    def locate_all(self, batch: Array) -> Array:
        columns = zip(self._edge_arrays, batch.T, strict=True)
        cells = np.zeros(len(batch), np.int64)
        for inner, column in columns:
            cells = cells * (len(inner) + 1) + inner.searchsorted(column, "right")
        return cells

    def widened(self, dimensions: int) -> "Discretizer":
        return Discretizer(edges=self._edges * dimensions) if self._one_for_all else self

    def describe(self) -> State:
        """Return the keywords that make an equal one."""
        return {"edges": self.edges}

    def __repr__(self) -> str:
        return f"<Discretizer with bins {self.bins}>"


def _even_edges(bins: Any, low: Any, high: Any) -> list[Array]:
    counts, lows, highs = check_grid(bins, low, high)
    with allocating(48 * sum(counts), "The list of edges", "Lower bins"):
        return [
            (lowest * np.arange(count - 1, 0, -1) + highest * np.arange(1, count)) / count
            for count, lowest, highest in zip(counts, lows, highs, strict=True)
        ]


def _check_edges(inner: Any, dimension: int) -> list[float]:
    array = numeric(inner, "edges").astype(float)
    if array.ndim != 1 or not np.isfinite(array).all() or (np.diff(array) <= 0).any():
        raise ValueError(f"edges must be a rising list of finite numbers in dimension {dimension}")
    return list(array.tolist())


def _quantile_edges(column: Array, bins: int) -> Array:
    values, counts = np.unique(column, return_counts=True)
    if len(values) <= bins:
        cuts = np.arange(1, len(values))
    else:
        wanted = np.arange(1, bins) * len(column) / bins
        reached, times = np.unique(np.searchsorted(counts.cumsum(), wanted), return_counts=True)
        # A value common enough for several bins gets one to itself.
        cuts = np.unique(np.append(reached + 1, reached[times > 1]).clip(1, len(values) - 1))
    below, above = values[cuts - 1], values[cuts]
    middle = below / 2 + above / 2
    return np.where(middle > below, middle, above)
