"""From encoded observations to features in panels."""

import math

from rlcore.agents.deep.fused.network import Memory
from rlcore.agents.deep.fused.products import transpose
from rlcore.agents.deep.fused.vectors import LANES, fill, inner, item, kernel, store
from rlcore.agents.deep.scaling import GAIN, LIMIT, SHIFT
from rlcore.protocol import Array
from rlcore.replay.minibatch import NOW


@kernel
def standardise(
    observations: Array, known: Array, scaling: Array, dimming: Array, inputs: Array, picks: Array
) -> None:
    """Write the features of every observation NOW, and of those NEXT whose value is not `known`.

    Each side's `picks` tell which those are, and last how many. This is the one kernel that is
    compiled for each type of observation.
    """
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
def write_features(memory: Memory, inputs: Array, first: int, categories: Array, rows: int) -> None:
    """Start a panel from the inputs at offset `first`. `rows` is its list of rows to look up."""
    _, work, table, at = memory
    columns = inputs.shape[2]
    transpose((inputs, first, columns), (work, at.base, LANES), at.count, LANES, columns)
    store(work, at.base + columns * LANES, fill(1))
    for index in range(len(categories)):
        own, used = categories[index], 0
        units, slots = at.base + own.unit, rows + own.term
        for slot in range(own.count if own.count < LANES else LANES):
            store(work, units + slot * LANES, fill(0))
        for lane in range(at.count):
            slot = int(item(work, at.base + own.column * LANES + lane))
            slot = slot if 0 <= slot < own.count else 0
            if own.count > LANES:
                row, slot = own.row + slot * at.first_stride, 0
                while slot < used and item(table, slots + slot) != row:
                    slot += 1
                store(table, slots + slot, row)
                used += slot == used
            store(work, units + slot * LANES + lane, 1)
