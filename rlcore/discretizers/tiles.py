"""Overlapping grids."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike

from rlcore.discretizers.arguments import check_grid, check_obs
from rlcore.protocol import Array, State
from rlcore.spaces.leaves import strides
from rlcore.support import checks
from rlcore.support.memory import allocating, count_text


class TileCoder:
    """Tile coding (Sutton and Barto 2018, section 9.5.4): several grids, each shifted a little.

    Args:
        bins: A tile is `(high - low) / bins` wide. Per dimension, or one for all. One bin from 0
            to 1 keeps the two values of a flag apart.
        low: Lower values count as this one.
        high: Higher values count as this one.
        tilings: The number of grids over each group. Grid `t` is shifted by `t * (2 * d + 1) /
            tilings` of a tile in dimension `d`, so that the shifts don't line up on a diagonal.
        groups: Lists of dimensions that get grids of their own. By default, all in one.
    """

    def __init__(
        self,
        *,
        bins: ArrayLike,
        low: ArrayLike,
        high: ArrayLike,
        tilings: int = 8,
        groups: Iterable[Iterable[int]] | None = None,
    ) -> None:
        counts, lows, highs = check_grid(bins, low, high)
        self._one_for_all = groups is None and all(map(np.isscalar, (bins, low, high)))
        self._bins, self._low, self._high = np.array(counts), np.array(lows), np.array(highs)
        self._tilings = checks.integer("tilings", tilings)
        self._groups = _check_groups(groups, len(counts))
        # A shifted grid needs one more tile to reach the upper bound.
        sizes = [math.prod(counts[d] + 1 for d in group) for group in self._groups]
        self._n: int = sum(sizes) * self._tilings
        what = f"A table over {count_text(self._n)} tiles"
        with allocating(8 * self._n, what, "Lower bins or tilings, or use groups"):
            tiling = np.arange(self._tilings)[:, None]
            self._shifts = tiling * (2 * np.arange(len(counts)) + 1) % tilings / tilings
        self._strides = np.zeros((len(counts), len(sizes)), np.int64)
        for column, group in enumerate(self._groups):
            self._strides[group, column] = strides(self._bins[group] + 1)
        self._firsts = tiling * sum(sizes) + list(accumulate(sizes[:-1], initial=0))
        self._bounds = np.array([lows, highs, counts], float)

    @property
    def bins(self) -> tuple[int, ...]:
        """The number of tile widths between the bounds, in each dimension."""
        return tuple(self._bins.tolist())

    @property
    def n(self) -> int:
        """The number of tiles."""
        return self._n

    @property
    def active(self) -> int:
        """The number of tiles that an observation is in, one for each tiling of each group."""
        return int(self._firsts.size)

    def __call__(self, obs: ArrayLike) -> Array:
        """Return the active tiles, each below `n`."""
        return self.locate(check_obs(obs, len(self._bins)))

    def locate(self, numbers: Array) -> Array:
        tiles: Array = self.locate_all(numbers[None])[0]
        return tiles

    def locate_all(self, batch: Array) -> Array:
        tiles = np.empty((len(batch), self._firsts.size), np.int64)
        grids = self._bounds, self._shifts, self._strides, self._firsts
        _tile_kernel()(np.ascontiguousarray(batch, float), *grids, tiles)
        return tiles

    def widened(self, dimensions: int) -> "TileCoder":
        if not self._one_for_all:
            return self
        return TileCoder(
            bins=self.bins * dimensions, low=self._low, high=self._high, tilings=self._tilings
        )

    def describe(self) -> State:
        grid = {"bins": self._bins, "low": self._low, "high": self._high}
        return {**grid, "tilings": self._tilings, "groups": self._groups}

    def __repr__(self) -> str:
        return f"<TileCoder with {self._n:,} tiles, {self.active} active>"


@cache
def _tile_kernel() -> Callable[..., None]:
    from rlcore.discretizers.tile_kernel import find_tiles

    return find_tiles


def _check_groups(groups: Iterable[Iterable[int]] | None, dimensions: int) -> list[list[int]]:
    if groups is None:
        return [list(range(dimensions))]
    try:
        lists = [list(group) for group in groups]
    except TypeError:
        raise TypeError(
            f"groups must be lists of dimensions, like [[0, 1]], not {groups}"
        ) from None
    lists = [[checks.integer("a dimension in groups", d, 0) for d in group] for group in lists]
    if not lists or any(not g or len(set(g)) < len(g) or max(g) >= dimensions for g in lists):
        raise ValueError(
            f"each of groups must list different dimensions below {dimensions}: {lists}"
        )
    return lists
