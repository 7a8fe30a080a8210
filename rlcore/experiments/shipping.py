"""Packs a job so that a worker needs none of the user's files, and names it by its content."""

import ctypes
import io
import marshal
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from types import CodeType, MethodType, ModuleType
from typing import Any

import cloudpickle

from rlcore.experiments.fingerprint import UNPICKLABLE, Fingerprint, is_installed
from rlcore.experiments.handles import NEW_LOCKS, Places, places_of
from rlcore.experiments.job import Job, versions


def _is_library(value: Any) -> bool:
    return is_installed((value.__module__ or "__main__").partition(".")[0])


def _cached(function: Any, keywords: dict[str, Any]) -> Any:
    return lru_cache(**keywords)(function)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, places: Places | None) -> None:
        super().__init__(file)
        self._places = places

    def persistent_id(self, value: Any) -> Any:
        return self._places.get(id(value)) if self._places else None

    def reducer_override(self, value: Any) -> Any:
        if self._places is not None and type(value) in NEW_LOCKS:
            return NEW_LOCKS[type(value)]
        if isinstance(value, ctypes.CDLL):  # cloudpickle would copy its address in this process
            raise TypeError(f"cannot pickle {value}")
        if isinstance(value, CodeType):  # cloudpickle drops the file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        if (
            isinstance(value, MethodType)
            and isinstance(value.__self__, type)
            and _is_library(value)
        ):
            return getattr, (value.__self__, value.__name__)  # and not a copy with its own globals
        if isinstance(value, cached_property):
            return cached_property, (value.func,), {"attrname": value.attrname}
        if hasattr(type(value), "cache_info") and not _is_library(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _dumps(value: Any, by_value: Iterable[ModuleType], places: Places | None) -> bytes:
    """Pickle. With `places`, locks are made anew and those globals are left to an import."""
    with ExitStack() as registered, io.BytesIO() as file:
        for module in by_value:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        _Pickler(file, places).dump(value)
        return file.getvalue()


def pack(job: Job, description: str) -> tuple[str, bytes]:
    """Return a name that changes whenever the job's results might, and the job as bytes."""
    found = Fingerprint(job)
    job = replace(job, specs=found.specs, packages=found.packages)
    names = sorted(found.modules & sys.modules.keys() - {"__main__"})
    files = {sys.modules[name]: getattr(sys.modules[name], "__file__", None) for name in names}
    in_python = [module for module, file in files.items() if file is None or file.endswith(".py")]
    imported = {name: module for name, module in found.imported.items() if module in in_python}
    whole, needed = replace(job, modules=imported), [m for m in files if m not in in_python]
    try:  # by value, a worker runs the very code and values that the name stands for
        try:
            packed = _dumps(whole, in_python, None)
        except UNPICKLABLE:
            _dumps(job, (), None)  # only what a module holds can be had again in a worker
            packed, needed = _dumps(whole, in_python, places_of(in_python, _dumps)), list(files)
    except UNPICKLABLE as error:
        raise TypeError(
            f"{description} can't be sent to a worker: {error}. Create that object inside the "
            "function that uses it, or in a module that the worker can import"
        ) from error
    read = [Path(file).read_bytes() for module in needed if (file := files[module])]
    return Fingerprint((found.digest, read, versions(found.packages))).digest[:32], packed
