"""Numbers as text, for casts from and to strings."""

import re
from typing import Any

import numpy as np

from opdiff.core.dtypes import DTYPES, DType, float_info, integer_range, is_float, is_integer
from opdiff.core.expectation import Expectation, Satisfies, Within
from opdiff.core.values import Array, element_texts, widened

_WHOLE = re.compile(r"[+-]?[0-9]+")
_NUMBER = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf)|nan", re.IGNORECASE)


def parsed(texts: Array, dtype: DType) -> Array | None:
    """The numbers that strings spell, or None if the text leaves the result of any undefined."""
    words = texts.ravel().tolist()
    if not all(map((_NUMBER if is_float(dtype) else _WHOLE).fullmatch, words)):
        return None
    if is_float(dtype):
        numbers = list(map(float, words))
        for word, number in zip(words, numbers, strict=True):
            if abs(number) in (0, np.inf) and re.match(r"[^eE]*[1-9]", word):  # beyond float64
                return None
        return np.array(numbers, np.float64).reshape(texts.shape)
    low, high = integer_range(dtype if is_integer(dtype) else DTYPES["int64"])
    wholes = list(map(int, words))
    if not all(low <= whole <= high for whole in wholes):
        return None
    return np.array(wholes, np.int64 if low else np.uint64).reshape(texts.shape)


def written(x: Array) -> Expectation:
    """Ruling cast-to-text: any spelling that reads back as the number, or as its first 8 digits."""

    def strings(words: Any) -> Array:
        return np.array(list(words), object).reshape(x.shape)

    if not is_float(x.dtype):
        wholes = widened(x).ravel().tolist()
        also = [strings(f"{whole:d}.0" for whole in wholes)]
        if x.dtype == np.bool_:
            also += [strings(map(str, wholes)), strings(str(whole).lower() for whole in wholes)]
        return Within(strings(f"{whole:d}" for whole in wholes), np.zeros(x.shape), also=also)
    numbers, info = widened(x), float_info(x.dtype)
    half_place = np.ldexp(0.5, np.maximum(np.frexp(numbers)[1] - 1, info.minexp) - info.nmant)
    margin = np.where(numbers == 0, 0, np.maximum(half_place, 5.0001e-8 * np.abs(numbers)))
    facts = {"numbers": numbers, "margin": np.where(np.isfinite(numbers), margin, 0)}
    return Satisfies("each string spells its number", _spells, strings(element_texts(x)), facts)


def _spells(got: Any, numbers: Any, margin: Any) -> bool:
    try:
        read = np.array([float(text) for text in got[0].flat]).reshape(got[0].shape)
    except ValueError:
        return False
    same = (read == numbers) | (np.isnan(read) & np.isnan(numbers))
    return bool((same | (np.abs(read - numbers) <= margin)).all())
