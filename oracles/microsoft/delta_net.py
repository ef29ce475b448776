"""GatedDeltaNet: linear attention over requests that are packed end to end."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from opdiff.core.dtypes import DTYPES
from opdiff.core.expectation import Expectation
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, require, traits
from opdiff.oracles.bounds import ANY_ZERO, Approx
from opdiff.oracles.elementary import exp, sigmoid, softplus
from opdiff.oracles.microsoft.attending import size_traits
from opdiff.oracles.microsoft.fused import (
    FLOAT32,
    HALVES,
    INT32,
    finished,
    named,
    operand,
    padded,
    refuse_unread,
    require_shape,
)
from opdiff.oracles.onnx.sequence_models.attention import TOO_GENERAL
from opdiff.oracles.onnx.sequence_models.linear_attention import states_after
from opdiff.traits import Fact, Facts, contents, holding

(DELTA_NET,) = named("GatedDeltaNet")
_GATES = HALVES[::-1]  # float32, or the query's type
_FLOAT32 = DTYPES["float32"]
_MOST_CAPTURED, _MOST_EPSILON = 8, 1e-6

declare(
    DELTA_NET,
    inputs=dict.fromkeys(("query", "key?", "value?"), HALVES)
    | {"cu_seqlens?": INT32, "decay?": _GATES, "beta?": _GATES}
    | dict.fromkeys(("initial_state?", "a_log?", "dt_bias?"), FLOAT32)
    | dict.fromkeys(("capture_count?", "state_update_active?"), INT32),
    outputs={"output": HALVES, "final_state?": FLOAT32, "state_update?": FLOAT32},
    attributes={"update_rule": "gated_delta", "gate_activation": "none", "beta_activation": "none"}
    | {"gate_lower_bound": -5.0, "qk_l2_norm": 0, "scale": 0.0, "chunk_size": 64}
    | {"state_update_capacity": 0},
)


class _Tokens(NamedTuple):
    """Each is [1, heads, tokens, :]."""

    keys: Approx
    values: Approx
    gates: Approx | None
    rates: Approx | None

    def between(self, start: int, end: int) -> "_Tokens":
        part = np.s_[:, :, start:end]
        gates, rates = (x and x[part] for x in (self.gates, self.rates))
        return _Tokens(self.keys[part], self.values[part], gates, rates)


def _unpacked(query: Array, key: Any, value: Any, state: Array | None) -> tuple[Array, ...]:
    """Q, K and V, with the heads and their size as the last two axes."""
    require((key is None) == (value is None), "key and value go together")
    if key is not None:
        require(query.ndim in (3, 4) and key.shape == query.shape, "Q and K must have one shape")
        require(value.shape[:-2] == query.shape[:-2], "V must have the tokens of Q")
        return query, key, value
    require(state is not None and state.ndim == 4 and state.size, "packed operands need a state")
    require(query.ndim in (2, 3), "packed operands must have rank 2 or 3")
    assert state is not None
    _, heads, v_size, size = state.shape
    groups, rest = divmod(query.shape[-1] - heads * v_size, 2 * size)
    require(groups > 0 and not rest, "the packed operands do not fit the state")
    parts = np.split(query, [groups * size, 2 * groups * size], -1)
    tails = (groups, size), (groups, size), (heads, v_size)
    return tuple(x.reshape(x.shape[:-1] + tail) for x, tail in zip(parts, tails, strict=True))


def _offsets(lead: tuple[int, ...], offsets: Array | None, state: Array | None) -> list[int]:
    total = math.prod(lead)
    if offsets is not None:
        require(len(lead) == 1, "cu_seqlens needs a single axis of tokens")
        require(offsets.ndim == 1 and offsets.size > 1, "needs an offset for each end of a request")
        ends: list[int] = offsets.tolist()
        is_rising = (ends[0], ends[-1]) == (0, total) and ends == sorted(ends)
        require(is_rising, "the offsets must rise from 0 to the number of tokens")
        return ends
    batch = lead[0] if len(lead) == 2 else 0 if state is None or not state.ndim else len(state)
    require(batch and total % batch == 0, "needs a state whose samples divide the tokens")
    return [total // batch * sample for sample in range(batch + 1)]


def _unit(x: Approx) -> Approx:
    squares = (x * x).sum(lambda array: array.sum(3, keepdims=True), x.shape[3])
    # Ruling norm-epsilon.
    return x / (squares + Approx(_MOST_EPSILON / 2, _MOST_EPSILON / 2, x.precision)).sqrt()


def _log_decay(ctx: Context, raw: Approx, a_log: Any, bias: Any, given: Any) -> Approx:
    kind, (_, heads, _, width) = given["gate_activation"], raw.shape
    if kind == "none":
        return raw
    require(a_log is not None and bias is not None, "gate_activation needs a_log and dt_bias")
    require_shape("a_log", a_log, (heads,))
    require_shape("dt_bias", bias, (heads,), (heads, width), (heads * width,))
    rate, x = (
        exp(operand(ctx, a_log[:, None, None])),
        raw + operand(ctx, bias.reshape(heads, 1, -1)),
    )
    if kind in ("softplus", "qwen"):
        return -rate * softplus(x)
    require(given["gate_lower_bound"] < 0, "gate_lower_bound must be negative")
    return x.constant(given["gate_lower_bound"]) * sigmoid(rate * x)


def _transitions(first: Approx, history: Approx, own: _Tokens, groups: int, room: int) -> Approx:
    """The decays, then the keys, then the deltas, each in `room` places of which some are open."""
    _, heads, count, _ = own.keys.shape
    gates = own.gates or first.constant(np.ones((1, heads, count, 1)))
    deltas = own.values
    if own.rates:
        before = Approx.joined(lambda *a: np.concatenate(a, 2), first[:, :, None], history)
        read = own.keys[:, :, :, None] @ (gates[..., None] * before[:, :, :count])
        deltas = own.rates * (deltas - read[:, :, :, 0])

    def placed(x: Approx) -> Approx:
        whole = x.moved(lambda a: np.pad(a[0].swapaxes(0, 1), [(0, room - count), (0, 0), (0, 0)]))
        return whole.unknown_where((np.arange(room) >= count)[:, None, None])

    parts = map(placed, (gates, own.keys[:, :: heads // groups], deltas))
    return Approx.joined(lambda *a: np.concatenate(a, None)[None], *parts)


def _check_settings(ctx: Context, decay: Any, beta: Any, counts: Any, given: Any) -> None:
    rule, kind = given["update_rule"], given["gate_activation"]
    require(rule in ("linear", "gated", "delta", "gated_delta"), "unknown update_rule")
    require(kind in ("none", "softplus", "qwen", "sigmoid", "kda"), "unknown gate_activation")
    require(given["beta_activation"] in ("none", "sigmoid"), "unknown beta_activation")
    require(decay is not None or "gated" not in rule, "the gated rules need decay")
    require(beta is not None or "delta" not in rule, "the delta rules need beta")
    refuse_unread(ctx, a_decay_that_the_rule_drops=decay is not None and "gated" not in rule)
    refuse_unread(ctx, a_beta_that_the_rule_drops=beta is not None and "delta" not in rule)
    room = given["state_update_capacity"]
    require(0 <= room <= _MOST_CAPTURED, "state_update_capacity is out of range")
    require((counts is not None) == (room > 0), "capture_count goes with state_update_capacity")


@oracle(DELTA_NET, newest=1)
def gated_delta_net(ctx: Context, *inputs: Any, **given: Any) -> tuple[Expectation, ...]:
    query, key, value, offsets, decay, beta, state, a_log, bias, counts, active = padded(inputs, 11)
    _check_settings(ctx, decay, beta, counts, given)
    q, k, v = _unpacked(query, key, value, state)
    lead, (groups, size), (heads, v_size) = q.shape[:-2], q.shape[-2:], v.shape[-2:]
    require(groups and heads and heads % groups == 0, "the heads of Q must divide those of V")
    require(size and v_size, "a head must not be empty")
    refuse_unread(ctx, no_tokens=not q.size)
    ends = _offsets(lead, offsets, state)
    require_shape("initial_state", state, (len(ends) - 1, heads, v_size, size))
    require_shape("decay", decay, (*lead, heads), (*lead, heads, size))
    require_shape("beta", beta, (*lead, heads))
    require_shape("capture_count", counts, (len(ends) - 1,))
    require_shape("state_update_active", active, (1,))

    def by_head(x: Array) -> Approx:
        own = x.reshape(1, ends[-1], x.shape[len(lead)], -1).swapaxes(1, 2)
        return operand(ctx, own.repeat(heads // own.shape[1], 1).astype(_FLOAT32))

    queries, keys = (_unit(by_head(x)) if given["qk_l2_norm"] else by_head(x) for x in (q, k))
    gates = None if decay is None else exp(_log_decay(ctx, by_head(decay), a_log, bias, given))
    rates = None if beta is None else by_head(beta)
    rates = sigmoid(rates) if rates and given["beta_activation"] == "sigmoid" else rates
    tokens, room = _Tokens(keys, by_head(v), gates, rates), given["state_update_capacity"]
    zeros = Approx(np.zeros((1, heads, size, v_size)), ANY_ZERO, keys.precision)  # absent-zeros
    reads, finals, updates = [], [], []
    for sample, (start, end) in enumerate(pairwise(ends)):
        first = zeros if state is None else operand(ctx, state[None, sample].swapaxes(2, 3))
        history, last = states_after(first, *tokens.between(start, end))
        reads.append((queries[:, :, start:end, None] @ history)[0, :, :, 0].moved(_swapped))
        finals.append(last.moved(lambda array: array.swapaxes(2, 3)))
        count = min(max(int(counts[sample]), 0), room, end - start) if room else 0
        own = tokens.between(start, start + count)
        updates.append(_transitions(first, history[:, :, :count], own, groups, room))
    y, final, update = (
        Approx.joined(lambda *a: np.concatenate(a), *parts) for parts in (reads, finals, updates)
    )
    y = y * Approx.attribute(given["scale"] or size**-0.5, y.precision)
    is_off = active is not None and not active.item()
    return (
        finished(y.moved(lambda array: array.reshape(v.shape)), query.dtype),
        finished(final, _FLOAT32),
        np.zeros(update.shape, _FLOAT32) if is_off else finished(update, _FLOAT32),
    )


def _swapped(array: Array) -> Array:
    return array.swapaxes(0, 1)


@traits(DELTA_NET, replaces=[TOO_GENERAL, contents("cu_seqlens", "capture_count")])
def delta_net_traits(step: Step, *inputs: Any, **given: Any) -> Iterator[Fact]:
    query, key, value, offsets, decay, _, state, _, bias = padded(inputs, 9)
    q, _, v = _unpacked(query, key, value, state)
    lengths, (heads, v_size) = np.diff(_offsets(q.shape[:-2], offsets, state)), v.shape[-2:]
    yield from size_traits(batch=len(lengths), heads=heads, tokens=lengths.max())
    yield from size_traits(head_size=q.shape[-1], v_head_size=v_size)
    is_by_element = decay is not None and decay.ndim == q.ndim
    facts: Facts = {
        "packed operands": key is None,
        "a batch axis": q.ndim == 4,
        "grouped values": heads > q.shape[-2],
        "lengths differ": np.ptp(lengths),
        "an empty request": not lengths.all(),
        "decay for each element": is_by_element,
        "one dt_bias for a head's decays": is_by_element
        and bias is not None
        and bias.size == heads,
        "several chunks": lengths.max() > given["chunk_size"],
    }
    yield from holding(facts)
