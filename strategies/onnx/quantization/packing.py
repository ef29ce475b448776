"""Packing small codes into words, and unpacking them."""

import math

import numpy as np

from opdiff.core.dtypes import DTYPES, onnx_code
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.oracles.onnx.quantization.packing import Grouping, packed
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import SMALL, WITH_AXES, Shape

_RADIXES = (2, 3, 3, 3, 3, 4, 5, 6, 7, 10, 16, 17, 128, 255, 256)
_LENGTHS = tuple(sorted((*SMALL, *range(5, 40))))
_UINT8 = DTYPES["uint8"]


def _layout(d: Draft) -> tuple[Shape, int, Grouping]:
    """The shape of the codes, the axis, and how the codes are grouped."""
    shape = d.shape("X", WITH_AXES, usual=lambda axis: _LENGTHS, limit=8192)
    axis = d.axis("axis", len(shape), simplest=-1)
    d.set("axis", axis)
    if d.choices.flag("grouped", 55):
        radix = d.choices.integer("radix", 2, 256, _RADIXES)
        most = max(size for size in range(1, 63) if radix**size < 2**63)
        size = d.choices.integer("group_size", 1, most, sorted((1, 2, 3, 4, 5, 5, 12, 21, most)))
        spelling = {"radix": radix, "group_size": size}
    else:
        spelling = {"bits": d.choices.integer("bits", 1, 8)}
    for name, value in spelling.items():
        d.set(name, value)
    return shape, axis, Grouping(**spelling)


def _codes(d: Draft, shape: Shape, radix: int) -> Array:
    numbers = {
        "counting": (np.arange(math.prod(shape)).reshape(shape) + 1) % radix,
        "highest": np.full(shape, radix - 1),
        "any": d.rng().integers(radix, size=shape),
    }[d.choices.pick("codes", {"counting": 1, "highest": 1, "any": 4})]
    return np.asarray(numbers, _UINT8)


@generator("Pack")
def pack(d: Draft) -> None:
    shape, _, grouping = _layout(d)
    d.set("output_type", onnx_code(d.dtype))
    d.fixed("X", _codes(d, shape, grouping.radix))
    d.output("Y", len(shape))


@generator("Unpack")
def unpack(d: Draft) -> None:
    shape, axis, grouping = _layout(d)
    groups, full = grouping.groups(shape[axis]), list(shape)
    # What lies past the last code is to be ignored, so it is not always 0.
    if dirty := d.choices.flag("padding set", 50):
        full[axis] = groups * grouping.size
    words = packed(_codes(d, tuple(full), grouping.radix), axis, grouping, d.dtype)
    if dirty and (used := groups * grouping.width % (8 * d.dtype.itemsize)):
        np.moveaxis(words, axis, -1)[..., -1] |= ~d.dtype.type(2**used - 1)
    d.fixed("X", words)
    d.fixed("count", shape[axis], np.int64)
    d.output("Y", len(shape), _UINT8)
