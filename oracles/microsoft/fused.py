"""What these operators share. Each is judged as the graph that it stands for (ruling unfused)."""

from collections.abc import Sequence
from typing import Any

from opdiff.core.dtypes import DType
from opdiff.core.errors import NoOracle
from opdiff.core.expectation import Within
from opdiff.core.values import Array
from opdiff.operators import Context, require
from opdiff.oracles.bounds import Approx, working_precision

HALVES = ("float32", "float16", "bfloat16")
FLOATS = (*HALVES, "float64")
FLOAT32, INT32, INT64 = ("float32",), ("int32",), ("int64",)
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
    require(bias.ndim == 1 and bias.shape == x.shape[-1:], "the bias does not fit the last axis")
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
