"""What the quantized operators share: zero points, and rounding to a quantized type."""

import numpy as np

from opdiff.core.dtypes import DTYPES, bit_width, integer_range, is_integer
from opdiff.core.expectation import Expectation, Within, settled
from opdiff.core.values import Array, widened
from opdiff.operators import Context
from opdiff.oracles.bounds import ANY_ZERO, Approx, exactly, working_precision
from opdiff.oracles.onnx.elementwise.cast import to_float

_FLOAT32 = DTYPES["float32"]


def centred(x: Array, zero_point: Array | None) -> Array:
    """x less a zero point that broadcasts to it, as float64.

    That holds every sum of products of 8-bit integers exactly, and multiplies faster than int64.
    """
    numbers = x.astype(np.float64)
    return numbers if zero_point is None else np.asarray(numbers - zero_point.astype(np.float64))


def accumulated(total: Array) -> Expectation:
    """Whole sums as an int32 output. The text lets those that do not fit overflow."""
    overflows = np.abs(total) >= 2**31
    return settled(exactly(np.where(overflows, 0, total).astype(np.int32), overflows))


def requantized(
    ctx: Context,
    total: Array,
    x_scale: Array,
    w_scale: Array,
    y_scale: Array,
    y_zero_point: Array,
    *,
    error: Array | float = 0.0,
    ties_to_even: bool = False,
) -> Within:
    """Sums of centred products, off by `error` at most, as a quantized output.

    The rest broadcast to `total`. Ruling requantize: the scales apply in float32, in any order, so
    a result near a tie may go either way. With `ties_to_even`, not if they are powers of two.
    """
    precision = working_precision(ctx.profile, _FLOAT32)
    x, w, y = (Approx.of(scale, precision) for scale in (x_scale, w_scale, y_scale))
    sums = Approx(total, error + np.abs(total) * precision.unit, precision)
    steps = sums * (x * w / y)
    if ties_to_even:
        exact = (error == 0) & (np.abs(total) <= precision.whole)
        exact = exact & is_power_of_two(x_scale) & is_power_of_two(w_scale)
        steps = exact_where(exact & is_power_of_two(y_scale), steps)
    overflows = (np.abs(total) >= 2**31) | steps.overflow
    return quantized(steps.unknown_where(overflows), y_zero_point)


def is_power_of_two(scale: Array) -> Array:
    return np.asarray(np.abs(np.frexp(scale.astype(np.float64))[0]) == 0.5)


def exact_where(condition: Array, number: Approx) -> Approx:
    """For a scaling by a power of two, which rounds nothing unless it underflows."""
    exact = condition & (number.size > 2.0**-100)
    return Approx(number.value, np.where(exact, 0, number.error), number.precision, number.overflow)


def quantized(steps: Approx, zero_point: Array, *others: Array, saturate: bool = True) -> Within:
    """saturate(round(steps) + zero_point), for any value within the error, or any of `others`."""
    dtype, zero = zero_point.dtype, zero_point.astype(np.float64)
    error = steps.error
    if not is_integer(dtype):  # the sum is rounded, not the quotient
        error = error + (zero != 0) * (steps.size + np.abs(zero)) * steps.precision.unit

    def store(numbers: Array) -> Array:
        if is_integer(dtype):
            least, most = integer_range(dtype)
            whole = np.where(numbers == numbers, np.rint(numbers), 0) + zero
            return np.asarray(np.minimum(np.maximum(whole, least), most)).astype(dtype)
        return to_float(np.asarray(numbers + zero), dtype, saturate)

    # A quotient that is infinite stays so, whatever the error in its divisor.
    error = np.where(np.isfinite(steps.value), error, 0)
    value, low, high = (store(steps.value + side) for side in (0, -error, error))
    unknown = np.isinf(error)
    if is_integer(dtype):
        unknown = unknown | (widened(high) - widened(low) > 1)
    else:
        ends = widened(low), widened(high)
        between = widened(to_float(np.asarray(ends[0] + ends[1]) / 2, dtype, saturate))
        unknown = unknown | ((ends[0] < between) & (between < ends[1]))
    if is_integer(dtype) or bit_width(dtype) < 8:
        # Ruling quantize-nan: these types have none.
        for numbers in (steps.value, *others):
            unknown = unknown | np.isnan(numbers)
    also = [o for o in (low, high, *map(store, others)) if o.tobytes() != value.tobytes()]
    return Within(value, np.where(unknown, np.inf, 0 if is_integer(dtype) else ANY_ZERO), also=also)
