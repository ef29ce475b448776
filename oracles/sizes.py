"""How large a result its operands ask for, known before any memory is spent on it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opdiff.core.errors import OpdiffError
from opdiff.core.expectation import Expectation

_MOST_ELEMENTS = 2**27  # in a tensor that a user's model asks for
_MOST_AXES = 64  # of an array in NumPy
# The operand that holds a shape, or repeats. With no operands, it is the attribute `shape`.
_SHAPES = {"ConstantOfShape": 0, "RandomNormal": 0, "RandomUniform": 0} | dict.fromkeys(
    ("Expand", "Tile", "AffineGrid", "CenterCropPad", "Col2Im"), 1
)
_SHAPES |= {"MaxUnpool": 2, "Resize": 3, "com.microsoft.CropAndResize": 3}
# The operand that holds a length, or what is added to some.
_LENGTHS = dict.fromkeys(("HannWindow", "HammingWindow", "BlackmanWindow", "MelWeightMatrix"), 0)
_LENGTHS |= dict.fromkeys(("Pad", "OneHot", "DFT"), 1)
_LENGTHS |= {"com.microsoft.GroupQueryAttention": 6}
# The attribute that holds the length of each row, or places along it.
_ATTRIBUTES = {"Multinomial": "sample_size", "TfIdfVectorizer": "ngram_indexes"}
_ATTRIBUTES |= {f"ai.onnx.ml.TreeEnsemble{kind}": "n_targets" for kind in ("", "Regressor")}
_ATTRIBUTES |= {"ai.onnx.ml.FeatureVectorizer": "inputdimensions"}
_RANGES = ("Range", "com.microsoft.Range")
SIZED_BY_VALUES = frozenset({*_SHAPES, *_LENGTHS, *_ATTRIBUTES, *_RANGES, "Upsample"})
# The oracles need some ten copies of a tensor in float64, but for the operands of these.
FRUGAL = frozenset({"Gather", "Slice", "Shape", "Size", "MatMul", "Gemm"})


def least_size(op: str, inputs: Sequence[Expectation], attributes: Mapping[str, Any]) -> float:
    """Of the result of one of `SIZED_BY_VALUES`; 0 where that cannot be told."""

    inputs = inputs or [np.array(attributes.get("shape"))]

    def numbers(slot: int) -> list[float]:
        value = inputs[slot] if slot < len(inputs) else None
        is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "iuf"
        return list(map(float, np.ravel(value)[:_MOST_AXES])) if is_numeric else []  # type: ignore[arg-type]

    if op in _ATTRIBUTES:
        rows = next(iter(getattr(inputs[0], "shape", ())), 1)
        return rows * float(np.max(attributes.get(_ATTRIBUTES[op], 0), initial=0))
    if op in _RANGES:
        limits = [*numbers(0), *numbers(1), *(numbers(2) or [1])]
        return (limits[1] - limits[0]) / limits[2] if len(limits) == 3 and limits[2] else 0
    if op in _LENGTHS:
        return max(numbers(_LENGTHS[op]), default=0)
    lengths = numbers(_SHAPES.get(op, len(inputs)))
    size = math.prod(max(n, 1) for n in lengths) if len(lengths) < _MOST_AXES else math.inf
    elements = math.prod(max(n, 1) for n in getattr(inputs[0], "shape", ()))  # even if it is empty
    if op in ("Resize", "Upsample"):
        return max(size, elements * math.prod(numbers(1 if len(inputs) == 2 else 2)))
    return size * (elements if op == "Tile" else 1)


def check_size(what: str, shape: Sequence[int], largest_weight: int = 0) -> None:
    limit = max(_MOST_ELEMENTS, largest_weight)
    if (size := math.prod(shape)) > limit:
        raise OpdiffError(
            f"{what} would have shape {list(shape)}, which is {size:,} elements, and the limit "
            f"is {limit:,}"
        )
