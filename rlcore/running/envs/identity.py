"""What tells one environment from another, in a form that is the same in every process."""

import hashlib
import inspect
import random
import re
import sys
from collections.abc import Mapping, Set
from types import CodeType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rlcore.protocol import State
from rlcore.running.environment import Env, Envs, make_arguments
from rlcore.running.envs.layers import Attribute, layers
from rlcore.running.envs.stage import FILMING
from rlcore.support import checks

_HARMLESS = ("OrderEnforcing", "PassiveEnvChecker", "_LastStep", *FILMING)
_CONSTANTS = (int, float, str, bytes, tuple, np.generic, np.ndarray)
_RESTLESS = gym.Env | np.random.Generator | np.random.RandomState | random.Random
_LONGEST_TEXT, _DEEPEST = 80, 12


def identify(env: Env | Envs) -> State:
    """Return `gym.make`'s arguments, and the wrappers with the arguments that they record."""
    spell, chain = _Speller(), layers(env)
    bare, inner = chain.pop(), []
    if isinstance(bare, SyncVectorEnv):
        chain += layers(bare.envs[0])[:-1]
    elif isinstance(bare, AsyncVectorEnv):  # of a worker's wrappers, only the names can be had
        inner = re.findall(r"<(\w+)(?=<\w+[< ])", bare.call("__str__")[0])
    chain = [layer for layer in chain if type(layer).__name__ not in _HARMLESS]
    names = [type(layer).__name__ for layer in chain] + [n for n in inner if n not in _HARMLESS]
    recorded = [getattr(layer, "_saved_kwargs", {}) for layer in chain]
    return {
        "arguments": spell.each(make_arguments(env)),
        "wrappers": ", ".join(names),
        "time_limit": spell(Attribute(env, "_max_episode_steps").get()[:1]),
        "wrapper_arguments": {
            f"{names[depth]}[{depth}]": spell.each(given) for depth, given in enumerate(recorded)
        },
        "code": {sys.implementation.cache_tag: _digest(repr(spell.code))},
    }


def check_identity(saved: State, present: State) -> None:
    """Refuse another environment, naming the difference."""
    for name in ("arguments", "wrappers", "time_limit"):
        checks.same(saved[name], present[name], f"env's {name}")
    for name in saved["wrapper_arguments"].keys() & present["wrapper_arguments"].keys():
        checks.same(saved["wrapper_arguments"][name], present["wrapper_arguments"][name], name)
    ((python, code),) = present["code"].items()
    if saved["code"].get(python, code) != code:  # another Python compiles it differently
        raise ValueError(
            "a function among the arguments of env or its wrappers has changed. To go on all the "
            "same, load the agent from this file and train it with another checkpoint"
        )


def _digest(data: str | bytes) -> str:
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()[:16]


class _Speller:
    """Spells any value by its contents, and collects the code of the functions in it."""

    def __init__(self) -> None:
        self.code: list[str] = []
        self._inside: list[int] = []

    def each(self, arguments: Mapping[str, Any]) -> dict[str, str]:
        return {name: self(arguments[name]) for name in sorted(arguments)}

    def __call__(self, value: Any) -> str:
        if id(value) in self._inside or len(self._inside) > _DEEPEST:
            return "..."
        self._inside.append(id(value))
        try:
            text = self._spell(value)
        except Exception:  # such as a lock or an open file, which has no contents to compare
            text = type(value).__name__
        self._inside.pop()
        return text if len(text) <= _LONGEST_TEXT else f"{text[:40]}... ({_digest(text)})"

    def _spell(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return repr(value)
        if isinstance(value, gym.Space):
            return repr(value)
        if isinstance(value, _RESTLESS):
            return type(value).__name__
        if isinstance(value, Mapping):
            return f"{{{', '.join(sorted(f'{self(k)}: {self(v)}' for k, v in value.items()))}}}"
        if isinstance(value, Set):
            return f"{{{', '.join(sorted(map(self, value)))}}}"
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self, value))}]"
        if isinstance(value, CodeType):
            return self([value.co_code, value.co_names, value.co_consts])
        if inspect.isfunction(value):
            names = inspect.getclosurevars(value)
            seen = {**names.globals, **names.nonlocals}
            constants = {name: x for name, x in seen.items() if isinstance(x, _CONSTANTS)}
            self.code.append(self(value.__code__))
            return value.__name__ + self([constants, value.__defaults__, value.__kwdefaults__])
        if inspect.isclass(value) or inspect.ismodule(value) or isinstance(value, np.ufunc):
            return str(value.__name__)
        if hasattr(value, "__array__"):
            array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
            if array.dtype.hasobject or array.size <= _LONGEST_TEXT:
                return self(array.tolist())
            return f"{array.dtype}{array.shape} ({_digest(array.tobytes())})"
        recipe = value.__reduce_ex__(2)  # as pickle takes it apart
        if isinstance(recipe, str):
            return recipe
        items = [list(part or ()) for part in recipe[3:5]]
        return type(value).__name__ + self([*recipe[1:3], *items])
