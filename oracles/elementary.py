"""Elementary functions of `Approx` values.

A sound library is good to a few units in the last place. Functions that vector code fits with one
polynomial or ratio over their range are good to a few units of 1, so they get an absolute term too.
"""

import math
from collections.abc import Callable

import numpy as np

from opdiff.core.values import Array
from opdiff.oracles.bounds import Approx

ULPS = 4  # what OpenCL's full profile asks of sin, cos and the inverse functions


def elementary(
    x: Approx,
    function: Callable[[Array], Array],
    *,
    absolute: bool = False,
    slope: float | None = None,
    ulps: float = ULPS,
) -> Approx:
    """`function` of x. It is monotonic, or else no steeper than `slope`."""
    value, precision = function(np.asarray(x.value)), x.precision
    passed_on = x.error * (slope or 0)
    if slope is None and np.any(x.error):
        ends = [function(np.asarray(x.value + side)) for side in (x.error, -x.error)]
        reach = np.maximum(*(np.where(end == value, 0, np.abs(end - value)) for end in ends))
        passed_on = np.where(np.isnan(x.value), x.error, reach)
    size = np.where(np.isfinite(value), np.abs(value), 0)
    own = ulps * (2 * precision.unit * (size + passed_on + absolute) + precision.underflow)
    return Approx(value, passed_on + own, precision, x.overflow)


def exp(x: Approx) -> Approx:
    return elementary(x, np.exp)


def log(x: Approx) -> Approx:
    return elementary(x, np.log, absolute=True)


def tanh(x: Approx) -> Approx:
    return elementary(x, np.tanh, absolute=True)


def sigmoid(x: Approx) -> Approx:
    return elementary(x, lambda t: np.exp(-np.logaddexp(0, -t)), absolute=True)


def softplus(x: Approx) -> Approx:
    return elementary(x, lambda t: np.logaddexp(0, t), absolute=True)


def erf(x: Approx) -> Approx:
    return elementary(x, np.vectorize(math.erf, otypes=[np.float64]), absolute=True)


def maximum(a: Approx, b: Approx) -> Approx:
    """NaN wins. An error counts only as far as it could change the result."""
    value = np.maximum(a.value, b.value)
    high = np.maximum(a.value + a.error, b.value + b.error)
    low = np.maximum(a.value - a.error, b.value - b.error)
    either = np.maximum(a.error, b.error)
    # The subtraction loses an error below float64's last place, so it only tells if there is one.
    apart = (high == low) & (np.where(a.value >= b.value, a.error, b.error) == 0)
    return Approx(value, np.where(apart, 0, either), a.precision, a.overflow | b.overflow)


def minimum(a: Approx, b: Approx) -> Approx:
    return -maximum(-a, -b)


def softmax(x: Approx, axis: int) -> Approx:
    """With the largest element taken off first, as any sound implementation does.

    A row that has NaN or +inf, or only -inf, comes out as NaN.
    """
    powers = exp(shifted(x, axis))
    y = powers / powers.sum(lambda array: array.sum(axis, keepdims=True), x.shape[axis])
    # Vector code cuts exp off at about the least normal number, which is 4 / largest.
    cut_off = np.where(x.special, 0, 4 / x.precision.largest)
    return Approx(y.value, y.error + cut_off, y.precision, y.overflow)


def shifted(x: Approx, axis: int | tuple[int, ...]) -> Approx:
    """x less its largest element. Any shift cancels later, so that one's own error is no matter."""
    top = np.max(x.value, axis, keepdims=True, initial=-np.inf)
    result = x - x.constant(top)
    # A difference that overflows to -inf has a power of 0 all the same.
    result.overflow = x.overflow
    return result
