"""The samples of one update."""

from typing import NamedTuple

import numpy as np

from rlcore.protocol import Array

NOW, NEXT = 0, 1
REWARD, DISCOUNT, WEIGHT, NEXT_VALUE, ERROR, GAP = range(6)
_WIDEST_VECTOR = 32


class Minibatch(NamedTuple):
    """Transitions whose target is ``reward + discount * V(next observation)``.

    It has few arrays, since each costs time in a call to a kernel.
    """

    observations: Array
    """(NOW or NEXT, samples, columns), encoded."""
    actions: Array
    """(dimensions, samples): the level that was taken in each."""
    forbidden: Array
    """(NOW or NEXT, samples, the levels of all dimensions), with none if no mask was ever seen."""
    numbers: Array
    """(REWARD to GAP, samples), padded to whole vectors with samples of WEIGHT 0.

    NEXT_VALUE is what the learner wrote there for the same next observation, while that is still
    true, and NaN otherwise. The learner writes the last two: the ERROR that gives a priority, and
    the GAP from the best allowed value NOW to that of the action taken, or NaN if it can't tell.
    """


def empty_minibatch(size: int, like: Array, dimensions: int, levels: int, dtype: type) -> Minibatch:
    """Return room for `size` samples, with observations as in the last axis of `like`."""
    return Minibatch(
        np.zeros((2, size, like.shape[-1]), like.dtype),
        np.zeros((dimensions, size), np.int64),
        np.zeros((2, size, levels), bool),
        np.zeros((GAP + 1, -(-size // _WIDEST_VECTOR) * _WIDEST_VECTOR), dtype),
    )
