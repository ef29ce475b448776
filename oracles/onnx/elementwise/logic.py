"""Comparisons, selection, and operators on booleans and bits."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.dtypes import bit_width
from opdiff.core.values import Array, widened
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.onnx.elementwise.arithmetic import BROADCASTING, operand_traits
from opdiff.oracles.onnx.elementwise.exact import common_shape, require_alike
from opdiff.traits import Fact, contents

COMPARISONS = {
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
}
BITWISE = {
    prefix + name: function
    for prefix in ("", "Bitwise")
    for name, function in (("And", np.bitwise_and), ("Or", np.bitwise_or), ("Xor", np.bitwise_xor))
}


@oracle(*COMPARISONS, newest=19)
def comparison(ctx: Context, a: Array, b: Array) -> Array:
    require_alike(a, b)
    return np.asarray(COMPARISONS[ctx.op](a, b), bool)


@oracle(*BITWISE, newest=18)
def bitwise(ctx: Context, a: Array, b: Array) -> Array:
    require_alike(a, b)
    return np.asarray(BITWISE[ctx.op](a, b))


@oracle("Not", "BitwiseNot", newest=18)
def invert(ctx: Context, x: Array) -> Array:
    return np.asarray(~x)


@oracle("BitShift", newest=28)
def bit_shift(ctx: Context, x: Array, y: Array, *, direction: str = "") -> Array:
    require_alike(x, y)
    require(direction in ("LEFT", "RIGHT"), "direction must be LEFT or RIGHT")
    # Ruling wide-shift: every bit is moved out, as version 28 spells out.
    inside = (y >= 0) & (y < bit_width(x.dtype))
    amount = np.where(inside, y, 0)
    if direction == "LEFT":
        return np.where(inside, x << amount, 0)
    return np.where(inside, x >> amount, -(x < 0).astype(x.dtype))


@oracle("Where", newest=16)
def where(ctx: Context, condition: Array, x: Array, y: Array) -> Array:
    require_alike(x, y)
    common_shape(condition, x, y)
    return np.where(condition, x, y)


@oracle("IsNaN", newest=20)
def is_nan(ctx: Context, x: Array) -> Array:
    return np.asarray(np.isnan(widened(x)))


@oracle("IsInf", newest=20)
def is_inf(ctx: Context, x: Array, *, detect_negative: int, detect_positive: int) -> Array:
    x = widened(x)
    return np.asarray(np.isinf(x) & np.where(x < 0, bool(detect_negative), bool(detect_positive)))


@traits(*COMPARISONS, *BITWISE, **BROADCASTING)
def binary_traits(step: Step, a: Array, b: Array) -> Iterator[Fact]:
    yield from operand_traits(A=a, B=b)
    if step.op in COMPARISONS and np.any(a == b):
        yield "tie"


@traits(
    "BitShift",
    implies=[("shift by the width or more", contents("Y"))],
    **BROADCASTING,
    edge="shift by the width or more",
)
def bit_shift_traits(step: Step, x: Array, y: Array, **attributes: Any) -> Iterator[Fact]:
    yield from operand_traits(X=x, Y=y)
    if (y >= bit_width(x.dtype)).any():
        yield "shift by the width or more"


@traits("Where", **BROADCASTING)
def where_traits(step: Step, condition: Array, x: Array, y: Array) -> Iterator[Fact]:
    yield from operand_traits(condition=condition, X=x, Y=y)
