"""Operators that prepare features."""

import numpy as np

from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, traits
from opdiff.traits import Fact


@oracle("ai.onnx.ml.Binarizer", newest=1)
def binarizer(ctx: Context, x: Array, *, threshold: float) -> Array:
    """All that is not above the threshold becomes 0, and so does NaN."""
    return np.asarray(x.astype(np.longdouble) > threshold).astype(x.dtype)


@traits("ai.onnx.ml.Binarizer")
def binarizer_traits(step: Step, x: Array, *, threshold: float) -> list[Fact]:
    return ["on the threshold"] if (x.astype(np.float64) == threshold).any() else []
