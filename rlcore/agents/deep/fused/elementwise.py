"""Emitters of what `Lanes` does to each element. Truth is 1 or 0, and NaN passes through."""

import math
from typing import Any

import numpy as np
from llvmlite import ir

from rlcore.agents.deep.fused.vectors import FLOAT, INDEX, LANES, call, splat

VECTOR, _BITS = ir.VectorType(FLOAT, LANES), ir.VectorType(ir.IntType(32), LANES)
_FRACTION_BITS, _EXPONENT_BIAS = 23, 127
_LOWEST_POWER = -40.0  # of e. Smaller probabilities would make slow, denormal gradients.


def _number(value: float) -> Any:
    return VECTOR([value] * LANES)


def _bits(value: int) -> Any:
    return _BITS([value] * LANES)


def as_vector(builder: Any, value: Any) -> Any:
    """Emit a Python number, or a kernel's integer or float, in every lane."""
    if not isinstance(value, ir.Value):
        return _number(float(value))
    if value.type == INDEX:
        value = builder.sitofp(value, FLOAT)
    return value if value.type == VECTOR else splat(builder, value, LANES)


def compare(sign: str, builder: Any, first: Any, second: Any) -> Any:
    emit = builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered
    return builder.select(emit(sign, first, second), _number(1), _number(0))


def where(builder: Any, test: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_unordered("!=", test, _number(0)), first, second)


def absolute(builder: Any, value: Any) -> Any:
    return call(builder, "fabs", value)


def clip(builder: Any, value: Any, low: Any, high: Any) -> Any:
    value = builder.select(builder.fcmp_ordered(">", low, value), low, value)
    return builder.select(builder.fcmp_ordered("<", high, value), high, value)


def maximum(builder: Any, best: Any, value: Any) -> Any:
    higher = builder.select(builder.fcmp_ordered(">", value, best), value, best)
    return builder.select(builder.fcmp_unordered("uno", value, value), value, higher)


def _polynomial(builder: Any, value: Any, coefficients: list[float]) -> Any:
    total = _number(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = call(builder, "fmuladd", total, value, _number(coefficient))
    return total


def exp(builder: Any, value: Any) -> Any:
    """Emit 2 to a whole power, times Taylor's series for the rest. LLVM would call libm."""
    value = clip(builder, value, _number(_LOWEST_POWER), _number(88))
    rounder = _number(1.5 * 2**_FRACTION_BITS + _EXPONENT_BIAS)  # leaves the exponent's bits last
    rounded = call(builder, "fmuladd", value, _number(1 / math.log(2)), rounder)
    rest = call(builder, "fmuladd", builder.fsub(rounded, rounder), _number(-math.log(2)), value)
    power = builder.shl(builder.bitcast(rounded, _BITS), _bits(_FRACTION_BITS))
    series = _polynomial(builder, rest, [1 / math.factorial(n) for n in range(7)])
    return builder.fmul(series, builder.bitcast(power, VECTOR))


def log(builder: Any, value: Any) -> Any:
    """Emit a positive number's exponent, plus the series of 2 artanh for a rest near 1."""
    bits, lowest = builder.bitcast(value, _BITS), int(np.float32(0.5**0.5).view(np.int32))
    power = builder.ashr(builder.sub(bits, _bits(lowest)), _bits(_FRACTION_BITS))
    rest = builder.bitcast(builder.sub(bits, builder.shl(power, _bits(_FRACTION_BITS))), VECTOR)
    ratio = builder.fdiv(builder.fsub(rest, _number(1)), builder.fadd(rest, _number(1)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2, 2 / 3, 2 / 5, 2 / 7, 2 / 9])
    whole = builder.fmul(builder.sitofp(power, VECTOR), _number(math.log(2)))
    not_finite = builder.fsub(value, value)
    return builder.fadd(call(builder, "fmuladd", ratio, series, whole), not_finite)
