"""Experimental operators that ONNX dropped, and onnxruntime keeps in ONNX's domain to opset 9."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opdiff.core.expectation import Expectation, Unspecified, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, require, traits
from opdiff.oracles.bounds import Approx, is_ordinary
from opdiff.oracles.elementary import softplus, tanh
from opdiff.oracles.microsoft.fused import ANY_TYPE, INDICES, REALS, operand
from opdiff.oracles.onnx.elementwise.unary import function_traits
from opdiff.oracles.onnx.moving import slicing
from opdiff.traits import Fact, Facts, Trait, holding

_LAST_OPSET = 9
_FACTORS = {"alpha": float, "beta": float}
_UNARY: dict[str, tuple[str, str, dict[str, Any]]] = {
    "Affine": ("X", "Y", {"alpha": 1.0, "beta": 0.0}),
    "Scale": ("input", "output", {"scale": 1.0}),
    "ScaledTanh": ("input", "output", _FACTORS),
    "ParametricSoftplus": ("X", "Y", _FACTORS),
    "ImageScaler": ("input", "output", {"scale": 1.0, "bias": list[float]}),
    "Crop": ("input", "output", {"border": list[int], "scale": list[int]}),
}

for _op, (_x, _y, _attributes) in _UNARY.items():
    declare(
        _op,
        inputs={_x: REALS},
        outputs={_y: REALS},
        attributes=_attributes,
        required=["border"] * (_op == "Crop"),
        last_opset=_LAST_OPSET,
    )
declare(
    "DynamicSlice",
    inputs={"data": ANY_TYPE} | dict.fromkeys(("starts", "ends", "axes?"), INDICES),
    outputs={"output": ANY_TYPE},
    last_opset=_LAST_OPSET,
)
oracle("DynamicSlice", newest=1)(slicing.slice_)
traits("DynamicSlice", like="Slice")(slicing.slice_traits)
traits("ScaledTanh", "ParametricSoftplus")(function_traits)


def _times(x: Approx, factor: float, like: Array) -> Approx:
    return x * x.constant(factor).rounded_to(like.dtype)


def _line(ctx: Context, x: Array, slope: float, shift: Any) -> Within:
    product = _times(operand(ctx, x), slope, x).rounded_to(x.dtype)
    return (product + product.constant(shift).rounded_to(x.dtype)).stored(x.dtype)


@oracle("Affine", newest=1)
def affine(ctx: Context, x: Array, *, alpha: float, beta: float) -> Within:
    return _line(ctx, x, alpha, beta)


@oracle("Scale", newest=1)
def scale_(ctx: Context, x: Array, *, scale: float) -> Within:
    return _times(operand(ctx, x), scale, x).in_one_step().stored(x.dtype)


@oracle("ImageScaler", newest=1)
def image_scaler(ctx: Context, x: Array, *, scale: float, bias: Any = None) -> Within:
    require(x.ndim == 4, "the input must have rank 4")
    require(bias is None or len(bias) == x.shape[1], "needs a bias for each channel")
    return _line(ctx, x, scale, 0 if bias is None else np.reshape(bias, (-1, 1, 1)))


@oracle("ScaledTanh", "ParametricSoftplus", newest=1)
def scaled_curve(ctx: Context, x: Array, **given: float) -> Expectation:
    if len(given) < len(_FACTORS):
        return Unspecified("alpha and beta have no defaults")
    inner = _times(operand(ctx, x), given["beta"], x).rounded_to(x.dtype)
    if ctx.op == "ScaledTanh":  # whose formula is in the text of RNN
        return (
            _times(tanh(inner).rounded_to(x.dtype), given["alpha"], x).in_one_step().stored(x.dtype)
        )
    curve = softplus(inner).rounded_to(x.dtype)
    y = _times(curve, given["alpha"], x)
    # The text's own formula takes the power first.
    y.overflow = np.isfinite(x) & (curve.value > math.log(y.precision.largest))
    return y.stored(x.dtype, excused=not is_ordinary(x))


@oracle("Crop", newest=1)
def crop(ctx: Context, x: Array, *, border: Sequence[int], scale: Any = None) -> Array:
    require(x.ndim == 4, "the input must have rank 4")
    require(len(border) == 4 and min(border) >= 0, "needs four borders, none of them negative")
    (left, top, right, bottom), (height, width) = border, x.shape[2:]
    require(scale is None or len(scale) == 2, "scale must be a height and a width")
    rows, columns = scale or (height - top - bottom, width - left - right)
    require(0 <= rows <= height - top and 0 <= columns <= width - left, "the crop does not fit")
    return x[:, :, top : top + rows, left : left + columns]


@traits("ImageScaler")
def image_scaler_traits(step: Step, x: Array, **given: Any) -> list[Trait]:
    return [] if "bias" in given else [Trait("bias", "omitted")]


@traits("Crop")
def crop_traits(
    step: Step, x: Array, *, border: Sequence[int], scale: Any = None
) -> Iterator[Fact]:
    left, top, right, bottom = border
    is_all_border = top + bottom >= x.shape[2] or left + right >= x.shape[3]
    facts: Facts = {Trait("output", "empty"): 0 in scale if scale else is_all_border}
    yield from holding(facts)
