"""DecoderMaskedMultiHeadAttention: one token attends to the keys that an encoder left."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.expectation import Expectation, OneOf
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, require, traits
from opdiff.oracles.bounds import Approx
from opdiff.oracles.microsoft.attending import as_heads, attended, size_traits
from opdiff.oracles.microsoft.attention import unmasked
from opdiff.oracles.microsoft.fused import (
    HALVES,
    INT32,
    finished,
    named,
    operand,
    padded,
    refuse_unread,
    require_shape,
    with_bias,
)
from opdiff.oracles.onnx.sequence_models.attention import TOO_GENERAL
from opdiff.traits import Fact, about, several

(MASKED,) = named("DecoderMaskedMultiHeadAttention")
_REALS = HALVES[:2]

declare(
    MASKED,
    inputs=dict.fromkeys(("query", "key?", "value?"), _REALS)
    | {"mask_index?": INT32}
    | dict.fromkeys(("attention_bias?", "past_key?", "past_value?"), _REALS)
    | dict.fromkeys(("past_sequence_length?", "beam_width?", "cache_indirection?"), INT32)
    | {"bias?": _REALS},
    outputs=dict.fromkeys(("output", "present_key?", "present_value?", "qk?"), _REALS),
    attributes={"num_heads": int, "scale": float, "mask_filter_value": -10_000.0}
    | {"output_qk": 0, "past_present_share_buffer": 0},
    required=["num_heads"],
)


@oracle(MASKED, newest=1)
def masked_attention(
    ctx: Context, query: Array, *rest: Any, **given: Any
) -> tuple[Expectation, ...]:
    key, value, mask, added, past_key, past_value, _, width, beams, bias = padded(rest, 10)
    refuse_unread(ctx, past_key=past_key, past_value=past_value, cache_indirection=beams)
    refuse_unread(ctx, packed_operands=key is None or value is None, presents=any(ctx.wanted[1:3]))
    require(width is None or (width.size == 1 and width.item() > 0), "beam_width is no count")
    refuse_unread(ctx, several_beams=width is not None and width.item() > 1)
    require(query.ndim == 3 and query.shape[1] == 1, "the query must be one token of each sample")
    require(key.ndim == 4 and key.shape == value.shape, "K and V must be laid out as one past")
    require(key.shape[1] == given["num_heads"], "K must have num_heads heads")
    (batch, _, keys, size), dtype = key.shape, query.dtype
    require_shape("bias", bias, (3 * query.shape[2],))
    require_shape("mask_index", mask, (batch, keys))
    own = None if bias is None else bias[: query.shape[2]]  # ruling cached-bias
    q = as_heads(with_bias(operand(ctx, query), own, dtype), given["num_heads"])
    seen, scale = unmasked(ctx, mask, batch, 1, keys), given.get("scale")
    settings = {"scale": scale, "bias": added, "penalty": given["mask_filter_value"]}
    y = finished(
        attended(q, operand(ctx, key), operand(ctx, value), dtype, seen, **settings), dtype
    )
    if not any(ctx.wanted[3:]):
        return y, None, None, None
    require(given["output_qk"], "qk needs output_qk")
    factor = Approx.attribute(scale or 1 / np.sqrt(size), q.precision).rounded_to(dtype)
    # Ruling scores-output. The sum is scaled last, which is where it could overflow.
    scores = [(q @ operand(ctx, key.swapaxes(2, 3))).rounded_to(dtype) * factor]
    if added is not None:
        scores.append(scores[0].rounded_to(dtype) + operand(ctx, added))
    return y, None, None, OneOf([finished(each.unknown_where(~seen), dtype) for each in scores])


@traits(MASKED, replaces=[TOO_GENERAL, about("num_heads")], enabling=several("keys"))
def masked_traits(step: Step, query: Array, key: Array, *_: Any, **given: Any) -> Iterator[Fact]:
    batch, heads, keys, size = key.shape
    return size_traits(batch=batch, heads=heads, keys=keys, head_size=size)
