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
from rlcore.spaces.leaves import GridLeaf
from rlcore.spaces.masks import MASK, mask_rows
from rlcore.spaces.nesting import leaves_of, put_together, tree_of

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
            pairs = zip(self._each(snapshot(info[MASK]), f"info[{MASK!r}]"), present, strict=True)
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
        each = masks if owner is None else self._each(masks, f"{_METHOD}()")
        return [_split(mask, self._env.single_action_space) for mask in each]

    def _each(self, masks: Any, name: str) -> list[Any]:
        """A tuple has each copy's mask, unless it is a `Tuple` action's batch of each part."""
        count, space = self._env.num_envs, self._env.single_action_space
        if type(masks) is tuple and len(masks) == count:
            is_batched = all(getattr(part, "ndim", 0) == 2 for part in masks)
            masks = masks if is_batched and isinstance(space, spaces.Tuple) else list(masks)
        return mask_rows(masks, count, name)


def _called(method: Any) -> Any:
    return method() if callable(method) else method


def _split(mask: Any, space: Space[Any]) -> Any:
    """Turn sb3-contrib's masks of each dimension, laid end to end, into Gymnasium's form."""
    if mask is None:
        return None
    in_parts = isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
    is_nested = isinstance(space, spaces.Tuple | spaces.Dict)
    if isinstance(mask, dict) or (
        in_parts and (is_nested or isinstance(space, spaces.MultiDiscrete))
    ):
        return snapshot(mask)
    array = np.array(mask)
    if is_nested:
        return _split_nested(array, space)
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


def _split_nested(array: Array, space: Space[Any]) -> Any:
    tree = tree_of(space, "action_space")
    leaves = leaves_of(tree)
    ends = np.cumsum([leaf.counts.sum() for leaf in leaves if isinstance(leaf, GridLeaf)])
    if len(ends) < len(leaves) or array.size != ends[-1]:  # only the agent knows a Box's levels
        return array
    parts = np.split(array.ravel().astype(bool).view(np.int8), ends[:-1])
    return put_together(tree, map(_split, parts, (leaf.space for leaf in leaves)))
