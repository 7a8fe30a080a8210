"""Finding action masks: in `info`, in a `Dict` observation, or from `env.action_masks()`."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.vector.utils import iterate

from rlcore.agents.streams import Masks
from rlcore.protocol import Array
from rlcore.running.environment import Env, Envs, snapshot
from rlcore.running.envs.layers import copies_have, layers
from rlcore.spaces.masks import MASK

_METHOD = "action_masks"


class MaskFinder:
    """The masks of a single environment."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self.has_method = env.has_wrapper_attr(_METHOD)

    def find(self, obs: Any, info: dict[str, Any], terminated: bool = False) -> Any:
        """Return a copy of the mask that goes with the latest observation, or None."""
        if MASK in info:
            return snapshot(info[MASK])
        if isinstance(obs, dict) and MASK in obs:
            return obs[MASK]
        return self.ask(terminated) if self.has_method else None

    def ask(self, terminated: bool) -> Any:
        """Return the method's mask. sb3-contrib never asks after the end, so there it may fail."""
        try:
            mask = _called(self._env.get_wrapper_attr(_METHOD))
        except Exception:
            if terminated:
                return None
            raise
        return _split(mask, self._env.action_space)


class VectorMaskFinder:
    """The masks of each copy of a vector environment."""

    def __init__(self, env: Envs) -> None:
        self._env, self._bare = env, layers(env)[-1]
        self._owner = next((layer for layer in layers(env) if hasattr(layer, _METHOD)), None)
        self.has_method = self._owner is not None or copies_have(env, _METHOD)
        is_local = self._owner is None and isinstance(self._bare, SyncVectorEnv)
        self._finders = [MaskFinder(copy) for copy in self._bare.envs] if is_local else None

    def given(self, obs: Any, info: dict[str, Any]) -> Masks:
        """Return the masks in a batch's `info` or observations."""
        if not isinstance(info, dict):
            raise TypeError("info must be a vector environment's dict; remove DictInfoToList")
        if MASK in info:
            present = info.get(f"_{MASK}", [True] * self._env.num_envs)
            pairs = zip(snapshot(info[MASK]), present, strict=True)
            return [mask if there else None for mask, there in pairs]
        if isinstance(obs, dict) and MASK in obs:
            return list(iterate(self._env.observation_space[MASK], obs[MASK]))  # type: ignore[index]
        return None

    def ask(self, terminated: Array) -> list[Any]:
        """Return the method's masks, for copies of which some stand at a terminal state."""
        if self._finders is not None:
            return list(map(MaskFinder.ask, self._finders, terminated))
        owner = self._owner
        masks = self._bare.call(_METHOD) if owner is None else _called(getattr(owner, _METHOD))
        return [_split(mask, self._env.single_action_space) for mask in masks]


def _called(method: Any) -> Any:
    return method() if callable(method) else method


def _split(mask: Any, space: Space[Any]) -> Any:
    """Turn sb3-contrib's masks of each dimension, laid end to end, into Gymnasium's form."""
    if mask is None:
        return None
    in_parts = isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
    if in_parts and isinstance(space, spaces.MultiDiscrete):
        return snapshot(mask)
    array = np.array(mask)
    if isinstance(space, spaces.MultiDiscrete) and array.size == space.nvec.sum():
        parts = np.split(array.ravel().astype(bool).view(np.int8), space.nvec.cumsum()[:-1])
        for width in reversed(space.shape[1:]):
            parts = [tuple(parts[at : at + width]) for at in range(0, len(parts), width)]  # type: ignore[misc]
        return tuple(parts)
    if isinstance(space, spaces.MultiBinary) and array.size == 2 * np.prod(space.shape):
        off, on = array.astype(bool).reshape(-1, 2).T
        if not (off | on).all():  # Gymnasium's form can't say that nothing is allowed
            return np.zeros(2 * len(on), np.int8)
        return np.where(off & on, 2, on).astype(np.int8).reshape(space.shape)
    return array
