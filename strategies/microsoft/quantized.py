"""Operators on 8-bit codes."""

import numpy as np

from opdiff.core.dtypes import DTYPES, DType, integer_range
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.oracles.microsoft import quantized as ops
from opdiff.oracles.microsoft import quantized_products as products
from opdiff.strategies.draft import Draft
from opdiff.strategies.microsoft.products import unflipped
from opdiff.strategies.onnx.elementwise.operands import shapes
from opdiff.strategies.onnx.linear_algebra.matmul import column_count, left_shape, product_shapes
from opdiff.strategies.onnx.quantization.requantize import (
    codes,
    output_scale,
    scale,
    typical_sum,
    zero_point,
)
from opdiff.strategies.shapes import WITH_AXES, Shape

_FLOAT32 = DTYPES["float32"]


def _zero(d: Draft, name: str, dtype: DType, shape: Shape = ()) -> Array:
    """The next input, which may be optional."""
    if d.schema.input(len(d.operands)).optional and d.choices.flag(f"no {name}_zero_point", 15):
        d.skip()
        return np.zeros((), dtype)
    return zero_point(d, f"{name}_zero_point", shape, dtype)


def _coded(d: Draft, name: str, shape: Shape) -> float:
    """Adds the codes, their scale and their zero point. Returns the largest real value."""
    return parameters(d, name, codes(d, name, shape, d.dtype))


def parameters(d: Draft, name: str, values: Array) -> float:
    """The same for codes that are an operand already."""
    about = d.choices.pick(f"{name}_scale about", {1: 1, 2**-4: 3})
    step = scale(d, f"{name}_scale", (), _FLOAT32, about)
    return float(np.abs((values.astype(float) - _zero(d, name, d.dtype)) * step).max(initial=0))


def coded_result(d: Draft, name: str, largest: float, rank: int) -> None:
    output_scale(d, f"{name}_scale", _FLOAT32, largest)
    _zero(d, name, d.dtype)
    d.output(name, rank)


@generator(ops.ADD, ops.MUL)
def binary(d: Draft) -> None:
    both = shapes(d, "A", "B")
    a, b = (_coded(d, name, shape) for name, shape in zip("AB", both, strict=True))
    coded_result(d, "C", a + b if d.op == ops.ADD else a * b, max(map(len, both)))


@generator(ops.SIGMOID, ops.LEAKY_RELU)
def activation(d: Draft) -> None:
    if d.op == ops.LEAKY_RELU:
        d.number("alpha", 0.5, 0.1, -1, 0)
    largest = _coded(d, "X", shape := d.shape("X"))
    coded_result(d, "Y", 1 if d.op == ops.SIGMOID else largest, len(shape))


@generator(ops.SOFTMAX)
def softmax(d: Draft) -> None:
    _coded(d, "X", shape := d.shape("X", WITH_AXES))
    d.set("axis", d.axis("axis", len(shape), simplest=-1))
    d.set("opset", d.choices.pick("of opset", {13: 3, 11: 1}))
    if d.choices.flag("any output scale", 25):
        coded_result(d, "Y", 1, len(shape))
    else:  # as quantizers write it
        d.fixed("Y_scale", 2**-8, _FLOAT32)
        d.fixed("Y_zero_point", integer_range(d.dtype)[0], d.dtype)
        d.output("Y", len(shape))


@generator(ops.POOL)
def global_average_pool(d: Draft) -> None:
    shape = d.shape("X", {3: 2, 4: 7, 5: 1}, simplest_rank=3, may_be_empty=lambda axis: axis == 0)
    is_last = d.option("channels_last", {0: 1, 1: 1})
    largest = _coded(d, "X", (shape[0], *shape[2:], shape[1]) if is_last else shape)
    coded_result(d, "Y", largest / 2, len(shape))


@generator(ops.WHERE)
def where(d: Draft) -> None:
    condition, *both = shapes(d, "condition", "X", "Y")
    d.tensor("condition", condition, DTYPES["bool"])
    largest = max(_coded(d, name, shape) for name, shape in zip("XY", both, strict=True))
    coded_result(d, "Z", largest, max(map(len, (condition, *both))))


@generator(ops.CONCAT)
def concat(d: Draft) -> None:
    shape = list(d.shape("X", WITH_AXES, limit=2**13))
    d.set("axis", axis := d.axis("axis", len(shape)))
    scale(d, "Y_scale", (), _FLOAT32, d.choices.pick("Y_scale about", {1: 1, 2**-4: 3}))
    _zero(d, "Y", d.dtype)
    for number in range(1 + d.choices.integer("inputs after the first", 0, 3, (0, 1, 1, 1, 2, 3))):
        shape[axis] = d.length(f"length of {number}", 7) if number else shape[axis]
        _coded(d, f"X{number}", tuple(shape))
    d.output("Y", len(shape))


def _weights_dtype(d: Draft) -> DType:
    """Quantizers make signed weights for either input, and seldom unsigned ones for signed."""
    return DTYPES[d.choices.pick("B dtype", {"int8": 6, "uint8": 4 if d.dtype == np.uint8 else 1})]


def _granularity(d: Draft, b: Shape) -> Shape:
    return b[1:] if len(b) == 2 and d.choices.flag("per column", 45) else ()


def _bias(d: Draft, b: Shape, dtype: DType) -> None:
    if len(b) > 1 and d.given("bias", 50):
        d.tensor("bias", b[-1:], dtype)


@generator(products.TO_FLOAT)
def matmul_integer_to_float(d: Draft) -> None:
    (a, b, rank), dtype = product_shapes(d, "A"), _weights_dtype(d)
    real, each = (
        DTYPES[d.choices.pick("scales dtype", {"float32": 9, "float16": 1})],
        _granularity(d, b),
    )
    codes(d, "A", a, d.dtype)
    codes(d, "B", b, dtype)
    scale(d, "a_scale", (), real, 2**-6)
    scale(d, "b_scale", each, real, 2**-6)
    _zero(d, "a", d.dtype)
    _zero(d, "b", dtype, each)
    _bias(d, b, real)
    d.output("Y", rank, real)


@generator(products.DYNAMIC)
def dynamic_quantize_matmul(d: Draft) -> None:
    a, b, rank = product_shapes(d, "A")
    d.tensor("A", a, _FLOAT32)
    codes(d, "B", b, d.dtype)
    scale(d, "b_scale", each := _granularity(d, b), _FLOAT32, 2**-6)
    _zero(d, "b", d.dtype, each)
    _bias(d, b, _FLOAT32)
    d.output("Y", rank, _FLOAT32)


@generator(products.GEMM)
def qgemm(d: Draft) -> None:
    (rows, terms), long = left_shape(d, "A", {2: 1})
    b, alpha = (terms, column_count(d, long, (), rows, terms)), d.number("alpha", 2, 0.35)
    operands = []
    shape: Shape
    for name, shape, dtype in (("a", (rows, terms), d.dtype), ("b", b, _weights_dtype(d))):
        each = _granularity(d, b) if name == "b" else ()
        values = codes(d, name.upper(), unflipped(d, name.upper(), shape), dtype)
        steps = scale(d, f"{name}_scale", each, _FLOAT32, 2**-6)
        operands.append((values, steps, _zero(d, name, dtype, each)))
    if d.given("C", 60):
        shape = d.broadcast("C", "Y", (rows, b[1]))
        d.tensor("C", shape, DTYPES["int32"], adjust=lambda bias: np.fmod(bias, 1009))
    if is_coded := d.given("y_scale", 60):
        output_scale(d, "y_scale", _FLOAT32, alpha * typical_sum(terms, *operands))
        zero_point(d, "y_zero_point", (), d.dtype)
    d.output("Y", 2, d.dtype if is_coded else _FLOAT32)


@generator(products.WIDE)
def matmul_integer16(d: Draft) -> None:
    (a, b, rank), other = product_shapes(d, "A"), d.other_dtype("B", 1, 10)
    d.tensor("A", a)
    d.tensor("B", b, other)
    d.output("Y", rank, DTYPES["uint32" if d.dtype == other == np.uint16 else "int32"])
