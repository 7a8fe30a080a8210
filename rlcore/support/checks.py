"""Checks of settings and restored state. Each names the argument and returns a plain value."""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np

from rlcore.protocol import Array


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Return a finite number in [low, high] as a float."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    if not low <= float(value) <= high:
        allowed = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise ValueError(f"{name} must be {allowed}, not {value}")
    return float(value)


def positive(name: str, value: Any, high: float = math.inf) -> float:
    """Return a number in (0, high] as a float."""
    if number(name, value) <= 0:
        raise ValueError(f"{name} must be above 0, not {value}")
    return number(name, value, 0, high)


def integer(name: str, value: Any, low: int = 1) -> int:
    """Return a whole number, which may be typed like 1e5, as an int."""
    if not number(name, value, low).is_integer():
        raise ValueError(f"{name} must be a whole number, not {value}")
    return int(value)


def seed(value: Any) -> int | None:
    """Return a seed that NumPy and Gymnasium both take."""
    return None if value is None else integer("seed", value, 0)


def flag(name: str, value: Any) -> bool:
    """Return a switch as a bool."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def part(name: str, value: Any, kind: type) -> Any:
    """Return a part's settings, for which `True` is shorthand, or None if it is off."""
    if value is None or isinstance(value, kind):
        return value
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True, False or {kind.__name__}(...), not {value!r}")
    return kind() if value else None


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """Return one of the named options."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def array(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """Return an array of numbers with the given shape."""
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold numbers, not {numbers.dtype}")
    if numbers.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {numbers.shape}")
    return numbers


def finite_array(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """Return an array of finite numbers with the given shape."""
    numbers = array(name, value, shape)
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} contains NaN or infinity")
    return numbers


def within(name: str, values: Array, low: float, high: float) -> None:
    """Refuse an array with a number outside [low, high], or NaN."""
    if not ((values >= low) & (values <= high)).all():
        raise ValueError(f"{name} must be between {low:g} and {high:g}")


def indices(name: str, values: Array, count: int) -> None:
    """Refuse an array that holds anything but whole numbers from 0 to `count` - 1."""
    within(name, values, 0, count - 1)
    if values.dtype.kind == "f" and (values % 1).any():
        raise ValueError(f"{name} must be whole numbers")


def same(saved: Any, present: Any, name: str) -> None:
    """Refuse two descriptions that differ, naming the first difference."""
    if isinstance(saved, dict) and isinstance(present, dict):
        for key in {**present, **saved}:
            same(saved.get(key), present.get(key), f"{name}.{key}" if name else str(key))
    elif isinstance(saved, list) and isinstance(present, list) and len(saved) == len(present):
        for position, pair in enumerate(zip(saved, present, strict=True)):
            same(*pair, f"{name}[{position}]")
    else:
        has_array = isinstance(saved, np.ndarray) or isinstance(present, np.ndarray)
        if not (np.array_equal(saved, present) if has_array else saved == present):
            raise ValueError(f"{name} was {saved!r} when saved, but is {present!r} now")


def equal(first: Any, second: Any) -> bool:
    """Whether `same` accepts two descriptions."""
    try:
        same(first, second, "")
    except ValueError:
        return False
    return True
