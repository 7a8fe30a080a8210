"""The one matrix product, a register tile at a time, and the transposition that it needs.

An operand is an array, a start in it, and for each of its axes the place in `table` of a list of
offsets. So the same code skips units that are 0, looks up rows, and slides over an image:

    result[row, lane] = sum over the terms of left[row, term] * right[term, lane]

The terms are always added in their order, so a sum has the same bits however it is tiled.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from rlcore.agents.deep.fused import vectors
from rlcore.agents.deep.fused.vectors import FLOAT, HALF, INDEX, LANES, address, inner, primitive
from rlcore.protocol import Array

_ROWS = 8 if HALF == 16 else 6  # what the registers hold
_FEW = 4  # rows that take no longer than one, which waits for its own sums
_TERMS = 128  # at a time, so that `right` stays in the first-level cache


def _at_most(builder: Any, value: Any, limit: Any) -> Any:
    return builder.select(builder.icmp_signed("<", value, limit), value, limit)


def _tile(height: int, width: int) -> Callable[..., Any]:
    """Return the product for so many rows and lanes. Past the last row, it repeats that one."""

    def tile(_: Any, table: Any, left: Any, right: Any, result: Any, span: Any, adds: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            lists = vectors.data_of(context, builder, table, arguments[0])
            row, rows, term, terms, lane = cgutils.unpack_tuple(builder, arguments[4])

            def operand(place: int) -> list[Any]:
                array, start, *axes = cgutils.unpack_tuple(builder, arguments[place])
                data = vectors.data_of(context, builder, signature.args[place][0], array)
                return [builder.gep(data, [start]), *axes]

            def moved(data: Any, axis: Any, position: Any) -> Any:
                offset = builder.load(builder.gep(lists, [builder.add(axis, position)]))
                return builder.gep(data, [offset])

            (a, a_rows, a_terms), (b, b_terms), (c, c_rows) = map(operand, (1, 2, 3))
            last = builder.sub(rows, INDEX(1))
            own = [_at_most(builder, builder.add(row, INDEX(r)), last) for r in range(height)]
            starts = [moved(a, a_rows, r) for r in own]
            places = [address(builder, moved(c, c_rows, r), lane, width) for r in own]
            sums = [cgutils.alloca_once(builder, ir.VectorType(FLOAT, width)) for _ in own]
            for total in sums:
                builder.store(ir.VectorType(FLOAT, width)(None), total)
            with builder.if_then(arguments[5]):
                for place, total in zip(places, sums, strict=True):
                    builder.store(builder.load(place, align=4), total)
            with cgutils.for_range(builder, terms, term) as loop:
                source = address(builder, moved(b, b_terms, loop.index), lane, width)
                vector = builder.load(source, align=4)
                for start, total in zip(starts, sums, strict=True):
                    factor = builder.load(moved(start, a_terms, loop.index))
                    factors = vectors.splat(builder, factor, width), vector, builder.load(total)
                    builder.store(vectors.call(builder, "fmuladd", *factors), total)
            for place, total in zip(places, sums, strict=True):
                builder.store(builder.load(total), place, align=4)

        integers = types.UniTuple(types.intp, 5)
        return types.void(table, left, right, result, integers, types.boolean), emit

    return primitive(tile)


_whole_tile, _half_tile, _low_tile = _tile(_ROWS, LANES), _tile(_ROWS, HALF), _tile(_FEW, LANES)


@inner
def multiply(
    table: Array, left: Any, right: Any, result: Any, sizes: tuple[int, int, int], adds: bool
) -> None:
    """Write or add the product of `sizes` rows, terms and lanes. Lanes come in half vectors."""
    rows, terms, lanes = sizes
    for term in range(0, terms or 1, _TERMS):
        end = term + _TERMS if term + _TERMS < terms else terms
        for lane in range(0, lanes, LANES):
            for row in range(0, rows, _ROWS):
                span, goes_on = (row, rows, term, end, lane), adds | (term > 0)
                if lane + HALF == lanes:
                    _half_tile(table, left, right, result, span, goes_on)
                elif rows - row <= _FEW:
                    _low_tile(table, left, right, result, span, goes_on)
                else:
                    _whole_tile(table, left, right, result, span, goes_on)


@primitive
def _transpose_square(_: Any, source: Any, result: Any, rows: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def lines(place: int, numbers: list[Any]) -> list[Any]:
            array, start, step = cgutils.unpack_tuple(builder, arguments[place])
            data = vectors.data_of(context, builder, signature.args[place][0], array)
            starts = (builder.add(start, builder.mul(number, step)) for number in numbers)
            return [address(builder, data, at, HALF) for at in starts]

        def interleave(square: list[Any], _: int) -> list[Any]:
            order = [lane // 2 + lane % 2 * HALF for lane in range(LANES)]
            pairs = zip(square[: HALF // 2], square[HALF // 2 :], strict=True)
            halves = order[:HALF], order[HALF:]
            return [vectors.shuffle(builder, *pair, half) for pair in pairs for half in halves]

        numbers, last = list(map(INDEX, range(HALF))), builder.sub(arguments[2], INDEX(1))
        sources = lines(0, [_at_most(builder, number, last) for number in numbers])
        square = [builder.load(line, align=4) for line in sources]
        square = reduce(interleave, range(HALF.bit_length() - 1), square)
        for line, place in zip(square, lines(1, numbers), strict=True):
            builder.store(line, place, align=4)

    return types.void(source, result, types.intp), emit


@inner
def transpose(source: Any, result: Any, rows: int, height: int, width: int) -> None:
    """Transpose `rows` by `width` numbers, the last row repeated up to `height`.

    An operand is an array, a start and the step between rows. Sizes come in half vectors.
    """
    for row in range(0, height, HALF):
        first = row if row < rows else rows - 1
        for column in range(0, width, HALF):
            _transpose_square(
                (source[0], source[1] + first * source[2] + column, source[2]),
                (result[0], result[1] + column * result[2] + row, result[2]),
                rows - first,
            )
