"""NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss."""

import numpy as np

from opdiff.core.dtypes import DType, integer_range
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.normalization.softmax import logits
from opdiff.strategies.shapes import Shape


@generator("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(d: Draft) -> None:
    shape = d.shape(
        "x",
        {2: 40, 3: 27, 4: 20, 5: 7, 6: 4, 7: 2},
        simplest_rank=2,
        limit=1 << 15,
        may_be_empty=lambda axis: axis != 1,  # with no class, no label is valid
    )
    reduction = d.option("reduction", {"mean": 4, "none": 3, "sum": 2})
    logits(d, "x", shape)
    d.fixed("labels", _labels(d, shape[:1] + shape[2:], shape[1], d.index_dtype("labels", 1)))
    if d.given("weights"):
        d.tensor("weights", shape[1:2])
    d.output("loss", len(shape) - 1 if reduction == "none" else 0)
    if len(d.schema.outputs) > 1 and d.choices.flag("log_prob", 45):
        d.output("log_prob", len(shape))


def _labels(d: Draft, shape: Shape, classes: int, dtype: DType) -> Array:
    """Also chooses ignore_index."""
    labels = np.arange(np.prod(shape)).reshape(shape) % classes
    if d.choices.flag("labels shuffled", 75):
        labels = d.rng().integers(classes, size=shape)
    # Cut to 32 bits, 2^32 would be class 0.
    indices = {"first": 0, "last": classes - 1, "past": classes, "-1": -1, "-100": -100}
    indices |= {"2^32": 2**32, "lowest": -(2**63)}
    name = d.choices.pick("ignore_index", {None: 7} | dict.fromkeys(indices, 1) | {"first": 2})
    if name:
        index, (lowest, highest) = indices[name], integer_range(dtype)
        d.set("ignore_index", index)
        ignored = d.choices.pick("ignored", {"as it comes": 3, "some": 6, "all": 1})
        if ignored != "as it comes" and lowest <= index <= highest:
            labels.flat[:: 1 if ignored == "all" else 3] = index
    return labels.astype(dtype)
