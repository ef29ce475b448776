"""Convolutions: each gathers the cells under its kernel, then multiplies by the weights."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from opdiff.core.expectation import OneOf, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import ANY_ZERO, Approx, Precision, working_precision
from opdiff.oracles.elementary import sigmoid
from opdiff.oracles.onnx.windows.layout import (
    ODD_WINDOWS,
    Axis,
    Layout,
    Layouts,
    cell_numbers,
    picked,
    window_layouts,
    window_traits,
)
from opdiff.traits import Fact, Pairs, Trait, count_traits, several

IMPLIES: Pairs = [
    ("kernel longer than input", several("kernel_shape")),
    ("negative SAME padding", several("size", "strides")),
    ("depthwise", several("group")),
    (["depthwise", *several("group")], several("channels", "filters", "size")),
]


def kernel_of(x: Array, w: Array, group: int, kernel_shape: list[int] | None) -> list[int]:
    require(x.ndim >= 3, "the input needs a batch, a channel and a spatial axis")
    require(w.ndim == x.ndim, "the input and the weights differ in rank")
    require(kernel_shape in (None, list(w.shape[2:])), "kernel_shape is not that of the weights")
    require(group > 0 and w.shape[0] % group == 0, f"the weights do not split into {group} groups")
    return list(w.shape[2:])


def conv_layouts(
    x: Array, w: Array, *, group: int, kernel_shape: list[int] | None = None, **geometry: Any
) -> Layouts:
    kernel = kernel_of(x, w, group, kernel_shape)
    require(x.shape[1] == w.shape[1] * group, "the weights do not fit the input's channels")
    return window_layouts(x.shape[2:], None, kernel_shape=kernel, **geometry)


def grouped(columns: Array, group: int) -> Array:
    """[N, C, cells, *windows] as one matrix for each group: [N, group, terms, windows]."""
    n, channels, cells, *counts = columns.shape
    return columns.reshape(n, group, channels // group * cells, math.prod(counts))


def filters(w: Array, group: int) -> Array:
    """[M, ...] as one matrix for each group: [group, M / group, terms]."""
    return w.reshape(group, len(w) // group, math.prod(w.shape[1:]))


def weighted(columns: Approx, w: Array, b: Array | None, group: int) -> Approx:
    """The output, from the cells under the kernel as [N, C, cells, *windows]."""
    shape = (columns.shape[0], len(w), *columns.shape[3:])
    columns, weights = columns.moved(partial(grouped, group=group)), filters(w, group)
    if b is not None:
        # One more term of the sum, since it may be added first as well as last.
        require(b.shape == w.shape[:1], f"the bias must have shape [{len(w)}]")
        ones = columns.constant(np.ones((shape[0], group, 1, columns.shape[3])))
        columns = Approx.joined(lambda *rows: np.concatenate(rows, 2), columns, ones)
        weights = np.concatenate([weights, filters(b, group)], 2)
    return (Approx.of(weights, columns.precision) @ columns).moved(lambda y: y.reshape(shape))


def convolved(
    x: Array, w: Array, b: Array | None, group: int, numbers: Array, precision: Precision
) -> Approx:
    # Ruling infinite-weight: padding may be multiplied or skipped, so it is only nearly zero.
    error = 0.0 if np.isfinite(w).all() else np.where(numbers < 0, ANY_ZERO, 0)
    return weighted(Approx(picked(x.astype(np.float64), numbers), error, precision), w, b, group)


@oracle("Conv", newest=22)
def conv(ctx: Context, x: Array, w: Array, b: Array | None = None, **attributes: Any) -> OneOf:
    precision = working_precision(ctx.profile, x.dtype)

    def output(layout: Layout) -> Within:
        y = convolved(x, w, b, attributes["group"], cell_numbers(layout), precision)
        return y.stored(x.dtype)

    return conv_layouts(x, w, **attributes).expect(output)


@oracle("CausalConvWithState", newest=29)
def causal_conv_with_state(
    ctx: Context,
    x: Array,
    w: Array,
    b: Array | None = None,
    past: Array | None = None,
    *,
    activation: str,
    dilation: int = 1,
) -> tuple[Within, Array]:
    require(x.ndim == w.ndim == 3, "the input and the weights must have rank 3")
    (batch, channels, length), kernel = x.shape, w.shape[2]
    require(w.shape[:2] == (channels, 1), "the weights must have shape [channels, 1, k]")
    require(min(kernel, dilation) > 0, "the kernel or the dilation is below 1")
    require(activation in ("none", "silu", "swish"), f"unknown activation {activation!r}")
    state = (batch, channels, (kernel - 1) * dilation)
    require(past is None or past.shape == state, f"past_state must have shape {list(state)}")
    joined = np.concatenate([np.zeros(state, x.dtype) if past is None else past, x], 2)

    seen, padding = (x, state[2]) if past is None else (joined, 0)
    numbers = cell_numbers((Axis(seen.shape[2], kernel, 1, dilation, padding, count=length),))
    precision = working_precision(ctx.profile, x.dtype)
    z = convolved(seen, w[:, :channels], b, channels or 1, numbers, precision)
    if activation != "none":
        z = z.rounded_to(x.dtype)  # as the function body has it
        z = z * sigmoid(z)
    return z.stored(x.dtype), joined[:, :, length:]


def filter_traits(x: Array, w: Array, group: int, filters: int) -> Iterator[Fact]:
    yield from [Trait("batch", ">", 1)] if len(x) > 1 else []
    yield from count_traits("channels", x.shape[1])
    yield from count_traits("filters", filters)
    yield from (Trait("kernel_shape", ">", n) for n in (1, 2) if max(w.shape[2:]) > n)
    if 1 < group == x.shape[1]:
        yield "depthwise"


@traits("Conv", implies=IMPLIES, enabling=several("filters"), edge=ODD_WINDOWS)
def conv_traits(step: Step, x: Array, w: Array, *_: Any, **attributes: Any) -> Iterator[Fact]:
    yield from filter_traits(x, w, attributes["group"], len(w))
    layout = conv_layouts(x, w, **attributes).accepted[0]
    yield from window_traits(layout, attributes.get("auto_pad", ""))


@traits("CausalConvWithState", implies=IMPLIES)
def causal_traits(step: Step, x: Array, w: Array, *_: Any, **attributes: Any) -> Iterator[Fact]:
    yield from filter_traits(x, w, 1, 1)
    yield from count_traits("length", x.shape[2])
    if x.shape[2] < (w.shape[2] - 1) * attributes.get("dilation", 1):
        yield "input shorter than the state"
