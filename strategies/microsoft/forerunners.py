"""Operators that ONNX has too, mostly drawn by the generator of the version that matches."""

import numpy as np

from opdiff.core.dtypes import DTYPES
from opdiff.operators import generator
from opdiff.oracles.microsoft import forerunners as ops
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.moving import creation, indexing, masking, padding
from opdiff.strategies.onnx.quantization import quantize
from opdiff.strategies.onnx.reductions.ordering import rearranged
from opdiff.strategies.onnx.vision import grids
from opdiff.strategies.shapes import RANKS, WITH_AXES, room_beside

generator(ops.TRILU)(masking.trilu)


def _reshape(d: Draft, slot: int, *shape: int) -> None:
    if operand := d.operands[slot]:
        operand.value = operand.value.reshape(shape)


@generator(ops.GATHER_ND)
def gather_nd(d: Draft) -> None:
    indexing.gather_nd(d)
    assert d.operands[1]
    d.operands[1].value = d.operands[1].value.astype(d.index_dtype("indices", 1))


@generator(ops.PAD)
def pad(d: Draft) -> None:
    d.version = 11
    padding.pad(d)
    if d.choices.flag("pads as a matrix", 25):
        _reshape(d, 1, 1, 2 * d.results[0].rank)
    if d.choices.flag("value as a vector", 25):
        _reshape(d, 2, 1)


@generator(ops.RANGE)
def range_(d: Draft) -> None:
    creation.range_(d)
    if d.choices.flag("vectors", 25):
        for slot in range(3):
            _reshape(d, slot, 1)
    if d.operands[2] and d.operands[2].value == 1 and d.choices.flag("no delta", 60):
        d.operands.pop()


@generator(ops.EXPAND_DIMS)
def expand_dims(d: Draft) -> None:
    shape = d.shape("x", RANKS)
    d.tensor("x", shape)
    d.fixed("axis", d.axis("axis", len(shape) + 1), np.int32)
    d.output("y", len(shape) + 1)


@generator(ops.UNFOLD)
def unfold(d: Draft) -> None:
    shape = list(d.shape("x", WITH_AXES))
    d.set("dim", axis := d.axis("dim", len(shape), simplest=-1))
    shape[axis] = max(shape[axis], 1)
    most = min(shape[axis], room_beside(*shape, limit=1 << 17))
    d.set("size", d.choices.integer("size", 1, most, (1, 2, 2, 2, 3, 3, 4, 5, 8, 16, 17)))
    d.option("step", {1: 5, 2: 4, 3: 2, 8: 1})
    d.tensor("x", tuple(shape))
    d.output("y", len(shape) + 1)


@generator(ops.UNIQUE)
def unique(d: Draft) -> None:
    d.tensor("x", d.shape("x", {1: 1}, limit=8192), adjust=rearranged(d))
    d.output("y", 1)
    for name in ("idx", "counts"):
        d.output(name, 1, DTYPES["int64"])


@generator(ops.GRID_SAMPLE)
def grid_sample(d: Draft) -> None:
    d.version = 16
    grids.grid_sample(d)
    assert d.operands[1]
    d.operands[1].value = d.operands[1].value.astype(d.dtype)  # here the two have one type


@generator(ops.QUANTIZE, ops.DEQUANTIZE)
def linear(d: Draft) -> None:
    d.version = 19
    (quantize.quantize_linear if d.op == ops.QUANTIZE else quantize.dequantize_linear)(d)
    if d.operands[1] and not d.operands[1].value.ndim:  # an axis here calls for a vector
        d.attributes.pop("axis", None)
