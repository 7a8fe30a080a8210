"""What a user's modules hold that can't be copied, and how a worker gets it all the same."""

import io
import pickle
import threading
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from rlcore.experiments.fingerprint import UNPICKLABLE, Fingerprint

Places = dict[int, tuple[str, str, str]]
"""The module, name and digest of each global that a worker must import, by the object's id."""
NEW_LOCKS = {type(make()): (make, ()) for make in (threading.Lock, threading.RLock)}


class StaleHandleError(Exception):
    """A worker's import gave another object than the caller has."""


def places_of(modules: Sequence[ModuleType], dumps: Callable[..., bytes]) -> Places:
    """Find the globals that can't be copied, even with new locks."""
    places: Places = {}
    for by_value in ((), modules):  # handles first, then code that has one in a class or closure
        for module in modules:
            for name, value in list(vars(module).items()):
                if name.startswith("__") or isinstance(value, ModuleType):
                    continue
                try:
                    dumps(value, by_value, places)
                except UNPICKLABLE:
                    places[id(value)] = module.__name__, name, Fingerprint(value).digest
    return places


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, place: tuple[str, str, str]) -> Any:
        return _imported(*place)


def unpack(packed: bytes) -> Any:
    """Unpickle, and import what the pickle only names by its place."""
    return _Unpickler(io.BytesIO(packed)).load()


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
