"""The loops of the tabular family whose length the user's settings decide.

Double Q-learning's two tables are `table + split` and `table - split`, so that `table` is their
mean. `side` is 1 or -1 to pick one of them, and 0 where there is only one.
"""

import numpy as np

from rlcore.protocol import Array
from rlcore.support.compiling import compiled

SMALLEST_TRACE = 1e-8
ENTRY, PLACE, TRACE, RATE = range(4)
"""A trace: its flat entry, its place among the active rows, its size, and its own rate."""
PAIR, NEXT_STATE, DISCOUNT, COUNT, REWARDS, SIBLING = range(6)
"""An outcome in the model. SIBLING is an earlier outcome of the same state and action, or -1."""


@compiled
def mean_rows(table: Array, rows: Array, mean: Array) -> None:
    """Write the mean of some rows."""
    for action in range(len(mean)):
        total = 0.0
        for row in rows:
            total += table[row, action]
        mean[action] = total / len(rows)


@compiled
def sweep_traces(
    table: Array,
    split: Array,
    side: int,
    traces: Array,
    live: int,
    rows: Array,
    action: int,
    rates: Array,
    change: float,
    decay: float,
) -> int:
    """Set the traces of a step to 1, move each traced entry, decay, and return how many live."""
    entries, splits, width = table.reshape(-1), split.reshape(-1), table.shape[1]
    for place in range(len(rows)):
        new = traces[live + place]
        new[ENTRY], new[PLACE], new[TRACE], new[RATE] = (
            rows[place] * width + action,
            place,
            1,
            rates[place],
        )
    kept = 0
    for i in range(live + len(rows)):
        entry, place = int(traces[i, ENTRY]), int(traces[i, PLACE])
        if i < live and entry == rows[place] * width + action:
            continue  # replaced by the new trace
        step = change * traces[i, TRACE] * traces[i, RATE]
        if side:
            entries[entry] += step / 2
            splits[entry] += side * step / 2
        else:
            entries[entry] += step
        if traces[i, TRACE] * decay >= SMALLEST_TRACE:
            traces[kept, TRACE] = traces[i, TRACE] * decay
            traces[kept, ENTRY], traces[kept, PLACE], traces[kept, RATE] = (
                entry,
                place,
                traces[i, RATE],
            )
            kept += 1
    return kept


@compiled
def plan(
    table: Array,
    split: Array,
    newest: Array,
    outcomes: Array,
    allowed: Array,
    uniforms: Array,
    epsilon: float,
    rate: float,
) -> None:
    """Back up random pairs through all their outcomes. `newest` has each pair's newest outcome."""
    width = table.shape[1]
    for uniform in uniforms:
        pick = int(uniform * 2 * len(newest))
        outcome, side = newest[pick // 2], (1 - 2 * (pick % 2)) * (len(split) > 0)
        state, action = divmod(int(outcomes[outcome, PAIR]), width)
        total = count = 0.0
        while outcome >= 0:
            following = int(outcomes[outcome, NEXT_STATE])
            highest, best, sum_, choices = -np.inf, 0.0, 0.0, 0
            for choice in range(width):
                if allowed[outcome, choice]:
                    value = table[following, choice]
                    apart = side * split[following, choice] if side else 0.0
                    if value + apart > highest:
                        highest, best = value + apart, value - apart
                    sum_, choices = sum_ + value, choices + 1
            next_value = (1 - epsilon) * best + epsilon * sum_ / choices
            weight = outcomes[outcome, COUNT]
            total += outcomes[outcome, REWARDS] + weight * outcomes[outcome, DISCOUNT] * next_value
            count += weight
            outcome = int(outcomes[outcome, SIBLING])
        if side:
            step = rate * (total / count - table[state, action] - side * split[state, action])
            table[state, action] += step / 2
            split[state, action] += side * step / 2
        else:
            table[state, action] += rate * (total / count - table[state, action])
