"""Error bounds: arithmetic that carries the most error that a sound implementation would have.

An oracle writes its formula on `Approx` values. Each operation computes in float64 and adds what
one rounding in the backend's working type could cost, so the bound is derived, not chosen.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, lru_cache, reduce
from typing import Any, Self

import numpy as np

from opdiff.core.dtypes import DTYPES, DType, PrecisionProfile, dtype_name, float_info
from opdiff.core.expectation import Overflow, Within
from opdiff.core.values import Array
from opdiff.core.verdict import IMPRECISE_MULTIPLE
from opdiff.oracles import sums

# Stands for "no error" where the sign of a zero is free; a bound of 0 would fix the sign too.
ANY_ZERO = float(np.finfo(np.float64).smallest_subnormal)
_ANY_NUMBER = 1e300  # as an error: any but that of NaN or infinity
ORDINARY = 2**14  # the largest magnitude of an ordinary input
_FLOAT32_UNIT = 2.0**-24
_FLOAT64_UNIT = 2.0**-53
_MOST_FOR_BLAS = 4096  # beyond this it may start threads, which costs more than it saves

Total = Callable[[Array], Array]
Products = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Precision:
    unit: float  # relative error of one rounding, the oracle's own included
    underflow: float  # absolute error of one rounding
    largest: float
    whole: float  # integers up to here are exact
    calm: float  # numbers whose squares add up to less are far from overflow
    first_look: bool  # see PrecisionProfile
    stretch: float = 1  # after a long sum, how many times its likely error the worst one is


@lru_cache(maxsize=256)
def _after(precision: Precision, *stretches: float) -> Precision:
    return replace(precision, stretch=max(precision.stretch, *stretches))


def _common(one: Precision, other: Precision) -> Precision:
    return one if other.stretch <= one.stretch else _after(one, other.stretch)


@cache
def precision_of(dtype: DType, first_look: bool = False) -> Precision:
    info = float_info(dtype)
    return Precision(
        float(info.eps) / 2 + _FLOAT64_UNIT,
        float(info.smallest_subnormal),
        float(info.max),
        2 / float(info.eps),
        min(float(info.max) / 4, 1e150) ** 2,
        first_look,
    )


@cache
def working_precision(profile: PrecisionProfile, *dtypes: DType) -> Precision:
    """The coarsest of the types that the backend computes these operands in."""
    computes_in = dict(profile.computes_in)
    names = map(dtype_name, dtypes)
    working = [
        precision_of(DTYPES[computes_in.get(name, name)], profile.first_look) for name in names
    ]
    return max(working, key=lambda precision: precision.unit)


def _any(flags: Any) -> bool:
    """np.any takes long over a plain number, which these mostly are."""
    return bool(np.count_nonzero(flags) if isinstance(flags, np.ndarray) else flags)


def _is_zero(error: Any) -> bool:
    """Whether it is the plain 0 of an exact operand."""
    return type(error) is float and not error


def _broadcast(field: Any, shape: tuple[int, ...]) -> Any:
    return field if np.shape(field) == shape else np.broadcast_to(field, shape)


def _is_calm(sizes: Any, precision: Precision) -> Any:
    """True only if all are finite and far from overflow, by the quickest test for so many."""
    if sizes.size > _MOST_FOR_BLAS:
        return np.maximum.reduce(sizes, None) < precision.largest / 4
    return np.vdot(sizes, sizes) < precision.calm


def _overflows(size: Any, precision: Precision) -> Any:
    return not _is_calm(size, precision) and size > precision.largest


class Approx:
    """A true value, the bound on a computed one's error, and where that one may have overflowed.

    An infinite error means that nothing is known. NaN and infinity from the inputs are exact.
    """

    __slots__ = ("error", "overflow", "precision", "size", "special", "value")

    def __init__(self, value: Any, error: Any, precision: Precision, overflow: Any = False) -> None:
        self.value, self.error, self.precision, self.overflow = value, error, precision, overflow
        self.size = np.abs(value)  # 0 where the value is NaN or infinite
        self.special: Any = False
        # One cheap test keeps ordinary values off the slow path.
        reach = self.size if _is_zero(error) else self.size + error
        if _is_calm(reach, precision):
            return
        if not np.maximum.reduce(reach, None, initial=0) <= precision.largest:
            self.special = ~np.isfinite(value)
            self.size = np.where(self.special, 0, self.size)
            self.error = np.where(np.isnan(error), np.inf, error)
            reach = self.size + np.where(np.isinf(self.error), 0, self.error)
            self.overflow = overflow | (reach > precision.largest)

    @classmethod
    def of(cls, array: Array, precision: Precision) -> Self:
        """An operand, which is rounded only if its type is finer than the working one."""
        exact = cls(array.astype(np.float64), 0.0, precision)
        if precision_of(array.dtype).unit >= precision.unit:
            return exact
        return cls(exact.value, exact.size * precision.unit + precision.underflow, precision)

    @classmethod
    def attribute(cls, number: float, precision: Precision) -> Self:
        """An attribute is a float32, but the text gives defaults such as 1e-5 in decimal."""
        return cls(np.float64(number), abs(number) * _FLOAT32_UNIT, precision)

    def constant(self, number: Any, *, rounded: bool = False) -> "Approx":
        """A number of the formula, in the same precision. One such as pi is `rounded`."""
        value = np.asarray(number, np.float64)
        return Approx(
            value, np.abs(value) * self.precision.unit if rounded else 0.0, self.precision
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(np.shape(self.value))

    def moved(self, move: Callable[[Array], Array]) -> "Approx":
        """Reshaped, transposed, gathered or padded with zeros: `move` does no arithmetic."""
        return Approx.joined(move, self)

    def __getitem__(self, index: Any) -> "Approx":
        return self.moved(lambda array: array[index])

    @staticmethod
    def joined(join: Callable[..., Array], *parts: "Approx") -> "Approx":
        """Stacked, concatenated or selected from: `join` does no arithmetic."""

        def of(field: str, unset: Any) -> Any:
            fields = [getattr(part, field) for part in parts]
            if all(each is unset or (np.ndim(each) == 0 and not each) for each in fields):
                return unset
            return join(*(_broadcast(f, p.shape) for f, p in zip(fields, parts, strict=True)))

        value = join(*(np.asarray(part.value) for part in parts))
        overflow = of("overflow", False)
        overflow = overflow if overflow is False else overflow != 0
        precision = reduce(_common, (part.precision for part in parts))
        return Approx(value, of("error", 0.0), precision, overflow)

    def where(self, condition: Any, other: "Approx") -> "Approx":
        """This where the condition holds, and the other elsewhere."""
        return Approx.joined(lambda a, b: np.asarray(np.where(condition, a, b)), self, other)

    def unknown_where(self, condition: Any) -> "Approx":
        error = np.where(condition, np.inf, self.error)
        return Approx(self.value, error, self.precision, self.overflow)

    def in_one_step(self) -> "Approx":
        """For a result that has no intermediates, so that no overflow on the way can excuse it."""
        result = copy(self)
        result.overflow = False
        return result

    def rounded_to(self, dtype: DType) -> "Approx":
        """An intermediate that the specification stores in a coarser type."""
        coarse = precision_of(dtype)
        if coarse.unit <= self.precision.unit:
            return self
        reach = self.size + self.error
        error = self.error + reach * coarse.unit + coarse.underflow
        return Approx(self.value, error, self.precision, self.overflow | (reach > coarse.largest))

    def __neg__(self) -> "Approx":
        return Approx(-self.value, self.error, self.precision, self.overflow)

    def __abs__(self) -> "Approx":
        return Approx(np.abs(self.value), self.error, self.precision, self.overflow)

    def __add__(self, other: "Approx") -> "Approx":
        return self._rounded(other, self.value + other.value, self.error + other.error)

    def __sub__(self, other: "Approx") -> "Approx":
        return self._rounded(other, self.value - other.value, self.error + other.error)

    def __mul__(self, other: "Approx") -> "Approx":
        if _is_zero(other.error):
            error = self.error if _is_zero(self.error) else self.error * other.size
        else:
            error = self.error * (other.size + other.error) + other.error * self.size
        return self._rounded(other, self.value * other.value, error, signs_matter=True)

    def __truediv__(self, other: "Approx") -> "Approx":
        """Rounded twice, to allow for multiplying by a reciprocal."""
        value = self.value / other.value
        least = np.maximum(np.abs(other.value) - other.error, 0)
        quotient = self.size / least
        error = (self.error + quotient * other.error) / least + quotient * self.precision.unit
        error = error + self.size * self.precision.underflow
        return self._rounded(other, value, error, signs_matter=True)

    def sqrt(self) -> "Approx":
        """Good to a few roundings, as a reciprocal square root is."""
        root = np.sqrt(self.size)
        # The root falls faster below a value than it rises above it.
        error = np.where(self.error <= self.size, self.error / (root + ANY_ZERO), np.inf)
        error = np.where(self.special, self.error, error + 2 * self.precision.unit * root)
        return self._rounded(self, np.sqrt(self.value), error)

    def sum(self, total: Total, terms: Any, *, at_worst: bool = False) -> "Approx":
        """Sums of at most `terms` elements in any order. `total` adds the elements up.

        `at_worst` is for one whose steps the specification rounds, or whose terms are all equal.
        """
        precision, size, value = self.precision, total(self.size), total(self.value)
        steps = max(terms - 1, 0) if type(terms) is int else np.maximum(terms, 1) - 1
        growth = steps * precision.unit
        if at_worst or not sums.is_long(steps):
            error = size * sums.compounded(growth)
        else:
            if (live := sums.nonzero(self.size, self.error)) is not None:
                steps = np.maximum(steps - total(1.0 - live.astype(np.float64)), 0)
            error, stretch = sums.long_rounding(steps, precision.unit, size, value)
            precision = _after(precision, stretch)
        overflow = _overflows(size, precision)
        if _any(self.error):
            error = error + total(_broadcast(self.error, self.size.shape)) * (1 + growth)
        if _any(self.overflow):
            overflow = overflow | (total(_broadcast(self.overflow, self.size.shape) * 1.0) > 0)
        return Approx(value, error, precision, overflow)

    def mean(self, total: Total, terms: int, count: Any) -> "Approx":
        """Such sums over `count`, whether the sum is divided or each term is."""
        added = self.sum(total, terms + 2)
        mean = added / Approx(np.asarray(count, np.float64), 0.0, self.precision)
        error = mean.error + terms * self.precision.underflow
        return Approx(mean.value, error, mean.precision, mean.overflow)

    def dot(self, other: "Approx", products: Products, terms: Any, alone: bool = False) -> "Approx":
        """Sums of at most `terms` products in any order. `products` is np.matmul, or the like.

        They are `alone` if no fraction from elsewhere is among the terms.
        """
        precision = _common(self.precision, other.precision)
        size, value = products(self.size, other.size), products(self.value, other.value)
        growth = terms * precision.unit
        if sums.is_long(terms):
            steps = terms - self._zero_products(other) if products is np.matmul else terms
            if alone and self._is_whole() and other._is_whole():
                steps = np.where(size <= precision.whole, 0, steps)
            error, stretch = sums.long_rounding(steps, precision.unit, size, value)
            precision = _after(precision, stretch)
        else:
            error = size * sums.compounded(growth)
        error = error + terms * precision.underflow
        overflow = _overflows(size, precision)
        if _any(self.error):
            mine = _broadcast(self.error, self.shape)
            error = error + products(mine, other.size + other.error) * (1 + growth)
        if _any(other.error):
            theirs = _broadcast(other.error, other.shape)
            error = error + products(self.size, theirs) * (1 + growth)

        def touched(left: Any, right: Any) -> Any:
            """Which sums have a product of one of these elements with one of those."""
            sides = zip((left, right), (self, other), strict=True)
            return products(*(np.broadcast_to(m, side.shape) * 1.0 for m, side in sides)) > 0

        if _any(self.overflow) or _any(other.overflow):
            overflow = overflow | touched(self.overflow, True) | touched(True, other.overflow)
        if _any(self.special) or _any(other.special):
            # What infinity is multiplied by must have a sign.
            unsigned = touched(self.special, other._may_be_zero())
            error = np.where(unsigned | touched(self._may_be_zero(), other.special), np.inf, error)
        return Approx(value, error, precision, overflow)

    def _zero_products(self, other: "Approx") -> Any:
        """How many terms of each element of the matrix product are certainly 0."""
        left, right = (sums.nonzero(side.size, side.error) for side in (self, other))
        if left is None and right is None:
            return 0
        if left is None:
            left = np.ones((*np.minimum(self.shape[:-1], 1), self.shape[-1]), np.float32)
        if right is None:
            right = np.ones((self.shape[-1], 1)[: len(other.shape)], np.float32)
        return self.shape[-1] - (left @ right).astype(np.float64)

    def _is_whole(self) -> bool:
        return not _any(self.error) and sums.is_whole(self.size)

    def __matmul__(self, other: "Approx") -> "Approx":
        return self.dot(other, np.matmul, self.shape[-1], alone=True)

    def _rounded(
        self, other: "Approx", value: Any, error: Any, signs_matter: bool = False
    ) -> "Approx":
        precision, size = _common(self.precision, other.precision), np.abs(value)
        reach = size + error
        rounding = reach * precision.unit + precision.underflow
        if self.special is False and other.special is False:
            error, overflow = error + rounding, self.overflow | other.overflow
            if not _is_calm(reach, precision):
                return Approx(value, error, precision, overflow)
            # Oracles spend most of their time here, and the constructor would look again.
            made = object.__new__(Approx)
            made.value, made.error, made.precision = value, error, precision
            made.overflow, made.size, made.special = overflow, size, False
            return made
        # NaN and infinity pass on exactly, but what infinity is multiplied by must have a sign.
        unknown = np.isinf(self.error) | np.isinf(other.error)
        if signs_matter:
            unknown = unknown | self._may_be_zero() | other._may_be_zero()
        passed_on = np.where(unknown, np.inf, precision.underflow)
        error = np.where(self.special | other.special, passed_on, error + rounding)
        return Approx(value, error, precision, self.overflow | other.overflow)

    def _may_be_zero(self) -> Any:
        return (self.error > 0) & (self.error >= np.abs(self.value))

    def stored(
        self,
        dtype: DType,
        *,
        allowed: tuple["Approx", ...] = (),
        unstable: tuple["Approx", ...] = (),
        overflowed: Array | None = None,
        spoilt: Any = None,
        excused: bool = True,
    ) -> Within:
        """The result as an output of this type.

        `allowed` are other forms of the formula that are as good. `unstable` forms are right on
        paper but lose digits, so their errors count as imprecise, though NaN and infinity do not.

        An overflow on the way excuses NaN, infinity and 0, and the value that the rest of the
        formula makes of those, `overflowed`. Where that may be any, `spoilt` is the most it can be.
        An overflow that ordinary inputs bring about in a naive formula is not `excused`.
        """
        value = np.asarray(self.value)
        error = self._worst_error(allowed)
        nearest = value.astype(dtype)
        centre = nearest.astype(np.float64)
        # Rounding is monotonic, so the ends of the interval round to the ends of the stored one.
        high = (value + error).astype(dtype).astype(np.float64)
        low = (value - error).astype(dtype).astype(np.float64)
        bound = np.maximum(np.maximum(high - centre, centre - low), ANY_ZERO)
        if not np.maximum.reduce(bound, None, initial=0) < np.inf:
            reach = [np.where(end == centre, 0, np.abs(end - centre)) for end in (high, low)]
            bound = np.where(np.isnan(value), 0, np.maximum(*reach))
            bound = np.where(np.isnan(bound) | np.isinf(error), np.inf, np.maximum(bound, ANY_ZERO))
        stretch = max(form.precision.stretch for form in (self, *allowed))
        multiple = max(IMPRECISE_MULTIPLE / stretch, 1)
        if self.precision.first_look:
            return Within(nearest, bound, bound, multiple=multiple)

        output = precision_of(dtype)
        last_place = 2 * output.unit * self.size + output.underflow
        worst = self._worst_error(unstable) * stretch + last_place
        loose = np.maximum(IMPRECISE_MULTIPLE * last_place, worst)
        loose = np.where(np.isfinite(value), np.minimum(loose, _ANY_NUMBER), loose)
        loose = np.where(error == 0, 0, loose)  # nothing rounds, so nothing is merely imprecise
        overflows = [f.overflow for f in (self, *allowed, *unstable) if f.overflow is not False]
        if not overflows or not _any(overflow := reduce(np.logical_or, overflows)):
            return Within(nearest, bound, loose, multiple=multiple)
        if spoilt is not None and excused:
            loose = np.where(overflow, np.fmax(loose, self.size + spoilt), loose)
        after = np.zeros((), dtype) if overflowed is None else overflowed.astype(dtype)
        where, after = (np.broadcast_to(part, value.shape) for part in (overflow, after))
        excuse = Overflow(where, after, excused)
        return Within(nearest, bound, loose, multiple=multiple, overflow=excuse)

    def _worst_error(self, forms: tuple["Approx", ...]) -> Any:
        error = self.error
        for form in forms:
            error = np.maximum(error, form.error)
            if form.special is not False or self.special is not False:
                # Forms that are equal on real numbers part ways on infinities.
                same = (form.value == self.value) | (np.isnan(form.value) & np.isnan(self.value))
                error = np.where((form.special | self.special) & ~same, np.inf, error)
        return error


def exactly(value: Array, unspecified: Any = False) -> Within:
    return Within(value, np.where(unspecified, np.inf, np.zeros(value.shape)))


def is_ordinary(*operands: Array | None) -> bool:
    """Whether none is so large, or so far from finite, that a naive formula may be excused."""
    return all((np.abs(x.astype(np.float64)) <= ORDINARY).all() for x in operands if x is not None)
