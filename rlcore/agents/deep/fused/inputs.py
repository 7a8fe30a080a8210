"""From encoded observations to features in panels."""

import math
from typing import Any

from rlcore.agents.deep.fused.network import Memory
from rlcore.agents.deep.fused.products import transpose
from rlcore.agents.deep.fused.vectors import (
    LANES,
    fill,
    inner,
    item,
    load,
    magnitude,
    store,
    where_positive,
)
from rlcore.agents.deep.scaling import GAIN, LIMIT, SHIFT
from rlcore.protocol import Array
from rlcore.replay.minibatch import NOW
from rlcore.support.compiled_pins import unpin
from rlcore.support.compiling import kernel


@kernel
def standardise(fixed: Any, known: Array, observations: Array) -> None:
    """Write the features of every observation NOW, and of those NEXT whose value is not `known`.

    Each side's `picks` tell which those are, and last how many. This is the one kernel that is
    compiled for each type of observation.
    """
    scaling, dimming, inputs, picks = unpin(fixed)
    if observations.shape[1] > inputs.shape[1] or observations.shape[2] != len(dimming):
        raise ValueError("the learner has no room for these observations")
    for side in range(observations.shape[0]):
        count = 0
        for sample in range(observations.shape[1]):
            picks[side, count] = sample
            count += side == NOW or math.isnan(known[sample])
        picks[side, -1] = count
        for row in range(count):
            sample = picks[side, row]
            for column in range(observations.shape[2]):
                limit = scaling[LIMIT, column]
                value = observations[side, sample, column] - scaling[SHIFT, column]
                value = value * scaling[GAIN, column] * dimming[column]
                inputs[side, row, column] = -limit if value < -limit else min(value, limit)


@inner
def write_features(
    memory: Memory, inputs: Array, first: int, categories: Array, dense: Any
) -> None:
    """Start a panel from the inputs at offset `first`. `dense` is the first such layer."""
    _, work, table, at = memory
    columns = inputs.shape[2]
    transpose((inputs, first, columns), (work, at.base, LANES), at.count, LANES, columns)
    store(work, at.base + columns * LANES, fill(1))
    for index in range(len(categories)):
        own = categories[index]
        units, column, count = at.base + own.unit, at.base + own.column * LANES, own.count
        slots = load(work, column)
        if count > LANES:  # a category's unit is its rank in the panel, so the rows still rise
            slots = fill(0)
            for lane in range(LANES):
                excess = load(work, column) - fill(item(work, column + lane))
                slots = slots + where_positive(excess, fill(1))
            store(work, at.slopes, slots)
            rows, first_row, stride = at.lists + dense.rows + own.term, own.row, dense.stride
            for lane in range(at.count):
                category = int(item(work, column + lane))
                category = 0 if category < 0 else category if category < count else count - 1
                slot = int(item(work, at.slopes + lane)) % LANES
                store(table, rows + slot, first_row + category * stride)
        for slot in range(count if count < LANES else LANES):
            is_other = where_positive(magnitude(slots - fill(slot)), fill(1))
            store(work, units + slot * LANES, fill(1) - is_other)
