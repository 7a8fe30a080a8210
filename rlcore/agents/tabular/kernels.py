"""The tabular functions, compiled.

A step costs less than Numba's dispatch and reference counting would. So these allocate nothing,
and are called at their entry points, which take the types on trust.
"""

import math
from collections.abc import Callable
from inspect import getmembers, isfunction
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from rlcore.agents.tabular import dyna, entries, records, steps
from rlcore.protocol import Array
from rlcore.support import compiled_rules  # noqa: F401  # teaches Numba the rules
from rlcore.support.compiling import compiled

for _module in (entries, steps, dyna):
    for _, _function in getmembers(_module, isfunction):
        if _function.__module__ in (_module.__name__, "rlcore.schedules"):
            register_jitable(
                _nrt=False, no_cfunc_wrapper=True, forceinline=True, error_model="numpy"
            )(_function)

_MASK = numba.types.Array(numba.int8, 1, "A")
"""Any array of single bytes."""
_INT, _FLOAT = numba.int64, numba.float64


def _sole_best(table: Array, state: int, mask: Array) -> int:
    """Return the best allowed action, or -1 unless there is just one."""
    best, choice = -math.inf, -1
    for action in range(len(mask)):
        value = table[state * len(mask) + action]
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
_MEMORY = _named(records.Memory, _array(records.Control), _LINE, _LINE, _array(records.Note), _GRID)
_WINDOW = _named(records.Window, _array(records.Head), _GRID, _GRID, _MASK)
_SEEN = _named(dyna.Seen, _INTS, _GRID, _array(bool, 2), _INTS, _INTS)
_STEP = _INT, _INT, _FLOAT, _INT, numba.boolean, numba.boolean, _MASK, _MASK
_KERNELS: dict[str, tuple[Any, ...]] = {
    "advance": (steps.advance, _MEMORY, _WINDOW, *_STEP),
    "remember": (dyna.remember, _SEEN, _INT, _FLOAT, _FLOAT, _INT, _MASK),
    "plan": (dyna.plan, _MEMORY, _SEEN, _LINE, numba.none),
    "sole_best": (_sole_best, _LINE, _INT, _MASK),
    "tile_values": (_tile_values, _MEMORY, _array(np.int64, 2), _GRID),
}


def kernel(name: str) -> Callable[..., Any]:
    """Return a function's entry point, compiled or from the cache on disk."""
    function, *types = _KERNELS[name]
    entry_point: Callable[..., Any] = compiled(function, _nrt=False).compile(tuple(types))
    return entry_point
