"""What rounding can cost a sum, whatever the order of its terms.

A short sum is held to the worst case: each step loses one unit of the partial sum. In a long one
that would hide a lost term, or a narrower type. But rounding errors that are not contrived add up
as the root of their number (Ipsen and Zhou, arXiv 1906.10465), so a long sum gets two lines
(ruling long-sum).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from opdiff.core.values import Array

# Independent errors pass this many times the root with a chance of 2 exp(-32), or 3e-14.
_DEVIATIONS = 8
LONG = _DEVIATIONS**2  # up to here the worst case is the narrower of the two
_SPARSE = 4  # zeros are worth counting if at most one element in this many is not one


class Rounding(NamedTuple):
    error: Any
    stretch: float  # how many times that the worst case is


def compounded(growth: Any) -> Any:
    """The relative error of roundings, each on the last, whose units add up to `growth`."""
    if isinstance(growth, float):
        return growth / (1 - growth) if growth < 1 else np.inf
    return np.where(growth < 1, growth / (1 - growth), np.inf)


def is_long(steps: Any) -> bool:
    return bool((steps if type(steps) is int else np.max(steps, initial=0)) > LONG)


def likely_steps(steps: Any) -> Any:
    """How many roundings of the worst kind all of them come to."""
    return np.minimum(steps, _DEVIATIONS * np.sqrt(steps))


def stretch_of(steps: Any) -> float:
    return max(math.sqrt(np.max(steps, initial=0)) / _DEVIATIONS, 1)


def long_rounding(steps: Any, unit: float, size: Array, value: Array) -> Rounding:
    """Of sums that come to `value`, of terms whose magnitudes come to `size`."""
    # No partial sum is beyond all the terms of one sign. The two more steps round the terms.
    partial = np.fmin(0.5 * (size + np.abs(value)), size)
    return Rounding(partial * compounded((likely_steps(steps) + 2) * unit), stretch_of(steps))


def nonzero(size: Array, error: Any) -> Array | None:
    """Which elements may be other than 0, if few are: adding 0 rounds nothing."""
    if np.count_nonzero(size) * _SPARSE > size.size:
        return None
    return np.asarray((size != 0) | (error != 0), np.float32)


def is_whole(numbers: Array) -> bool:
    """A few are asked first, since most tensors are not."""
    return all(
        (part == np.rint(part)).all() for part in (numbers.flat[:: 1 + numbers.size // 8], numbers)
    )
