"""Operators that compare elements: ArgMax, ArgMin, TopK and Unique."""

from collections.abc import Callable

import numpy as np

from opdiff.core.choice import Role
from opdiff.core.dtypes import DTYPES
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.reductions.reduce import folded_shape
from opdiff.strategies.shapes import RANKS, SMALL, WITH_AXES, Shape

_INT64 = DTYPES["int64"]


def rearranged(d: Draft, axis: int | None = None) -> Callable[[Array], Array] | None:
    """Shuffles or repeats the elements, or the slices along an axis, whatever their values."""
    how = d.choices.pick("arrangement", {None: 8, "reversed": 1, "shuffled": 4, "repeats": 7})

    def rearrange(x: Array) -> Array:
        count, rng = x.size if axis is None else x.shape[axis], d.rng()
        order = np.arange(count)[::-1] if how == "reversed" else rng.permutation(count)
        if how == "repeats" and count:
            order = rng.choice(order[: rng.choice([2, 3, count // 2 + 1])], count)
        return x.take(order, axis).reshape(x.shape)

    return rearrange if how else None


def _filled(shape: Shape, axis: int) -> Shape:
    """The axis that elements are picked from cannot be empty, though the others can."""
    return tuple(max(n, 1) if i == axis % len(shape) else n for i, n in enumerate(shape))


@generator("ArgMax", "ArgMin")
def arg_extreme(d: Draft) -> None:
    shape = folded_shape(d, "data", WITH_AXES)
    axis = d.axis("axis", len(shape), negative=d.version >= 11)
    d.set("axis", axis)
    keepdims = d.option("keepdims", {1: 1, 0: 1})
    d.option("select_last_index", {0: 1, 1: 1})
    d.tensor("data", _filled(shape, axis), adjust=rearranged(d))
    d.output("reduced", len(shape) - 1 + keepdims, _INT64)


@generator("TopK")
def top_k(d: Draft) -> None:
    shape = folded_shape(d, "x", WITH_AXES)
    axis = d.axis("axis", len(shape), simplest=-1)
    # Before version 11 the default is the only negative axis that the text has.
    d.set("axis", axis if d.version >= 11 or axis == -1 else axis % len(shape))
    d.option("largest", {1: 1, 0: 1})
    d.option("sorted", {1: 2, 0: 1})
    shape = _filled(shape, axis)
    d.tensor("x", shape, adjust=rearranged(d))
    # Runtimes scan for one, keep a heap for a few, and sort for many.
    length = shape[axis]
    likely = {"few": SMALL, "any": None, "all": (length,)}[
        d.choices.bias({"few": 4, "any": 4, "all": 2})
    ]
    k = d.choices.integer("k", 1, length, likely, role=Role.SIZE)
    if d.has("k"):
        d.set("k", k)
    else:
        d.fixed("k", [k], np.int64)
    d.output("values", len(shape))
    d.output("indices", len(shape), _INT64)


@generator("Unique")
def unique(d: Draft) -> None:
    shape = d.shape("x", RANKS, limit=8192)
    axis = d.axis("axis", len(shape)) if shape and d.choices.flag("axis given", 55) else None
    if axis is not None:
        d.set("axis", axis)
    d.option("sorted", {1: 1, 0: 1})
    # Repeated elements make slices that differ only late, and repeated slices make equal ones.
    whole = axis is not None and d.choices.flag("whole slices", 60)
    d.tensor("x", shape, adjust=rearranged(d, axis if whole else None))
    d.output("y", 1 if axis is None else len(shape))
    for name in ("indices", "inverse_indices", "counts"):
        d.output(name, 1, _INT64)
