"""A batch of observations and masks of any size and form, read a chunk at a time."""

import reprlib
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from rlcore.protocol import Array
from rlcore.spaces.actions import ActionCoder
from rlcore.spaces.masks import MASK, mask_rows, mask_shape, own_mask, read_choices
from rlcore.spaces.nesting import Tree, from_columns, keyed, listed
from rlcore.spaces.observations import ObservationCoder
from rlcore.spaces.values import is_pandas, numeric

_Cut = Callable[[slice], Any]
"""Returns some rows of a batch."""


def read_chunks(
    coder: ObservationCoder, actions: ActionCoder, observations: Any, mask: Any, size: int
) -> Iterator[tuple[Array, Array | None]]:
    """Yield up to `size` encoded rows at a time, with their masks or None."""
    lengths: dict[str, int] = {}
    try:
        cut = _cutter(coder.tree, observations, "observations", lengths)
        count = _agreed(lengths)
        read_masks = _mask_reader(actions, coder.tree, observations, cut, mask, count)
        for start in range(0, count, size):
            span = slice(start, min(start + size, count))
            rows = _naming_the_row(partial(_rows, coder, cut, "obs"), span, "observations")
            name = "observations" if mask is None else "mask"
            yield rows, read_masks and _naming_the_row(read_masks, span, name)
    except (TypeError, ValueError) as error:
        if mask is None and _succeeds(coder.row, observations, ""):
            raise type(error)(f"{error}. Is it one observation? Put it in a list") from None
        raise


def read_rows(coder: ObservationCoder, batch: Any, name: str) -> Array:
    """Return a whole batch as new rows."""
    lengths: dict[str, int] = {}
    cut = _cutter(coder.tree, batch, name, lengths)
    rows, size = np.empty((_agreed(lengths), coder.width), coder.dtype), 2**20 // coder.width + 1
    for start in range(0, len(rows), size):
        span = slice(start, min(start + size, len(rows)))
        rows[span] = _naming_the_row(partial(_rows, coder, cut, name), span, name)
    return rows


def _rows(coder: ObservationCoder, cut: _Cut, name: str, span: slice) -> Array:
    return coder.rows(_by_part(coder.tree, cut(span), name), name, (span.stop - span.start,))


def _succeeds(function: Callable[..., Any], *arguments: Any) -> bool:
    with suppress(TypeError, ValueError):
        function(*arguments)
        return True
    return False


def _naming_the_row(read: Callable[[slice], Array], span: slice, name: str) -> Array:
    """Read a span, by halves where it fails: a row is bad, or the rows differ in their form."""
    try:
        return read(span)
    except (TypeError, ValueError) as error:
        if span.stop - span.start == 1:
            raise type(error)(f"row {span.start} of {name}: {error}") from None
    middle = (span.start + span.stop) // 2
    halves = slice(span.start, middle), slice(middle, span.stop)
    return np.concatenate([_naming_the_row(read, half, name) for half in halves])


def _cutter(tree: "Tree | None", batch: Any, name: str, lengths: dict[str, int]) -> _Cut:
    """Return what cuts rows from a batch, and note the length of each sequence in it."""
    if type(tree) is dict and hasattr(batch, "keys") and getattr(batch, "ndim", 2) == 2:
        keyed(tree, batch, name)
        cuts = {key: _cutter(tree[key], batch[key], f"{name}[{key!r}]", lengths) for key in tree}
        return lambda span: {key: cut(span) for key, cut in cuts.items()}
    if type(tree) is tuple and type(batch) is tuple and len(batch) == len(tree):
        parts = [_cutter(tree[i], batch[i], f"{name}[{i}]", lengths) for i in range(len(tree))]
        return lambda span: tuple(cut(span) for cut in parts)
    if not np.iterable(batch) or isinstance(batch, str | Mapping | Set):
        raise TypeError(f"{name} must be an array, a list or a frame, not {reprlib.repr(batch)}")
    rows: Any = batch if hasattr(batch, "shape") or isinstance(batch, list) else list(batch)
    lengths[name] = len(rows)
    cut: _Cut = (rows.iloc if is_pandas(rows) else rows).__getitem__
    return cut


def _agreed(lengths: dict[str, int]) -> int:
    (first, count), *others = lengths.items()
    for name, length in others:
        if length != count:
            raise ValueError(f"{name} has {length} rows, but {first} has {count}")
    return count


def _by_part(tree: Tree, chunk: Any, name: str) -> Any:
    """Return rows as Gymnasium batches them: a `Dict` or `Tuple` holds a batch of each part."""
    if type(tree) is dict:
        if type(chunk) is not dict:
            rows: Any = list(chunk)
            if set(map(type, rows)) != {dict} or not all(map(set(tree).issubset, rows)):
                rows = [keyed(tree, row, name) for row in rows]
            chunk = {key: list(map(itemgetter(key), rows)) for key in tree}
        return {key: _by_part(tree[key], chunk[key], f"{name}[{key!r}]") for key in tree}
    if type(tree) is not tuple:
        return chunk
    if getattr(chunk, "ndim", 0) == 2 and _succeeds(numeric, chunk, name):
        return from_columns(tree, numeric(chunk, name), name)
    if type(chunk) is not tuple:
        rows = np.asarray(chunk) if is_pandas(chunk) else chunk
        if set(map(type, rows)) - {tuple, list} or set(map(len, rows)) != {len(tree)}:
            rows = [listed(tree, row, name) for row in rows]
        chunk = [list(map(itemgetter(place), rows)) for place in range(len(tree))]
    return tuple(_by_part(tree[i], chunk[i], f"{name}[{i}]") for i in range(len(tree)))


def _mask_reader(
    actions: ActionCoder, tree: Tree, observations: Any, cut_rows: _Cut, mask: Any, count: int
) -> Callable[[slice], Array] | None:
    """Return what reads the masks of a span of rows, or None if there are none."""
    name, lengths = "mask", {"observations": count}
    if mask is None and type(tree) is dict and count:
        name = f"obs[{MASK!r}]"
        if type(cut_rows(slice(0, 1))) is dict:
            mask = observations.get(MASK)
        elif any(own is not None for own in map(own_mask, cut_rows(slice(None)))):
            return partial(_masks, actions, lambda span: [*map(own_mask, cut_rows(span))], name)
    elif mask is not None and _is_for_all(actions, mask, count):
        allowed = read_choices(actions, mask, name)
        return lambda span: np.tile(allowed, (span.stop - span.start, 1))
    if mask is None:
        return None
    if type(mask) is type(actions.tree) and not _is_by_dimension(actions):
        mask = mask_rows(mask, count, name)
    dimensions: Any = None
    for length in () if actions.scalar else reversed(mask_shape(actions)):
        dimensions = (dimensions,) * length
    cut = _cutter(dimensions, mask, name, lengths)
    _agreed(lengths)
    return partial(_masks, actions, cut, name)


def _is_for_all(actions: ActionCoder, mask: Any, count: int) -> bool:
    """Tell one mask from a batch of them."""
    if type(mask) is type(actions.tree):
        return _succeeds(read_choices, actions, mask, "") or not _has_rows(mask)
    try:
        first = (mask.iloc if is_pandas(mask) else mask)[0]
    except (TypeError, LookupError):  # empty, or no sequence
        return bool(count)
    if first is not None and not np.iterable(first):
        return True
    is_batch = type(mask) is not tuple and len(mask) == count
    is_batch = is_batch and _succeeds(read_choices, actions, first, "")
    return not is_batch and _succeeds(read_choices, actions, mask, "")


def _is_by_dimension(actions: ActionCoder) -> bool:
    """Whether the space is a `Tuple` of `Discrete`s, whose masks can be read a column at a time."""
    tree = actions.tree
    return type(tree) is tuple and all(getattr(part, "scalar", False) for part in tree)


def _has_rows(mask: Any) -> bool:
    """Whether a part of a nested mask has more axes than one mask needs."""
    if type(mask) in (dict, tuple):
        return any(map(_has_rows, mask.values() if type(mask) is dict else mask))
    return np.iterable(mask) and any(part is None or np.iterable(part) for part in mask)


def _masks(actions: ActionCoder, cut: _Cut, name: str, span: slice) -> Array:
    count, chunk = span.stop - span.start, cut(span)
    if getattr(chunk, "ndim", 0) == 1 and (is_pandas(chunk) or chunk.dtype == object):
        chunk = chunk.tolist()
    if count == 1 and isinstance(chunk, list):
        if chunk[0] is None:
            return np.ones((1, actions.n), bool)
        return read_choices(actions, chunk[0], name)[None]
    return read_choices(actions, chunk, name, (count,))
