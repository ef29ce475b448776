"""Conversions between element types."""

from functools import cache

import numpy as np

from opdiff.core.choice import Role
from opdiff.core.dtypes import (
    DTYPES,
    STRING,
    DType,
    bit_width,
    float_info,
    integer_range,
    is_float,
    is_integer,
    onnx_code,
)
from opdiff.core.values import Array, widened
from opdiff.operators import generator
from opdiff.oracles.onnx.elementwise.cast import E8M0, storage_bits, to_float
from opdiff.strategies.draft import Draft, dtype_odds

_FLOAT_SPELLINGS = {"{!r}": 4, "{:.3f}": 1, "{:e}": 1, "{:.2E}": 1, "{:+.9g}": 1, "{:.25g}": 1}
_INTEGER_SPELLINGS = {"{:d}": 4, "{:+d}": 1, "{:04d}": 1}
_FLOAT_WORDS = "1000 1E8 1e-5 .5 5. -0 010 INF +INF -INF inf -iNf NaN nan NAN 1e-310 1e-46 1e39"


@generator("Cast", "CastLike")
def cast(d: Draft) -> None:
    weights = dtype_odds(d.schema.outputs[0].dtypes)
    # These have the most rules to get wrong.
    weights |= {name: 3 for name in weights if name.startswith("float8") or name == "string"}
    target = DTYPES[d.choices.pick("to dtype", weights)]
    narrow = target.name.startswith("float8")
    d.option("saturate", {1: 1 if narrow else 40, 0: 1})
    d.option("round_mode", {"up": 1 if target == E8M0 else 80, "down": 1, "nearest": 1})

    if d.choices.flag("input at edges", 50 if narrow else 30) and _edges(d.dtype, target).size:
        rank = listed(d, "input", _edges(d.dtype, target))
    elif d.dtype == STRING and target != STRING:
        rank = _numerals(d, target)
    elif _may_be_undefined(d.dtype, target) and not d.choices.flag("input anywhere", 25):
        shape = d.shape("input")
        rank = d.tensor("input", shape, adjust=lambda x: _defined(x, target)).ndim
    elif target == STRING:
        rank = d.tensor("input", d.shape("input", limit=512)).ndim
    else:
        rank = len(d.elements("input", target, sweep_percent=20))

    if d.op == "Cast":
        d.set("to", onnx_code(target))
    else:
        d.tensor("target_type", d.shape("target_type", limit=8), target)
    d.output("output", rank, target)


def listed(d: Draft, name: str, values: Array) -> int:
    """Adds a run of these values as an operand, and returns its rank."""
    sizes = sorted((1, 5, *[values.size] * 4, 2 * values.size + 1))
    size = d.choices.integer(f"{name}[0].size", 1, 4096, sizes, role=Role.SIZE)
    first = d.choices.integer(f"{name} first", 0, values.size - 1, role=Role.OFFSET)
    d.fixed(name, values.take(np.arange(first, first + size), mode="wrap"))
    return 1


def _may_be_undefined(source: DType, target: DType) -> bool:
    return source != np.bool_ if target == E8M0 else is_float(source) and is_integer(target)


def _defined(x: Array, target: DType) -> Array:
    numbers = np.nan_to_num(x.astype(np.float64), nan=1 if is_integer(target) else np.nan)
    if target == E8M0:
        return np.where(np.signbit(numbers), -numbers - is_integer(x.dtype), numbers)
    low, high = integer_range(target)
    return np.fmod(numbers if low else np.abs(numbers), float(high))


def _numerals(d: Draft, target: DType) -> int:
    shape = d.shape("input", limit=512)
    spellings = _FLOAT_SPELLINGS if is_float(target) else _INTEGER_SPELLINGS
    spelling = d.choices.pick("input spelling", spellings)
    source = DTYPES["float64"] if is_float(target) else target
    numbers = widened(d.values("input", shape, source, nonnegative=target == E8M0))
    # "+nan" is not among the reserved words.
    words = [spelling.format(n) if n == n else "NaN" for n in numbers.ravel().tolist()]
    d.fixed("input", np.array(words, object).reshape(shape))
    return len(shape)


@cache
def _edges(source: DType, target: DType) -> Array:
    """Values of the source at which the conversion to the target changes its ways."""
    numeric = [dtype for dtype in (source, target) if is_float(dtype) or is_integer(dtype)]
    if source == STRING and is_float(target):
        words = _FLOAT_WORDS.split() + list(map(repr, turning_points(target).tolist()))
        return np.array(words, object)
    if source == STRING and numeric:
        return np.array(list(map(str, _wholes(target))), object)
    if source not in numeric or source == E8M0:
        return np.zeros(0)
    if is_integer(source):
        return np.array(_wholes(source), source)
    points = to_float(turning_points(numeric[-1]), source)
    bits = points.view(f"uint{8 * source.itemsize}")
    # Each with its neighbours, which are one apart in their bits.
    around = np.stack([bits, bits - (widened(points) != 0), bits + 1], axis=1)
    return np.asarray(around.ravel() & (2 ** bit_width(source) - 1)).view(source)


def _wholes(dtype: DType) -> list[int]:
    """Around the ends of each integer type, and ties of the floats that rounding twice mistakes."""
    centres = [2**bits for bits in (1, 2, 3, 4, 7, 8, 15, 16, 31, 32, 53, 63, 64)]
    centres += [248, 464, 480, 2049, 61440, 65520]
    centres += [2**top + 2 ** (top - digits) for top in (30, 62) for digits in (8, 24)]
    low, high = integer_range(dtype)
    near = (sign * centre + step for centre in centres for sign in (1, -1) for step in (-1, 0, 1))
    return [whole for whole in near if low <= whole <= high]


def turning_points(dtype: DType) -> Array:
    """Ties and both ends of a type's range, in both signs, as float64."""
    if is_integer(dtype):
        high = float(integer_range(dtype)[1])
        points = [0, 0.5, 1, 1.5, 2.5, 0.75 * high, (high + 1) / 2, high, high + 0.5, high + 1]
    else:
        info = float_info(dtype)
        eps, least, normal, largest = map(
            float, (info.eps, info.smallest_subnormal, info.smallest_normal, info.max)
        )
        half_place = eps * 2.0 ** (np.frexp(largest)[1] - 2)
        points = [0, 1 + eps / 2, 1 + 3 * eps / 2, 2 - eps / 2, normal - least / 2, normal]
        points += [least * times for times in (0.25, 0.5, 0.75, 1, 1.5, 2.5)]
        points += [largest + half_place * times for times in (-1, 0, 0.5, 1, 1.5, 2, 3, 4)]
        points += [np.inf, np.nan]
    return np.array([sign * point for point in points for sign in (1, -1)], np.float64)


@generator("BitCast")
def bit_cast(d: Draft) -> None:
    width = storage_bits(d.dtype)
    target = d.any_dtype("to", (t for t in d.schema.outputs[0].dtypes if storage_bits(t) == width))
    d.set("to", onnx_code(target))
    if target == np.bool_:
        shape = d.shape("input")
        d.tensor("input", shape, adjust=lambda x: np.asarray(x.view(np.uint8) & 1).view(x.dtype))
    else:
        shape = d.elements("input")
    d.output("output", len(shape), target)
