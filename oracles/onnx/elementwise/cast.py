"""Conversions between element types."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff.core.dtypes import (
    DTYPES,
    STRING,
    DType,
    bit_width,
    dtype_name,
    dtype_of,
    float_info,
    integer_range,
    is_complex,
    is_float,
    is_integer,
)
from opdiff.core.expectation import Expectation, OneOf, Unspecified, Within, settled
from opdiff.core.values import Array, widened
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import exactly
from opdiff.oracles.onnx.elementwise.numerals import parsed, written
from opdiff.traits import Fact, Facts, Pattern, Trait, about, contents, that

E8M0 = DTYPES["float8_e8m0fnu"]
_FLOAT32, _FLOAT64 = DTYPES["float32"], DTYPES["float64"]


@oracle("Cast", "CastLike", newest=28)
def cast(
    ctx: Context,
    x: Array,
    like: Array | None = None,
    *,
    to: int = 0,
    saturate: int = 1,
    round_mode: str = "up",
) -> Expectation:
    dtype = dtype_of(to) if like is None else like.dtype
    require(not is_complex(dtype), "there is no cast to complex numbers")
    require(round_mode in ("up", "down", "nearest"), f"there is no round_mode {round_mode!r}")
    if dtype == STRING:
        return x if x.dtype == STRING else written(x)
    if x.dtype == STRING:
        numbers = parsed(x, dtype)
        if numbers is None:  # Ruling cast-from-text.
            return Unspecified("a string spells no number that the type can take")
        x = numbers
    if dtype == np.bool_:
        return np.asarray(widened(x) != 0)
    if is_integer(dtype):
        return _truncated(x, dtype) if is_float(x.dtype) else widened(x).astype(dtype)
    result = _rounded(x, dtype, ctx.version, bool(saturate), round_mode)
    if ctx.op == "CastLike" and dtype == E8M0 and round_mode != "up":
        # Ruling castlike-round-mode: its function body does not hand the attribute on to Cast.
        sources = x, x.astype(np.float32)
        return OneOf(
            [result], [_rounded(y, dtype, ctx.version, bool(saturate), "up") for y in sources]
        )
    if x.dtype == dtype and x.tobytes() != result.value.tobytes() and np.isinf(widened(x)).any():
        return replace(result, also=[x])  # Ruling cast-to-itself.
    return result if result.loose is not None else settled(result)


def _rounded(x: Array, dtype: DType, version: int, saturate: bool, round_mode: str) -> Within:
    def converted(numbers: Array) -> Within:
        if dtype == E8M0:
            return _powers_of_two(numbers, saturate, round_mode)
        if "fnuz" in dtype.name and version < 24:
            numbers = np.where(np.isinf(numbers), np.nan, numbers)
        # Ruling tiny-floats: they have no NaN.
        return exactly(
            to_float(numbers, dtype, saturate), np.isnan(numbers) & (bit_width(dtype) < 8)
        )

    numbers = x.astype(np.float64) if dtype == _FLOAT64 else _without_rounding(x)
    once = converted(numbers)
    if dtype.itemsize < 4 <= x.dtype.itemsize and x.dtype != _FLOAT32:
        # Ruling cast-rounding: rounding to float32 on the way is imprecise.
        first = widened(once.value)
        second = widened(converted(to_float(numbers, _FLOAT32).astype(np.float64)).value)
        same = (first == second) | (np.isnan(first) & np.isnan(second))
        if not same.all():
            apart = np.nan_to_num(np.abs(first - second), nan=np.inf, posinf=np.inf)
            return replace(once, loose=np.where(same, 0, apart))
    return once


def nearest(numbers: Array, dtype: DType) -> Array:
    """float64 numbers rounded to a float type's digits, ties to even, however large they are."""
    info = float_info(dtype)
    last_place = np.maximum(np.frexp(numbers)[1] - 1, info.minexp) - info.nmant
    return np.asarray(np.ldexp(np.rint(np.ldexp(numbers, -last_place)), last_place))


def to_float(numbers: Array, dtype: DType, saturate: bool = False) -> Array:
    """float64 numbers rounded once. ml_dtypes would round them to float32 first."""
    rounded, largest = nearest(numbers, dtype), float(float_info(dtype).max)
    # Ruling tiny-floats: those of under 8 bits always saturate.
    if bit_width(dtype) < 8 + saturate:
        return np.asarray(np.clip(rounded, -largest, largest)).astype(dtype)
    return np.where(np.abs(rounded) > largest, np.copysign(np.inf, rounded), rounded).astype(dtype)


def _without_rounding(x: Array) -> Array:
    """As float64. Bits that it cannot hold become one odd bit, so that no tie comes or goes."""
    if is_integer(x.dtype) and x.dtype.itemsize == 8:
        low_bits = x & 2047
        odd = (x - low_bits) | ((low_bits != 0).astype(x.dtype) << 11)
        x = np.where(np.abs(x.astype(np.float64)) >= 2.0**53, odd, x)
    return x.astype(np.float64)


def _truncated(x: Array, dtype: DType) -> Expectation:
    """Ruling cast-fraction: toward zero, or for the types of under 8 bits to the nearest too."""
    low, high = integer_range(dtype)
    numbers = widened(x)
    readings = [np.trunc(numbers), *[np.rint(numbers)] * (bit_width(dtype) < 8)]
    fits = np.all([(whole >= low) & (whole < float(high + 1)) for whole in readings], axis=0)
    value, *others = (np.where(fits, whole, 0).astype(dtype) for whole in readings)
    also = [other for other in others if (other != value).any()]
    return settled(Within(value, np.where(fits, 0, np.inf), also=also))


def _powers_of_two(numbers: Array, saturate: bool, mode: str) -> Within:
    least, most = 2.0**-127, 2.0**127
    fraction, exponent = np.frexp(np.clip(numbers, least / 4, most * 4))
    up = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}[mode]
    power = np.where(np.isnan(numbers), np.nan, np.ldexp(0.5, exponent + up))
    clamped = np.clip(power, least, most)

    def checked(size: Array) -> Array:
        outside = (size < least) | (size > most)
        return np.where(outside & (not saturate), np.nan, clamped).astype(E8M0)

    # Ruling e8m0-range: only for `nearest` does the table say that x is tested before rounding.
    also = [] if saturate or mode == "nearest" else [checked(power)]
    negative = np.signbit(numbers) & ~np.isnan(numbers)
    return Within(checked(numbers), np.where(negative, np.inf, 0), also=also)


def type_kind(dtype: DType) -> str:
    """A word for the types that runtimes convert with the same code."""
    if is_float(dtype):
        bits = bit_width(dtype)
        return "an exponent" if dtype == E8M0 else f"a{'n' * (bits == 8)} {bits}-bit float"
    if is_integer(dtype):
        return "a packed integer" if bit_width(dtype) < 8 else "an integer"
    return "text" if dtype == STRING else "bool"


_RARE_KINDS = (
    "an exponent",
    "an 8-bit float",
    "a 6-bit float",
    "a 4-bit float",
    "a packed integer",
)
RARE_CASTS: Pattern = [Trait(end, "kind", kind) for end in ("from", "to") for kind in _RARE_KINDS]


@traits(
    "Cast",
    "CastLike",
    replaces=[about("to dtype", "target_type dtype"), Trait("to", "set"), contents("target_type")],
    implies=[
        (about("to dtype"), that("kind", "to")),
        (about("dtype"), about("from")),
        (about("casts"), contents("input")),
        ("spells a subnormal float64", Trait("casts", "kind", "to a subnormal")),
        ("idle saturate", about("saturate")),
        ("idle round_mode", about("round_mode")),
        ("two roundings differ from one", [about("casts", "saturate"), contents("input")]),
    ],
    same=[
        (Trait("round_mode", "=", mode), Trait("round_mode", "set")) for mode in ("down", "nearest")
    ],
    edge=[
        *(Trait("casts", "kind", what) for what in ("infinity", "out of range", "to a subnormal")),
        "spells a subnormal float64",
        "idle round_mode",
        "idle saturate",
        "two roundings differ from one",
        RARE_CASTS,
    ],
)
def cast_traits(
    step: Step, x: Array, like: Any = None, to: int = 0, **given: Any
) -> Iterator[Fact]:
    dtype = dtype_of(to) if like is None else like.dtype
    yield from (Trait("to dtype", "=", dtype_name(dtype)), Trait("to", "kind", type_kind(dtype)))
    yield Trait("from", "kind", type_kind(x.dtype))
    if not given.get("saturate", 1) and not dtype.name.startswith("float8"):
        yield "idle saturate"
    if given.get("round_mode", "up") != "up" and dtype != E8M0:
        yield "idle round_mode"
    (result,) = step.outputs
    if (
        getattr(result.accepted[0] if isinstance(result, OneOf) else result, "loose", None)
        is not None
    ):
        yield "two roundings differ from one"
    read = parsed(x, _FLOAT64) if x.dtype == STRING else x
    if read is None or not (is_float(dtype) or is_integer(dtype)):
        return
    numbers = _without_rounding(read)
    facts: Facts = {Trait("casts", "kind", "infinity"): np.isinf(numbers)}
    numbers = numbers[np.isfinite(numbers)]
    if x.dtype == STRING:
        facts["spells a subnormal float64"] = (numbers != 0) & (abs(numbers) < 2.0**-1022)
    if is_integer(dtype):
        low, high = map(float, integer_range(dtype))
        facts[Trait("casts", "kind", "a tie")] = numbers % 1 == 0.5
    else:
        info = float_info(dtype)
        low, high, rounded = float(info.min), float(info.max), nearest(numbers, dtype)
        opposite = 2 * numbers - rounded
        facts[Trait("casts", "kind", "a tie")] = (rounded != numbers) & (
            nearest(opposite, dtype) == opposite
        )
        facts[Trait("casts", "kind", "to a subnormal")] = (numbers != 0) & (
            abs(numbers) < float(info.smallest_normal)
        )
    facts[Trait("casts", "kind", "out of range")] = (numbers < low) | (numbers > high)
    yield from (fact for fact, holds in facts.items() if holds.any())


def storage_bits(dtype: DType) -> int:
    return bit_width(dtype) if is_float(dtype) or is_integer(dtype) else 8 * dtype.itemsize


@oracle("BitCast", newest=26)
def bit_cast(ctx: Context, x: Array, *, to: int) -> Expectation:
    dtype = dtype_of(to)
    require(dtype != STRING, "a string has no bit pattern")
    require(storage_bits(dtype) == storage_bits(x.dtype), "both types must have the same width")
    if dtype == np.bool_:
        # Ruling bool-bits.
        byte = x.view(np.uint8)
        return settled(exactly(np.asarray(byte != 0), byte > 1))
    return x.view(dtype)
