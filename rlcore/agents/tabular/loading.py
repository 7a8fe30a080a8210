"""The way to the kernels, which loads Numba only when it is first taken."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from rlcore.agents.tabular.records import Memory, Window


def has_kernels() -> bool:
    """Whether this process has paid for them already."""
    return f"{__package__}.kernels" in sys.modules


@cache
def kernel(name: str) -> Callable[..., Any]:
    """Return one of those in `kernels.py`."""
    from rlcore.agents.tabular import kernels

    return kernels.kernel(name)


class Pin:
    """Keeps a tuple of arrays at an address, in the form that kernels read, while it lives."""

    def __init__(self, arrays: Memory | Window) -> None:
        words = sum(5 + 2 * array.ndim for array in arrays)  # the size of Numba's array
        self._arrays, self._room = arrays, np.zeros(2 * words, np.int64)
        self.address: int = self._room.ctypes.data
        kernel(f"pin {type(arrays).__name__}")(self.address, arrays)
