"""Normalizations, with the sums and look-ups that come before them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.dtypes import DTYPES, dtype_of
from opdiff.core.expectation import Expectation, Unspecified, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, presume, require, traits
from opdiff.oracles.bounds import Approx, precision_of
from opdiff.oracles.elementary import sigmoid
from opdiff.oracles.microsoft.fused import (
    FLOAT32,
    FLOATS,
    HALVES,
    INT32,
    broadcasts,
    finished,
    named,
    operand,
    padded,
)
from opdiff.oracles.onnx.moving.arguments import one_axis
from opdiff.oracles.onnx.normalization.standardization import (
    ROWS,
    average,
    moments_of,
    normalized_by,
    rms_normalized,
    row_traits,
    stash_precision,
)
from opdiff.traits import Fact, Trait

SIMPLIFIED = "SimplifiedLayerNormalization"  # which onnxruntime adds to ONNX's own domain
SKIP, SKIP_SIMPLIFIED, EMBED, GATED = named(
    "SkipLayerNormalization", f"Skip{SIMPLIFIED}", "EmbedLayerNormalization", "GatedRMSNorm"
)
_STATISTICS = {"mean?": FLOAT32, "inv_std_var?": FLOAT32}
_SKIPPED = dict.fromkeys(("input", "skip", "gamma"), HALVES)

declare(
    SIMPLIFIED,
    inputs={"X": FLOATS, "scale": FLOATS[::-1]},
    outputs={"Y": FLOATS[::-1], "inv_std_var?": ("float32", "float64")},
    attributes={"axis": -1, "epsilon": 1e-5, "stash_type": 1},
)
for _op, _more in ((SKIP, ("beta?", "bias?")), (SKIP_SIMPLIFIED, ("bias?",))):
    declare(
        _op,
        inputs=_SKIPPED | dict.fromkeys(_more, HALVES),
        outputs={"output": HALVES, **_STATISTICS, "input_skip_bias_sum?": HALVES},
        attributes={"epsilon": 1e-12},
    )
declare(
    EMBED,
    inputs={
        **dict.fromkeys(("input_ids", "segment_ids?"), INT32),
        **dict.fromkeys(("word_embedding", "position_embedding", "segment_embedding?"), HALVES[:2]),
        **dict.fromkeys(("gamma", "beta"), HALVES[:2]),
        **dict.fromkeys(("mask?", "position_ids?"), INT32),
    },
    outputs={"output": HALVES[:2], "mask_index?": INT32, "embedding_sum?": HALVES[:2]},
    attributes={"epsilon": 1e-12, "mask_index_type": int},
)
declare(
    GATED,
    inputs=dict.fromkeys(("X", "scale", "gate"), HALVES),
    outputs={"Y": HALVES},
    attributes={"activation": "silu", "epsilon": 1e-5},
)


@oracle(SIMPLIFIED, newest=1)
def simplified(
    ctx: Context, x: Array, scale: Array, *, axis: int, epsilon: float, stash_type: int
) -> tuple[Within, Within]:
    first, stash = one_axis(axis, x.ndim), dtype_of(stash_type)
    require(broadcasts(scale, x), "the scale does not fit the normalized axes")
    presume(scale.shape == x.shape[first:], "the scale is broadcast")
    data = Approx.of(x, stash_precision(ctx, stash_type))
    y, root = rms_normalized(data, scale, tuple(range(first, x.ndim)), epsilon)
    return y, (data.constant(1) / root).stored(stash)


def _sum(ctx: Context, *terms: Array) -> Approx:
    """In any order, each partial sum in the terms' own type."""
    stacked = operand(ctx, np.stack(np.broadcast_arrays(*terms)))
    total = stacked.sum(lambda array: array.sum(0), len(terms))
    coarse = precision_of(terms[0].dtype)
    if coarse.unit <= total.precision.unit:
        return total
    reach = stacked.size.sum(0)
    error = total.error + (len(terms) - 1) * reach * coarse.unit
    return Approx(total.value, error, total.precision, total.overflow | (reach > coarse.largest))


def _check_vectors(x: Array, *vectors: Array | None) -> None:
    fits = all(vector is None or vector.shape == x.shape[-1:] for vector in vectors)
    require(fits, "gamma, beta and the bias must have the length of the last axis")


@oracle(SKIP, SKIP_SIMPLIFIED, newest=1)
def skip_normalization(
    ctx: Context, x: Array, skip: Array, gamma: Array, *rest: Any, epsilon: float
) -> tuple[Expectation, ...]:
    beta, bias = padded(rest, 2) if ctx.op == SKIP else (None, padded(rest, 1)[-1])
    require(x.ndim in (2, 3), "the input must have rank 2 or 3")
    require(
        skip.shape in (x.shape, x.shape[-2:], (1, *x.shape[-2:])), "skip does not fit the input"
    )
    require(skip.ndim <= x.ndim, "skip has more axes than the input")
    _check_vectors(x, gamma, beta, bias)
    total, axes = _sum(ctx, *(t for t in (x, skip, bias) if t is not None)), (x.ndim - 1,)
    single, one = DTYPES["float32"], total.constant(1)
    if ctx.op == SKIP_SIMPLIFIED:
        y, root = rms_normalized(total, gamma, axes, epsilon)
        return (
            y,
            Unspecified("it takes no mean"),
            (one / root).stored(single),
            total.stored(x.dtype),
        )
    moments = moments_of(total, axes)
    y = normalized_by(moments, gamma, np.zeros_like(gamma) if beta is None else beta, epsilon, x)
    inverse, *one_pass = (one / deviation for deviation in moments.deviations(epsilon))
    mean = moments.mean.unknown_where(np.isinf(moments.mean.value))  # ruling infinite-mean
    inverses = inverse.stored(single, unstable=tuple(one_pass))
    return y, mean.stored(single), inverses, total.stored(x.dtype)


def _rows(table: Array, ids: Array, words: Array) -> Array:
    require(table.ndim == 2 and table.shape[1] == words.shape[-1], "the tables differ in width")
    require(((ids >= 0) & (ids < len(table))).all(), "an id is out of range")
    return np.asarray(table[ids])


@oracle(EMBED, newest=1)
def embed_normalization(
    ctx: Context, *inputs: Any, epsilon: float, mask_index_type: int = 1
) -> tuple[Expectation, ...]:
    ids, segment_ids, words, positions, segments, gamma, beta, mask, places = padded(inputs, 9)
    require(ids.ndim == 2, "input_ids must have a batch and a sequence")
    require(all(x is None or x.shape == ids.shape for x in (segment_ids, mask)), "the ids differ")
    require((segment_ids is None) == (segments is None), "segment_ids go with their table")
    places = np.arange(ids.shape[1])[None] if places is None else places
    require(places.shape in (ids.shape, (1, ids.shape[1])), "position_ids does not fit")
    _check_vectors(words, gamma, beta)
    lookups = (words, ids), (positions, places), (segments, segment_ids)
    terms = [_rows(table, chosen, words) for table, chosen in lookups if table is not None]
    total = _sum(ctx, *terms)
    y = normalized_by(moments_of(total, (2,)), gamma, beta, epsilon, terms[0])
    index: Expectation = Unspecified("there is no mask, or its ones are not all in front")
    if mask is not None and np.isin(mask, (0, 1)).all() and (np.diff(mask) <= 0).all():
        index = mask.sum(1, dtype=np.int32)
    return y, index, total.stored(words.dtype)  # ruling embedding-sum


@oracle(GATED, newest=1)
def gated_rms_norm(
    ctx: Context, x: Array, scale: Array, gate: Array, *, activation: str, epsilon: float
) -> Within:
    require(activation in ("silu", "swish", "sigmoid"), f"there is no activation {activation}")
    require(x.ndim and gate.shape == x.shape, "the gate must have the input's shape")
    presume(scale.ndim, "the scale is broadcast")
    is_vector = scale.ndim == 1 and scale.size
    require(is_vector and x.shape[-1] % scale.size == 0, "the scale does not fit")
    data, z = (operand(ctx, each.reshape(-1, scale.size)) for each in (x, gate))
    root = (average(data * data, (1,)) + Approx.attribute(epsilon, data.precision)).sqrt()
    opening = sigmoid(z) if activation == "sigmoid" else z * sigmoid(z)
    y = data / root * operand(ctx, scale) * opening.unknown_where(np.isinf(z.value))
    return finished(y.moved(lambda array: array.reshape(x.shape)), x.dtype)


@traits(SIMPLIFIED, SKIP, SKIP_SIMPLIFIED, GATED, **ROWS)
def normalization_traits(
    step: Step, x: Array, other: Array, *_: Any, **given: Any
) -> Iterator[Fact]:
    if step.op in (SKIP, SKIP_SIMPLIFIED):
        yield from [Trait("skip", "broadcast")] if other.shape != x.shape else []
        x = x.astype(np.float64) + other.astype(np.float64)
    axes = tuple(range(given.get("axis", -1) % x.ndim, x.ndim))
    yield from row_traits(x, axes, centred=step.op == SKIP)


@traits(EMBED, **ROWS)
def embedding_traits(step: Step, ids: Array, _: Any, words: Array, *rest: Any, **given: Any) -> Any:
    return row_traits(words[ids], (2,))
