"""Scaled dot-product attention."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff.core.dtypes import DType, dtype_of, is_float, is_integer
from opdiff.core.expectation import Expectation, OneOf, Unspecified, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import ANY_ZERO, Approx, Precision, exactly, working_precision
from opdiff.oracles.elementary import softmax, tanh
from opdiff.traits import (
    Fact,
    Facts,
    Pattern,
    Trait,
    about,
    count_traits,
    having,
    holding,
    more,
    several,
    that,
)

# Traits that nearly all scaled values have, and those that these operators' own say better.
TOO_GENERAL: Pattern = [
    having("negatives", "zero", "fractions", "magnitude<0.01"),
    that("<", "rank"),
    more("rank"),
    about("size"),
    "several long axes",
    that("omitted"),
]
_NO_WEIGHT = 1000  # a score this far below the best has a power of 0 in any type


def split_heads(x: Array, heads: int | None) -> Array:
    """(batch, sequence, heads * size) as (batch, heads, sequence, size)."""
    if x.ndim == 4:
        return x
    require(x.ndim == 3, "an operand must have rank 3 or 4")
    require(heads and heads > 0 and x.shape[2] % heads == 0, "the heads must divide the last axis")
    assert heads
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def merge_heads(x: Array) -> Array:
    batch, heads, length, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, length, heads * size)


@oracle("Attention", newest=25)
def attention(
    ctx: Context,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    nonpad: Array | None = None,
    *,
    qk_matmul_output_mode: int,
    softcap: float,
    scale: float | None = None,
    softmax_precision: int | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    **window: int,
) -> tuple[Expectation, ...]:
    require(q.ndim == k.ndim == v.ndim, "Q, K and V must have one rank")
    require(0 <= qk_matmul_output_mode <= 3, "qk_matmul_output_mode must be from 0 to 3")
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    require(past_key is None or nonpad is None, "nonpad_kv_seqlen does not go with a past")
    packed, dtype, q = q.ndim == 3, q.dtype, split_heads(q, q_num_heads)
    keys = _cached(past_key, split_heads(k, kv_num_heads))
    values = _cached(past_value, split_heads(v, kv_num_heads))
    batch, heads, total, size = keys.shape
    require(values.shape[:3] == keys.shape[:3], "K and V may differ only in head size")
    require(q.shape[::3] == (batch, size), "Q and K must agree in batch and head size")
    require(heads and q.shape[1] % heads == 0, "the heads of K must divide those of Q")
    softmax_dtype = dtype_of(softmax_precision) if softmax_precision else dtype
    require(is_float(softmax_dtype), "softmax_precision must name a float type")

    shape = (*q.shape[:3], total)
    seen = _visible(shape, 0 if past_key is None else past_key.shape[2], nonpad, **window)
    masks = _masks(mask, shape, may_be_short=ctx.version >= 24)
    if mask is not None and is_integer(mask.dtype) and (not seen.all() or np.isinf(masks[0]).any()):
        # Ruling integer-mask.
        undefined = Unspecified("the function body casts -inf to the mask's integer type")
        return undefined, keys, values, undefined

    precision = working_precision(ctx.profile, dtype, v.dtype, softmax_dtype)
    k, v = (np.repeat(x, q.shape[1] // heads, axis=1) for x in (keys, values))
    scores = _scores(q, k, scale, precision)
    capped = _capped(scores, softcap, dtype) if softcap else scores

    def reading(added: Array) -> tuple[Within, Within]:
        bias = Approx.of(np.where(seen, added, added - np.inf), precision).rounded_to(dtype)
        # Ruling masked-keys: adding -inf to NaN or +inf gives NaN, but the key may be skipped.
        spoilt = (~seen | (added == -np.inf)) & ~(capped.value + bias.value < np.inf)
        biased = (capped + bias).rounded_to(dtype).unknown_where(spoilt)
        weights = _weights(biased.rounded_to(softmax_dtype), bias.value, capped.overflow)
        weights = weights.rounded_to(softmax_dtype).rounded_to(dtype).rounded_to(v.dtype)
        y = (weights @ Approx.of(v, precision)).rounded_to(v.dtype)
        stage = (scores, capped, biased, weights)[qk_matmul_output_mode]
        # A score that overflows may only shift the weights.
        most = 2 * np.abs(v.astype(np.float64)).max(initial=0)
        ends = (None, softcap or None, softcap and np.inf, 1)[qk_matmul_output_mode]
        return stored(y.moved(merge_heads) if packed else y, most), stored(stage, ends)

    def stored(result: Approx, spoilt: float | None) -> Within:
        within = result.stored(dtype, spoilt=spoilt)
        # Ruling negative-scale: its root is NaN, though the product is plain.
        negative = scale is not None and scale < 0
        return replace(within, also=[np.full_like(within.value, np.nan)]) if negative else within

    # Rulings half-a-cache and value-type.
    present = (*ctx.wanted, False, False)[1:3]
    doubtful = present != (past_key is not None,) * 2 or v.dtype != dtype
    ys, stages = zip(*map(reading, masks), strict=True)
    outputs = ys, [exactly(keys)], [exactly(values)], stages
    return tuple(OneOf(readings, may_refuse=doubtful) for readings in outputs)


def _cached(past: Array | None, new: Array) -> Array:
    if past is None:
        return new
    fits = past.ndim == 4 and (*past.shape[:2], past.shape[3]) == (*new.shape[:2], new.shape[3])
    require(fits, "a past may differ from its K or V only in length")
    return np.concatenate([past, new], axis=2)


def _visible(
    shape: tuple[int, ...],
    past: int,
    nonpad: Array | None,
    is_causal: int,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> Array:
    """Which keys each query sees, by their positions alone."""
    batch, _, queries, total = shape
    key, seen = np.arange(total), np.ones(shape, bool)
    position = np.arange(queries)[:, None] + past
    if nonpad is not None:
        require(nonpad.shape == (batch,), "nonpad_kv_seqlen must have one length for each sample")
        require(((nonpad >= 0) & (nonpad <= total)).all(), "nonpad_kv_seqlen is out of range")
        lengths = nonpad.reshape(batch, 1, 1, 1)
        seen &= key < lengths
        position = position + lengths - queries
    require(min(left_window_size, right_window_size) >= -1, "a window size must be -1 or more")
    if is_causal:
        seen &= key <= position
    if left_window_size >= 0:
        seen &= position - key <= left_window_size
    if right_window_size >= 0:
        seen &= key - position <= right_window_size
    return seen


def _masks(mask: Array | None, shape: tuple[int, ...], *, may_be_short: bool) -> list[Array]:
    """What the mask adds to the scores, under each reading."""
    if mask is None:
        return [np.zeros(shape)]
    added = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype(np.float64)
    readings = [added]
    if may_be_short and mask.ndim and (missing := shape[3] - mask.shape[-1]) > 0:
        padded = np.concatenate([added, np.full((*mask.shape[:-1], missing), -np.inf)], axis=-1)
        # Ruling mask-of-one: a last axis of 1 is both "broadcastable" and "shorter".
        readings = [padded, added] if mask.shape[-1] == 1 else [padded]
    pairs = zip(readings[0].shape[::-1], shape[::-1], strict=False)
    fits = mask.ndim <= 4 and all(length in (1, full) for length, full in pairs)
    require(fits, f"attn_mask must broadcast to {list(shape)}")
    return [np.broadcast_to(reading, shape) for reading in readings]


def _scores(q: Array, k: Array, scale: float | None, precision: Precision) -> Approx:
    """Rounded to the operands' type after each step, as in the function body."""
    factor = 1 / np.sqrt(q.shape[3]) if scale is None else scale
    root = Approx.attribute(abs(factor), precision).sqrt()
    root = root.rounded_to(np.dtype(np.float32)).rounded_to(q.dtype)
    left, right = Approx.of(q, precision), Approx.of(k.swapaxes(2, 3), precision)
    scores = (left * root).rounded_to(q.dtype) @ (right * root).rounded_to(q.dtype)
    # Most kernels scale the product instead, which may overflow first.
    scores.overflow = scores.overflow | (left.size @ right.size > precision.largest)
    scores = scores.rounded_to(q.dtype).unknown_where(np.isinf(factor))
    return -scores if factor < 0 else scores


def _capped(scores: Approx, softcap: float, dtype: DType) -> Approx:
    cap = scores.constant(softcap).rounded_to(dtype)
    return (tanh((scores / cap).rounded_to(dtype)).rounded_to(dtype) * cap).rounded_to(dtype)


def _weights(scores: Approx, bias: Array, overflow_before: Any) -> Approx:
    best = np.max(scores.value, axis=3, keepdims=True, initial=-np.inf)
    # Masks often hold the lowest number, and it is no matter if adding that overflows to -inf.
    overflow = scores.overflow & ~(scores.value + scores.error < best - _NO_WEIGHT)
    scores = Approx(scores.value, scores.error, scores.precision)
    scores.overflow = overflow | overflow_before
    # Ruling masked-keys: a runtime may take a row of -inf for a masked one, and the function
    # body finds masked rows with a maximum of the bias, which may pass over NaN.
    doubtful = (best == -np.inf) | ~(bias > -np.inf).any(axis=3, keepdims=True)
    weights = softmax(scores, 3).unknown_where(doubtful)
    masked = (bias == -np.inf).all(axis=3, keepdims=True)
    return Approx(np.zeros(bias.shape), ANY_ZERO, scores.precision).where(masked, weights)


@traits(
    "Attention",
    replaces=[
        TOO_GENERAL,
        about("q_num_heads", "kv_num_heads"),
        Trait("past_value", "given"),
        Trait("present_value", "wanted"),
        that("=", "softcap"),
    ],
    enabling=several("keys"),
    implies=[("no new keys", [that("empty", "K", "V"), "more queries than new keys"])],
    edge=["no new keys", "half a cache", "mask shorter than keys", "mask broadcast over keys"],
)
def attention_traits(
    step: Step,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    nonpad: Array | None = None,
    **attributes: Any,
) -> Iterator[Fact]:
    batch, heads, queries, size = split_heads(q, attributes.get("q_num_heads")).shape
    _, kv_heads, new, v_size = split_heads(v, attributes.get("kv_num_heads")).shape
    past = 0 if past_key is None else past_key.shape[2]
    shape = (batch, heads, queries, past + new)
    names = "batch", "heads", "queries", "keys", "head_size", "v_head_size"
    for name, count in zip(names, (*shape, size, v_size), strict=True):
        yield from count_traits(name, count) if count != 1 else []
    window = {name: n for name, n in attributes.items() if "causal" in name or "window" in name}
    seen = _visible(shape, past, nonpad, **window)
    seen &= _masks(mask, shape, may_be_short=step.schema.version >= 24)[0] != -np.inf
    facts: Facts = {
        "grouped heads": heads > kv_heads,
        Trait("kv heads", ">", 1): kv_heads > 1,
        "head sizes differ": size != v_size,
        "no new keys": not new,
        "fewer queries than new keys": queries < new,
        "more queries than new keys": queries > new,
        Trait("softcap", ">", 0): attributes["softcap"] > 0,
        "masked key": not seen.all(),
        "fully masked row": not seen.any(axis=3).all(),
        "padded keys": nonpad is not None and (nonpad < new).any(),
        "half a cache": any(step.node.output[1:3]) != (past_key is not None),
    }
    if mask is not None:
        lengths = (1, 1, 1, 1, *mask.shape)[-4:]
        facts |= {
            Trait("mask rank", "=", mask.ndim): mask.ndim != 2,
            Trait("mask rank", "<", 2): mask.ndim < 2,
            "mask shorter than keys": lengths[3] < shape[3],
            "mask differs by sample or head": math.prod(lengths[:2]) > 1,
        }
        for name, length, full in zip(names, lengths, shape, strict=False):
            facts[f"mask broadcast over {name}"] = length == 1 != full
    yield from holding(facts)
