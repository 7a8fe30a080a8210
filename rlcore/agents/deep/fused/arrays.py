"""Arrays for the kernels, and calls that hand them over cheaply."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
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


def bound(kernel: Any, *arguments: Any, later: tuple[Any, ...] = ()) -> Callable[..., Any]:
    """Return a kernel that still takes numbers like those in `later`.

    It skips Numba's look at the arguments' types, which is slow for named tuples.
    """
    return partial(kernel.compile(tuple(map(numba.typeof, arguments + later))), *arguments)
