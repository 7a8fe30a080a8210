"""Arrays on which ordinary array code, such as the rules, writes a kernel.

While Numba compiles, the code runs once on `Lanes`. Each of their elements is a SIMD vector with a
lane for each sample, so they lack the samples' axis, and code must count its axes from the end.
Arithmetic is put off until a reduction or an assignment loops over it. Sizes are known only when
the kernel runs, so only an axis that `None` inserted is broadcast.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial, partialmethod
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from rlcore.agents.deep.fused import elementwise
from rlcore.agents.deep.fused.elementwise import VECTOR, as_vector
from rlcore.agents.deep.fused.vectors import INDEX, LANES, address

_ZERO, _ONE = INDEX(0), INDEX(1)
Index = Sequence[Any]


class Scratch:
    """The builder of the kernel, and room for its intermediate results."""

    def __init__(self, builder: Any, data: Any, require: Callable[[Any], None]) -> None:
        """`require` emits the check that there is room for so many floats."""
        self.builder, self.data, self.require, self.used = builder, data, require, _ZERO

    def empty(self, shape: Index) -> "Lanes":
        """Return a new array."""
        strides, data = [INDEX(LANES)], self.builder.gep(self.data, [self.used])
        for size in reversed(shape):
            strides.insert(0, self.builder.mul(strides[0], size))
        self.used = self.builder.add(self.used, strides[0])
        self.require(self.used)
        return self.view(data, shape, strides[1:], True)

    def view(self, data: Any, shape: Index, strides: Index, has_lanes: bool) -> "Lanes":
        """Return an array in memory. Without lanes, it is the same for every sample."""
        builder = self.builder

        def at(index: Index) -> Any:
            offset = _ZERO
            for position, stride in zip(index, strides, strict=True):
                offset = builder.add(offset, builder.mul(position, stride))
            if has_lanes:
                return builder.load(address(builder, data, offset, LANES), align=4)
            return builder.load(builder.gep(data, [offset]))

        return Lanes(self, shape, at)


class Lanes:
    """An array whose `at` emits the code for one element. Its methods are NumPy's or torch's."""

    library: type["Lanes"]

    def __init__(self, scratch: Scratch, shape: Index, at: Callable[[Index], Any]) -> None:
        self.scratch, self.shape, self.at = scratch, tuple(shape), at

    def __bool__(self) -> bool:
        raise TypeError("a kernel can't branch on a sample's numbers; use `where`")

    def broadcast_at(self, index: Index) -> Any:
        """Emit the element for an index into a shape that this one is broadcast to."""
        pairs = zip(index[len(index) - len(self.shape) :], self.shape, strict=True)
        element = self.at([_ZERO if size is _ONE else position for position, size in pairs])
        return as_vector(self.scratch.builder, element)

    def _lift(self, value: Any) -> "Lanes":
        return value if isinstance(value, Lanes) else Lanes(self.scratch, (), lambda _: value)

    def _map(self, function: Callable[..., Any], *others: Any) -> "Lanes":
        arrays = [self, *map(self._lift, others)]
        shape = [_ONE] * max(len(array.shape) for array in arrays)
        for array in arrays:
            for axis in range(-len(array.shape), 0):
                shape[axis] = array.shape[axis] if shape[axis] is _ONE else shape[axis]
        emit = partial(function, self.scratch.builder)
        return Lanes(self.scratch, shape, lambda at: emit(*(a.broadcast_at(at) for a in arrays)))

    def _reduce(self, function: Callable[..., Any], start: float, axis: int) -> "Lanes":
        assert axis == -1, "only the last axis is reduced"
        builder = self.scratch.builder

        def at(index: Index) -> Any:
            total = cgutils.alloca_once(builder, VECTOR)
            builder.store(as_vector(builder, start), total)
            with cgutils.for_range(builder, self.shape[-1]) as loop:
                element = self.broadcast_at([*index, loop.index])
                builder.store(function(builder, builder.load(total), element), total)
            return builder.load(total)

        return Lanes(self.scratch, self.shape[:-1], at).computed()

    def computed(self) -> "Lanes":
        """Return the same array, with its elements worked out once and for all."""
        result = self.scratch.empty(self.shape)
        result[...] = self
        return result

    def __setitem__(self, key: Any, value: Any) -> None:
        builder, target = self.scratch.builder, self[key]
        with ExitStack() as loops:
            index = [loops.enter_context(cgutils.for_range(builder, n)).index for n in target.shape]
            (place,) = target.at(index).operands  # that of the load which would read the element
            builder.store(self._lift(value).broadcast_at(index), place, align=4)

    def __getitem__(self, key: Any) -> "Lanes":
        """Take integers, slices, None and `...`; and last, tables of positions of one shape."""
        parts = list(key) if isinstance(key, tuple) else [key]
        gap = next((i for i, part in enumerate(parts) if part is ...), len(parts))
        named = sum(part is not None and part is not ... for part in parts)
        parts[gap : gap + 1] = [slice(None)] * (len(self.shape) - named)
        builder, sizes = self.scratch.builder, iter(self.shape)
        shape: list[Any] = []
        table_shape: Index = ()
        positions: list[Callable[..., Any]] = []

        def counted(position: int, size: Any) -> Any:
            return builder.add(size, INDEX(position)) if position < 0 else INDEX(position)

        for part in parts:
            size = _ONE if part is None else next(sizes)
            if part is None:
                shape.append(size)
            elif isinstance(part, Lanes):
                table_shape = part.shape
                positions.append(lambda at, table=part: table.at(at[-len(table.shape) :]))
            elif isinstance(part, slice):
                axis, start = len(shape), counted(part.start or 0, size)
                stop = size if part.stop is None else counted(part.stop, size)
                positions.append(lambda at, i=axis, start=start: builder.add(at[i], start))
                shape.append(builder.sub(stop, start) if part.start else stop)
            else:
                position = counted(part, size)
                positions.append(lambda _, position=position: position)
        shape += table_shape
        return Lanes(self.scratch, shape, lambda at: self.at([place(at) for place in positions]))

    @property
    def mT(self) -> "Lanes":
        def swapped(index: Index) -> Index:
            return [*index[:-2], index[-1], index[-2]]

        return Lanes(self.scratch, swapped(self.shape), lambda at: self.at(swapped(at)))

    __add__ = __radd__ = partialmethod(_map, ir.IRBuilder.fadd)
    __mul__ = __rmul__ = partialmethod(_map, ir.IRBuilder.fmul)
    __sub__ = partialmethod(_map, ir.IRBuilder.fsub)
    __truediv__ = partialmethod(_map, ir.IRBuilder.fdiv)
    __rsub__ = partialmethod(_map, lambda builder, own, other: builder.fsub(other, own))
    __rtruediv__ = partialmethod(_map, lambda builder, own, other: builder.fdiv(other, own))
    __neg__ = partialmethod(_map, ir.IRBuilder.fneg)
    __abs__ = partialmethod(_map, elementwise.absolute)
    __eq__ = partialmethod(_map, partial(elementwise.compare, "=="))
    __ne__ = partialmethod(_map, partial(elementwise.compare, "!="))
    __lt__ = partialmethod(_map, partial(elementwise.compare, "<"))
    __gt__ = partialmethod(_map, partial(elementwise.compare, ">"))
    where = partialmethod(_map, elementwise.where)
    sum = partialmethod(_reduce, ir.IRBuilder.fadd, 0.0)
    amax = any = partialmethod(_reduce, elementwise.maximum, -math.inf)

    def __matmul__(self, other: "Lanes") -> Any:
        return (self[..., :, None, :] * other.mT[..., None, :, :]).sum(-1)

    def clip(self, low: Any, high: Any = math.inf) -> "Lanes":
        return self._map(elementwise.clip, low, high)

    def sign(self) -> Any:
        return (self > 0).where(1.0, (self < 0).where(-1.0, 0.0))

    def exp(self) -> "Lanes":
        return self._map(elementwise.exp).computed()

    def log(self) -> "Lanes":
        return self._map(elementwise.log).computed()

    def mean(self, axis: int) -> Any:
        return (self.sum(axis) / self.shape[axis]).computed()

    def _positions(self) -> "Lanes":
        return Lanes(self.scratch, self.shape[-1:], lambda index: index[0])

    def argmax(self, axis: int) -> Any:
        is_best = self == self.amax(axis)[..., None]
        return -is_best.where(-self._positions(), -math.inf).amax(axis)

    def take_along_dim(self, position: "Lanes", axis: int) -> Any:
        return (self._positions() == position).where(self, 0.0).sum(axis)[..., None]

    @staticmethod
    def concatenate(parts: Sequence["Lanes"], axis: int) -> "Lanes":
        assert axis == -1, "only the last axis is joined"
        scratch, ends = parts[0].scratch, [_ZERO]
        for part in parts:
            ends.append(scratch.builder.add(ends[-1], part.shape[-1]))
        joined = scratch.empty([*parts[0].shape[:-1], ends[-1]])
        for part, start in zip(parts, ends, strict=False):
            shift = partial(scratch.builder.add, start)
            places = Lanes(scratch, part.shape[-1:], lambda at, shift=shift: shift(at[0]))  # type: ignore[misc]
            joined[..., places] = part
        return joined


Lanes.library = Lanes
