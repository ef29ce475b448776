"""Operators that read a tensor's shape, or change it and nothing else."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opdiff.core.expectation import Expectation, OneOf, Unspecified, example_of
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import exactly
from opdiff.oracles.onnx.moving.arguments import Integers, distinct_axes, order_traits
from opdiff.traits import Fact, Trait, more, rank_traits


@oracle("Reshape", newest=25, first_opset=1)
def reshape(
    ctx: Context,
    data: Array,
    shape: Array | Sequence[int] | None = None,
    *,
    allowzero: int = 0,
    consumed_inputs: object = None,
) -> Expectation:
    if shape is None:
        return Unspecified("version 1 gives no default for shape")
    require(np.ndim(shape) == 1, "shape must have rank 1")
    dims = [int(dim) for dim in shape]
    require(dims.count(-1) <= 1 and min(dims, default=0) >= -1, "at most one length can be -1")
    if not allowzero:
        require(0 not in dims[data.ndim :], "a 0 has no input axis to copy")
        dims = [data.shape[axis] if dim == 0 else dim for axis, dim in enumerate(dims)]
    if -1 in dims:
        known = -math.prod(dims)
        require(known or not allowzero, "allowzero forbids 0 together with -1")
        if not known and not data.size:
            # Ruling ambiguous-length.
            return Unspecified("any length would do for -1 beside an empty axis")
        dims[dims.index(-1)] = data.size // (known or 1)
    require(math.prod(dims) == data.size, f"{list(data.shape)} cannot become {dims}")
    return data.reshape(dims)


@traits("Reshape", replaces=[Trait("shape", "negative"), Trait("shape", "empty")])
def reshape_traits(step: Step, data: Array, shape: Any = None, **attributes: Any) -> Iterator[Fact]:
    dims = [] if shape is None else list(shape)
    yield from rank_traits("new rank", len(dims))
    yield from (Trait("shape", "has", marker) for marker in (0, -1) if marker in dims)


@oracle("Shape", newest=25, plumbing=True)
def shape_of(ctx: Context, data: Any, *, start: int = 0, end: int | None = None) -> Expectation:
    readings = [*data.accepted, *data.disputed] if isinstance(data, OneOf) else [data]
    shapes = {getattr(example_of(reading), "shape", None) for reading in readings}
    if len(shapes) > 1 or (shape := shapes.pop()) is None:
        return Unspecified("the specification leaves the shape open")
    return np.array(shape[start:end], np.int64)  # Python clamps as the text does


@traits("Shape", edge=["end out of range", "start after end", "start out of range"])
def shape_traits(
    step: Step, data: Any, *, start: int = 0, end: int | None = None
) -> Iterator[Fact]:
    data = np.asarray(example_of(data))
    for name, bound in (("start", start), ("end", end or 0)):
        if abs(bound) > data.ndim:
            yield f"{name} out of range"
    first, last, _ = slice(start, end).indices(data.ndim)
    if first > last:
        yield "start after end"


@oracle("Size", newest=25)
def size_of(ctx: Context, data: Array) -> Array:
    return np.array(data.size, np.int64)


@oracle("Flatten", newest=25)
def flatten(ctx: Context, data: Array, *, axis: int) -> Array:
    require(abs(axis) <= data.ndim, f"axis {axis} is out of range for rank {data.ndim}")
    return data.reshape(math.prod(data.shape[:axis]), math.prod(data.shape[axis:]))


@traits("Flatten")
def flatten_traits(step: Step, data: Array, *, axis: int) -> list[Fact]:
    return [Trait("axis", "=", "-rank")] if axis and axis == -data.ndim else []


@oracle("Squeeze", newest=25)
def squeeze(ctx: Context, data: Array, axes: Integers | None = None) -> Expectation:
    if axes is None:
        return data.squeeze()
    chosen = distinct_axes(np.atleast_1d(axes), data.ndim)
    require(all(data.shape[axis] == 1 for axis in chosen), "an axis to remove is not of length 1")
    # Ruling squeeze-no-axes: an empty input is provided, but an empty attribute may count as unset.
    if not chosen and ctx.version < 13:
        return OneOf([exactly(data), exactly(data.squeeze())])
    return data.squeeze(tuple(chosen))


@oracle("Unsqueeze", newest=25)
def unsqueeze(ctx: Context, data: Array, axes: Integers) -> Array:
    listed = np.atleast_1d(axes)  # ONNX's own tests give one axis as a scalar
    rank = data.ndim + listed.size
    require(len({*listed.ravel() % max(rank, 1)}) == listed.size, "an axis is repeated")
    return np.expand_dims(data, distinct_axes(listed, rank))


@traits(
    "Squeeze", "Unsqueeze", replaces=more("axes"), implies=[("axes out of order", "several axes")]
)
def squeeze_traits(step: Step, data: Array, axes: Integers | None = None) -> Iterator[Fact]:
    if axes is not None:
        listed = np.atleast_1d(axes)
        rank = data.ndim + (listed.size if step.op == "Unsqueeze" else 0)
        yield from order_traits(distinct_axes(listed, rank))
        yield from ["several axes"] if listed.size > 1 else []
        yield from [] if listed.size else [Trait("axes", "empty")]
