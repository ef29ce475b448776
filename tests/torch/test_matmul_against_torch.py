"""Products, casts, quantization and packing against PyTorch, on generated cases."""

import math

import numpy as np
import pytest
import torch
from helpers import steps_and_results

from opdiff.core.dtypes import DTYPES, dtype_of
from opdiff.core.expectation import example_of
from opdiff.judge.compare import compare

OWN_FLOATS = ("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")


def tensor(array):
    """Narrow floats are computed in float32, and the other narrow types in int64."""
    if "float" in array.dtype.name and array.dtype.itemsize < 4:
        return torch.tensor(array.astype(np.float32))
    return torch.tensor(array if array.dtype.kind == "f" else array.astype(np.int64))


def gemm(step, a, b, c=None, *, alpha, beta, transA, transB):
    a, b = a.mT if transA and a.ndim > 1 else a, b.T if transB else b
    shape, rows = (*a.shape[:-1], b.shape[1]), math.prod(a.shape[:-1])
    c = (a.new_zeros(()) if c is None else c).expand(shape).reshape(rows, b.shape[1])
    if not a.is_floating_point():
        alpha, beta = int(alpha), int(beta)
    return torch.addmm(c, a.reshape(rows, len(b)), b, alpha=alpha, beta=beta).reshape(shape)


def grouped_matmul(step, x, weights, groups, bias=None, *, transB):
    y = x.new_zeros(*groups.shape, weights.shape[1 if transB else 2])
    for group, matrix in enumerate(weights):
        rows, picks = torch.where(groups == group)
        added = None if bias is None else bias[group]
        y[rows, picks] = torch.nn.functional.linear(x[rows], matrix if transB else matrix.T, added)
    return y


def qlinear_matmul(step, a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero):
    if a_scale.numel() != 1 or b_scale.numel() != 1:
        return None
    total = (a - a_zero.item()).double() @ (b - b_zero.item()).double()
    steps = total.float() * (a_scale.item() * b_scale.item() / y_scale.item())
    return saturated(steps, y_zero.reshape(()), step.inputs[7].dtype)


def saturated(steps, zero, dtype):
    if dtype.name in OWN_FLOATS:
        info = torch.finfo(kind := getattr(torch, dtype.name))
        return (steps + zero).clamp(info.min, info.max).to(kind).float()
    if hasattr(torch, dtype.name) and dtype.kind in "iu":
        return (steps.round() + zero).clamp(np.iinfo(dtype).min, np.iinfo(dtype).max).nan_to_num()
    return None


def spread(parameter, x, axis=1, block_size=0, **_):
    if block_size:
        return parameter.repeat_interleave(block_size, axis).narrow(axis, 0, x.shape[axis])
    if not parameter.ndim:
        return parameter
    return parameter.reshape([len(parameter)] + [1] * (x.ndim - 1)).movedim(0, axis)


def quantize(step, x, scale, zero=None, **given):
    zero = 0 if zero is None else spread(zero, x, **given)
    steps = x.float() / spread(scale, x, **given).float()
    dtype = example_of(step.outputs[0]).dtype
    return saturated(steps, zero, dtype) if given.get("saturate", 1) else None


def dequantize(step, x, scale, zero=None, **given):
    return (x - (0 if zero is None else spread(zero, x, **given))) * spread(scale, x, **given)


def pack(step, x, *, axis, output_type, bits=None, radix=None, group_size=1):
    """One row at a time, as a Python integer."""
    radix, word = radix or 2**bits, 8 * dtype_of(output_type).itemsize
    width, rows = (radix**group_size - 1).bit_length(), x.movedim(axis, -1)
    length = math.ceil(math.ceil(rows.shape[-1] / group_size) * width / word)
    words = []
    for row in rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1]).tolist():
        places = (divmod(i, group_size) for i in range(len(row)))
        whole = sum(c * radix**j << g * width for c, (g, j) in zip(row, places, strict=True))
        words += [whole >> i * word & 2**word - 1 for i in range(length)]
    return torch.tensor(words).reshape(*rows.shape[:-1], length).movedim(-1, axis)


def unpack(step, x, count, *, axis, bits=None, radix=None, group_size=1):
    radix, word = radix or 2**bits, 8 * step.inputs[0].itemsize
    width, rows = (radix**group_size - 1).bit_length(), x.movedim(axis, -1)
    codes = []
    for row in rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1]).tolist():
        whole = sum(value << i * word for i, value in enumerate(row))
        places = (divmod(i, group_size) for i in range(count))
        codes += [(whole >> g * width & 2**width - 1) // radix**j % radix for g, j in places]
    return torch.tensor(codes).reshape(*rows.shape[:-1], int(count)).movedim(-1, axis)


def dequantize_packed(step, x, *, format, shape, output_dtype):
    """The four formats that tests/oracles has no checksum for."""
    size = {"q8_1": 36, "q8_k": 292, "q1_0": 18, "q2_0": 18}.get(name := format[5:])
    if not size or not len(x):
        return None
    blocks = x.to(torch.uint8).reshape(-1, size)
    kind = torch.float32 if name == "q8_k" else torch.float16
    d = blocks[:, : kind.itemsize].contiguous().view(kind).float()
    if name == "q1_0":
        q = (blocks[:, 2:, None] >> torch.arange(8) & 1).flatten(1) * 2 - 1
    elif name == "q2_0":
        q = (blocks[:, 2:, None] >> torch.arange(0, 8, 2) & 3).flatten(1) - 1
    else:
        q = blocks[:, 4:260].view(torch.int8)
    return (d * q).reshape(shape)


def cast(step, x, *, to, saturate=1, **_):
    name = dtype_of(to).name
    if name not in (*OWN_FLOATS, "float16", "float32", "bool", "int8", "int64"):
        return None
    kind = getattr(torch, name)
    if name.startswith("float8"):
        if not saturate or step.schema.version < 24:
            return None
        x = x.clamp(torch.finfo(kind).min, torch.finfo(kind).max)
    return x.to(kind).float() if kind.is_floating_point else x.to(kind)


FLOATS = ("float32", "float64", "float16", "bfloat16")
CHECKS = {
    "MatMul": (lambda step, a, b: a @ b, (*FLOATS, "int32", "int64"), 280),
    "Gemm": (gemm, (*FLOATS, "int32", "int64"), 270),
    "GroupedMatMul": (grouped_matmul, FLOATS, 270),
    "QLinearMatMul": (qlinear_matmul, (), 100),
    "Einsum": (lambda step, *x, equation: torch.einsum(equation, *x), (*FLOATS, "int64"), 270),
    "Det": (lambda step, x: torch.linalg.det(x), FLOATS, 260),
    "Cast": (cast, ("float32", "float64", "float16", "int64"), 100),
    "QuantizeLinear": (quantize, (), 130),
    "DequantizeLinear": (dequantize, (), 270),
    "Pack": (pack, (), 299),
    "Unpack": (unpack, (), 299),
    "DequantizePacked": (dequantize_packed, (), 30),
}


@pytest.mark.parametrize("op", CHECKS)
def test_against_torch(op):
    function, dtypes, floor = CHECKS[op]
    agreed = 0
    for case, step, results in steps_and_results(op, 300, dtypes):
        inputs = (x if x is None else tensor(x) for x in step.inputs)
        y = function(step, *inputs, **step.attributes)
        if y is not None:
            with np.errstate(all="ignore"):
                got = y.numpy().astype(getattr(example_of(results[0]), "dtype", DTYPES["float32"]))
            verdict = compare(results[0], got).verdict
            assert verdict in ("agree", "unspecified", "imprecise"), (case, step.inputs, got)
            agreed += verdict == "agree"
    print(op, agreed)
    assert agreed > floor
