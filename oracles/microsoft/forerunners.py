"""Operators that ONNX has too, with other inputs or fewer attributes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff.core.expectation import Expectation
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, require, traits
from opdiff.oracles.microsoft.fused import (
    ANY_TYPE,
    FLOATS,
    HALVES,
    INDICES,
    INT32,
    INT64,
    INTEGERS,
    REALS,
    named,
    require_shape,
)
from opdiff.oracles.onnx.moving import creation, indexing, masking, padding, shape
from opdiff.oracles.onnx.moving.arguments import axis_traits, one_axis
from opdiff.oracles.onnx.quantization import quantize
from opdiff.oracles.onnx.reductions import ordering
from opdiff.oracles.onnx.vision import grids
from opdiff.traits import Fact, about, count_traits, holding

GATHER_ND, TRILU, PAD, RANGE, EXPAND_DIMS, UNFOLD, UNIQUE = named(
    "GatherND", "Trilu", "Pad", "Range", "ExpandDims", "UnfoldTensor", "Unique"
)
GRID_SAMPLE, QUANTIZE, DEQUANTIZE = named("GridSample", "QuantizeLinear", "DequantizeLinear")
_CODES = ("uint8", "int8", "uint16", "int16", "uint4", "int4")
_STEPPED = ("float32", "float64", "int16", "int32", "int64")
_NUMBERS = (*FLOATS, *INTEGERS, "bool")
_MOVED = (*ANY_TYPE, "bfloat16")

declare(GATHER_ND, inputs={"data": ANY_TYPE, "indices": INDICES}, outputs={"output": ANY_TYPE})
declare(
    TRILU, inputs={"X": _NUMBERS, "k?": INT64}, outputs={"Y": _NUMBERS}, attributes={"upper": 1}
)
declare(
    PAD,
    inputs={"data": REALS, "pads": INT64, "value?": REALS},
    outputs={"output": REALS},
    attributes={"mode": "constant"},
)
declare(
    RANGE, inputs=dict.fromkeys(("start", "limit", "delta?"), _STEPPED), outputs={"Y": _STEPPED}
)
declare(EXPAND_DIMS, inputs={"X": ANY_TYPE, "axis": INT32}, outputs={"Y": ANY_TYPE})
declare(
    UNFOLD,
    inputs={"input": _MOVED},
    outputs={"output": _MOVED},
    attributes={"size": int, "step": 1, "dim": -1},
    required=["size"],
)
declare(UNIQUE, inputs={"x": ANY_TYPE}, outputs={"y": ANY_TYPE, "idx": INT64, "counts": INT64})
declare(
    GRID_SAMPLE,
    inputs={"X": REALS, "Grid": REALS},
    outputs={"Y": REALS},
    attributes={"mode": "bilinear", "padding_mode": "zeros", "align_corners": 0},
)
declare(
    QUANTIZE,
    inputs={"x": HALVES[:2], "y_scale": HALVES[:2], "y_zero_point?": _CODES},
    outputs={"y": _CODES},
    attributes={"axis": int},
)
declare(
    DEQUANTIZE,
    inputs={"x": (*_CODES, "int32"), "x_scale": HALVES[:2], "x_zero_point?": (*_CODES, "int32")},
    outputs={"y": HALVES[:2]},
    attributes={"axis": int},
)

oracle(TRILU, newest=1)(masking.trilu)


@oracle(GATHER_ND, newest=1)
def gather_nd(ctx: Context, data: Array, indices: Array) -> Array:
    return indexing.gather_nd(ctx, data, indices.astype(np.int64))


@oracle(PAD, newest=1)
def pad(ctx: Context, data: Array, pads: Array, value: Any = None, *, mode: str) -> Expectation:
    require_shape("pads", pads, (2 * data.ndim,), (1, 2 * data.ndim))
    return padding.pad(ctx, data, pads.ravel(), value, mode=mode)


@oracle(RANGE, newest=1)
def range_(ctx: Context, start: Array, limit: Array, delta: Array | None = None) -> Expectation:
    return creation.range_(ctx, start, limit, np.ones((), start.dtype) if delta is None else delta)


@oracle(EXPAND_DIMS, newest=1)
def expand_dims(ctx: Context, x: Array, axis: Array) -> Array:
    require(axis.size == 1, "axis must be a scalar")
    return shape.unsqueeze(ctx, x, axis.ravel())


@oracle(UNFOLD, newest=1)
def unfold(ctx: Context, x: Array, *, size: int, step: int, dim: int) -> Array:
    axis = one_axis(dim, x.ndim)
    require(step > 0 and 0 <= size <= x.shape[axis], "the step or the size is out of range")
    places = np.arange(0, x.shape[axis] - size + 1, step)[:, None] + np.arange(size)
    return np.moveaxis(x.take(places, axis), axis + 1, -1)


@oracle(UNIQUE, newest=1)
def unique(ctx: Context, x: Array) -> tuple[Expectation, ...]:
    require(x.ndim == 1, "the input must have rank 1")
    y, _, inverse, counts = ordering.unique(replace(ctx, wanted=(True,) * 4), x, sorted=0)
    return y, inverse, counts


@oracle(GRID_SAMPLE, newest=1)
def grid_sample(ctx: Context, x: Array, grid: Array, **given: Any) -> Expectation:
    return grids.grid_sample(replace(ctx, version=16), x, grid, **given)


@oracle(QUANTIZE, DEQUANTIZE, newest=1)
def linear(ctx: Context, x: Array, scale: Array, zero: Any = None, **given: int) -> Expectation:
    require(given or scale.size == 1, "with no axis, the scale must be a scalar")
    standard = quantize.quantize_linear if ctx.op == QUANTIZE else quantize.dequantize_linear
    return standard(ctx, x, scale, zero, **given)


@traits(PAD, like="Pad")
def pad_traits(step: Step, data: Array, pads: Array, *_: Any, mode: str) -> Iterator[Fact]:
    yield from padding.margin_traits(step, data, pads.ravel(), mode=mode)
    yield from holding({"pads as a matrix": pads.ndim == 2})


@traits(UNFOLD, replaces=about("size"))
def unfold_traits(step: Step, x: Array, /, **given: int) -> Iterator[Fact]:
    yield from axis_traits(x.shape, given["dim"])
    yield from count_traits("window", given["size"])


traits(GATHER_ND, like="GatherND")(indexing.index_traits)
traits(TRILU, like="Trilu")(masking.trilu_traits)
traits(GRID_SAMPLE, like="GridSample")(grids.grid_sample_traits)
traits(QUANTIZE, like="QuantizeLinear")(quantize.quantize_traits)
traits(DEQUANTIZE, like="DequantizeLinear")(quantize.dequantize_traits)
