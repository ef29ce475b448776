"""Running sums, products and log-sum-exps along an axis."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.dtypes import is_integer
from opdiff.core.expectation import Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, traits
from opdiff.oracles.bounds import Approx, working_precision
from opdiff.oracles.elementary import ULPS
from opdiff.oracles.onnx.moving.arguments import one_axis
from opdiff.oracles.onnx.reductions.folds import Fold, scalar
from opdiff.oracles.onnx.reductions.reduce import (
    LAYOUT_ENABLING,
    LAYOUT_IMPLIES,
    layout_traits,
    wide_integer_traits,
)
from opdiff.traits import Fact


def _prefixes(shape: tuple[int, ...], axis: int, exclusive: int = 0, reverse: int = 0) -> Fold:
    def combine(ufunc: np.ufunc, terms: Array) -> Array:
        rows = np.moveaxis(terms, axis, 0)[:: -1 if reverse else 1]
        if exclusive:
            rows = np.roll(rows, 1, 0)
            rows[:1] = ufunc.identity
        return np.moveaxis(ufunc.accumulate(rows, 0)[:: -1 if reverse else 1], 0, axis)

    return Fold(combine, combine(np.add, np.ones(shape)))


@oracle("CumSum", "CumProd", newest=26)
def cumulative(ctx: Context, x: Array, axis: Array, *, exclusive: int, reverse: int) -> Within:
    fold = _prefixes(x.shape, one_axis(scalar(axis, "axis"), x.ndim), exclusive, reverse)
    if is_integer(x.dtype):
        return fold.integer_sum(x, x.dtype) if ctx.op == "CumSum" else fold.integer_product(x)
    terms = Approx.of(x, working_precision(ctx.profile, x.dtype))
    return (fold.sum(terms, x.dtype) if ctx.op == "CumSum" else fold.product(terms)).stored(x.dtype)


@oracle("LogCumSumExp", newest=29)
def log_cum_sum_exp(ctx: Context, x: Array, *, axis: int) -> Within:
    fold = _prefixes(x.shape, one_axis(axis, x.ndim))
    precision = working_precision(ctx.profile, x.dtype)
    y = fold.combine(np.logaddexp, x.astype(np.float64))
    # Each step rounds its result and takes an exp and a log; none magnifies an earlier error.
    # The text demands a stable form, so no overflow on the way is excused.
    error = fold.count * precision.unit * (np.abs(y) + 4 * ULPS)
    return Approx(y, np.where(np.isfinite(y), error, 0), precision).in_one_step().stored(x.dtype)


@traits("CumSum", "CumProd", "LogCumSumExp", enabling=LAYOUT_ENABLING, implies=LAYOUT_IMPLIES)
def cumulative_traits(step: Step, x: Array, axis: Array | int, **_: Any) -> Iterator[Fact]:
    along = np.asarray(axis).item() % x.ndim
    yield from layout_traits(x.shape, [along])
    yield from wide_integer_traits(step.op, x, along)
