"""Weights in the block formats of other libraries: bitsandbytes and ggml."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.dtypes import DTYPES, dtype_of, onnx_code
from opdiff.core.expectation import Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, require, traits
from opdiff.oracles.microsoft.blocks import MOST_AT_ONCE, check_block
from opdiff.oracles.microsoft.fused import (
    HALVES,
    INDICES,
    finished,
    named,
    operand,
    refuse_unread,
    require_shape,
)
from opdiff.oracles.onnx.quantization.gguf import FORMATS, Format, decoded
from opdiff.traits import Fact, Facts, Trait, about, contents, count_traits, holding, several

BNB4, GATHER_PACKED = named("MatMulBnb4", "GatherPacked")

# Ruling bnb4-codes. NF4's are quantiles of the normal distribution, as the QLoRA paper lists them.
_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4_BELOW = [1, 0.6961928, 0.52507305, 0.39491749, 0.28444138, 0.18477343, 0.091050036]
_NF4_ABOVE = [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1]
_LEVELS = np.array([[*_FP4, *-_FP4], [*np.negative(_NF4_BELOW), 0, *_NF4_ABOVE]])

# By ggml's numbers of its types. A record that ends in a comma has one field.
_BY_NAME = {2: "q4_0", 6: "q5_0", 8: "q8_0", 13: "q5_k", 14: "q6_k", 20: "iq4_nl", 23: "iq4_xs"}
LAYOUTS = {
    0: Format(1, "f4,", np.asarray),
    1: Format(1, "f2,", np.asarray),
    **{code: FORMATS[name] for code, name in _BY_NAME.items()},
    30: Format(1, "u2,", lambda high: (high << 16).astype(np.uint32).view(np.float32)),
    42: FORMATS["q2_0"],
}
_WITH_CODEBOOKS = (16, 17, 18, 22)

declare(
    BNB4,
    inputs={"A": HALVES, "B": ("uint8",), "absmax": HALVES},
    outputs={"Y": HALVES},
    attributes=dict.fromkeys(("K", "N", "block_size", "quant_type"), int)
    | {"transB": 1, "training_mode": 0},
    required=("K", "N", "block_size", "quant_type"),
)
declare(
    GATHER_PACKED,
    inputs={"data": ("uint8",), "indices": INDICES},
    outputs={"output": HALVES},
    attributes={"K": int, "packed_type": int, "output_dtype": onnx_code(DTYPES["bfloat16"])},
    required=("K", "packed_type"),
)


@oracle(BNB4, newest=1)
def matmul_bnb4(ctx: Context, a: Array, b: Array, absmax: Array, **given: int) -> Within:
    width, height, size = (given[name] for name in ("K", "N", "block_size"))
    check_block(size)
    require(given["quant_type"] in (0, 1), "quant_type must be 0 or 1")
    require(min(width, height) >= 0, "K and N must not be negative")
    require_shape("B", b, (-(-width * height // 2),))
    require_shape("absmax", absmax, (-(-width * height // size),))
    terms, columns = (width, height) if given["transB"] else (height, width)
    require(a.ndim and a.shape[-1] == terms, "the last axis of A does not fit the weights")
    refuse_unread(ctx, no_weights=not b.size)
    down, across = (1, width) if given["transB"] else (width, 1)
    left, levels = operand(ctx, a), _LEVELS[given["quant_type"]]

    def product(part: Array) -> Within:
        places = np.arange(terms)[:, None] * down + part * across
        codes = b[places >> 1] >> (~places & 1) * 4 & 15
        level = left.constant(levels[codes], rounded=True).rounded_to(a.dtype)
        weights = (level * operand(ctx, absmax[places // size])).rounded_to(a.dtype)
        return finished(left @ weights, a.dtype)

    parts = np.array_split(np.arange(columns), min(1 + terms * columns // MOST_AT_ONCE, columns))
    return Within.joined(lambda *blocks: np.concatenate(blocks, -1), *map(product, parts))


@oracle(GATHER_PACKED, newest=1)
def gather_packed(ctx: Context, data: Array, indices: Array, **given: int) -> Array:
    code, width = given["packed_type"], given["K"]
    refuse_unread(ctx, a_format_that_needs_a_codebook=code in _WITH_CODEBOOKS)
    require(code in LAYOUTS, f"there is no packed_type {code}")
    is_real = given["output_dtype"] in (onnx_code(DTYPES[name]) for name in HALVES)
    require(is_real, f"output_dtype must be one of {list(HALVES)}")
    layout = LAYOUTS[code]
    require(width > 0 and width % layout.elements == 0, f"K must be blocks of {layout.elements}")
    row_bytes = width // layout.elements * layout.block.itemsize
    require(data.shape[1:] == (row_bytes,), f"a row of data must have {row_bytes} bytes")
    require(len(data) or not indices.size, "there is nothing to gather")
    rows = data[np.where((indices >= 0) & (indices < len(data)), indices, 0).ravel()]
    y = decoded(rows, layout).reshape(*indices.shape, width)
    return y.astype(dtype_of(given["output_dtype"]))


_CODED = [contents("B", "data"), about("K", "N", "block_size")]


@traits(BNB4, enabling=several("K", "M", "N"), replaces=_CODED)
def bnb4_traits(step: Step, a: Array, *_: Any, **given: int) -> Iterator[Fact]:
    width, height, size = (given[name] for name in ("K", "N", "block_size"))
    for name, count in (("M", a.size // a.shape[-1]), ("K", width), ("N", height)):
        yield from count_traits(name, count)
    yield Trait("block_size", "=", size)
    facts: Facts = {
        Trait("blocks", ">", 1): width * height > size,
        "blocks span rows": height > 1 and width % size,
        "K and N differ": width != height,
    }
    yield from holding(facts)


@traits(GATHER_PACKED, replaces=[_CODED, about("packed_type")])
def packed_traits(step: Step, data: Array, indices: Array, **given: int) -> Iterator[Fact]:
    yield Trait("format", "=", given["packed_type"])
    yield from count_traits("blocks", given["K"] // LAYOUTS[given["packed_type"]].elements)
    yield from (
        ["an index is out of range"] if ((indices < 0) | (indices >= len(data))).any() else []
    )
