"""What a user's modules hold that can't be copied, and how a worker gets it all the same."""

import threading
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from rlcore.experiments.fingerprint import UNPICKLABLE, Fingerprint

Recipes = dict[int | type, tuple[Any, ...]]
"""A function and its arguments that stand for an object, by the object's id or its type."""


class StaleHandleError(Exception):
    """A worker's import gave another object than the caller has."""


def recipes_for(modules: Sequence[ModuleType], dumps: Callable[..., bytes]) -> Recipes:
    """Make locks anew, and import each global that still can't be copied. The rest is copied."""
    recipes: Recipes = {type(make()): (make, ()) for make in (threading.Lock, threading.RLock)}
    for by_value in ((), modules):  # handles first, then code that has one in a class or closure
        for module in modules:
            for name, value in list(vars(module).items()):
                if name.startswith("__") or isinstance(value, ModuleType):
                    continue
                try:
                    dumps(value, by_value, recipes)
                except UNPICKLABLE:
                    place = module.__name__, name, Fingerprint(value).digest
                    recipes[id(value)] = _imported, place
    return recipes


@cache  # an earlier run in this process may have changed it since
def _imported(module: str, name: str, digest: str) -> Any:
    value = getattr(import_module(module), name, None)
    if Fingerprint(value).digest != digest:
        raise StaleHandleError(
            f"{module}.{name} can't be sent to a worker, and importing {module} there does not "
            "give the value that it has here. Create it inside the function that uses it, and keep "
            "values that you set at run time outside it"
        )
    return value
