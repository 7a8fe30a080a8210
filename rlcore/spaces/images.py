"""Which parts of an observation are images, and how their axes lie."""

import math
from dataclasses import dataclass

import numpy as np

from rlcore.protocol import Array
from rlcore.spaces.leaves import BoxLeaf, Leaf

_MOST_PIECES = 16  # a board's numbers are no further from 0


@dataclass(frozen=True)
class Image:
    """A `Box` with a height and a width. Its other axes, a stack's included, count as channels."""

    leaf: Leaf
    columns: slice
    height: int
    width: int
    channels_last: bool

    @property
    def channels(self) -> int:
        """How many numbers there are for each pixel."""
        return self.leaf.size // (self.height * self.width)

    @property
    def frames(self) -> int:
        """How many parts there are that may recur in the next observation, as a stack's do."""
        return self.leaf.shape[0] if len(self.leaf.shape) == 4 else self.channels

    @property
    def interleaved(self) -> bool:
        """Whether the frames lie along the last axis."""
        return self.channels_last and len(self.leaf.shape) == 3

    @property
    def brightest(self) -> float:
        """The upper bound, or 1 if there is no useful one."""
        high = float(self.leaf.high.max())
        return high if 0 < high < 2**16 else 1.0

    def channels_first(self, flat: Array) -> Array:
        """Return one image's numbers as (channels, height, width)."""
        own = flat.reshape(self.leaf.shape)
        own = np.moveaxis(own, -1, -3) if self.channels_last else own
        return own.reshape(self.channels, self.height, self.width)


def _with_sides(leaf: Leaf, columns: slice, shortest: float) -> Image | None:
    if not 2 <= len(leaf.shape) <= 4 or not leaf.size:
        return None
    first, middle, last = (0, *leaf.shape)[-3:]
    # A square tells the sides, however many channels there are; otherwise channels are the fewest.
    channels_last = first == middle or (middle != last and last <= first)
    height, width = (first, middle) if channels_last else (middle, last)
    is_large_enough = min(height, width) >= shortest
    return Image(leaf, columns, height, width, channels_last) if is_large_enough else None


def as_image(leaf: Leaf, columns: slice) -> Image | None:
    """Return a leaf's layout as an image, unless it is too small to be one."""
    of_pixels, of_others = (8, math.inf) if len(leaf.shape) == 2 else (5, 32)
    shortest = of_pixels if leaf.dtype in (np.uint8, np.bool_) else of_others
    return _with_sides(leaf, columns, shortest) if isinstance(leaf, BoxLeaf) else None


def as_board(leaf: Leaf, columns: slice) -> Image | None:
    """Return the layout of a grid of small integers that is no image. Only networks tell it."""
    is_numbers = leaf.dtype.kind in "biu" and leaf.feature_shape == leaf.shape
    is_small = (
        is_numbers and (leaf.low >= -_MOST_PIECES).all() and (leaf.high <= _MOST_PIECES).all()
    )
    return _with_sides(leaf, columns, 5) if is_small and not as_image(leaf, columns) else None
