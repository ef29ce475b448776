"""The traits of what a tensor holds."""

from functools import lru_cache
from typing import Any

import numpy as np

from opdiff.core.dtypes import DType, float_info, integer_range, is_complex, is_float, is_integer
from opdiff.core.trait import Trait
from opdiff.core.values import Array, widened

_REMEMBERED = 32
USUAL_CONTENTS = ("negatives", "zero", "fractions", "magnitude<0.01")


def value_traits(name: str, tensor: Array) -> list[Trait]:
    if not tensor.size:
        return []
    tiny = tensor.size <= _REMEMBERED and tensor.dtype != object
    contents = _tiny_contents(tensor.dtype, tensor.tobytes()) if tiny else _contents(tensor)
    return [Trait(name, "has" if isinstance(what, str) else "reaches", what) for what in contents]


def has_subnormals(tensor: Array) -> bool:
    """In a type so small that ordinary numbers are among them, they do not count."""
    if not is_float(tensor.dtype) or tensor.itemsize < 2:
        return False
    sizes = np.abs(widened(tensor))
    return bool(((sizes < float(float_info(tensor.dtype).smallest_normal)) & (sizes > 0)).any())


@lru_cache(maxsize=1024)
def _tiny_contents(dtype: DType, data: bytes) -> list[str | int]:
    """Shrinking meets the same few tensors over and over."""
    return _contents(np.frombuffer(data, dtype))


def _contents(tensor: Array) -> list[str | int]:
    """A number is a magnitude that it reaches."""
    if tensor.dtype == object:
        facts: dict[str | int, Any] = {
            "an empty string": any(not text for text in tensor.flat),
            "a long string": any(len(text) > 15 for text in tensor.flat),
            "non-ASCII text": not all(text.isascii() for text in tensor.flat),
        }
    else:
        numbers = widened(tensor)
        if is_complex(tensor.dtype):
            numbers = np.stack([numbers.real, numbers.imag])
        facts = _number_facts(numbers.astype(np.float64), tensor)
    return [what for what, holds in facts.items() if holds]


def _number_facts(numbers: Array, tensor: Array) -> dict[str | int, Any]:
    finite = np.isfinite(numbers)
    is_finite = finite.all()
    sizes = np.abs(numbers if is_finite else numbers[finite])
    largest, least = float(sizes.max(initial=0)), float(sizes.min(initial=1))
    if has_zero := least == 0:
        least = float(sizes[sizes > 0].min(initial=1))
    facts: dict[str | int, Any] = {
        "NaN": not is_finite and np.isnan(numbers).any(),
        "infinity": not is_finite and np.isinf(numbers).any(),
        "negatives": (numbers < 0).any(),
        "zero": has_zero,
        "negative zero": has_zero and np.signbit(numbers[numbers == 0]).any(),
        "fractions": least < 1 or (sizes != np.floor(sizes)).any(),
        "magnitude<0.01": least < 0.01,
        **{2**bits: largest >= 2.0**bits for bits in (7, 15, 24, 31, 53)},
    }
    if is_float(tensor.dtype):
        info = float_info(tensor.dtype)
        facts["subnormals"] = least < float(info.smallest_normal) < 1
        facts["near-overflow"] = largest > float(info.max) / 4
    elif is_integer(tensor.dtype):
        lowest, highest = integer_range(tensor.dtype)
        facts["the lowest value"] = lowest < 0 and int(tensor.min()) == lowest
        facts["the highest value"] = int(tensor.max()) == highest
    return facts
