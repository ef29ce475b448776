"""Values scaled to keep a softmax or a gate out of saturation, which would hide most errors."""

import numpy as np

from opdiff.core.dtypes import DType, float_info
from opdiff.core.values import Array
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import Shape


class Scaled:
    """Adds operands of a suitable size, or at times with their values as they come."""

    def __init__(self, d: Draft, dtype: DType | None = None) -> None:
        self._draft, self.dtype = d, d.dtype if dtype is None else dtype
        self._percent = d.choices.bias({0: 78, 35: 16, 100: 6})

    def tensor(self, name: str, shape: Shape, size: float, dtype: DType | None = None) -> None:
        unscaled = self._draft.choices.flag(f"{name} unscaled", self._percent)
        # With NaN or a huge value in every operand at once, nothing could be judged.
        wild = unscaled or self._draft.choices.flag(f"{name} may be extreme", 35)
        adjust = None if unscaled else lambda values: scaled(values, size, wild=wild)
        self._draft.tensor(name, shape, self.dtype if dtype is None else dtype, adjust=adjust)


def scaled(values: Array, size: float, *, wild: bool = True) -> Array:
    """Times the power of two that brings the mean magnitude near `size`. Edge values stay,
    though NaN and the huge ones only if `wild`.
    """
    info, numbers = float_info(values.dtype), values.astype(np.float64)
    if not wild:
        numbers[~(np.abs(numbers) < float(info.max) / 2)] = 0
    sizes = np.abs(numbers)
    ordinary = (sizes > float(info.smallest_normal)) & (sizes < float(info.max) / 2)
    if not ordinary.any():
        return numbers
    factor = 2.0 ** np.round(np.log2(size / sizes[ordinary].mean()))
    return np.where(ordinary, numbers * np.where(ordinary, factor, 1), numbers)
