"""Scattering: writing updates where indices point."""

import math
from collections.abc import Iterator

import numpy as np

from opdiff.core.expectation import Expectation, Unspecified
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.onnx.moving.arguments import AROUND_AXIS, axis_traits, one_axis, replaced
from opdiff.oracles.onnx.moving.indexing import element_positions, tuple_positions
from opdiff.oracles.onnx.moving.scatter_reductions import scattered
from opdiff.traits import Fact, Trait, more, several, steps_above_one


@oracle("ScatterElements", newest=29)
@oracle("Scatter", newest=11)
def scatter_elements(
    ctx: Context, data: Array, indices: Array, updates: Array, *, axis: int, reduction: str = "none"
) -> Expectation:
    require(updates.shape == indices.shape, "indices and updates differ in shape")
    positions = element_positions(data.shape, indices, axis).ravel()
    rows, updates = data.reshape(-1, 1), updates.reshape(-1, 1)
    return scattered(data, rows, positions, updates, reduction, ctx.version)


@oracle("ScatterND", newest=29)
def scatter_nd(
    ctx: Context, data: Array, indices: Array, updates: Array, *, reduction: str = "none"
) -> Expectation:
    require(data.ndim and indices.ndim and indices.shape[-1] <= data.ndim, "the ranks do not fit")
    indexed, rest = data.shape[: indices.shape[-1]], data.shape[indices.shape[-1] :]
    require(updates.shape == indices.shape[:-1] + rest, "updates has the wrong shape")
    positions = tuple_positions(indices, indexed).ravel()
    rows = data.reshape(math.prod(indexed), math.prod(rest))
    updates = updates.reshape(len(positions), math.prod(rest))
    return scattered(data, rows, positions, updates, reduction, ctx.version)


@oracle("TensorScatter", newest=24)
def tensor_scatter(
    ctx: Context, cache: Array, update: Array, starts: Array | None = None, *, axis: int, mode: str
) -> Expectation:
    axis = one_axis(axis, cache.ndim)
    require(axis, "axis cannot be the batch axis")
    require(mode in ("linear", "circular"), f"no mode {mode!r}")
    require((update.ndim, update.dtype) == (cache.ndim, cache.dtype), "update does not fit")
    batch, capacity, length = len(cache), cache.shape[axis], update.shape[axis]
    require(update.shape == replaced(cache.shape, axis, length), "update differs on another axis")
    require(length <= capacity, "update is longer than the cache")
    starts = np.zeros(batch, np.int64) if starts is None else starts
    require(starts.shape == (batch,), "write_indices needs one entry for each sample")
    require(
        mode == "circular" or (starts <= capacity - length).all(), "a write ends past the cache"
    )
    if (starts < 0).any():
        # Ruling negative-write-index.
        return Unspecified("the text gives a negative write index no meaning")
    places = (starts[:, None] % max(capacity, 1) + np.arange(length)) % max(capacity, 1)
    present = cache.copy()
    present.swapaxes(1, axis)[np.arange(batch)[:, None], places] = update.swapaxes(1, axis)
    return present


@traits(
    "TensorScatter",
    enabling=[*several(*AROUND_AXIS, "update length"), more("write index")],
    implies=[
        (more(*AROUND_AXIS), several("size")),
        (
            ["write indices differ", "wraps around", "write index past the cache"],
            more("write index"),
        ),
    ],
    edge="write index past the cache",
)
def cache_traits(
    step: Step, cache: Array, update: Array, starts: Array | None = None, *, axis: int, mode: str
) -> Iterator[Fact]:
    yield from axis_traits(cache.shape, axis)
    capacity, length = cache.shape[axis], update.shape[axis]
    yield from steps_above_one("update length", length)
    if starts is not None and capacity and starts.any():
        yield Trait("write index", ">", 0)
        if starts.min() != starts.max():
            yield "write indices differ"
        if starts.max() >= capacity:
            yield "write index past the cache"
        if (starts % capacity).max() + length > capacity:
            yield "wraps around"
