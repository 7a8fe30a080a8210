"""Numbers in the forms in which people hold them: lists, arrays, tensors and pandas objects."""

import reprlib
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from rlcore.protocol import Array

_NOT_CONVERTIBLE = (ValueError, TypeError, RuntimeError)


def is_pandas(value: Any) -> bool:
    """Tell a `Series` or a `DataFrame`, without importing pandas."""
    return hasattr(value, "iloc")


def numeric(value: Any, name: str) -> Array:
    """Return a value as an array of real numbers, possibly the same array."""
    array: Array = value
    if type(array) is not np.ndarray or array.dtype.hasobject:
        try:
            array = _converted(value)
        except _NOT_CONVERTIBLE as error:
            raise TypeError(f"{name} is not an array of numbers: {reprlib.repr(value)}") from error
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be numeric, not {reprlib.repr(value)}")
    return array


def _converted(value: Any) -> Array:
    if is_pandas(value) and value.ndim == 2 and not all(map(_is_plain, set(value.dtypes))):
        # As a whole, a frame with flags or pandas' own types would become Python objects.
        columns = [_converted(column) for _, column in value.items()]
        return np.hstack([column.reshape(len(value), -1) for column in columns])
    try:
        array = np.asarray(value)
    except _NOT_CONVERTIBLE:
        if hasattr(value, "detach"):  # a tensor with a gradient, on a GPU, or of a type of torch's
            tensor = value.detach().cpu()
            return np.asarray(tensor.double() if tensor.is_floating_point() else tensor)
        return np.array([_converted(part) for part in value])
    if array.dtype != object:
        return array
    if isinstance(value, Decimal | Fraction):
        return np.array(float(value))
    if isinstance(value, list | tuple):
        return np.array([_converted(part) for part in value])
    items = array.tolist()
    return array if items is value else _converted(items)


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf"


def squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return a shape without its axes of length 1, which say nothing about the order of numbers."""
    return tuple(length for length in shape if length != 1)


def shaped(value: Any, name: str, shape: tuple[int, ...], batch: tuple[int, ...] = ()) -> Array:
    """Return a value, or a batch of them, as an array of real numbers with the given shape."""
    array, whole = numeric(value, name), batch + shape
    if array.shape == whole:
        return array
    in_columns = is_pandas(value) and array.shape == (*batch, np.prod(shape))
    if not in_columns and squeezed(array.shape) != squeezed(whole):
        raise ValueError(f"{name} has shape {array.shape}, but must have shape {whole}")
    return array.reshape(whole)
