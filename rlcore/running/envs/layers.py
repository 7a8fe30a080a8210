"""Reaching through wrappers, and into the copies of a vector environment."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from rlcore.running.environment import Env, Envs

# Gymnasium's TimeLimit, its native vector environments, and MiniGrid's kind.
_LIMIT_NAMES = ("_max_episode_steps", "max_episode_steps", "max_steps")
_FRAME_LIMIT, _USUAL_FRAMES = "max_num_frames_per_episode", 108_000


def layers(env: Any) -> list[Any]:
    """Return the wrappers from the outside in, and then the bare environment."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper | VectorWrapper) else [env]


def local_layers(env: Env | Envs) -> list[Any]:
    """Return `layers`, followed by those of each copy that lives in this process."""
    found = layers(env)
    copies = found[-1].envs if isinstance(found[-1], SyncVectorEnv) else ()
    return found + [layer for copy in copies for layer in layers(copy)]


def copies_have(env: Env | Envs, name: str) -> bool:
    """Whether each copy has an attribute, under any wrappers. A single `env` is one copy."""
    if not isinstance(env, VectorEnv):
        return env.has_wrapper_attr(name)
    bare = env.unwrapped
    can_ask = isinstance(bare, SyncVectorEnv | AsyncVectorEnv)
    return can_ask and all(bare.call("has_wrapper_attr", name))  # type: ignore[attr-defined]


def of_copies(env: Any, name: str) -> Sequence[Any]:
    """Return each copy's outermost attribute of a name that `copies_have`."""
    if isinstance(env, VectorEnv):
        return env.unwrapped.call("get_wrapper_attr", name)  # type: ignore[attr-defined,no-any-return]
    return [env.get_wrapper_attr(name)]


class Attribute:
    """An attribute wherever it is: on any local layer, and in each worker process."""

    def __init__(self, env: Env | Envs, name: str) -> None:
        self._name = name
        self._owners = [layer for layer in local_layers(env) if hasattr(layer, name)]
        is_remote = isinstance(env.unwrapped, AsyncVectorEnv) and copies_have(env, name)
        self._workers: Any = env.unwrapped if is_remote else None

    def __len__(self) -> int:
        return len(self._owners) + (0 if self._workers is None else int(self._workers.num_envs))

    def get(self) -> list[Any]:
        """Return its values."""
        remote = () if self._workers is None else of_copies(self._workers, self._name)
        return [*(getattr(owner, self._name) for owner in self._owners), *remote]

    def set(self, values: list[Any]) -> None:
        """Invert `get`."""
        for owner, value in zip(self._owners, values, strict=False):
            setattr(owner, self._name, value)
        if self._workers is not None:
            self._workers.set_attr(self._name, values[len(self._owners) :])


def time_limit(env: Env | Envs) -> int:
    """Return a number of steps by which `env` has cut an episode itself, or 0 if none is known."""
    limits = [limit for name in _LIMIT_NAMES for limit in Attribute(env, name).get()]
    spec = env.unwrapped.spec
    if spec is not None:
        limits += [spec.max_episode_steps, spec.kwargs.get("max_episode_steps")]
    if Attribute(env, "ale"):  # a console counts frames, and a step is at least one
        given = [*Attribute(env, "_ezpickle_kwargs").get(), spec.kwargs if spec else {}]
        limits += [_USUAL_FRAMES, *(keywords.get(_FRAME_LIMIT) for keywords in given)]
    return max((int(limit) for limit in limits if isinstance(limit, Integral)), default=0)
