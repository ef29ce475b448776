"""Functions of one number: signs, rounding, and the elementary functions."""

import math
from collections.abc import Mapping, Sequence

from opdiff.core.dtypes import float_info, is_float
from opdiff.operators import generator
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.elementwise.operands import (
    EVERY_MAGNITUDE,
    POSITIVE,
    USUAL,
    Spread,
    operand,
)

# Approximations change their method, saturate, underflow and overflow within these.
CURVE: Mapping[Spread, int] = {
    None: 12,
    (-1, 1): 1,
    (-6, 6): 2,
    (-20, 20): 2,
    (-110, 110): 1,
    (-760, 760): 1,
    EVERY_MAGNITUDE: 2,
}
_ABOVE_ZERO: Mapping[Spread, int] = {None: 8, POSITIVE: 6, (0, 2): 2, EVERY_MAGNITUDE: 3}
_UNIT: Mapping[Spread, int] = {None: 8, (-1, 1): 8, (0.99, 1): 1, EVERY_MAGNITUDE: 1}
_HALVES = (0.5, -0.5, 1.5, -1.5, -2.5, 1, -1, 2**22 + 0.5, 2**23 + 1, 2**31, 2**52 + 1, 2**63)
_TURNS = tuple(math.pi * share for share in (0.25, 0.5, -0.5, 1, 1.5, 2, 100, 10_000.5))

# Where each function's values should lie, and the points that it turns on.
_FUNCTIONS: dict[str, tuple[Mapping[Spread, int], Sequence[float]]] = {
    **dict.fromkeys(("Abs", "Neg", "Sign", "Reciprocal"), (USUAL, (1, -1))),
    **dict.fromkeys(("Ceil", "Floor", "Round"), (CURVE, _HALVES)),
    **dict.fromkeys(("Sqrt", "Log", "Log1p", "Acosh"), (_ABOVE_ZERO, (1, -1))),
    **dict.fromkeys(("Asin", "Acos", "Atanh"), (_UNIT, (1, -1, 0.5))),
    **dict.fromkeys(("Sin", "Cos", "Tan"), (CURVE, _TURNS)),
    **dict.fromkeys(("Erf", "Tanh", "Atan", "Asinh"), (CURVE, (1, -1))),
    **dict.fromkeys(("Exp", "Expm1", "Sinh", "Cosh"), (CURVE, ())),
}


def exponent_limits(d: Draft) -> list[float]:
    """Where exp(x) and half of it overflow, and where it becomes subnormal and then zero."""
    if not is_float(d.dtype):
        return []
    info = float_info(d.dtype)
    top, *bottom = (math.log(n) for n in (info.max, info.smallest_normal, info.smallest_subnormal))
    return [top, top - 0.25, top + 0.5, -top - 0.5, *bottom]


@generator(*_FUNCTIONS)
def function(d: Draft) -> None:
    spreads, points = _FUNCTIONS[d.op]
    x = operand(d, "x", spreads=spreads, points=points or exponent_limits(d), percent=20)
    d.output("y", x.ndim)
