"""Arithmetic on operands that broadcast."""

from collections.abc import Callable

import numpy as np

from opdiff.core.dtypes import bit_width, integer_range, is_float, is_integer
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.oracles.onnx.elementwise.arithmetic import SPECIAL_EXPONENTS
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.elementwise.operands import (
    EVERY_MAGNITUDE,
    POSITIVE,
    Spread,
    edge_percent,
    nudged,
    operand,
    shapes,
)

Fit = Callable[[Array], Array]


def binary(
    d: Draft, fit_a: Fit | None = None, fit_b: Fit | None = None, *, close_percent: int = 6
) -> int:
    """Adds the operands `a` and `b`, and returns the rank of the result."""
    percent = edge_percent(d)
    if not fit_a and d.choices.flag("a swept", 4):
        first = d.elements("a", sweep_percent=100)
        operand(d, "b", d.broadcast("b", "a", first), fit=fit_b)
        return len(first)
    first, shape = shapes(d, "a", "b")
    a = operand(d, "a", first, points=(1, -1), percent=percent, fit=fit_a)
    close = close_to(d, "b", a, close_percent)
    fit = (lambda b: fit_b(close(b))) if fit_b and close else fit_b or close
    operand(d, "b", shape, points=(1, -1, 2), percent=percent, fit=fit)
    return max(a.ndim, len(shape))


def close_to(d: Draft, name: str, other: Array, percent: int) -> Fit | None:
    """At times, makes an operand equal to another or one step from it, element by element."""
    numeric = is_float(other.dtype) or is_integer(other.dtype)
    if not numeric or not d.choices.flag(f"{name} close", percent):
        return None
    steps = np.roll([0, 1, -1], -d.choices.integer(f"{name} first step", 0, 2))
    return lambda b: nudged(np.resize(other, b.shape), np.resize(steps, b.shape))


@generator("Add", "Sub", "Mul")
def ring(d: Draft) -> None:
    # Integer overflow is unspecified, so the operands mostly leave room for the result.
    if not is_integer(d.dtype) or not d.choices.flag("room for the result", 75):
        d.output("c", binary(d))
        return
    bits = bit_width(d.dtype) - (d.dtype.kind == "i")
    if d.op == "Mul":
        share = bits * d.choices.pick("quarters of the bits in a", {2: 2, 3: 1, 1: 1}) // 4
        rank = binary(d, lambda a: np.fmod(a, 2**share), lambda b: np.fmod(b, 2 ** (bits - share)))
    else:
        half = 2 ** (bits - 1)
        lift = half * (d.op == "Sub" and d.dtype.kind == "u")
        rank = binary(d, lambda a: np.fmod(a, half) + lift, lambda b: np.fmod(b, half))
    d.output("c", rank)


@generator("Div", "Mod")
def division(d: Draft) -> None:
    if d.op == "Mod":
        must = is_float(d.dtype) and d.version < 28
        d.set("fmod", int(must or d.choices.flag("fmod", 45)))
    if not is_integer(d.dtype):
        d.output("c", binary(d))
        return
    # A divisor of 0 is undefined, and so is the quotient of the lowest value and -1.
    lowest, fit_a, banned = integer_range(d.dtype)[0], None, [0]
    if d.op == "Mod" and lowest and d.choices.flag("lowest by -1", 5):
        # The remainder is 0, but the processor traps on the quotient.
        rank = binary(d, lambda a: np.full_like(a, lowest), lambda b: np.full_like(b, -1))
        d.output("c", rank)
        return
    if d.op == "Div" and lowest:
        if d.choices.flag("no lowest dividend", 60):
            fit_a = lambda a: np.maximum(a, lowest + 1)  # noqa: E731
        else:
            banned.append(-1)
    d.output("c", binary(d, fit_a, lambda b: np.where(np.isin(b, banned), 3, b)))


@generator("Pow")
def power(d: Draft) -> None:
    dtype, dtypes = d.dtype, d.schema.inputs[1].dtypes
    # Version 13 takes bfloat16 as the base only.
    if d.version >= 12 and (d.choices.flag("y of its own type", 50) or dtype not in dtypes):
        dtype = d.any_dtype("y", dtypes)
    first, second = shapes(d, "x", "y")
    if d.choices.flag("one exponent", 25):
        first, second = np.broadcast_shapes(first, second), (1,) * min(len(second), 1)
    percent, whole = edge_percent(d), is_integer(d.dtype)
    bases: dict[Spread, int] = {None: 4, POSITIVE: 2, (0, 2): 2, EVERY_MAGNITUDE: 1}
    bases[-12, 12] = 12 if whole else 2
    operand(d, "x", first, spreads=bases, points=(1, -1, 2, 10), percent=percent)

    # The simplest exponent is one that no runtime treats specially.
    held = [e for e in SPECIAL_EXPONENTS if float(np.array(e).astype(dtype)) == e]
    same = {5: 1, "varied": 32} | {e: 5 if e in (2, 3, 0.5) else 1 for e in held}
    if is_integer(dtype):  # odd, but even once it is a float
        same |= {2**bits + 1: 2 for bits in (24, 53) if bits < bit_width(dtype)}
    exponent = d.choices.pick("exponent", same)
    if exponent == "varied":
        exponents: dict[Spread, int] = {None: 2, (0, 6): 6 if whole else 2, (0, 40): 2}
        exponents[-4, 4] = 1 if whole else 3
        rounded = is_float(dtype) and d.choices.flag("whole exponents", 40)
        fit = np.rint if rounded else None
        operand(d, "y", second, dtype, spreads=exponents, points=held, percent=percent, fit=fit)
    else:
        d.fixed("y", np.full(second, exponent), dtype)
    d.output("z", max(len(first), len(second)))


@generator("Max", "Min", "Sum", "Mean")
def variadic(d: Draft) -> None:
    count = d.choices.pick("inputs", {2: 20, 1: 4, 3: 14, 4: 5, 5: 2, 9: 1})
    names, percent = "abcdefghi"[:count], edge_percent(d)
    all_shapes = shapes(d, *names) if d.version >= 8 else [d.shape("a")] * count
    first = operand(d, "a", all_shapes[0], percent=percent)
    for name, shape in zip(names[1:], all_shapes[1:], strict=True):
        operand(d, name, shape, percent=percent, fit=close_to(d, name, first, 10))
    d.output("y", max(map(len, all_shapes)))
