"""Activations that only compare and select, and so are exact or nearly so."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff.core.dtypes import float_info, integer_range, is_integer
from opdiff.core.expectation import Expectation, OneOf, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import Approx, exactly, working_precision
from opdiff.oracles.onnx.elementwise.activations import Body
from opdiff.oracles.onnx.elementwise.arithmetic import BROADCASTING, operand_traits, ring
from opdiff.oracles.onnx.elementwise.exact import (
    any_of,
    common_shape,
    either_zero,
    overflowed,
    require_alike,
    selected,
)
from opdiff.traits import Fact, about, contents

_FLOAT32_MAX = float(np.finfo(np.float32).max)


@oracle("Relu", newest=14)
def relu(ctx: Context, x: Array) -> Within:
    zero = np.zeros((), x.dtype)
    return selected(np.maximum(x, zero), (x, zero))


@oracle("PRelu", newest=16)
def prelu(ctx: Context, x: Array, slope: Array) -> Within:
    require_alike(x, slope)
    require(common_shape(x, slope) == x.shape, "slope must broadcast to X")
    product, below = ring(replace(ctx, op="Mul"), x, slope), x < 0
    value, bound = np.where(below, product.value, x), np.where(below, product.bound, 0)
    if product.loose is None:
        return Within(value, bound)
    # Ruling limit-at-infinity: a slope of 0 makes it Relu.
    bound = np.where(np.isneginf(x.astype(float)) & (slope == 0), np.inf, bound)
    also = either_zero(value, np.signbit(x) | np.signbit(slope)).also
    return Within(value, bound, np.where(below, product.loose, 0), also)


def _thresholds(number: float, x: Array) -> list[float]:
    """Ruling cast-threshold: the text compares with the attribute, and the body with its cast."""
    cast = np.trunc(number) if is_integer(x.dtype) else np.array(number).astype(x.dtype)
    return list(dict.fromkeys([number, float(cast)]))


@oracle("ThresholdedRelu", newest=22)
def thresholded_relu(ctx: Context, x: Array, *, alpha: float) -> Within:
    zero, real = np.zeros((), x.dtype), x.astype(float)
    readings = [np.where(real > limit, x, zero) for limit in _thresholds(alpha, x)]
    # Multiplying by a mask leaves the sign of x on a zero.
    return any_of(*readings, *either_zero(readings[0], np.signbit(real)).also)


@oracle("Shrink", newest=9)
def shrink(ctx: Context, x: Array, *, bias: float, lambd: float) -> Expectation:
    real = x.astype(float)

    def reading(limit: float) -> Within:
        side = np.where(real < -limit, 1, np.where(real > limit, -1, 0))
        if is_integer(x.dtype):
            return _shrunk_integers(x, side, bias)
        precision = working_precision(ctx.profile, x.dtype)
        data, offset = Approx.of(x, precision), Body(x.dtype, precision).number(bias)
        moved = (data + offset).where(side > 0, data - offset) if bias else data
        return moved.where(side != 0, data.constant(0)).in_one_step().stored(x.dtype)

    return OneOf([reading(limit) for limit in _thresholds(lambd, x)])


def _shrunk_integers(x: Array, side: Array, bias: float) -> Within:
    """Ruling integer-shrink: a fraction may go to either neighbour."""
    require(abs(bias) < 2**63, "bias must fit an integer")
    kept = np.where(side != 0, x, 0)
    steps = [side * whole for whole in (math.floor(bias), math.ceil(bias))]
    values = [np.asarray(kept + step.astype(x.dtype)) for step in steps]
    outside = [overflowed(v, kept.astype(float) + s) for v, s in zip(values, steps, strict=True)]
    return replace(exactly(values[0], outside[0] | outside[1]), also=any_of(*values).also)


def _limits(x: Array, inputs: tuple[Array | None, ...], attributes: dict[str, float]) -> list[Any]:
    """Clip's min and max, or None for each that is left at its default."""
    if not attributes:
        return [*inputs, None, None][:2]
    numbers = attributes["min"], attributes["max"]
    return [None if abs(n) == _FLOAT32_MAX else np.array(n).astype(x.dtype) for n in numbers]


def _crossed(low: Array | None, high: Array | None) -> bool:
    return low is not None and high is not None and bool(low > high)


@oracle("Clip", newest=13)
def clip(ctx: Context, x: Array, *inputs: Array | None, **attributes: float) -> OneOf:
    low, high = _limits(x, inputs, attributes)
    result = _clipped(x, low, high, float32_defaults=bool(attributes))
    # Ruling crossed-limits: only version 13 says what is meant by what is no interval.
    return OneOf([result], may_refuse=ctx.version < 13 and _crossed(low, high))


def _clipped(x: Array, low: Array | None, high: Array | None, float32_defaults: bool) -> Within:
    given = [limit for limit in (low, high) if limit is not None]
    require(all(g.ndim == 0 and g.dtype == x.dtype for g in given), "min and max must be scalars")

    def clipped(*defaults: float) -> Array:
        least, most = np.array(defaults, x.dtype)
        raised = np.maximum(x, least if low is None else low)
        return np.asarray(np.minimum(raised, most if high is None else high))

    if is_integer(x.dtype):
        return exactly(clipped(*integer_range(x.dtype)))
    # Ruling clip-default: the text's default is the type's largest number, that of version 6's
    # attributes is float32's, and the body has none.
    ends = [float(float_info(x.dtype).max), math.inf, *[_FLOAT32_MAX] * float32_defaults]
    readings = [clipped(-end, end) for end in ends]
    defaults = np.array([*ends, *(-end for end in ends)], x.dtype)
    result = selected(readings[0], [x, *given, *defaults])
    by_nan = np.isnan(x) & (not np.isnan(np.array(given, x.dtype)).any())
    return replace(any_of(*readings, *result.also), by_nan=np.asarray(by_nan))


@traits("PRelu", **BROADCASTING)
def prelu_traits(step: Step, x: Array, slope: Array) -> Iterator[Fact]:
    yield from operand_traits(X=x, slope=slope)


@traits(
    "ThresholdedRelu",
    "Shrink",
    implies=[("finer than float32", [contents(), about("bias")])],
    edge="finer than float32",
)
def threshold_traits(step: Step, x: Array, **attributes: float) -> Iterator[Fact]:
    limit = attributes.get("lambd", attributes.get("alpha", 0))
    if (np.abs(x.astype(float)) == abs(limit)).any():
        yield "on the threshold"
    # The attributes are float32, and a kernel may do its arithmetic in their type.
    sizes = np.abs(x[x == x].astype(float))
    if x.dtype == np.float64:
        sizes = np.append(sizes, sizes - attributes.get("bias", 0))
    if (sizes >= 2**24 if is_integer(x.dtype) else sizes.astype(np.float32) != sizes).any():
        yield "finer than float32"


@traits("Clip", edge="min above max")
def clip_traits(step: Step, x: Array, *inputs: Any, **attributes: float) -> Iterator[Fact]:
    if _crossed(*_limits(x, inputs, attributes)):
        yield "min above max"
