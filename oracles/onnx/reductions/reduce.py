"""The ten Reduce operators."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff.core.dtypes import DTYPES, DType, integer_range, is_float, is_integer
from opdiff.core.expectation import Expectation, OneOf, Unspecified, Within, unexcused_overflow
from opdiff.core.values import Array, widened
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import (
    ANY_ZERO,
    ORDINARY,
    Approx,
    exactly,
    is_ordinary,
    working_precision,
)
from opdiff.oracles.elementary import exp, log
from opdiff.oracles.onnx.moving.arguments import one_axis
from opdiff.oracles.onnx.reductions.folds import Fold
from opdiff.traits import (
    Fact,
    Pairs,
    Pattern,
    Trait,
    about,
    contents,
    count_traits,
    more,
    several,
    that,
)

_KINDS = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
REDUCTIONS = tuple(f"Reduce{kind}" for kind in _KINDS)

Axes = Array | Sequence[int] | None


def reduced_axes(rank: int, axes: Axes, noop_with_empty_axes: int) -> tuple[int, ...]:
    require(axes is None or np.ndim(axes) == 1, "axes must have rank 1")
    if axes is None or not len(axes):
        return () if noop_with_empty_axes else tuple(range(rank))
    return tuple(one_axis(int(axis), rank) for axis in axes)


@oracle(*REDUCTIONS, newest=28)
def reduce(
    ctx: Context, data: Array, axes: Axes = None, *, keepdims: int, noop_with_empty_axes: int = 0
) -> Expectation:
    over = reduced_axes(data.ndim, axes, noop_with_empty_axes)
    if len(set(over)) < len(over):
        return Unspecified("an axis is listed twice")
    kind, count = ctx.op.removeprefix("Reduce"), math.prod(data.shape[axis] for axis in over)

    def combine(ufunc: np.ufunc, terms: Array, **initial: Any) -> Array:
        terms = np.asarray(terms)
        reduced = ufunc.reduce(terms, over, keepdims=bool(keepdims), **initial)
        return np.asarray(reduced, object if terms.dtype == object else None)

    fold = Fold(combine, count)
    if not count and (kind == "Mean" or ("Log" in kind and is_integer(data.dtype))):
        shaped = fold.total(np.zeros(data.shape)).astype(data.dtype)
        return OneOf([exactly(shaped, unspecified=True)], may_refuse=True)  # "undefined"
    if kind in ("Max", "Min"):
        if not over:
            return data
        ufunc = np.maximum if kind == "Max" else np.minimum
        best = combine(ufunc, widened(data), initial=_ends(data.dtype)[kind == "Min"])
        if not is_float(data.dtype):
            return best.astype(data.dtype)
        # Ruling max-nan.
        bound = np.where(np.isnan(best), np.inf, ANY_ZERO * (best == 0))
        by_nan = np.isnan(best) & fold.any(~np.isnan(data))
        return Within(best.astype(data.dtype), bound, by_nan=by_nan)
    if kind == "LogSumExp":
        return _log_sum_exp(ctx, fold, data, over)
    if is_integer(data.dtype):
        return _of_integers(kind, fold, data)
    return _of_floats(
        kind, fold, Approx.of(data, working_precision(ctx.profile, data.dtype)), data.dtype
    )


def _ends(dtype: DType) -> tuple[Any, Any]:
    if dtype == np.bool_:
        return False, True
    return (-np.inf, np.inf) if is_float(dtype) else integer_range(dtype)


def _of_floats(kind: str, fold: Fold, x: Approx, dtype: DType) -> Within:
    if kind == "Mean":
        return x.mean(fold.total, fold.count, fold.count).stored(dtype)
    if kind == "Prod":
        return fold.product(x).stored(dtype)
    total = fold.sum(abs(x) if kind == "L1" else x * x if kind in ("L2", "SumSquare") else x, dtype)
    if kind == "L2":
        # Ruling l2-cast: the function body takes every root in float32.
        return _root(total).stored(dtype, unstable=(_root(total.rounded_to(DTYPES["float32"])),))
    return (log(total) if kind == "LogSum" else total).stored(dtype)


def _root(squares: Approx) -> Approx:
    """A sum of squares is never negative, so its root is known even where they underflow."""
    root = squares.sqrt()
    error = np.where(np.isinf(root.error), 2 * np.sqrt(squares.error), root.error)
    return Approx(root.value, error, root.precision, squares.overflow)


def _of_integers(kind: str, fold: Fold, data: Array) -> Within:
    dtype, x = data.dtype, data.astype(object)  # Python's integers never wrap
    if kind == "Prod":
        return fold.integer_product(data)
    terms = np.asarray(
        abs(x) if kind == "L1" else x * x if kind in ("L2", "SumSquare") else x, object
    )
    if kind in ("Sum", "L1", "SumSquare"):
        return fold.integer_sum(terms, dtype)
    total, wraps = np.asarray(fold.total(terms), object), fold.may_wrap(terms, dtype)
    if kind == "Mean":
        # Ruling integer-result. The mean always fits, whatever the sum does.
        below, above = (
            np.asarray(n, dtype) for n in (total // fold.count, -(-total // fold.count))
        )
        return Within(below, np.zeros(()), also=[above], overflow=unexcused_overflow(wraps))
    real = total.astype(np.float64)
    if kind == "LogSum":
        return _either_neighbour(np.zeros(real.shape, object), np.log(real), dtype)
    # Ruling l2-cast. Below 2^22 float32 has the digits to truncate the root rightly.
    root = np.sqrt(real)
    bound = np.where(real < 2**22, 0, 1 + root * 2.0**-22)
    overflows = root + bound > integer_range(dtype)[1]
    return Within(np.where(overflows, 0, root).astype(dtype), np.where(overflows, np.inf, bound))


def _either_neighbour(whole: Array, rest: Array, dtype: DType) -> Within:
    """Ruling integer-result: the text does not say how to round `whole + rest`.

    The function body truncates a float64, which may lie just short of a whole number.
    """
    low, high = integer_range(dtype)
    real = whole.astype(np.float64) + rest
    fits = (real >= low) & (real < high)
    rest = np.where(fits, rest, 0)
    steps = np.stack([np.floor(rest), np.floor(rest - 1e-9), np.ceil(rest + 1e-9)])
    near = np.clip(whole + steps.astype(np.int64).astype(object), low, high).astype(dtype)
    bound = np.where(fits, np.floor(np.abs(real) * 2.0**-51), np.inf)
    # The body of version 18 does not shift its powers, which then leave float64's range.
    overflow = unexcused_overflow(np.abs(real) > 700)
    loose = np.where(np.abs(real) > ORDINARY, np.inf, 0)
    return Within(near[0, ...], bound, loose, [near[1, ...], near[2, ...]], overflow=overflow)


def _log_sum_exp(ctx: Context, fold: Fold, data: Array, over: tuple[int, ...]) -> Within:
    if is_integer(data.dtype):
        highest = fold.combine(np.maximum, data).astype(object)
        return _either_neighbour(highest, np.log(fold.total(_powers(data, over))), data.dtype)
    precision = working_precision(ctx.profile, data.dtype)
    x = Approx.of(data, precision)
    top = np.max(x.value, over, keepdims=True, initial=-np.inf)
    # Terms this far below the largest add nothing, and their distance from it might overflow.
    distance = np.minimum(top - x.value, 1000)
    powers = exp(-x.constant(distance, rounded=True)).sum(fold.total, fold.count)
    largest = Approx(np.reshape(top, powers.shape), 0.0, precision)
    finite = np.isfinite(largest.value)  # or else it is the result
    stable = (log(powers) + largest).in_one_step().where(finite, largest)
    # Taking the powers unshifted is as good, until they leave the type's range.
    strays = np.abs(largest.value) + math.log(fold.count + 1) > math.log(precision.largest) - 2
    plain = log(exp(x).sum(fold.total, fold.count)).in_one_step()
    # Just before it gives an infinity, it loses digits.
    fading = plain.where(np.isfinite(plain.error) & finite, stable)
    fading.overflow = strays & finite
    allowed = plain.where(~strays, stable)
    excused = not is_ordinary(data)
    result = stable.stored(data.dtype, allowed=(allowed,), unstable=(fading,), excused=excused)
    # Ruling max-nan: the function body returns an infinite maximum, which may have passed over NaN.
    others = np.fmax.reduce(x.value, over, initial=-np.inf).reshape(powers.shape)
    infinite = fold.any(np.isinf(x.value)) & np.isinf(others)
    return replace(result, also=[np.where(infinite, others, result.value).astype(data.dtype)])


def _powers(integers: Array, over: tuple[int, ...]) -> Array:
    """exp of each one's distance below the largest, which is exact as an unsigned number."""
    top = integers.max(over, keepdims=True)
    below = np.subtract(top, integers, dtype=np.uint64, casting="unsafe")
    return np.asarray(np.exp(-below.astype(np.float64)))


def wide_integer_traits(op: str, data: Array, over: int | tuple[int, ...]) -> Iterator[Fact]:
    """Whether a detour through float64 could lose digits of an integer result."""
    if is_integer(data.dtype) and data.size:
        sizes = np.abs(data.astype(np.float64)) ** (2 if op.endswith(("L2", "Square")) else 1)
        reach = np.maximum(sizes, 1).prod(over) if op.endswith("Prod") else sizes.sum(over)
        yield from (Trait("total", ">=", 2**bits) for bits in (31, 53) if reach.max() >= 2.0**bits)


def layout_traits(shape: tuple[int, ...], over: Sequence[int]) -> Iterator[Fact]:
    """How the kept (K) and reduced (R) axes lie, since runtimes have a kernel for each pattern."""
    count = math.prod(shape[axis] for axis in over)
    kept = math.prod(length for axis, length in enumerate(shape) if axis not in over)
    if not count:
        yield "empty set"
    if count and kept:
        counts = (*count_traits("terms", count), *count_traits("rows", kept))
        yield from (trait for trait in counts if trait.relation != "=")
        pattern = "".join("KR"[axis in over] for axis, length in enumerate(shape) if length > 1)
        for part, words in (("KR", "before"), ("RK", "after"), ("RK+R", "between")):
            if re.search(part, pattern):
                yield Trait("kept axis", "kind", words)


LAYOUT_ENABLING: Pattern = [*several("terms", "rows"), Trait("axes", "given")]
LAYOUT_IMPLIES: Pairs = [
    (more("terms", "rows"), more("size")),
    (
        about("kept axis"),
        [
            *several("terms", "rows", "size"),
            "several long axes",
            Trait("rank", ">=", 2),
            Trait("axes", "given"),
            Trait("axes", "set"),
        ],
    ),
    (Trait("kept axis", "kind", "between"), [about("kept axis"), Trait("rank", ">=", 3)]),
    ("empty set", Trait("input", "empty")),
]


@traits(
    *REDUCTIONS,
    enabling=LAYOUT_ENABLING,
    replaces=[more("axes"), Trait("axes", "empty")],
    same=[
        ([Trait("axes", "=", "[]"), Trait("axes", "omitted")], Trait("axes", "no")),
        ("empty set", Trait("input", "empty")),
    ],
    implies=[
        *LAYOUT_IMPLIES,
        (
            "nothing reduced",
            [Trait("noop_with_empty_axes", "=", 1), Trait("noop_with_empty_axes", "set")],
        ),
        (more("total"), that("reaches", "data")),
        (
            "smaller terms carry the result past an integer",
            [contents("data"), more("terms", "size")],
        ),
    ],
    edge=["infinite maximum", "smaller terms carry the result past an integer", more("total")],
)
def reduce_traits(
    step: Step, data: Array, axes: Axes = None, *, noop_with_empty_axes: int = 0, **_: Any
) -> Iterator[Fact]:
    over, op = reduced_axes(data.ndim, axes, noop_with_empty_axes), step.op
    if len(set(over)) < len(over):
        return
    yield from layout_traits(data.shape, over)
    if axes is not None and not len(axes):
        yield Trait("axes", "=", "[]")
    if noop_with_empty_axes and not over:
        yield "nothing reduced"
    if list(over) != sorted(over):
        yield "axes out of order"
    if op == "ReduceLogSumExp":
        if data.size and np.isinf(data.astype(np.float64).max(over)).any():
            yield "infinite maximum"
        if data.size and is_integer(data.dtype):
            powers = _powers(data, over)
            if (np.log(powers.sum(over)) // 1 > np.log((powers == 1).sum(over)) // 1).any():
                yield "smaller terms carry the result past an integer"
    elif op not in ("ReduceMax", "ReduceMin"):
        yield from wide_integer_traits(op, data, over)
