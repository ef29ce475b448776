"""Quantizing and dequantizing."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.dtypes import DTYPES, DType, dtype_of, integer_range, is_float, is_integer
from opdiff.core.expectation import Expectation, Unspecified, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import Approx, working_precision
from opdiff.oracles.onnx.elementwise.cast import RARE_CASTS, to_float, type_kind
from opdiff.oracles.onnx.quantization.requantize import (
    centred,
    exact_where,
    is_power_of_two,
    quantized,
)
from opdiff.traits import Fact, Pairs, Trait, about, contents, count_traits, more, that

_FLOAT32, _UINT8 = DTYPES["float32"], DTYPES["uint8"]


def _spread(parameter: Array, x: Array, axis: int, block_size: int) -> Array:
    """A scale or zero point, made to broadcast to x."""
    if parameter.size == 1 and parameter.ndim <= 1 and not block_size:
        return parameter.reshape(())
    require(-x.ndim <= axis < x.ndim, f"there is no axis {axis}")
    axis, length = axis % x.ndim, x.shape[axis]
    if not block_size:
        require(parameter.shape == (length,), f"needs {length} scales and zero points")
        return parameter.reshape(length, *[1] * (x.ndim - axis - 1))
    shape = (*x.shape[:axis], -(-length // block_size), *x.shape[axis + 1 :])
    require(block_size > 0 and parameter.shape == shape, "needs one scale for each block")
    return parameter.take(np.arange(length) // block_size, axis)


def _held_in(dtype: DType, numbers: Any) -> Array:
    return to_float(np.asarray(numbers), dtype).astype(np.float64)


@oracle("QuantizeLinear", newest=28)
def quantize_linear(
    ctx: Context,
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    saturate: int = 1,
    output_dtype: int = 0,
    precision: int = 0,
) -> Expectation:
    if zero is None:
        zero = np.zeros(scale.shape, dtype_of(output_dtype) if output_dtype else _UINT8)
    is_code = is_integer(zero.dtype) or (is_float(zero.dtype) and zero.dtype.itemsize == 1)
    require(is_code, "y must be of a quantized type")
    require(not output_dtype or dtype_of(output_dtype) == zero.dtype, "output_dtype is not y's")
    require(zero.size == scale.size, "needs as many zero points as scales")
    scale, zero = (_spread(parameter, x, axis, block_size) for parameter in (scale, zero))
    divides_in = dtype_of(precision) if precision else scale.dtype
    if not is_float(divides_in) or divides_in.itemsize < 2:
        divides_in = _FLOAT32
    working = working_precision(ctx.profile, divides_in)

    top, bottom = x.astype(np.float64), scale.astype(np.float64)
    steps = Approx(top, 0.0, working) / Approx(bottom, 0.0, working)
    steps = exact_where(is_power_of_two(scale), steps)
    # Ruling quantize-precision: in that very type, or in the one that the backend computes it in.
    others = []
    for dtype in {divides_in, _FLOAT32 if divides_in.itemsize < 4 else divides_in}:
        if {x.dtype, scale.dtype} != {dtype} or dtype.itemsize < 4:
            others.append(_held_in(dtype, _held_in(dtype, top) / _held_in(dtype, bottom)))
    if "fnuz" in zero.dtype.name and ctx.version < 24:
        # Ruling saturated-infinity: Cast's table has NaN before version 24.
        others.append(np.where(np.isinf(_held_in(_FLOAT32, steps.value)), np.nan, steps.value))
    return quantized(steps, zero, *others, saturate=bool(saturate))


@oracle("DequantizeLinear", newest=28)
def dequantize_linear(
    ctx: Context,
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Expectation:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    require(is_float(dtype) and dtype.itemsize in (2, 4), "y must be a float of 16 or 32 bits")
    if zero is not None and x.dtype == np.int32 and zero.any():
        return Unspecified("int32 is supposed to have no zero point")
    precision = working_precision(ctx.profile, dtype)

    def operand(numbers: Array) -> Approx:
        """It may be converted first, since the output's type is that of the multiplication."""
        held = _held_in(dtype, numbers)
        return Approx(numbers, np.where(np.isfinite(numbers), abs(held - numbers), 0), precision)

    if zero is not None:
        require(zero.size == scale.size, "needs as many zero points as scales")
        zero = _spread(zero, x, axis, block_size)
    factor = operand(_spread(scale, x, axis, block_size).astype(np.float64))
    unstable: tuple[Approx, ...] = ()
    if zero is not None and zero.astype(np.float64).any():
        unstable = (operand(centred(x, None)) * factor - operand(centred(zero, None)) * factor,)
    return (operand(centred(x, zero)) * factor).in_one_step().stored(dtype, unstable=unstable)


@oracle("DynamicQuantizeLinear", newest=11)
def dynamic_quantize_linear(ctx: Context, x: Array) -> tuple[Expectation, ...]:
    precision = working_precision(ctx.profile, x.dtype)
    low, high = (
        Approx.of(np.asarray(end), precision) for end in (x.min(initial=0), x.max(initial=0))
    )
    if not high.value - low.value <= precision.largest:
        # Ruling dynamic-range.
        return (Unspecified("the range of x is not a finite float32"),) * 3
    scale = (high - low) / low.constant(255) if x.any() else low.constant(1)
    exact = is_power_of_two(np.asarray(scale.value))
    divisor = exact_where(exact, scale)
    zero = quantized(exact_where(exact, -low / divisor), np.zeros((), _UINT8))
    steps = exact_where(exact, Approx.of(x, precision) / divisor)
    y, *others = (quantized(steps, point) for point in (zero.value, *zero.also))
    also = [*y.also, *(value for other in others for value in (other.value, *other.also))]
    return Within(y.value, y.bound + zero.bound, also=also), scale.stored(x.dtype), zero


def _granularity_traits(x: Array, scale: Array, axis: int, block_size: int) -> Iterator[Fact]:
    if block_size:
        yield "blocked"
        yield from count_traits("block", block_size)
        yield from ["partial block"] if x.shape[axis] % block_size else []
        yield from ["one block of a vector"] if scale.shape == (1,) else []
    elif scale.size != 1:
        yield "per axis"
    if block_size or scale.size != 1:
        cells = int(np.prod(x.shape[axis % x.ndim + 1 :]))
        yield from ["cells after the axis"] if cells > 1 else []
    yield from ["odd size"] if x.size % 2 and x.size > 1 else []


_ENABLING = [Trait("axis", "=", 0), Trait("block", "=", 1)]
_IMPLIES: Pairs = [
    ("blocked", Trait("block_size", "set")),
    (
        "one block of a vector",
        [
            about("block", "block_size", "axis", "size", "rank"),
            "blocked",
            "partial block",
            "odd size",
        ],
    ),
    (
        "zero point not 0",
        [that(how, "x_zero_point", "y_zero_point") for how in ("given", "has", "reaches")],
    ),
    (about("y dtype"), that("kind", "to")),
    (about("dtype"), about("from")),
    (["tie", "saturates", "quotient beyond int32"], contents("x", "y_scale")),
    ("quotient beyond int32", "saturates"),
]


@traits(
    "QuantizeLinear",
    enabling=_ENABLING,
    replaces=[more("block_size"), about("y_zero_point dtype", "output dtype")],
    implies=_IMPLIES,
    edge=["one block of a vector", "quotient beyond int32", RARE_CASTS],
)
def quantize_traits(step: Step, x: Array, scale: Array, zero: Any = None, **given: Any) -> Any:
    axis, block_size = given.get("axis", 1), given.get("block_size", 0)
    yield from _granularity_traits(x, scale, axis, block_size)
    dtype = dtype_of(given.get("output_dtype") or 2) if zero is None else zero.dtype
    yield from (Trait("y dtype", "=", dtype.name), Trait("to", "kind", type_kind(dtype)))
    yield from ["x and y_scale differ in type"] if x.dtype != scale.dtype else []
    yield from ["zero point not 0"] if zero is not None and centred(zero, None).any() else []
    steps = x.astype(np.float64) / _spread(scale, x, axis, block_size).astype(np.float64)
    yield from ["quotient beyond int32"] if (np.abs(steps) >= 2**31).any() else []
    if is_integer(dtype):
        yield from ["tie"] if (steps % 1 == 0.5).any() else []
        yield from ["saturates"] if (np.abs(steps) > integer_range(dtype)[1]).any() else []
    elif not np.isfinite(to_float(np.asarray(steps[~np.isnan(steps)]), dtype)).all():
        yield "saturates"


@traits(
    "DequantizeLinear",
    enabling=_ENABLING,
    replaces=more("block_size"),
    implies=_IMPLIES,
    edge=["one block of a vector", RARE_CASTS],
)
def dequantize_traits(step: Step, x: Array, scale: Array, zero: Any = None, **given: Any) -> Any:
    yield from _granularity_traits(x, scale, given.get("axis", 1), given.get("block_size", 0))
    yield Trait("from", "kind", type_kind(x.dtype))
    yield from ["zero point not 0"] if zero is not None and centred(zero, None).any() else []
    if given.get("output_dtype") and dtype_of(given["output_dtype"]) != scale.dtype:
        yield "y and x_scale differ in type"


@traits("DynamicQuantizeLinear")
def dynamic_traits(step: Step, x: Array) -> list[Fact]:
    return ["all zeros"] if x.size and not x.any() else []
