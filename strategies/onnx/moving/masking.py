"""Operators that read or make a mask."""

import math

import numpy as np

from opdiff.core.dtypes import DTYPES, DType, float_info, integer_range, is_float
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.oracles.onnx.moving.arguments import zero_of
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.moving.arguments import EXTREMES, MATRICES
from opdiff.strategies.shapes import MOST_ELEMENTS, WITH_AXES, Shape, room_beside

_LENGTHS = odds({1: 3, 2: 5, 3: 6, 4: 4, 5: 2, 6: 1, 7: 1})
_PATTERNS = {"all": 2, "none": 1, "not the first": 1, "the last": 1, "half": 8, "few": 2, "most": 2}


def _mask(d: Draft, name: str, shape: Shape) -> Array:
    pattern, size = d.choices.pick(name, _PATTERNS), math.prod(shape)
    if pattern in ("not the first", "the last"):
        return (np.arange(size) >= (size - 1 if pattern == "the last" else 1)).reshape(shape)
    share = {"all": 1, "none": 0, "half": 0.5, "few": 0.1, "most": 0.9}[pattern]
    return (d.rng().random(size) < share).reshape(shape)


@generator("Compress")
def compress(d: Draft) -> None:
    shape = d.shape("input", WITH_AXES, usual=lambda axis: _LENGTHS)
    d.tensor("input", shape)
    length, rank = math.prod(shape), 1
    if d.choices.flag("axis given", 70):
        axis = d.axis("axis", len(shape), negative=d.version >= 11)
        d.set("axis", axis)
        length, rank = shape[axis], len(shape)
    short = None if d.choices.sometimes(35) else (0,)
    length -= d.choices.integer("condition short by", 0, length, short)
    d.fixed("condition", _mask(d, "selected", (length,)))
    d.output("y", rank)


@generator("NonZero")
def non_zero(d: Draft) -> None:
    shape = d.shape("X")
    kept = _mask(d, "kept", shape)
    d.tensor("X", shape, adjust=lambda x: np.where(kept, x, zero_of(d.dtype)))
    d.output("y", 2, np.dtype(np.int64))


@generator("OneHot")
def one_hot(d: Draft) -> None:
    shape = d.shape("indices", WITH_AXES, limit=MOST_ELEMENTS // 4)  # the checker refuses a scalar
    choose = d.choices
    depth_dtype, dtype = _one_hot_dtypes(d)
    most = min(room_beside(*shape, limit=2 * MOST_ELEMENTS), _highest(depth_dtype), 300)
    depth = d.length("depth", most, _LENGTHS, empty_percent=2)
    d.fixed("indices", _classes(d, shape, depth))
    fraction = 0.75 * (is_float(depth_dtype) and choose.flag("fractional depth", 15))
    listed = choose.flag("depth of rank 1", 30)
    d.fixed("depth", np.full((1,) * listed, depth + fraction).astype(depth_dtype))
    d.tensor("values", (2,), dtype)
    axis = d.axis("axis", len(shape) + 1, simplest=-1)
    d.set("axis", axis % (len(shape) + 1) if d.version < 11 and axis < -1 else axis)
    d.output("y", len(shape) + 1, dtype)


def _one_hot_dtypes(d: Draft) -> tuple[DType, DType]:
    """Of depth and values. Runtimes have kernels for only a few common mixes of the three types."""
    with_int64 = 1 if d.dtype == np.int32 else 6
    mixes = {
        ("as indices", "float32"): 16,
        ("float32", "float32"): 4,
        ("int64", "int64"): with_int64,
        ("int64", "string"): with_int64,
        ("int32", "float32"): 1,
        ("float32", "int32"): 1,
    }
    depth, values = d.choices.pick("mix of types", mixes)
    if d.choices.flag("any mix of types", 8):
        _, depths, results = d.schema.inputs
        return d.any_dtype("depth", depths.dtypes), d.any_dtype("values", results.dtypes)
    return DTYPES.get(depth, d.dtype), DTYPES[values]


def _highest(dtype: DType) -> int:
    return int(float_info(dtype).max) if is_float(dtype) else integer_range(dtype)[1]


def _classes(d: Draft, shape: Shape, depth: int) -> Array:
    """Indices that are mostly in range."""
    choose, size, rng = d.choices, math.prod(shape), d.rng()
    indices: Array = np.arange(size) + choose.integer("first index", 0, max(depth - 1, 0))
    if choose.flag("shuffled", 65):
        indices = rng.integers(max(depth, 1), size=size)
    indices %= max(depth, 1)
    some = (rng.random(size) < 0.4) | (np.arange(size) == size - 1)
    if choose.flag("negative indices", 40):
        indices -= depth * some
    strays = {"none": 0, "depth": depth, "above": depth + 2, "below": -depth - 1} | EXTREMES
    stray = choose.pick(
        "stray index", dict.fromkeys(strays, 1) | {"none": 30, "depth": 6, "below": 6}
    )
    if stray != "none":
        indices[:1] = strays[stray]
    if d.version < 11:  # which forbids negative ones, as the checker knows
        indices = np.where(indices < 0, -1 - indices, indices)
    if is_float(d.dtype):
        most = min(_highest(d.dtype), 2**62)  # the cast to int64 must be defined
        fraction = 0.75 * choose.flag("fractional indices", 20) * np.where(indices < 0, -1, 1)
        return np.asarray(np.clip(indices, -most, most) + fraction * some, d.dtype).reshape(shape)
    low, high = integer_range(d.dtype)
    return np.clip(indices, low, min(high, EXTREMES["highest"])).astype(d.dtype).reshape(shape)


@generator("Trilu")
def trilu(d: Draft) -> None:
    shape = d.shape("input", MATRICES | {2: 50}, simplest_rank=2, usual=lambda axis: _LENGTHS)
    d.tensor("input", shape)
    d.option("upper", {1: 1, 0: 1})
    if d.given("k", 80):
        weights = (
            {"above": 18, "below": 18} | dict.fromkeys(EXTREMES, 1) | {"highest": 3, "lowest": 3}
        )
        form = d.choices.pick("k form", weights)
        if form in EXTREMES:
            k = EXTREMES[form]
        elif form == "above":
            k = d.choices.integer("k", 0, shape[-1] + 1)
        else:
            k = -1 - d.choices.integer("k", 0, shape[-2])
        d.fixed("k", k, np.int64)
    d.output("y", len(shape))
