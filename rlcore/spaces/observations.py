"""Observations of any nesting, as flat rows of numbers."""

from collections.abc import Iterator
from math import isfinite, prod
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy import ndarray  # found faster than np.ndarray

from rlcore.protocol import Array
from rlcore.spaces.images import as_image
from rlcore.spaces.leaves import SHORT, GridLeaf, spans
from rlcore.spaces.nesting import leaves_of, put_together, take_apart, tree_of


class ObservationCoder:
    """Checks and copies observations into rows, with one column for each number in them.

    A discrete number is stored counted from 0, in the narrowest type that holds the whole row.
    A network's *features* are the same columns with the categorical ones made one-hot.
    """

    def __init__(self, space: Space[Any], name: str = "observation_space") -> None:
        self.space = space
        self.tree = tree_of(space, name)
        self.leaves = leaves_of(self.tree)
        self.width = sum(leaf.size for leaf in self.leaves)
        if self.width == 0:
            raise ValueError(f"{name} is empty: {space}")
        self.dtype = np.result_type(*(leaf.dtype for leaf in self.leaves))
        if self.dtype in (np.float16, np.longdouble):  # neither can be compiled for
            self.dtype = np.dtype(np.float32 if self.dtype == np.float16 else np.float64)
        self.columns = spans([leaf.size for leaf in self.leaves])
        self.images = list(filter(None, map(as_image, self.leaves, self.columns)))
        self.feature_count = sum(prod(leaf.feature_shape) for leaf in self.leaves)
        is_short_vector = isinstance(space, spaces.Box) and self.width <= SHORT
        self._quick_shape = space.shape if is_short_vector and space.dtype == self.dtype else None
        self._latest = np.empty(0), b"", np.empty(0)

    def row(self, obs: Any, name: str) -> Array:
        """Return one observation as a row, which shares no memory with it and is never changed."""
        latest, content, row = self._latest  # each comes thrice: as next_obs, to act, and as obs
        if obs is latest and obs.tobytes() == content:
            return row
        if type(obs) is ndarray and obs.shape == self._quick_shape and obs.dtype == self.dtype:
            if (given := obs.tobytes()) == content:
                return row
            row = obs.flatten()
            if isfinite(sum(row.tolist(), 0.0)):
                self._latest = obs, given, row
                return row
        return self.rows(obs, name, ())

    def rows(self, obs: Any, name: str, batch: tuple[int, ...]) -> Array:
        """Return observations, batched as a vector environment does it, as new rows."""
        rows = np.empty((*batch, self.width), self.dtype)
        for place, (part, label) in enumerate(take_apart(self.tree, obs, name)):
            leaf, columns = self.leaves[place], self.columns[place]
            if not batch and type(leaf) is GridLeaf and leaf.scalar:
                rows[columns.start] = leaf.index(part, label)
            else:
                rows[..., columns] = leaf.read(part, label, batch)
        return rows

    def parts(self, obs: Any) -> list[Any]:
        """Return the value of each leaf, as it was given."""
        return [part for part, _ in take_apart(self.tree, obs, "obs")]

    def names(self) -> list[str]:
        """Return how each leaf is reached from `obs`."""
        return [name for _, name in take_apart(self.tree, self.tree, "obs")]

    def restore(self, rows: Array) -> Any:
        """Invert `rows`."""
        pairs = zip(self.leaves, self.columns, strict=True)
        return self.nest(leaf.restore(rows[..., span]) for leaf, span in pairs)

    def nest(self, parts: Iterator[Any]) -> Any:
        """Invert `parts`."""
        return put_together(self.tree, parts)

    def in_images(self) -> Array:
        """Return whether each column belongs to an image."""
        return self._per_column(lambda leaf: any(leaf is image.leaf for image in self.images))

    def counts(self) -> Array:
        """Return how many values each column takes, with 0 for those of a `Box`."""
        return self._per_column(lambda leaf: leaf.counts if isinstance(leaf, GridLeaf) else 0)

    def one_hot_counts(self) -> Array:
        """Return how many one-hot features each column becomes, with 0 if it stays a number."""
        return self._per_column(
            lambda leaf: leaf.counts if isinstance(leaf, GridLeaf) and leaf.one_hot else 0
        )

    def starts(self) -> Array:
        """Return what was taken off each column to count it from 0."""
        return self._per_column(lambda leaf: leaf.low if isinstance(leaf, GridLeaf) else 0)

    def _per_column(self, of_leaf: Any) -> Array:
        return np.concatenate([np.broadcast_to(of_leaf(leaf), leaf.size) for leaf in self.leaves])
