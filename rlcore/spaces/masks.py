"""Masks of any form, as a bool for each joint action."""

from typing import Any

import numpy as np

from rlcore.protocol import Array
from rlcore.spaces.leaves import GridLeaf
from rlcore.spaces.values import numeric, shaped, squeezed

MASK = "action_mask"


def own_mask(obs: Any) -> Any:
    """Return the mask that an observation of a `Dict` space holds, or None."""
    return obs.get(MASK) if hasattr(obs, "keys") else getattr(obs, MASK, None)


def read_choices(actions: GridLeaf, mask: Any, name: str, batch: tuple[int, ...] = ()) -> Array:
    """Read the mask of a state in which an action must be chosen."""
    allowed = read_mask(actions, mask, name, batch)
    if not (allowed.any(axis=-1).all() if batch else np.count_nonzero(allowed)):
        raise ValueError(f"{name} allows no action, so there is none to choose")
    return allowed


def read_mask(actions: GridLeaf, mask: Any, name: str, batch: tuple[int, ...] = ()) -> Array:
    """Check a mask, or a batch of them, and return a new one over the joint actions.

    For several dimensions it may also be a mask for each: apart, stacked or concatenated, or in
    Gymnasium's form for `MultiBinary`. A flat one of the joint length is joint.
    """
    if actions.scalar:
        return _allowed(mask, name, actions.n, batch)
    counts = actions.counts.tolist()
    if (parts := _parts(actions, mask, batch)) is not None:
        if len(parts) != len(counts):
            raise ValueError(f"{name} has {len(parts)} parts for {len(counts)} dimensions")
        pairs = zip(parts, counts, strict=True)
        return _joint([_allowed(part, name, count, batch) for part, count in pairs])
    array = numeric(mask, name)
    shape = squeezed(array.shape[len(batch) :])
    if shape == squeezed((actions.n,)):
        return _allowed(array, name, actions.n, batch)
    if not actions.one_hot and shape == squeezed(actions.shape):
        if not np.isin(array, (0, 1, 2)).all():
            raise ValueError(f"{name} must hold 0 (off), 1 (on) or 2 (either) for each bit")
        array, shape = np.stack([array != 1, array != 0], axis=-1), (sum(counts),)
    is_stacked = len(set(counts)) == 1 and shape == squeezed((*actions.shape, counts[0]))
    if shape != (sum(counts),) and not is_stacked:
        raise ValueError(
            f"{name} has shape {array.shape}, but must have an entry for each of the {actions.n} "
            f"joint actions, or for each of the {sum(counts)} choices of the dimensions in turn"
        )
    flat = _allowed(array.reshape(*batch, sum(counts)), name, sum(counts), batch)
    return _joint(np.split(flat, np.cumsum(counts[:-1]), axis=-1))


def _parts(actions: GridLeaf, mask: Any, batch: tuple[int, ...]) -> list[Any] | None:
    """Return each dimension's mask, if they are given apart."""
    depth = len(actions.shape)
    if batch:
        if isinstance(mask, list) and type(mask[0]) is tuple and np.iterable(mask[0][0]):
            mask = _transposed(mask, depth)
        return _flatten(mask, depth) if type(mask) is tuple else None
    if isinstance(mask, np.ndarray) and mask.dtype.hasobject:
        mask = mask.tolist()
    if actions.one_hot and isinstance(mask, tuple | list) and len(mask) > 1:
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
