"""Sums and products of many elements, for the reductions and the cumulative operators."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opdiff.core.dtypes import DType, integer_range
from opdiff.core.expectation import Within
from opdiff.core.values import Array
from opdiff.operators import require
from opdiff.oracles.bounds import Approx, exactly, precision_of


def scalar(value: Array, name: str) -> Any:
    require(value.size == 1, f"{name} must be one number")
    return value.item()


@dataclass(frozen=True)
class Fold:
    """Which elements meet in each result. They may be combined in any order."""

    combine: Callable[[np.ufunc, Array], Array]
    count: Any  # how many do

    def total(self, terms: Array) -> Array:
        return self.combine(np.add, terms)

    def any(self, mask: Array) -> Array:
        return self.combine(np.logical_or, mask)

    def sum(self, terms: Approx, dtype: DType) -> Approx:
        total = terms.sum(self.total, self.count)
        # Small integers add up exactly, so one lost term shows however long the sum is.
        fractional = self.any((terms.size % 1 != 0) | (terms.error != 0))
        exact = ~fractional & (self.total(terms.size) <= precision_of(dtype).whole)
        return Approx(total.value, np.where(exact, 0, total.error), total.precision, total.overflow)

    def product(self, factors: Approx) -> Approx:
        precision, value = factors.precision, self.combine(np.multiply, factors.value)
        sizes = np.where(factors.size == 0, 1, factors.size)
        # The furthest that a partial product can stray, in the worst order.
        highest = self.combine(np.multiply, np.maximum(sizes, 1))
        lowest = self.combine(np.multiply, np.minimum(sizes, 1))
        growth = np.expm1(np.maximum(self.count - 1, 0) * precision.unit)
        underflows = lowest * precision.unit < precision.underflow
        error = growth * np.where(np.isfinite(value), np.abs(value), 0)
        error = error + np.where(underflows, self.count * precision.underflow * highest, 0)
        unknown = np.isinf(highest) & self.any(factors.size < 1)  # float64 itself overflows
        unknown |= underflows & np.isinf(value)
        overflow = highest * (1 + growth) > precision.largest
        return Approx(value, np.where(unknown, np.inf, error), precision, overflow)

    def may_wrap(self, terms: Array, dtype: DType) -> Array:
        """Where a sum of Python's integers leaves the type's range in some order."""
        low, high = integer_range(dtype)
        rise, fall = (self.total(np.where(side, terms, 0)) for side in (terms > 0, terms < 0))
        return np.asarray((fall < low) | (rise > high))

    def integer_sum(self, terms: Array, dtype: DType) -> Within:
        low, high = integer_range(dtype)
        total = np.asarray(self.total(terms.astype(object)), object)
        overflows = np.asarray((total < low) | (total > high))  # ruling integer-overflow
        return exactly(np.where(overflows, 0, total).astype(dtype), unspecified=overflows)

    def integer_product(self, factors: Array) -> Within:
        wrapped = self.combine(np.multiply, factors).astype(factors.dtype)
        estimate = self.combine(np.multiply, factors.astype(np.float64))
        # Ruling integer-overflow. A product that has wrapped is off by the type's whole range.
        overflows = np.abs(estimate - wrapped) > integer_range(factors.dtype)[1] / 2
        return exactly(wrapped, unspecified=overflows)
