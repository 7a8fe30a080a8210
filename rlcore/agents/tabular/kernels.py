"""The tabular functions, compiled.

A step costs less than Numba's dispatch and reference counting would. So these allocate nothing,
and are called at their entry points, which take the types on trust.
"""

import math
from collections.abc import Callable
from functools import cache
from inspect import getmembers, isfunction
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from rlcore.agents.tabular import dyna, entries, records, steps
from rlcore.protocol import Array
from rlcore.support import compiled_rules  # noqa: F401  # teaches Numba the rules
from rlcore.support.compiled_pins import Pinned, unpin
from rlcore.support.compiling import compiled

for _module in (entries, steps, dyna):
    for _, _function in getmembers(_module, isfunction):
        if _function.__module__ in (_module.__name__, "rlcore.schedules"):
            register_jitable(
                _nrt=False, no_cfunc_wrapper=True, forceinline=True, error_model="numpy"
            )(_function)

_MASK = numba.types.Array(numba.int8, 1, "A")
"""Any array of single bytes."""
_INT, _FLOAT, _ANY_MASK = numba.int64, numba.float64, numba.optional(_MASK)


def _advance(
    memory_at: int,
    window_at: int,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
    ended: bool,
    mask: Array | None,
    next_mask: Array | None,
) -> int:
    """`steps.advance`. A window that is not pinned has the address 0."""
    if not window_at:
        return steps.REFUSED
    memory, window = unpin(memory_at), unpin(window_at)
    now = memory.everything if mask is None else mask
    then = memory.everything if next_mask is None else next_mask
    step = state, action, reward, next_state, terminated, ended
    return steps.advance(memory, window, *step, now, then)


def _sole_best(memory_at: int, state: int, given: Array | None) -> int:
    """Return the best allowed action, or -1 unless there is just one."""
    memory, best, choice = unpin(memory_at), -math.inf, -1
    mask = memory.everything if given is None else given
    for action in range(len(mask)):
        value = memory.table[state * len(mask) + action]
        if mask[action] and value >= best:
            best, choice = value, action if value > best else -1
    return choice


def _tile_values(memory: records.Memory, tiles: Array, values: Array) -> None:
    """Write the action values for each row of active tiles."""
    for row in range(len(tiles)):
        entries.read(memory, tiles[row], 0, values[row])


def _array(kind: Any, axes: int = 1) -> Any:
    return numba.types.Array(numba.from_dtype(np.dtype(kind)), axes, "C")


def _named(kind: type, *types: Any) -> Any:
    return numba.types.NamedTuple(types, kind)


_LINE, _GRID, _INTS = _array(float), _array(float, 2), _array(np.int64)
_MEMORY = _named(
    records.Memory, _array(records.Control), _LINE, _LINE, _array(records.Note), _GRID, _MASK
)
_WINDOW = _named(records.Window, _array(records.Head), _GRID, _GRID, _MASK)
_SEEN = _named(dyna.Seen, _INTS, _GRID, _array(bool, 2), _INTS, _INTS)
_STEP = _INT, _INT, _FLOAT, _INT, numba.boolean, numba.boolean, _ANY_MASK, _ANY_MASK
_KERNELS: dict[str, tuple[Any, ...]] = {
    "advance": (_advance, Pinned(_MEMORY), Pinned(_WINDOW), *_STEP),
    "remember": (dyna.remember, _SEEN, _INT, _FLOAT, _FLOAT, _INT, _MASK),
    "plan": (dyna.plan, _MEMORY, _SEEN, _LINE, numba.none),
    "sole_best": (_sole_best, Pinned(_MEMORY), _INT, _ANY_MASK),
    "tile_values": (_tile_values, _MEMORY, _array(np.int64, 2), _GRID),
}


@cache
def _dispatcher(function: Any) -> Any:
    return compiled(function, _nrt=False)


def kernel(name: str) -> Callable[..., Any]:
    """Return a function's entry point, compiled or from the cache on disk."""
    function, *types = _KERNELS[name]
    entry_point: Callable[..., Any] = _dispatcher(function).compile(tuple(types))
    return entry_point
