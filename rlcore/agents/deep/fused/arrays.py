"""Arrays for the kernels."""

import math

import numpy as np

from rlcore.protocol import Array

_CACHE_LINE = 64


def padded(count: int, multiple: int) -> int:
    """Round up."""
    return -(-count // multiple) * multiple


def aligned_zeros(*shape: int) -> Array:
    """Return floats that start on a cache line."""
    raw = np.zeros(math.prod(shape) + _CACHE_LINE, np.float32)
    skip = -raw.ctypes.data % _CACHE_LINE // raw.itemsize
    return raw[skip : skip + math.prod(shape)].reshape(shape)
