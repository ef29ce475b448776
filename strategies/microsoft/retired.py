"""Experimental operators that ONNX dropped, and onnxruntime keeps in ONNX's domain to opset 9."""

import numpy as np

from opdiff.operators import generator
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.elementwise.operands import operand
from opdiff.strategies.onnx.elementwise.unary import CURVE
from opdiff.strategies.onnx.moving.slicing import slice_
from opdiff.strategies.shapes import SMALL, Shape

_FACTORS = (2, 0.5, -1, 1.7159, 0)
_SIDES = (1, 2, 3, 3, 4, 4, 5, 6, 7, 10)

generator("DynamicSlice")(slice_)


@generator("Affine", "Scale")
def line(d: Draft) -> None:
    for name in sorted(d.schema.attributes):
        d.number(name, *_FACTORS)
    d.output("y", len(d.elements("x")))


@generator("ScaledTanh", "ParametricSoftplus")
def scaled_curve(d: Draft) -> None:
    for name in ("alpha", "beta"):
        d.number(name, 1, *_FACTORS)
    d.output("y", operand(d, "x", spreads=CURVE, points=(-1, 20, -20, 100), percent=20).ndim)


def _images(d: Draft) -> Shape:
    shape = d.shape("x", {4: 1}, simplest_rank=4, usual=lambda axis: _SIDES if axis > 1 else SMALL)
    d.tensor("x", shape)
    d.output("y", 4)
    return shape


@generator("ImageScaler")
def image_scaler(d: Draft) -> None:
    channels = _images(d)[1]
    d.number("scale", 1 / 255, *_FACTORS)
    if channels and not d.choices.flag("no bias", 8):
        d.set("bias", d.values("bias", (channels,), np.dtype(np.float32)).tolist())


@generator("Crop")
def crop(d: Draft) -> None:
    choose, shape = d.choices, _images(d)
    before, after, kept = [], [], []
    for axis in (3, 2):  # the borders have the width first
        spare = max(shape[axis] - (not choose.flag(f"x[{axis}].all cropped", 2)), 0)
        before.append(choose.integer(f"x[{axis}].before", 0, spare, usually=(0, (spare + 1) // 2)))
        after.append(choose.integer(f"x[{axis}].after", 0, spare - before[-1]))
        kept.append(shape[axis] - before[-1] - after[-1])
    if choose.flag("scale given", 45):
        d.set("scale", kept[::-1])
        after = after if choose.flag("far borders given", 30) else [0, 0]
    d.set("border", before + after)
