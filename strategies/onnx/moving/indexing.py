"""Gathering: reading the elements that indices address."""

import math

import numpy as np

from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.oracles.onnx.moving.arguments import replaced
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import WITH_AXES, Shape

_TUPLE_RANKS = {0: 12, 1: 55, 2: 23, 3: 8, 4: 2}


@generator("Gather")
def gather(d: Draft) -> None:
    shape = d.shape("data", WITH_AXES)
    d.tensor("data", shape)
    axis = d.axis("axis", len(shape))
    d.set("axis", axis)
    indexed, rest = (shape[axis],), replaced(shape, axis % len(shape))
    listed = tuple_shape(d, indexed, d.room_beside(*rest))
    d.fixed("indices", tuple_indices(d, listed, indexed, distinct=False).reshape(listed))
    d.output("y", len(listed + rest))


@generator("GatherElements")
def gather_elements(d: Draft) -> None:
    shape = d.shape("data", WITH_AXES)
    d.tensor("data", shape)
    d.fixed("indices", element_indices(d, shape, distinct=False))
    d.output("y", len(shape))


@generator("GatherND")
def gather_nd(d: Draft) -> None:
    shape = d.shape("data", WITH_AXES)
    d.tensor("data", shape)
    batch_dims = 0
    if d.has("batch_dims"):
        batch_dims = d.choices.integer("batch_dims", 0, len(shape) - 1)
        d.set("batch_dims", batch_dims)
    end = batch_dims + d.choices.integer("index length", 1, len(shape) - batch_dims)
    batch, indexed, rest = shape[:batch_dims], shape[batch_dims:end], shape[end:]
    tuples = tuple_shape(
        d, indexed, min(d.room_beside(*batch, *rest), d.room_beside(*batch, len(indexed)))
    )
    d.fixed("indices", tuple_indices(d, batch + tuples, indexed, distinct=False))
    d.output("y", len(batch + tuples + rest))


def tuple_shape(d: Draft, indexed: Shape, most: int) -> Shape:
    """The axes along which index tuples are listed."""
    shape = d.shape("tuples", _TUPLE_RANKS, most=max(most, 1))
    # An empty axis has no valid index.
    return (0, *shape[1:]) if 0 in indexed and 0 not in shape else shape


def tuple_indices(d: Draft, tuples: Shape, indexed: Shape, distinct: bool) -> Array:
    """Valid index tuples into axes of the `indexed` lengths."""
    count, places, rng = math.prod(tuples), max(math.prod(indexed), 1), d.rng()
    orders = {"rising": 1, "falling": 1, "shuffled": 6} | (
        {} if distinct else {"same": 1, "clustered": 3}
    )
    match d.choices.pick("index order", orders):
        case "rising":
            positions = np.arange(count) % places
        case "falling":
            positions = (places - 1 - np.arange(count)) % places
        case "same":
            positions = np.full(count, places - 1)
        case "clustered":
            positions = rng.choice(rng.integers(places, size=count // 2 + 1), count)
        case _:
            positions = rng.choice(places, count, replace=not distinct)
    indices = np.zeros((count, len(indexed)), np.int64)
    if count and indexed:
        indices.T[:] = np.unravel_index(positions, indexed)
    return _written(d, indices, indexed, rng).reshape((*tuples, len(indexed)))


def element_indices(d: Draft, shape: Shape, distinct: bool) -> Array:
    """Chooses `axis`, and indices along it of the data's rank."""
    choose = d.choices
    axis = d.axis("axis", len(shape))
    d.set("axis", axis)
    axis %= len(shape)
    length, shorter = shape[axis], (0, 0, 1, 1, 2, 5) if choose.sometimes(45) else (0,)
    others = [
        n - choose.integer(f"data[{other}].left out", 0, n, shorter, usually=(0, n - 1))
        for other, n in enumerate(shape)
        if other != axis
    ]
    if choose.flag("as many indices as data", 25) or not length:
        count = length
    else:
        count = d.length("indices", length if distinct else d.room_beside(*others), empty_percent=5)
    lanes, rng = math.prod(others), d.rng()
    rising = np.arange(count) + np.arange(lanes)[:, None]
    orders = {"rising": 1, "falling": 1, "shuffled": 6} | ({} if distinct else {"same": 1})
    match choose.pick("index order", orders):
        case "rising":
            indices = rising % max(length, 1)
        case "falling":
            indices = (-1 - rising) % max(length, 1)
        case "same":
            indices = np.full((lanes, count), length - 1)
        case _ if distinct:
            indices = rng.random((lanes, length)).argsort()[:, :count]
        case _:
            indices = rng.integers(max(length, 1), size=(lanes, count))
    return np.moveaxis(
        _written(d, indices, (length,), rng).reshape(*others, count), -1, axis
    ).copy()


def _written(d: Draft, indices: Array, lengths: Shape, rng: np.random.Generator) -> Array:
    """The same places, perhaps counted from the back or in a narrower type."""
    signs = {"none": 55, "all": 15, "some": 30} if d.version >= 11 else {"none": 1}
    negative = d.choices.pick("negative indices", signs)
    if negative != "none":
        flipped = True if negative == "all" else rng.random(indices.shape) < 0.5
        indices = indices - np.array(lengths, np.int64) * flipped
    narrow = np.dtype(np.int32) in d.schema.inputs[1].dtypes and d.choices.flag("int32 indices", 40)
    return indices.astype(np.int32 if narrow else np.int64)
