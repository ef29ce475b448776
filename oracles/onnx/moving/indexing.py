"""Gathering: reading the elements that indices address."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.onnx.moving.arguments import AROUND_AXIS, axis_traits, one_axis, replaced
from opdiff.traits import (
    Fact,
    Trait,
    count_traits,
    more,
    rank_traits,
    several,
    steps_above_one,
    that,
)


def _from_front(indices: Array, length: int) -> Array:
    wide = indices.astype(np.int64)
    require(((wide >= -length) & (wide < length)).all(), "an index is out of range")
    return np.where(wide < 0, wide + length, wide)


def element_positions(shape: tuple[int, ...], indices: Array, axis: int) -> Array:
    """Where each entry points in the flattened data: its own place, moved along the axis."""
    axis = one_axis(axis, len(shape))
    require(indices.ndim == len(shape), "data and indices differ in rank")
    fits = np.less_equal(replaced(indices.shape, axis), replaced(shape, axis))
    require(fits.all(), "indices is longer than data on another axis")
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = _from_front(indices, shape[axis])
    return np.asarray(sum(place * math.prod(shape[n + 1 :]) for n, place in enumerate(places)))


def tuple_positions(indices: Array, sizes: tuple[int, ...]) -> Array:
    """Each index tuple as one position in the indexed axes, laid end to end."""
    lengths = np.array(sizes, np.int64)
    from_front = np.where(indices < 0, indices + lengths, indices)
    outside = (from_front < 0) | (from_front >= lengths)
    require(not np.count_nonzero(outside), "an index is out of range")
    steps = np.array([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))], np.int64)
    return np.asarray(from_front @ steps)


@oracle("GatherND", newest=29)
def gather_nd(ctx: Context, data: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    require(0 <= batch_dims < min(data.ndim, indices.ndim), "batch_dims is out of range")
    batch, end = data.shape[:batch_dims], batch_dims + indices.shape[-1]
    require(indices.shape[:batch_dims] == batch, "data and indices differ in the batch axes")
    require(batch_dims < end <= data.ndim, "the index tuples have the wrong length")
    indexed, rest = data.shape[batch_dims:end], data.shape[end:]
    tuples = math.prod(indices.shape[batch_dims:-1])
    positions = tuple_positions(indices, indexed).reshape(math.prod(batch), tuples, 1)
    rows = data.reshape(math.prod(batch), math.prod(indexed), math.prod(rest))
    return np.take_along_axis(rows, positions, axis=1).reshape(indices.shape[:-1] + rest)


_MANY = 1024  # elements, from which on a runtime may split the work


@oracle("Gather", newest=13)
def gather(ctx: Context, data: Array, indices: Array, *, axis: int) -> Array:
    axis = one_axis(axis, data.ndim)
    taken = data.take(_from_front(indices, data.shape[axis]).ravel(), axis)
    return taken.reshape(replaced(data.shape, axis, *indices.shape))


@oracle("GatherElements", newest=13)
def gather_elements(ctx: Context, data: Array, indices: Array, *, axis: int) -> Array:
    return np.asarray(data.ravel()[element_positions(data.shape, indices, axis)])


@traits(
    "GatherND",
    "ScatterND",
    enabling=[*several("slice size", "index tuples"), "slices"],
    replaces=[Trait("indices", "negative"), that("empty", "indices", "updates")],
    implies=[
        (more("slice size"), [*several("size"), Trait("rank", ">=", 2), "slices"]),
        ([*several("batch"), Trait("index length", "=", 0)], "slices"),
        ("duplicate indices", several("index tuples")),
    ],
)
def index_traits(
    step: Step, data: Array, indices: Array, *_: Array, batch_dims: int = 0, **attributes: Any
) -> Iterator[Fact]:
    depth = indices.shape[-1]
    indexed, rest = data.shape[batch_dims : batch_dims + depth], data.shape[batch_dims + depth :]
    yield from count_traits("index length", depth)
    in_each_batch = 0 if 0 in indices.shape[:-1] else math.prod(indices.shape[batch_dims:-1])
    yield from count_traits("index tuples", in_each_batch)
    yield from rank_traits("indices rank", indices.ndim)
    if (moved := in_each_batch * math.prod(rest)) > _MANY:
        yield from steps_above_one("elements moved", moved)
    if rest:
        yield "slices"
        yield from steps_above_one("slice size", math.prod(rest))
    if math.prod(data.shape[:batch_dims]) > 1:
        yield Trait("batch", ">", 1)
    if (indices < 0).any():
        yield Trait("index", "negative")
    positions = tuple_positions(indices, indexed)
    if positions.size and not batch_dims and len(np.unique(positions)) < positions.size:
        yield "duplicate indices"


@traits(
    "Gather",
    "GatherElements",
    "ScatterElements",
    "Scatter",
    enabling=several(*AROUND_AXIS, "indices"),
    replaces=[Trait("indices", "negative"), Trait("updates", "empty")],
    implies=[
        (more(*AROUND_AXIS), several("size")),
        ("duplicate indices", several("indices")),
        (Trait("axis length", "=", 0), that("empty", "input", "indices")),
    ],
)
def along_axis_traits(
    step: Step, data: Array, indices: Array, *_: Array, axis: int, **attributes: Any
) -> Iterator[Fact]:
    yield from axis_traits(data.shape, axis)
    yield from (
        steps_above_one("indices", indices.size) if indices.size else [Trait("indices", "empty")]
    )
    if (indices < 0).any():
        yield Trait("index", "negative")
    axis %= data.ndim
    if step.op == "Gather":
        yield from rank_traits("indices rank", indices.ndim)
        positions = _from_front(indices, data.shape[axis])
    else:
        positions = element_positions(data.shape, indices, axis)
        if indices.size and replaced(indices.shape, axis) != replaced(data.shape, axis):
            yield "indices shorter on another axis"
    if len(np.unique(positions)) < positions.size:
        yield "duplicate indices"
