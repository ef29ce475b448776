"""Activations."""

from opdiff.operators import generator
from opdiff.oracles.microsoft.activations import BIAS_GELU, FAST_GELU, GELU, QUICK_GELU
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.elementwise.operands import operand
from opdiff.strategies.onnx.elementwise.unary import CURVE
from opdiff.strategies.shapes import WITH_AXES

_POINTS = (-1, 3, -3, 20, -20)


@generator(GELU, QUICK_GELU)
def gelu(d: Draft) -> None:
    if d.op == QUICK_GELU:
        d.number("alpha", 1, 0.5, -1, 0)
    d.output("y", operand(d, "x", spreads=CURVE, points=_POINTS, percent=20).ndim)


@generator(BIAS_GELU, FAST_GELU)
def biased_gelu(d: Draft) -> None:
    shape = d.shape("x", WITH_AXES)
    operand(d, "x", shape, spreads=CURVE, points=_POINTS, percent=20)
    if d.op == BIAS_GELU or d.given("bias"):
        operand(d, "bias", shape[-1:], spreads={None: 1, (-1, 1): 3}, percent=5)
    d.output("y", len(shape))
