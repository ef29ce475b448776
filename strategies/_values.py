"""Value recipes: the choices name a kind of value, and NumPy fills the tensor."""

import math
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from opdiff.core._dtypes import (
    STRING,
    DType,
    dtype_name,
    float_info,
    integer_range,
    is_complex,
    is_float,
)
from opdiff.core._values import Array

# Simplest first. The first six are not random, so they survive changes of shape in shrinking.
KINDS = (
    "counting",
    "ones",
    "negative",
    "fractions",
    "tiny",
    "large",
    "small integers",
    "ordinary",
    "offset",
    "wide",
)
PLACES = ("last", "first", "all", "scattered")
MIXED = "mixed"


@dataclass(frozen=True)
class Recipe:
    kind: str
    special: str | None  # an edge value of the type, or MIXED for all of them
    place: str  # which elements the edge value replaces
    start: int  # where counting begins, so that no two operands look alike
    nonnegative: bool


@cache
def specials(dtype: DType) -> dict[str, Any]:
    """The edge values of a type, by name."""
    if dtype == STRING:
        return {"empty": "", "non-ASCII": "é中😀", "long": "a long string " * 3, "quoted": ' "\\\n'}
    if dtype == np.bool_:
        return {"zero": False, "highest": True}
    if is_float(dtype) or is_complex(dtype):
        info = float_info(dtype)
        edges = {
            "zero": 0.0,
            "NaN": math.nan,
            "infinity": math.inf,
            "-infinity": -math.inf,
            "-0": -0.0,
            "tie": 2.5,
            "just above 1": 1 + float(info.eps),
            "subnormal": float(info.smallest_subnormal),
            "least normal": float(info.smallest_normal),
            "huge": 2.0 ** (int(info.maxexp) - 1),  # two of these overflow
            "highest": float(info.max),
            "lowest": float(info.min),
        }
        with np.errstate(all="ignore"):  # the small types lack some of these
            held = np.array(list(edges.values())).astype(dtype).real.astype(np.float64)
        return {
            name: e for (name, e), h in zip(edges.items(), held, strict=True) if str(e) == str(h)
        }
    low, high = integer_range(dtype)
    odd = {f"above 2^{bits}": 2**bits + 1 for bits in (24, 32, 53)}
    integers = {"zero": 0, "-1": -1, **odd, "highest": high, "lowest": low}
    return {name: number for name, number in integers.items() if low <= number <= high}


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.generator = np.random.Generator(np.random.PCG64(0))


_RANDOM = _PerThread()
_SCRAMBLE = 0x9E3779B97F4A7C15F39CC0605CEDC835  # odd, with its bits well mixed


def seeded(seed: int) -> np.random.Generator:
    """Good until the next call: a new generator costs more than filling most tensors does."""
    _RANDOM.generator.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": (seed + 1) * _SCRAMBLE % 2**128, "inc": _SCRAMBLE},
        "has_uint32": 0,
        "uinteger": 0,
    }
    return _RANDOM.generator


def fill(recipe: Recipe, dtype: DType, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    size = math.prod(shape)
    with np.errstate(all="ignore"):
        if dtype == STRING:
            numbers = _integers(recipe, size, rng, -99_999, 99_999)
            flat = np.array([f"s{number}" for number in numbers.tolist()], object)
        elif dtype == np.bool_:
            flat = _integers(recipe, size, rng, -127, 127) % 2 == (recipe.kind != "negative")
        elif is_complex(dtype):
            real, imaginary = _floats(recipe, 2 * size, rng, dtype).reshape(size, 2).T
            flat = (real + 1j * imaginary).astype(dtype)
        elif is_float(dtype):
            flat = _floats(recipe, size, rng, dtype).astype(dtype)
        else:
            flat = _integers(recipe, size, rng, *integer_range(dtype)).astype(dtype)
        if recipe.special and size:
            _place_specials(flat, recipe, rng)
        if recipe.nonnegative:
            flat = np.abs(flat)
    return flat.reshape(shape)


def _counting(start: int, size: int, most: int) -> Array:
    # An odd period keeps the cycle out of step with vector widths.
    return (np.arange(size) + start) % (min(most, 99_999) - 1 | 1) + 1


def _floats(recipe: Recipe, size: int, rng: np.random.Generator, dtype: DType) -> Array:
    info = float_info(dtype)
    largest = float(info.max)
    numbers: Array = _counting(recipe.start, size, int(min(2 / float(info.eps), largest))) * 1.0
    match recipe.kind:
        case "ones":
            numbers = np.ones(size)
        case "negative":
            numbers = -numbers
        case "fractions":
            numbers = numbers * 1.1
        case "tiny":
            numbers = numbers / 10_000
        case "large":
            numbers = numbers + min(10_000, 1 / float(info.eps) / 8)
        case "small integers":
            numbers = rng.integers(-4, 5, size) * 1.0
        case "ordinary":
            numbers = rng.standard_normal(size)
        case "offset":
            numbers = rng.standard_normal(size) + rng.choice([-1000, 100, 10_000])
        case "wide":
            decades = min(math.log10(largest), 9)
            numbers = rng.standard_normal(size) * 10 ** rng.uniform(-decades, decades, size)
    if dtype_name(dtype) == "float8_e8m0fnu":  # powers of two only, with no sign and no zero
        return 2.0 ** (np.round(numbers) % 64 - 1)
    return np.clip(numbers, -largest, largest)


def _integers(recipe: Recipe, size: int, rng: np.random.Generator, low: int, high: int) -> Array:
    counting = _counting(recipe.start, size, high)
    match recipe.kind:
        case "ones":
            return np.ones(size, np.int64)
        case "negative" if low < 0:
            return -counting
        case "large" | "offset":
            return np.array(high, np.uint64) // 2 + (counting // 2).astype(np.uint64)
        case "small integers":
            return rng.integers(max(low, -4), min(high, 4), size, endpoint=True)
        case "ordinary":
            return rng.integers(max(low, -1000), min(high, 1000), size, endpoint=True)
        case "wide":
            return rng.integers(low, high, size, np.int64 if low else np.uint64, endpoint=True)
    return counting


def _place_specials(flat: Array, recipe: Recipe, rng: np.random.Generator) -> None:
    edges = specials(flat.dtype)
    pool = list(edges.values()) if recipe.special == MIXED else [edges[str(recipe.special)]]
    chosen = np.full(flat.size, recipe.place == "all")
    if recipe.place == "scattered":
        chosen = rng.random(flat.size) < 0.3
    chosen[{"last": -1, "first": 0}.get(recipe.place, rng.integers(flat.size))] = True
    flat[chosen] = rng.choice(
        np.array(pool).astype(flat.dtype) if is_float(flat.dtype) else np.array(pool, flat.dtype),
        chosen.sum(),
    )
