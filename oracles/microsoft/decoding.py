"""Of decoders: rotary embeddings, grouped attention over a cache, and linear attention."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.expectation import Expectation, OneOf, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, require, traits
from opdiff.oracles.bounds import Approx
from opdiff.oracles.microsoft.attending import as_heads, attended, size_traits
from opdiff.oracles.microsoft.fused import (
    FLOAT32,
    HALVES,
    INT32,
    INT64,
    finished,
    named,
    operand,
    padded,
    refuse_unread,
)
from opdiff.oracles.onnx.sequence_models import linear_attention as standard
from opdiff.oracles.onnx.sequence_models.attention import TOO_GENERAL
from opdiff.oracles.onnx.sequence_models.rotary import rotary_embedding, rotated
from opdiff.traits import Fact, Trait, about, holding, more, several

ROTARY, GROUPED, LINEAR = named("RotaryEmbedding", "GroupQueryAttention", "LinearAttention")
_CACHED = (*HALVES, "float8_e4m3fn", "int8", "uint8")
_STATES = HALVES[::-1]
_NORMS = {"q_norm_epsilon": float, "k_norm_epsilon": float, "qk_norm_epsilon": 1e-6}
_QUANTIZED = {"k_quant_type": "NONE", "v_quant_type": "NONE", "kv_cache_bit_width": int}

declare(
    ROTARY,
    inputs={"input": HALVES, "position_ids": INT64, "cos_cache": HALVES, "sin_cache": HALVES},
    outputs={"output": HALVES},
    attributes=dict.fromkeys(("num_heads", "rotary_embedding_dim", "interleaved"), 0)
    | {"is_packed_batching": 0, "scale": 1.0},
)
declare(
    GROUPED,
    inputs=dict.fromkeys(("query", "key?", "value?"), HALVES)
    | dict.fromkeys(("past_key?", "past_value?"), _CACHED)
    | dict.fromkeys(("seqlens_k", "total_sequence_length"), INT32)
    | {"cos_cache?": HALVES, "sin_cache?": HALVES, "position_ids?": INT64}
    | {"attention_bias?": HALVES, "head_sink?": HALVES, "k_scale?": FLOAT32, "v_scale?": FLOAT32}
    | {"q_norm_weight?": HALVES, "k_norm_weight?": HALVES, "query_seqlens?": INT32},
    outputs={"output": HALVES, "present_key?": _CACHED, "present_value?": _CACHED, "qk?": HALVES},
    attributes={"num_heads": int, "kv_num_heads": int, "scale": float, "softcap": 0.0, "causal": 1}
    | {"local_window_size": -1, "smooth_softmax": -1, "do_rotary": 0, "rotary_interleaved": 0}
    | {"qk_output": 0, "sliding_window_cache": 0, **_NORMS, **_QUANTIZED},
    required=["num_heads", "kv_num_heads"],
)
declare(
    LINEAR,
    inputs=dict.fromkeys(("query", "key", "value"), HALVES)
    | {"past_state?": _STATES, "decay?": HALVES, "beta?": HALVES},
    outputs={"output": HALVES, "present_state": _STATES},
    attributes={"q_num_heads": int, "kv_num_heads": int, "update_rule": "gated_delta"}
    | {"scale": 0.0, "chunk_size": 64, "state_window": 0},
    required=["q_num_heads", "kv_num_heads"],
)


@oracle(ROTARY, newest=1)
def rotary(ctx: Context, x: Array, positions: Array, cos: Array, sin: Array, **given: Any) -> OneOf:
    is_packed, is_scaled = bool(given.pop("is_packed_batching")), given.pop("scale") != 1
    refuse_unread(ctx, is_packed_batching=is_packed, scale=is_scaled)
    require(x.ndim in (3, 4) and cos.ndim == 2 and cos.size, "an operand has a wrong rank")
    require(sin.shape == cos.shape, "the two caches differ in shape")
    require(given["num_heads"] or not given["rotary_embedding_dim"], "needs num_heads")
    if positions.shape in ((), (1,)):  # that of the first token
        positions = np.tile(positions.item() + np.arange(x.shape[-2]), (len(x), 1))
    require((positions >= 0).all(), "a position is negative")
    given["num_heads"] = given["num_heads"] or x.shape[-1] // (2 * cos.shape[1])
    pairs = (given["rotary_embedding_dim"] or 2 * cos.shape[1]) // 2
    return rotary_embedding(ctx, x, cos[:, :pairs], sin[:, :pairs], positions, **given)


def _cached(past: Array | None, new: Approx, before: Array, capacity: int) -> Approx:
    """Each sample's new tokens follow those that it has. The rest of the buffer is zeros."""
    batch, heads, length, size = new.shape
    past = np.zeros((batch, heads, 0, size)) if past is None else past
    require(past.shape[:2] + past.shape[3:] == (batch, heads, size), "a past does not fit")
    require((before <= past.shape[2]).all(), "seqlens_k counts more tokens than the past has")
    require((before + length <= capacity).all(), "the tokens do not fit total_sequence_length")

    def filled(old: Array, fresh: Array) -> Array:
        buffer = np.zeros((batch, heads, capacity, size))
        for sample, count in enumerate(before):
            buffer[sample, :, :count] = old[sample, :, :count]
            buffer[sample, :, count : count + length] = fresh[sample]
        return buffer

    return Approx.joined(filled, new.constant(past.astype(np.float64)), new)


@oracle(GROUPED, newest=1)
def group_query_attention(ctx: Context, *inputs: Any, **given: Any) -> tuple[Expectation, ...]:
    query, key, value, past_key, past_value, last, total = inputs[:7]
    cos, sin, positions, bias, sink, *unread = padded(inputs[7:], 10)
    names = ("k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens")
    refuse_unread(ctx, **dict(zip(names, unread, strict=True)))
    refuse_unread(
        ctx, **{name: bool(given[name]) for name in ("qk_output", "sliding_window_cache")}
    )
    heads, groups, dtype = given["num_heads"], given["kv_num_heads"], query.dtype
    require((key is None) == (value is None), "key and value go together")
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    require(past_key is None or past_key.dtype == dtype, "a quantized past needs its scales")
    require(past_key is None or past_key.ndim == 4, "a past must have rank 4")
    require(past_key is None or past_key.shape == past_value.shape, "the pasts differ in shape")
    if key is None:
        require(min(heads, groups) > 0, "needs heads")
        packed = as_heads(operand(ctx, query), heads + 2 * groups)
        q, k, v = packed[:, :heads], packed[:, heads:-groups], packed[:, -groups:]
    else:
        q, k, v = map(as_heads, (operand(ctx, x) for x in inputs[:3]), (heads, groups, groups))
    batch, _, length, _ = q.shape
    require(k.shape == v.shape and k.shape[::2] == (batch, length), "K and V do not fit Q")
    require(last.size == batch and total.size == 1, "needs a length for each sample, and a total")
    counts, total = last.ravel().astype(int) + 1, int(total.item())
    require(
        ((counts > 0) & (counts <= total)).all() and length <= total, "a length is out of range"
    )
    # A first prompt may be padded on the right.
    before = counts - length if total > length else 0 * counts
    require((before >= 0).all(), "seqlens_k counts fewer tokens than are given")
    places = before[:, None] + np.arange(length)
    if given["do_rotary"]:
        require(cos is not None and sin is not None and cos.shape == sin.shape, "needs the caches")
        turns = places if positions is None else positions
        require(turns.shape == places.shape and cos.ndim == 2, "position_ids does not fit")
        require(((turns >= 0) & (turns < len(cos))).all(), "a position is not cached")
        is_counted = (turns == turns.flat[0] + places).all()
        refuse_unread(ctx, a_prompt_with_gaps_in_its_positions=total == length and not is_counted)
        head = min(q.shape[3], k.shape[3])
        require(2 * cos.shape[1] <= head, "the caches are wider than half a head")
        angles = cos[turns], sin[turns], given["rotary_interleaved"]
        q, k = (rotated(x, *angles).rounded_to(dtype) for x in (q, k))
    capacity = max(total, 0 if past_key is None else past_key.shape[2])
    k, v = _cached(past_key, k, before, capacity), _cached(past_value, v, before, capacity)
    is_held = (np.arange(capacity) < counts[:, None])[:, None, :, None]
    back = (places[:, :, None] - np.arange(total))[:, None]
    seen = is_held[:, :, None, :total, 0] & ((back >= 0) | (not given["causal"]))
    if sink is None and given["smooth_softmax"] == 1:
        sink = np.zeros(heads, dtype)

    def output(window: float) -> Within:
        settings = {"scale": given.get("scale"), "softcap": given["softcap"], "bias": bias}
        keys, values = (x[:, :, :total] for x in (k, v))
        y = attended(q, keys, values, dtype, seen & (back < window), sink=sink, **settings)
        return finished(y.unknown_where((places >= counts[:, None])[..., None]), dtype)

    window = given["local_window_size"]
    require(window == -1 or (window > 0 and given["causal"]), "local_window_size is out of range")
    # Ruling local-window.
    y = output(np.inf) if window < 0 else OneOf([output(window)], [output(window + 1)])
    return y, *(finished(x.unknown_where(~is_held), dtype) for x in (k, v)), None


@oracle(LINEAR, newest=1)
def linear_attention(ctx: Context, *inputs: Any, state_window: int, **given: Any) -> Any:
    is_inverse = given["kv_num_heads"] > given["q_num_heads"]
    refuse_unread(ctx, state_window=bool(state_window), more_heads_of_K_than_of_Q=is_inverse)
    return standard.linear_attention(ctx, *inputs, **given)[:2]


traits(LINEAR, replaces=[TOO_GENERAL, more("q_num_heads", "kv_num_heads")])(
    standard.linear_attention_traits
)


@traits(ROTARY, replaces=[TOO_GENERAL, more("num_heads")])
def rotary_traits(step: Step, x: Array, positions: Array, cos: Array, *_: Any, **given: Any) -> Any:
    yield from size_traits(batch=len(x), tokens=x.shape[-2], pairs=cos.shape[1])
    facts: dict[Fact, Any] = {"only the first position": positions.ndim < 2}
    yield from holding(facts | {"fewer positions than tokens": len(cos) < x.shape[-2]})


@traits(
    GROUPED,
    replaces=[TOO_GENERAL, about("num_heads", "kv_num_heads"), Trait("past_value", "given")],
    enabling=several("keys", "queries"),
)
def grouped_traits(step: Step, query: Array, *rest: Any, **given: Any) -> Iterator[Fact]:
    (batch, length, _), past, last, total = query.shape, rest[2], rest[4], int(rest[5].item())
    yield from size_traits(batch=batch, heads=given["num_heads"], queries=length, keys=total)
    facts: dict[Fact, Any] = {
        "grouped heads": given["num_heads"] > given["kv_num_heads"],
        "after a cache": total > length,
        "lengths differ": (last + 1 < total).any(),
        "room in the cache": past is not None and past.shape[2] >= total,
        "window hides a key": 0 < given["local_window_size"] < total,
    }
    yield from holding(facts)
