"""Support vector machines. The text has no formulas, so these are LIBSVM's (ruling libsvm-form)."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from opdiff.core.errors import NoOracle
from opdiff.core.expectation import Expectation, OneOf, Satisfies, Unspecified, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import Approx
from opdiff.oracles.elementary import elementary, exp, sigmoid, tanh
from opdiff.oracles.ml.linear import affine
from opdiff.oracles.ml.scores import (
    FLOAT32,
    any_label,
    as_batch,
    beside,
    one_of,
    real,
    single,
    transformed,
)
from opdiff.traits import Fact, about, count_traits, holding, several

_LEAST_PROBABILITY = 1e-7
_COUPLING_TOLERANCE = 0.005  # divided by the number of classes, it ends the iteration


def _kernels(x: Approx, vectors: Sequence[float], count: int, kind: str, params: Any) -> Approx:
    """Of each sample with each support vector."""
    require(kind in ("LINEAR", "POLY", "RBF", "SIGMOID"), f"there is no kernel {kind}")
    require(len(params) in (0, 3), "kernel_params has gamma, coef0 and the degree")
    gamma, shift, degree = params or (0, 0, 0)
    dots = affine(x, vectors, (), count)
    if kind == "RBF":
        others = real(vectors, x.precision).moved(lambda flat: flat.reshape(count, -1))
        gaps = x[:, None] - others[None]
        return exp(x.constant(-gamma) * (gaps * gaps).sum(lambda a: a.sum(2), x.shape[1]))
    if kind == "LINEAR":
        return dots
    # gamma may scale either operand, and the products may be added to coef0 one by one.
    line = x.constant(gamma) * dots * x.constant(1) + x.constant(shift).sum(np.asarray, x.shape[1])
    if kind == "SIGMOID":
        return tanh(line)
    require(degree >= 0 and degree % 1 == 0, "the degree must be a whole number")
    size = elementary(abs(line), lambda t: np.maximum(t, 0) ** degree, ulps=4 + degree)
    return size.where((line.value >= 0) | (degree % 2 == 0), -size)


@oracle("ai.onnx.ml.SVMRegressor", newest=1)
def svm_regressor(
    ctx: Context,
    x: Array,
    *,
    n_supports: int,
    one_class: int,
    kernel_type: str,
    post_transform: str,
    coefficients: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    kernel_params: Sequence[float] = (),
    rho: Sequence[float] = (),
) -> Within:
    terms = real(as_batch(x), single(ctx))
    if n_supports:
        terms = _kernels(terms, support_vectors, n_supports, kernel_type, kernel_params)
    else:
        require(kernel_type == "LINEAR", "only a linear machine needs no support vectors")
    score = affine(terms, coefficients, rho, 1)
    if one_class:
        is_open = ~(np.abs(score.value) > score.error) | score.overflow
        score = score.constant(np.where(score.value > 0, 1, -1)).unknown_where(is_open)
    return transformed(score, post_transform).stored(FLOAT32)


@oracle("ai.onnx.ml.SVMClassifier", newest=1)
def svm_classifier(
    ctx: Context,
    x: Array,
    *,
    kernel_type: str,
    post_transform: str,
    coefficients: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    kernel_params: Sequence[float] = (),
    rho: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    **names: Any,
) -> tuple[Within, Expectation]:
    labels = one_of(strings=names.get("classlabels_strings"), ints=names.get("classlabels_ints"))
    if not (count := sum(vectors_per_class)):
        raise NoOracle("no oracle for an SVMClassifier without support vectors")
    classes = len(labels)
    pairs = np.array(list(combinations(range(classes), 2)), int).reshape(-1, 2)
    require(len(vectors_per_class) == classes > 1, "needs two classes, and a count for each")
    require(min(vectors_per_class) >= 0, "a count of vectors is negative")
    require(len(coefficients) == (classes - 1) * count, "the coefficients do not fit the vectors")
    require(len(rho) == len(pairs), "needs a rho for each pair of classes")
    require(len(prob_a) == len(prob_b) in (0, len(pairs)), "prob_a or prob_b has a wrong length")
    features = real(as_batch(x), single(ctx))
    kernels = _kernels(features, support_vectors, count, kernel_type, kernel_params)
    table, owners = (
        np.reshape(coefficients, (-1, count)),
        np.repeat(range(classes), vectors_per_class),
    )

    def decision(first: int, second: int, shift: float) -> Approx:
        """A vector has a coefficient against each class but its own."""
        own = np.flatnonzero((owners == first) | (owners == second))
        weights = table[np.where(owners[own] == first, second - 1, first), own]
        return affine(kernels[:, own], weights.tolist(), [shift], 1)

    each = (decision(i, j, shift) for (i, j), shift in zip(pairs, rho, strict=True))
    scores = Approx.joined(lambda *columns: np.concatenate(columns, 1), *each)
    label = _most_voted(scores, pairs, labels)
    if post_transform != "NONE" and (prob_a or classes == 2):
        return label, Unspecified("nothing says what such scores become under a transform")
    if prob_a:
        lines = real(prob_a, scores.precision) * scores + real(prob_b, scores.precision)
        return label, _coupled(sigmoid(-lines), pairs, classes)
    if classes == 2:
        ways = beside(-scores, scores), beside(scores, -scores)
        return label, OneOf([way.stored(FLOAT32) for way in ways])
    return label, transformed(scores, post_transform).stored(FLOAT32)


def _most_voted(scores: Approx, pairs: Array, labels: Array) -> Within:
    """Each pair's score is a vote for its first class if it is positive, or else its second."""
    firsts, seconds = (np.eye(len(labels))[side] for side in pairs.T)
    is_open = ~(np.abs(scores.value) > scores.error) | scores.overflow
    is_first = scores.value > 0
    sure = (is_first & ~is_open) @ firsts + (~is_first & ~is_open) @ seconds
    possible = sure + is_open @ (firsts + seconds) >= sure.max(1, keepdims=True, initial=0)
    return any_label(possible, labels, (is_first @ firsts + ~is_first @ seconds).argmax(1))


def _coupled(odds: Approx, pairs: Array, classes: int) -> Expectation:
    """The probabilities that best fit those of the pairs: Wu, Lin and Weng's second method."""
    error = np.broadcast_to(odds.error, odds.shape).max(1, initial=0)
    if not (np.isfinite(odds.value).all() and (error < 0.01).all()) or np.any(odds.overflow):
        return Unspecified("rounding leaves the pairs' probabilities open")
    beats = np.zeros((odds.shape[0], classes, classes))
    first = odds.value.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    beats[:, pairs[:, 0], pairs[:, 1]], beats[:, pairs[:, 1], pairs[:, 0]] = first, 1 - first
    form = -beats * beats.swapaxes(1, 2) + np.eye(classes) * (beats**2).sum(1)[:, None]
    # The least of p'Qp under a sum of 1. Adding ones to Q does not move it, and makes Q regular.
    best = np.linalg.solve(form + 1, np.ones((len(form), classes, 1)))[..., 0]
    slack = _COUPLING_TOLERANCE / classes + 8 * classes * (error + classes * odds.precision.unit)
    return Satisfies(
        "the probabilities add up to 1, and fit the pairs' as nearly as LIBSVM's do",
        _fits_the_pairs,
        (best / best.sum(1, keepdims=True)).astype(FLOAT32),
        {"form": form, "slack": slack},
    )


def _fits_the_pairs(got: Mapping[int, Array], form: Array, slack: Array) -> bool:
    p = got[1].astype(float)
    pull = np.einsum("nij,nj->ni", form, p)
    gap = np.abs(pull - (p * pull).sum(1, keepdims=True))
    return bool((gap <= slack[:, None]).all() and (np.abs(p.sum(1) - 1) < 1e-4).all())


@traits(
    "ai.onnx.ml.SVMRegressor",
    "ai.onnx.ml.SVMClassifier",
    enabling=several("features", "vectors"),
    replaces=about("classlabels_ints", "vectors_per_class", "n_supports"),
)
def svm_traits(step: Step, x: Array, **attributes: Any) -> Iterator[Fact]:
    counts = attributes.get("vectors_per_class") or [attributes.get("n_supports", 0)]
    yield from count_traits("features", x.shape[-1])
    yield from count_traits("vectors", sum(counts))
    yield from holding({"two classes": len(counts) == 2})
