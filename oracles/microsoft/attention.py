"""Attention and MultiHeadAttention, as encoders have them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.expectation import Expectation, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, presume, require, traits
from opdiff.oracles.bounds import Approx
from opdiff.oracles.microsoft.attending import after, as_heads, attended, size_traits
from opdiff.oracles.microsoft.fused import (
    HALVES,
    INT32,
    finished,
    named,
    operand,
    padded,
    refuse_unread,
    with_bias,
)
from opdiff.oracles.onnx.sequence_models.attention import TOO_GENERAL
from opdiff.traits import Fact, Trait, about, several

ATTENTION, MULTI_HEAD = named("Attention", "MultiHeadAttention")
SETTINGS = {"num_heads": int, "unidirectional": 0, "scale": float, "mask_filter_value": -10_000.0}

declare(
    ATTENTION,
    inputs=dict.fromkeys(("input", "weights", "bias?"), HALVES)
    | {"mask_index?": INT32, "past?": HALVES, "attention_bias?": HALVES}
    | {"past_sequence_length?": INT32},
    outputs={"output": HALVES, "present?": HALVES},
    attributes={**SETTINGS, "qkv_hidden_sizes": list[int], "rotary_embedding_dim": int}
    | {"do_rotary": 0, "past_present_share_buffer": 0},
    required=["num_heads"],
)
declare(
    MULTI_HEAD,
    inputs=dict.fromkeys(("query", "key?", "value?", "bias?"), HALVES)
    | {"key_padding_mask?": INT32}
    | dict.fromkeys(("attention_bias?", "past_key?", "past_value?"), HALVES)
    | dict.fromkeys(("past_sequence_length?", "cache_indirection?"), INT32),
    outputs=dict.fromkeys(("output", "present_key?", "present_value?", "qk?"), HALVES),
    attributes=SETTINGS,
    required=["num_heads"],
)


def unmasked(ctx: Context, mask: Array | None, batch: int, queries: int, total: int) -> Array:
    """By lengths, by ends and then starts, or by a flag for each key."""
    if mask is None:
        return np.ones((), bool)
    refuse_unread(ctx, such_a_mask=mask.ndim == 4 or mask.shape == (3 * batch + 2,))
    if mask.ndim > 1:
        # The unfused graph adds the mask to the scores, and so would broadcast it.
        is_broadcast = mask.shape in ((1, 1), (batch, 1)) and mask.shape != (batch, total)
        presume(not is_broadcast, "the mask is broadcast")
        require(mask.shape in ((batch, total), (batch, queries, total)), "the mask does not fit")
        presume(np.isin(mask, (0, 1)).all(), "the mask has other values than 0 and 1")
        return np.asarray(mask.reshape(batch, 1, -1, total) != 0)
    has_starts = ctx.op != MULTI_HEAD and mask.size == 2 * batch
    require(mask.shape == (batch * (1 + has_starts),), "the mask needs a length for each sample")
    require(((mask >= 0) & (mask <= total)).all(), "a length in the mask is out of range")
    ends, starts = mask[:batch], mask[batch:] if has_starts else 0 * mask
    keys = np.arange(total)
    return np.asarray((keys < ends[:, None]) & (keys >= starts[:, None]))[:, None, None]


def _output(
    ctx: Context, q: Approx, k: Approx, v: Approx, like: Array, mask: Any, bias: Any, given: Any
) -> Within:
    (batch, _, queries, _), total = q.shape, k.shape[2]
    seen = unmasked(ctx, mask, batch, queries, total)
    if given["unidirectional"]:
        seen = seen & (np.arange(total) <= np.arange(total - queries, total)[:, None])
    scale, penalty = given.get("scale"), given["mask_filter_value"]
    y = attended(q, k, v, like.dtype, seen, scale=scale, bias=bias, penalty=penalty)
    return finished(y, like.dtype)


@oracle(ATTENTION, newest=1)
def attention(
    ctx: Context, x: Array, w: Array, *rest: Any, **given: Any
) -> tuple[Expectation, ...]:
    bias, mask, past, added, past_length = padded(rest, 5)
    refuse_unread(ctx, past_sequence_length=past_length, do_rotary=bool(given["do_rotary"]))
    refuse_unread(ctx, past_present_share_buffer=bool(given["past_present_share_buffer"]))
    require(
        x.ndim == 3 and w.ndim == 2 and len(w) == x.shape[2], "the weights do not fit the input"
    )
    sizes = given.get("qkv_hidden_sizes") or [w.shape[1] // 3] * 3
    require(
        len(sizes) == 3 and min(sizes) > 0 and sum(sizes) == w.shape[1], "the sizes do not add up"
    )
    whole = operand(ctx, x) @ operand(ctx, w)
    if bias is not None:  # the products may be added to it one by one
        require(bias.shape == w.shape[1:], "the bias does not fit the weights")
        whole = whole + operand(ctx, bias).sum(np.asarray, len(w) + 1)
    return self_attended(ctx, whole, sizes, x, (mask, past, added), given)


def self_attended(
    ctx: Context, whole: Approx, sizes: list[int], like: Array, inputs: tuple[Any, ...], given: Any
) -> tuple[Expectation, ...]:
    """Of Q, K and V side by side, with the mask, the past and the bias of the scores."""
    mask, past, added = inputs
    require(past is None or (past.ndim == 5 and len(past) == 2), "past holds K and V")
    whole, ends = whole.rounded_to(like.dtype), np.cumsum([0, *sizes])
    q, k, v = (as_heads(whole[..., ends[n] : ends[n + 1]], given["num_heads"]) for n in range(3))
    k, v = (after(None if past is None else past[n], new) for n, new in enumerate((k, v)))
    y = _output(ctx, q, k, v, like, mask, added, given)
    if not any(ctx.wanted[1:]):
        return y, None
    require(k.shape == v.shape, "with a state, K and V must have one size")
    return y, finished(Approx.joined(lambda *both: np.stack(both), k, v), like.dtype)


@oracle(MULTI_HEAD, newest=1)
def multi_head_attention(ctx: Context, query: Array, *rest: Any, **given: Any) -> tuple[Any, ...]:
    key, value, bias, mask, added, past_key, past_value, length, beams = padded(rest, 9)
    refuse_unread(ctx, past_sequence_length=length, cache_indirection=beams, qk=any(ctx.wanted[3:]))
    refuse_unread(ctx, packed_operands=key is None or value is None)
    refuse_unread(ctx, a_bias_beside_a_cache=key.ndim == 4 and bias is not None)
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    require(query.ndim == 3 and key.ndim == value.ndim in (3, 4), "an operand has a wrong rank")
    parts, biases = (query, key, value), padded((), 3)
    if bias is not None:
        require(bias.shape == (sum(x.shape[2] for x in parts),), "the bias does not fit Q, K and V")
        biases = np.split(bias, np.cumsum([x.shape[2] for x in parts[:2]]))
    q, k, v = (
        operand(ctx, x)
        if x.ndim == 4
        else as_heads(with_bias(operand(ctx, x), b, x.dtype), given["num_heads"])
        for x, b in zip(parts, biases, strict=True)
    )
    require(k.shape[1] == given["num_heads"], "K must have num_heads heads")
    is_across = k.shape[2] != q.shape[2]
    refuse_unread(
        ctx, unidirectional_across_two_sequences=bool(given["unidirectional"] and is_across)
    )
    k, v = after(past_key, k), after(past_value, v)
    y = _output(ctx, q, k, v, query, mask, added, given)
    return y, finished(k, query.dtype), finished(v, query.dtype), None


@traits(
    ATTENTION,
    MULTI_HEAD,
    replaces=[TOO_GENERAL, about("num_heads", "qkv_hidden_sizes"), Trait("past_value", "given")],
    enabling=several("keys", "queries"),
)
def attention_traits(step: Step, x: Array, *rest: Any, **given: Any) -> Iterator[Fact]:
    inputs = dict(zip((formal.name for formal in step.schema.inputs[1:]), rest, strict=False))
    key, mask = inputs.get("key", x), inputs.get("mask_index", inputs.get("key_padding_mask"))
    yield from size_traits(
        batch=len(x), heads=given["num_heads"], queries=x.shape[1], keys=key.shape[-2]
    )
    yield from [] if mask is None else [Trait("mask rank", "=", mask.ndim)]
    yield from ["keys from a cache"] if key.ndim == 4 else []
    sizes = given.get("qkv_hidden_sizes") or [key.shape[-1], inputs.get("value", key).shape[-1]]
    yield from ["head sizes differ"] if len(set(sizes)) > 1 else []
