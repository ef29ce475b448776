"""Functions of one number: signs, rounding, and the elementary functions."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opdiff.core.dtypes import is_float, is_integer
from opdiff.core.expectation import Expectation, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, traits
from opdiff.oracles.bounds import Approx, exactly, is_ordinary, working_precision
from opdiff.oracles.elementary import elementary, erf, exp, log, tanh
from opdiff.oracles.onnx.elementwise.arithmetic import div, exact_where
from opdiff.oracles.onnx.elementwise.exact import (
    any_of,
    either_zero,
    negative_zero,
    overflowed,
)
from opdiff.traits import Fact, Trait

_ROUNDINGS = {"Ceil": np.ceil, "Floor": np.floor, "Round": np.rint}
_SHARED = {"Exp": exp, "Log": log, "Tanh": tanh, "Erf": erf}
_NEAR_ZERO = {"Expm1": np.expm1, "Log1p": np.log1p}
# Their textbook formulas, in exp, log or each other, cancel where the result is small.
_CANCELLING = {
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
}
_PERIODIC = {"Sin": np.sin, "Cos": np.cos, "Tan": np.tan}


def _operand(ctx: Context, x: Array) -> Approx:
    return Approx.of(x, working_precision(ctx.profile, x.dtype))


@oracle("Abs", "Neg", newest=13)
def change_sign(ctx: Context, x: Array) -> Within:
    function: Callable[[Array], Array] = np.abs if ctx.op == "Abs" else np.negative
    value = np.asarray(function(x))
    # Ruling integer-overflow.
    return exactly(value, is_integer(x.dtype) and overflowed(value, function(x.astype(float))))


@oracle("Sign", newest=13)
def sign(ctx: Context, x: Array) -> Within:
    value = ((x > 0).astype(np.int8) - (x < 0)).astype(x.dtype)
    if is_integer(x.dtype):
        return exactly(np.asarray(value))
    # Ruling sign-of-nan: none of the text's three cases holds.
    nan = np.isnan(x)
    result = either_zero(np.where(nan, x, value), negative_zero(x))
    return Within(result.value, np.where(nan, np.inf, 0), also=result.also)


@oracle(*_ROUNDINGS, newest=22)
def to_whole(ctx: Context, x: Array) -> Within:
    # The text fixes the sign of a zero only where x is that zero.
    return either_zero(_ROUNDINGS[ctx.op](x), np.asarray(x < 0))


@oracle("Reciprocal", newest=13)
def reciprocal(ctx: Context, x: Array) -> Expectation:
    return div(ctx, np.ones((), x.dtype), x)


@oracle("Sqrt", newest=13)
def sqrt(ctx: Context, x: Array) -> Within:
    """Vector libraries refine a reciprocal root, so only that of a small square is exact."""
    result = elementary(_operand(ctx, x), np.sqrt, ulps=2).in_one_step().stored(x.dtype)
    is_square = (np.sqrt(x.astype(float)) % 1 == 0) & (x.astype(float) < 2**16)
    return exact_where(ctx, is_square & ~negative_zero(x), result)


@oracle(*_SHARED, newest=13)
def shared(ctx: Context, x: Array) -> Within:
    if is_integer(x.dtype):
        # Ruling integer-erf: version 9 takes integers, and does not say how to round.
        return any_of(np.sign(x), np.zeros_like(x))
    return _SHARED[ctx.op](_operand(ctx, x)).in_one_step().stored(x.dtype)


@oracle(*_NEAR_ZERO, newest=29)
def near_zero(ctx: Context, x: Array) -> Within:
    result = elementary(_operand(ctx, x), _NEAR_ZERO[ctx.op]).in_one_step().stored(x.dtype)
    # The text keeps the sign of a zero, and forbids losing a small result.
    size = np.abs(result.value.astype(float))
    return Within(result.value, np.minimum(result.bound, np.fmax(size / 2, 0)), result.loose)


@oracle(*_CANCELLING, newest=22)
def cancelling(ctx: Context, x: Array) -> Within:
    good, textbook = (
        elementary(_operand(ctx, x), _CANCELLING[ctx.op], absolute=absolute).in_one_step()
        for absolute in (False, True)
    )
    if ctx.op in ("Sinh", "Cosh"):  # exp(x) overflows just before half of it does
        largest = good.precision.largest
        textbook.overflow = (good.size > largest / 2) & (good.size <= largest)
    return good.stored(x.dtype, unstable=(textbook,), excused=not is_ordinary(x))


@oracle(*_PERIODIC, newest=22)
def periodic(ctx: Context, x: Array) -> Within:
    angle = _operand(ctx, x)
    value = _PERIODIC[ctx.op](angle.value)
    slope = 1 + value**2 if ctx.op == "Tan" else 1
    # Taking off multiples of pi in the working type is as if the angle were rounded again.
    reduced = angle.error + 2 * angle.precision.unit * angle.size

    def with_error(error: Any) -> Approx:
        own = elementary(Approx(value, 0.0, angle.precision), np.asarray, absolute=True)
        return Approx(value, own.error + np.nan_to_num(slope * error), angle.precision)

    return with_error(angle.error).stored(x.dtype, unstable=(with_error(reduced),))


@traits(*_SHARED, *_NEAR_ZERO, *_CANCELLING, *_PERIODIC)
def function_traits(step: Step, x: Array, *_: Array, **attributes: Any) -> Iterator[Fact]:
    """Approximations saturate or change their method well below the first generic magnitude."""
    if is_float(x.dtype) and (np.isfinite(x) & (np.abs(x) >= 16)).any():
        yield Trait(step.schema.inputs[0].name, "reaches", 16)


@traits("Round")
def round_traits(step: Step, x: Array) -> Iterator[Fact]:
    if (x.astype(float) % 1 == 0.5).any():
        yield "tie"
