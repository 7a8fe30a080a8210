"""Values of a space, batched as a vector environment does it."""

from collections.abc import Sequence
from typing import Any

from gymnasium import Space
from gymnasium.vector.utils import concatenate, create_empty_array


def stack(space: Space[Any], values: Sequence[Any]) -> Any:
    """Return a new batch of values of a single copy's space."""
    batch: Any = create_empty_array(space, len(values))
    return concatenate(space, values, batch)
