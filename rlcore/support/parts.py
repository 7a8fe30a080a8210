"""The value of a setting as plain data, for files and for comparing."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from numbers import Real
from typing import Any

FUNCTION = "function"


def _kind(part: type) -> str:
    return part.__name__.lower().removesuffix("schedule")


def describe(value: Any) -> Any:
    """Return a part as a dict with its `kind` and keywords, and any other value as it is."""
    if hasattr(value, "describe") and not isinstance(value, type):
        return {"kind": _kind(type(value)), **value.describe()}
    if is_dataclass(value) and type(value).__module__.startswith("rlcore."):
        return {"kind": _kind(type(value)), **{k: describe(v) for k, v in vars(value).items()}}
    return describe_function(value) if callable(value) else value


def describe_function(function: Any) -> dict[str, Any]:
    """A file holds no code, so tell a user's functions apart by their name and their numbers."""
    values: list[Any] = []
    while isinstance(function, partial):
        values += [*function.args, *function.keywords.values()]
        function = function.func
    if hasattr(function, "__code__"):
        values += [*function.__code__.co_consts, *(function.__defaults__ or ())]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                values.append(cell.cell_contents)
    name = getattr(function, "__name__", type(function).__name__)
    numbers = {float(value) for value in values if isinstance(value, Real) and value == value}
    return {"kind": FUNCTION, "name": name, "numbers": sorted(numbers)}


def has_function(description: Any) -> bool:
    """Whether `build` can't make this value, so that the user must give it again."""
    return isinstance(description, dict) and (
        description.get("kind") == FUNCTION or any(map(has_function, description.values()))
    )


def build(description: Any, parts: Iterable[type]) -> Any:
    """Invert `describe`, for a value made of these kinds of part."""
    if not isinstance(description, dict):
        return description
    kinds = {_kind(part): part for part in parts}
    keywords = {name: build(value, kinds.values()) for name, value in description.items()}
    return kinds[keywords.pop("kind")](**keywords)
