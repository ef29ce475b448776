"""Operators that prepare features."""

import math

import numpy as np

from opdiff.core.dtypes import is_float
from opdiff.operators import generator
from opdiff.strategies.draft import Draft
from opdiff.strategies.ml.parts import FLOAT32, INT64, floats, samples, trained, weights
from opdiff.strategies.onnx.elementwise.operands import operand
from opdiff.strategies.shapes import WITH_AXES, Shape


@generator("ai.onnx.ml.Binarizer")
def binarizer(d: Draft) -> None:
    threshold = d.number("threshold", 1.0, 1.5, -1.0, 0.1, -0.3, 100.0)
    d.output("y", operand(d, "x", points=[threshold], percent=30).ndim)


def _by_feature(d: Draft) -> tuple[Shape, int]:
    """The input's shape, and how many values each attribute has for it."""
    if d.choices.flag("a value for each feature", 60):
        shape = samples(d) if d.op.endswith("Scaler") else d.shape("x", WITH_AXES, empty_percent=0)
        return shape, shape[-1] or 1
    return d.shape("x", WITH_AXES), 1


@generator("ai.onnx.ml.Scaler")
def scaler(d: Draft) -> None:
    (shape, count), rng = _by_feature(d), trained(d)
    for name in ("offset", "scale"):
        floats(d, name, weights(d, name, rng, count))
    d.tensor("x", shape)
    d.output("y", len(shape), FLOAT32)


@generator("ai.onnx.ml.Imputer")
def imputer(d: Draft) -> None:
    shape, count = _by_feature(d)
    imputed = 10 * weights(d, "imputed", trained(d), count)
    missing: float
    if is_float(d.dtype):
        is_nan = d.choices.flag("NaN is missing", 45)
        missing = math.nan if is_nan else d.number("replaced_value_float", 1, -1, 0.5, math.inf)
        d.attributes |= {"replaced_value_float": math.nan} if is_nan else {}
        floats(d, "imputed_value_floats", imputed)
    else:
        missing = d.option("replaced_value_int64", {0: 3, 1: 2, -1: 3, 2**32 + 1: 1})
        d.set("imputed_value_int64s", imputed.astype(int).tolist())
    operand(d, "x", shape, points=[missing] * (missing == missing), percent=60)
    d.output("y", len(shape))


@generator("ai.onnx.ml.Normalizer")
def normalizer(d: Draft) -> None:
    d.option("norm", {"MAX": 1, "L1": 1, "L2": 1})
    d.output("y", d.tensor("x", samples(d)).ndim, FLOAT32)


@generator("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(d: Draft) -> None:
    *batch, first = samples(d)
    more = d.choices.integer("inputs after the first", 0, 4, (0, 1, 1, 2, 4))
    widths = [first, *(d.length(f"width {n}", 8, empty_percent=0) for n in range(1, more + 1))]
    d.set("inputdimensions", widths)
    for place, width in enumerate(widths):
        d.tensor(f"x{place}", (*batch, width))
    d.output("y", 2, FLOAT32)


@generator("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(d: Draft) -> None:
    shape = d.shape("x", WITH_AXES, simplest_rank=2, may_be_empty=lambda axis: False)
    d.tensor("x", shape)
    listed = d.shape("indices", {0: 1, 1: 8, 2: 2}, limit=d.room_beside(*shape[:-1]))
    falling = -1 - np.arange(math.prod(listed)).reshape(listed)
    is_random = d.choices.flag("any indices", 60)
    d.fixed(
        "indices",
        (d.rng().integers(99_999, size=listed) if is_random else falling) % shape[-1],
        INT64,
    )
    d.output("y", len(shape))
