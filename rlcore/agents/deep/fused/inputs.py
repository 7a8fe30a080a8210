"""From encoded observations to features in panels. Compiled once for each type of row."""

import numpy as np

from rlcore.agents.deep.fused.vectors import LANES, fill, item, store
from rlcore.agents.deep.scaling import GAIN, LIMIT, SHIFT
from rlcore.protocol import Array
from rlcore.support.compiling import compiled


@compiled
def write_features(rows: Array, picks: Array, one_hot: Array, scaling: Array, work: Array) -> None:
    """Write the features of `rows[picks]` at the start of each panel."""
    width, starts, flat = rows.shape[1], np.empty(LANES, np.int64), work.reshape(-1)
    for panel in range(len(work)):
        at = panel * work.shape[1]
        for lane in range(LANES):  # spare lanes repeat the last sample
            starts[lane] = picks[min(panel * LANES + lane, len(picks) - 1)] * width
        for column in range(width):
            if one_hot[column]:
                for category in range(one_hot[column]):
                    store(work, at + category * LANES, fill(0))
                for lane in range(LANES):
                    flat[at + int(item(rows, starts[lane] + column)) * LANES + lane] = 1
                at += one_hot[column] * LANES
            else:
                shift, gain = scaling[SHIFT, column], scaling[GAIN, column]
                limit = scaling[LIMIT, column]
                for lane in range(LANES):
                    value = (item(rows, starts[lane] + column) - shift) * gain
                    flat[np.uint64(at + lane)] = min(max(value, -limit), limit)
                at += LANES
