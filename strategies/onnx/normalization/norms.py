"""Division by a norm: LpNormalization and LRN."""

from opdiff.operators import generator
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.normalization.softmax import NO_SCALARS
from opdiff.strategies.shapes import SMALL

_CHANNELS = odds(dict.fromkeys(range(1, 10), 1))
# Few runtimes take an even window.
_WINDOWS = odds({1: 14, 2: 3, 3: 35, 4: 3, 5: 25, 6: 1, 7: 9, 9: 5, 11: 3, 33: 2})


@generator("LpNormalization")
def lp_normalization(d: Draft) -> None:
    shape = d.shape("x", NO_SCALARS)
    d.set("axis", d.axis("axis", len(shape), simplest=-1))
    d.option("p", {2: 1, 1: 1})
    d.tensor("x", shape)
    d.output("y", len(shape))


@generator("LRN")
def lrn(d: Draft) -> None:
    shape = d.shape(
        "x",
        {3: 6, 4: 88, 5: 5, 6: 1},
        simplest_rank=4,
        usual=lambda axis: _CHANNELS if axis == 1 else SMALL,
        limit=1 << 15,
    )
    d.set("size", d.choices.integer("size", 1, 33, _WINDOWS))
    # The default alpha all but hides the window. Runtimes have their own code for some betas.
    for name, others in (
        ("alpha", {1.0: 30, 0.5: 15, 3.0: 15, 0.0: 1}),
        ("beta", {1.0: 15, 0.5: 15, 2.0: 8, 0.25: 8, 0.0: 1, -1.0: 1}),
        ("bias", {2.0: 15, 0.5: 15, 0.0: 6}),
    ):
        d.option(name, {d.schema.defaults[name]: 35} | others)
    d.tensor("x", shape)
    d.output("y", len(shape))
