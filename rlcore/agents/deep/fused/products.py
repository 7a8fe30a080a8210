"""The matrix products, a register tile at a time.

Activations lie in *panels*: one row of `LANES` samples for each unit. Positions are flat offsets.
A tile that would overhang the matrix repeats rows, so no size needs padding or a special case.
Units that are 0 in every sample, as ReLU and one-hot inputs leave many, are skipped; `live` is
scratch space for listing the others.
"""

from rlcore.agents.deep.fused.vectors import (
    HALF,
    LANES,
    any_nonzero,
    fill,
    fill_half,
    four_sums,
    item,
    load,
    load_half,
    multiply_add,
    scatter,
    store,
)
from rlcore.protocol import Array
from rlcore.support.compiling import compiled

_CACHED_BYTES = 16_384  # half of a small first-level cache


@compiled
def multiply(
    weights: Array,
    start: int,
    rows: int,
    row_step: int,
    columns: int,
    column_step: int,
    work: Array,
    source: int,
    result: int,
    live: Array,
) -> None:
    """Write matrix × panel. Swapping the rows with the columns gives the transposed product."""
    count = 0
    for column in range(columns):
        live[count] = column
        count += any_nonzero(load(work, source + column * LANES))
    last = rows - 1
    r1, r2, r3, r4, r5 = min(1, last), min(2, last), min(3, last), min(4, last), min(5, last)
    for tile in range(0, rows, 6):
        first = min(tile, last - r5)
        s0 = s1 = s2 = s3 = s4 = s5 = fill(0)
        for i in range(count):
            column = item(live, i)
            samples = load(work, source + column * LANES)
            at = start + first * row_step + column * column_step
            s0 = multiply_add(fill(item(weights, at)), samples, s0)
            s1 = multiply_add(fill(item(weights, at + r1 * row_step)), samples, s1)
            s2 = multiply_add(fill(item(weights, at + r2 * row_step)), samples, s2)
            s3 = multiply_add(fill(item(weights, at + r3 * row_step)), samples, s3)
            s4 = multiply_add(fill(item(weights, at + r4 * row_step)), samples, s4)
            s5 = multiply_add(fill(item(weights, at + r5 * row_step)), samples, s5)
        at = result + first * LANES
        store(work, at, s0)
        store(work, at + r1 * LANES, s1)
        store(work, at + r2 * LANES, s2)
        store(work, at + r3 * LANES, s3)
        store(work, at + r4 * LANES, s4)
        store(work, at + r5 * LANES, s5)


@compiled
def _list_live(work: Array, first: int, units: int, live: Array, start: int) -> int:
    end = start
    for unit in range(units):
        for panel in range(len(work)):
            if any_nonzero(load(work, panel * work.shape[1] + first + unit * LANES)):
                live[end] = unit
                end += 1
                break
    return end


@compiled
def correlate(
    work: Array,
    left: int,
    rows: int,
    right: int,
    columns: int,
    result: Array,
    start: int,
    live: Array,
) -> None:
    """Write the matrix of each left unit times each right unit, summed over all samples."""
    panels, panel_size = work.shape
    rows_end = _list_live(work, left, rows, live, 0)
    columns_end = _list_live(work, right, columns, live, rows_end)
    if columns_end < rows + columns:
        result[start : start + rows * columns] = 0
    block = max(4, _CACHED_BYTES // (panels * LANES * 16) * 4)
    for block_start in range(rows_end, columns_end, block):
        for i in range(0, rows_end, 3):
            r0, r1 = item(live, i), item(live, min(i + 1, rows_end - 1))
            r2 = item(live, min(i + 2, rows_end - 1))
            for j in range(block_start, min(block_start + block, columns_end), 4):
                last = columns_end - 1
                c0, c1 = item(live, j), item(live, min(j + 1, last))
                c2, c3 = item(live, min(j + 2, last)), item(live, min(j + 3, last))
                s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = s20 = s21 = s22 = s23 = fill_half(0)
                for half in range(2 * panels):
                    at = half // 2 * panel_size + half % 2 * HALF
                    a0 = load_half(work, left + r0 * LANES + at)
                    a1 = load_half(work, left + r1 * LANES + at)
                    a2 = load_half(work, left + r2 * LANES + at)
                    b = load_half(work, right + c0 * LANES + at)
                    s00, s10 = multiply_add(a0, b, s00), multiply_add(a1, b, s10)
                    s20 = multiply_add(a2, b, s20)
                    b = load_half(work, right + c1 * LANES + at)
                    s01, s11 = multiply_add(a0, b, s01), multiply_add(a1, b, s11)
                    s21 = multiply_add(a2, b, s21)
                    b = load_half(work, right + c2 * LANES + at)
                    s02, s12 = multiply_add(a0, b, s02), multiply_add(a1, b, s12)
                    s22 = multiply_add(a2, b, s22)
                    b = load_half(work, right + c3 * LANES + at)
                    s03, s13 = multiply_add(a0, b, s03), multiply_add(a1, b, s13)
                    s23 = multiply_add(a2, b, s23)
                places = (c0, c1, c2, c3)
                scatter(result, start + r0 * columns, places, four_sums(s00, s01, s02, s03))
                scatter(result, start + r1 * columns, places, four_sums(s10, s11, s12, s13))
                scatter(result, start + r2 * columns, places, four_sums(s20, s21, s22, s23))
