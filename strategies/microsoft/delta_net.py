"""GatedDeltaNet."""

import math

import numpy as np

from opdiff.core.dtypes import DTYPES
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.oracles.microsoft.delta_net import DELTA_NET
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.sequence_models.attention import some_lengths
from opdiff.strategies.onnx.sequence_models.scaling import Scaled, scaled
from opdiff.strategies.shapes import Shape

_FLOAT32, _INT32 = DTYPES["float32"], DTYPES["int32"]
_MOST_TOKENS = 67  # just over the default chunk


def _unit(keys: Array) -> Array:
    """The delta rules ask for keys of length 1."""
    numbers = scaled(keys, 1, wild=False)
    numbers[..., 0] += ~(np.abs(numbers) > 2**-10).any(-1)
    return np.asarray(numbers / np.linalg.norm(numbers, axis=-1, keepdims=True))


def _operands(d: Draft, values: Scaled, q: Shape, v: Shape, is_packed: bool, unit: bool) -> None:
    if not is_packed:
        values.tensor("q", q, 1)
        d.tensor("k", q, adjust=_unit) if unit else values.tensor("k", q, 1)
        values.tensor("v", v, 1)
        return
    lead, width = q[:-2], math.prod(q[-2:])

    def with_unit_keys(packed: Array) -> Array:
        numbers = scaled(packed, 1)
        numbers[..., width : 2 * width] = _unit(packed[..., width : 2 * width].reshape(q)).reshape(
            *lead, width
        )
        return numbers

    shape = (*lead, 2 * width + math.prod(v[-2:]))
    d.tensor("q", shape, adjust=with_unit_keys) if unit else values.tensor("q", shape, 1)
    d.operands += [None, None]


@generator(DELTA_NET)
def gated_delta_net(d: Draft) -> None:
    choose, values = d.choices, Scaled(d)
    shape = d.shape("q", {4: 1}, simplest_rank=4, limit=2**10, empty_percent=0)
    batch, heads, length, size = (max(n, 1) for n in shape)
    batch, length = min(batch, 9), min(length, _MOST_TOKENS)  # the oracle takes them one by one
    most = d.room_beside(batch, heads, length, size, limit=2**15)
    v_size = d.length("v_head_size", most, empty_percent=0)
    groups = math.gcd(heads, choose.integer("key heads", 1, heads))
    rule = d.option("update_rule", {"linear": 1, "gated": 2, "delta": 2, "gated_delta": 6})
    d.number("scale", 1.0, 0.5, -2.0)
    d.option("chunk_size", {64: 6, 32: 1, 16: 1})
    needs_unit_keys = not d.option("qk_l2_norm", {0: 1, 1: 1}) and "delta" in rule

    tokens = choose.pick("tokens", {"by batch": 1, "uniform": 1, "ragged": 2})
    lengths = np.full(batch, length)
    if tokens == "ragged":
        lengths[:-1] = some_lengths(d, "lengths", batch - 1, length)
    lead = (batch, length) if tokens == "by batch" else (int(lengths.sum()),)
    is_packed = choose.flag("packed", 25)
    q, v = (*lead, groups, size), (*lead, heads, v_size)
    _operands(d, values, q, v, is_packed, needs_unit_keys)
    d.fixed("cu_seqlens", np.cumsum([0, *lengths]), _INT32) if tokens == "ragged" else d.skip()

    # The bound grows with every token, so a long sequence gets gentle gates.
    gentle, kind, each = min(0.5, 4 / length), "none", list[int]()
    dtype = d.dtype if choose.flag("gates of the query's type", 50) else _FLOAT32
    if "gated" in rule:
        kinds = {"none": 4, "softplus": 3, "sigmoid": 2, "qwen": 1, "kda": 1}
        kind = d.option("gate_activation", kinds)
        each = [size] * choose.flag("decay for each element", 40)
        values.tensor("decay", (*lead, heads, *each), gentle if kind == "none" else 1, dtype)
    else:
        d.skip()
    if "delta" not in rule:
        d.skip()
    elif d.option("beta_activation", {"none": 1, "sigmoid": 1}) == "none":
        values.tensor("beta", (*lead, heads), gentle, dtype)
    else:
        d.tensor("beta", (*lead, heads), dtype, adjust=lambda x: scaled(x, 1) + np.log(2 * gentle))
    if tokens != "ragged" or is_packed or d.given("initial_state", 60):
        values.tensor("initial_state", (batch, heads, v_size, size), 1, _FLOAT32)
    if kind == "none":
        d.operands += [None, None]
    else:
        if kind in ("sigmoid", "kda"):
            d.number("gate_lower_bound", -1, -0.25)
        forms = {"as decay": (heads, *each), "flat": (heads * math.prod(each),), "heads": (heads,)}
        values.tensor("a_log", (heads,), 0.5, _FLOAT32)
        values.tensor(
            "dt_bias", forms[choose.pick("dt_bias", dict.fromkeys(forms, 1))], 1, _FLOAT32
        )
        d.mark_weights(2)
    if room := d.option("state_update_capacity", {0: 8, 1: 1, 2: 1, 4: 1, 8: 1}):
        d.fixed("capture_count", d.rng().integers(-1, room + 3, batch), _INT32)
        if d.given("state_update_active", 40):
            d.fixed("state_update_active", [not choose.flag("capture off", 40)], _INT32)
    d.output("y", len(v))
    d.output("final_state", 4, _FLOAT32)
    if room:
        d.output("state_update", 2, _FLOAT32)
