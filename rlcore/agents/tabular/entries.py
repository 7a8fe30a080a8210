"""Reading and moving entries, and how fast each learns. `kernels.py` compiles these functions.

`side` is 1 or -1 for one of double Q's tables, and 0 for their mean or where there is only one.
"""

import math
from typing import Any

import numpy as np

from rlcore import rules
from rlcore.agents.evidence import JUST_BELOW
from rlcore.agents.tabular.records import (
    DOUBLE_Q,
    EXPONENTIAL,
    INVERSE,
    LINEAR,
    PER_BOTH,
    PER_EPISODE,
    PER_REVERSAL,
    PER_VISIT,
    Q_LEARNING,
    Memory,
)
from rlcore.protocol import Array
from rlcore.schedules import EPISODE_STEPS, ExponentialSchedule, InverseSchedule, LinearSchedule

TRUST = 1000
"""The count that an assigned value starts with."""
TINY = 1e-6
LARGEST_COUNT = 2**31 - 2
linear, exponential = LinearSchedule.__call__, ExponentialSchedule.__call__
inverse = InverseSchedule.__call__


def curve_at(curve: Any, count: int) -> Any:
    """Run a schedule's own method on a record of its fields."""
    if curve.kind == INVERSE:
        return inverse(curve, float(count))
    if curve.kind == EXPONENTIAL:
        return exponential(curve, float(count))
    return linear(curve, float(count)) if curve.kind == LINEAR else curve.start


def curve_now(curve: Any, control: Any) -> Any:
    """Return what all entries share of a curve: 1, if each has its own place on it."""
    if curve.per >= PER_VISIT:
        return 1.0
    steps = control.steps + EPISODE_STEPS * control.episodes * (curve.per == PER_BOTH)
    return curve_at(curve, control.episodes if curve.per == PER_EPISODE else steps)


def value_in(memory: Memory, rows: Array, action: int, side: int) -> Any:
    """Return an action's mean value over a state's active rows."""
    total = 0.0
    for place in range(len(rows)):
        entry = int(rows[place]) * memory.control[0].width + action
        total += memory.table[entry] + side * memory.split[entry] if side else memory.table[entry]
    return total / len(rows)


def read(memory: Memory, rows: Array, side: int, values: Array) -> None:
    """Write the same for every action into `values`."""
    for action in range(len(values)):
        values[action] = value_in(memory, rows, action, side)


def state_value(memory: Memory, rows: Array, mask: Array, side: int) -> Any:
    """Return a state's value as the rule sees it, where no next action is known."""
    control, values, others = memory.control[0], memory.scratch[0], memory.scratch[1]
    for action in range(len(values) if side else 0):
        notice(memory, rows, action)
    read(memory, rows, side, values)
    if side:
        read(memory, rows, -side, others)
        return rules.double_q_value(values, others, mask)
    if control.rule == Q_LEARNING:
        return rules.best_value(values, mask) + 0.0
    return rules.expected_value(values, control.epsilon, mask)


def notice(memory: Memory, rows: Array, action: int) -> None:
    """Take on trust whatever the user has written into these entries, unless it is a reset."""
    control = memory.control[0]
    if control.rates.per < PER_VISIT:
        return
    for place in range(len(rows)):
        entry = int(rows[place]) * control.width + action
        value, note = memory.table[entry], memory.notes[entry]
        if np.float32(value) != note.seen:
            note.seen, note.sign, note.on_trust = value, 0, value != control.initial_value
            note.count = max(note.count, TRUST) if note.on_trust else 0
            if control.rule == DOUBLE_Q:
                memory.split[entry] = 0


def visit(control: Any, note: Any, error: float) -> Any:
    """Count an update of an entry, and return its own learning rate, or 1 if it has none."""
    sign = int(error > 0) - int(error < 0)
    reverses = sign * note.sign < 0
    if reverses:
        note.on_trust = False
    elif note.on_trust and sign * note.sign > 0:  # an assigned value that is never borne out
        note.count = note.count * 4 // 5
    if control.rates.per == PER_REVERSAL:
        count = note.count = min(note.count + int(reverses), LARGEST_COUNT)
    else:  # visits before a sparse reward's value arrives must not use up the high rates
        count = note.count
        note.count = min(count + int(count > 0 or sign != 0), LARGEST_COUNT)
    note.sign = sign if sign else note.sign
    if control.rates.per < PER_VISIT:
        return 1.0
    return curve_at(control.rates, count // 2 if control.rule == DOUBLE_Q else count)


def move(memory: Memory, entry: int, side: int, change: float) -> None:
    """Add to an entry of one table."""
    if side:
        change /= 2
        memory.split[entry] += side * change
    memory.table[entry] += change
    if memory.control[0].rates.per >= PER_VISIT:
        memory.notes[entry].seen = memory.table[entry]
    if memory.control[0].guarded:
        lower_untried(memory, entry)


def is_untried(memory: Memory, entry: int) -> Any:
    """Whether an entry was neither visited nor assigned."""
    note = memory.notes[entry]
    return not (note.visited or note.on_trust) and np.float32(memory.table[entry]) == note.seen


def lower_untried(memory: Memory, entry: int) -> None:
    """Put the untried actions of an entry's row just below the others, in both of two tables."""
    control, lowest = memory.control[0], math.inf
    first = entry - entry % control.width
    for other in range(first, first + control.width):
        if other == entry or not is_untried(memory, other):
            split = abs(memory.split[other]) if control.rule == DOUBLE_Q else 0.0
            lowest = min(lowest, memory.table[other] - split)
    for other in range(first, first + control.width):
        if other != entry and is_untried(memory, other):
            memory.table[other] = lowest - JUST_BELOW * (abs(lowest) + TINY)
            memory.notes[other].seen = memory.table[other]


def first_visit(memory: Memory, entry: int) -> None:
    """Let an entry that `lower_untried` has moved begin to learn from the initial value."""
    if is_untried(memory, entry):
        memory.table[entry] = memory.control[0].initial_value
        memory.notes[entry].seen = memory.table[entry]
