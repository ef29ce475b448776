"""Gathering and scattering."""

import math

import numpy as np

from opdiff.core._dtypes import STRING, is_complex, is_float, is_integer
from opdiff.core._values import Array
from opdiff.oracles._indexing import REDUCTIONS_SINCE
from opdiff.strategies._draft import MOST_ELEMENTS, RANKS, Draft, Shape
from opdiff.strategies._registry import generator

_DATA_RANKS = {rank: weight for rank, weight in RANKS.items() if rank}
_TUPLE_RANKS = {0: 12, 1: 55, 2: 23, 3: 8, 4: 2}


@generator("GatherND")
def gather_nd(d: Draft) -> None:
    shape = d.shape("data", _DATA_RANKS)
    d.tensor("data", shape)
    batch_dims = 0
    if d.has("batch_dims"):
        batch_dims = d.choices.integer("batch_dims", 0, len(shape) - 1)
        d.set("batch_dims", batch_dims)
    end = batch_dims + d.choices.integer("index length", 1, len(shape) - batch_dims)
    batch, indexed, rest = shape[:batch_dims], shape[batch_dims:end], shape[end:]
    tuples = _tuple_shape(d, indexed, min(_room(*batch, *rest), _room(*batch, len(indexed))))
    d.fixed("indices", _indices(d, batch + tuples, indexed, distinct=False))
    d.output("y", len(batch + tuples + rest))


@generator("ScatterND")
def scatter_nd(d: Draft) -> None:
    shape = d.shape("data", _DATA_RANKS)
    d.tensor("data", shape)
    reduction = d.option("reduction", _reductions(d))
    # An index of no components addresses the whole tensor. It is not the simplest, but an edge.
    whole = d.choices.flag("empty index", 4)
    depth = 0 if whole else d.choices.integer("index length", 1, len(shape))
    indexed, rest = shape[:depth], shape[depth:]
    repeats = reduction != "none" and d.choices.flag("duplicates", 60)
    most = min(_room(*rest), _room(depth))
    tuples = _tuple_shape(d, indexed, most if repeats else min(most, math.prod(indexed)))
    d.fixed("indices", _indices(d, tuples, indexed, distinct=not repeats))
    d.tensor("updates", tuples + rest)
    d.output("y", len(shape))


def _reductions(d: Draft) -> dict[str, int]:
    weights = {name: 20 for name, since in REDUCTIONS_SINCE.items() if since <= d.version}
    if not (is_float(d.dtype) or is_integer(d.dtype)):
        weights.pop("mean", None)
    # These have no specified result, so they are only worth a try for a crash.
    for name in weights.keys() - {"none"}:
        if d.dtype == STRING or (is_complex(d.dtype) and name in ("max", "min")):
            weights[name] = 1
    return weights


def _room(*lengths: int) -> int:
    """How many tuples fit beside these axes. An empty one makes no room, as indices may lack it."""
    return MOST_ELEMENTS // math.prod(max(length, 1) for length in lengths)


def _tuple_shape(d: Draft, indexed: Shape, most: int) -> Shape:
    """The axes along which index tuples are listed."""
    shape = d.shape("tuples", _TUPLE_RANKS, limit=max(most, 1))
    # An empty axis has no valid index.
    return (0, *shape[1:]) if 0 in indexed and 0 not in shape else shape


def _indices(d: Draft, tuples: Shape, indexed: Shape, distinct: bool) -> Array:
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
        indices = np.stack(np.unravel_index(positions, indexed), axis=-1)
    negative = d.choices.pick("negative indices", {"none": 55, "all": 15, "some": 30})
    if negative != "none":
        flipped = True if negative == "all" else rng.random(indices.shape) < 0.5
        indices = indices - np.array(indexed, np.int64) * flipped
    narrow = np.dtype(np.int32) in d.schema.inputs[1].dtypes and d.choices.flag("int32 indices", 40)
    return indices.astype(np.int32 if narrow else np.int64).reshape((*tuples, len(indexed)))
