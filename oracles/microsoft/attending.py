"""The attention that com.microsoft's operators share."""

from collections.abc import Iterator

import numpy as np

from opdiff.core.dtypes import DType
from opdiff.core.values import Array
from opdiff.operators import require
from opdiff.oracles.bounds import Approx
from opdiff.oracles.elementary import softmax, tanh
from opdiff.oracles.onnx.sequence_models.attention import merge_heads
from opdiff.traits import Fact, count_traits

_NO_WEIGHT = 100  # a score this far below the best has no weight to speak of


def attended(
    q: Approx,
    k: Approx,
    v: Approx,
    dtype: DType,
    seen: Array,
    *,
    scale: float | None,
    bias: Array | None = None,
    softcap: float = 0,
    sink: Array | None = None,
    penalty: float = -np.inf,
) -> Approx:
    """Of [batch, heads, tokens, size], with the heads merged again.

    A key that is not `seen` has the `penalty` added to its score. A `sink` is one more score for
    each head, which has no value.
    """
    (batch, heads, queries, size), total = q.shape, k.shape[2]
    require(k.shape[:3] == v.shape[:3] and k.shape[::3] == (batch, size), "Q, K and V do not fit")
    require(k.shape[1] and heads % k.shape[1] == 0, "the heads of K must divide those of Q")
    k, v = (x.moved(lambda array: array.repeat(heads // array.shape[1], 1)) for x in (k, v))
    factor = Approx.attribute(scale or 1 / np.sqrt(size), q.precision).rounded_to(dtype)
    keys = k.moved(lambda array: array.swapaxes(2, 3))
    scores = ((q * factor).rounded_to(dtype) @ keys).rounded_to(dtype)
    is_lost = scores.overflow | ~(q.size @ keys.size < q.precision.largest)
    if softcap:
        cap = scores.constant(softcap)
        scores = (tanh((scores / cap).rounded_to(dtype)).rounded_to(dtype) * cap).rounded_to(dtype)
    if bias is not None:
        fits = bias.shape[2:] == (queries, total) and bias.shape[0] in (1, batch)
        require(fits and bias.shape[1] in (1, heads), "attention_bias does not fit the scores")
        scores = (scores + Approx.of(bias, q.precision)).rounded_to(dtype)
    # Ruling masked-in-part: kernels skip, replace or penalize a masked key, which may differ only
    # where it would still have weight, or is not finite.
    seen = np.broadcast_to(seen, scores.shape)
    best = np.where(seen, scores.value, -np.inf).max(3, keepdims=True, initial=-np.inf)
    is_lost = is_lost | scores.overflow | ~(scores.value < np.inf) | (best == -np.inf)
    is_lost |= ~seen & (np.maximum(scores.value, 0) + penalty > best - _NO_WEIGHT)
    scores = scores.where(seen, scores.constant(-np.inf))
    if sink is not None:
        require(sink.shape == (heads,), "head_sink needs a value for each head")
        column = Approx.of(np.broadcast_to(sink[:, None, None], (*q.shape[:3], 1)), q.precision)
        scores = Approx.joined(lambda *parts: np.concatenate(parts, 3), scores, column)
        is_lost |= ~np.isfinite(column.value)
    y = softmax(scores, 3)[..., :total].rounded_to(dtype) @ v
    is_open = is_lost.any(3, keepdims=True) | ~np.isfinite(v.value).all(2, keepdims=True)
    # The powers may be summed with the values first, and divided last.
    is_open = is_open | ~(v.size.sum(2, keepdims=True) < v.precision.largest)
    return y.unknown_where(is_open).moved(merge_heads)


def as_heads(x: Approx, heads: int) -> Approx:
    require(len(x.shape) == 3 and heads > 0 and x.shape[2] % heads == 0, "the heads do not divide")
    batch, length, width = x.shape
    return x.moved(lambda a: a.reshape(batch, length, heads, width // heads).swapaxes(1, 2))


def after(past: Array | None, new: Approx) -> Approx:
    if past is None:
        return new
    fits = past.ndim == 4 and (*past.shape[:2], past.shape[3]) == (*new.shape[:2], new.shape[3])
    require(fits, "a past may differ from its K or V only in length")
    return Approx.joined(lambda *a: np.concatenate(a, 2), Approx.of(past, new.precision), new)


def size_traits(**counts: int) -> Iterator[Fact]:
    for name, count in counts.items():
        yield from count_traits(name, count) if count != 1 else []
