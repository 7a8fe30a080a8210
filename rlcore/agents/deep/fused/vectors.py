"""SIMD vectors of float32 as values in compiled code.

Numba's own vectoriser won't keep a tile of a matrix product in registers, and BLAS spends longer
on packing and threads than on products of this size. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
HALF = 16 if "+avx512f" in _FEATURES else 8
LANES = 2 * HALF
"""Samples that pass through the network together: two registers' worth."""

_INT = ir.IntType(32)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"float32x{width}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.width))


def _intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(definition))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, width: int) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    element = builder.gep(array.data, [arguments[1]])
    return builder.bitcast(element, ir.VectorType(ir.FloatType(), width).as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(order))(order))


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, signature, f"{name}.v{kind.count}f32")
    return builder.call(function, vectors)


def _loader(width: int) -> Callable[..., Any]:
    def load(_: Any, array: Any, at: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.load(_address(context, builder, signature, arguments, width), align=4)

        return _Vector(width)(array, types.intp), emit

    return _intrinsic(load)


def _filler(width: int) -> Callable[..., Any]:
    def fill(_: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            empty = ir.VectorType(ir.FloatType(), width)(ir.Undefined)
            first = builder.insert_element(empty, arguments[0], _INT(0))
            return _shuffle(builder, first, empty, [0] * width)

        return _Vector(width)(types.float32), emit

    return _intrinsic(fill)


load, load_half = _loader(LANES), _loader(HALF)
fill, fill_half = _filler(LANES), _filler(HALF)


@_intrinsic
def item(_: Any, array: Any, at: Any) -> Any:
    """The element at a flat position, without the test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return context.unpack_value(builder, array.dtype, builder.gep(data, [arguments[1]]))

    return array.dtype(array, types.intp), emit


@_intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write a vector at a flat position."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, vector.width)
        builder.store(arguments[2], address, align=4)

    return types.void(array, types.intp, vector), emit


@_intrinsic
def scatter(_: Any, array: Any, start: Any, places: Any, values: Any) -> Any:
    """Write a tuple of values at a tuple of positions after `start`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        pairs = zip(*(cgutils.unpack_tuple(builder, part) for part in arguments[2:]), strict=True)
        for place, value in pairs:
            builder.store(value, builder.gep(data, [builder.add(arguments[1], place)]))

    return types.void(array, types.intp, places, values), emit


@_intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start fetching the element at a flat position into the cache."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, 1)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, to_keep, as_data = _INT(0), _INT(3), _INT(1)
        pointer = builder.bitcast(address, cgutils.voidptr_t)
        builder.call(function, [pointer, for_reading, to_keep, as_data])

    return types.void(array, types.intp), emit


@_intrinsic
def multiply_add(_: Any, first: Any, second: Any, total: Any) -> Any:
    """`first * second + total`, in one instruction where there is one."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, "llvm.fmuladd", *arguments)

    return total(first, second, total), emit


@_intrinsic
def square_root(_: Any, vector: Any) -> Any:
    """The square root of each lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, "llvm.sqrt", *arguments)

    return vector(vector), emit


@_intrinsic
def where_positive(_: Any, test: Any, vector: Any) -> Any:
    """`vector`, with 0 where `test` is at most 0. A NaN in `test` lets its lane through."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero = arguments[0].type(None)
        return builder.select(builder.fcmp_unordered(">", arguments[0], zero), arguments[1], zero)

    return vector(test, vector), emit


@_intrinsic
def any_nonzero(_: Any, vector: Any) -> Any:
    """Whether some lane is not 0."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.fcmp_unordered("!=", arguments[0], arguments[0].type(None))
        bits = builder.bitcast(lanes, ir.IntType(vector.width))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(vector), emit


@_intrinsic
def four_sums(_: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """The sum of the lanes of each of four vectors, sharing the shuffles."""
    width = first.width

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def fold(left: Any, right: Any, picks: list[int], offset: int) -> Any:
            # Shuffles that stay within groups of four lanes are the cheap ones.
            order = [group + pick for group in range(0, width, 4) for pick in picks]
            partner = [lane + offset for lane in order]
            return builder.fadd(
                _shuffle(builder, left, right, order), _shuffle(builder, left, right, partner)
            )

        low = fold(*arguments[:2], [0, width, 1, width + 1], 2)  # type: ignore[call-arg]
        high = fold(*arguments[2:], [0, width, 1, width + 1], 2)  # type: ignore[call-arg]
        sums = fold(low, high, [0, 1, width, width + 1], 2)
        while (count := sums.type.count) > 4:
            halves = list(range(count // 2)), list(range(count // 2, count))
            sums = builder.fadd(*(_shuffle(builder, sums, sums, half) for half in halves))
        lanes = [builder.extract_element(sums, _INT(lane)) for lane in range(4)]
        return context.make_tuple(builder, signature.return_type, lanes)

    return types.UniTuple(types.float32, 4)(first, second, third, fourth), emit


def _define_operator(operation: Callable[..., Any], instruction: str) -> None:
    @_intrinsic
    def apply(_: Any, first: Any, second: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments)

        return first(first, second), emit

    def choose(first, second):  # type: ignore[no-untyped-def]  # Numba compares the signatures
        if isinstance(first, _Vector) and first == second:
            return lambda first, second: apply(first, second)
        return None

    overload(operation)(choose)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
