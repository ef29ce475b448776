"""How a scatter combines its updates with the data."""

import math
from dataclasses import dataclass, replace

import numpy as np

from opdiff.core.dtypes import STRING, integer_range, is_complex, is_float, is_integer
from opdiff.core.expectation import Expectation, Unspecified, Within, unexcused_overflow
from opdiff.core.values import Array, widened
from opdiff.operators import presume, require
from opdiff.oracles.bounds import ANY_ZERO, Approx, exactly, precision_of

REDUCTIONS_SINCE = {"none": 9, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}
_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@dataclass(frozen=True)
class _Groups:
    """Each element of the data with the updates that address it, as `terms` in one array."""

    shape: tuple[int, ...]
    positions: Array
    terms: Array  # the data's rows, then the updates' rows

    def combine(self, ufunc: np.ufunc, terms: Array) -> Array:
        rows = len(terms) - len(self.positions)
        result = terms[:rows].copy()
        ufunc.at(result, self.positions, terms[rows:])
        return result.reshape(self.shape)

    def total(self, terms: Array) -> Array:
        return self.combine(np.add, terms)

    def any(self, mask: Array) -> Array:
        return self.combine(np.logical_or, mask)

    @property
    def counts(self) -> Array:
        return self.total(np.ones(self.terms.shape, np.int64))


def scattered(
    data: Array, rows: Array, positions: Array, updates: Array, reduction: str, version: int
) -> Expectation:
    """`rows` is the data as a matrix, and each row of `updates` goes to one of the `positions`."""
    require(version >= REDUCTIONS_SINCE.get(reduction, math.inf), f"no reduction {reduction!r}")
    require(updates.dtype == data.dtype, "data and updates differ in type")
    if reduction == "none":
        presume(len(np.unique(positions)) == len(positions), "two updates address one place")
        result = rows.copy()
        result[positions] = updates
        return result.reshape(data.shape)

    numeric = is_float(data.dtype) or is_integer(data.dtype)
    require(numeric or reduction != "mean", "mean needs integers or floats")
    if data.dtype == STRING or (is_complex(data.dtype) and reduction in ("max", "min")):
        # Ruling unordered-types.
        return Unspecified(f"{reduction} has no meaning for this type")
    groups = _Groups(data.shape, positions, np.concatenate([rows, updates]))
    if reduction in ("max", "min") or data.dtype == np.bool_:
        reduced = _selected(groups, _UFUNCS[reduction])
    elif is_integer(data.dtype):
        reduced = _integer_arithmetic(groups, reduction)
    elif reduction == "mul":
        reduced = _product(groups)
    else:
        reduced = _sum(groups, reduction)
    touched = groups.counts > 1
    return replace(
        reduced,
        value=np.where(touched, reduced.value, data),
        bound=np.where(touched, reduced.bound, 0),
        loose=None if reduced.loose is None else np.where(touched, reduced.loose, 0),
    )


def _selected(groups: _Groups, ufunc: np.ufunc) -> Within:
    dtype = groups.terms.dtype
    result = groups.combine(ufunc, widened(groups.terms))
    if not is_float(dtype):
        return exactly(result.astype(dtype))
    # Ruling max-nan: the text does not say whether NaN wins, or which zero is larger.
    by_nan = np.isnan(result) & groups.any(~np.isnan(groups.terms))
    return Within(result.astype(dtype), np.where(np.isnan(result), np.inf, ANY_ZERO), by_nan=by_nan)


def _integer_arithmetic(groups: _Groups, reduction: str) -> Within:
    dtype, terms = groups.terms.dtype, groups.terms.astype(object)  # Python's integers never wrap
    low, high = integer_range(dtype)
    result = groups.combine(np.multiply if reduction == "mul" else np.add, terms)
    if reduction == "mean":
        mean = (result // groups.counts.astype(object)).astype(dtype)
        rise, fall = groups.total(np.maximum(terms, 0)), groups.total(np.minimum(terms, 0))
        return replace(exactly(mean), overflow=unexcused_overflow((fall < low) | (rise > high)))
    overflows = (result < low) | (result > high)  # ruling integer-overflow
    return exactly(np.where(overflows, 0, result).astype(dtype), unspecified=overflows)


# The text's loop stores into the output at every step, so these two work in the data's own type
# whatever the backend's profile, and overflow in some order of the loop is not an error.


def _sum(groups: _Groups, reduction: str) -> Within:
    dtype = groups.terms.dtype
    if is_complex(dtype):
        real, imag = (
            _sum(_Groups(groups.shape, groups.positions, part), reduction)
            for part in (groups.terms.real, groups.terms.imag)
        )
        value = np.stack([real.value, imag.value], axis=-1).view(dtype)[..., 0]
        return Within(value, np.maximum(real.bound, imag.bound))
    terms, counts = Approx.of(groups.terms, precision_of(dtype)), groups.counts
    total = terms.sum(groups.total, counts, at_worst=True)
    whole = ~groups.any(terms.size % 1 != 0) & (groups.total(terms.size) <= terms.precision.whole)
    error = np.where(whole, 0, total.error)
    if reduction == "mean":
        total = Approx(total.value, error, total.precision, total.overflow)
        return (total / Approx(counts * 1.0, 0.0, total.precision)).stored(dtype)
    error = np.where(total.overflow, np.inf, error)
    return Approx(total.value, error, total.precision).stored(dtype)


def _product(groups: _Groups) -> Within:
    dtype, terms = groups.terms.dtype, widened(groups.terms)
    precision, steps = precision_of(dtype), groups.counts - 1
    result = groups.combine(np.multiply, terms)
    sizes = np.where(np.isfinite(terms) & (terms != 0), np.abs(terms), 1)
    highest = groups.combine(np.multiply, np.maximum(sizes, 1))
    lowest = groups.combine(np.multiply, np.minimum(sizes, 1))
    # A complex product is four products and two sums, and the text is silent on its infinities.
    roundings = steps * (4 if is_complex(dtype) else 1)
    growth = (1 + precision.unit) ** roundings - 1
    error = growth * np.abs(np.where(np.isfinite(result), result, 0))
    underflows = lowest * precision.unit < precision.underflow
    error = error + np.where(underflows, roundings * precision.underflow * highest, 0)
    special = groups.any(~np.isfinite(terms))
    unspecified = (highest * (1 + growth) > precision.largest) | (special & underflows)
    if is_complex(dtype):
        bound = np.where(unspecified | special, np.inf, 2 * error + ANY_ZERO)
        return Within(result.astype(dtype), bound)
    exact = ~groups.any(sizes % 1 != 0) & (highest <= precision.whole)
    error = np.where(unspecified, np.inf, np.where(exact, 0, error))
    return Approx(result, error, precision).stored(dtype)
