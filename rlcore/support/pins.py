"""Hands a kernel the arguments that never change as one address. See `compiled_pins.py`.

Numba would unpack each array in every call, which takes longer than a table's whole step.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np


class Pin:
    """Describes nested tuples of arrays and numbers at an `address`, for as long as it lives."""

    def __init__(self, values: tuple[Any, ...]) -> None:
        self._values, self._words = values, np.array(list(_words(values)), np.int64)
        self.address: int = self._words.ctypes.data


def _words(value: Any) -> Iterator[int]:
    if isinstance(value, tuple):
        for part in value:
            yield from _words(part)
    elif isinstance(value, np.ndarray):
        yield from (value.ctypes.data, *value.shape, *value.strides)
    elif value is not None:
        yield int(np.float64(value).view(np.int64)) if isinstance(value, float) else int(value)
