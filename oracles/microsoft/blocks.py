"""Weights that are quantized in blocks, to a few bits each."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff.core.dtypes import DTYPES, is_float
from opdiff.core.expectation import Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, require, traits
from opdiff.oracles.bounds import Approx
from opdiff.oracles.microsoft.fused import (
    HALVES,
    INT32,
    finished,
    named,
    operand,
    padded,
    refuse_unread,
)
from opdiff.oracles.onnx.moving.arguments import one_axis
from opdiff.traits import Fact, Trait, about, contents, count_traits, holding, several

MATMUL, GATHER = named("MatMulNBits", "GatherBlockQuantized")
_FLOAT8 = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
_CODES = ("uint8", "int4", "uint4", "float4_e2m1fn", *_FLOAT8)
_NARROWED = {2: DTYPES["float16"], 3: DTYPES["bfloat16"]}  # by accuracy_level
_INT8_LEVEL, _COARSE_MULTIPLE = 4, 2
MOST_AT_ONCE = 2**19  # weights, since a real layer's would not fit in float64

declare(
    MATMUL,
    inputs={"A": HALVES, "B": ("uint8",), "scales": HALVES}
    | {"zero_points?": ("uint8", *HALVES), "g_idx?": INT32, "bias?": HALVES},
    outputs={"Y": HALVES},
    attributes={"K": int, "N": int, "block_size": int}
    | {"bits": 4, "accuracy_level": 0, "weight_prepacked": 0},
    required=("K", "N", "block_size"),
)
declare(
    GATHER,
    inputs={
        "data": _CODES,
        "indices": ("int32", "int64"),
        "scales": HALVES,
        "zero_points?": _CODES,
    },
    outputs={"output": HALVES},
    attributes={"bits": 4, "block_size": 128, "gather_axis": 0, "quantize_axis": 1},
)


def unpacked(packed: Array, bits: int) -> Array:
    """Along the last axis, the low bits first."""
    require(bits in (2, 4, 8), "bits must be 2, 4 or 8")
    codes = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & np.uint8(2**bits - 1)
    return np.reshape(codes, (*packed.shape[:-1], packed.shape[-1] * 8 // bits))


def check_block(size: int) -> None:
    require(size >= 16 and size.bit_count() == 1, "block_size must be a power of 2, from 16 on")


def as_allowed(a: Approx, level: int, block_size: int) -> Approx:
    """A, as coarse as its accuracy_level lets a kernel make it."""
    if level != _INT8_LEVEL:
        return a.rounded_to(_NARROWED[level]) if level in _NARROWED else a
    starts = np.arange(0, a.shape[-1], block_size)
    peaks = np.maximum.reduceat(np.abs(a.value) + a.error, starts, -1).repeat(block_size, -1)
    # Half a step of a symmetric int8, and the rounding of the scale to 16 bits.
    error = peaks[..., : a.shape[-1]] * (0.5 / 127 + 2.0**-10) + 256 * a.precision.underflow
    error = np.where(np.isfinite(error), error + a.error, np.inf)
    return Approx(a.value, error, a.precision, a.overflow)


@oracle(MATMUL, newest=1)
def matmul_nbits(
    ctx: Context, a: Array, b: Array, scales: Array, *rest: Any, **given: int
) -> Within:
    zeros, groups, bias = padded(rest, 3)
    terms, columns, size, bits = (given[name] for name in ("K", "N", "block_size", "bits"))
    is_prepacked = bool(given["weight_prepacked"])
    refuse_unread(ctx, g_idx=groups, weight_prepacked=is_prepacked, no_weights=not b.size)
    check_block(size)
    count = -(-terms // size)
    require(a.ndim and a.shape[-1] == terms, "the last axis of A must have the length K")
    require(b.shape == (columns, count, size * bits // 8), "B does not fit N, K and the blocks")
    require(scales.shape in ((columns, count), (columns * count,)), "needs a scale for each block")
    require(bias is None or bias.shape == (columns,), "the bias must have the length N")
    if zeros is None:
        zeros = np.full((columns, count), 2 ** (bits - 1), np.uint8)
    else:
        is_packed = zeros.dtype == np.uint8
        width = -(-count * bits // 8) if is_packed else count
        require(is_packed or zeros.dtype == a.dtype, "unpacked zero points must have A's type")
        require(zeros.shape in ((columns, width), (columns * width,)), "the zero points do not fit")
        zeros = zeros.reshape(columns, width)
        zeros = unpacked(zeros, bits)[:, :count] if is_packed else zeros
    left = as_allowed(operand(ctx, a), given["accuracy_level"], size)
    narrowest = _NARROWED.get(given["accuracy_level"], a.dtype)

    def product(part: slice) -> Within:
        steps = operand(ctx, scales.reshape(columns, count)[part, :, None])
        codes, shifts = unpacked(b[part], bits), zeros[part, :, None]

        def times(numbers: Array) -> Approx:
            whole = np.broadcast_to(numbers, codes.shape)
            weights = (left.constant(whole, rounded=True) * steps).rounded_to(narrowest)
            return left @ weights.moved(lambda w: w.reshape(len(w), -1)[:, :terms].T)

        forms = [times(codes - shifts.astype(np.float64))]
        if not left.precision.first_look:  # the zero points' share may be taken off at the end
            forms.append(times(codes) - times(shifts))
        if bias is not None:
            forms = [y + operand(ctx, bias[part]).sum(np.asarray, terms + 1) for y in forms]
        forms[0].overflow = forms[0].overflow | forms[-1].overflow | _sums_overflow(left, bits)
        return finished(forms[0], a.dtype, *forms[1:])

    step = max(MOST_AT_ONCE // terms, 1)
    parts = (product(slice(at, at + step)) for at in range(0, columns, step))
    y = Within.joined(lambda *blocks: np.concatenate(blocks, -1), *parts)
    # Sixteen times the allowance for a coarse A would take in a result that is all zeros.
    is_coarse = given["accuracy_level"] in (*_NARROWED, _INT8_LEVEL)
    return replace(y, multiple=min(y.multiple, _COARSE_MULTIPLE)) if is_coarse else y


def _sums_overflow(a: Approx, bits: int) -> Array:
    """A block's sum may be formed before it is scaled. With infinity in it, its sign is open."""
    return np.asarray(~(np.abs(a.value).sum(-1, keepdims=True) * 2**bits < a.precision.largest))


@oracle(GATHER, newest=1)
def gather_block_quantized(
    ctx: Context, data: Array, indices: Array, scales: Array, zeros: Any = None, **given: int
) -> Within:
    along, axis = (one_axis(given[name], data.ndim) for name in ("gather_axis", "quantize_axis"))
    is_packed, bits = data.dtype == np.uint8, given["bits"]
    require(not is_packed or along == 0, "uint8 data is gathered along its first axis")
    refuse_unread(ctx, packing_across_blocks=is_packed and bits < 8 and axis != data.ndim - 1)
    require(zeros is None or not is_float(data.dtype), "floats have no zero points")
    shape = [*data.shape[:-1], data.shape[-1] * (8 // max(bits, 1) if is_packed else 1)]
    size = given["block_size"]
    if size or not is_float(data.dtype):
        check_block(size)
    blocks, size = shape.copy(), size or max(shape[axis], 1)
    blocks[axis] = -(-shape[axis] // size)
    may_stretch = is_float(data.dtype) and scales.ndim == data.ndim
    wanted = [
        n if a == axis or not may_stretch or scales.shape[a] != 1 else 1
        for a, n in enumerate(blocks)
    ]
    require(list(scales.shape) == wanted, "needs a scale for each block")
    if zeros is None:
        zeros = np.full(blocks, 2 ** (bits - 1) * is_packed)
    elif is_packed:
        require(
            zeros.shape == (*blocks[:-1], -(-blocks[-1] * bits // 8)), "the zero points do not fit"
        )
        zeros = unpacked(zeros, bits)[..., : blocks[-1]]
    require(list(zeros.shape) == blocks, "needs a zero point for each block")
    is_inside = (indices >= -shape[along]) & (indices < shape[along])
    places = np.where(is_inside, indices, 0).ravel() % max(shape[along], 1)
    require(shape[along] or not places.size, "there is nothing to gather")

    def gathered(by_block: Array) -> Array:
        taken = np.broadcast_to(by_block, blocks).take(
            places // (size if along == axis else 1), along
        )
        cells = np.arange(shape[axis]) // size
        return np.asarray(taken if along == axis else taken.take(cells, axis))

    codes = data.take(places, along)
    numbers = (unpacked(codes, bits) if is_packed else codes).astype(np.float64)
    steps = operand(ctx, gathered(scales))
    y = steps.constant(numbers - gathered(zeros).astype(np.float64)) * steps
    # An index out of range gives zeros.
    y = y.where(is_inside.reshape(-1, *[1] * (data.ndim - along - 1)), y.constant(0))
    final = (*shape[:along], *indices.shape, *shape[along + 1 :])
    return y.in_one_step().moved(lambda array: array.reshape(final)).stored(scales.dtype)


_CODED = [contents("B", "data", "zero_points"), about("K", "N", "block_size")]


@traits(MATMUL, enabling=several("K", "M", "N"), replaces=_CODED)
def nbits_traits(step: Step, a: Array, *_: Any, **given: int) -> Iterator[Fact]:
    terms, size = given["K"], given["block_size"]
    for name, count in (("M", a.size // max(terms, 1)), ("K", terms), ("N", given["N"])):
        yield from count_traits(name, count)
    yield Trait("block_size", "=", size)
    yield from holding({Trait("blocks", ">", 1): terms > size, "whole blocks": terms % size == 0})


@traits(GATHER, replaces=_CODED)
def gather_traits(step: Step, data: Array, *_: Any, **given: int) -> Iterator[Fact]:
    length, size = data.shape[given["quantize_axis"]], given["block_size"]
    length *= 8 // given["bits"] if data.dtype == np.uint8 else 1
    is_across = (given["gather_axis"] - given["quantize_axis"]) % data.ndim == 0
    yield Trait("block_size", "=", size)
    yield from holding(
        {Trait("blocks", ">", 1): length > size > 0, "gathers across blocks": is_across}
    )
