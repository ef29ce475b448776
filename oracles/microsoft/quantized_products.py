"""Products of integers that are scaled to floats, or to other codes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.dtypes import DTYPES
from opdiff.core.expectation import Expectation, Unspecified, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, require, traits
from opdiff.oracles.bounds import Approx, exactly, working_precision
from opdiff.oracles.microsoft.fused import (
    BYTES,
    FLOAT32,
    HALVES,
    INT32,
    OTHER_BYTES,
    finished,
    named,
    operand,
    padded,
    refuse_unread,
    with_bias,
)
from opdiff.oracles.microsoft.products import flipped
from opdiff.oracles.microsoft.quantized import PARAMETERS, coded
from opdiff.oracles.onnx.linear_algebra.matmul import (
    as_matrices,
    check_addend,
    lined_up,
    product_traits,
)
from opdiff.oracles.onnx.quantization.quantize import dynamic_quantize_linear
from opdiff.oracles.onnx.quantization.requantize import centred
from opdiff.oracles.onnx.quantization.saturation import saturation_traits
from opdiff.traits import Fact, compared, several

TO_FLOAT, DYNAMIC, GEMM, WIDE = _ALL = named(
    "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "QGemm", "MatMulInteger16"
)
_REALS = HALVES[:2]

declare(
    TO_FLOAT,
    inputs={"A": BYTES, "B": OTHER_BYTES, "a_scale": _REALS, "b_scale": _REALS}
    | {"a_zero_point?": BYTES, "b_zero_point?": OTHER_BYTES, "bias?": _REALS},
    outputs={"Y": _REALS},
)
declare(
    DYNAMIC,
    inputs={"A": FLOAT32, "B": BYTES, "b_scale": FLOAT32, "b_zero_point?": BYTES, "bias?": FLOAT32},
    outputs={"Y": FLOAT32},
)
declare(
    GEMM,
    inputs={"A": BYTES, "a_scale": FLOAT32, "a_zero_point": BYTES}
    | {"B": OTHER_BYTES, "b_scale": FLOAT32, "b_zero_point": OTHER_BYTES, "C?": INT32}
    | {"y_scale?": FLOAT32, "y_zero_point?": (*BYTES, BYTES[0])},
    outputs={"Y": (*BYTES, *FLOAT32)},
    attributes={"alpha": 1.0, "transA": 0, "transB": 0},
)
declare(
    WIDE,
    inputs={"A": ("int16", "uint16"), "B": ("uint16", "int16")},
    outputs={"Y": ("int32", "uint32")},
)


def real_product(ctx: Context, total: Array, error: Any, *factors: Approx) -> Approx:
    """Whole sums, converted and scaled. Those that pass int32 may overflow."""
    precision = working_precision(ctx.profile, DTYPES["float32"])
    y = Approx(total, error + np.abs(total) * precision.unit, precision, np.abs(total) >= 2**31)
    for factor in factors:
        y = y * factor
    return y


def by_column(ctx: Context, b: Array, scale: Array, zero: Array | None) -> tuple[Array, Approx]:
    return centred(b, lined_up(zero, b, -2)), operand(ctx, lined_up(scale, b, -2))


@oracle(TO_FLOAT, newest=1)
def matmul_integer_to_float(ctx: Context, a: Array, b: Array, *rest: Any) -> Within:
    a_scale, b_scale, a_zero, b_zero, bias = padded(rest, 5)
    # The text gives these one element for each column of A, which no sum can take out.
    refuse_unread(ctx, several_scales_of_A=any(x is not None and x.size > 1 for x in rest[:3:2]))
    a, b, shape = as_matrices(a, b)
    right, steps = by_column(ctx, b, b_scale, b_zero)
    total = centred(a, lined_up(a_zero, a, -1)) @ right
    factor = (operand(ctx, lined_up(a_scale, a, -1)) * steps).rounded_to(a_scale.dtype)
    y = real_product(ctx, total, 0, factor).rounded_to(a_scale.dtype)
    y = with_bias(y, bias, a_scale.dtype).moved(lambda array: array.reshape(shape))
    return finished(y, a_scale.dtype)


@oracle(DYNAMIC, newest=1)
def dynamic_quantize_matmul(ctx: Context, a: Array, b: Array, *rest: Any) -> Expectation:
    b_scale, b_zero, bias = padded(rest, 3)
    a, b, shape = as_matrices(a, b)
    codes, a_scale, zero = dynamic_quantize_linear(ctx, a)
    right, steps = by_column(ctx, b, b_scale, b_zero)
    if not (isinstance(codes, Within) and isinstance(a_scale, Within) and isinstance(zero, Within)):
        return Unspecified("the range of A is not a finite float32")
    if np.isinf(codes.bound).any():
        return Unspecified("rounding leaves the codes of A open")
    # Near a tie a code may be its neighbour, and so may the zero point.
    slips = sum((other != codes.value for other in codes.also), np.zeros(a.shape)).clip(max=1)
    error = (slips + bool(zero.also)) @ np.abs(right)
    factor = Approx(a_scale.value.astype(np.float64), a_scale.bound, steps.precision) * steps
    y = real_product(ctx, centred(codes.value, zero.value) @ right, error, factor)
    return finished(with_bias(y, bias, a.dtype).moved(lambda array: array.reshape(shape)), a.dtype)


@oracle(GEMM, newest=1)
def qgemm(ctx: Context, *inputs: Any, alpha: float, **flips: int) -> Within:
    a, a_scale, a_zero, b, b_scale, b_zero, c, y_scale, y_zero = padded(inputs, 9)
    require(a.ndim == b.ndim == 2, "A and B must be matrices")
    require(a_scale.size == a_zero.size == 1, "A has one scale and one zero point")
    require((y_scale is None) == (y_zero is None), "y_scale and y_zero_point go together")
    a, b, shape = as_matrices(flipped(a, "A", flips), flipped(b, "B", flips))
    right, steps = by_column(ctx, b, b_scale, b_zero)
    total = centred(a, a_zero.reshape(())) @ right
    if c is not None:
        check_addend(c, shape)
        total = total + c
    y = real_product(
        ctx, total, 0, operand(ctx, a_scale.reshape(())) * steps * steps.constant(alpha)
    )
    return finished(y, a_scale.dtype) if y_scale is None else coded(ctx, y, y_scale, y_zero, y_zero)


@oracle(WIDE, newest=1)
def matmul_integer16(ctx: Context, a: Array, b: Array) -> Within:
    dtype = DTYPES["uint32" if a.dtype == b.dtype == np.uint16 else "int32"]
    a, b, shape = as_matrices(a, b)
    total = (a.astype(np.int64) @ b.astype(np.int64)).reshape(shape)
    return exactly(total.astype(dtype), total.astype(dtype) != total)


@traits(*_ALL, enabling=several("K"), replaces=[PARAMETERS, compared("size")])
def integer_product_traits(step: Step, a: Array, *rest: Any, **given: Any) -> Iterator[Fact]:
    b = rest[0]
    if step.op == GEMM:
        a, b = flipped(a, "A", given), flipped(rest[2], "B", given)
    yield from product_traits(a, b)
    if a.shape[-1] > 1 and step.op != WIDE:
        yield from saturation_traits(np.array([255], np.uint8) if step.op == DYNAMIC else a, b)
    slot = step.schema.slots.get("b_scale")
    yield from ["quantized per column"] if slot and (a, *rest)[slot].size > 1 else []
