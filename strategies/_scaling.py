"""Values scaled to keep a softmax or a gate out of saturation, which would hide most errors."""

import numpy as np

from opdiff.core._dtypes import DType, float_info
from opdiff.core._values import Array
from opdiff.strategies._draft import Draft, Shape


class Scaled:
    """Adds operands of a suitable size, or at times with their values as they come."""

    def __init__(self, d: Draft) -> None:
        self._draft = d
        self._percent = d.choices.mood({0: 78, 35: 16, 100: 6})

    def tensor(self, name: str, shape: Shape, size: float, dtype: DType | None = None) -> None:
        unscaled = self._draft.choices.flag(f"{name} unscaled", self._percent)
        adjust = None if unscaled else lambda values: scaled(values, size)
        self._draft.tensor(name, shape, dtype, adjust=adjust)


def scaled(values: Array, size: float) -> Array:
    """Times the power of two that brings the mean magnitude near `size`. Edge values stay."""
    info, numbers = float_info(values.dtype), values.astype(np.float64)
    sizes = np.abs(numbers)
    ordinary = (sizes > float(info.smallest_normal)) & (sizes < float(info.max) / 2)
    if not ordinary.any():
        return values
    factor = 2.0 ** np.round(np.log2(size / sizes[ordinary].mean()))
    return np.where(ordinary, numbers * np.where(ordinary, factor, 1), numbers)
