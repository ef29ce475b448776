"""The elementwise oracles against PyTorch, on generated cases."""

from functools import reduce

import numpy as np
import pytest
import torch
from helpers import steps_and_results
from torch.nn import functional

from opdiff.judge.compare import compare


def gelu(x, approximate):
    # PyTorch's vector code gives NaN for +inf, and overflows near it.
    return torch.where(x > 100, x, functional.gelu(x, approximate=approximate))


def swish(x, alpha):
    return functional.silu(x) if alpha == 1 else x * torch.sigmoid(alpha * x)


def mod(a, b, fmod):
    # The vector code divides, so a quotient that overflows gives NaN. One element takes C's fmod.
    function = torch.fmod if fmod else torch.remainder
    a, b = torch.broadcast_tensors(a, b)
    parts = [function(*pair) for pair in zip(a.reshape(-1), b.reshape(-1), strict=True)]
    return torch.stack(parts).reshape(a.shape) if parts else a


SAME_NAME = """Add Sub Mul Div Pow Abs Neg Sign Ceil Floor Round Reciprocal Sqrt Exp Expm1 Log Log1p
Erf Sin Cos Tan Asin Acos Atan Tanh Asinh Acosh Atanh Relu Sigmoid"""
FUNCTIONS = {op: getattr(torch, op.lower()) for op in SAME_NAME.split()} | {
    # In float32 PyTorch gives infinity from 88.8 on, where these still fit.
    "Sinh": lambda x: x.double().sinh().to(x.dtype),
    "Cosh": lambda x: x.double().cosh().to(x.dtype),
    "Mod": mod,
    "Max": lambda *xs: reduce(torch.maximum, xs),
    "Min": lambda *xs: reduce(torch.minimum, xs),
    "Sum": lambda *xs: torch.stack(torch.broadcast_tensors(*xs)).sum(0),
    "Mean": lambda *xs: torch.stack(torch.broadcast_tensors(*xs)).mean(0),
    "LeakyRelu": lambda x, alpha: functional.leaky_relu(x, alpha),
    "Elu": functional.elu,
    "Selu": lambda x, alpha, gamma: torch.ops.aten.elu(x, alpha, gamma),
    "Celu": functional.celu,
    "Gelu": gelu,
    "Swish": swish,
    "HardSwish": functional.hardswish,
    "HardSigmoid": lambda x, alpha, beta: (alpha * x + beta).clamp(0, 1),
    "Mish": functional.mish,
    "Softplus": lambda x: functional.softplus(x, threshold=40),
    "Softsign": functional.softsign,
    "GeGLU": lambda a, b, approximate: gelu(a, approximate) * b,
    "SwiGLU": lambda a, b, alpha: swish(a, alpha) * b,
}
# onnxruntime has no kernel for these, or for their newest version.
UNCHECKED_OTHERWISE = {"Expm1", "Log1p", "GeGLU", "SwiGLU", "Celu", "Mod"}


@pytest.mark.parametrize("op", FUNCTIONS)
def test_function(op):
    count, agreed = 200 if op in UNCHECKED_OTHERWISE else 40, 0
    dtypes = ("float32", "float64", "float16", "bfloat16")
    for case, step, results in steps_and_results(op, count, dtypes):
        dtype = step.inputs[0].dtype
        if step.inputs[0].size > 500 or any(x.dtype != dtype for x in step.inputs):
            continue
        working = np.float64 if dtype == np.float64 else np.float32
        inputs = [torch.tensor(x.astype(working)) for x in step.inputs]
        y = FUNCTIONS[op](*inputs, **step.attributes)
        with np.errstate(all="ignore"):
            verdict = compare(results[0], y.numpy().astype(dtype)).verdict
        assert verdict in ("agree", "unspecified", "imprecise"), (case, step.inputs, y)
        agreed += verdict == "agree"
    assert agreed > count * (0.4 if op in ("Pow", "Mod") else 0.7)
