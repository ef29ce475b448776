"""Linear models."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opdiff.core.expectation import Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import Approx
from opdiff.oracles.ml.scores import (
    FLOAT32,
    as_batch,
    one_of,
    real,
    single,
    top_class,
    transformed,
    two_classes,
)
from opdiff.traits import Fact, about, count_traits, several

_LEAST_EXPONENT = -80  # about where exp underflows in float32


def affine(x: Approx, weights: Sequence[float], intercepts: Sequence[float], rows: int) -> Approx:
    """A score for each of these rows of weights."""
    terms = x.shape[1]
    require(rows > 0 and len(weights) == rows * terms, "the coefficients do not fit the features")
    require(len(intercepts) in (0, rows), "needs an intercept for each score")
    product = x @ real(weights, x.precision).moved(lambda flat: flat.reshape(rows, terms).T)
    if not intercepts:
        return product
    # The products may be added to it one by one.
    return product + real(intercepts, x.precision).sum(lambda each: each, terms + 1)


@oracle("ai.onnx.ml.LinearRegressor", newest=1)
def linear_regressor(
    ctx: Context,
    x: Array,
    *,
    targets: int,
    post_transform: str,
    coefficients: Sequence[float] = (),
    intercepts: Sequence[float] = (),
) -> Within:
    scores = affine(real(as_batch(x), single(ctx)), coefficients, intercepts, targets)
    return transformed(scores, post_transform).stored(FLOAT32)


@oracle("ai.onnx.ml.LinearClassifier", newest=1)
def linear_classifier(
    ctx: Context,
    x: Array,
    *,
    coefficients: Sequence[float],
    post_transform: str,
    multi_class: int,  # says how it was trained, and changes nothing here
    intercepts: Sequence[float] = (),
    classlabels_strings: Any = None,
    classlabels_ints: Any = None,
) -> tuple[Within, Within]:
    labels, x = one_of(strings=classlabels_strings, ints=classlabels_ints), as_batch(x)
    has_one_score = len(labels) == 2 and len(coefficients) == x.shape[1]
    rows = 1 if has_one_score else len(labels)
    scores = affine(real(x, single(ctx)), coefficients, intercepts, rows)
    if has_one_score:
        return two_classes(scores, post_transform, labels, None)
    z = transformed(scores, post_transform).stored(FLOAT32)
    return top_class(scores, post_transform, labels), z


@traits(
    "ai.onnx.ml.LinearRegressor",
    "ai.onnx.ml.LinearClassifier",
    enabling=several("features", "scores"),
    replaces=about("classlabels_ints", "targets"),
)
def linear_traits(
    step: Step, x: Array, *, coefficients: Sequence[float] = (), **attributes: Any
) -> Iterator[Fact]:
    yield from count_traits("features", x.shape[-1])
    yield from count_traits("scores", len(coefficients) // max(x.shape[-1], 1))
    if attributes["post_transform"] == "SOFTMAX_ZERO":
        rows = as_batch(x).astype(np.float64)
        weights = np.reshape(coefficients, (-1, max(rows.shape[1], 1)))[:, : rows.shape[1]]
        scores = rows @ weights.T + (attributes.get("intercepts") or 0) if len(weights) else rows
        is_low = (scores == 0).any(1) & ((scores == 0) | (scores < _LEAST_EXPONENT)).all(1)
        if (is_low & scores.any(1)).any():
            yield "all scores but zeros are far below 0"
