"""Scattering: writing updates where indices point."""

import math

import numpy as np

from opdiff.core.dtypes import STRING, is_complex, is_float, is_integer
from opdiff.operators import generator
from opdiff.oracles.onnx.moving.arguments import replaced
from opdiff.oracles.onnx.moving.scatter_reductions import REDUCTIONS_SINCE
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.moving.arguments import EXTREMES, MATRICES
from opdiff.strategies.onnx.moving.indexing import element_indices, tuple_indices, tuple_shape
from opdiff.strategies.shapes import WITH_AXES


@generator("ScatterElements", "Scatter")
def scatter_elements(d: Draft) -> None:
    shape = d.shape("data", WITH_AXES)
    d.tensor("data", shape)
    reduction = d.option("reduction", _reductions(d))
    repeats = reduction != "none" and d.choices.flag("duplicates", 60)
    indices = element_indices(d, shape, distinct=not repeats)
    d.fixed("indices", indices)
    d.tensor("updates", indices.shape)
    d.output("y", len(shape))


@generator("ScatterND")
def scatter_nd(d: Draft) -> None:
    shape = d.shape("data", WITH_AXES)
    d.tensor("data", shape)
    reduction = d.option("reduction", _reductions(d))
    # An index of no components addresses the whole tensor. It is not the simplest, but an edge.
    whole = d.choices.flag("empty index", 4)
    depth = 0 if whole else d.choices.integer("index length", 1, len(shape))
    indexed, rest = shape[:depth], shape[depth:]
    repeats = reduction != "none" and d.choices.flag("duplicates", 60)
    most = min(d.room_beside(*rest), d.room_beside(depth))
    tuples = tuple_shape(d, indexed, most if repeats else min(most, math.prod(indexed)))
    d.fixed("indices", tuple_indices(d, tuples, indexed, distinct=not repeats))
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


@generator("TensorScatter")
def tensor_scatter(d: Draft) -> None:
    shape = d.shape("past_cache", MATRICES, simplest_rank=2)
    d.tensor("past_cache", shape)
    choose, rank = d.choices, len(shape)
    # Any axis but the batch's, counted from the back as the default is.
    axis = 1 + (rank - 3 - choose.integer("axis", 0, rank - 2)) % (rank - 1)
    d.set("axis", axis if choose.flag("axis flipped", 40) else axis - rank)
    circular = d.option("mode", {"linear": 1, "circular": 1}) == "circular"
    capacity = shape[axis]
    length = capacity if choose.flag("whole cache", 15) else d.length("update", capacity)
    length = min(length, capacity)
    d.tensor("update", replaced(shape, axis, length))
    if d.given("write_indices", 80):
        last = max(capacity - 1, 0) if circular else capacity - length
        starts = np.full(shape[0], last - choose.integer("write_indices back", 0, last))
        if choose.flag("write_indices differ", 65):
            starts = (starts + d.rng().permutation(shape[0])) % (last + 1)
        if circular:
            laps = {"first": 0, "second": capacity, "fourth": 3 * capacity, "2^32": 2**32}
            laps["highest"] = EXTREMES["highest"] - last
            starts += laps[choose.pick("lap", dict.fromkeys(laps, 1) | {"first": 6, "second": 2})]
        d.fixed("write_indices", starts, np.int64)
    d.output("y", rank)
