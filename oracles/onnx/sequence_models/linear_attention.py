"""Linear attention: a matrix of state that each token decays, updates and reads."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.expectation import Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import ANY_ZERO, Approx, working_precision
from opdiff.oracles.elementary import exp
from opdiff.oracles.onnx.sequence_models.attention import TOO_GENERAL, merge_heads, split_heads
from opdiff.traits import Fact, Facts, count_traits, holding, more


@oracle("LinearAttention", newest=29)
def linear_attention(
    ctx: Context,
    query: Array,
    key: Array,
    value: Array,
    past_state: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str,
    scale: float,
    chunk_size: int,
    v_num_heads: int = 0,
) -> tuple[Within, ...]:
    require(update_rule in ("linear", "gated", "delta", "gated_delta"), "unknown update_rule")
    require((decay is not None) == ("gated" in update_rule), "decay goes with the gated rules")
    require((beta is not None) == ("delta" in update_rule), "beta goes with the delta rules")
    given = [x for x in (query, key, value, decay, beta) if x is not None]
    fits = all(x.ndim == 3 and x.shape[:2] == query.shape[:2] for x in given)
    require(fits, "the sequences must have rank 3, one batch and one length")
    heads = v_num_heads or kv_num_heads
    q, k, v = map(split_heads, given[:3], (q_num_heads, kv_num_heads, heads))
    readers = max(q_num_heads, heads)
    require(not v_num_heads or q_num_heads == kv_num_heads, "v_num_heads needs equal other heads")
    require(q_num_heads % kv_num_heads == 0 == heads % kv_num_heads, "the heads do not group")
    batch, _, _, size = k.shape
    require(q.shape[3] == size > 0, "query and key must have one positive head size")
    shape = (batch, heads, size, v.shape[3])
    require(past_state is None or past_state.shape == shape, f"past_state must be {list(shape)}")
    require(decay is None or decay.shape[2] in (heads, heads * size), "decay has the wrong width")
    require(beta is None or beta.shape[2] in (1, heads), "beta has the wrong width")

    precision = working_precision(ctx.profile, np.dtype(np.float32))

    def spread(x: Array, count: int = heads) -> Approx:
        return Approx.of(np.repeat(x, count // x.shape[1], axis=1), precision)

    queries, keys, values = spread(q, readers), spread(k), spread(v)
    gates = None if decay is None else exp(spread(split_heads(decay, heads)))
    rates = None if beta is None else spread(split_heads(beta, beta.shape[2]))
    # Ruling absent-zeros.
    state = Approx(np.zeros(shape), ANY_ZERO, precision)
    state = state if past_state is None else Approx.of(past_state, precision)
    has_nan = any(np.isnan(x).any() for x in (*given, state.value))
    history, state = states_after(state, keys, values, gates, rates)
    read = queries[:, :, :, None] @ history.moved(lambda x: np.repeat(x, readers // heads, axis=1))
    read = read if has_nan else read.unknown_where(np.isnan(read.value))  # ruling chunked-infinity
    factor = state.constant(scale) if scale else state.constant(1) / state.constant(size).sqrt()
    state_dtype = query.dtype if past_state is None else past_state.dtype
    return (
        (read * factor)[:, :, :, 0].moved(merge_heads).stored(query.dtype),
        state.stored(state_dtype),
        history.moved(lambda x: x.swapaxes(1, 2)).stored(state_dtype),
    )


def states_after(
    state: Approx, keys: Approx, values: Approx, gates: Approx | None, rates: Approx | None
) -> tuple[Approx, Approx]:
    """The state after each token, and after the last. The sequences are [batch, head, token, :]."""
    states = [state]
    for t in range(keys.shape[2]):
        row, column = np.s_[:, :, t, None, :], np.s_[:, :, t, :, None]
        if gates:
            state = gates[column] * state
        update = rates[row] * (values[row] - keys[row] @ state) if rates else values[row]
        states.append(state := state + keys[column] * update)
    return Approx.joined(lambda *each: np.stack(each, axis=2)[:, :, 1:], *states), state


@traits(
    "LinearAttention", replaces=[TOO_GENERAL, more("q_num_heads", "kv_num_heads", "v_num_heads")]
)
def linear_attention_traits(
    step: Step,
    query: Array,
    key: Array,
    value: Array,
    past_state: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    **attributes: Any,
) -> Iterator[Fact]:
    kv_heads = attributes["kv_num_heads"]
    heads = attributes.get("v_num_heads") or kv_heads
    batch, _, length, size = split_heads(key, kv_heads).shape
    counts = {"batch": batch, "heads": heads, "tokens": length, "head_size": size}
    for name, count in (counts | {"v_head_size": value.shape[2] // heads}).items():
        yield from count_traits(name, count) if count != 1 else []
    facts: Facts = {
        "grouped queries": attributes["q_num_heads"] > kv_heads,
        "grouped values": heads > kv_heads,
        "decay for each element": decay is not None and decay.shape[2] > heads,
        "one beta for all heads": beta is not None and beta.shape[2] < heads,
        "several chunks": length > attributes["chunk_size"],
    }
    yield from holding(facts)
