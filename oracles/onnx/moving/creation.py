"""Operators that make a tensor from a description of it."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np
from onnx import SparseTensorProto
from onnx.numpy_helper import to_array

from opdiff.core.dtypes import STRING, dtype_of, is_integer
from opdiff.core.errors import NoOracle
from opdiff.core.expectation import Expectation, OneOf, Within, example_of
from opdiff.core.values import Array, widened
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import Approx, working_precision
from opdiff.traits import Fact, Trait, about, compared, contents, that, value_traits

_LITERAL_TYPES = {"float": np.float32, "int": np.int64, "string": object}
_MOST_ELEMENTS = 1 << 28


@oracle("Constant", newest=25, plumbing=True)
def constant(ctx: Context, **attributes: Any) -> Array:
    require(len(attributes) == 1, "needs exactly one attribute")
    ((name, value),) = attributes.items()
    if name == "sparse_value":
        return _dense(value)
    return np.asarray(value, _LITERAL_TYPES.get(name.removeprefix("value_").removesuffix("s")))


def _dense(sparse: SparseTensorProto) -> Array:
    values, indices = to_array(sparse.values), to_array(sparse.indices)
    dense = np.zeros(_fitting(*sparse.dims), values.dtype)
    if values.dtype == STRING:
        dense[...] = ""
    if indices.ndim == 2:
        dense[tuple(indices.T)] = values
    else:
        dense.reshape(-1)[indices] = values
    return dense


def _fitting(*shape: int) -> tuple[int, ...]:
    if math.prod(shape) > _MOST_ELEMENTS:
        raise NoOracle(f"no oracle for a result of more than {_MOST_ELEMENTS} elements")
    return shape


@oracle("ConstantOfShape", newest=25)
def constant_of_shape(ctx: Context, shape: Array, *, value: Array | None = None) -> Array:
    value = np.zeros(1, np.float32) if value is None else value
    require(shape.ndim == 1 and (shape >= 0).all(), "needs a list of lengths")
    require(value.size == 1, "value must have one element")
    return np.broadcast_to(value.reshape(()), _fitting(*shape.tolist())).copy()


@oracle("EyeLike", newest=22)
def eye_like(ctx: Context, x: Array, *, k: int, dtype: int | None = None) -> Array:
    require(x.ndim == 2, "the input must have rank 2")
    rows, columns = np.arange(len(x))[:, None], np.arange(x.shape[1])
    return np.asarray(columns - rows == k).astype(x.dtype if dtype is None else dtype_of(dtype))


@oracle("Range", newest=27)
def range_(ctx: Context, *bounds: Array, stash_type: int = 1) -> Expectation:
    require(len(bounds) == 3 and all(b.shape in ((), (1,)) for b in bounds), "needs three scalars")
    dtype = bounds[0].dtype
    start, limit, delta = (widened(bound).item() for bound in bounds)
    require(delta and all(map(math.isfinite, (start, limit, delta))), "the range has no length")
    steps = (Fraction(limit) - Fraction(start)) / Fraction(delta)
    (count,) = _fitting(max(math.ceil(steps), 0))
    if is_integer(dtype):
        return np.array(range(start, limit, delta), dtype)

    # Ruling range-length: the formula may be worked out in floating point.
    precision = working_precision(ctx.profile, dtype)
    low, high, step = (np.float64(number) for number in (start, limit, delta))
    kinds: list[Any] = [np.float64] if dtype == np.float64 else [np.float64, np.float32]
    quotients = [
        (outer(inner(high) - inner(low))) / outer(step) for inner in kinds for outer in kinds
    ]
    counts = [count, *(max(math.ceil(q), 0) for q in quotients if math.isfinite(q))]

    def values(count: int) -> Within:
        # The operator's function body adds delta again and again, rounding each time.
        i = np.arange(count)
        value = start + i * delta
        whole = start % 1 == delta % 1 == 0 and max(abs(start), abs(limit)) <= precision.whole / 2
        reach = np.maximum(abs(start), np.abs(value)) + np.abs(i * delta)
        error = 0 if whole else (i + (i > 0)) * (reach * precision.unit + precision.underflow)
        return Approx(value, error, precision).stored(dtype)

    return OneOf([values(n) for n in dict.fromkeys(counts)])


_VALUES = [f"value_{kind}{s}" for kind in ("float", "int", "string") for s in ("", "s")]


@traits(
    "Constant",
    "ConstantOfShape",
    replaces=[contents("input"), compared(*_VALUES), that("negative", *_VALUES)],
)
def constant_traits(step: Step, *inputs: Array, **attributes: Any) -> Iterator[Fact]:
    made = example_of(step.outputs[0])
    assert isinstance(made, np.ndarray)
    yield from value_traits("value", made)


@traits("Range", replaces=about("rank", "size"))
def range_traits(step: Step, *bounds: Array, **attributes: Any) -> Iterator[Fact]:
    start, limit, delta = (widened(bound).item() for bound in bounds)
    steps = (limit - start) / delta
    yield from [Trait("range", "empty")] if steps <= 0 else ["several steps"] * (steps > 1)
    yield from ["limit between steps"] * bool((limit - start) % delta)


@traits("EyeLike", replaces=contents("input"), edge="diagonal outside")
def eye_traits(step: Step, x: Array, *, k: int, **attributes: Any) -> Iterator[Fact]:
    rows, columns = x.shape
    yield from ["taller than wide"] * (rows > columns) + ["wider than tall"] * (rows < columns)
    yield from ["diagonal outside"] * (bool(k) and not -rows < k < columns)
    yield from [Trait("k", "extreme")] * (abs(k) >= 2**31 - 1)
