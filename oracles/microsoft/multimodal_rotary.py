"""MRotaryEmbedding: each pair of a head turns by a token's time, its row or its column."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.expectation import OneOf
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, require, traits
from opdiff.oracles.microsoft.attending import size_traits
from opdiff.oracles.microsoft.fused import HALVES, INT64, named, refuse_unread, require_shape
from opdiff.oracles.onnx.sequence_models.attention import TOO_GENERAL, split_heads
from opdiff.oracles.onnx.sequence_models.rotary import rotary_embedding
from opdiff.traits import Fact, Facts, about, holding, more

(MULTIMODAL,) = named("MRotaryEmbedding")

declare(
    MULTIMODAL,
    inputs={"input": HALVES, "position_ids": INT64, "cos_cache": HALVES, "sin_cache": HALVES},
    outputs={"output": HALVES},
    attributes=dict.fromkeys(("num_heads", "rotary_embedding_dim", "interleaved"), 0)
    | {"mrope_section": list[int], "mrope_layout": 0, "is_packed_batching": 0, "scale": 1.0},
    required=["mrope_section"],
)


def _streams(sections: list[int], layout: int) -> Array:
    """Which of a token's three positions each pair takes."""
    if not layout:
        return np.repeat(np.arange(3), sections)
    turn, stream = np.divmod(np.arange(sum(sections)), 3)
    return np.where(turn < np.take(sections, stream), stream, 0)


@oracle(MULTIMODAL, newest=1)
def multimodal_rotary(
    ctx: Context, x: Array, positions: Array, cos: Array, sin: Array, **given: Any
) -> OneOf:
    is_packed, is_scaled = bool(given.pop("is_packed_batching")), given.pop("scale") != 1
    refuse_unread(ctx, is_packed_batching=is_packed, scale=is_scaled)
    sections, layout = given.pop("mrope_section"), given.pop("mrope_layout")
    require(x.ndim in (3, 4) and cos.ndim == 2 and cos.size, "an operand has a wrong rank")
    require(cos.shape == sin.shape, "the caches must have one shape")
    require(given["num_heads"] or not given["rotary_embedding_dim"], "needs num_heads")
    require(layout in (0, 1), "mrope_layout must be 0 or 1")
    require_shape("position_ids", positions, (3, len(x), x.shape[-2]))
    require(((positions >= 0) & (positions < len(cos))).all(), "a position is not cached")
    given["num_heads"] = given["num_heads"] or x.shape[-1] // (2 * cos.shape[1])
    size = split_heads(x, given["num_heads"]).shape[3]
    pairs = (given["rotary_embedding_dim"] or size) // 2
    require(pairs <= cos.shape[1] and cos.shape[1] in (pairs, size // 2), "the caches do not fit")
    fits = len(sections) == 3 and min(sections) >= 0 and sum(sections) == pairs
    require(fits, "the three sections must add up to the pairs that turn")
    cells = np.moveaxis(positions[_streams(sections, layout)], 0, 2), np.arange(pairs)
    return rotary_embedding(ctx, x, cos[cells], sin[cells], **given)


@traits(MULTIMODAL, replaces=[TOO_GENERAL, more("num_heads"), about("mrope_section")])
def multimodal_traits(
    step: Step, x: Array, positions: Array, cos: Array, *_: Any, **given: Any
) -> Iterator[Fact]:
    time, *sides = sections = given["mrope_section"]
    yield from size_traits(batch=len(x), tokens=x.shape[-2], pairs=sum(sections))
    facts: Facts = {
        "streams differ": (positions != positions[0]).any(),
        "an empty section": 0 in sections,
        "a section is longer than time's": max(sides) > time,
        "fewer positions than tokens": len(cos) < x.shape[-2],
    }
    yield from holding(facts)
