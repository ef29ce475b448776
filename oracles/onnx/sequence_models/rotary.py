"""Rotary position embedding."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.expectation import OneOf
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import Approx, working_precision
from opdiff.oracles.onnx.sequence_models.attention import TOO_GENERAL, merge_heads, split_heads
from opdiff.traits import Fact, about, count_traits, more


@oracle("RotaryEmbedding", newest=23)
def rotary_embedding(
    ctx: Context,
    x: Array,
    cos_cache: Array,
    sin_cache: Array,
    position_ids: Array | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int | None = None,
) -> OneOf:
    heads = split_heads(x, num_heads)
    batch, _, length, size = heads.shape
    half, odd = divmod(rotary_embedding_dim or size, 2)
    require(not odd and 0 <= 2 * half <= size, "the rotated part must be even and fit in a head")
    require(cos_cache.shape == sin_cache.shape, "the caches must have one shape")
    if position_ids is not None:
        require(cos_cache.ndim == 2, "with position_ids the caches must have rank 2")
        rows = len(cos_cache)
        require(((-rows <= position_ids) & (position_ids < rows)).all(), "a position is not cached")
        cos_cache, sin_cache = cos_cache[position_ids], sin_cache[position_ids]
    require(cos_cache.shape == (batch, length, half), f"each token needs {half} cosines and sines")

    data = Approx.of(heads, working_precision(ctx.profile, x.dtype))
    turned = rotated(data, cos_cache, sin_cache, interleaved)
    y = (turned.moved(merge_heads) if x.ndim == 3 else turned).stored(x.dtype)
    # Ruling negative-position: only the indexing of the sample code gives it a meaning.
    return OneOf([y], may_refuse=position_ids is not None and bool((position_ids < 0).any()))


def rotated(heads: Approx, cosines: Array, sines: Array, interleaved: int) -> Approx:
    """Of [batch, heads, tokens, size], by the angles of each sample's tokens."""
    half = cosines.shape[-1]
    first = np.s_[..., 0 : 2 * half : 2] if interleaved else np.s_[..., :half]
    second = np.s_[..., 1 : 2 * half : 2] if interleaved else np.s_[..., half : 2 * half]
    cos, sin = (Approx.of(each[:, None], heads.precision) for each in (cosines, sines))

    def times(factor: Approx, part: Any) -> Approx:
        return (factor * heads[part]).rounded_to(sines.dtype)  # as in the function body

    def put_back(whole: Array, real: Array, imaginary: Array) -> Array:
        whole = whole.astype(np.float64)
        whole[first], whole[second] = real, imaginary
        return whole

    real, imaginary = times(cos, first) - times(sin, second), times(sin, first) + times(cos, second)
    return Approx.joined(put_back, heads, real, imaginary)


@traits(
    "RotaryEmbedding",
    replaces=[TOO_GENERAL, more("num_heads")],
    implies=[("partial rotation", about("rotary_embedding_dim"))],
)
def rotary_embedding_traits(
    step: Step, x: Array, cos_cache: Array, *_: Array, **attributes: Any
) -> Iterator[Fact]:
    batch, heads, length, size = split_heads(x, attributes.get("num_heads")).shape
    pairs = cos_cache.shape[-1]
    for name, count in {"batch": batch, "heads": heads, "tokens": length, "pairs": pairs}.items():
        yield from count_traits(name, count) if count != 1 else []
    if 2 * pairs < size:
        yield "partial rotation"
    if cos_cache.ndim == 2 and len(cos_cache) < length:
        yield "fewer positions than tokens"
