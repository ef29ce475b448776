"""Value recipes: the choices name a kind of value, and NumPy fills the tensor."""

import math
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from opdiff.core.dtypes import (
    STRING,
    DType,
    dtype_name,
    float_info,
    integer_range,
    is_complex,
    is_float,
)
from opdiff.core.values import Array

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
    "ties",
    "sparse",
    "varied rows",
)
_SCALES = {"counting": 1.0, "negative": -1.0, "fractions": 1.1}
PLACES = ("last", "first", "all", "scattered")
MIXED = "mixed"
_MOST_DRAWN = 2**16
# A row's deviation and mean.
_ROWS: list[tuple[float, float]] = [(1, mean) for mean in (0, 10, 100, -100, -1000, 10_000)]
_ROWS += [(0, 0), (0, 777.7), (1e-4, 0), (0.01, 1), (30, 0), (1000, 0)]
_RANDOM_KINDS = frozenset(KINDS[6:])


class Recipe(NamedTuple):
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


def fill(
    recipe: Recipe, dtype: DType, shape: tuple[int, ...], reseed: Callable[[], np.random.Generator]
) -> Array:
    """NumPy's warnings must be off. `reseed` is called only if the recipe has chance in it."""
    size = math.prod(shape)
    rng = reseed() if recipe.special or recipe.kind in _RANDOM_KINDS else _RANDOM.generator
    if recipe.kind == "sparse" and is_float(dtype) and dtype.itemsize > 1:
        flat = sparse(shape, rng).astype(dtype).ravel()
    elif recipe.kind == "varied rows" and is_float(dtype) and dtype.itemsize > 1:
        flat = _varied_rows(shape, rng, dtype).astype(dtype, copy=False).ravel()
    elif is_float(dtype):
        flat = _floats(recipe, size, rng, dtype).astype(dtype, copy=False)
    elif dtype == STRING:
        numbers = _integers(recipe, size, rng, -99_999, 99_999)
        flat = np.array([f"s{number}" for number in numbers.tolist()], object)
    elif dtype == np.bool_:
        flat = _integers(recipe, size, rng, -127, 127) % 2 == (recipe.kind != "negative")
    elif is_complex(dtype):
        real, imaginary = _floats(recipe, 2 * size, rng, dtype).reshape(size, 2).T
        flat = (real + 1j * imaginary).astype(dtype)
    else:
        flat = _integers(recipe, size, rng, *integer_range(dtype)).astype(dtype, copy=False)
    if recipe.special and size:
        _place_specials(flat, recipe, rng)
    return (np.abs(flat) if recipe.nonnegative else flat).reshape(shape)


def sparse(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Zeros but for a few in each row, often the last, which use every digit of any type."""
    numbers = np.zeros(shape or 1)
    if numbers.size:
        rows = numbers.reshape(-1, numbers.shape[-1])
        # A long axis before the last may be the one that is summed over.
        count = min(3 * len(rows), max(numbers.size // 16, 1))
        numbers.flat[rng.integers(numbers.size, size=count)] = rng.uniform(1, 2, count)
        rows[:: -min(8, len(rows)), -1] = rng.uniform(1, 2, len(rows[:: -min(8, len(rows))]))
    return numbers.reshape(shape)


def _varied_rows(shape: tuple[int, ...], rng: np.random.Generator, dtype: DType) -> Array:
    """Most operators work row by row, so one large case can try many kinds of row."""
    length = shape[-1] if shape else 1
    rows = _normal(math.prod(shape), rng, dtype).reshape(math.prod(shape[:-1]), length)
    kinds = np.array(_ROWS, rows.dtype)[np.resize(rng.permutation(len(_ROWS)), len(rows))]
    return np.asarray(rows * kinds[:, :1] + kinds[:, 1:])


def _counting(start: int, size: int, most: int) -> Array:
    # An odd period keeps the cycle out of step with vector widths.
    period = min(most, 99_999) - 1 | 1
    if start + size <= period:
        return np.arange(start + 1, start + size + 1)
    return np.arange(start, start + size) % period + 1


@cache
def _float_range(dtype: DType) -> tuple[float, float]:
    """The largest number, and that up to which all integers are exact."""
    info = float_info(dtype)
    return float(info.max), 2 / float(info.eps)


def _floats(recipe: Recipe, size: int, rng: np.random.Generator, dtype: DType) -> Array:
    largest, whole = _float_range(dtype)
    numbers: Array
    match recipe.kind:
        case "ordinary" | "sparse" | "varied rows":
            numbers = _normal(size, rng, dtype)
        case "ties":  # with each other, and between two integers
            numbers = rng.choice(rng.integers(-3, 3, 3) + 0.5, size)
        case "small integers":
            numbers = rng.integers(-4, 5, size).astype(np.float64)
        case "offset":
            numbers = rng.standard_normal(size) + (-1000, 100, 10_000)[rng.integers(3)]
        case "wide":
            decades = min(math.log10(largest), 9)
            numbers = rng.standard_normal(size) * 10 ** rng.uniform(-decades, decades, size)
        case "ones":
            numbers = np.ones(size)
        case "large":
            offset = min(10_000.0, whole / 16)
            numbers = _counting(recipe.start, size, int(min(whole, largest))) + offset
        case kind:
            counted = _counting(recipe.start, size, int(min(whole, largest)))
            numbers = counted / 10_000 if kind == "tiny" else counted * _SCALES[kind]
    if dtype_name(dtype) == "float8_e8m0fnu":  # powers of two only, with no sign and no zero
        return 2.0 ** (np.round(numbers) % 64 - 1)
    return numbers if largest > 1e30 else np.maximum(np.minimum(numbers, largest), -largest)


def _normal(size: int, rng: np.random.Generator, dtype: DType) -> Array:
    """For a layer's weights, drawing each from the bell would cost more than the layer does."""
    if size <= _MOST_DRAWN:
        return rng.standard_normal(size)
    pool = rng.standard_normal(_MOST_DRAWN).astype(np.float32 if dtype.itemsize <= 4 else float)
    return pool.take(rng.integers(_MOST_DRAWN, size=size, dtype=np.uint16))


def _integers(recipe: Recipe, size: int, rng: np.random.Generator, low: int, high: int) -> Array:
    match recipe.kind:
        case "ones":
            return np.ones(size, np.int64)
        case "negative" if low < 0:
            return -_counting(recipe.start, size, high)
        case "large" | "offset":
            halves = _counting(recipe.start, size, high) // 2
            return np.array(high, np.uint64) // 2 + halves.astype(np.uint64)
        case "ties":
            return rng.choice(rng.integers(max(low, -4), min(high, 4), 3, endpoint=True), size)
        case "small integers" | "sparse":
            return rng.integers(max(low, -4), min(high, 4), size, endpoint=True)
        case "ordinary" | "varied rows":
            return rng.integers(max(low, -1000), min(high, 1000), size, endpoint=True)
        case "wide":
            return rng.integers(low, high, size, np.int64 if low else np.uint64, endpoint=True)
    return _counting(recipe.start, size, high)


@cache
def _special_pool(dtype: DType, special: str) -> Array:
    edges = specials(dtype)
    pool = list(edges.values()) if special == MIXED else [edges[special]]
    return np.array(pool).astype(dtype) if is_float(dtype) else np.array(pool, dtype)


def _place_specials(flat: Array, recipe: Recipe, rng: np.random.Generator) -> None:
    pool = _special_pool(flat.dtype, recipe.special)
    if recipe.place == "scattered":
        chosen = rng.random(flat.size) < 0.3
    else:
        chosen = np.full(flat.size, recipe.place == "all")
    chosen[{"last": -1, "first": 0}.get(recipe.place, rng.integers(flat.size))] = True
    flat[chosen] = pool[rng.integers(len(pool), size=np.count_nonzero(chosen))]
