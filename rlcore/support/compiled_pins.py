"""How a kernel reads a `Pin`."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from rlcore.support.pins import Pin

_WORD = ir.IntType(64)


class Pinned(types.Integer):  # type: ignore[misc]
    """The type of the address of a `Pin` whose values have the type `content`."""

    def __init__(self, content: Any) -> None:
        self.content = content
        super().__init__(f"pinned({content})", bitwidth=64, signed=True)

    @property
    def key(self) -> Any:
        return self.content


register_model(Pinned)(models.IntegerModel)


def pinned(kernel: Any, *fixed: Any, later: tuple[Any, ...]) -> Callable[..., Any]:
    """Return a kernel whose first argument gives `fixed` to `unpin`.

    It takes further arguments of exactly the types in `later`, and does not check them.
    """
    pin, signature = Pin(fixed), (Pinned(numba.typeof(fixed)), *map(numba.typeof, later))
    call = partial(kernel.compile(signature), pin.address)
    vars(call)["pin"] = pin  # which must live as long
    return call


@intrinsic  # type: ignore[untyped-decorator]
def unpin(_: Any, address: Any) -> Any:
    """Return, in a kernel, the values at a `Pinned` address."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start, places = builder.inttoptr(arguments[0], _WORD.as_pointer()), count()

        def word() -> Any:
            return builder.load(builder.gep(start, [_WORD(next(places))]))

        def rebuild(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [rebuild(part) for part in kind])
            if isinstance(kind, types.Array):
                array, element = context.make_array(kind)(context, builder), kind.dtype
                data = builder.inttoptr(word(), array.data.type)
                shape, strides = ([word() for _ in range(kind.ndim)] for _ in range(2))
                size = context.get_abi_sizeof(context.get_data_type(element))
                fields = {"data": data, "shape": shape, "strides": strides, "itemsize": size}
                context.populate_array(array, **fields, meminfo=None)
                return array._getvalue()  # noqa: SLF001  # as Numba's manual has it
            if isinstance(kind, types.Float):
                return builder.bitcast(word(), context.get_value_type(types.float64))
            if kind == types.none:
                return context.get_dummy_value()
            return context.cast(builder, word(), types.int64, kind)

        return rebuild(address.content)

    return address.content(address), emit
