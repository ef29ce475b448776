"""ConvInteger and QLinearConv."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opdiff.core.expectation import OneOf, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import exactly
from opdiff.oracles.onnx.quantization.requantize import accumulated, centred, requantized
from opdiff.oracles.onnx.quantization.saturation import saturation_traits
from opdiff.oracles.onnx.windows.convolution import (
    IMPLIES,
    conv_layouts,
    conv_traits,
    filters,
    grouped,
)
from opdiff.oracles.onnx.windows.layout import ODD_WINDOWS, Layout, cell_numbers, picked
from opdiff.traits import Fact, Trait, about, contents, several, that


def _per_tensor(name: str, parameter: Array) -> Array:
    require(parameter.size == 1, f"{name} must be a scalar")
    return parameter.reshape(())


def _per_filter(name: str, parameter: Array, w: Array, axes_after: int) -> Array:
    require(parameter.shape in ((), (1,), w.shape[:1]), f"{name} must be a scalar or of length M")
    return parameter.reshape(parameter.size, *[1] * axes_after)


def _from_sums(
    x: Array,
    w: Array,
    x_zero: Array | None,
    w_zero: Array | None,
    attributes: dict[str, Any],
    output: Callable[[Array], Within],
) -> OneOf:
    layouts, group = conv_layouts(x, w, **attributes), attributes["group"]
    x = centred(x, x_zero if x_zero is None else _per_tensor("x_zero_point", x_zero))
    w = centred(w, w_zero if w_zero is None else _per_filter("w_zero_point", w_zero, w, w.ndim - 1))

    def result(layout: Layout) -> Within:
        # Padding is the real number zero, which is the zero point before that is taken off.
        columns = picked(x, cell_numbers(layout))
        sums = filters(w, group) @ grouped(columns, group)
        return output(sums.reshape(len(x), len(w), *columns.shape[3:]))

    return layouts.expect(result)


@oracle("ConvInteger", newest=10)
def conv_integer(
    ctx: Context,
    x: Array,
    w: Array,
    x_zero: Array | None = None,
    w_zero: Array | None = None,
    **attributes: Any,
) -> OneOf:
    def output(sums: Array) -> Within:
        y = accumulated(sums)
        return y if isinstance(y, Within) else exactly(np.asarray(y))

    return _from_sums(x, w, x_zero, w_zero, attributes, output)


@oracle("QLinearConv", newest=10)
def qlinear_conv(ctx: Context, *inputs: Array, **attributes: Any) -> OneOf:
    require(len(inputs) >= 8, "needs a scale and a zero point for each of x, w and y")
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = inputs[:8]
    b = inputs[8] if len(inputs) > 8 else None
    require(b is None or b.shape == w.shape[:1], "the bias must have length M")

    def output(sums: Array) -> Within:
        return requantized(
            ctx,
            sums if b is None else sums + _per_filter("B", b, w, w.ndim - 2),
            _per_tensor("x_scale", x_scale),
            _per_filter("w_scale", w_scale, w, w.ndim - 2),
            _per_tensor("y_scale", y_scale),
            _per_tensor("y_zero_point", y_zero),
        )

    return _from_sums(x, w, x_zero, w_zero, attributes, output)


@traits(
    "ConvInteger",
    "QLinearConv",
    implies=IMPLIES,
    enabling=several("filters"),
    replaces=[
        contents(*(f"{x}_{part}" for x in "xwy" for part in ("scale", "zero_point"))),
        about("x_zero_point dtype", "w_zero_point dtype"),
        that("empty", "w_scale", "w_zero_point"),
    ],
    edge=ODD_WINDOWS,
)
def quantized_conv_traits(step: Step, *inputs: Any, **attributes: Any) -> Iterator[Fact]:
    slots = (0, 1, 2, 3) if step.op == "ConvInteger" else (0, 3, 2, 5, 7)
    x, w, *zeros = (inputs[slot] if slot < len(inputs) else None for slot in slots)
    assert x is not None
    assert w is not None
    yield from conv_traits(step, x, w, **attributes)
    for name, zero in zip("xwy", zeros, strict=False):
        yield from [Trait(f"{name}_zero_point", "not 0")] if zero is not None and zero.any() else []
    if zeros[1] is not None and zeros[1].size != 1:
        yield "quantized per channel"
    if w.size > len(w):
        padded = np.append(x, x[:0] if zeros[0] is None else zeros[0])
        yield from saturation_traits(*((padded, w) if w.dtype == np.int8 else (w, padded)))
