"""What the models share: their features, the transform of their scores, and the top class."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from opdiff.core.dtypes import DTYPES, STRING, DType, is_float
from opdiff.core.expectation import Within
from opdiff.core.values import Array
from opdiff.operators import Context, require
from opdiff.oracles.bounds import Approx, Precision, working_precision
from opdiff.oracles.elementary import elementary, sigmoid, softmax

FLOAT32 = DTYPES["float32"]
# In the order of TreeEnsemble's numbers for them.
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_NEARLY_ZERO = 1e-6
_MOST_TIED = 8


def single(ctx: Context) -> Precision:
    """Ruling ml-precision: that of the output, whatever the input's type."""
    return working_precision(ctx.profile, FLOAT32)


def real(numbers: Array | Sequence[float], precision: Precision) -> Approx:
    """An operand of any type of number, or an attribute's list of them."""
    array = numbers if isinstance(numbers, np.ndarray) else np.array(numbers, FLOAT32)
    return Approx.of(array if is_float(array.dtype) else array.astype(np.float64), precision)


def as_batch(x: Array) -> Array:
    require(x.ndim in (1, 2), "X must be one sample, or a batch of them")
    return np.atleast_2d(x)


def one_of(**lists: Any) -> Array:
    """The one of these attributes that is set, in the type that its name ends with."""
    given = {name: value for name, value in lists.items() if value is not None}
    require(len(given) == 1, f"needs just one of {', '.join(lists)}")
    ((name, value),) = given.items()
    dtype: DType = STRING if "string" in name else FLOAT32 if "float" in name else DTYPES["int64"]
    return value if isinstance(value, np.ndarray) else np.array(value, dtype)


def transformed(scores: Approx, transform: str) -> Approx:
    """Ruling post-transform: each row, also one of a single score."""
    require(transform in TRANSFORMS, f"there is no transform {transform}")
    if transform != "NONE":  # a score that overflowed may have either sign
        scores = scores.unknown_where(scores.overflow)
    match transform:
        case "LOGISTIC":
            return sigmoid(scores)
        case "SOFTMAX":
            return softmax(scores, 1).unknown_where(np.isinf(scores.value).any(1, keepdims=True))
        case "SOFTMAX_ZERO":
            return _softmax_zero(scores)
        case "PROBIT":
            # Through the inverse of erf, which is given 2p - 1.
            p = Approx(scores.value, scores.error + scores.precision.unit, scores.precision)
            y = elementary(p, np.vectorize(_probit, otypes=[np.float64]), absolute=True)
            return y.unknown_where(~np.isfinite(y.value))
    return scores


def _probit(p: float) -> float:
    return NormalDist().inv_cdf(p) if 0 < p < 1 else np.nan


def _softmax_zero(scores: Approx) -> Approx:
    """Ruling softmax-zero: a score of 0 takes no part, and stays 0."""
    is_zero = (scores.value == 0) & (scores.error < 1e-30)
    is_unclear = ~is_zero & ~(np.abs(scores.value) > scores.error + _NEARLY_ZERO)
    is_unclear |= np.isinf(scores.value) | is_zero.all(1, keepdims=True)
    y = softmax(scores.constant(-np.inf).where(is_zero, scores), 1)
    return y.unknown_where(is_unclear.any(1, keepdims=True))


def may_be_top(scores: Approx) -> Array:
    """Which of each row's scores rounding could make the highest."""
    error = np.broadcast_to(scores.error, scores.shape)
    floor = (scores.value - error).max(1, keepdims=True, initial=-np.inf)
    is_open = np.broadcast_to(scores.overflow, scores.shape).any(1, keepdims=True)
    return np.asarray(~(scores.value + error < floor) | is_open)


def top_class(scores: Approx, transform: str, labels: Array) -> Within:
    """Ruling top-class: any of those that tie, before the transform or after it."""
    possible = may_be_top(scores)
    return any_label(
        possible | may_be_top(sigmoid(scores)) if transform == "LOGISTIC" else possible,
        labels,
        scores.value.argmax(1),
    )


def any_label(possible: Array, labels: Array, best: Array) -> Within:
    counts, order = possible.sum(1), np.argsort(~possible, 1, kind="stable")
    most = min(counts.max(initial=0), _MOST_TIED)
    others = [np.where(n < counts, order[:, n], best) for n in range(most if most > 1 else 0)]
    bound = np.where((counts > _MOST_TIED) | ((counts == len(labels)) & (counts > 1)), np.inf, 0)
    return Within(labels[best], bound, also=[labels[other] for other in others])


def beside(first: Approx, second: Approx) -> Approx:
    return Approx.joined(lambda *columns: np.concatenate(columns, 1), first, second)


def two_classes(
    score: Approx, transform: str, labels: Array, is_a_probability: bool | None
) -> tuple[Within, Within]:
    """Ruling one-score: it is the second class's. None if nothing tells what kind it is."""
    one = score.constant(1)
    rival = one - score if is_a_probability and transform == "NONE" else -score
    both = transformed(beside(rival, score), transform)
    is_open = [transform == "NONE" and is_a_probability is None, False]
    both = both.unknown_where(np.array(is_open) | (transform not in ("NONE", "LOGISTIC")))
    rivals = beside(rival, score).unknown_where(transform not in ("NONE", "LOGISTIC"))
    return top_class(rivals, transform, labels), both.stored(FLOAT32)
