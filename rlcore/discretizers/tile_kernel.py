"""Finding active tiles, compiled."""

from rlcore.protocol import Array
from rlcore.support.compiling import compiled


@compiled
def find_tiles(
    batch: Array, bounds: Array, shifts: Array, strides: Array, firsts: Array, tiles: Array
) -> None:
    """Write each observation's tiles. `bounds` has the rows low, high and bins."""
    tilings, groups = firsts.shape
    for row in range(len(batch)):
        for place in range(tilings * groups):
            tiles[row, place] = firsts[place // groups, place % groups]
        for dimension in range(batch.shape[1]):
            low, high, bins = bounds[0, dimension], bounds[1, dimension], bounds[2, dimension]
            value = max(batch[row, dimension], low)
            # Rounding must not leave the upper bound just short of the last tile.
            position = (value - low) * (bins / (high - low)) if value < high else bins
            for tiling in range(tilings):
                cell = min(max(int(position + shifts[tiling, dimension]), 0), int(bins))
                for group in range(groups):
                    tiles[row, tiling * groups + group] += cell * strides[dimension, group]
