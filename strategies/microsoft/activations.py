"""Activations."""

from opdiff.operators import generator
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.elementwise.operands import operand
from opdiff.strategies.onnx.elementwise.unary import CURVE


@generator("com.microsoft.Gelu")
def gelu(d: Draft) -> None:
    d.output("y", operand(d, "x", spreads=CURVE, points=[-1, 3, -3, 20, -20], percent=20).ndim)
