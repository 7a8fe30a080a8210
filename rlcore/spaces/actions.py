"""Actions as indices."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlcore.protocol import Array
from rlcore.spaces.leaves import GRID_SPACES, GridLeaf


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
        self.latest: int | None = None
        """The index that `action` last got, by which swapped arguments can be told."""

    def action(self, index: int) -> Any:
        """Return the action with this index, as the space contains it."""
        self.latest = index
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
