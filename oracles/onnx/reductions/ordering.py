"""Operators that compare elements: ArgMax, ArgMin, TopK and Unique."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from opdiff.core.dtypes import is_complex, is_float
from opdiff.core.expectation import Expectation, OneOf, Satisfies, Unspecified, Within
from opdiff.core.values import Array, widened
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import ANY_ZERO, exactly
from opdiff.oracles.onnx.moving.arguments import one_axis
from opdiff.oracles.onnx.reductions.folds import scalar
from opdiff.oracles.onnx.reductions.reduce import LAYOUT_ENABLING, LAYOUT_IMPLIES, layout_traits
from opdiff.traits import (
    Fact,
    Facts,
    Trait,
    about,
    count_traits,
    holding,
    more,
    several,
    steps_above_one,
    that,
)


def _keys(x: Array, largest_first: bool) -> Array:
    """Numbers that sort upward in the order wanted. Negating the lowest integer would overflow."""
    keys = widened(x)
    return keys if not largest_first else -keys if is_float(x.dtype) else ~keys


@oracle("ArgMax", "ArgMin", newest=13)
def arg_extreme(
    ctx: Context, data: Array, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Expectation:
    axis = one_axis(axis, data.ndim)
    if not data.shape[axis]:
        return Unspecified("an empty axis has no index")
    keys, keep = _keys(data, ctx.op == "ArgMax"), bool(keepdims)
    if select_last_index:
        index = data.shape[axis] - 1 - np.flip(keys, axis).argmin(axis, keepdims=keep)
    else:
        index = keys.argmin(axis, keepdims=keep)  # ruling first-tie, before version 12
    # Ruling nan-order.
    result = exactly(np.asarray(index, np.int64), np.isnan(keys).any(axis, keepdims=keep))
    if data.shape[axis] > 1:
        result.by_nan = np.asarray(np.isnan(keys).sum(axis, keepdims=keep) == 1)
    # Version 11 alone says that the input "must not be empty".
    return OneOf([result], may_refuse=ctx.version == 11 and not data.size)


@traits(
    "ArgMax",
    "ArgMin",
    enabling=LAYOUT_ENABLING,
    implies=[*LAYOUT_IMPLIES, ("tie", several("terms"))],
)
def arg_traits(step: Step, data: Array, *, axis: int, **_: Any) -> Iterator[Fact]:
    yield from layout_traits(data.shape, [axis % data.ndim])
    keys = _keys(data, step.op == "ArgMax")
    if data.size and (keys == keys.min(axis, keepdims=True)).sum(axis).max() > 1:
        yield "tie"


@oracle("TopK", newest=24)
def top_k(
    ctx: Context, x: Array, k: Array | int, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Expectation, ...]:
    axis, count = one_axis(axis, x.ndim), scalar(np.asarray(k), "K")
    require(0 <= count <= x.shape[axis], f"cannot take {count} of {x.shape[axis]} elements")
    keys = _keys(x, bool(largest))
    indices = keys.argsort(axis, kind="stable").take(np.arange(count), axis).astype(np.int64)
    values = np.take_along_axis(x, indices, axis)
    free = np.isnan(keys).any(axis, keepdims=True)  # ruling nan-order
    if sorted or count < 2 or not x.size:
        # Ruling zero-k: K is to be "positive", yet the shapes make sense for 0.
        return tuple(OneOf([exactly(y, free)], may_refuse=not count) for y in (values, indices))
    facts: dict[str, Any] = {"x": widened(x), "top": indices, "axis": axis, "free": free}
    return (
        Satisfies("the top K values, each beside its index", _are_top_values, values, facts),
        Satisfies("the indices of the top K, in any order", _are_top_indices, indices, facts),
    )


def _are_top_values(got: Mapping[int, Array], x: Array, top: Array, axis: int, free: Array) -> bool:
    values = got[0].astype(x.dtype)
    right = np.sort(values, axis) == np.sort(np.take_along_axis(x, top, axis), axis)
    # Wrong indices are the other output's fault.
    if 1 in got and ((np.sort(got[1], axis) == np.sort(top, axis)) | free).all():
        right &= values == np.take_along_axis(x, np.where(free, 0, got[1]), axis)
    return bool((right | free).all())


def _are_top_indices(
    got: Mapping[int, Array], x: Array, top: Array, axis: int, free: Array
) -> bool:
    return bool(((np.sort(got[1], axis) == np.sort(top, axis)) | free).all())


@traits(
    "TopK",
    enabling=[LAYOUT_ENABLING, several("K")],
    replaces=[more("k"), that("=", "k"), Trait("k", "set")],
    implies=[*LAYOUT_IMPLIES, (["tie", *several("K"), "some left out"], several("terms", "size"))],
)
def top_k_traits(
    step: Step, x: Array, k: Array | int, *, axis: int, largest: int = 1, **_: Any
) -> Iterator[Fact]:
    count = np.asarray(k).item()
    yield from layout_traits(x.shape, [axis % x.ndim])
    yield from count_traits("K", count)
    if 0 < count < x.shape[axis]:
        yield "some left out"
    best = np.moveaxis(np.sort(_keys(x, bool(largest)), axis), axis, 0)[: count + 1]
    if (best[1:] == best[:-1]).any():
        yield "tie"


def _distinct(slices: Array) -> tuple[Array, ...]:
    """The first place of each distinct slice in sorted order, the way back, and the counts."""
    # Ruling unique-order: NumPy's, to which the text links.
    ranks = np.unique(widened(slices).ravel(), return_inverse=True)[1]
    if slices.ndim > 1:
        # Big-endian ranks compare as bytes just as the slices do element by element.
        rows = np.zeros((len(slices), 1 + math.prod(slices.shape[1:])), ">u4")
        rows[:, 1:] = ranks.reshape(rows[:, 1:].shape)
        ranks = rows.view(f"V{rows.shape[1] * 4}").ravel()
    return np.unique(ranks, return_index=True, return_inverse=True, return_counts=True)[1:]


def _slices(x: Array, axis: int | None) -> Array:
    return x.ravel() if axis is None else np.moveaxis(x, one_axis(axis, x.ndim), 0)


@oracle("Unique", newest=28)
def unique(
    ctx: Context, x: Array, *, sorted: int, axis: int | None = None
) -> tuple[Expectation, ...]:
    require(sorted in (0, 1), "sorted must be 0 or 1")
    slices, inexact = _slices(x, axis), is_float(x.dtype) or is_complex(x.dtype)
    if inexact and np.isnan(widened(x)).any():
        # Ruling nan-order.
        return (Unspecified("NaN has no order, and may or may not equal itself"),) * 4
    first, inverse, counts = _distinct(slices)
    if not sorted:
        order = first.argsort()
        first, inverse, counts = first[order], order.argsort()[inverse], counts[order]
    y = np.moveaxis(slices[first], 0, axis or 0)
    numbers = [part.astype(np.int64) for part in (first, inverse, counts)]
    if not inexact:
        return y, *numbers
    # The two zeros are one value, which either may stand for.
    wide = widened(y)
    has_zero = (wide.real == 0) | (is_complex(x.dtype) & (wide.imag == 0))
    return Within(y, ANY_ZERO * has_zero), *numbers


@traits(
    "Unique",
    enabling=[*several("distinct"), "out of order"],
    implies=[
        ([more("distinct"), "repeats", "out of order"], several("size")),
        ("out of order", several("distinct")),
        (
            Trait("slices", "empty"),
            [about("axis"), Trait("input", "empty"), Trait("rank", ">=", 2)],
        ),
    ],
)
def unique_traits(step: Step, x: Array, *, axis: int | None = None, **_: Any) -> Iterator[Fact]:
    slices = _slices(x, axis)
    first, _inverse, counts = _distinct(slices)
    yield from steps_above_one("distinct", len(first))
    facts: Facts = {
        "repeats": (counts > 1).any(),
        "out of order": (first[1:] < first[:-1]).any(),
        Trait("slice size", ">", 1): math.prod(slices.shape[1:]) > 1,
        Trait("slices", "empty"): len(slices) and not x.size,
    }
    yield from holding(facts)
