"""Convolutions."""

import math
from dataclasses import replace

import numpy as np

from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.oracles.onnx.windows.layout import SAME, Axis
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.windows.layout import (
    AUTO_PADS,
    Leaning,
    image,
    lean,
    set_windows,
    sliding,
    spreading,
)
from opdiff.strategies.shapes import MOST_ELEMENTS, Shape

_RANKS = {3: 24, 4: 58, 5: 15, 6: 2, 7: 1}
_MOST_INPUT = 1 << 14
_MOST_CELLS = 1 << 17  # under all of the windows
_MOST_PRODUCTS = 1 << 22
_MULTIPLIERS = odds({1: 7, 2: 2, 3: 1})


def _divisor(d: Draft, name: str, channels: int) -> int:
    """Sets a number of groups: often one for each channel."""
    most = channels or 3
    divisors = [n for n in range(2, min(most, 64) + 1) if channels % n == 0]
    # Two groups leave the most channels in each, and so whole blocks of them.
    kind = d.choices.bias({"one": 10, "each": 5, "two": 2, "any": 3})
    likely = {"one": [1], "each": [most], "two": [2], "any": divisors}[kind]
    group = math.gcd(channels, d.choices.integer(name, 1, most, likely))
    d.set(name, group)
    return group


def _filters(
    d: Draft, shape: Shape, leaning: Leaning, axes: list[Axis], outputs: int
) -> tuple[int, int, list[int]]:
    """The number of groups, the filters in each, and the kernel. `outputs` is for one filter."""
    kernel, channels = [axis.kernel for axis in axes], shape[1]
    if d.choices.flag("kernel_shape given", 50):
        d.set("kernel_shape", kernel)
    group = _divisor(d, "group", channels)
    weights, outputs = max(channels, 1) * math.prod(kernel), max(shape[0] * outputs, 1)
    most = min(
        d.room_beside(max(weights, outputs * group)),
        d.room_beside(weights, outputs, limit=_MOST_PRODUCTS),
    )
    usual = _MULTIPLIERS if 1 < group == channels else leaning.channels
    return group, d.length("filters", most, usual, empty_percent=1), kernel


def convolution_shapes(
    d: Draft, ranks: dict[int, int] = _RANKS, smaller: int = 1, simplest_rank: int = 3
) -> tuple[Shape, Shape, list[Axis]]:
    """Sets the attributes that Conv has, and gives the shapes of the input and the weights."""
    leaning = lean(d)
    shape = image(d, leaning, ranks, _MOST_INPUT // smaller, simplest_rank=simplest_rank)
    auto_pad = d.option("auto_pad", AUTO_PADS)
    if auto_pad in SAME and d.choices.sometimes(65):  # many runtimes decline the two together
        leaning = replace(leaning, dilations=(1,))
    axes = sliding(d, shape, leaning, auto_pad, _MOST_CELLS // smaller)
    set_windows(d, axes, pads=auto_pad == "NOTSET")
    group, each, kernel = _filters(d, shape, leaning, axes, math.prod(a.count for a in axes))
    return shape, (group * each, shape[1] // group, *kernel), axes


@generator("Conv")
def conv(d: Draft) -> None:
    shape, weights, _ = convolution_shapes(d)
    d.tensor("x", shape)
    d.tensor("w", weights)
    if d.given("b"):
        d.tensor("b", weights[:1])
    d.output("y", len(shape))


@generator("ConvTranspose")
def conv_transpose(d: Draft) -> None:
    leaning, choose = lean(d), d.choices
    shape = image(d, leaning, _RANKS, _MOST_INPUT // 2, may_be_empty=lambda axis: axis < 2)
    auto_pad = d.option("auto_pad", AUTO_PADS)
    axes = spreading(d, shape, leaning, _MOST_CELLS, pads=auto_pad == "NOTSET")
    set_windows(d, axes, pads=auto_pad == "NOTSET")

    padded, past_stride = choose.sometimes(45), choose.sometimes(15)
    extras, sizes = [], []
    for i, axis in enumerate(axes, start=2):
        usually = (0, (max(axis.stride, axis.dilation * past_stride) - 1) * padded)
        most = max(axis.stride, axis.dilation) - 1
        extras.append(choose.integer(f"x[{i}].output_padding", 0, most, usually=usually))
        sizes.append(axis.count * axis.stride if auto_pad in SAME else axis.size + extras[-1])
    d.set("output_padding", extras, default=[0] * len(axes))
    if d.has("output_shape") and choose.flag("output_shape given", 25):
        grows = choose.sometimes(35)
        for i, (axis, extra) in enumerate(zip(axes, extras, strict=True), start=2):
            uncut = axis.before + axis.size + axis.after + extra
            # ONNX's checker fails an output_shape below the input's.
            cut = choose.integer(f"x[{i}].cut", 0, uncut - axis.count, usually=(0, 5 * (not grows)))
            room = (axis.stride - 1 - extra + choose.sometimes(4)) * grows
            added = choose.integer(f"x[{i}].added", 0, axis.stride, usually=(0, max(room, 0)))
            sizes[i - 2] = uncut - cut + added
        d.set("output_shape", sizes)

    group, each, kernel = _filters(d, shape, leaning, axes, math.prod(sizes))
    d.tensor("x", shape)
    d.tensor("w", (shape[1], each, *kernel))
    if d.given("b"):
        d.tensor("b", (group * each,))
    d.output("y", len(shape))


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, np.ones_like(values))


@generator("DeformConv")
def deform_conv(d: Draft) -> None:
    shape, weights, axes = convolution_shapes(d, {3: 4, 4: 91, 5: 5}, smaller=16, simplest_rank=4)
    cells = _divisor(d, "offset_group", shape[1]) * math.prod(weights[2:])
    counts = [axis.count for axis in axes]
    # An infinity that is blended, or meets a sample outside, leaves little to judge.
    tame = None if d.choices.flag("NaN and infinity kept", 40) else _finite
    d.tensor("x", shape, adjust=tame)
    d.tensor("w", weights, adjust=tame)
    # Free values would take most samples far outside the image.
    near = {"quarters": 4, "whole": 2, "any": 3, "zero": 1, "far": 2}
    moves = d.choices.pick("offsets", near)

    def nearby(values: Array) -> Array:
        values = _finite(values).astype(np.float64)
        if moves == "any":
            return np.fmod(values, 2.5)
        step = {"quarters": 0.25, "whole": 1, "zero": 0}[moves]
        return np.asarray(((np.round(values) + 3) % 7 - 3) * step)

    offsets = (shape[0], cells * len(axes), *counts)
    d.tensor("offset", offsets, adjust=None if moves == "far" else nearby)
    if d.given("b"):
        d.tensor("b", weights[:1])
    if d.given("mask"):
        d.tensor("mask", (shape[0], cells, *counts))
    d.output("y", len(shape))


@generator("CausalConvWithState")
def causal_conv_with_state(d: Draft) -> None:
    leaning, choose = lean(d), d.choices
    batch, channels, length = image(d, leaning, {3: 1}, _MOST_INPUT)
    most = max(MOST_ELEMENTS // (max(batch, 1) * max(channels, 1) * max(length, 1)), 1)
    kernel = choose.integer("kernel", 1, min(most, 33), odds({1: 3, 2: 5, 3: 5, 4: 8, 5: 2, 9: 1}))
    dilation = 1
    if d.has("dilation"):
        dilation = choose.integer("dilation", 1, min(most // kernel, 8), leaning.dilations)
        d.set("dilation", dilation)
    d.option("activation", {"none": 3, "silu": 2, "swish": 1})
    d.tensor("x", (batch, channels, length))
    d.tensor("w", (channels, 1, kernel))
    if d.given("b"):
        d.tensor("b", (channels,))
    if d.given("past", 65):
        d.tensor("past", (batch, channels, (kernel - 1) * dilation))
    d.output("y", 3)
    d.output("present", 3)
