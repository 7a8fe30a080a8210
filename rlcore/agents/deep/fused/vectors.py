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
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model

from rlcore.support.compiling import Kernel

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
HALF = 16 if "+avx512f" in _FEATURES else 8
LANES = 2 * HALF
"""Samples that pass through the network together: two registers' worth."""

INDEX, FLOAT = ir.IntType(64), ir.FloatType()
_INT = ir.IntType(32)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"float32x{width}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(FLOAT, vector.width))


def inner(function: Kernel) -> Kernel:
    """Mark such a function that only kernels call."""
    return cast(Kernel, register_jitable(error_model="numpy", _nrt=False)(function))


def primitive(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function from argument types to a signature and the emitter of its LLVM code."""
    return cast(Callable[..., Any], intrinsic(definition))


def data_of(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    """Emit the address of an array's first element."""
    return context.make_array(kind)(context, builder, array).data


def address(builder: Any, data: Any, at: Any, width: int) -> Any:
    """Emit the address of the vector that starts so many floats after `data`."""
    return builder.bitcast(builder.gep(data, [at]), ir.VectorType(FLOAT, width).as_pointer())


def shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    """Emit a choice of the lanes of two vectors."""
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(order))(order))


def splat(builder: Any, value: Any, width: int) -> Any:
    """Emit a vector with one float in every lane."""
    empty = ir.VectorType(FLOAT, width)(ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, value, _INT(0)), empty, [0] * width)


def call(builder: Any, name: str, *vectors: Any) -> Any:
    """Emit one of LLVM's functions of vectors."""
    kind = vectors[0].type
    signature, name = ir.FunctionType(kind, [kind] * len(vectors)), f"llvm.{name}.v{kind.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), vectors)


def _loader(width: int) -> Callable[..., Any]:
    def load(_: Any, array: Any, at: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            data = data_of(context, builder, array, arguments[0])
            return builder.load(address(builder, data, arguments[1], width), align=4)

        return _Vector(width)(array, types.intp), emit

    return primitive(load)


def _filler(width: int) -> Callable[..., Any]:
    def fill(_: Any, value: Any) -> Any:
        return _Vector(width)(types.float32), lambda _, b, __, x: splat(b, x[0], width)

    return primitive(fill)


load, load_half = _loader(LANES), _loader(HALF)
fill, fill_half = _filler(LANES), _filler(HALF)


@primitive
def item(_: Any, array: Any, at: Any) -> Any:
    """The element at a flat position, without the test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = data_of(context, builder, array, arguments[0])
        return builder.load(builder.gep(data, [arguments[1]]))

    return array.dtype(array, types.intp), emit


@primitive
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    """Write a vector or one element at a flat position."""
    kind = value if isinstance(value, _Vector) else array.dtype

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = builder.gep(data_of(context, builder, array, arguments[0]), [arguments[1]])
        builder.store(arguments[2], builder.bitcast(place, arguments[2].type.as_pointer()), align=4)

    return types.void(array, types.intp, kind), emit


@primitive
def multiply_add(_: Any, first: Any, second: Any, total: Any) -> Any:
    """`first * second + total`, in one instruction where there is one."""
    return total(first, second, total), lambda _, builder, __, x: call(builder, "fmuladd", *x)


@primitive
def square_root(_: Any, vector: Any) -> Any:
    """The square root of each lane."""
    return vector(vector), lambda _, builder, __, x: call(builder, "sqrt", *x)


@primitive
def magnitude(_: Any, vector: Any) -> Any:
    """The absolute value of each lane."""
    return vector(vector), lambda _, builder, __, x: call(builder, "fabs", *x)


@primitive
def where_positive(_: Any, test: Any, vector: Any) -> Any:
    """`vector`, with 0 where `test` is at most 0. A NaN in `test` lets its lane through."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero = arguments[0].type(None)
        return builder.select(builder.fcmp_unordered(">", arguments[0], zero), arguments[1], zero)

    return vector(test, vector), emit


@primitive
def any_nonzero(_: Any, vector: Any) -> Any:
    """Whether some lane is not 0."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.fcmp_unordered("!=", arguments[0], arguments[0].type(None))
        bits = builder.bitcast(lanes, ir.IntType(vector.width))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(vector), emit


@primitive
def total_of(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (sums,) = arguments
        while (count := sums.type.count) > 1:
            halves = list(range(count // 2)), list(range(count // 2, count))
            sums = builder.fadd(*(shuffle(builder, sums, sums, half) for half in halves))
        return builder.extract_element(sums, _INT(0))

    return types.float32(vector), emit


def _define_operator(operation: Callable[..., Any], instruction: str) -> None:
    @infer_global(operation)
    class _Typing(AbstractTemplate):  # type: ignore[misc]
        def generic(self, arguments: Any, _: Any) -> Any:
            first, second = arguments
            return first(first, second) if isinstance(first, _Vector) and first == second else None

    lower_builtin(operation, _Vector, _Vector)(lambda _, b, __, x: getattr(b, instruction)(*x))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
