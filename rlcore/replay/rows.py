"""Whole rows of a C-ordered array, in compiled code. Nothing here checks bounds."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

_INT, _SIZE = ir.IntType(32), ir.IntType(64)


def _row(context: Any, builder: Any, kind: Any, value: Any, index: Any) -> tuple[Any, Any]:
    """Return the address and size of a row of the last axis, or of a record, counted flat."""
    array = context.make_array(kind)(context, builder, value)
    size = array.itemsize
    if kind.ndim > 1:
        size = builder.mul(size, builder.extract_value(array.shape, kind.ndim - 1))
    start = builder.bitcast(array.data, cgutils.voidptr_t)
    return builder.gep(start, [builder.mul(index, size)]), size


@intrinsic  # type: ignore[untyped-decorator]
def prefetch_row(_: Any, array: Any, index: Any) -> Any:
    """Start fetching both ends of a row into the cache."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start, size = _row(context, builder, array, *arguments)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, to_keep, as_data = _INT(0), _INT(3), _INT(1)
        for place in (start, builder.gep(start, [builder.sub(size, _SIZE(1))])):
            builder.call(prefetch, [place, for_reading, to_keep, as_data])

    return types.void(array, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def copy_row(_: Any, target: Any, place: Any, source: Any, index: Any) -> Any:
    """Copy a row between two arrays of one type and width."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start, size = _row(context, builder, target, *arguments[:2])
        cgutils.raw_memcpy(
            builder, start, _row(context, builder, source, *arguments[2:])[0], size, 1
        )

    is_alike = target.dtype == source.dtype and target.layout == source.layout == "C"
    return (types.void(target, types.intp, source, types.intp), emit) if is_alike else None


def level_of(action: Any, dimension: int) -> Any:
    """Return a dimension's level of an action, which is a lone index if it is joint."""
    raise NotImplementedError("only in compiled code")


@overload(level_of, strict=False)  # type: ignore[untyped-decorator]
def _level_of(action: Any, dimension: Any) -> Any:
    if isinstance(action, types.Array):
        return lambda action, dimension: action[dimension]
    return lambda action, dimension: action
