"""DequantizePacked."""

import math

import numpy as np

from opdiff.core.dtypes import onnx_code
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.oracles.onnx.quantization.gguf import FORMATS, Format
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import MOST_ELEMENTS


@generator("DequantizePacked")
def dequantize_packed(d: Draft) -> None:
    name = d.choices.pick("format", dict.fromkeys(FORMATS, 1))
    layout = FORMATS[name]
    shape = d.shape("blocks", {1: 4, 2: 4, 3: 2, 4: 1}, limit=MOST_ELEMENTS // layout.elements)
    d.set("format", f"gguf:{name}")
    d.set("shape", [*shape[:-1], shape[-1] * layout.elements])
    d.set("output_dtype", onnx_code(d.dtype))
    d.fixed("x", block_bytes(d, layout, math.prod(shape)))
    d.output("y", len(shape))


def block_bytes(d: Draft, layout: Format, count: int) -> Array:
    size = count * layout.block.itemsize
    style = d.choices.pick("x bytes", {"counting": 2, "any": 12, "zeros": 1, "ones": 1})
    numbers = {
        "counting": np.arange(size),
        "any": d.rng().integers(256, size=size),
        "zeros": np.zeros(size),
        "ones": np.full(size, 255),
    }[style]
    payload = numbers.astype(np.uint8)
    blocks = payload.view(layout.block)
    for field in layout.block.names or ():
        if blocks[field].dtype.kind == "f":  # the scales
            blocks[field] = d.values(f"field {field}", (count,), np.dtype(blocks[field].dtype.name))
    return payload
