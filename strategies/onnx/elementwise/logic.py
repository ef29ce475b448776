"""Comparisons, selection, and operators on booleans and bits."""

import numpy as np

from opdiff.core.dtypes import DTYPES, bit_width
from opdiff.operators import generator
from opdiff.oracles.onnx.elementwise.logic import BITWISE, COMPARISONS
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.elementwise.arithmetic import binary
from opdiff.strategies.onnx.elementwise.operands import edge_percent, operand, shapes

_BOOL = DTYPES["bool"]


@generator(*COMPARISONS)
def comparison(d: Draft) -> None:
    d.output("c", binary(d, close_percent=35), _BOOL)


@generator(*BITWISE)
def bitwise(d: Draft) -> None:
    d.output("c", binary(d))


@generator("Not", "BitwiseNot")
def invert(d: Draft) -> None:
    d.output("y", operand(d, "x").ndim)


@generator("BitShift")
def bit_shift(d: Draft) -> None:
    d.set("direction", d.choices.pick("direction", {"LEFT": 1, "RIGHT": 1}))
    bits = bit_width(d.dtype)
    first, second = shapes(d, "x", "y")
    operand(d, "x", first)
    fit = None if d.choices.flag("any amount", 25) else lambda amounts: amounts % bits
    operand(d, "y", second, points=(bits - 1, bits, 32, 64, 256), fit=fit)
    d.output("z", max(len(first), len(second)))


@generator("Where")
def where(d: Draft) -> None:
    x, y, condition = shapes(d, "x", "y", "mask")
    percent = edge_percent(d)
    d.tensor("mask", condition, _BOOL)
    operand(d, "x", x, percent=percent)
    operand(d, "y", y, percent=percent)
    d.output("output", len(np.broadcast_shapes(x, y, condition)))


@generator("IsInf", "IsNaN")
def classify(d: Draft) -> None:
    d.option("detect_negative", {1: 3, 0: 2})
    d.option("detect_positive", {1: 3, 0: 2})
    d.output("y", operand(d, "x", percent=60).ndim, _BOOL)
