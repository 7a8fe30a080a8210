"""A digest of everything that a function or object stands for, which is the same in any process.

A pickle won't do: it names a module's code without showing it, and varies with line numbers and
addresses. The user's own code counts by its content, and an installed package by its version.
"""

import ctypes
import dis
import pickle
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from hashlib import sha256
from importlib import import_module, util
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, get_env_id, load_env_creator

UNPICKLABLE = (TypeError, ValueError, AttributeError, RuntimeError, pickle.PicklingError)
_PLAIN = (type(None), bool, int, float, complex, str)


@cache
def is_installed(package: str) -> bool:
    """Whether a top-level package is a library, and not the user's own code."""
    if package in ("rlcore", "gymnasium") or package in sys.stdlib_module_names:
        return True
    spec = sys.modules[package].__spec__ if package in sys.modules else util.find_spec(package)
    places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    return package != "__main__" and any(
        {"site-packages", "dist-packages"} & set(Path(place).parts)
        or Path(place).is_relative_to(sysconfig.get_path("purelib"))
        for place in places
    )


def specs_by_name() -> dict[str, list[EnvSpec]]:
    """Return the registered environments under their ids, and the parts that ids are made from."""
    specs: dict[str, list[EnvSpec]] = {}
    for spec in gym.registry.values():
        for name in {spec.id, spec.name, get_env_id(spec.namespace, spec.name, None)}:
            specs.setdefault(name, []).append(spec)
    return specs


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _members(owner: Any) -> dict[str, Any]:
    """Leave out what Python keeps for itself, some of which appears only on first use."""
    return {
        name: value
        for name, value in vars(owner).items()
        if isinstance(value, FunctionType) or not name.startswith(("__", "_abc_"))
    }


class Fingerprint:
    """Digests a value, and notes on the way what a worker will need to use it."""

    def __init__(self, value: Any) -> None:
        self.modules: set[str] = set()
        """The user's own modules."""
        self.packages: set[str] = set()
        """The installed packages, by the names that import them."""
        self.specs: dict[str, EnvSpec] = {}
        """The registered environments that some text names."""
        self.imported: dict[str, ModuleType] = {}
        """The user's modules that are used as a whole, or imported inside a function."""
        self._registry = specs_by_name()
        self._known: dict[int, tuple[Any, bytes]] = {}
        self.digest = self._digest(value).hex()

    def _digest(self, value: Any) -> bytes:
        if type(value) is bytes:
            return sha256(b"bytes" + value).digest()
        if type(value) in _PLAIN:
            named = self._registry.get(value.rpartition(":")[2], ()) if type(value) is str else ()
            specs = b"".join(self._digest(self._portable(spec)) for spec in named)
            return sha256(ascii(value).encode() + specs).digest()
        if id(value) not in self._known:  # holding the value keeps its id from being reused
            self._known[id(value)] = value, b"a cycle"
            parts = [type(value).__name__, *self._parts(value)]
            self._known[id(value)] = value, sha256(b"".join(map(self._digest, parts))).digest()
        return self._known[id(value)][1]

    def _portable(self, spec: EnvSpec) -> EnvSpec:
        """Put the user's own class in place of its name."""
        if spec.id not in self.specs:
            own: Any = {
                key: load_env_creator(entry)
                for key in ("entry_point", "vector_entry_point")
                if isinstance(entry := getattr(spec, key), str)
                and self._is_own(entry.split(":")[0])
            }
            self.specs[spec.id] = replace(spec, **own)
        return self.specs[spec.id]

    def _is_own(self, module: str | None) -> bool:
        package = (module or "__main__").partition(".")[0]
        if is_installed(package):
            self.packages.add(package)
            return False
        self.modules.add(module or "__main__")
        return True

    def _parts(self, value: Any) -> list[Any]:
        torch = sys.modules.get("torch")
        if type(value) in (list, tuple):
            return list(value)
        if type(value) in (dict, MappingProxyType):
            return list(value.items())
        if isinstance(value, set | frozenset):
            return sorted(map(self._digest, value))
        if isinstance(value, ModuleType):
            if not self._is_own(value.__name__):
                return [value.__name__]
            self.imported[value.__name__] = value
            return [value.__name__, _members(value)]
        if isinstance(value, type):
            content = self._is_own(value.__module__) and (value.__bases__, _members(value))
            return [value.__qualname__, content or value.__module__]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, CodeType):
            names = value.co_names, value.co_varnames, value.co_argcount, value.co_kwonlyargcount
            return [value.co_code, value.co_consts, value.co_exceptiontable, *names]
        if isinstance(value, ctypes.CDLL):  # and not its address in this process
            return [vars(value)["_name"]]
        if isinstance(value, cached_property):
            return [value.func]
        if hasattr(type(value), "cache_info"):  # from functools.cache
            return [value.__wrapped__]
        if type(value).__module__.startswith("numba.") and hasattr(value, "py_func"):
            return [value.py_func, value.targetoptions]
        if torch is not None and isinstance(value, torch.Tensor):
            return [
                str(value.dtype),
                value.requires_grad,
                value.detach().double().numpy(force=True),
            ]
        reduce: Any = cloudpickle.Pickler.dispatch_table.get(type(value))
        try:
            recipe = reduce(value) if reduce else value.__reduce_ex__(4)
        except UNPICKLABLE:  # a lock, a handle
            return []
        if isinstance(recipe, str):
            return [recipe]
        return [list(part) if isinstance(part, Iterator) else part for part in recipe]

    def _function(self, function: FunctionType) -> list[Any]:
        cells = [cell.cell_contents for cell in function.__closure__ or () if _is_filled(cell)]
        module, scope = function.__globals__.get("__name__"), function.__globals__
        if not self._is_own(module):
            return [module, function.__qualname__, cells]
        used, steps = [], list(_instructions(function.__code__))
        for place, step in enumerate(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in scope:
                used.append(scope[step.argval])
            elif step.opname == "IMPORT_NAME":
                level, names = (argument.argval for argument in steps[place - 2 : place])
                if level or self._is_own(step.argval):
                    with suppress(ImportError):  # the run will tell, if it gets there
                        used.append(__import__(step.argval, scope, None, names, level))
        if {"import_module", "__import__"} & set(function.__code__.co_names):
            for name in function.__code__.co_consts:
                if isinstance(name, str) and re.fullmatch(r"\w[\w.]*", name) and self._is_own(name):
                    with suppress(ImportError):
                        used.append(import_module(name))
        defaults = function.__defaults__, function.__kwdefaults__
        return [function.__code__, defaults, vars(function), cells, used]


def _is_filled(cell: Any) -> bool:
    return bool(cell != type(cell)())
