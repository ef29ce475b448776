"""The attention and the embeddings of an encoder whose weights are 8-bit codes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.expectation import Expectation
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, require, traits
from opdiff.oracles.microsoft.attending import size_traits
from opdiff.oracles.microsoft.attention import SETTINGS, self_attended
from opdiff.oracles.microsoft.fused import (
    BYTES,
    FLOAT32,
    HALVES,
    INT32,
    OTHER_BYTES,
    named,
    operand,
    padded,
    refuse_unread,
    require_shape,
    with_bias,
)
from opdiff.oracles.microsoft.normalization import embed_normalization
from opdiff.oracles.microsoft.quantized_products import by_column, real_product
from opdiff.oracles.onnx.normalization.standardization import ROWS, row_traits
from opdiff.oracles.onnx.quantization.requantize import centred
from opdiff.oracles.onnx.quantization.saturation import saturation_traits
from opdiff.oracles.onnx.sequence_models.attention import TOO_GENERAL
from opdiff.traits import Fact, Trait, about, contents, several

QUANTIZED_ATTENTION, QUANTIZED_EMBED = named("QAttention", "QEmbedLayerNormalization")
_REALS = HALVES[:2]
_TABLES = ("word_embedding{}", "position_embedding{}", "segment_embedding{}?", "gamma{}", "beta{}")

declare(
    QUANTIZED_ATTENTION,
    inputs={"input": BYTES, "weight": OTHER_BYTES}
    | dict.fromkeys(("bias", "input_scale", "weight_scale"), _REALS)
    | {"mask_index?": INT32, "input_zero_point?": BYTES, "weight_zero_point?": OTHER_BYTES}
    | {"past?": _REALS},
    outputs={"output": _REALS, "present?": _REALS},
    attributes=SETTINGS | {"do_rotary": 0, "past_present_share_buffer": 0},
    required=["num_heads"],
)
declare(
    QUANTIZED_EMBED,
    inputs={"input_ids": INT32, "segment_ids?": INT32}
    | {name.format("" if "?" in name else "_quant"): BYTES for name in _TABLES}
    | {"mask?": INT32}
    | {name.format("_scale"): FLOAT32 for name in _TABLES}
    | {name.format("_zero_point"): BYTES for name in _TABLES},
    outputs={"layernorm_out": FLOAT32, "mask_index_out": INT32},
    attributes={"epsilon": 1e-12},
)


@oracle(QUANTIZED_ATTENTION, newest=1)
def quantized_attention(
    ctx: Context, x: Array, w: Array, bias: Array, *rest: Any, **given: Any
) -> tuple[Expectation, ...]:
    x_scale, w_scale, mask, x_zero, w_zero, past = padded(rest, 6)
    refuse_unread(ctx, **{n: bool(given[n]) for n in ("do_rotary", "past_present_share_buffer")})
    require(x.ndim == 3 and w.ndim == 2 and len(w) == x.shape[2], "the weights do not fit")
    require(w.shape[1] and w.shape[1] % 3 == 0, "the weights must be those of Q, K and V")
    for name, parameter in (("input_scale", x_scale), ("input_zero_point", x_zero)):
        require_shape(name, parameter, (), (1,))
    for name, parameter in (("weight_scale", w_scale), ("weight_zero_point", w_zero)):
        require_shape(name, parameter, (), (1,), w.shape[1:])
    right, steps = by_column(ctx, w, w_scale, w_zero)
    factor = (operand(ctx, x_scale) * steps).rounded_to(bias.dtype)
    whole = real_product(ctx, centred(x, x_zero) @ right, 0, factor).rounded_to(bias.dtype)
    whole = with_bias(whole, bias, bias.dtype)
    # Ruling quantized-masks.
    return self_attended(ctx, whole, [w.shape[1] // 3] * 3, bias, (mask, past, None), given)


def _dequantized(codes: Array | None, scale: Array | None, zero: Array | None) -> Array | None:
    if codes is None or scale is None or zero is None:
        require(codes is scale is zero, "a table, its scale and its zero point go together")
        return None
    require(scale.size == zero.size == 1, "a scale or zero point must be a scalar")
    return np.asarray(centred(codes, zero.reshape(())) * scale.item(), np.float32)


@oracle(QUANTIZED_EMBED, newest=1)
def quantized_embed_normalization(
    ctx: Context, *inputs: Any, epsilon: float
) -> tuple[Expectation, ...]:
    tables = map(_dequantized, inputs[2:7], inputs[8:13], inputs[13:])
    return embed_normalization(ctx, *inputs[:2], *tables, inputs[7], epsilon=epsilon)[:2]


@traits(
    QUANTIZED_ATTENTION,
    replaces=[TOO_GENERAL, about("num_heads"), contents("input_scale", "weight_scale")],
    enabling=several("tokens"),
)
def quantized_attention_traits(
    step: Step, x: Array, w: Array, *rest: Any, **given: Any
) -> Iterator[Fact]:
    _, _, w_scale, mask, _, w_zero = padded(rest, 6)
    yield from size_traits(batch=len(x), heads=given["num_heads"], tokens=x.shape[1], K=len(w))
    yield from [] if mask is None else [Trait("mask rank", "=", mask.ndim)]
    yield from ["quantized per column"] if w_scale.size > 1 else []
    yield from ["zero points differ"] if w_zero is not None and np.ptp(w_zero) else []
    yield from saturation_traits(x, w) if len(w) > 1 else []


@traits(QUANTIZED_EMBED, **ROWS)
def quantized_embedding_traits(step: Step, ids: Array, *rest: Any, **_: Any) -> Iterator[Fact]:
    return row_traits(centred(rest[1][ids], rest[12].reshape(())), (2,))
