"""Arithmetic on operands that broadcast."""

import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from opdiff.core.dtypes import DType, integer_range, is_integer
from opdiff.core.expectation import Expectation, OneOf, Unspecified, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import Approx, exactly, precision_of, working_precision
from opdiff.oracles.elementary import elementary
from opdiff.oracles.onnx.elementwise.exact import (
    common_shape,
    correctly_rounded,
    either_zero,
    negative_zero,
    overflowed,
    require_alike,
    selected,
)
from opdiff.traits import Fact, Trait, broadcast_traits, compared, contents, count_traits, more

_RING = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Sum": operator.add}
# The exponents for which runtimes have code of their own.
SPECIAL_EXPONENTS = (2, 3, 0.5, 1, 0, -1, 4, -2, -0.5, 1.5)


def _is_narrowed(ctx: Context, dtype: DType) -> bool:
    """Whether the backend computes in a coarser type, so that IEEE 754 fixes nothing."""
    return working_precision(ctx.profile, dtype).unit > precision_of(dtype).unit


def exact_where(ctx: Context, condition: Array, result: Within) -> Within:
    if _is_narrowed(ctx, result.value.dtype):
        return result
    return replace(result, bound=np.where(condition, 0, result.bound))


@oracle("Add", "Sub", "Mul", newest=14)
def ring(ctx: Context, a: Array, b: Array) -> Within:
    require_alike(a, b)
    combine = _RING[ctx.op]
    value = np.asarray(combine(a, b))
    if is_integer(a.dtype):
        # Ruling integer-overflow.
        return exactly(value, overflowed(value, combine(a.astype(float), b.astype(float))))
    if _is_narrowed(ctx, a.dtype):
        x, y = (Approx.of(side, working_precision(ctx.profile, a.dtype)) for side in (a, b))
        result: Approx = combine(x, y)
        return result.stored(a.dtype)
    # Optimizers drop x + 0, which IEEE 754 does not allow for -0 alone.
    return correctly_rounded(value, negative_zero(a) | negative_zero(b))


@oracle("Div", newest=14)
def div(ctx: Context, a: Array, b: Array) -> Expectation:
    require_alike(a, b)
    if is_integer(a.dtype):
        if not b.all() or _lowest_by_minus_one(a, b):
            return Unspecified("an integer quotient is undefined or overflows")
        return np.asarray((a - np.fmod(a, b)) // b)
    precision = working_precision(ctx.profile, a.dtype)
    x, y = Approx.of(a, precision), Approx.of(b, precision)
    quotient = x / y
    # Division by zero is as IEEE 754 has it, which Approx leaves open.
    by_zero = Approx(quotient.value, 0.0, precision)
    result = by_zero.where(b == 0, quotient).in_one_step().stored(a.dtype)
    # The reciprocal of a power of two is exact, so there a product is no excuse.
    return exact_where(ctx, (np.abs(np.frexp(y.value)[0]) == 0.5) & (a != 0), result)


def _lowest_by_minus_one(a: Array, b: Array) -> bool:
    return a.dtype.kind == "i" and bool(((a == integer_range(a.dtype)[0]) & (b == -1)).any())


@oracle("Mod", newest=28)
def mod(ctx: Context, a: Array, b: Array, *, fmod: int) -> Expectation:
    require_alike(a, b)
    require(fmod in (0, 1), "fmod must be 0 or 1")
    remainder = np.fmod if fmod else np.mod
    if is_integer(a.dtype):
        if not b.all():
            return Unspecified("an integer quotient is undefined or overflows")
        # Ruling integer-fmod: version 13 alone forbids it, though its node tests have it.
        refusable = bool(fmod) and ctx.version == 13
        return OneOf([exactly(np.asarray(remainder(a, b)))], may_refuse=refusable)
    require(fmod or ctx.version >= 28, "floats need fmod=1 before version 28")
    value = np.asarray(remainder(a.astype(float), b.astype(float))).astype(a.dtype)
    return correctly_rounded(value, negative_zero(a) & (b > 0) & bool(fmod))


@oracle("Pow", newest=15)
def power(ctx: Context, x: Array, y: Array) -> Expectation:
    common_shape(x, y)
    require(ctx.version >= 12 or x.dtype == y.dtype, "operands must have one type")
    base, exponent = np.broadcast_arrays(x.astype(float), y.astype(float))
    # float64 loses the parity of a long integer, so the sign is worked out apart.
    odd = y % 2 == 1 if is_integer(y.dtype) else exponent % 2 == 1
    whole = exponent == np.floor(exponent)
    real = np.power(np.abs(base), exponent) * np.where(odd & np.signbit(base), -1, 1)
    real = np.where((base < 0) & ~whole, np.nan, real)
    if is_integer(x.dtype):
        return _integer_power(ctx, x, y, real)

    precision = working_precision(ctx.profile, x.dtype)
    result = elementary(Approx(real, 0.0, precision), np.asarray)
    # Ruling root-of-minus-infinity: C's pow gives a number, and its sqrt NaN.
    result = result.unknown_where(np.isneginf(base) & ~whole).in_one_step()
    # exp(y * log(x)) multiplies the logarithm's rounding by its size.
    growth = np.nan_to_num(np.abs(np.log(np.abs(real))), posinf=0)
    by_logarithm = Approx(real, result.error * (1 + growth), precision).in_one_step()
    return result.stored(x.dtype, unstable=(by_logarithm,))


def _integer_power(ctx: Context, x: Array, y: Array, real: Array) -> OneOf:
    """Ruling integer-power: a fraction may go to either neighbour, and may be refused."""
    natural = (y >= 0) & (y < 2.0**63) & (y == np.floor(y.astype(float)))
    exact = np.power(x.astype(np.uint64), np.where(natural, y, 0).astype(np.uint64))
    value = np.where(natural, exact.astype(x.dtype), np.nan_to_num(real).astype(x.dtype))
    bound = np.where(natural | (np.abs(x) == 1), 0.0, 1.0)
    if not is_integer(y.dtype):  # the power may be taken in the exponent's type
        precision = working_precision(ctx.profile, y.dtype)
        bound = bound + np.floor(elementary(Approx(real, 0.0, precision), np.asarray).error)
    low, high = integer_range(x.dtype)
    outside = overflowed(value, real) | (real - bound < low) | (real + bound > high)
    result = Within(value, np.where(outside, np.inf, bound))
    return OneOf([result], may_refuse=bool(np.any(y < 0)))


def _require_variadic(ctx: Context, operands: tuple[Array, ...]) -> None:
    require(operands and all(o is not None for o in operands), "every input must be given")
    require_alike(*operands)
    same = len({operand.shape for operand in operands}) == 1
    require(same or ctx.version >= 8, "operands do not broadcast before version 8")


@oracle("Max", "Min", newest=13)
def extreme(ctx: Context, *operands: Array) -> Within:
    _require_variadic(ctx, operands)
    return selected(reduce(np.maximum if ctx.op == "Max" else np.minimum, operands), operands)


@oracle("Sum", "Mean", newest=13)
def total(ctx: Context, *operands: Array) -> Within:
    _require_variadic(ctx, operands)
    count, dtype = len(operands), operands[0].dtype
    if count == 1:
        return either_zero(operands[0], negative_zero(operands[0]))
    if count == 2 and ctx.op == "Sum":
        return ring(ctx, *operands)
    stack = np.stack(np.broadcast_arrays(*operands))
    terms = Approx.of(stack, working_precision(ctx.profile, dtype))
    if ctx.op == "Sum":
        return terms.sum(lambda array: array.sum(0), count).stored(dtype)
    return terms.mean(lambda array: array.sum(0), count, count).stored(dtype)


def operand_traits(**operands: Array) -> Iterator[Fact]:
    """How operands broadcast. The size that matters to a kernel is the result's."""
    yield from broadcast_traits(**{name: operand.shape for name, operand in operands.items()})
    size = int(np.prod(common_shape(*operands.values())))
    yield from count_traits("size", size) if size else ()


BROADCASTING: dict[str, Any] = {"replaces": compared("size")}


@traits(
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Mod",
    implies=[("lowest by -1", contents())],
    **BROADCASTING,
    edge="lowest by -1",
)
def arithmetic_traits(step: Step, a: Array, b: Array, **attributes: Any) -> Iterator[Fact]:
    yield from operand_traits(A=a, B=b)
    if step.op == "Mod" and _lowest_by_minus_one(a, b):
        yield "lowest by -1"


@traits(
    "Pow",
    implies=[([more("power"), "long odd exponent"], contents())],
    **BROADCASTING,
    edge=["long odd exponent", more("power")],
)
def power_traits(step: Step, x: Array, y: Array) -> Iterator[Fact]:
    yield from operand_traits(X=x, Y=y)
    if y.size and (y == y.flat[0]).all() and float(y.flat[0]) in SPECIAL_EXPONENTS:
        yield f"exponent is {float(y.flat[0]) + 0:g}"
    if is_integer(y.dtype) and ((np.abs(y.astype(float)) >= 2**53) & (y % 2 == 1)).any():
        yield "long odd exponent"
    if is_integer(x.dtype):
        sizes = np.abs(np.power(x.astype(float), y.astype(float)))
        largest = sizes[sizes <= integer_range(x.dtype)[1]].max(initial=0)
        yield from (Trait("power", ">=", 2**bits) for bits in (24, 53) if largest >= 2.0**bits)


@traits("Max", "Min", "Sum", "Mean", **BROADCASTING)
def variadic_traits(step: Step, first: Array, *others: Array) -> Iterator[Fact]:
    for other in others or (first,):
        yield from operand_traits(**{"first input": first, "later input": other})
    yield from (Trait("inputs", ">", count) for count in (2, 3) if len(others) >= count)
    if not others:
        yield "one input"
