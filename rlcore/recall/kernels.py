"""The one equation of a summary, for a step, for the copies of a vector and for a log.

A step comes as `values`: the observation's row, then the row of the action that led to it, then
its reward. `codes` says how each value becomes features: as it is (0), as so many one-hot features
(above 0), or as so many bits (below 0). The features make the step's *record*.

A summary is the latest records, then each fading average minus the latest record, then the change
in the `moving` features. So it is all the state that there is.
"""

import math

import numpy as np

from rlcore.protocol import Array
from rlcore.support.compiling import compiled

_NEGLIGIBLE = 1e-30  # fading further would end among the denormal numbers, which are slow


@compiled
def _write_record(values: Array, codes: Array, record: Array) -> int:
    at = 0
    for place, code in enumerate(codes):
        if code > 0:
            record[at : at + code] = 0
            record[at + int(values[place])] = 1
            at += code
        elif code < 0:
            for bit in range(-code):
                record[at + bit] = int(values[place]) >> bit & 1
            at -= code
        else:
            record[at] = values[place]
            at += 1
    return at


@compiled
def begin(values: Array, codes: Array, lags: int, width: int, summary: Array) -> None:
    """Write an episode's first summary, from only the observation's values."""
    summary[:] = 0
    shown = _write_record(values, codes[: len(values)], summary)
    for at in range(width, (lags + 1) * width, width):
        for feature in range(shown):
            summary[at + feature] = summary[feature]


@compiled
def advance(
    before: Array,
    values: Array,
    codes: Array,
    lags: int,
    decays: Array,
    moving: Array,
    after: Array,
) -> None:
    """Write the summary that follows another."""
    largest = np.finfo(after.dtype).max
    width = _write_record(values, codes, after)
    after[width - 1] = math.asinh(values[-1])
    at = (lags + 1) * width
    for feature in range(width, at):
        after[feature] = before[feature - width]
    for decay in decays:
        for feature in range(width):
            change = np.float64(after[feature]) - np.float64(before[feature])
            gap = decay * (before[at] - change)
            after[at] = min(max(gap, -largest), largest) if abs(gap) > _NEGLIGIBLE else 0
            at += 1
    for feature in moving:
        after[at] = min(max(after[feature] - before[feature], -largest), largest)
        at += 1


@compiled
def begin_rows(
    values: Array, begins: Array, codes: Array, lags: int, width: int, summaries: Array
) -> None:
    """Run `begin` for the rows that begin an episode."""
    for row in range(len(values)):
        if begins[row]:
            begin(values[row], codes, lags, width, summaries[row])


@compiled
def advance_rows(
    before: Array,
    values: Array,
    follows: Array,
    codes: Array,
    lags: int,
    decays: Array,
    moving: Array,
    after: Array,
) -> None:
    """Run `advance` for each row. One that `follows` the row above gets `before` from there."""
    for row in range(len(values)):
        if follows[row]:
            for feature in range(before.shape[1]):
                before[row, feature] = after[row - 1, feature]
        advance(before[row], values[row], codes, lags, decays, moving, after[row])
