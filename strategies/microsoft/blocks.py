"""Weights that are quantized in blocks, to a few bits each."""

import math

import numpy as np

from opdiff.core.dtypes import DTYPES, DType, is_float, onnx_code
from opdiff.operators import generator
from opdiff.oracles.microsoft.blocks import GATHER, MATMUL
from opdiff.oracles.microsoft.foreign_blocks import BNB4, GATHER_PACKED, LAYOUTS
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.linear_algebra.matmul import column_count, left_shape
from opdiff.strategies.onnx.quantization.gguf import block_bytes
from opdiff.strategies.onnx.quantization.requantize import scale
from opdiff.strategies.shapes import Shape

_BYTES = DTYPES["uint8"]
_BLOCKS = {16: 6, 32: 8, 64: 3, 128: 4, 256: 2, 512: 1}


def packed_weights(d: Draft, name: str, shape: Shape, dtype: DType) -> None:
    """Codes that fill their range, and that a real model has as a constant."""
    kinds = {"counting": 1, "any": 6}
    if d.choices.pick(f"{name} codes", kinds) == "any":
        numbers = d.rng().integers(256, size=shape, dtype=np.uint8)
    else:
        numbers = (np.arange(1, math.prod(shape) + 1) * 0x31).astype(np.uint8).reshape(shape)
    d.fixed(name, (numbers % 13 - 6.0) / 2 if is_float(dtype) else numbers.astype(dtype), dtype)
    d.mark_weights()


def _in_blocks(d: Draft, length: int, size: int) -> int:
    """Real lengths are mostly whole blocks, and have several."""
    return min(length, 4) * size if length < size and d.choices.flag("whole blocks", 55) else length


@generator(
    MATMUL,
    left_out={
        "g_idx": "deprecated",
        "weight_prepacked": "its layouts are CUDA's own, and unstated",
    },
)
def matmul_nbits(d: Draft) -> None:
    (*rows, terms), long = left_shape(d, "A", {1: 1, 2: 8, 3: 6, 4: 1})
    size = d.choices.pick("block_size", _BLOCKS)
    bits = d.choices.pick("bits", {4: 6, 8: 2, 2: 2})
    # Exporters write it, and older releases require it.
    if bits != d.schema.defaults["bits"] or not d.choices.flag("bits left out", 15):
        d.attributes["bits"] = bits
    terms = max(terms, 1)
    if math.prod(rows) <= 32:
        terms = _in_blocks(d, terms, size)
    count = -(-terms // size)
    columns = max(column_count(d, long, (), max(math.prod(rows), 1), count * size), 1)
    for name, value in {"K": terms, "N": columns, "block_size": size}.items():
        d.set(name, value)
    d.option("accuracy_level", {0: 5, 4: 5, 1: 1, 2: 1, 3: 1})
    d.tensor("A", (*rows, terms))
    packed_weights(d, "B", (columns, count, size * bits // 8), _BYTES)
    is_flat = d.choices.flag("flat", 30)

    def by_column(width: int) -> Shape:
        return (columns * width,) if is_flat else (columns, width)

    scale(d, "scales", by_column(count), d.dtype, d.choices.pick("scales about", {1: 1, 2**-7: 1}))
    d.mark_weights()
    if d.given("zero_points", 55):
        if d.choices.flag("unpacked zero points", 25):
            d.fixed(
                "zero_points",
                d.rng().integers(2 ** (bits + 1) - 1, size=by_column(count)) / 2,
                d.dtype,
            )
            d.mark_weights()
        else:
            packed_weights(d, "zero_points", by_column(-(-count * bits // 8)), _BYTES)
    d.skip()
    if d.given("bias", 35):
        d.tensor("bias", (columns,))
        d.mark_weights()
    d.output("Y", len(rows) + 1)


@generator(GATHER)
def gather_block_quantized(d: Draft) -> None:
    shape = list(d.shape("data", {2: 7, 3: 2}, simplest_rank=2, limit=2**12, empty_percent=0))
    shape, rank, is_packed = [max(n, 1) for n in shape], len(shape), d.dtype == _BYTES
    bits = d.option("bits", {4: 3, 8: 2, 2: 1}) if is_packed else 4
    along = 0 if is_packed else d.axis("gather_axis", rank)
    axis = rank - 1 if is_packed else d.axis("quantize_axis", rank, simplest=-1)
    d.set("gather_axis", along)
    d.set("quantize_axis", axis)
    sizes = {16: 4, 32: 3, 128: 2} | ({0: 1} if is_float(d.dtype) else {})
    d.set("block_size", size := d.choices.pick("block_size", sizes))
    each = 8 // bits if is_packed else 1
    if math.prod(shape) <= 256:
        shape[axis] = _in_blocks(d, shape[axis], size)
    shape[-1] += -shape[-1] % each
    blocks = shape.copy()
    blocks[axis] = -(-shape[axis] // size) if size else 1
    packed_weights(d, "data", (*shape[:-1], shape[-1] // each), d.dtype)
    most = d.room_beside(math.prod(shape) // shape[along])
    listed = d.shape("tuples", {0: 1, 1: 5, 2: 5}, limit=most, empty_percent=3)
    least = -shape[along] * d.choices.flag("negative indices", 30)
    d.fixed("indices", d.rng().integers(least, shape[along], listed), d.index_dtype("indices", 1))
    real = DTYPES[d.choices.pick("scales dtype", {"float32": 6, "float16": 3, "bfloat16": 1})]
    scale(d, "scales", tuple(blocks), real)
    d.mark_weights()
    if not is_float(d.dtype) and d.given("zero_points", 55):
        packed_weights(d, "zero_points", (*blocks[:-1], -(-blocks[-1] // each)), d.dtype)
    d.output("y", rank - 1 + len(listed), real)


@generator(BNB4)
def matmul_bnb4(d: Draft) -> None:
    (*rows, terms), long = left_shape(d, "A", {1: 1, 2: 8, 3: 6, 4: 1})
    size, terms = d.choices.pick("block_size", _BLOCKS), max(terms, 1)
    if math.prod(rows) <= 32:
        terms = _in_blocks(d, terms, size)
    columns = max(column_count(d, long, (), max(math.prod(rows), 1), terms), 1)
    lengths = (terms, columns) if d.option("transB", {1: 3, 0: 1}) else (columns, terms)
    for name, value in zip(("K", "N", "block_size"), (*lengths, size), strict=True):
        d.set(name, value)
    d.option("quant_type", {1: 1, 0: 1})
    d.option("training_mode", {0: 6, 1: 1})
    d.tensor("A", (*rows, terms))
    packed_weights(d, "B", (-(-terms * columns // 2),), _BYTES)
    scale(d, "absmax", (-(-terms * columns // size),), d.dtype)
    d.mark_weights()
    d.output("Y", len(rows) + 1)


@generator(GATHER_PACKED)
def gather_packed(d: Draft) -> None:
    code = d.choices.pick("packed_type", dict.fromkeys(LAYOUTS, 1))
    layout = LAYOUTS[code]
    words, width = (max(n, 1) for n in d.shape("data", {2: 1}, simplest_rank=2, limit=2**12))
    # A short row counts blocks, and a long one elements.
    blocks = width if width < 4 else -(-width // layout.elements)
    words = min(words, d.room_beside(blocks, layout.block.itemsize))
    real = DTYPES[d.choices.pick("output dtype", {"float32": 3, "float16": 2, "bfloat16": 2})]
    d.set("packed_type", code)
    d.set("K", blocks * layout.elements)
    d.set("output_dtype", onnx_code(real))
    d.fixed("data", block_bytes(d, layout, words * blocks).reshape(words, -1))
    d.mark_weights()
    most = d.room_beside(blocks, layout.elements)
    listed = d.shape("tuples", {0: 1, 1: 5, 2: 5, 3: 1}, limit=most, empty_percent=3)
    beyond = words * d.choices.flag("indices out of range", 25)
    d.fixed("indices", d.rng().integers(-beyond, words + beyond, listed), d.dtype)
    d.output("y", len(listed) + 1, real)
