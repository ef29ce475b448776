"""Normalizations by the input's own statistics: layer, RMS, instance, group and mean-variance."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto

from opdiff.core.dtypes import dtype_of, is_float
from opdiff.core.expectation import OneOf, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import ANY_ZERO, Approx, Precision, precision_of, working_precision
from opdiff.oracles.onnx.moving.arguments import one_axis
from opdiff.oracles.onnx.normalization.batch_norm import rearranged, standardized
from opdiff.traits import Fact, Trait, count_traits, more, several

Axes = tuple[int, ...]


def average(x: Approx, axes: Axes) -> Approx:
    count = math.prod(x.shape[axis] for axis in axes)
    return x.mean(lambda array: array.sum(axes, keepdims=True), count, count)


@dataclass(frozen=True)
class Moments:
    x: Approx
    mean: Approx
    variance: Approx
    centred: Approx
    unstable: tuple[Approx, ...]  # the variance in one pass, which cancels under a large mean

    def deviations(self, epsilon: float) -> list[Approx]:
        eps = Approx.attribute(epsilon, self.x.precision)
        return [(variance + eps).sqrt() for variance in (self.variance, *self.unstable)]


def moments_of(x: Approx, axes: Axes) -> Moments:
    mean = average(x, axes)
    centred = x - mean
    one_pass = () if x.precision.first_look else (average(x * x, axes) - mean * mean,)
    return Moments(x, mean, average(centred * centred, axes), centred, one_pass)


def normalized_by(
    moments: Moments, scale: Array, bias: Array, epsilon: float, like: Array
) -> Within:
    x, mean, centred, dtype = moments.x, moments.mean, moments.centred, scale.dtype
    gain, shift = Approx.of(scale, x.precision), Approx.of(bias, x.precision)
    deviation, *unstable = moments.deviations(epsilon)
    count = x.value.size // max(mean.value.size, 1)
    forms = standardized(centred, deviation, epsilon, count), *(centred / d for d in unstable)
    # The second stage works in the input's own type.
    y, *one_pass = ((z.rounded_to(dtype) * gain).rounded_to(dtype) + shift for z in forms)
    allowed = rearranged(y, x, mean, deviation, gain, shift)
    stored = y.stored(like.dtype, allowed=allowed, unstable=tuple(one_pass), overflowed=bias)
    return Within.joined(lambda part: part.reshape(like.shape), stored)


def stash_precision(ctx: Context, stash_type: int) -> Precision:
    require(is_float(dtype_of(stash_type)), "stash_type must be a floating-point type")
    return precision_of(dtype_of(stash_type), ctx.profile.first_look)


def _trailing_axes(x: Array, axis: int, *parameters: Array) -> Axes:
    first = one_axis(axis, x.ndim)
    for parameter in parameters:
        pairs = zip(parameter.shape[::-1], x.shape[::-1], strict=False)
        fits = parameter.ndim <= x.ndim and all(mine in (1, theirs) for mine, theirs in pairs)
        require(fits, f"{list(parameter.shape)} does not broadcast to {list(x.shape)}")
    return tuple(range(first, x.ndim))


@oracle("LayerNormalization", newest=17)
def layer_normalization(
    ctx: Context,
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> tuple[Within, ...]:
    bias = np.zeros((), x.dtype) if bias is None else bias
    axes = _trailing_axes(x, axis, scale, bias)
    stashes = (TensorProto.FLOAT, TensorProto.BFLOAT16)
    require(stash_type in stashes, "stash_type is the type of Mean: float32 or bfloat16")
    moments = moments_of(Approx.of(x, stash_precision(ctx, stash_type)), axes)
    inverse, *one_pass = (moments.x.constant(1) / d for d in moments.deviations(epsilon))
    # Ruling infinite-mean: a running mean, as in Welford's method, turns infinity into NaN.
    mean = moments.mean.unknown_where(np.isinf(moments.mean.value))
    return (
        normalized_by(moments, scale, bias, epsilon, x),
        mean.stored(dtype_of(stash_type)),
        inverse.stored(dtype_of(stash_type), unstable=tuple(one_pass)),
    )


@oracle("RMSNormalization", newest=23)
def rms_normalization(
    ctx: Context, x: Array, scale: Array, *, axis: int, epsilon: float, stash_type: int
) -> Within:
    axes, precision = _trailing_axes(x, axis, scale), stash_precision(ctx, stash_type)
    return rms_normalized(Approx.of(x, precision), scale, axes, epsilon)[0]


def rms_normalized(data: Approx, scale: Array, axes: Axes, epsilon: float) -> tuple[Within, Approx]:
    """The result, and the root that it was divided by."""
    precision = data.precision
    gain = Approx.of(scale, precision)
    rms = (average(data * data, axes) + Approx.attribute(epsilon, precision)).sqrt()
    y = (data / rms).rounded_to(scale.dtype) * gain
    # The product is rounded to the output's type even where the first stage is finer.
    others = () if precision.first_look else (data * (gain / rms), data * gain / rms)
    return y.stored(scale.dtype, allowed=(*others, y.rounded_to(scale.dtype))), rms


@oracle("InstanceNormalization", newest=22)
def instance_normalization(
    ctx: Context, x: Array, scale: Array, bias: Array, *, epsilon: float
) -> Within:
    require(x.ndim >= 2, "needs a batch and channels")
    precision = working_precision(ctx.profile, x.dtype)
    return _by_groups(x, scale, bias, x.shape[1], epsilon, precision)


@oracle("GroupNormalization", newest=21, first_opset=21)
def group_normalization(
    ctx: Context,
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float,
    stash_type: int,
) -> Within:
    require(x.ndim >= 2, "needs a batch and channels")
    require(num_groups > 0 and x.shape[1] % num_groups == 0, "num_groups must divide the channels")
    return _by_groups(x, scale, bias, num_groups, epsilon, stash_precision(ctx, stash_type))


def _grouped(x: Array, groups: int) -> Array:
    """As batch, group, channel of the group, and cell."""
    return x.reshape(x.shape[0], groups, x.shape[1] // max(groups, 1), math.prod(x.shape[2:]))


def _by_groups(
    x: Array, scale: Array, bias: Array, groups: int, epsilon: float, precision: Precision
) -> Within:
    require(scale.shape == bias.shape == x.shape[1:2], "needs a scale and a bias for each channel")
    moments = moments_of(Approx.of(_grouped(x, groups), precision), (2, 3))
    scale, bias = (_grouped(parameter[None], groups) for parameter in (scale, bias))
    return normalized_by(moments, scale, bias, epsilon, x)


def _listed_axes(x: Array, axes: Sequence[int]) -> Axes:
    require(all(-x.ndim <= axis < x.ndim for axis in axes), f"rank {x.ndim} lacks one of {axes}")
    return tuple({axis % x.ndim for axis in axes} or range(x.ndim))


@oracle("MeanVarianceNormalization", newest=29)
def mean_variance_normalization(
    ctx: Context, x: Array, *, axes: Sequence[int], epsilon: float = 1e-9
) -> OneOf:
    reduced, precision = _listed_axes(x, axes), working_precision(ctx.profile, x.dtype)
    moments = moments_of(Approx.of(x, precision), reduced)
    count = math.prod(x.shape[axis] for axis in reduced)
    # One element, or only zeros, leave nothing to round. There epsilon alone keeps NaN away.
    flat = (count == 1) | ~moments.x.value.any(reduced, keepdims=True)

    def normalized(variance: Approx, epsilon: float, most_error: float = np.inf) -> Approx:
        y = moments.centred / (variance.sqrt() + Approx.attribute(epsilon, precision))
        error = np.where(flat, ANY_ZERO, np.minimum(y.error, most_error))
        return Approx(y.value, error, y.precision, np.where(flat, variance.overflow, y.overflow))

    def reading(epsilon: float) -> Within:
        # Whatever the mean's error, no element is over sqrt(count) deviations from it.
        y = normalized(moments.variance, epsilon, 2 * math.sqrt(count) if epsilon > 0 else np.inf)
        return y.stored(x.dtype, unstable=tuple(normalized(v, epsilon) for v in moments.unstable))

    # Ruling mvn-epsilon: version 9 has it in the function body, but not in the text.
    return OneOf([reading(epsilon), reading(0.0)] if ctx.version < 13 else [reading(epsilon)])


def row_traits(x: Array, axes: Axes, centred: bool = True) -> Iterator[Fact]:
    """A row is the elements that share their statistics."""
    count = math.prod(x.shape[axis] for axis in axes)
    yield from count_traits("row", count)
    if x.size > count:
        yield Trait("rows", ">", 1)
    if x.size and count > 1 and centred:
        values = x.astype(np.float64)
        if (np.abs(values.mean(axes)) > 8 * values.std(axes)).any():
            yield "mean dwarfs spread"


ROWS: dict[str, Any] = {
    "enabling": several("row", "rows"),
    "implies": [(more("row", "rows"), more("size"))],
}


@traits(
    "LayerNormalization",
    "RMSNormalization",
    **ROWS,
    edge=["bias differs between rows", "scale differs between rows"],
)
def layer_traits(
    step: Step, x: Array, scale: Array, bias: Array | None = None, *, axis: int, **attributes: Any
) -> Iterator[Fact]:
    axes = _trailing_axes(x, axis)
    yield from row_traits(x, axes, centred=step.op == "LayerNormalization")
    if len(axes) > 1:
        yield "several axes"
    if scale.dtype != x.dtype:
        yield "mixed types"
    for name, parameter in (("scale", scale), ("bias", bias)):
        if parameter is not None and parameter.shape != x.shape[axis:]:
            yield Trait(name, "broadcast")
            if math.prod(parameter.shape[: -len(axes)]) != 1:
                yield f"{name} differs between rows"


@traits("InstanceNormalization", "GroupNormalization", **ROWS)
def group_traits(step: Step, x: Array, *_: Array, **attributes: Any) -> Iterator[Fact]:
    grouped = _grouped(x, attributes.get("num_groups") or x.shape[1])
    yield from row_traits(grouped, (2, 3))
    lengths = {"batch": len(x), "channels": x.shape[1], "group": grouped.shape[2]}
    yield from (Trait(name, ">", 1) for name, length in lengths.items() if length > 1)


@traits("MeanVarianceNormalization", replaces=more("axes"), **ROWS)
def mean_variance_traits(step: Step, x: Array, *, axes: list[int], **_: float) -> Iterator[Fact]:
    reduced = _listed_axes(x, axes)
    yield from row_traits(x, reduced)
    if x.size and (x.astype(np.float64).std(reduced) < 0.01).any():
        yield Trait("deviation", "<", 0.01)
    if axes != sorted(axes, key=lambda axis: axis % x.ndim):
        yield "axes unsorted"
    if sorted(reduced) != list(range(x.ndim - len(reduced), x.ndim)):
        yield "inner axis"
