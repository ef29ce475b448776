"""Random operators and Dropout."""

import numpy as np

from opdiff.core.dtypes import DTYPES, DType, float_info, onnx_code
from opdiff.operators import generator
from opdiff.strategies.draft import Draft, dtype_odds
from opdiff.strategies.onnx.normalization.softmax import logits
from opdiff.strategies.shapes import MOST_ELEMENTS, Shape

# A wrong distribution shows only in many draws. The steps are coarse, so that a shrunk case is
# not left at the very size where its failure is a matter of luck.
_DRAWS = {1: 40, 67: 8, 1024: 12, 4099: 28, 32_768: 12}


def _shape(d: Draft, name: str, many: bool = True) -> Shape:
    """Any shape, often stretched along its first or last axis to hold many draws."""
    draws = d.choices.pick("draws", _DRAWS) if many else 1
    shape = list(d.shape(name, limit=MOST_ELEMENTS // draws))
    if shape and draws > 1:
        shape[0 if d.choices.flag("draws first", 30) else -1] *= draws
    return tuple(shape)


def _seed(d: Draft, *others: float) -> None:
    """The simplest case has a seed, so that a finding repeats."""
    if d.has("seed"):
        seed = d.choices.pick("seed attribute", {1: 2, None: 5} | dict.fromkeys((0, *others), 1))
        if seed is not None:
            d.set("seed", seed)


def _output_dtype(d: Draft) -> DType:
    """The input's type, or the one that `dtype` names."""
    dtypes = d.schema.outputs[0].dtypes
    if d.dtype in dtypes and not d.choices.flag("dtype given", 50):
        return d.dtype
    weights = dtype_odds(dtypes) | {"float32": 12, "float64": 6}  # few runtimes draw other floats
    dtype = DTYPES[d.choices.pick("output dtype", weights)]
    d.set("dtype", onnx_code(dtype))
    return dtype


@generator("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike")
def sample(d: Draft) -> None:
    shape, dtype = _shape(d, "x"), d.dtype
    if d.has("shape"):
        d.set("shape", list(shape))
        d.set("dtype", onnx_code(dtype))
    else:
        d.tensor("x", shape)
        dtype = _output_dtype(d)
    if d.has("mean"):
        d.number("mean", 10, -3, 0.5, 1000)
        d.option("scale", {1.0: 10, 2.0: 6, 0.5: 6, 100.0: 4, 2.0**-7: 4, 0.0: 1})
    else:
        low = d.number("low", -1, 2, 0.5, -10, 100)
        highs = {"1": max(1, low + 1), "near": low + 0.125, "far": low + 10, "low": low}
        high = highs[d.choices.pick("high", {"1": 8, "far": 6, "near": 4, "low": 1})]
        if float(float_info(dtype).max) > 3e38 and d.choices.flag("widest range", 2):
            d.set("low", -3e38)
            high = 3e38
        d.set("high", high)
    _seed(d, 42.5, -1, 2.0**40)
    d.output("y", len(shape), dtype)


@generator("Bernoulli")
def bernoulli(d: Draft) -> None:
    shape = _shape(d, "x")
    alike = {"half": 0.5, "one": 1.0, "zero": 0.0, "quarter": 0.25, "likely": 0.9, "rare": 0.001}
    kind = d.choices.pick("chances", dict.fromkeys(alike, 1) | {"certain": 2, "any": 4})
    chances = np.full(shape, alike[kind]) if kind in alike else d.rng().random(shape)
    d.fixed("x", np.round(chances) if kind == "certain" else chances, d.dtype)
    _seed(d, 42.5, -1, 2.0**40)
    d.output("y", len(shape), _output_dtype(d))


@generator("Multinomial")
def multinomial(d: Draft) -> None:
    draws = d.choices.pick("draws", _DRAWS)
    batch = d.length("batch", MOST_ELEMENTS // draws)
    samples = d.length("samples", MOST_ELEMENTS // draws // max(batch, 1), empty_percent=1)
    if d.choices.flag("draws first", 20):
        batch *= draws
    else:
        samples *= draws
    classes = d.length(
        "classes", MOST_ELEMENTS // max(batch, 1), (1, 2, 2, 3, 3, 4, 5, 7), empty_percent=0
    )
    logits(d, "x", (batch, classes), proper=not d.choices.flag("any logits", 20))
    d.set("sample_size", samples)
    dtype = np.dtype(np.int64 if d.choices.flag("int64", 40) else np.int32)
    d.set("dtype", onnx_code(dtype))
    _seed(d, 42.5, -1, 2.0**40)
    d.output("y", 2, dtype)


@generator("Dropout")
def dropout(d: Draft) -> None:
    mode = d.choices.pick("mode", {None: 2, "inference": 2, "training": 7})
    mode = mode if d.version >= 12 else None
    shape = _shape(d, "x", many=mode == "training")
    d.tensor("x", shape)
    ratios = {0.5: 3, 0.25: 3, 0.0: 2, 0.75: 2, 0.1: 2, 0.9: 1, 0.999: 1}
    d.option("ratio", ratios)
    if d.given("ratio", 75):
        dtypes = d.schema.inputs[1].dtypes
        alike = d.dtype in dtypes and not d.choices.flag("ratio of any type", 50)
        dtype = d.dtype if alike else d.any_dtype("ratio", dtypes)
        below_one = 1 - float(float_info(dtype).eps)
        d.fixed("ratio", min(d.choices.pick("ratio", ratios), below_one), dtype)
    if mode:
        d.fixed("training_mode", mode == "training")
    _seed(d, 42, -1, 2**63 - 1)
    d.output("y", len(shape))
    if d.choices.flag("mask", 55):
        d.output("mask", len(shape), np.dtype(bool) if d.version >= 10 else d.dtype)
