"""Division by a norm: LpNormalization and LRN."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.expectation import Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import Approx, working_precision
from opdiff.oracles.elementary import ULPS, elementary
from opdiff.oracles.onnx.moving.arguments import one_axis
from opdiff.traits import Fact, Facts, Trait, count_traits, holding, more, several, that


@oracle("LpNormalization", newest=22)
def lp_normalization(ctx: Context, x: Array, *, axis: int, p: int) -> Within:
    require(p in (1, 2), "p must be 1 or 2")
    axis = one_axis(axis, x.ndim)
    data = Approx.of(x, working_precision(ctx.profile, x.dtype))
    zeros = ~data.value.any(axis, keepdims=True)

    def norm(values: Approx) -> Approx:
        terms = abs(values) if p == 1 else values * values
        total = terms.sum(lambda array: array.sum(axis, keepdims=True), x.shape[axis])
        return data.constant(1).where(zeros, total if p == 1 else total.sqrt())

    # A power of two changes no digit, and keeps the norm in range whenever the result is.
    _, exponent = np.frexp(data.size.max(axis, keepdims=True, initial=0))
    scaled = data.constant(np.ldexp(data.value, -exponent))
    unscaled = data * (data.constant(1) / norm(data))
    unscaled.overflow = unscaled.overflow | np.isinf(unscaled.error)  # the norm may underflow to 0
    return (scaled / norm(scaled)).stored(x.dtype, unstable=(unscaled,))


@traits(
    "LpNormalization",
    enabling=several("row", "rows"),
    implies=[(more("row", "rows"), more("size"))],
    edge="norm out of range",
)
def lp_traits(step: Step, x: Array, *, axis: int, p: int) -> Iterator[Fact]:
    yield from count_traits("row", x.shape[axis])
    if x.size > x.shape[axis]:
        yield Trait("rows", ">", 1)
    if axis % x.ndim < x.ndim - 1:
        yield "inner axis"
    if x.size and (x == 0).all(axis).any():
        yield "zero norm"
    sizes = np.abs(x.astype(np.float64 if x.itemsize == 8 else np.float32))
    totals, largest = (sizes**p).sum(axis), sizes.max(axis, initial=0)
    lost = np.isinf(totals) | (totals < np.finfo(sizes.dtype).smallest_normal)
    if (lost & (largest > 0) & (largest < np.inf)).any():
        yield "norm out of range"


def _window_sums(x: Array, size: int) -> Array:
    """Over the `size` channels around each. An even window has the extra one after it."""
    sums = x.copy()
    for step in range(1, min(size // 2 + 1, x.shape[1])):
        sums[:, :-step] += x[:, step:]
        if step <= (size - 1) // 2:
            sums[:, step:] += x[:, :-step]
    return sums


@oracle("LRN", newest=13)
def lrn(ctx: Context, x: Array, *, size: int, alpha: float, beta: float, bias: float) -> Within:
    require(x.ndim >= 2 and size > 0, "needs a batch, channels and a positive size")
    precision = working_precision(ctx.profile, x.dtype)
    data, share = Approx.of(x, precision), Approx.attribute(alpha, precision)
    terms = min(size, x.shape[1])
    squares = (data * data).sum(lambda array: _window_sums(array, size), terms)
    base = Approx.attribute(bias, precision) + share / data.constant(size) * squares
    base = base.sum(lambda array: array, terms)  # the terms may be added to the bias one by one
    # A power may be taken as exp(beta * log(base)), whose error grows with that product.
    ulps: Any = ULPS + np.abs(beta * np.log(np.where(base.size > 0, base.size, 1)))
    divisor = elementary(base, lambda t: t**beta, ulps=ulps)
    factor = elementary(base, lambda t: t**-beta, ulps=ulps)
    return (data / divisor).stored(x.dtype, allowed=(data * factor,))


@traits("LRN", replaces=that(">", "size"), edge=["even window", "window wider than channels"])
def lrn_traits(
    step: Step, x: Array, *, size: int, alpha: float, beta: float, bias: float
) -> Iterator[Fact]:
    yield from count_traits("window", size)
    yield from count_traits("channels", x.shape[1])
    facts: Facts = {
        "even window": size % 2 == 0,
        "window wider than channels": size > max(x.shape[1], 1),
        Trait("batch", ">", 1): len(x) > 1,
        Trait("cells", ">", 1): max(x.shape[2:], default=0) > 1,
    }
    yield from holding(facts)
    # What a sum that slides along the channels has had to take off again.
    squares = x.astype(np.float64) ** 2 * alpha / size
    passed = np.cumsum(squares, 1)[:, : -((size + 1) // 2)]
    base = (bias + _window_sums(squares, size))[:, (size + 1) // 2 :]
    largest = np.finfo(np.float64 if x.dtype == np.float64 else np.float32).max
    in_range = passed <= float(largest) * min(abs(alpha) / size or 1, 1)  # before scaling too
    if (~((passed <= 4 * base) & in_range) & ~np.isnan(base)).any():
        yield "larger channels before the window"
