"""Actions as indices, and masks over those indices."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlcore.protocol import Array
from rlcore.spaces.leaves import GRID_SPACES, GridLeaf, numeric, shaped


class ActionCoder(GridLeaf):
    """Numbers the joint actions of a space from 0, with its last dimension varying fastest."""

    def __init__(self, space: Space[Any]) -> None:
        if isinstance(space, spaces.Box):
            raise TypeError(
                f"action_space is continuous, {space}, and a value-based agent chooses from a "
                "finite set. Wrap the environment in gymnasium.wrappers.DiscretizeAction"
            )
        if not isinstance(space, GRID_SPACES):
            raise TypeError(
                f"action_space is a {type(space).__name__}. It must be one of Gymnasium's "
                "Discrete, MultiDiscrete and MultiBinary spaces"
            )
        super().__init__(space)

    def action(self, index: int) -> Any:
        """Return the action with this index, as the space contains it."""
        return index + self.start if self.scalar else self.actions(np.array(index))

    def actions(self, indices: Array) -> Array:
        """Return the actions with these indices."""
        if self.scalar:
            return indices + self.start
        return self.restore(indices[..., None] // self.strides % self.counts)

    def indices(self, actions: Array) -> Array:
        """Invert `actions`, for a batch that it returned."""
        if self.scalar:
            return actions - self.start
        indices: Array = (actions.reshape(len(actions), -1) - self.low) @ self.strides
        return indices.astype(np.int64)

    def mask(self, mask: Any, name: str) -> Array:
        """Check a mask and return a new one with a bool for each joint action.

        Gymnasium's own forms for `MultiDiscrete` and `MultiBinary`, a mask for each dimension,
        are understood too.
        """
        if self.scalar:
            return _allowed(mask, name, self.n)
        if self.one_hot and isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
            parts = _flatten(mask, len(self.shape))
            if len(parts) != self.size:
                raise ValueError(f"{name} has {len(parts)} parts for {self.size} dimensions")
            return _joint(map(_allowed, parts, [name] * self.size, self.counts.tolist()))
        array = numeric(mask, name)
        if not self.one_hot and array.shape == self.shape:
            if not np.isin(array, (0, 1, 2)).all():
                raise ValueError(f"{name} must hold 0 (off), 1 (on) or 2 (either) for each bit")
            return _joint(np.array([bit != 1, bit != 0]) for bit in array.flat)
        return _allowed(array, name, self.n)


def _allowed(mask: Any, name: str, count: int) -> Array:
    array = shaped(mask, name, (count,))
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity; use 0 for a forbidden action")
    return array.astype(bool)


def _flatten(nested: Any, depth: int) -> list[Any]:
    if depth == 0 or np.isscalar(nested):
        return [nested]
    return [leaf for part in nested for leaf in _flatten(part, depth - 1)]


def _joint(masks: Iterable[Array]) -> Array:
    return reduce(np.logical_and.outer, masks).ravel()
