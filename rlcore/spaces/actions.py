"""Actions as one index, or as a level for each dimension."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space

from rlcore.protocol import Array
from rlcore.spaces.leaves import BoxLeaf, GridLeaf, spans, strides
from rlcore.spaces.levels import Levels, usual_count
from rlcore.spaces.nesting import put_together, take_apart, tree_of


class ActionCoder:
    """Sees any action space as dimensions with some levels each.

    A joint action is one index from 0, with the last dimension varying fastest. A `factored` one
    is an array with a level for each dimension.
    """

    def __init__(
        self, space: Space[Any], levels: tuple[int, ...] | None = None, factored: bool = False
    ) -> None:
        self.space, self.tree, self.factored = space, tree_of(space, "action_space"), factored
        self.leaves = _as_grids(take_apart(self.tree, self.tree, "action_space"), levels)
        self.counts = np.concatenate(
            [np.zeros(0, np.int64), *(leaf.counts for leaf in self.leaves)]
        )
        """How many levels each dimension has."""
        if not len(self.counts):
            raise ValueError(f"action_space is empty: {space}")
        self.joint_count: int = math.prod(self.counts.tolist())
        self.levels = tuple(self.counts.tolist()) if factored else (self.joint_count,)
        """How many values there are in each row of them."""
        self.n, self.spans = sum(self.levels), spans(self.levels)
        self.columns = spans([leaf.size for leaf in self.leaves])
        lone = self.tree if isinstance(self.tree, GridLeaf) else None
        self.scalar = lone is not None and lone.scalar and not factored
        self.start = lone.start if lone is not None and self.scalar else 0
        self.latest: int | None = None
        """The index that `action` last got, by which swapped arguments can be told."""
        self._latest_array: tuple[Any, Any] = None, None

    @property
    def box_levels(self) -> tuple[int, ...] | None:
        """How many levels each dimension of a `Box` has, if there is one."""
        boxes = [leaf.counts.tolist() for leaf in self.leaves if isinstance(leaf, Levels)]
        return tuple(count for counts in boxes for count in counts) or None

    @cached_property
    def strides(self) -> Array:
        """What each dimension's level is worth in a joint index."""
        return strides(self.counts)

    def action(self, index: Any) -> Any:
        """Return one encoded action as the space contains it."""
        if self.scalar:
            self.latest = index
            return index + self.start
        action = self._restore(np.asarray(index), single=True)
        if type(action) is np.ndarray:  # `observe` usually gets it next
            self._latest_array = (action.tobytes(), action.dtype, action.shape), index
        return action

    def actions(self, indices: Array) -> Any:
        """Return a batch of encoded actions, as a vector environment batches them."""
        return indices + self.start if self.scalar else self._restore(indices, single=False)

    def _restore(self, indices: Array, single: bool) -> Any:
        digits = indices if self.factored else indices[..., None] // self.strides % self.counts
        parts = (
            int(digits[span.start]) + leaf.start
            if single and isinstance(leaf, GridLeaf) and leaf.scalar
            else leaf.restore(digits[..., span])
            for leaf, span in zip(self.leaves, self.columns, strict=True)
        )
        return put_together(self.tree, parts)

    def index(self, action: Any, name: str) -> Any:
        """Check and encode one action. In a `Box`, it counts as the nearest levels."""
        if self.scalar:
            return self.leaves[0].index(action, name)  # type: ignore[union-attr]
        known, index = self._latest_array
        if type(action) is np.ndarray and (action.tobytes(), action.dtype, action.shape) == known:
            return index
        index = self.read(action, name, ())
        return index if self.factored else int(index)

    def indices(self, actions: Any, count: int) -> Array:
        """Invert `actions`, for a batch that it returned."""
        return actions - self.start if self.scalar else self.read(actions, "action", (count,))

    def read(self, actions: Any, name: str, batch: tuple[int, ...]) -> Array:
        """Check and encode a batch of actions."""
        pairs = zip(self.leaves, take_apart(self.tree, actions, name), strict=True)
        digits = np.concatenate(
            [leaf.read(part, label, batch) for leaf, (part, label) in pairs], -1
        )
        return digits if self.factored else digits @ self.strides

    def none(self, count: int) -> Array:
        """Return so many encoded actions, all the first."""
        return np.zeros((count, len(self.levels)) if self.factored else count, np.int64)

    @cached_property
    def present(self) -> Array:
        """(rows, ranks): which entries of a table with a row for each dimension are levels."""
        return np.arange(max(self.levels)) < np.array(self.levels)[:, None]

    def in_rows(self, flat: Array, fill: float = -math.inf) -> Array:
        """Turn (..., n) into (..., rows, ranks), padded with `fill`."""
        rows = np.full(flat.shape[:-1] + self.present.shape, float(fill))
        rows[..., self.present] = flat
        return rows


def _as_grids(
    named: list[tuple[Any, str]], levels: tuple[int, ...] | None
) -> list[GridLeaf | Levels]:
    dimensions = sum(leaf.size for leaf, _ in named if isinstance(leaf, BoxLeaf))
    if levels is not None and not dimensions:
        raise ValueError("levels is for a Box action, and action_space has none")
    if levels is not None and len(levels) not in (1, dimensions):
        raise ValueError(f"levels has {len(levels)} entries, for {dimensions} dimensions of a Box")
    wanted = iter((levels or (None,)) * dimensions)
    return [
        Levels(leaf, name, [next(wanted) for _ in range(leaf.size)], usual_count(dimensions))
        if isinstance(leaf, BoxLeaf)
        else leaf
        for leaf, name in named
    ]
