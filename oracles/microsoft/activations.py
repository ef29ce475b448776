"""Activations."""

from dataclasses import replace

import numpy as np

from opdiff.core.expectation import Within
from opdiff.core.values import Array
from opdiff.operators import Context, declare, oracle, traits
from opdiff.oracles.bounds import Approx
from opdiff.oracles.microsoft.fused import FLOATS, finished, named, operand, with_bias
from opdiff.oracles.onnx.elementwise.activations import Body, activation, gelu_of
from opdiff.oracles.onnx.elementwise.unary import function_traits

GELU, BIAS_GELU, FAST_GELU, QUICK_GELU = _ALL = named("Gelu", "BiasGelu", "FastGelu", "QuickGelu")
_SIX_DIGITS = 2e-6  # what FastGelu's constants, as its text gives them, change in the gate

declare(GELU, inputs={"X": FLOATS}, outputs={"Y": FLOATS})
declare(BIAS_GELU, inputs={"A": FLOATS, "B": FLOATS}, outputs={"C": FLOATS})
declare(FAST_GELU, inputs={"X": FLOATS, "bias?": FLOATS}, outputs={"Y": FLOATS})
declare(QUICK_GELU, inputs={"X": FLOATS}, outputs={"Y": FLOATS}, attributes={"alpha": 1.702})
traits(*_ALL)(function_traits)


@oracle(GELU, newest=1)
def gelu(ctx: Context, x: Array) -> Within:
    return activation(replace(ctx, op="Gelu"), x, approximate="none")


@oracle(QUICK_GELU, newest=1)
def quick_gelu(ctx: Context, x: Array, *, alpha: float) -> Within:
    return activation(replace(ctx, op="Swish"), x, alpha=alpha)


@oracle(BIAS_GELU, FAST_GELU, newest=1)
def biased_gelu(ctx: Context, x: Array, bias: Array | None = None) -> Within:
    total, is_fast = with_bias(operand(ctx, x), bias, x.dtype), ctx.op == FAST_GELU
    y = gelu_of(Body(x.dtype, total.precision), total, "tanh" if is_fast else "none")
    error = y.error + is_fast * _SIX_DIGITS * np.minimum(total.size, 5)
    # The gate runs from 0 to 2, and the halving may come last.
    y = Approx(y.value, error, y.precision, total.overflow | (y.size > y.precision.largest / 2))
    return finished(y.unknown_where(np.isneginf(total.value)), x.dtype)  # ruling limit-at-infinity
