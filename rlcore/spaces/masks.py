"""Masks of any form, as a bool for each joint action or, if factored, each level."""

from typing import Any

import numpy as np
from gymnasium.spaces import MultiBinary

from rlcore.protocol import Array
from rlcore.spaces.actions import ActionCoder
from rlcore.spaces.levels import Levels
from rlcore.spaces.nesting import take_apart
from rlcore.spaces.values import numeric, shaped, squeezed

MASK = "action_mask"


def own_mask(obs: Any) -> Any:
    """Return the mask that an observation of a `Dict` space holds, or None."""
    return obs.get(MASK) if hasattr(obs, "keys") else getattr(obs, MASK, None)


def mask_rows(batch: Any, count: int, name: str) -> list[Any]:
    """Return each row's mask, from a dict or tuple with a batch of each part.

    As in a vector environment's `info`, an entry `_key` tells which rows have the part `key`.
    """
    if batch is None:
        return [None] * count
    if type(batch) is tuple:
        parts = (mask_rows(part, count, f"{name}[{place}]") for place, part in enumerate(batch))
        return list(zip(*parts, strict=True))
    if type(batch) is dict:
        keys = batch.keys() - {f"_{key}" for key in batch}
        columns = {key: mask_rows(batch[key], count, f"{name}[{key!r}]") for key in keys}
        for key in keys:
            pairs = zip(columns[key], batch.get(f"_{key}", [True] * count), strict=True)
            columns[key] = [mask if is_there else None for mask, is_there in pairs]
        return [{key: column[row] for key, column in columns.items()} for row in range(count)]
    if not np.iterable(batch) or len(rows := list(batch)) != count:
        raise ValueError(f"{name} must have a mask for each of the {count} rows")
    return rows


def read_choices(actions: ActionCoder, mask: Any, name: str, batch: tuple[int, ...] = ()) -> Array:
    """Read the mask of a state in which an action must be chosen."""
    allowed = read_mask(actions, mask, name, batch)
    if not (allowed.any(axis=-1).all() if batch else np.count_nonzero(allowed)):
        raise ValueError(f"{name} allows no action, so there is none to choose")
    return allowed


def read_mask(actions: ActionCoder, mask: Any, name: str, batch: tuple[int, ...] = ()) -> Array:
    """Check a mask, or a batch of them, and return a new one over the agent's values.

    For several dimensions it may also be a mask for each: apart, stacked or concatenated, or in
    Gymnasium's form for `MultiBinary`, `Tuple` or `Dict`. A flat one of the joint length is joint.
    """
    if actions.scalar:
        return _allowed(mask, name, actions.n, batch)
    counts = actions.counts.tolist()
    parts = _by_leaf(actions, mask, name, batch) or _parts(actions, mask, batch)
    if parts is None:
        array = numeric(mask, name)
        shape = squeezed(array.shape[len(batch) :])
        if shape == squeezed((actions.joint_count,)) and not actions.factored:
            return _allowed(array, name, actions.n, batch)
        parts = _cut_apart(actions, array, shape, name, batch)
    if len(parts) != len(counts):
        raise ValueError(f"{name} has {len(parts)} parts for {len(counts)} dimensions")
    each = [_allowed(part, name, count, batch) for part, count in zip(parts, counts, strict=True)]
    if not actions.factored:
        return _joint(each)
    # A dimension without a choice leaves no action at all.
    has_choice = np.all([allowed.any(-1, keepdims=True) for allowed in each], axis=0)
    return np.concatenate(each, -1) & has_choice  # type: ignore[no-any-return]


def mask_shape(actions: ActionCoder) -> tuple[int, ...]:
    """Return how the masks of the dimensions are nested, when they are given apart."""
    shape = getattr(actions.tree, "shape", None)
    return shape or (len(actions.counts),)


def _cut_apart(
    actions: ActionCoder, array: Array, shape: tuple[int, ...], name: str, batch: tuple[int, ...]
) -> list[Array]:
    counts, nesting = actions.counts.tolist(), mask_shape(actions)
    if isinstance(actions.space, MultiBinary) and shape == squeezed(nesting):
        if not np.isin(array, (0, 1, 2)).all():
            raise ValueError(f"{name} must hold 0 (off), 1 (on) or 2 (either) for each bit")
        array, shape = np.stack([array != 1, array != 0], axis=-1), (sum(counts),)
    if shape == squeezed((sum(counts),)):
        return np.split(array.reshape(*batch, -1), np.cumsum(counts[:-1]), axis=-1)
    may_be_rows = actions.factored or len(set(counts)) == 1
    if may_be_rows and shape in (squeezed((*nesting, max(counts))), (len(counts), max(counts))):
        rows = array.reshape(*batch, len(counts), -1)
        return [rows[..., row, :count] for row, count in enumerate(counts)]
    if shape == (actions.joint_count,):
        raise ValueError(
            f"{name} is over the joint actions, but this agent chooses each dimension on its own. "
            "Build it with factored=False, or give a mask for each dimension"
        )
    joint = f"each of the {actions.n} joint actions, or for " * (not actions.factored)
    raise ValueError(
        f"{name} has shape {array.shape}, but must have an entry for {joint}each of the "
        f"{sum(counts)} choices of the dimensions in turn"
    )


def _by_leaf(actions: ActionCoder, mask: Any, name: str, batch: tuple[int, ...]) -> list[Any]:
    """Return each dimension's mask, if they nest as the space does. None allows a whole part."""
    tree: Any = actions.tree
    if type(tree) not in (dict, tuple) or type(mask) is not type(tree) or len(mask) != len(tree):
        return []
    if type(tree) is tuple and all(map(np.isscalar, mask)):
        return []
    parts: list[Any] = []
    for leaf, (part, label) in zip(actions.leaves, take_apart(tree, mask, name), strict=True):
        levels = tuple(leaf.counts.tolist()) if isinstance(leaf, Levels) else None
        own = ActionCoder(leaf.space, levels, factored=True)
        flat = np.ones((*batch, own.n)) if part is None else read_mask(own, part, label, batch)
        parts += [flat[..., span] for span in own.spans]
    return parts


def _parts(actions: ActionCoder, mask: Any, batch: tuple[int, ...]) -> list[Any] | None:
    """Return each dimension's mask, if they are given apart."""
    depth = len(mask_shape(actions))
    if batch:
        if isinstance(mask, list) and type(mask[0]) is tuple and np.iterable(mask[0][0]):
            mask = _transposed(mask, depth)
        return _flatten(mask, depth) if type(mask) is tuple else None
    if isinstance(mask, np.ndarray) and mask.dtype.hasobject:
        mask = mask.tolist()
    is_binary = isinstance(actions.space, MultiBinary)
    if not is_binary and isinstance(mask, tuple | list) and len(mask) > 1:
        parts = _flatten(mask, depth)
        if any(np.iterable(part) and len(list(part)) > 1 for part in parts):
            return parts
    return None


def _transposed(rows: Any, depth: int) -> Any:
    return (
        tuple(_transposed(part, depth - 1) for part in zip(*rows, strict=True)) if depth else rows
    )


def _flatten(nested: Any, depth: int) -> list[Any]:
    if depth == 0 or not np.iterable(nested):
        return [nested]
    return [leaf for part in nested for leaf in _flatten(part, depth - 1)]


def _allowed(mask: Any, name: str, count: int, batch: tuple[int, ...]) -> Array:
    if type(mask) is np.ndarray and mask.dtype.kind in "bi" and mask.shape == (*batch, count):
        return mask.astype(bool)
    array = shaped(mask, name, (count,), batch)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity; use 0 for a forbidden action")
    return array.astype(bool)


def _joint(masks: list[Array]) -> Array:
    joint = masks[0]
    for mask in masks[1:]:
        joint = (joint[..., :, None] & mask[..., None, :]).reshape(*mask.shape[:-1], -1)
    return joint
