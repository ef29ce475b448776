"""Attention in its several forms, and rotary embeddings."""

import math

import numpy as np

from opdiff.core.dtypes import DTYPES
from opdiff.operators import generator
from opdiff.oracles.microsoft.attention import ATTENTION, MULTI_HEAD
from opdiff.oracles.microsoft.decoding import GROUPED, LINEAR, ROTARY
from opdiff.oracles.microsoft.masked_decoder import MASKED
from opdiff.oracles.microsoft.multimodal_rotary import MULTIMODAL
from opdiff.oracles.microsoft.quantized_encoders import QUANTIZED_ATTENTION
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.quantization.requantize import codes, scale, typical_sum, zero_point
from opdiff.strategies.onnx.sequence_models import attention as standard
from opdiff.strategies.onnx.sequence_models.scaling import Scaled
from opdiff.strategies.shapes import Shape

_INT32 = DTYPES["int32"]
_UNREAD = "it has no oracle yet"
_SHARED_BUFFER = "it needs one buffer bound as both an input and an output"


def _heads(d: Draft, limit: int = 2**11) -> Shape:
    """The batch, the heads, the tokens and a head's size."""
    batch, heads, length, size = d.shape("q", {4: 1}, simplest_rank=4, limit=limit, empty_percent=0)
    most = d.room_beside(batch, heads, limit=2**14)
    return max(batch, 1), max(heads, 1), max(min(length, math.isqrt(most)), 1), max(size, 1)


def _more_keys(d: Draft, name: str, shape: Shape) -> int:
    batch, heads, length, size = shape
    return d.length(
        name, d.room_beside(batch, heads, max(length, size), limit=2**14), empty_percent=0
    )


def _settings(d: Draft, heads: int) -> None:
    d.set("num_heads", heads)
    if factor := d.choices.pick("scale", {None: 6, 1.0: 1, 0.125: 2}):
        d.set("scale", factor)
    if d.has("mask_filter_value"):
        d.number("mask_filter_value", -1000, -1e30)


def _mask(d: Draft, batch: int, queries: int, total: int) -> None:
    """Every sample keeps a key, as real ones do."""
    if not d.given("mask", 55):
        return
    forms = {"keys": 4, "lengths": 3, "scores": 2} | (
        {"ends and starts": 1} if d.op != MULTI_HEAD else {}
    )
    form, ends = d.choices.pick("mask form", forms), d.rng().integers(total, size=batch) + 1
    starts = d.rng().integers(99_999, size=batch) % ends
    masks = {
        "keys": np.arange(total) < ends[:, None],
        "lengths": ends,
        "scores": (d.rng().random((batch, queries, total)) < 0.7) | (np.arange(total) == 0),
        "ends and starts": np.concatenate([ends, starts]),
    }
    d.fixed("mask", masks[form], _INT32)


def _bias(d: Draft, values: Scaled, batch: int, heads: int, queries: int, total: int) -> None:
    if d.given("attention_bias", 10 if d.op == MASKED else 30):
        pairs = (("samples", batch), ("heads", heads))
        lead = (1 if d.choices.flag(f"one bias for all {name}", 40) else n for name, n in pairs)
        values.tensor("attention_bias", (*lead, queries, total), 1)


@generator(
    ATTENTION,
    left_out=dict.fromkeys(("do_rotary", "rotary_embedding_dim"), "the text gives no angles")
    | dict.fromkeys(("past_present_share_buffer", "past_sequence_length"), _SHARED_BUFFER),
)
def attention(d: Draft) -> None:
    batch, heads, length, size = shape = _heads(d, 2**9)
    past = _more_keys(d, "past", shape) * (
        d.choices.pick("cache", {"none": 3, "past": 1}) == "past"
    )
    widths, values = [heads * size] * 3, Scaled(d)
    if not past and d.choices.flag("own v_head_size", 25):
        widths[2] = heads * d.length("v_head_size", 2 * size, empty_percent=0)
        d.set("qkv_hidden_sizes", widths)
    _settings(d, heads)
    d.option("unidirectional", {0: 2, 1: 1})
    terms = d.length(
        "input width", d.room_beside(max(sum(widths), batch * length)), empty_percent=0
    )
    values.tensor("x", (batch, length, terms), 1)
    values.tensor("weights", (terms, sum(widths)), 1 / math.sqrt(terms))
    if d.given("bias", 90):
        values.tensor("bias", (sum(widths),), 0.5)
    _mask(d, batch, length, past + length)
    values.tensor("past", (2, batch, heads, past, size), 1) if past else d.skip()
    _bias(d, values, batch, heads, length, past + length)
    d.output("y", 3)
    if past:
        d.output("present", 5, omittable=False)


@generator(
    QUANTIZED_ATTENTION,
    left_out={"do_rotary": "the text gives no angles", "past_present_share_buffer": _SHARED_BUFFER},
)
def quantized_attention(d: Draft) -> None:
    batch, heads, length, size = shape = _heads(d, 2**9)
    choose, width = d.choices, 3 * heads * size
    past = _more_keys(d, "past", shape) * (choose.pick("cache", {"none": 3, "past": 1}) == "past")
    real = DTYPES[choose.pick("scales dtype", {"float32": 15, "float16": 1})]
    dtype = DTYPES[choose.pick("weight dtype", {"uint8": 1, "int8": 1})]
    _settings(d, heads)
    d.option("unidirectional", {0: 2, 1: 1})
    terms = d.length("input width", d.room_beside(max(width, batch * length)), empty_percent=0)
    x, w = codes(d, "x", (batch, length, terms), d.dtype), codes(d, "w", (terms, width), dtype)
    values, each = Scaled(d), (width,) if choose.flag("per column", 40) else ()
    values.tensor("bias", (width,), 0.5, real)
    # The scales suit the zero points, which come after them.
    first = len(d.operands)
    _mask(d, batch, length, past + length)
    zeros = [
        zero_point(d, name, own, like.dtype) if d.given(name, 80) else np.zeros(())
        for name, own, like in (("x_zero_point", (), x), ("w_zero_point", each, w))
    ]
    one = np.ones(())
    about = max(typical_sum(terms, (x, one, zeros[0]), (w, one, zeros[1])), 1) ** -0.5
    scale(d, "x_scale", (), real, about)
    scale(d, "w_scale", each, real, about)
    d.operands[first:] = [*d.operands[-2:], *d.operands[first:-2]]
    if past:
        values.tensor("past", (2, batch, heads, past, size), 1, real)
    d.output("y", 3, real)
    if past or choose.flag("present", 20):
        d.output("present", 5, real, omittable=False)


_SELF_ATTENTION = ["past_key", "past_value", "past_sequence_length", "cache_indirection"]
_SELF_ATTENTION += ["present_key", "present_value", "no key", "no value"]


@generator(
    MASKED,
    left_out=dict.fromkeys(
        (*_SELF_ATTENTION, "past_present_share_buffer"), f"of self attention: {_SHARED_BUFFER}"
    ),
)
def masked_cross_attention(d: Draft) -> None:
    batch, heads, _, size = _heads(d)
    keys, values = _more_keys(d, "keys", (batch, heads, 1, size)), Scaled(d)
    _settings(d, heads)
    values.tensor("q", (batch, 1, heads * size), 1)
    for name in "kv":
        values.tensor(name, (batch, heads, keys, size), 1)
    if d.given("mask", 50):
        d.fixed("mask", np.arange(keys) <= d.rng().integers(keys, size=(batch, 1)), _INT32)
    _bias(d, values, batch, heads, 1, keys)
    d.operands += [None] * 3
    if d.given("beam_width", 15):
        d.fixed("beam_width", [1], _INT32)
    d.skip()
    if d.given("bias", 40):
        values.tensor("bias", (3 * heads * size,), 0.5)
    d.output("y", 3)
    if d.option("output_qk", {0: 2, 1: 1}):
        d.skip_output()
        d.skip_output()
        d.output("qk", 4, omittable=False)


@generator(
    MULTI_HEAD,
    left_out={"past_sequence_length": _SHARED_BUFFER, "cache_indirection": _SHARED_BUFFER}
    | {"qk": "the text does not say at which stage it is taken"}
    | dict.fromkeys(("no key", "no value"), "packed operands have no oracle"),
)
def multi_head_attention(d: Draft) -> None:
    batch, heads, length, size = shape = _heads(d)
    is_self, values = d.choices.flag("self attention", 65), Scaled(d)
    cache = d.choices.pick("cache", {"none": 3, "past": 2})
    keys = length if is_self else _more_keys(d, "keys", shape)
    past = _more_keys(d, "past", shape) if is_self and cache == "past" else 0
    is_cached, v_size = not is_self and cache == "past", size
    if cache == "none" and d.choices.flag("own v_head_size", 25):
        v_size = d.length("v_head_size", 2 * size, empty_percent=0)
    _settings(d, heads)
    if keys == length:
        d.option("unidirectional", {0: 2, 1: 1})
    values.tensor("q", (batch, length, heads * size), 1)
    for name, own in (("k", size), ("v", v_size)):
        values.tensor(
            name, (batch, heads, keys, own) if is_cached else (batch, keys, heads * own), 1
        )
    if is_cached:
        d.skip()
    elif d.given("bias", 40):
        values.tensor("bias", (heads * (2 * size + v_size),), 0.5)
    _mask(d, batch, length, past + keys)
    _bias(d, values, batch, heads, length, past + keys)
    for name in ("past_key", "past_value") if past else ():
        values.tensor(name, (batch, heads, past, size), 1)
    d.output("y", 3)
    if past or (cache == "none" and v_size == size and d.choices.flag("presents", 30)):
        for name in ("present_key", "present_value"):
            d.output(name, 4, omittable=False)


def _angles(d: Draft, positions: int, pairs: int) -> None:
    turns = np.arange(positions)[:, None] * 100.0 ** (-np.arange(pairs) / pairs) + 0.5
    d.fixed("cos", np.cos(turns), d.dtype)
    d.fixed("sin", np.sin(turns), d.dtype)


def _sections(d: Draft, pairs: int) -> None:
    d.option("mrope_layout", {0: 1, 1: 1})
    # Models give each stream about a third.
    likely = None if d.choices.sometimes(50) else (pairs // 3, (pairs + 1) // 3)
    height = d.choices.integer("pairs of the height", 0, pairs, likely)
    width = d.choices.integer("pairs of the width", 0, pairs - height, likely)
    d.set("mrope_section", [pairs - height - width, height, width])


_EXTRAS = ("k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens", "qk")
_QUANTIZED = ("k_quant_type", "v_quant_type", "kv_cache_bit_width")
_EXTRA_SETTINGS = (
    *_QUANTIZED,
    "sliding_window_cache",
    "qk_output",
    "qk_norm_epsilon",
    "q_norm_epsilon",
    "k_norm_epsilon",
)


@generator(GROUPED, left_out=dict.fromkeys((*_EXTRAS, *_EXTRA_SETTINGS), _UNREAD))
def group_query_attention(d: Draft) -> None:
    choose, values, (batch, heads, length, size) = d.choices, Scaled(d), _heads(d, 2**9)
    turns = d.option("do_rotary", {0: 3, 1: 2})
    unit = 16 if turns else 8  # onnxruntime takes no other sizes, and no model has them
    size = size * unit if size < 4 else size + -size % unit
    groups = math.gcd(heads, choose.integer("kv heads", 1, heads))
    has_past = choose.pick("cache", {"none": 2, "past": 3}) == "past"
    past = _more_keys(d, "past", (batch, heads, length, size)) * has_past
    if past and batch > 1:  # several tokens after a cache go only with one sample
        batch, length = (1, length) if choose.flag("a later prompt", 30) else (batch, 1)
    total = past + length
    _settings(d, heads)
    d.set("kv_num_heads", groups)
    d.number("softcap", 2, 30)
    d.option("smooth_softmax", {-1: 8, 1: 1, 0: 1})
    if d.option("causal", {1: 12, 0: 1}) and choose.flag("windowed", 30):
        d.set("local_window_size", choose.integer("window", 1, total + 1))
    if choose.flag("packed", 30):
        values.tensor("q", (batch, length, (heads + 2 * groups) * size), 1)
        d.operands += [None, None]
    else:
        for name, count in (("q", heads), ("k", groups), ("v", groups)):
            values.tensor(name, (batch, length, count * size), 1)
    room = choose.pick("room in the cache", {None: 3, 0: 1, 3: 1})
    for name in ("past_key", "past_value"):
        held = past if room is None else total + room
        values.tensor(name, (batch, groups, held, size), 1) if past or room else d.skip()
    counts = np.full(batch, total)
    if choose.flag("lengths differ", 35):
        counts[1:] = d.rng().integers(total, size=batch - 1) + 1
    d.fixed("seqlens_k", counts - 1, _INT32)
    d.fixed("total", [total] if choose.flag("total as a vector", 30) else total, _INT32)
    if turns:
        d.option("rotary_interleaved", {0: 1, 1: 1})
        is_partial = size > 16 and choose.flag("partial rotation", 25)
        _angles(d, total + 2, 8 if is_partial else size // 2)
    else:
        d.operands += [None, None]
    if turns and d.given("position_ids", 30):
        before = (counts - length) * bool(past) + choose.integer("first position", 0, 2)
        d.fixed("position_ids", before[:, None] + np.arange(length), np.int64)
    elif not turns:
        d.skip()
    _bias(d, values, batch, heads, length, total)
    if d.given("head_sink", 15):
        values.tensor("head_sink", (heads,), 1)
    d.output("y", 3)
    for name in ("present_key", "present_value"):
        d.output(name, 4, omittable=False)


@generator(
    ROTARY,
    MULTIMODAL,
    left_out=dict.fromkeys(("is_packed_batching", "scale"), "the text says too little"),
)
def rotary_embedding(d: Draft) -> None:
    (batch, heads, length, pairs), choose = _heads(d, 2**13), d.choices
    size, is_packed = 2 * pairs, choose.flag("heads packed", 60)
    d.option("interleaved", {0: 1, 1: 1})
    if pairs > 1 and choose.flag("partial rotation", 30):
        pairs = choose.integer("pairs", 1, pairs - 1)
        d.set("rotary_embedding_dim", 2 * pairs)
    percent = 85 if d.op == MULTIMODAL else 40
    if "rotary_embedding_dim" in d.attributes or choose.flag("num_heads given", percent):
        d.set("num_heads", heads)
    d.tensor("x", (batch, length, heads * size) if is_packed else (batch, heads, length, size))
    spare = choose.integer("spare positions", 0, 9)
    if d.op == MULTIMODAL:
        _sections(d, pairs)
        streams = 1 if choose.flag("only text", 15) else 3
        places = d.rng().integers(length + spare, size=(streams, batch, length))
        d.fixed("position_ids", places.repeat(3 // streams, 0), np.int64)
    elif choose.flag("only the first position", 35):
        d.fixed("position_ids", [spare], np.int64)
    else:
        d.fixed("position_ids", d.rng().integers(length + spare, size=(batch, length)), np.int64)
    _angles(d, length + spare, pairs)
    d.output("y", 3 if is_packed else 4)


generator(LINEAR, left_out={"state_window": _UNREAD})(standard.linear_attention)
