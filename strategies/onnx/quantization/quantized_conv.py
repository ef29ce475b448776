"""ConvInteger and QLinearConv."""

import math

import numpy as np

from opdiff.core.dtypes import DTYPES, DType
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.quantization.requantize import (
    codes,
    output_scale,
    scale,
    typical_sum,
    zero_point,
)
from opdiff.strategies.onnx.windows.convolution import convolution_shapes
from opdiff.strategies.shapes import Shape


def _weights_dtype(d: Draft, signed_percent: int) -> DType:
    """Quantizers make signed weights for either input, and seldom unsigned ones for signed."""
    other, percent = ("uint8", 8) if d.dtype == np.int8 else ("int8", signed_percent)
    return DTYPES[other] if d.choices.flag("w of the other type", percent) else d.dtype


def _one(d: Draft, name: str) -> Shape:
    return (1,) * d.choices.flag(f"{name} of one element", 15)


def _weights_zero_point(d: Draft, shape: Shape, dtype: DType) -> Array:
    """Symmetric weights have kernels of their own, and are the usual ones for each channel."""
    if not d.choices.flag("symmetric", 75 if math.prod(shape) > 1 else 25):
        return zero_point(d, "w_zero_point", shape, dtype)
    middle = np.full(shape, 128 * (dtype == np.uint8), dtype)
    d.fixed("w_zero_point", middle)
    return middle


@generator("ConvInteger")
def conv_integer(d: Draft) -> None:
    shape, weights, _ = convolution_shapes(d)
    w_dtype = _weights_dtype(d, 25)
    codes(d, "x", shape, d.dtype)
    codes(d, "w", weights, w_dtype)
    if d.given("x_zero_point", 70):
        zero_point(d, "x_zero_point", _one(d, "x_zero_point"), d.dtype)
    if d.given("w_zero_point", 60):
        each = weights[:1] if d.choices.flag("per channel", 10) else _one(d, "w_zero_point")
        zero_point(d, "w_zero_point", each, w_dtype)
    d.output("y", len(shape), DTYPES["int32"])


@generator("QLinearConv")
def qlinear_conv(d: Draft) -> None:
    shape, weights, _ = convolution_shapes(d)
    real, w_dtype, one = DTYPES["float32"], _weights_dtype(d, 50), _one(d, "x_scale")
    y_dtype = d.other_dtype("y", 7, percent=2)
    x = (
        codes(d, "x", shape, d.dtype),
        scale(d, "x_scale", one, real, d.choices.pick("x_scale about", {1: 1, 2**-6: 1})),
        zero_point(d, "x_zero_point", one, d.dtype),
    )
    each = weights[:1] if d.choices.flag("per channel", 40) else _one(d, "w_scale")
    w = (
        codes(d, "w", weights, w_dtype),
        scale(d, "w_scale", each, real, d.choices.pick("w_scale about", {1: 1, 2**-6: 1})),
        _weights_zero_point(d, each, w_dtype),
    )
    one = _one(d, "y_scale")
    output_scale(d, "y_scale", real, typical_sum(math.prod(weights[1:]), x, w), one)
    zero_point(d, "y_zero_point", one, y_dtype)
    if d.given("b"):
        # One of any size would saturate every output.
        modest = not d.choices.flag("b of any size", 15)
        d.tensor("b", weights[:1], DTYPES["int32"], adjust=_modest if modest else None)
    d.output("y", len(shape), y_dtype)


def _modest(bias: Array) -> Array:
    return np.asarray(np.fmod(bias, 1009))
