"""Operators on 8-bit codes: each dequantizes its operands, and most quantize their result."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff.core.dtypes import DTYPES
from opdiff.core.expectation import Expectation, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, require, traits
from opdiff.oracles.bounds import Approx, working_precision
from opdiff.oracles.elementary import sigmoid, softmax
from opdiff.oracles.microsoft.fused import BYTES, FLOAT32, named, padded
from opdiff.oracles.onnx.elementwise.exact import common_shape
from opdiff.oracles.onnx.moving.arguments import one_axis
from opdiff.oracles.onnx.quantization.requantize import centred, quantized
from opdiff.traits import Fact, Trait, contents, count_traits, having, several

_NAMES = "Add Mul Sigmoid LeakyRelu Softmax Where Concat GlobalAveragePool"
ADD, MUL, SIGMOID, LEAKY_RELU, SOFTMAX, WHERE, CONCAT, POOL = ALL = named(
    *(f"QLinear{name}" for name in _NAMES.split())
)
_ROUNDINGS = 6  # in a kernel that folds the scales and zero points into one factor and one term


def coded_input(name: str, mark: str = "?") -> dict[str, tuple[str, ...]]:
    return {name: BYTES, **parameters_of(name, mark)}


def parameters_of(name: str, mark: str = "?") -> dict[str, tuple[str, ...]]:
    return {f"{name}_scale": FLOAT32, f"{name}_zero_point{mark}": BYTES}


for _op in (ADD, MUL):
    declare(
        _op, inputs=coded_input("A") | coded_input("B") | parameters_of("C"), outputs={"C": BYTES}
    )
for _op, _attributes in ((SIGMOID, {}), (LEAKY_RELU, {"alpha": 0.01})):
    declare(
        _op,
        inputs=coded_input("X") | parameters_of("Y"),
        outputs={"Y": BYTES},
        attributes=_attributes,
    )
declare(
    SOFTMAX,
    inputs=coded_input("X") | parameters_of("Y", ""),
    outputs={"Y": BYTES},
    attributes={"axis": -1, "opset": int},
    required=["opset"],
)
declare(
    WHERE,
    inputs={"condition": ("bool",)}
    | coded_input("X", "")
    | coded_input("Y", "")
    | parameters_of("Z", ""),
    outputs={"Z": BYTES},
)
declare(
    CONCAT,
    inputs=parameters_of("Y", "") | {"inputs*": (*BYTES, *FLOAT32)},
    outputs={"Y": BYTES},
    attributes={"axis": int},
    required=["axis"],
)
declare(
    POOL,
    inputs=coded_input("X", "") | parameters_of("Y", ""),
    outputs={"Y": BYTES},
    attributes={"channels_last": 0},
)


def _number(ctx: Context, scale: Array) -> Approx:
    require(scale.size == 1, "a scale or zero point must be a scalar")
    return Approx.of(scale.reshape(()), working_precision(ctx.profile, DTYPES["float32"]))


def real(ctx: Context, x: Array, scale: Array, zero: Array | None) -> Approx:
    """Its error allows for x * scale - zero * scale."""
    require(zero is None or (zero.size, zero.dtype) == (1, x.dtype), "a zero point does not fit")
    step, shift = _number(ctx, scale), None if zero is None else zero.reshape(())
    value = step.constant(centred(x, shift)) * step
    error = value.error + _ROUNDINGS * 2 * 255 * step.size * step.precision.unit
    return Approx(value.value, error, value.precision, value.overflow)


def coded(ctx: Context, y: Approx, scale: Array, zero: Array | None, like: Array) -> Within:
    """Ruling fused-quantization: the next code is imprecise."""
    require(zero is None or zero.size == 1, "a zero point must be a scalar")
    steps = y / _number(ctx, scale)
    # The zero point may be added before rounding.
    error = steps.error + (_ROUNDINGS * steps.size + 512) * steps.precision.unit
    steps = Approx(steps.value, error, steps.precision).unknown_where(steps.overflow)
    point = np.zeros((), like.dtype) if zero is None else zero.reshape(())
    return replace(quantized(steps, point), loose=np.ones(steps.shape))


@oracle(ADD, MUL, newest=1)
def binary(ctx: Context, *inputs: Any) -> Within:
    common_shape(inputs[0], inputs[3])
    a, b = real(ctx, *inputs[:3]), real(ctx, *inputs[3:6])
    return coded(
        ctx, a + b if ctx.op == ADD else a * b, inputs[6], padded(inputs, 8)[-1], inputs[0]
    )


@oracle(SIGMOID, LEAKY_RELU, SOFTMAX, POOL, newest=1)
def unary(ctx: Context, *inputs: Any, **given: Any) -> Within:
    x = real(ctx, *inputs[:3])
    if ctx.op == SIGMOID:
        y = sigmoid(x)
    elif ctx.op == LEAKY_RELU:
        y = (Approx.attribute(given["alpha"], x.precision) * x).where(x.value < 0, x)
    elif ctx.op == SOFTMAX:
        rows = x.moved(lambda array: _as_rows(array, **given))
        y = softmax(rows, 1).moved(lambda array: array.reshape(x.shape))
    else:
        require(len(x.shape) >= 3, "needs a batch, channels and cells")
        axes = tuple(np.arange(2, len(x.shape)) - bool(given["channels_last"]))
        count = math.prod(x.shape[axis] for axis in axes)
        y = x.mean(lambda array: array.sum(axes, keepdims=True), count, count)
    return coded(ctx, y, inputs[3], padded(inputs, 5)[-1], inputs[0])


def _as_rows(x: Array, axis: int, opset: int) -> Array:
    start = one_axis(axis, x.ndim)
    end = start + 1 if opset >= 13 else x.ndim
    return x.reshape([math.prod(s) for s in (x.shape[:start], x.shape[start:end], x.shape[end:])])


@oracle(WHERE, newest=1)
def where(ctx: Context, condition: Array, *inputs: Any) -> Within:
    common_shape(condition, inputs[0], inputs[3])
    y = real(ctx, *inputs[:3]).where(condition, real(ctx, *inputs[3:6]))
    return coded(ctx, y, inputs[6], inputs[7], inputs[0])


@oracle(CONCAT, newest=1)
def concat(ctx: Context, scale: Array, zero: Array, *inputs: Array, axis: int) -> Expectation:
    require(inputs and len(inputs) % 3 == 0, "each input needs a scale and a zero point")
    require(all(x.dtype == zero.dtype for x in inputs[::3]), "the inputs must have Y's type")
    require(all(x.dtype == scale.dtype for x in inputs[1::3]), "a scale must be a float")
    along = one_axis(axis, inputs[0].ndim)
    outlines = {
        (x.ndim, *np.delete(x.shape, along % max(x.ndim, 1))) for x in inputs[::3] if x.ndim
    }
    require(len(outlines) == 1 and all(x.ndim for x in inputs[::3]), "the shapes differ")
    parts = (real(ctx, *inputs[at : at + 3]) for at in range(0, len(inputs), 3))
    return coded(ctx, Approx.joined(lambda *a: np.concatenate(a, along), *parts), scale, zero, zero)


PARAMETERS = [
    having("fractions", "magnitude<0.01"),
    contents(*(f"{x}_{part}" for x in "ABCXYZaby" for part in ("scale", "zero_point"))),
]


@traits(*ALL, replaces=PARAMETERS, enabling=several("row"))
def quantized_traits(step: Step, *inputs: Any, **given: Any) -> Iterator[Fact]:
    for formal, value in zip(step.schema.inputs, inputs, strict=False):
        if formal.name.endswith("zero_point") and value is not None and value.any():
            yield Trait(formal.name, "not 0")
    if step.op == SOFTMAX:
        yield from count_traits("row", _as_rows(inputs[0], **given).shape[1])
        usual = inputs[3].item() == 2**-8 and inputs[4].item() == np.iinfo(inputs[4].dtype).min
        yield from [] if usual else ["not quantized from 0 to 1"]
