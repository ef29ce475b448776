"""Operators that repeat a tensor."""

from collections.abc import Iterator

import numpy as np

from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.onnx.moving.arguments import integers
from opdiff.traits import Fact, Trait, several, steps_above_one, that


@oracle("Expand", newest=13)
def expand(ctx: Context, data: Array, shape: Array) -> Array:
    dims = integers("shape", shape)
    pairs = zip(reversed(data.shape), reversed(dims), strict=False)
    fits = min(dims, default=0) >= 0 and all(1 in pair or pair[0] == pair[1] for pair in pairs)
    require(fits, f"{list(data.shape)} does not broadcast with {dims}")
    return np.broadcast_to(data, np.broadcast_shapes(data.shape, dims)).copy()


@oracle("Tile", newest=13)
def tile(ctx: Context, data: Array, repeats: Array) -> Array:
    counts = integers("repeats", repeats)
    require(len(counts) == data.ndim, "repeats needs one count for each axis")
    require(min(counts, default=0) >= 0, "a count is negative")
    return np.tile(data, counts)


_ONE_AXIS = ["last axis repeated", "outer axis repeated"]


@traits(
    "Expand",
    "Tile",
    enabling=several("repeats"),
    replaces=that("empty", "shape", "repeats"),
    implies=[(["several axes repeated", *_ONE_AXIS], several("repeats"))],
    same=[(_ONE_AXIS, "repeated")],
    edge="zero repeats",
)
def repeat_traits(step: Step, data: Array, counts: Array) -> Iterator[Fact]:
    repeats = counts.tolist()
    if step.op == "Expand":
        if len(repeats) != data.ndim:
            yield "adds axes" if len(repeats) > data.ndim else Trait("shape", "lacks axes")
        if any(n == 1 != old for n, old in zip(repeats[::-1], data.shape[::-1], strict=False)):
            yield "1 in shape keeps a length"
        full = np.broadcast_shapes(data.shape, repeats)
        padded = (1,) * (len(full) - data.ndim) + data.shape
        repeats = [new if old == 1 else 1 for old, new in zip(padded, full, strict=True)]
    if 0 in repeats:
        yield "zero repeats"
    yield from steps_above_one("repeats", max(repeats, default=0))
    repeated = [axis for axis, count in enumerate(repeats) if count > 1]
    if len(repeated) > 1:
        yield "several axes repeated"
    if len(repeats) > 1:
        yield from (
            f"{'last' if a == len(repeats) - 1 else 'outer'} axis repeated" for a in repeated
        )
