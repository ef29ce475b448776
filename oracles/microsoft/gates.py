"""Gates, and the mixes of several residual streams."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from opdiff.core.dtypes import DTYPES
from opdiff.core.expectation import Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, require, traits
from opdiff.oracles.bounds import Approx, working_precision
from opdiff.oracles.elementary import elementary, sigmoid, softplus
from opdiff.oracles.microsoft.attending import size_traits
from opdiff.oracles.microsoft.fused import (
    FLOAT32,
    HALVES,
    finished,
    named,
    operand,
    refuse_unread,
    require_shape,
)
from opdiff.oracles.onnx.normalization.standardization import average
from opdiff.traits import Fact, more

GATED_ADD, SILU, DECAY, ENGRAM = named(
    "GatedAdd", "ScaledSiLU", "LinearAttentionGate", "EngramGate"
)
BRANCH_NORM, PRE_MIX, POST_MIX = named(
    "BranchwiseRMSNorm", "HyperConnectionPreMix", "HyperConnectionPostMix"
)
_OTHERS = HALVES[::-1]  # for an operand that need not have the data's type
_LEAST_DOT = 1e-6

declare(
    GATED_ADD,
    inputs=dict.fromkeys(("X", "Y", "gate", "gate_weight?"), HALVES),
    outputs={"output": HALVES},
)
declare(
    SILU, inputs={"X": HALVES, "scale?": _OTHERS}, outputs={"Y": HALVES}, attributes={"alpha": 1.0}
)
declare(
    DECAY,
    inputs={"a": HALVES, "dt_bias": FLOAT32, "decay_scale": FLOAT32, "b?": HALVES},
    outputs={"decay": HALVES, "beta?": HALVES},
)
declare(
    ENGRAM,
    inputs=dict.fromkeys(("key", "query", "value", "key_norm_scale", "query_norm_scale"), HALVES)
    | {"conv_norm_scale?": HALVES},
    outputs={"output": HALVES, "gated_value_normed?": HALVES},
    attributes={"epsilon": 1e-5},
)
declare(
    BRANCH_NORM,
    inputs={"X": HALVES, "scale?": _OTHERS},
    outputs={"Y": HALVES},
    attributes={"num_branches": 0, "epsilon": 1e-5},
)
declare(
    PRE_MIX,
    inputs={"streams": HALVES, "pre_mix": _OTHERS},
    outputs={"output": HALVES},
    attributes={"num_branches": 0, "reduction_scale": 1.0},
)
declare(
    POST_MIX,
    inputs={"streams": HALVES, "block_output": HALVES, "post_mix": _OTHERS, "stream_mix?": _OTHERS},
    outputs={"output": HALVES},
    attributes={"num_branches": 0},
)


def single(ctx: Context, x: Array) -> Approx:
    """For an operand that the text widens to float32."""
    return Approx.of(x, working_precision(ctx.profile, DTYPES["float32"]))


@oracle(GATED_ADD, newest=1)
def gated_add(ctx: Context, x: Array, y: Array, gate: Array, weight: Any = None) -> Within:
    refuse_unread(ctx, gate_weight=weight)
    require(x.ndim, "X needs an axis")
    require_shape("Y", y, x.shape)
    require_shape("gate", gate, (*x.shape[:-1], 1))
    product = operand(ctx, y) * operand(ctx, gate)
    if x.itemsize == 2:  # the text demands this rounding, and so its overflow too
        product = operand(ctx, product.value.astype(x.dtype))
    return finished(operand(ctx, x) + product, x.dtype)


@oracle(SILU, newest=1)
def scaled_silu(ctx: Context, x: Array, scale: Array | None = None, *, alpha: float) -> Within:
    require(scale is None or scale.size == 1, "scale must be a scalar")
    factor = single(ctx, np.array(alpha, np.float32) if scale is None else scale.reshape(()))
    z = (single(ctx, x) * factor).rounded_to(x.dtype)
    y = z * sigmoid(z).rounded_to(x.dtype)
    return finished(y.unknown_where(np.isneginf(z.value)), x.dtype)  # ruling limit-at-infinity


@oracle(DECAY, newest=1)
def decay(ctx: Context, a: Array, bias: Array, scale: Array, b: Any = None) -> tuple[Any, ...]:
    require(a.ndim, "a needs an axis of heads")
    require_shape("dt_bias", bias, a.shape[-1:])
    require_shape("decay_scale", scale, a.shape[-1:])
    require_shape("b", b, a.shape)
    require(b is not None or not any(ctx.wanted[1:]), "beta needs b")
    y = single(ctx, scale) * softplus(single(ctx, a) + single(ctx, bias))
    return finished(y, a.dtype), None if b is None else sigmoid(single(ctx, b)).stored(a.dtype)


def _normalized(x: Approx, scale: Approx | None, epsilon: float) -> Approx:
    mean = average(x * x, (len(x.shape) - 1,))
    y = x / (mean + Approx.attribute(epsilon, x.precision)).sqrt()
    return y * scale if scale else y


@oracle(ENGRAM, newest=1)
def engram(
    ctx: Context, key: Array, query: Array, value: Array, *scales: Any, epsilon: float
) -> Any:
    require(key.ndim == 4 and key.shape[3], "key must have rank 4, and a hidden size")
    require_shape("query", query, key.shape)
    require_shape("value", value, (*key.shape[:2], key.shape[3]))
    for scale in scales:
        require_shape("a scale", scale, key.shape[2:])
    gains = [operand(ctx, scale) for scale in scales if scale is not None]
    require(len(gains) == 3 or not any(ctx.wanted[1:]), "gated_value_normed needs its scale")
    k, q = (
        _normalized(operand(ctx, x), gain, epsilon).rounded_to(key.dtype)
        for x, gain in zip((key, query), gains, strict=False)
    )
    size = key.shape[3]
    dot = (k * q).sum(lambda terms: terms.sum(3, keepdims=True), size) / k.constant(size).sqrt()
    # The four factors may be multiplied before the norms divide them (ruling fused-overflow).
    factors = (np.abs(x.astype(np.float64)).clip(1) for x in (key, query, *scales[:2]))
    reach = reduce(np.multiply, factors).sum(3, keepdims=True)
    may_overflow = reach > k.precision.largest
    # A product that underflows then is lost, with all that would have made it larger.
    squares = (np.mean(x.astype(np.float64) ** 2, 3, keepdims=True) for x in (key, query))
    norms = reduce(np.multiply, (np.sqrt(mean + epsilon).clip(max=1) for mean in squares))
    lost = 3 * k.precision.underflow * reach / norms
    dot = Approx(dot.value, dot.error + lost, dot.precision, dot.overflow)
    root = elementary(dot, lambda t: np.sign(t) * np.sqrt(np.maximum(np.abs(t), _LEAST_DOT)))
    y = sigmoid(root).rounded_to(key.dtype) * operand(ctx, value[:, :, None])
    y = y.unknown_where(may_overflow)
    if len(gains) < 3:
        return finished(y, key.dtype), None
    normed = _normalized(y.rounded_to(key.dtype), gains[2], epsilon)
    return finished(y, key.dtype), finished(normed, key.dtype)


def _streams(x: Array, branches: int) -> Array:
    """As [..., branches, width], which they may be already."""
    require(branches >= 0 and x.ndim >= 1 + (not branches), "the streams need branches and a width")
    require(not branches or x.shape[-1] % branches == 0, "the branches must divide the last axis")
    grouped = x.reshape(*x.shape[:-1], branches, x.shape[-1] // branches) if branches else x
    require(all(grouped.shape[-2:]), "the streams need branches and a width")
    return grouped


def _mix(name: str, mix: Array, shape: tuple[int, ...], *others: tuple[int, ...]) -> Array:
    """A gate for each branch or each feature, made to broadcast to the streams."""
    require_shape(name, mix, shape[:-1], (*shape[:-1], 1), shape, *others)
    return mix.reshape(*shape[:-1], shape[-1] if mix.size == np.prod(shape) else 1)


@oracle(BRANCH_NORM, newest=1)
def branch_norm(ctx: Context, x: Array, scale: Any = None, **given: Any) -> Within:
    streams = _streams(x, given["num_branches"])
    count, width = streams.shape[-2:]
    require_shape("scale", scale, (count * width,), (count, width), (width,))
    gain = None if scale is None else single(ctx, scale.reshape(-1, width))
    y = _normalized(single(ctx, streams), gain, given["epsilon"])
    return finished(y.moved(lambda array: array.reshape(x.shape)), x.dtype)


@oracle(PRE_MIX, newest=1)
def pre_mix(ctx: Context, x: Array, mix: Array, *, num_branches: int, **given: float) -> Within:
    streams = _streams(x, num_branches)
    terms = single(ctx, streams) * single(ctx, _mix("pre_mix", mix, streams.shape, x.shape))
    total = terms.sum(lambda array: array.sum(-2), streams.shape[-2])
    return finished(total * total.constant(given["reduction_scale"]), x.dtype)


@oracle(POST_MIX, newest=1)
def post_mix(
    ctx: Context, x: Array, block: Array, mix: Array, matrix: Any = None, *, num_branches: int
) -> Within:
    streams = _streams(x, num_branches)
    *rows, count, width = streams.shape
    require_shape("block_output", block, (*rows, width))
    require_shape("stream_mix", matrix, (*rows, count, count))
    y = single(ctx, streams)
    added = single(ctx, _mix("post_mix", mix, streams.shape)) * single(ctx, block[..., None, :])
    if matrix is not None:  # the block's share may be the first term of the sum
        y = single(ctx, matrix.swapaxes(-1, -2)).dot(y, np.matmul, count + 1)
        added = added.sum(np.asarray, count + 1)
    return finished((y + added).moved(lambda array: array.reshape(x.shape)), x.dtype)


@traits(BRANCH_NORM, PRE_MIX, POST_MIX, replaces=more("num_branches"))
def stream_traits(step: Step, x: Array, *_: Any, num_branches: int, **given: Any) -> Iterator[Fact]:
    count, width = _streams(x, num_branches).shape[-2:]
    yield from size_traits(branches=count, width=width)
    yield from ["flattened"] if num_branches else []


@traits(GATED_ADD, DECAY, ENGRAM)
def gate_traits(step: Step, x: Array, *_: Any, **given: Any) -> Iterator[Fact]:
    return size_traits(width=x.shape[-1])
