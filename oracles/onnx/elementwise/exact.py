"""Elementwise results that IEEE 754 or integer arithmetic fixes, and what they leave open."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from opdiff.core.dtypes import bit_width
from opdiff.core.errors import InvalidCase
from opdiff.core.expectation import Within
from opdiff.core.values import Array
from opdiff.core.verdict import IMPRECISE_MULTIPLE
from opdiff.operators import require
from opdiff.oracles.bounds import exactly, precision_of


def common_shape(*operands: Array) -> tuple[int, ...]:
    shapes = [operand.shape for operand in operands]
    if len(own := set(shapes) - {()}) < 2:
        return own.pop() if own else ()
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise InvalidCase(f"shapes {[list(s) for s in shapes]} do not broadcast") from None


def require_alike(*operands: Array) -> None:
    require(len({operand.dtype for operand in operands}) == 1, "operands must have one type")
    common_shape(*operands)


def negative_zero(x: Array) -> Array:
    return np.asarray((x == 0) & np.signbit(x))


def any_of(value: Array, *others: Array) -> Within:
    """Each element is that of `value` or of one of the others."""
    value = np.asarray(value)
    also = [np.asarray(other) for other in others if other.tobytes() != value.tobytes()]
    return Within(value, np.zeros(()), also=also)


def either_zero(value: Array, where: Array) -> Within:
    """Ruling zero-sign: a zero in these places may have either sign."""
    return any_of(value, np.where(where & (value == 0), -value, value))


def correctly_rounded(value: Array, free_sign: Array | bool = False) -> Within:
    """That very value. A slip in the last places is imprecise."""
    precision, size = precision_of(value.dtype), np.abs(value.astype(np.float64))
    last_place = np.where(np.isfinite(size), 2 * precision.unit * size + precision.underflow, 0)
    also = either_zero(value, np.asarray(free_sign)).also if np.count_nonzero(free_sign) else ()
    return Within(value, np.zeros(value.shape), IMPRECISE_MULTIPLE * last_place, also)


def selected(value: Array, candidates: Sequence[Array]) -> Within:
    """A largest or smallest candidate.

    Ruling max-nan: with a NaN among them any candidate will do, and so will either of two zeros.
    """
    if not (value != value).any() and not any(negative_zero(c).any() for c in candidates):
        return exactly(np.asarray(value))
    open_ = value != value
    result = any_of(value, *(np.where(open_ | (c == value), c, value) for c in candidates))
    result.by_nan = np.asarray(open_ & reduce(np.logical_or, (c == c for c in candidates)))
    return result


def overflowed(wrapped: Array, real: Array) -> Array:
    """Where integer arithmetic left its type: it then misses float64's estimate by far."""
    return np.asarray(~(np.abs(real - wrapped) < 2.0 ** (bit_width(wrapped.dtype) - 1)))
