"""Quantizing and dequantizing."""

import numpy as np

from opdiff.core.choice import Role
from opdiff.core.dtypes import DTYPES, DType, float_info, integer_range, is_integer, onnx_code
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.oracles.onnx.elementwise.cast import E8M0
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft, dtype_odds
from opdiff.strategies.onnx.elementwise.cast import turning_points
from opdiff.strategies.onnx.quantization.requantize import codes, scale, zero_point
from opdiff.strategies.shapes import Shape

_BLOCKS = odds({1: 3, 2: 8, 3: 6, 4: 4, 5: 2, 8: 2, 16: 3, 32: 3, 128: 1})
_MAGNITUDES = {1.0: 10, 2.0**-6: 6, 16.0: 2, 2.0**-13: 1, 2.0**-30: 1}


def _granularity(d: Draft, shape: Shape) -> Shape:
    """Sets the attributes that say which elements share a scale, and returns the scales' shape."""
    styles = {"tensor": 4}
    if shape and d.has("axis"):
        styles |= {"axis": 4} | ({"blocks": 4} if d.has("block_size") else {})
    style = d.choices.pick("granularity", styles)
    if style != "blocks" and d.has("block_size"):
        d.set("block_size", 0)
    if "axis" not in styles or (style == "tensor" and not d.choices.flag("idle axis", 15)):
        return ()
    axis = d.axis("axis", len(shape), simplest=min(len(shape) - 1, 1))
    d.set("axis", axis)
    if style != "blocks":
        return (shape[axis],) * (style == "axis")
    block = d.choices.integer("block_size", 1, 256, _BLOCKS, role=Role.NUMBER)
    d.set("block_size", block)
    blocks = list(shape)
    blocks[axis] = -(-shape[axis] // block)
    return tuple(blocks)


def _scales(d: Draft, name: str, shape: Shape, dtype: DType) -> Array:
    """Mostly as a quantizer would make them, but the formula holds for any."""
    if d.choices.flag(f"{name} free", 8):
        return d.tensor(name, shape, dtype)
    return scale(d, name, shape, dtype, d.choices.pick(f"{name} magnitude", _MAGNITUDES))


def _around_steps(d: Draft, shape: Shape, dtype: DType) -> Array:
    """Quotients that cover a quantized type's range and a little more, with many ties."""
    if is_integer(dtype):
        low, high = integer_range(dtype)
        quarters = d.rng().integers(4 * (low - high) - 8, 4 * (high - low) + 8, shape) // 2
        return np.asarray(quarters / 4)
    points = turning_points(dtype)
    rng, most = d.rng(), np.log2(float(float_info(dtype).max))
    spread = rng.standard_normal(shape) * 2 ** rng.uniform(-most, most, shape)
    return np.where(rng.random(shape) < 0.5, rng.choice(points[~np.isnan(points)], shape), spread)


@generator("QuantizeLinear")
def quantize_linear(d: Draft) -> None:
    names = dtype_odds(d.schema.outputs[0].dtypes)
    target = DTYPES[
        d.choices.pick("y dtype", {"uint8": 0} | {n: 2 + 3 * ("int" in n) for n in names})
    ]
    real = DTYPES["float32"] if d.version < 19 else d.dtype
    if d.version >= 23:
        real = d.other_dtype("y_scale", 1, percent=15)
    shape = d.shape("x")
    each = _granularity(d, shape)
    d.option("saturate", {1: 9 if is_integer(target) else 1, 0: 1})
    d.option(
        "precision", {0: 20} | {onnx_code(DTYPES[n]): 1 for n in ("float32", "float16", "bfloat16")}
    )

    if d.choices.flag("x covers the range", 45):
        # Exact multiples of the scale, if that is one of the powers of two.
        steps = _around_steps(d, shape, target) * d.choices.pick("y_scale magnitude", _MAGNITUDES)
        d.fixed("x", np.nan_to_num(steps) if is_integer(d.dtype) else steps, d.dtype)
        scale(d, "y_scale", each, real, d.choices.made["y_scale magnitude"].value)
    else:
        d.tensor("x", shape)
        _scales(d, "y_scale", each, real)

    implied = target == np.uint8
    given = not (implied or d.has("output_dtype")) or not d.choices.flag("no y_zero_point", 35)
    if given:
        zero_point(d, "y_zero_point", each, target)
    if d.has("output_dtype"):
        named = not (given or implied) or d.choices.flag("output_dtype named", 25)
        d.set("output_dtype", onnx_code(target) * named)
    d.output("y", len(shape), target)


@generator("DequantizeLinear")
def dequantize_linear(d: Draft) -> None:
    real = result = DTYPES["float32"]
    if d.choices.flag("x_scale of any type", 65):
        real = result = d.any_dtype("x_scale", d.schema.inputs[1].dtypes)
    if d.has("output_dtype"):
        named = real == E8M0 or d.choices.flag("output_dtype named", 30)
        result = d.any_dtype("y", d.schema.outputs[0].dtypes) if named else real
        d.set("output_dtype", onnx_code(result) * named)
    if d.choices.flag("every value", 8):
        shape = d.elements("x", sweep_percent=100)
    else:
        shape = codes(d, "x", d.shape("x"), d.dtype).shape
    each = _granularity(d, shape)
    _scales(d, "x_scale", each, real)
    if d.given("x_zero_point", 65):
        if d.dtype == np.int32:
            d.fixed("x_zero_point", np.zeros(each, d.dtype))
        else:
            zero_point(d, "x_zero_point", each, d.dtype)
    d.output("y", len(shape), result)


@generator("DynamicQuantizeLinear")
def dynamic_quantize_linear(d: Draft) -> None:
    shape = d.shape("x")
    if d.choices.flag("x spans 255", 20):
        # The scale is then 1, and every half is a tie.
        halves = np.asarray(d.rng().integers(0, 511, shape))
        halves.flat[:1], halves.flat[1:2] = 0, 510
        d.fixed("x", (halves - d.choices.integer("halves below 0", 0, 510)) / 2, d.dtype)
    elif d.choices.flag("x anywhere", 15):
        d.tensor("x", shape)
    else:
        d.tensor("x", shape, adjust=lambda x: np.clip(np.nan_to_num(x), -1e38, 1e38))
    d.output("y", len(shape), DTYPES["uint8"])
    d.output("y_scale", 0)
    d.output("y_zero_point", 0, DTYPES["uint8"])
