"""Reading a tensor between its cells, at coordinates that a runtime has had to round."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opdiff.core.dtypes import (
    DType,
    PrecisionProfile,
    integer_range,
    is_complex,
    is_float,
    is_integer,
)
from opdiff.core.expectation import Overflow, Within
from opdiff.core.values import Array
from opdiff.oracles.bounds import Approx, Precision, working_precision


@dataclass(frozen=True)
class Taps:
    """The cells that a filter reads for each coordinate, listed along the last axis."""

    cells: Array  # these may lie outside the tensor
    weights: Array
    rounding: Array  # the error of a weight, were the coordinate exact
    drift: Array  # what the coordinate's error adds to that


def taps(
    at: Approx, cubic_a: float | None = None, stretch: float = 1, within: int | None = None
) -> Taps:
    """A linear filter, or Keys's cubic one. Cells outside an axis of length `within` get no say."""
    unit, centre = at.precision.unit, at.value[..., None]
    error = np.broadcast_to(at.error, at.shape)[..., None]
    # Cells at the very end of the filter have no weight, but a runtime may still read them.
    radius = (1 if cubic_a is None else 2) * stretch * (1 + 4 * unit) + error
    first = np.ceil(centre - radius)
    cells = first + np.arange((np.floor(centre + radius) - first).max(initial=0) + 1)
    read = cells <= centre + radius
    if within is not None:
        read &= (cells >= 0) & (cells < within)

    t = np.abs(cells - centre) / stretch
    if (a := cubic_a) is None:
        weights, slope, roundings = np.maximum(1 - t, 0), 1.0, 4.0
    else:
        near, far = ((a + 2) * t - (a + 3)) * t * t + 1, a * (((t - 5) * t + 8) * t - 4)
        weights = np.where(t <= 1, near, far * (t < 2))
        slope, roundings = 1.5 + abs(a), 16 + 48 * abs(a)  # the sizes of the terms, which cancel
    weights, rounding, drift = (
        weights * read,
        roundings * unit * read,
        slope * error / stretch * read,
    )
    if stretch > 1 or within is not None:
        total, lost = weights.sum(-1, keepdims=True), rounding.sum(-1, keepdims=True)
        least = np.maximum(np.abs(total) - lost - drift.sum(-1, keepdims=True), 0)
        weights = np.divide(weights, total, out=np.zeros_like(weights), where=least > 0)
        rounding = (rounding + np.abs(weights) * lost) / least + np.abs(weights) * t.shape[
            -1
        ] * unit
        drift = drift / least
    return Taps(cells.astype(np.int64), weights, rounding, drift)


def blend(cells: Approx, taps: Taps, shape: tuple[int, ...]) -> Approx:
    """The weighted sum over the last axis. `shape` lines the taps up with the cells."""
    weights, rounding, drift = (p.reshape(shape) for p in (taps.weights, taps.rounding, taps.drift))
    precision, count = cells.precision, weights.shape[-1]
    values, known, most = cells.value, cells.error, np.abs(weights) + rounding + drift
    if cells.special is not False:
        # Ruling zero-weight: a cell that may have no weight may be skipped, or multiplied by 0.
        doubtful = cells.special & (np.abs(weights) <= rounding + drift)
        values, known = np.where(doubtful, 0, values), np.where(doubtful, np.inf, known)

    def total(terms: Any, factors: Array) -> Any:
        return np.einsum("...k,...k->...", np.broadcast_to(terms, cells.shape), factors)

    value = total(values, weights)
    error = total(cells.size, rounding + count * precision.unit * most) + total(known, most)
    if drift.any():  # the weights add up to 1 wherever the coordinate is, so only contrast counts
        error = error + total(np.abs(values - value[..., None]), drift)
    error = np.where(np.isnan(value), 0, error + count * precision.underflow)
    overflow: Any = False
    if np.any(cells.overflow) or cells.size.max(initial=0) > precision.largest / count / 2:
        overflow = (cells.size.sum(-1) > precision.largest / 2) | (total(cells.overflow, most) > 0)
    return Approx(value, error, precision, overflow)


def resample(x: Approx, axis: int, taps: Taps) -> Approx:
    """Filters one axis. Ruling edge-cells: cells outside it repeat its first and its last."""
    cells = np.clip(taps.cells, 0, x.shape[axis] - 1)
    gathered = x.moved(lambda array: np.moveaxis(array.take(cells, axis), axis + 1, -1))
    return blend(gathered, taps, (len(cells), *[1] * (len(x.shape) - axis - 1), cells.shape[1]))


def sampling_precision(profile: PrecisionProfile, *dtypes: DType) -> Precision:
    """Ruling integer-samples: integers may be interpolated in float32."""
    parts = (np.empty(0, dtype).real.dtype if is_complex(dtype) else dtype for dtype in dtypes)
    return working_precision(profile, *(d if is_float(d) else np.dtype(np.float32) for d in parts))


def is_numeric(dtype: DType) -> bool:
    return is_float(dtype) or is_integer(dtype) or is_complex(dtype)


def is_short(numbers: Any, most: float) -> Any:
    """Multiples of 1/256 up to `most`, which a few sums and products leave exact in float32."""
    return (numbers * 256 % 1 == 0) & (np.abs(numbers) <= most)


def interpolated(x: Array, precision: Precision, sample: Callable[[Approx], Approx]) -> Within:
    """What `sample` makes of numbers of any type, stored in that type."""
    if is_complex(x.dtype):
        real, imaginary = (interpolated(part, precision, sample) for part in (x.real, x.imag))
        return Within.complex(real, imaginary, x.dtype)
    numbers = x.astype(np.float64)
    # Ruling zero-weight: beside infinity, a + t * (b - a) and (1 - t) * a + t * b part ways.
    infinite = np.isinf(numbers)
    numbers = np.where(infinite, 0, numbers)
    # Even a cell that is only passed on may be converted, or added up from equal shares of itself.
    error = 8 * (np.nan_to_num(np.abs(numbers)) * precision.unit + precision.underflow)
    result = sample(Approx(numbers, np.where(infinite, np.inf, error), precision))
    return _whole(result, x.dtype) if is_integer(x.dtype) else result.stored(x.dtype)


def _whole(result: Approx, dtype: DType) -> Within:
    """Ruling integer-samples: rounded down, toward zero or to nearest; unspecified if too big."""
    top = result.value + result.error
    low, high = (
        np.floor(result.value - result.error),
        np.maximum(np.trunc(top), np.floor(top + 0.5)),
    )
    least, most = integer_range(dtype)
    free = ~((top > least - 1) & (result.value + 0.5 >= least) & (high < float(most + 1)))
    low, high = (np.where(free, 0, np.maximum(end, least)) for end in (low, high))
    below, above = np.floor((low + high) / 2), np.ceil((low + high) / 2)
    nearer = result.value - below < above - result.value
    value, other = (
        np.where(nearer, *pair).astype(dtype) for pair in ((below, above), (above, below))
    )
    bound = np.where(free, np.inf, below - low)
    # Fixed-point weights, or rounding after each axis, cost a unit more.
    whole = Within(value, bound, np.where(result.overflow, np.inf, bound + 1), [other])
    if np.any(result.overflow):  # it may wrap to any value
        whole.overflow = Overflow(np.broadcast_to(result.overflow, value.shape), value)
    return whole
