"""Attention, its rotary embedding, and linear attention."""

import math

import numpy as np

from opdiff.core.dtypes import DTYPES, float_info, is_float, onnx_code
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.sequence_models.scaling import Scaled, scaled
from opdiff.strategies.shapes import SMALL, Shape

_HEADS = odds({1: 30, 2: 30, 3: 8, 4: 20, 6: 8, 8: 4})
_KEYS = odds({1: 8, 2: 25, 3: 25, 4: 18, 5: 12, 6: 6, 7: 6})
_MOST = 1 << 15
_MASKED = {"none": 4, "last": 2, "first": 2, "first half": 2, "random": 5, "a row": 2}


def _heads_shape(d: Draft, name: str, limit: int, empty: tuple[int, ...] = (0, 2)) -> Shape:
    """(batch, heads, sequence, head size)."""
    return d.shape(
        name,
        {4: 1},
        simplest_rank=4,
        usual=lambda axis: _HEADS if axis == 1 else SMALL,
        limit=limit,
        empty_percent=5,
        may_be_empty=lambda axis: axis in empty,
    )


def _packed(shape: Shape) -> Shape:
    batch, heads, length, size = shape
    return batch, length, heads * size


def _fewer_heads(d: Draft, heads: int) -> int:
    """A divisor of the heads: all of them, a group's share, or one."""
    group = d.choices.pick("group", {1: 5, 2: 3, 3: 1, "all": 2})
    return heads // math.gcd(heads, group) if isinstance(group, int) else 1


@generator("Attention")
def attention(d: Draft) -> None:
    choose = d.choices
    batch, heads, queries, size = shape = _heads_shape(d, "q", 4096)
    kv_heads = _fewer_heads(d, heads)
    room = d.room_beside(batch, heads, max(queries, size), limit=_MOST)
    new = queries if choose.flag("self attention", 25) else d.length("keys", room, _KEYS)
    new = min(new, room)
    caches = {"none": 45, "past": 33} | ({"external": 28} if d.version >= 24 else {})
    cache = choose.pick("cache", caches)
    past = d.length("past", room, empty_percent=10) if cache == "past" else 0
    total, v_size = past + new, size
    if choose.flag("own v_head_size", 40):
        v_size = d.length(
            "v_head_size", d.room_beside(batch, heads, max(queries, total), limit=_MOST)
        )
    packed = choose.flag("packed", 40)
    if packed:
        d.set("q_num_heads", heads)
        d.set("kv_num_heads", kv_heads)
    d.option("is_causal", {0: 6, 1: 4})
    for side in ("left", "right"):
        d.option(f"{side}_window_size", {-1: 20, 0: 4, 1: 5, 2: 3, 7: 2, 2**63 - 1: 1})
    if choose.flag("scale given", 35):
        d.set("scale", choose.pick("scale", {0.5: 9, 1.0: 6, 2.0: 6, 0.01: 3, 0.0: 1, -1.0: 1}))
    d.option("softcap", {0.0: 14, 1.0: 2, 0.5: 1, 2.0: 2, 50.0: 1})
    if choose.flag("softmax_precision given", 15):
        d.set("softmax_precision", onnx_code(d.any_dtype("softmax", d.schema.data.dtypes)))

    values, v_dtype = Scaled(d), d.other_dtype("v", 2, percent=1)
    layout = _packed if packed else tuple
    values.tensor("q", layout(shape), size**-0.25)
    values.tensor("k", layout((batch, kv_heads, new, size)), size**-0.25)
    d.tensor("v", layout((batch, kv_heads, new, v_size)), v_dtype)
    covered = _mask(d, (batch, heads, queries, total)) if d.given("mask", 55) else total
    if cache == "past":
        values.tensor("past_key", (batch, kv_heads, past, size), size**-0.25)
        d.tensor("past_value", (batch, kv_heads, past, v_size), v_dtype)
    elif cache == "external":
        d.skip()
        d.skip()
        d.fixed("nonpad", some_lengths(d, "nonpad", batch, covered), np.int64)

    d.output("y", 3 if packed else 4)
    scores_wanted = choose.flag("scores wanted", 35)
    d.option("qk_matmul_output_mode", {0: 1 if scores_wanted else 20, 1: 1, 2: 1, 3: 1})
    if cache == "past" or (cache == "none" and choose.flag("present without a past", 8)):
        d.output("present_key", 4, omittable=False)
        d.output("present_value", 4, v_dtype, omittable=False)
    elif scores_wanted:
        d.skip_output()
        d.skip_output()
    if scores_wanted:
        d.output("scores", 4)


def some_lengths(d: Draft, name: str, batch: int, most: int) -> Array:
    """How much of each sample is not padding."""
    styles = {"full": 3, "one less": 2, "falling": 3, "mixed": 6, "first empty": 2, "empty": 1}
    style = d.choices.pick(name, styles)
    lengths = {
        "one less": np.full(batch, most - 1),
        "falling": most - np.arange(batch) % max(most, 1),
        "mixed": d.rng().integers(1, max(most, 1), batch, endpoint=True),
        "first empty": np.minimum(np.arange(batch), 1) * most,
        "empty": np.zeros(batch, int),
    }
    return np.asarray(np.clip(lengths.get(style, np.full(batch, most)), 0, most))


def _mask(d: Draft, full: Shape) -> int:
    """Adds attn_mask, and returns the number of keys that it covers."""
    choose = d.choices
    rank = choose.pick("mask rank", {2: 30, 3: 20, 4: 46, 1: 3, 0: 1})
    lengths = [
        1 if choose.flag(f"q[{axis}].1 in mask", percent) else length
        for axis, (length, percent) in enumerate(zip(full, (40, 40, 12, 4), strict=True))
    ]
    if d.version >= 24 and lengths[3] > 1 and choose.flag("short mask", 15):
        lengths[3] -= choose.integer("keys past the mask", 1, lengths[3] - 1)
    shape = tuple(lengths[4 - rank :])
    kind = choose.pick("mask type", {"same": 50, "bool": 47, "other": 3})
    dtype = DTYPES["bool"] if kind == "bool" else d.dtype
    if kind == "other":
        dtype = d.any_dtype("mask", d.schema.inputs[3].dtypes)
    pattern = choose.pick("masked", _MASKED)
    off = np.zeros(shape or 1, bool)
    if pattern == "random":
        off = d.rng().random(off.shape) < 0.35
    elif pattern == "a row":
        off.reshape(-1)[: off.shape[-1]] = True
    elif pattern == "first half":
        off[..., : off.shape[-1] // 2] = True
    elif pattern != "none":
        off[..., slice(-1, None) if pattern == "last" else slice(1)] = True
    off = off.reshape(shape)
    if is_float(dtype):
        low = choose.pick("masked with", {"-inf": 6, "lowest": 2, "-10000": 1})
        fill = float(float_info(dtype).min if low == "lowest" else low)
        d.tensor("mask", shape, dtype, adjust=lambda values: np.where(off, fill, scaled(values, 1)))
    else:
        d.tensor("mask", shape, dtype, adjust=lambda _: ~off)
    return min(lengths[3], full[3]) if rank else full[3]


@generator("RotaryEmbedding")
def rotary_embedding(d: Draft) -> None:
    choose = d.choices
    batch, heads, length, pairs = _heads_shape(d, "x", 1 << 14, empty=(0, 2, 3))
    shape = batch, heads, length, 2 * pairs
    packed = choose.flag("packed", 45)
    if packed or choose.flag("num_heads given", 20):
        d.set("num_heads", heads)
    d.option("interleaved", {0: 1, 1: 1})
    if pairs and choose.flag("rotary_embedding_dim given", 45):
        pairs -= choose.integer("pairs left alone", 0, pairs - 1)
        d.set("rotary_embedding_dim", 2 * pairs)
    else:
        d.set("rotary_embedding_dim", 0)
    d.tensor("x", _packed(shape) if packed else shape)

    by_position = choose.flag("position_ids given", 60)
    rows = (
        d.length("positions", d.room_beside(pairs, limit=_MOST), empty_percent=0)
        if by_position
        else 0
    )
    rows += length * (by_position and not choose.flag("few positions", 12))
    for name in ("cos", "sin"):
        d.tensor(name, (rows, pairs) if by_position else (batch, length, pairs))
    if by_position:
        counting = np.arange(batch * length).reshape(batch, length) % rows
        order = choose.pick("order", {"counting": 8, "last": 8, "random": 16, "negative": 1})
        random = d.rng().integers(0, rows, counting.shape)
        orders = {"last": rows - 1 - counting, "random": random, "negative": -1 - counting}
        d.fixed("position_ids", orders.get(order, counting), np.int64)
    d.output("y", 3 if packed else 4)


@generator("LinearAttention")
def linear_attention(d: Draft) -> None:
    choose = d.choices
    batch, most_heads, length, size = _heads_shape(d, "q", 2048)
    length = min(length, 67)  # just over the default chunk
    v_size = d.length(
        "v_head_size", d.room_beside(batch, most_heads, length, size, limit=_MOST), empty_percent=0
    )
    q_heads, kv_heads = most_heads, _fewer_heads(d, most_heads)
    heads = kv_heads
    if d.has("v_num_heads") and choose.flag("v_num_heads given", 40):
        q_heads, heads = kv_heads, most_heads
        d.set("v_num_heads", heads)
    d.set("q_num_heads", q_heads)
    d.set("kv_num_heads", kv_heads)
    rule = d.option("update_rule", {"linear": 2, "gated": 3, "delta": 3, "gated_delta": 4})
    d.number("scale", 1.0, 0.5, -2.0)
    d.option("chunk_size", {64: 6, 1: 1, 2: 2, 16: 1})

    values = Scaled(d)
    d.tensor("q", (batch, length, q_heads * size))
    values.tensor("k", (batch, length, kv_heads * size), 0.75 / math.sqrt(size))
    d.tensor("v", (batch, length, heads * v_size))
    state_dtype = d.dtype
    if d.given("past_state", 55):
        state_dtype = d.other_dtype("past_state", 3)
        d.tensor("past_state", (batch, heads, size, v_size), state_dtype)
    # The bound grows with every token, so a long sequence gets gentle gates.
    gentle = min(0.5, 4 / max(length, 1))
    if "gated" in rule:
        width = heads * (size if choose.flag("decay for each element", 50) else 1)
        values.tensor("decay", (batch, length, width), gentle)
    else:
        d.skip()
    if "delta" in rule:
        values.tensor("beta", (batch, length, 1 if choose.flag("one beta", 35) else heads), gentle)
    d.output("y", 3)
    d.output("present_state", 4, state_dtype)
    if len(d.schema.outputs) > 2 and choose.flag("states wanted", 50):
        d.output("states", 5, state_dtype)
