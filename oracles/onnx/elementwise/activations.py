"""Activations.

Most have a function body, which casts the attributes to the input's type and holds each
intermediate in it. The bounds allow for that, since the body is part of the specification.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opdiff.core.dtypes import DTYPES, DType
from opdiff.core.expectation import Expectation, OneOf, Within
from opdiff.core.values import Array
from opdiff.operators import Context, oracle, require, traits
from opdiff.oracles.bounds import Approx, Precision, is_ordinary, working_precision
from opdiff.oracles.elementary import erf, exp, maximum, minimum, sigmoid, softplus, tanh
from opdiff.oracles.onnx.elementwise.unary import function_traits


@dataclass(frozen=True)
class Body:
    """The arithmetic of a function body whose nodes have this type."""

    dtype: DType
    precision: Precision

    def number(self, number: float) -> Approx:
        given = Approx.attribute(number, self.precision)
        cast = abs(float(np.array(number).astype(self.dtype)) - number)
        return Approx(given.value, given.error + cast, self.precision)

    def held(self, intermediate: Approx) -> Approx:
        return intermediate.rounded_to(self.dtype)


def _leaky_relu(f: Body, x: Approx, alpha: float) -> Approx:
    return (f.number(alpha) * x).where(x.value < 0, x)


def _exponential(f: Body, x: Approx, alpha: float) -> Approx:
    return f.number(alpha) * f.held(exp(x) - x.constant(1))


def _elu(f: Body, x: Approx, alpha: float) -> Approx:
    return _exponential(f, x, alpha).where(x.value < 0, x)


def _selu(f: Body, x: Approx, alpha: float, gamma: float) -> Approx:
    return f.number(gamma) * _exponential(f, x, alpha).where(x.value <= 0, x)


def _hard_sigmoid(f: Body, x: Approx, alpha: float, beta: float) -> Approx:
    line = f.held(f.held(f.number(alpha) * x) + f.number(beta))
    return maximum(x.constant(0), minimum(x.constant(1), line))


def gelu_of(f: Body, x: Approx, approximate: str) -> Approx:
    require(approximate in ("none", "tanh"), "approximate must be none or tanh")
    # The gate is 0 or 1 long before this, and the cube must not overflow in the oracle.
    # An error near the size of x leaves its sign open, and so the gate.
    t = x.where(~(x.size > np.maximum(100, 2 * x.error)), x.constant(np.sign(x.value) * 100))
    if approximate == "none":
        gate = erf(f.held(t / f.held(f.number(math.sqrt(2)))))
    else:
        cubic = f.held(t + f.held(f.number(0.044715) * f.held(t * t * t)))
        gate = tanh(f.held(f.held(f.number(math.sqrt(2 / math.pi))) * cubic))
    return f.held(x.constant(0.5) * x) * f.held(x.constant(1) + f.held(gate))


def _swish(f: Body, x: Approx, alpha: float) -> Approx:
    return x * f.held(sigmoid(f.held(f.number(alpha) * x)))


_FORMULAS: dict[str, Callable[..., Approx]] = {
    "LeakyRelu": _leaky_relu,
    "Elu": _elu,
    "Selu": _selu,
    "Gelu": gelu_of,
    "Swish": _swish,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda f, x: x * _hard_sigmoid(f, x, 1 / 6, 0.5),
    "Sigmoid": lambda f, x: sigmoid(x),
    "Softplus": lambda f, x: softplus(x),
    "Mish": lambda f, x: x * tanh(softplus(x)),
    "Softsign": lambda f, x: x / f.held(x.constant(1) + abs(x)),
}
# These are often written with a gate from 0 to this number, and a division at the end.
_DIVIDED_LAST = {"Gelu": 2, "HardSwish": 6}


def _at_least_float32(dtype: DType) -> DType:
    return dtype if dtype.itemsize >= 4 else DTYPES["float32"]


def _start(ctx: Context, x: Array) -> tuple[Body, Approx]:
    precision = working_precision(ctx.profile, x.dtype)
    return Body(x.dtype, precision), Approx.of(x, precision)


def _open_at_infinity(x: Array, y: Approx) -> Approx:
    """Ruling limit-at-infinity: the formula gives NaN, but the function has a limit."""
    return y.unknown_where(np.isinf(x) & np.isnan(y.value))


@oracle(*_FORMULAS, newest=24)
def activation(ctx: Context, x: Array, **attributes: Any) -> Within:
    y = _open_at_infinity(x, _FORMULAS[ctx.op](*_start(ctx, x), **attributes))
    if ctx.op == "HardSigmoid":
        y = y.unknown_where(np.isnan(x))  # ruling max-nan
    y = y.in_one_step()
    if ctx.op in _DIVIDED_LAST:
        y.overflow = y.size > y.precision.largest / _DIVIDED_LAST[ctx.op]
    if ctx.op == "Softplus":  # the text's own formula takes exp(x) first
        y.overflow = np.isfinite(x) & (y.value > math.log(y.precision.largest))
    return y.stored(x.dtype, excused=ctx.op != "Softplus" or not is_ordinary(x))


@oracle("Celu", newest=28)
def celu(ctx: Context, x: Array, *, alpha: float) -> Expectation:
    f, data = _start(ctx, x)
    scaled = f.held(data / f.number(alpha))
    curve, line = _exponential(f, scaled, alpha), f.number(alpha) * scaled

    def reading(curved: Array) -> Within:
        # Ruling max-nan.
        return curve.where(curved, line).unknown_where(np.isnan(x)).stored(x.dtype)

    # Ruling celu-negative-alpha: the body then bends the other half of the line.
    return OneOf([reading(x < 0)], disputed=[reading(x > 0)] if alpha < 0 else [])


@oracle("GeGLU", "SwiGLU", newest=29)
def gated(ctx: Context, a: Array, b: Array, **attributes: Any) -> Within:
    require((a.shape, a.dtype) == (b.shape, b.dtype), "A and B must have one shape and type")
    f, gate = _start(ctx, a)
    if ctx.op == "SwiGLU":
        gate = f.held(_swish(f, gate, **attributes))
    else:
        gate = gelu_of(Body(_at_least_float32(a.dtype), f.precision), gate, **attributes)
    y = _open_at_infinity(a, gate) * Approx.of(b, f.precision)
    return y.in_one_step().stored(a.dtype)


traits(*_FORMULAS, "Celu", "GeGLU", "SwiGLU")(function_traits)
