"""Operators that prepare features."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.dtypes import integer_range, is_float
from opdiff.core.expectation import OneOf, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import Approx, exactly
from opdiff.oracles.ml.scores import FLOAT32, as_batch, one_of, real, single
from opdiff.traits import Fact, Trait, about, count_traits, several

_ROOT_OF_LEAST = 2.0**-63  # of the normal numbers of float32


@oracle("ai.onnx.ml.Binarizer", newest=1)
def binarizer(ctx: Context, x: Array, *, threshold: float) -> Array:
    """All that is not above the threshold becomes 0, and so does NaN."""
    return np.asarray(x.astype(np.longdouble) > threshold).astype(x.dtype)


@traits("ai.onnx.ml.Binarizer")
def binarizer_traits(step: Step, x: Array, *, threshold: float) -> list[Fact]:
    return ["on the threshold"] if (x.astype(np.float64) == threshold).any() else []


def _by_feature(numbers: Array, x: Array) -> Array:
    require(numbers.size == 1 or numbers.shape == x.shape[-1:], "needs 1 value, or one a feature")
    return numbers.reshape(()) if numbers.size == 1 else numbers


@oracle("ai.onnx.ml.Scaler", newest=1)
def scaler(ctx: Context, x: Array, *, offset: Any = (), scale: Any = ()) -> Within:
    require(len(offset) == len(scale), "offset and scale must have one length")
    require(len(scale) == 1 or x.ndim <= 2, "only a batch of samples has features")
    lists = (_by_feature(np.array(each, FLOAT32), x) for each in (offset, scale))
    data, shift, factor = (real(each, single(ctx)) for each in (x, *lists))
    return ((data - shift) * factor).stored(FLOAT32, unstable=(data * factor - shift * factor,))


@oracle("ai.onnx.ml.Imputer", newest=1)
def imputer(
    ctx: Context,
    x: Array,
    *,
    replaced_value_float: float,
    replaced_value_int64: int,
    imputed_value_floats: Any = None,
    imputed_value_int64s: Any = None,
) -> Array:
    imputed = one_of(floats=imputed_value_floats, int64s=imputed_value_int64s)
    require(is_float(imputed.dtype) == is_float(x.dtype), "the imputed values have the wrong type")
    if is_float(x.dtype):
        is_missing = np.isnan(x) if np.isnan(replaced_value_float) else x == replaced_value_float
    else:
        low, high = integer_range(x.dtype)
        require(((imputed >= low) & (imputed <= high)).all(), "an imputed value does not fit")
        is_missing = x.astype(np.int64) == replaced_value_int64
    return np.where(is_missing, _by_feature(imputed, x).astype(x.dtype), x)


@oracle("ai.onnx.ml.Normalizer", newest=1)
def normalizer(ctx: Context, x: Array, *, norm: str) -> Within:
    require(norm in ("MAX", "L1", "L2"), f"there is no norm {norm}")
    rows = real(as_batch(x), single(ctx))

    def total(terms: Approx) -> Approx:
        return terms.sum(lambda array: array.sum(1, keepdims=True), rows.shape[1])

    forms: tuple[Approx, ...] = ()
    if norm == "MAX":
        top = rows.value.max(1, keepdims=True, initial=-np.inf)
        divisor = real(top, rows.precision).unknown_where(np.isnan(top))  # ruling max-nan
        divisor.overflow = rows.overflow is not False and rows.overflow.any(1, keepdims=True)
    else:
        divisor = total(abs(rows)) if norm == "L1" else total(rows * rows).sqrt()
    if norm == "L2":  # the root may come last
        root = (rows * rows / total(rows * rows)).sqrt()
        forms = (root.where(rows.value >= 0, -root),)
    is_zero = divisor.value == 0
    y, *others = (
        rows.where(is_zero, form).moved(lambda array: array.reshape(x.shape))
        for form in (rows / divisor, *forms)
    )
    return y.stored(FLOAT32, unstable=tuple(others))


@oracle("ai.onnx.ml.FeatureVectorizer", newest=1)
def feature_vectorizer(ctx: Context, *inputs: Array, inputdimensions: Any = None) -> Array:
    parts = list(map(as_batch, inputs))
    require(len(set(map(len, parts))) == 1, "the inputs have batches of different lengths")
    widths = [part.shape[1] for part in parts]
    require(inputdimensions in (None, widths), "inputdimensions does not fit the inputs")
    return np.concatenate([part.astype(FLOAT32) for part in parts], 1)


@oracle("ai.onnx.ml.ArrayFeatureExtractor", newest=1)
def array_feature_extractor(ctx: Context, x: Array, indices: Array) -> Array | OneOf:
    require(x.ndim, "a scalar has no features")
    require(((indices >= 0) & (indices < x.shape[-1])).all(), "an index is out of range")
    taken = x[..., indices.ravel()]
    return OneOf([exactly(taken), exactly(taken[None])]) if x.ndim == 1 else taken  # ruling one-row


@traits(
    *(f"ai.onnx.ml.{op}" for op in ("Scaler", "Imputer", "Normalizer", "FeatureVectorizer")),
    enabling=several("features"),
    replaces=about("inputdimensions", "imputed_value_int64s"),
)
def feature_traits(step: Step, x: Array, *others: Array, **attributes: Any) -> Iterator[Fact]:
    yield from count_traits("features", x.shape[-1]) if x.ndim else ()
    yield from [Trait("inputs", ">", 1)] if others else ()
    if any(isinstance(value, list) and len(value) > 1 for value in attributes.values()):
        yield "a value for each feature"
    if attributes.get("norm") == "L2" and x.size:
        sizes = np.abs(x.astype(np.float64))
        norms = np.hypot.reduce(sizes, -1, keepdims=True)
        if ((sizes > 0) & (sizes < _ROOT_OF_LEAST * np.maximum(norms, 1))).any():
            yield "a square or its share underflows"
