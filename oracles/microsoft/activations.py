"""Activations."""

from dataclasses import replace

from opdiff.core.expectation import Within
from opdiff.core.values import Array
from opdiff.operators import Context, declare, oracle, traits
from opdiff.oracles.onnx.elementwise.activations import activation
from opdiff.oracles.onnx.elementwise.unary import function_traits

_FLOATS = ("float32", "float64", "float16", "bfloat16")

declare("com.microsoft.Gelu", inputs={"X": _FLOATS}, outputs={"Y": _FLOATS})
traits("com.microsoft.Gelu")(function_traits)


@oracle("com.microsoft.Gelu", newest=1)
def gelu(ctx: Context, x: Array) -> Within:
    return activation(replace(ctx, op="Gelu"), x, approximate="none")
