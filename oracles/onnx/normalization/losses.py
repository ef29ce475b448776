"""NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opdiff.core.dtypes import DType
from opdiff.core.expectation import Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import ANY_ZERO, Approx, working_precision
from opdiff.oracles.onnx.normalization.softmax import log_probabilities, stored_log_probabilities
from opdiff.traits import Fact, Facts, Trait, compared, count_traits, holding


@oracle("NegativeLogLikelihoodLoss", newest=22)
def negative_log_likelihood_loss(
    ctx: Context,
    x: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> Within:
    counted = _counted(x, labels, weights, ignore_index)
    data = Approx.of(x, working_precision(ctx.profile, x.dtype))
    return _loss((data,), labels, counted, weights, reduction, x.dtype)


@oracle("SoftmaxCrossEntropyLoss", newest=13)
def softmax_cross_entropy_loss(
    ctx: Context,
    x: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> tuple[Within, ...]:
    counted = _counted(x, labels, weights, ignore_index)
    data = Approx.of(x, working_precision(ctx.profile, x.dtype))
    # Ruling infinite-logit: the loss is NaN or infinite, by which formula is followed.
    infinite = np.isposinf(data.value).any(1, keepdims=True)
    forms = tuple(f.rounded_to(x.dtype).unknown_where(infinite) for f in log_probabilities(data))
    loss = _loss(forms, labels, counted, weights, reduction, x.dtype)
    if not any(ctx.wanted[1:]):
        return (loss,)
    return loss, stored_log_probabilities(data, x.dtype, x.shape)


def _counted(x: Array, labels: Array, weights: Array | None, ignore_index: int | None) -> Array:
    """Which samples are not ignored."""
    require(x.ndim >= 2 and labels.shape == x.shape[:1] + x.shape[2:], "needs a label a sample")
    require(weights is None or weights.shape == x.shape[1:2], "needs a weight for each class")
    counted = np.ones(labels.shape, bool)
    if ignore_index is not None:
        counted = labels.astype(np.int64) != ignore_index
    require(((labels >= 0) & (labels < x.shape[1]))[counted].all(), "a label is out of range")
    return counted


def _loss(
    forms: tuple[Approx, ...],
    labels: Array,
    counted: Array,
    weights: Array | None,
    reduction: str,
    dtype: DType,
) -> Within:
    """From log-probabilities in a sound form, and then in any that lose digits."""
    require(reduction in ("none", "sum", "mean"), f"there is no reduction {reduction!r}")
    if reduction == "mean" and not counted.any():
        # Ruling nothing-to-average: the formula gives 0 / 0, and frameworks have also given 0.
        nan = Within(np.array(np.nan, dtype), np.array(ANY_ZERO))
        return replace(nan, also=[np.zeros((), dtype)])
    classes, zero = labels[counted], forms[0].constant(0)
    batch, *cell = np.nonzero(counted)
    weight = zero.constant(np.ones(classes.size) if weights is None else weights[classes])

    def total(values: Approx) -> Approx:
        return values.sum(np.sum, classes.size + 2)

    def spread(values: Array) -> Array:
        everywhere = np.zeros(labels.shape, values.dtype)
        everywhere[counted] = values
        return everywhere

    def reduced(log_probability: Approx) -> Approx:
        losses = -log_probability[(batch, classes, *cell)]
        losses = losses if weights is None else losses * weight
        if reduction == "none":
            return losses.moved(spread)
        # The function body stores each step in the input's type.
        added = total(losses if weights is None else losses.rounded_to(dtype))
        if reduction == "sum":
            return added
        # Ruling ignored-samples: they are left out of the divisor, with or without weights.
        return added.rounded_to(dtype) / total(weight).rounded_to(dtype)

    loss, *unstable = map(reduced, forms)
    return loss.stored(dtype, unstable=tuple(unstable))


@traits(
    "NegativeLogLikelihoodLoss",
    "SoftmaxCrossEntropyLoss",
    replaces=compared("ignore_index"),
    edge="all samples ignored",
)
def loss_traits(
    step: Step,
    x: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> Iterator[Fact]:
    yield from count_traits("classes", x.shape[1])
    counted = _counted(x, labels, weights, ignore_index)
    facts: Facts = {
        Trait("batch", ">", 1): len(x) > 1,
        Trait("cells", ">", 1): labels.size > len(x),
        "ignored sample": not counted.all(),
        "all samples ignored": counted.size and not counted.any(),
        "ignore_index is no class": not 0 <= (ignore_index or 0) < x.shape[1],
    }
    yield from holding(facts)
