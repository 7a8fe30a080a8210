"""A log's arrays, and how they are read from columns of any form."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlcore.protocol import Array
from rlcore.spaces import ObservationCoder
from rlcore.spaces.chunks import read_rows
from rlcore.spaces.transitions import LARGEST_REWARD
from rlcore.spaces.values import is_pandas

_CHUNK_NUMBERS = 2**20
Locate = Callable[[int], str]
"""Names a row, for an error."""


class Columns(NamedTuple):
    """A row for each step. Observations and actions are an `ObservationCoder`'s rows."""

    obs: Array
    action: Array
    reward: Array
    next_obs: Array
    terminated: Array
    truncated: Array
    mask: Any
    """None, an array, or a tuple or dict of those. Each agent reads it in its own way."""
    next_mask: Any

    def take(self, rows: Any) -> "Columns":
        """Return some rows."""
        return Columns(*(nested(lambda array: array[rows], column) for column in self))


def nested(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply a function to the arrays of values that nest alike."""
    if isinstance(first, dict):
        return {key: nested(function, *(v[key] for v in (first, *others))) for key in first}
    if isinstance(first, tuple):
        return tuple(nested(function, *parts) for parts in zip(first, *others, strict=True))
    return None if first is None else function(first, *others)


def joined(batches: Sequence[Any]) -> Any:
    """Return batches of one form as a single one."""
    return nested(lambda *arrays: np.concatenate(arrays), *batches)


def chunks(count: int, width: int) -> Iterator[slice]:
    """Cut rows into spans, so that what is computed from one takes little memory."""
    size = _CHUNK_NUMBERS // width + 1
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def distinct(rows: Array) -> tuple[Array, Array]:
    """Return where each different row first is, and which of those each row is."""
    rows = np.ascontiguousarray(rows + 0)  # which also makes -0.0 plain
    whole = rows.view(np.dtype((np.void, rows[0].nbytes)))[:, 0]
    _, firsts, places = np.unique(whole, return_index=True, return_inverse=True)
    return firsts, places


def refuse(is_bad: Array, values: Any, locate: Locate, complaint: str) -> None:
    """Raise for the first bad value, if there is one."""
    if is_bad.any():
        row = int(is_bad.argmax())
        value = values[row]
        shown = repr(value) if isinstance(value, str) else str(value)
        raise ValueError(f"{locate(row)} is {shown}, {complaint}")


def as_flags(values: Array, locate: Locate) -> Array:
    """Return numbers that are all 0 or 1 as bools."""
    refuse((values != 0) & (values != 1), values, locate, "but must be true or false")
    return values.astype(bool)


def check_rewards(values: Array, locate: Locate) -> None:
    """Refuse what `observe` would."""
    refuse(~(abs(values) <= LARGEST_REWARD), values, locate, "which is too large for a reward")


def bounds(coder: ObservationCoder) -> tuple[Array, Array]:
    """Return the lowest and highest value of each number in a space."""
    sides = ([getattr(leaf, side) for leaf in coder.leaves] for side in ("low", "high"))
    low, high = (np.concatenate(side).astype(np.float64) for side in sides)
    return low, high


def read_columns(
    observations: ObservationCoder, actions: ObservationCoder, given: dict[str, Any]
) -> Columns:
    """Check and copy the keywords of `Dataset`."""
    number = ObservationCoder(spaces.Box(-np.inf, np.inf, (), np.float64))
    coders = {"obs": observations, "action": actions, "next_obs": observations}
    read: dict[str, Any] = {}

    def rows_of(name: str) -> Locate:
        return lambda row: f"row {row} of {name}"

    def keep(name: str, array: Array) -> Array:
        if len(array) != len(read.get("obs", array)):
            raise ValueError(f"{name} has {len(array)} rows, but obs has {len(read['obs'])}")
        return array

    for name in Columns._fields[:-2]:
        read[name] = keep(name, read_rows(coders.get(name, number), given[name], name))
        if name in ("terminated", "truncated"):
            read[name] = as_flags(read[name][:, 0], rows_of(name))
    read["reward"] = read["reward"][:, 0]
    check_rewards(read["reward"], rows_of("reward"))
    low, high = bounds(actions)
    for place in np.flatnonzero(actions.counts() == 0):
        values, limits = read["action"][:, place], f"[{low[place]:g}, {high[place]:g}]"
        outside = (values < low[place]) | (values > high[place])
        refuse(outside, values, rows_of("action"), f"outside the bounds {limits}")
    for name in ("mask", "next_mask"):
        read[name] = nested(
            lambda part, name=name: keep(name, _mask(part, name)), _by_part(given[name])
        )
    return Columns(**read)


def _by_part(masks: Any) -> Any:
    """Turn a list of masks into a batch of each of their parts. None allows everything."""
    masks = masks.tolist() if is_pandas(masks) and masks.ndim == 1 else masks
    if not isinstance(masks, list):
        return masks
    if (known := next((mask for mask in masks if mask is not None), None)) is None:
        return None
    if isinstance(known, tuple) and all(map(np.isscalar, known)):
        known = np.array(known)
    everything = nested(np.ones_like, known)
    rows = [everything if mask is None else mask for mask in masks]
    return nested(lambda _, *parts: list(parts), known, *rows)


def _mask(batch: Any, name: str) -> Array:
    shape = np.shape(batch[0] if isinstance(batch, list) else np.asarray(batch)[0])
    rows = read_rows(ObservationCoder(spaces.Box(0, 2, shape, np.int8)), batch, name)
    return rows.reshape(len(rows), *shape)
