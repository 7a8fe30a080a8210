"""From a DataFrame with a row for each step, to a log's arrays and spaces."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlcore.offline.cells import Cells
from rlcore.offline.columns import Columns, as_flags, bounds, check_rewards, refuse
from rlcore.protocol import Array
from rlcore.spaces import ObservationCoder
from rlcore.spaces.nesting import Tree


def listed(names: Any) -> list[Any]:
    """Return one name, or any nesting of them, as a list."""
    if isinstance(names, str) or not np.iterable(names):
        return [names]
    parts = names.values() if isinstance(names, Mapping) else names
    return [name for part in parts for name in listed(part)]


def _in_order(tree: Tree, names: Any, keyword: str) -> list[Any]:
    """Return the columns in the order of a space's numbers."""
    if type(tree) is not dict:
        return listed(names)
    names = names if isinstance(names, Mapping) else {name: name for name in listed(names)}
    if names.keys() != tree.keys():
        raise ValueError(
            f"{keyword} must be its space's keys {list(tree)}, or a dict from those to columns"
        )
    return [name for key in tree for name in _in_order(tree[key], names[key], keyword)]


def find_space(cells: Cells, names: Any, keyword: str, next_names: Any = None) -> Space[Any]:
    """Return the smallest space that holds some columns. See `Dataset.from_frame`."""
    if isinstance(names, Mapping):
        after = next_names or {}
        return spaces.Dict(
            {k: find_space(cells, v, keyword, after.get(k)) for k, v in names.items()}
        )
    columns, lows, highs, discrete = listed(names), [], [], []
    for name, next_name in zip(columns, listed(next_names or names), strict=False):
        if cells.is_text(name, keyword):
            labels = cells.name_categories(name, keyword)
            labels += [x for x in cells.name_categories(next_name, keyword) if x not in labels]
            cells.labels[next_name] = labels
            values, is_discrete = np.array([[0], [len(labels) - 1]]), True
        else:
            values = np.concatenate([cells.present(each, keyword) for each in {name, next_name}])
            is_declared = cells.column(name, keyword).dtype.name in ("category", "bool", "boolean")
            is_discrete = (keyword == "action" or is_declared) and not (values % 1).any()
        lows.append(values.min(0).astype(np.float64))
        highs.append(values.max(0).astype(np.float64))
        discrete.append(is_discrete)
    if keyword == "obs" and any(discrete) and not all(discrete):
        parts = zip(columns, lows, highs, discrete, strict=True)
        return spaces.Dict({name: _space(low, high, whole) for name, low, high, whole in parts})
    return _space(np.concatenate(lows), np.concatenate(highs), all(discrete))


def _space(low: Array, high: Array, is_discrete: bool) -> Space[Any]:
    if not is_discrete:
        is_exact = max(-low.min(), high.max()) < 2**24  # or float32 would merge neighbours
        dtype = np.float32 if is_exact else np.float64
        return spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype)
    start, counts = low.astype(np.int64), (high - low + 1).astype(np.int64)
    if len(counts) == 1:
        return spaces.Discrete(int(counts[0]), start=int(start[0]))
    return spaces.MultiDiscrete(counts, start=start)


def _sequence(cells: Cells, episode: Any, order: Any) -> tuple[Array, Array]:
    """Return the rows by episode and time, and whether each of them is its episode's last."""
    keys = (
        [] if episode is None else [cells.identities(name, "episode") for name in listed(episode)]
    )
    times = [] if order is None else [cells.times(name) for name in listed(order)]
    rows = np.arange(len(cells), dtype=np.min_scalar_type(-len(cells)))
    if not _is_sorted([*keys, *times]):
        rows = np.lexsort([*keys, *times][::-1]).astype(rows.dtype)

    def changes(columns: list[Array]) -> Array:
        changed: Array = np.arange(len(rows), dtype=rows.dtype) == len(rows) - 1
        for column in columns:
            values = column[rows]
            changed[:-1] |= values[1:] != values[:-1]
        return changed

    is_last = changes(keys)
    if times and (repeats := ~is_last & ~changes(times)).any():
        place, locate = int(repeats.argmax()), cells.locator(listed(order)[-1], rows)
        raise ValueError(
            f"{locate(place + 1)} repeats {locate(place)}, so the order of their episode is "
            "unknown. Drop duplicate rows, or name the column of the episodes as episode="
        )
    return rows, is_last


def _is_sorted(keys: list[Array]) -> bool:
    is_tied: Any = True
    for key in keys:
        if (is_tied & (key[1:] < key[:-1])).any():
            return False
        is_tied &= key[1:] == key[:-1]
    return True


def _encoded(cells: Cells, coder: ObservationCoder, names: Any, keyword: str, rows: Array) -> Array:
    """Return some columns as a coder's rows."""
    names, result = (
        _in_order(coder.tree, names, keyword),
        np.empty((len(rows), coder.width), coder.dtype),
    )
    width = sum(cells.numbers(name, keyword, rows[:1]).shape[1] for name in names)
    if width != coder.width:
        raise ValueError(f"{keyword} has {width} numbers, but {coder.space} has {coder.width}")
    (low, high), counts, starts = bounds(coder), coder.counts(), coder.starts()
    types = [leaf.dtype for leaf in coder.leaves for _ in range(leaf.size)]
    columns = ((name, each) for name in names for each in cells.numbers(name, keyword, rows).T)
    for place, (name, values) in enumerate(columns):
        with np.errstate(all="ignore"):
            own = (values - starts[place] if starts[place] else values).astype(types[place])
        is_float = own.dtype.kind == "f"
        is_bad = ~np.isfinite(own) if is_float else own + starts[place] != values
        if counts[place] or keyword == "action":  # as in `observe`, an observation may overstep
            shown = own if is_float else values
            is_bad |= (shown < low[place]) | (shown > high[place])
        refuse(is_bad, values, cells.locator(name, rows), f"which is not in {coder.space}")
        result[:, place] = own
    return result


def read_frame(
    cells: Cells, observations: ObservationCoder, actions: ObservationCoder, names: dict[str, Any]
) -> Columns:
    """Read the columns that the keywords of `Dataset.from_frame` name."""

    def flags(keyword: str, rows: Array) -> Array:
        columns = [
            as_flags(column, cells.locator(name, rows))
            for name in listed(names[keyword])
            for column in cells.numbers(name, keyword, rows).T
        ]
        return np.stack(columns, 1)

    def ends(keyword: str) -> Array:
        if names[keyword] is None:
            return np.zeros(len(rows), bool)
        found: Array = np.zeros(len(rows), bool)
        found[~is_closing] = flags(keyword, rows[~is_closing]).any(1)
        return found

    rows, is_last = _sequence(cells, names["episode"], names["order"])
    has_next = names["next_obs"] is not None
    # A last row may hold only the observation that the step before it led to.
    is_closing = is_last & (not has_next)
    for name in listed(names["action"]):
        is_closing[is_closing] = cells.column(name, "action").iloc[rows[is_closing]].isna()
    terminated, truncated = ends("terminated"), ends("truncated")
    truncated |= is_last
    next_rows = rows
    if not has_next:
        is_followed = ~(terminated | truncated) | np.append(is_closing[1:] & ~is_last[:-1], False)
        is_kept = (is_followed | terminated) & ~is_closing
        next_rows = np.where(is_followed, np.roll(rows, -1), rows)[is_kept]
        truncated[:-1] |= ~is_kept[1:]
        rows, terminated, truncated = rows[is_kept], terminated[is_kept], truncated[is_kept]
        if not len(rows):
            raise ValueError("no row is followed by another of its episode; give next_obs")
    reward = np.zeros(len(rows))
    for name in listed(names["reward"]):
        reward += cells.numbers(name, "reward", rows).sum(1, np.float64)
    check_rewards(reward, cells.locator(names["reward"], rows))
    following = "next_obs" if has_next else "obs"
    mask = None if names["mask"] is None else flags("mask", rows)
    next_mask = None if names["next_mask"] is None else flags("next_mask", rows)
    if mask is not None and next_mask is None and not has_next:
        next_mask = flags("mask", next_rows)
    return Columns(
        _encoded(cells, observations, names["obs"], "obs", rows),
        _encoded(cells, actions, names["action"], "action", rows),
        reward,
        _encoded(cells, observations, names[following], following, next_rows),
        terminated,
        truncated,
        mask,
        next_mask,
    )
