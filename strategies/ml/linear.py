"""Linear models, and support vector machines."""

import numpy as np

from opdiff.operators import generator
from opdiff.strategies.draft import Draft
from opdiff.strategies.ml.parts import (
    FLOAT32,
    class_labels,
    classes,
    floats,
    samples,
    targets,
    trained,
    transform,
    weights,
)


def _features(d: Draft, is_a_probability: bool, limit: int = 2**13) -> int:
    """Adds X, and returns how many features it has. PROBIT needs scores between 0 and 1."""
    shape = samples(d, limit=limit)
    d.tensor("x", shape, adjust=(lambda x: np.abs(x) % 2) if is_a_probability else None)
    return shape[-1]


def _linear(d: Draft, rows: int) -> None:
    is_a_probability, rng = transform(d) == "PROBIT", trained(d)
    terms = _features(d, is_a_probability)
    share = is_a_probability / (2 * terms + 2)
    floats(d, "coefficients", weights(d, "coefficients", rng, rows, terms, share=share))
    if not d.choices.flag("no intercepts", 15):
        floats(d, "intercepts", weights(d, "intercepts", rng, rows, share=share))


@generator("ai.onnx.ml.LinearRegressor")
def linear_regressor(d: Draft) -> None:
    d.set("targets", count := targets(d, 16))
    _linear(d, count)
    d.output("y", 2, FLOAT32)


@generator("ai.onnx.ml.LinearClassifier")
def linear_classifier(d: Draft) -> None:
    count = classes(d, 16)
    d.option("multi_class", {0: 2, 1: 1})
    _linear(d, 1 if count == 2 and d.choices.flag("one score", 40) else count)
    d.output("y", 1, class_labels(d, count, "classlabels_ints"))
    d.output("z", 2, FLOAT32)


def _machine(d: Draft, vectors: int, rows: int, scores: int) -> np.random.Generator:
    kernel = d.option("kernel_type", {"LINEAR": 2, "RBF": 3, "POLY": 2, "SIGMOID": 2})
    terms, rng = _features(d, False, 2**10), trained(d)
    gamma = d.choices.pick("gamma", {1.0: 2, 0.125: 3, 0.01: 2})
    shift = d.choices.pick("coef0", {0.0: 2, 1.0: 2, -0.5: 1}) * (kernel in ("POLY", "SIGMOID"))
    degree = d.choices.pick("degree", {2.0: 2, 3.0: 2, 1.0: 1, 5.0: 1}) * (kernel == "POLY")
    d.set("kernel_params", [gamma * (kernel != "LINEAR"), shift, degree])
    floats(d, "support_vectors", weights(d, "vectors", rng, vectors, terms))
    floats(d, "coefficients", weights(d, "coefficients", rng, rows, vectors))
    floats(d, "rho", weights(d, "rho", rng, scores))
    if d.choices.flag("transformed", 20):
        transform(d)
    return rng


@generator("ai.onnx.ml.SVMRegressor")
def svm_regressor(d: Draft) -> None:
    d.option("one_class", {0: 4, 1: 1})
    if d.choices.flag("no support vectors", 15):
        rng = trained(d)
        floats(d, "coefficients", weights(d, "coefficients", rng, _features(d, False)))
        floats(d, "rho", weights(d, "rho", rng, 1))
        d.set("kernel_params", [0.0] * 3)
    else:
        d.set("n_supports", count := d.length("vectors", 64, empty_percent=0))
        _machine(d, count, 1, 1)
    d.output("y", 2, FLOAT32)


@generator("ai.onnx.ml.SVMClassifier")
def svm_classifier(d: Draft) -> None:
    count = classes(d, 4)
    vectors = [d.length(f"vectors of class {n}", 12, empty_percent=0) for n in range(count)]
    d.set("vectors_per_class", vectors)
    pairs = count * (count - 1) // 2
    rng = _machine(d, sum(vectors), count - 1, pairs)
    if d.choices.flag("probabilities", 35):
        floats(d, "prob_a", -weights(d, "prob_a", rng, pairs, share=2))
        floats(d, "prob_b", weights(d, "prob_b", rng, pairs) / 8)
    d.output("y", 1, class_labels(d, count, "classlabels_ints"))
    d.output("z", 2, FLOAT32)
