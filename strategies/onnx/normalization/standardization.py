"""Normalizations by the input's own statistics: layer, RMS, instance, group and mean-variance."""

from opdiff.core.dtypes import DTYPES, DType, onnx_code
from opdiff.operators import generator
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.normalization.softmax import NO_SCALARS
from opdiff.strategies.shapes import SMALL, Shape

# The oracles work out several forms, each with its bound.
_MOST_ELEMENTS = 1 << 15
# Statistics of one element show little.
_SEVERAL = odds({1: 12, 2: 30, 3: 26, 4: 16, 5: 8, 6: 4, 7: 4})
_IMAGE_RANKS = {3: 35, 4: 45, 5: 14, 6: 4, 7: 2}


def _shape(d: Draft, ranks: dict[int, int], simplest_rank: int) -> Shape:
    return d.shape(
        "x",
        ranks,
        simplest_rank=simplest_rank,
        usual=lambda axis: _SEVERAL if axis < 3 else SMALL,
        limit=_MOST_ELEMENTS,
    )


def _epsilon(d: Draft) -> None:
    others = {1.0: 4, 0.5: 3, 2.0**-10: 3, 2.0**-40: 2, 0.0: 1}
    d.option("epsilon", {d.schema.defaults.get("epsilon"): 20} | others)


def _stash_type(d: Draft, *others: str) -> DType:
    dtype = DTYPES[d.choices.pick("stash_type", {"float32": 30} | dict.fromkeys(others, 1))]
    d.set("stash_type", onnx_code(dtype))
    return dtype


def _parameter_shape(d: Draft, name: str, shape: Shape, axis: int) -> Shape:
    """That of the normalized axes, or at times any other that broadcasts to the input's."""
    return (
        d.broadcast(name, "x", shape) if d.choices.flag(f"{name} broadcast", 25) else shape[axis:]
    )


def _trailing_axes(d: Draft) -> tuple[Shape, int]:
    shape = _shape(d, NO_SCALARS, 1)
    axis = d.axis("axis", len(shape), simplest=-1)
    d.set("axis", axis)
    _epsilon(d)
    d.tensor("x", shape)
    return shape, axis


@generator("LayerNormalization")
def layer_normalization(d: Draft) -> None:
    shape, axis = _trailing_axes(d)
    stash = _stash_type(d, "bfloat16")
    d.tensor("scale", _parameter_shape(d, "scale", shape, axis))
    if d.given("bias", 60):
        d.tensor("bias", _parameter_shape(d, "bias", shape, axis))
    d.output("y", len(shape))
    for name in ("mean", "inv_std_dev")[: d.choices.pick("statistics", {0: 5, 1: 1, 2: 4})]:
        d.output(name, len(shape), stash)


@generator("RMSNormalization")
def rms_normalization(d: Draft) -> None:
    shape, axis = _trailing_axes(d)
    _stash_type(d, "float64", "float16", "bfloat16")
    dtype = d.other_dtype("scale", 1, percent=8)
    d.tensor("scale", _parameter_shape(d, "scale", shape, axis), dtype)
    d.output("y", len(shape), dtype)


@generator("InstanceNormalization", "GroupNormalization")
def by_channels(d: Draft) -> None:
    grouped = d.op == "GroupNormalization"
    shape = _shape(d, {2: 6} | _IMAGE_RANKS if grouped else _IMAGE_RANKS, 3)
    _epsilon(d)
    if grouped:
        divisors = [n for n in range(1, shape[1] + 1) if shape[1] % n == 0] or [1, 2]
        d.set("num_groups", divisors[d.choices.integer("num_groups", 0, len(divisors) - 1)])
        _stash_type(d, "float64", "float16", "bfloat16")
    d.tensor("x", shape)
    d.tensor("scale", shape[1:2])
    d.tensor("bias", shape[1:2])
    d.output("y", len(shape))


# Before version 29 the function body mixes in a float32, so the checker refuses other types.
@generator(
    "MeanVarianceNormalization", takes=lambda version, dtype: version >= 29 or dtype == "float32"
)
def mean_variance_normalization(d: Draft) -> None:
    shape = _shape(d, {0: 2, 1: 10, 2: 15, 3: 18, 4: 42, 5: 9, 6: 3, 7: 1}, 1)
    rank = len(shape)
    axes = [0, 2, 3]
    if rank < 4 or d.choices.flag("other axes", 60):
        axes = d.axes("axes", "x", range(rank), rank, negative=d.version >= 13)
        if not axes and rank and not d.choices.flag("empty axes", 12):
            axes = [rank - 1]
    d.set("axes", axes)
    if d.version == 13:  # the checker does not give this version's function body the default
        d.attributes["axes"] = axes
    _epsilon(d)
    d.tensor("x", shape)
    d.output("y", rank)
