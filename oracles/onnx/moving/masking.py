"""Operators that read or make a mask."""

from collections.abc import Iterator

import numpy as np

from opdiff.core.dtypes import STRING, is_float
from opdiff.core.expectation import Expectation, OneOf
from opdiff.core.values import Array, widened
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import exactly
from opdiff.oracles.onnx.moving.arguments import AROUND_AXIS, axis_traits, one_axis, zero_of
from opdiff.traits import (
    Fact,
    Facts,
    Trait,
    contents,
    holding,
    more,
    several,
    steps_above_one,
    that,
)


@oracle("Compress", newest=28)
def compress(ctx: Context, data: Array, condition: Array, *, axis: int | None = None) -> Array:
    require(data.ndim and condition.ndim == 1, "the input needs an axis, and condition just one")
    data, axis = (data.ravel(), 0) if axis is None else (data, one_axis(axis, data.ndim))
    require(not condition[data.shape[axis] :].any(), "condition selects past the end of the axis")
    return data.take(np.flatnonzero(condition), axis)


@traits(
    "Compress",
    enabling=several(*AROUND_AXIS, "selected"),
    implies=[
        (more(*AROUND_AXIS), several("size")),
        ("none selected", Trait("condition", "has", "zero")),
    ],
)
def compress_traits(
    step: Step, data: Array, condition: Array, *, axis: int | None = None
) -> Iterator[Fact]:
    shape = (data.size,) if axis is None else data.shape
    yield from axis_traits(shape, axis or 0)
    yield from (
        steps_above_one("selected", condition.sum()) if condition.any() else ["none selected"]
    )
    if len(condition) < shape[axis or 0]:
        yield "short condition"


def _is_nonzero(data: Array) -> Array:
    # Ruling zero-string: as in NumPy, to which the text refers, it is the empty one.
    return np.asarray(data != "" if data.dtype == STRING else widened(data) != 0)


@oracle("NonZero", newest=13)
def non_zero(ctx: Context, data: Array) -> Array:
    return np.argwhere(_is_nonzero(data)).T.astype(np.int64)


@traits("NonZero", implies=[("all zero", Trait("X", "has", "zero"))])
def non_zero_traits(step: Step, data: Array) -> list[Fact]:
    return ["all zero"] if data.size and not _is_nonzero(data).any() else []


@oracle("OneHot", newest=28)
def one_hot(ctx: Context, indices: Array, depth: Array, values: Array, *, axis: int) -> Expectation:
    require(depth.shape in ((), (1,)) and -1 < depth.item() < 2**63, "depth must be one count")
    require(values.shape == (2,), "values must hold two elements")
    axis, classes = one_axis(axis, indices.ndim + 1), int(depth.item())
    # float64 is exact for every index in range, and leaves the others out of range.
    whole = np.expand_dims(np.trunc(indices.astype(np.float64)), axis)
    places = np.arange(classes).reshape(-1, *[1] * (indices.ndim - axis))
    # Ruling onehot-uncastable: the cast to int64 is undefined for these.
    undefined = ~(np.abs(whole) < 2**63) & is_float(indices.dtype)
    from_front, from_back = whole == places, whole == places - classes
    counted_back, left_off = (
        exactly(values[hot.astype(np.intp)], undefined)
        for hot in (from_front | from_back, from_front)
    )
    if ctx.version < 11 and (whole < 0).any():
        # Ruling onehot-negative: version 9 both forbids these and calls them out of range.
        return OneOf([left_off, counted_back], may_refuse=True)
    return counted_back


@traits(
    "OneHot",
    enabling=[*several("depth"), Trait("index", ">", 0)],
    replaces=[
        contents("depth"),
        that("reaches", "indices"),
        *(Trait("indices", "has", what) for what in ("zero", "magnitude<0.01", "negatives")),
    ],
    implies=[
        ("index below the range", Trait("index", "negative")),
        ("index above the range", Trait("index", ">", 0)),
    ],
    edge=["fractional depth", "index above the range", "index below the range"],
)
def one_hot_traits(
    step: Step, indices: Array, depth: Array, values: Array, *, axis: int
) -> Iterator[Fact]:
    classes, whole = int(depth.item()), np.trunc(indices.astype(np.float64))
    yield from steps_above_one("depth", classes)
    facts: Facts = {
        Trait("depth", "=", 0): classes == 0,
        "depth of rank 1": depth.ndim == 1,
        "fractional depth": classes != depth.item(),
        "axis is not the last": axis % (indices.ndim + 1) != indices.ndim,
        Trait("index", ">", 0): (whole > 0).any(),
        Trait("index", "negative"): (whole < 0).any(),
        "index above the range": (whole >= classes).any() and classes > 0,
        "index below the range": (whole < -classes).any(),
        Trait("index", "extreme"): (np.abs(whole) >= 2**31 - 1).any(),
    }
    yield from holding(facts)


@oracle("Trilu", newest=14)
def trilu(ctx: Context, data: Array, k: Array | None = None, *, upper: int) -> Array:
    require(data.ndim >= 2, "the input must have rank 2 or more")
    require(k is None or k.size == 1, "k must be a scalar")
    rows, columns = np.arange(data.shape[-2])[:, None], np.arange(data.shape[-1])
    diagonal = 0 if k is None else k.item()
    kept = columns - rows >= diagonal if upper else columns - rows <= diagonal
    return np.where(kept, data, zero_of(data.dtype))


@traits(
    "Trilu",
    enabling=[*several("rows", "columns"), Trait("k", "given")],
    implies=[
        (more("rows", "columns"), several("size")),
        (Trait("k", "extreme"), ["k off the matrix", Trait("k", ">", 0)]),
    ],
    same=[(["wide matrix", "tall matrix"], "not square")],
)
def trilu_traits(step: Step, data: Array, k: Array | None = None, *, upper: int) -> Iterator[Fact]:
    (rows, columns), diagonal = data.shape[-2:], 0 if k is None else k.item()
    yield from steps_above_one("rows", rows)
    yield from steps_above_one("columns", columns)
    facts: Facts = {
        Trait("batch", ">", 1): data.size > rows * columns,
        "wide matrix": 1 < rows < columns,
        "tall matrix": 1 < columns < rows,
        Trait("k", ">", 0): diagonal > 0,
        "k off the matrix": not -rows <= diagonal <= columns,
    }
    yield from holding(facts)
