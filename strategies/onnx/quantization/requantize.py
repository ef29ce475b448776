"""What the quantized operators share: operands, zero points and scales."""

import math
from typing import Any

import numpy as np

from opdiff.core.dtypes import DType, float_info, integer_range, is_integer
from opdiff.core.values import Array
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import Shape

_ZERO_POINTS = {"zero": 15, "counting": 15, "middle": 20, "any": 35, "highest": 8, "lowest": 7}
_SCALES = {"one": 10, "powers of two": 35, "tenths": 15, "any": 40}


def codes(d: Draft, name: str, shape: Shape, dtype: DType) -> Array:
    """Adds a quantized operand. Real ones fill their type's range, so this often does."""
    if is_integer(dtype) and d.choices.flag(f"{name} fills its range", 30):
        value = np.asarray(d.rng().integers(*integer_range(dtype), shape, endpoint=True), dtype)
        d.fixed(name, value)
        return value
    return d.tensor(name, shape, dtype)


def zero_point(d: Draft, name: str, shape: Shape, dtype: DType) -> Array:
    """Adds a zero point. That of a float type is seldom anything but 0."""
    size = math.prod(shape)
    numbers: Any
    if is_integer(dtype):
        low, high = integer_range(dtype)
        numbers = {
            "zero": 0,
            "counting": (np.arange(size).reshape(shape) + 1) % (high + 1),
            "middle": (low + high + 1) // 2,
            "any": d.rng().integers(low, high, shape, endpoint=True),
            "highest": high,
            "lowest": low,
        }[d.choices.pick(f"{name} values", _ZERO_POINTS)]
    else:
        numbers = (np.arange(size).reshape(shape) % 3 + 1) * d.choices.flag(f"{name} not 0", 15)
    value: Array = np.broadcast_to(numbers, shape).astype(dtype)
    d.fixed(name, value)
    return value


def scale(d: Draft, name: str, shape: Shape, dtype: DType, about: float = 1.0) -> Array:
    """Adds a positive scale, within a few times of `about`. Powers of two make exact ties."""
    counting = np.arange(math.prod(shape)).reshape(shape)
    factors: Any = {
        "one": 1.0,
        "powers of two": 2.0 ** ((counting + 2) % 3 - 1),
        "tenths": (counting % 13 + 3) / 10,
        "any": 2 ** d.rng().uniform(-2, 2, shape),
    }[d.choices.pick(f"{name} values", _SCALES)]
    numbers = np.broadcast_to(factors * 2.0 ** round(math.log2(about)), shape)
    if is_integer(dtype):
        numbers = np.clip(np.ceil(numbers), 1, integer_range(dtype)[1])
    else:
        info = float_info(dtype)
        numbers = np.clip(numbers, float(info.smallest_normal), float(info.max))
    value = np.asarray(numbers).astype(dtype)
    d.fixed(name, value)
    return value


def output_scale(d: Draft, name: str, dtype: DType, largest: float, shape: Shape = ()) -> Array:
    """Adds the scale of an output. `largest` is about the greatest size of its real values.

    Most outputs then neither saturate nor round to the zero point, either of which hides errors.
    """
    steps = d.choices.pick(f"{name} steps", {None: 12, 100: 60, 16: 16, 1000: 12})
    fitted = steps and 0 < largest < math.inf
    return scale(d, name, shape, dtype, largest / steps if steps and fitted else 1.0)


def typical_sum(terms: int, *operands: tuple[Array, Array, Array]) -> float:
    """About the size of a sum of products, each operand given with its scale and zero point."""
    mean, spread = 1.0, 1.0
    for values, scales, zeros in operands:
        if not (values.size and scales.size):
            return 0.0
        numbers = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
        numbers = (numbers - zeros.astype(np.float64).mean()) * scales.astype(np.float64).mean()
        mean, spread = mean * abs(numbers.mean()), spread * math.sqrt((numbers**2).mean())
    return float(terms * mean + 2 * math.sqrt(terms) * spread)
