"""The ten Reduce operators, and the shapes and values that other folds share with them."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from opdiff.core.dtypes import integer_range, is_float, is_integer
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.oracles.onnx.reductions.reduce import REDUCTIONS, reduced_axes
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import RANKS, SMALL, Shape

# Some kernels are chosen only when the kept and the reduced axes are both long.
_BULKY = odds({2: 2, 3: 2, 5: 2, 9: 2, 17: 2, 33: 1, 70: 1, 260: 1, 1030: 1})


def folded_shape(d: Draft, name: str, ranks: Mapping[int, int], empty_percent: int = 8) -> Shape:
    usual = _BULKY if d.choices.sometimes(5) else SMALL
    return d.shape(name, ranks, usual=lambda axis: usual, empty_percent=empty_percent)


@generator(*REDUCTIONS)
def reduce(d: Draft) -> None:
    undefined_if_empty = d.op == "ReduceMean" or ("Log" in d.op and is_integer(d.dtype))
    shape = folded_shape(d, "data", RANKS, 4 if undefined_if_empty else 12)
    rank = len(shape)
    axes = d.axes("axes", "data", range(rank), rank, negative=d.version >= 11)
    keepdims = d.option("keepdims", {1: 1, 0: 1})
    noop = d.option("noop_with_empty_axes", {0: 3, 1: 1 if axes else 3})
    over = reduced_axes(rank, axes, noop)
    d.tensor("data", shape, adjust=in_range(d, math.prod(shape[axis] for axis in over)))
    if d.has("axes"):
        if axes:
            d.set("axes", axes)
    elif axes or d.choices.flag("empty axes given", 50):
        d.fixed("axes", axes, np.int64)
    d.output("reduced", rank if keepdims else rank - len(over))


def in_range(d: Draft, count: int) -> Callable[[Array], Array] | None:
    """Usually keeps a result of `count` elements where it can be judged."""
    if d.op.endswith("Prod"):
        mild = d.choices.flag("mild factors", 80 if count > 5 else 20)
        return (lambda x: _mild_factors(d, x, count)) if mild else _shrunk(d, count)
    if d.op == "ReduceLogSum" and d.choices.flag("positive", 90):
        if is_float(d.dtype):
            return np.abs
        shrink = _shrunk(d, count) or np.asarray
        return lambda x: np.maximum(np.abs(shrink(x)), 1)
    return None if d.op in ("ReduceMax", "ReduceMin", "ReduceLogSumExp") else _shrunk(d, count)


def _shrunk(d: Draft, count: int) -> Callable[[Array], Array] | None:
    """Scales integers down just so far that the result fits."""
    if not is_integer(d.dtype) or d.choices.flag("may overflow", 12):
        return None
    high, count = integer_range(d.dtype)[1], max(count, 1)
    room = math.isqrt(high // count) if d.op.endswith(("L2", "Square")) else high // count
    if d.op.endswith("Prod") and count > 1:
        room = int(high ** (1 / count))

    def shrink(x: Array) -> Array:
        largest = max(int(x.max(initial=1)), -int(x.min(initial=0)))
        return np.asarray(x.astype(object) // -(-largest // room), x.dtype)

    return shrink


def _mild_factors(d: Draft, x: Array, count: int) -> Array:
    """Factors so near to 1 or -1 that a long product neither overflows nor vanishes."""
    signs, share = np.where(x < 0, -1, 1), min(1, 12 / max(count, 1))
    if is_float(x.dtype):
        mantissas = np.frexp(np.abs(x.astype(np.float64)))[0]
        return np.asarray(signs * (1 + (mantissas - 0.7) * share**0.5))
    return np.asarray(signs * np.where(d.rng().random(x.shape) < share, 2 + (x % 2 == 1), 1))
