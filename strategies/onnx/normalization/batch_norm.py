"""Normalization."""

from opdiff.operators import generator
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import RANKS


@generator("BatchNormalization")
def batch_normalization(d: Draft) -> None:
    # Version 1 takes NCHW only, and version 9 is the first to take a bare batch.
    allowed = [4] if d.version == 1 else range(2 if d.version < 9 else 1, 8)
    shape = d.shape(
        "x",
        {rank: 10 if rank == 1 else RANKS[rank] + 8 * (rank == 4) for rank in allowed},
        simplest_rank=2,
    )
    training = d.choices.flag("training", 45)
    for name, others in (
        ("epsilon", (1.0, 0.5, 0.0, 1e-3, 1e-12)),
        ("momentum", (0.25, 0.0, 1.0, 0.99, 0.1)),
    ):
        d.option(name, {d.schema.defaults[name]: 4} | dict.fromkeys(others, 1))
    per_cell = not d.option("spatial", {1: 3, 0: 1}) and d.version == 7
    if d.has("training_mode"):
        d.set("training_mode", int(training))
    if d.has("is_test"):
        # Y alone with is_test=0 is the form that most old models have.
        d.set("is_test", int(not training and not d.choices.flag("is_test left at 0", 25)))
    if d.has("consumed_inputs"):
        d.set("consumed_inputs", [0, 0, 0, 1, 1])

    parameters = shape[1:] if per_cell else shape[1:2] or (1,)
    scale_dtype = d.other_dtype("scale", 1, percent=15) if d.version >= 15 else d.dtype
    mean_dtype = d.other_dtype("mean", 3, percent=15) if d.version >= 14 else d.dtype
    d.tensor("x", shape)
    d.tensor("scale", parameters, scale_dtype)
    d.tensor("bias", parameters, scale_dtype)
    d.tensor("mean", parameters, mean_dtype)
    d.tensor("var", parameters, mean_dtype, nonnegative=True)

    d.fixed_output_count = True
    d.output("y", len(shape))
    if training:
        statistics = ["running_mean", "running_var", "saved_mean", "saved_var"]
        for name in statistics[: len(d.schema.outputs) - 1]:
            d.output(name, len(parameters), mean_dtype)
