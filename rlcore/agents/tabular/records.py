"""The memory that Python shares with the kernels.

A record is a ctypes structure, whose fields read alike in Python and, through a NumPy view, in
compiled code.
"""

from ctypes import Structure, c_bool, c_double, c_float, c_int8, c_int32, c_int64
from typing import Any, NamedTuple

import numpy as np

from rlcore.protocol import Array

Q_LEARNING, DOUBLE_Q, SARSA, EXPECTED_SARSA, OWN_RULE = range(5)
CONSTANT, LINEAR, EXPONENTIAL, INVERSE = range(4)
PER_STEP, PER_EPISODE, PER_BOTH, PER_VISIT, PER_REVERSAL = range(5)
ACTION, REWARD, DISCOUNT, CORRECTION, ROWS = range(5)
"""A step. REWARD includes CORRECTION, and the table's active rows are the columns from ROWS on."""
NOW, NEXT, TAIL, OLDEST = range(4)
"""Slots for steps: `obs`, `next_obs`, the last `next_obs`, and then those that wait."""
ENTRY, PLACE, TRACE, RATE = range(4)
"""A trace: its flat entry, its place among the active rows, its size, and its own rate."""


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Curve(Structure):
    """A number or a schedule, under the schedule's own names."""

    _fields_ = _fields(c_int64, "kind per") + _fields(
        c_double, "start end duration decay scale power"
    )


class Drift(Structure):
    """Sums since the table was last centred. `error` and `square` are over settled entries."""

    _fields_ = _fields(c_double, "updates terminations leak settled error square")

    @property
    def sums(self: Any) -> Array:
        """A view of all fields."""
        return np.frombuffer(self)


class Control(Structure):
    """An agent's settings, counters and running totals."""

    _fields_ = (
        *_fields(Curve, "rates epsilons"),
        *_fields(c_double, "rate epsilon gamma trace_decay initial_value loss value error"),
        *_fields(c_int64, "states width rule n_step"),
        *_fields(c_int64, "steps episodes updates due side"),
        ("drift", Drift),
        *_fields(c_bool, "exact tiled cut_returns guarded"),
    )


class Note(Structure):
    """What is known of one entry. `seen` is its value as learning left it."""

    _fields_ = (
        ("seen", c_float),
        ("count", c_int32),
        ("sign", c_int8),
        *_fields(c_bool, "visited on_trust"),
    )


class Head(Structure):
    """Where a trajectory stands. A user's rule puts its answers in the two values."""

    _fields_ = (
        *_fields(c_int64, "waiting live"),
        *_fields(c_double, "tail_value next_value"),
        ("jumped", c_bool),
    )


class Memory(NamedTuple):
    """An agent's arrays, flat. Double Q's two tables are `table + split` and `table - split`."""

    control: Any
    table: Array
    split: Array
    notes: Any
    scratch: Array
    everything: Array
    """The mask that allows all actions."""


class Window(NamedTuple):
    """A trajectory's arrays."""

    head: Any
    steps: Array
    traces: Array
    tail_mask: Array


def shared(record: Any) -> Array:
    """Return an array of one element over a record's memory."""
    return np.frombuffer(record, np.dtype(type(record)))


def for_python(records: Array, kind: Any) -> Any:
    """Invert `shared`, for any number of records."""
    return (kind * len(records)).from_buffer(records.view(np.uint8))


def with_room(array: Array, rows: int) -> Array:
    """Return the array, or a longer copy if it has fewer rows."""
    if rows <= len(array):
        return array
    return np.concatenate([array, np.zeros((2 * rows - len(array), *array.shape[1:]), array.dtype)])
