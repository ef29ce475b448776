"""Operators that prepare features."""

from opdiff.operators import generator
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.elementwise.operands import operand


@generator("ai.onnx.ml.Binarizer")
def binarizer(d: Draft) -> None:
    threshold = d.number("threshold", 1.0, 1.5, -1.0, 0.1, -0.3, 100.0)
    d.output("y", operand(d, "x", points=[threshold], percent=30).ndim)
