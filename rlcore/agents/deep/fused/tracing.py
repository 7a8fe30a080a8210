"""Turns a function of arrays into a loop over all samples, for a kernel to call."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils

from rlcore.agents.deep.fused.lanes import Lanes, Scratch
from rlcore.agents.deep.fused.vectors import FLOAT, INDEX, LANES, primitive


class _Setting(Lanes):
    """A number that the kernel is given. It is true, since a part that is off is None."""

    def __bool__(self) -> bool:
        return True


def _rebuild(context: Any, scratch: Scratch, kind: Any, value: Any, first: Any) -> Any:
    """Return a kernel's argument as Python sees it, with `Lanes` for its arrays and floats."""
    builder = scratch.builder
    if isinstance(kind, types.BaseTuple):
        pairs = zip(kind, cgutils.unpack_tuple(builder, value, len(kind)), strict=True)
        parts = [_rebuild(context, scratch, *pair, first) for pair in pairs]
        is_named = isinstance(kind, types.BaseNamedTuple)
        return kind.instance_class(*parts) if is_named else tuple(parts)
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        shape, steps = (cgutils.unpack_tuple(builder, x) for x in (array.shape, array.strides))
        strides = [builder.sdiv(step, INDEX(kind.dtype.bitwidth // 8)) for step in steps]
        if first is None:
            return scratch.view(array.data, shape, strides, False)
        return scratch.view(builder.gep(array.data, [first]), shape[:-1], strides[:-1], True)
    if isinstance(kind, types.Float):
        number = builder.fptrunc(value, FLOAT)
        return _Setting(scratch, (), lambda _: number)
    return {types.none: None, types.boolean: True}[kind]


def over_samples(function: Callable[[Any, Any], None]) -> Callable[..., Any]:
    """Return `function(constants, arrays)` as a primitive that also takes `room` and `count`.

    Both arguments are nested tuples. The `arrays` are float32, with samples on their last axis,
    which is padded to whole vectors. It writes its results to them, and all else to `room`.
    """

    def loop(_: Any, constants: Any, arrays: Any, room: Any, count: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            memory = context.make_array(room)(context, builder, arguments[2])

            def require(size: Any) -> None:
                with cgutils.if_unlikely(builder, builder.icmp_signed(">", size, memory.nitems)):
                    context.call_conv.return_user_exc(builder, MemoryError, ("out of room",))

            with cgutils.for_range_slice(builder, INDEX(0), arguments[3], INDEX(LANES)) as (at, _):
                scratch = Scratch(builder, memory.data, require)
                function(
                    _rebuild(context, scratch, constants, arguments[0], None),
                    _rebuild(context, scratch, arrays, arguments[1], at),
                )

        return types.void(constants, arrays, room, types.intp), emit

    return primitive(loop)
