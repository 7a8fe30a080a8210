"""Which parts of an observation are images, and how their axes lie."""

import math
from dataclasses import dataclass

import numpy as np

from rlcore.spaces.leaves import BoxLeaf, Leaf


@dataclass(frozen=True)
class Image:
    """A `Box` with a height and a width. Its other axes, a stack's included, count as channels."""

    leaf: BoxLeaf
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


def as_image(leaf: Leaf, columns: slice) -> Image | None:
    """Return a leaf's layout as an image, unless it is too small to be one."""
    shape = leaf.shape
    if not isinstance(leaf, BoxLeaf) or not 2 <= len(shape) <= 4 or not math.prod(shape):
        return None
    is_pixels = leaf.dtype in (np.uint8, np.bool_)
    if len(shape) == 2:
        return Image(leaf, columns, *shape, False) if is_pixels and min(shape) >= 8 else None
    first, middle, last = shape[-3:]
    # A square tells the sides, however many channels there are; otherwise channels are the fewest.
    channels_last = first == middle or (middle != last and last <= first)
    height, width = (first, middle) if channels_last else (middle, last)
    if min(height, width) < (5 if is_pixels else 32):
        return None
    return Image(leaf, columns, height, width, channels_last)
