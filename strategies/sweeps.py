"""Every value of the narrow types, and the midpoints at which rounding to them turns."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from opdiff.core.dtypes import DTYPES, DType, bit_width, dtype_name, is_float, is_integer
from opdiff.core.values import Array, widened


def sweep_grids(dtype: DType, wanted: Sequence[DType]) -> list[str]:
    """The types whose values a tensor of this type can sweep."""
    if not (is_float(dtype) or is_integer(dtype)):
        return []
    if bit_width(dtype) <= 16:
        return [dtype_name(dtype)]
    if is_integer(dtype):
        return ["int16"]
    narrow = [g for g in wanted if (is_float(g) or is_integer(g)) and bit_width(g) <= 16]
    return list(map(dtype_name, narrow)) or ["bfloat16", "float16"]


@cache
def sweep(dtype: DType, grid: str) -> Array:
    narrow = DTYPES[grid]
    every = np.arange(2 ** bit_width(narrow)).astype(f"uint{8 * narrow.itemsize}").view(narrow)
    if narrow == dtype or is_integer(dtype):
        return every.astype(dtype)
    numbers = widened(every).astype(np.float64)
    points = np.unique(numbers[np.isfinite(numbers)])
    # One more step at each end, since where a type overflows is a midpoint too.
    points = np.array([2 * points[0] - points[1], *points, 2 * points[-1] - points[-2]])
    middles = ((points[:-1] + points[1:]) / 2).astype(dtype)
    below, above = (np.nextafter(middles, dtype.type(side)) for side in (-np.inf, np.inf))
    between = np.stack([below, middles, above, points[1:].astype(dtype)], axis=1).ravel()
    return np.concatenate([between, np.array([-0.0, np.inf, -np.inf, np.nan], dtype)])
