"""The one equation of a summary, for a step, for the copies of a vector and for a log.

A step comes as `values`: the observation's row, then the row of the action that led to it, then
its reward. `codes` says how each value becomes features: as it is (0), as so many one-hot features
(above 0), or as so many bits (below 0). The features make the step's *record*.

A summary is the latest records, then each fading average minus the latest record, then the change
in the `moving` features, then some `digits` of those: pairs of a feature and a bit. So it is all
the state that there is.
"""

import math

import numpy as np

from rlcore.protocol import Array
from rlcore.support.compiling import compiled

LARGEST_LABEL = 63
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
def _write_digits(digits: Array, summary: Array) -> None:
    """A `Box` may hold a label, such as which item is asked for. As a size, it is hard to read."""
    at = len(summary) - len(digits)
    for place in range(len(digits)):
        value = summary[digits[place, 0]]
        is_label = 0 <= value <= LARGEST_LABEL and value == int(value)
        summary[at + place] = int(value) >> digits[place, 1] & 1 if is_label else 0


@compiled
def begin(
    values: Array, codes: Array, lags: int, width: int, digits: Array, summary: Array
) -> None:
    """Write an episode's first summary, from only the observation's values."""
    summary[:] = 0
    shown = _write_record(values, codes[: len(values)], summary)
    for at in range(width, (lags + 1) * width, width):
        for feature in range(shown):
            summary[at + feature] = summary[feature]
    _write_digits(digits, summary)


@compiled
def advance(
    before: Array,
    values: Array,
    codes: Array,
    lags: int,
    decays: Array,
    moving: Array,
    digits: Array,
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
    _write_digits(digits, after)


@compiled
def begin_rows(
    values: Array,
    begins: Array,
    codes: Array,
    lags: int,
    width: int,
    digits: Array,
    summaries: Array,
) -> None:
    """Run `begin` for the rows that begin an episode."""
    for row in range(len(values)):
        if begins[row]:
            begin(values[row], codes, lags, width, digits, summaries[row])


@compiled
def advance_rows(
    before: Array,
    values: Array,
    follows: Array,
    codes: Array,
    lags: int,
    decays: Array,
    moving: Array,
    digits: Array,
    after: Array,
) -> None:
    """Run `advance` for each row. One that `follows` the row above gets `before` from there."""
    for row in range(len(values)):
        if follows[row]:
            for feature in range(before.shape[1]):
                before[row, feature] = after[row - 1, feature]
        advance(before[row], values[row], codes, lags, decays, moving, digits, after[row])
