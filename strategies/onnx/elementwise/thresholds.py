"""Activations that only compare and select."""

import math

from opdiff.operators import generator
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.elementwise.operands import (
    EVERY_MAGNITUDE,
    Spread,
    edge_percent,
    operand,
)

_AROUND_ZERO: dict[Spread, int] = {None: 12, (-8, 8): 6, EVERY_MAGNITUDE: 2}
_LIMITS = (2.0, 0.0, 1.5, -1.0, 0.1, -0.3, 6.0, 100.0)


@generator("Relu", "ThresholdedRelu", "Shrink")
def threshold(d: Draft) -> None:
    limits = [d.number(name, *_LIMITS) for name in ("alpha", "lambd") if d.has(name)]
    if d.has("bias"):
        d.number("bias", 1.0, 0.5, 1.5, -2.0, 0.1, 10.0)
    points = [side * limit for limit in limits for side in (1, -1)]
    d.output("y", operand(d, "x", spreads=_AROUND_ZERO, points=points, percent=30).ndim)


@generator("PRelu")
def prelu(d: Draft) -> None:
    percent = edge_percent(d)
    x = operand(d, "x", spreads=_AROUND_ZERO, percent=percent)
    shape = d.broadcast("slope", "x", x.shape)
    operand(d, "slope", shape, spreads=_AROUND_ZERO, points=(1, -1), percent=percent)
    d.output("y", x.ndim)


@generator("Clip")
def clip(d: Draft) -> None:
    percent = edge_percent(d)
    x = operand(d, "x", spreads=_AROUND_ZERO, points=(6, -1), percent=percent)
    for name, side in (("min", -1), ("max", 1)):
        if d.has(name):
            d.number(name, *(side * limit for limit in (2, 6, 0, 0.1, 100, -0.3, math.inf)))
        elif d.given(name, 70):
            # Mostly in order, and among the values of x.
            spreads: dict[Spread, int] = {None: 3, (0, 6 * side): 4, EVERY_MAGNITUDE: 1}
            operand(d, name, (), spreads=spreads, points=(0, 6, -1), percent=max(percent, 15))
    d.output("y", x.ndim)
