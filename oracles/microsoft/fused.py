"""What these operators share. Each is judged as the graph that it stands for (ruling unfused)."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from opdiff.core.dtypes import DType
from opdiff.core.errors import NoOracle
from opdiff.core.expectation import OneOf, Overflow, Within
from opdiff.core.values import Array
from opdiff.operators import Context, presume, require
from opdiff.oracles.bounds import Approx, working_precision

HALVES = ("float32", "float16", "bfloat16")
FLOATS = (*HALVES, "float64")
FLOAT32, INT32, INT64 = ("float32",), ("int32",), ("int64",)
REALS = ("float32", "float16", "float64")
INDICES = ("int32", "int64")
INTEGERS = tuple(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))
ANY_TYPE = (*REALS, *INTEGERS, "bool", "string", "complex64", "complex128")
WINDOWS = dict.fromkeys(("dilations", "kernel_shape", "pads", "strides"), list[int])
# Two lists, for operands that need not have the same type.
BYTES, OTHER_BYTES = ("uint8", "int8"), ("int8", "uint8")


def named(*names: str) -> list[str]:
    return [f"com.microsoft.{name}" for name in names]


def operand(ctx: Context, x: Array) -> Approx:
    return Approx.of(x, working_precision(ctx.profile, x.dtype))


def with_bias(x: Approx, bias: Array | None, dtype: DType) -> Approx:
    """Along the last axis."""
    if bias is None:
        return x
    require(broadcasts(bias, x), "the bias does not fit the last axis")
    presume(bias.shape == x.shape[-1:], "the bias is broadcast")
    return (x + Approx.of(bias, x.precision)).rounded_to(dtype)


def finished(y: Approx, dtype: DType, *allowed: Approx) -> Within:
    """Ruling fused-overflow: a later stage may make anything of an earlier one's overflow."""
    return y.unknown_where(y.overflow).stored(dtype, allowed=allowed)


def refuse_unread(ctx: Context, **features: Any) -> None:
    """For inputs and attributes that the oracle does not cover."""
    for name, value in features.items():
        if value is not None and value is not False:
            raise NoOracle(f"no oracle for {ctx.op} with {name}")


def padded(inputs: Sequence[Any], count: int) -> list[Any]:
    """With None for the optional inputs that are left off the end."""
    return [*inputs, *[None] * count][:count]


def require_shape(name: str, x: Array | None, *shapes: tuple[int, ...]) -> None:
    """An optional input that is left out has any shape."""
    wanted = " or ".join(str(list(shape)) for shape in shapes)
    require(x is None or x.shape in shapes, f"{name} must have shape {wanted}")


def moved(result: Any, move: Callable[[Array], Array]) -> Any:
    """An expectation in another layout."""
    if isinstance(result, OneOf):
        accepted, disputed = (
            [moved(each, move) for each in own] for own in (result.accepted, result.disputed)
        )
        return OneOf(accepted, disputed, result.may_refuse)
    if not isinstance(result, Within):
        return move(result) if isinstance(result, np.ndarray) else result

    def part(array: Any) -> Any:
        return array if array is None else move(np.broadcast_to(array, result.value.shape))

    old = result.overflow
    parts = {name: part(getattr(result, name)) for name in ("value", "bound", "loose", "by_nan")}
    overflow = old and Overflow(part(old.where), part(old.value), old.is_excuse)
    return replace(result, **parts, also=list(map(part, result.also)), overflow=overflow)


def channels_first(x: Array) -> Array:
    require(x.ndim >= 3, "the input needs a batch, a spatial axis and channels")
    return np.moveaxis(x, -1, 1)


def channels_last(x: Array) -> Array:
    return np.moveaxis(x, 1, -1)


def spans_of(offsets: Array, total: int) -> list[slice]:
    """The tokens of each of several sequences that are packed end to end."""
    require(offsets.ndim == 1 and offsets.size > 1, "needs an offset for each end of a sequence")
    is_rising = (offsets[0], offsets[-1]) == (0, total) and (offsets[1:] > offsets[:-1]).all()
    require(is_rising, "the offsets must rise from 0 to the number of tokens")
    return list(starmap(slice, pairwise(offsets.tolist())))


def broadcasts(one: Array, other: Approx | Array) -> bool:
    """Whether the unfused graph would take the two, though the operator's text does not."""
    pairs = zip(one.shape[::-1], other.shape[::-1], strict=False)
    return all(a == b or 1 in (a, b) for a, b in pairs)
