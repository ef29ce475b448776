"""An operator defined outside opdiff, as docs/adding-an-operator.md shows it."""

import numpy as np

from opdiff.operators import declare, generator, oracle, require, traits
from opdiff.traits import Trait

declare(
    "com.example.Roll",
    inputs={"X": ["float32", "int32"]},
    outputs={"Y": ["float32", "int32"]},
    attributes={"shift": 1},
)


@oracle("com.example.Roll", newest=1)
def roll(ctx, x, *, shift):
    require(x.ndim > 0, "X must have an axis")
    return np.roll(x, shift, axis=-1)


@generator("com.example.Roll")
def roll_cases(d):
    shape = d.shape("x", ranks={1: 2, 2: 2, 3: 1})
    d.tensor("x", shape)
    d.option("shift", {1: 2, 2: 1, -1: 1, 5: 1})
    d.output("y", len(shape))


@traits("com.example.Roll")
def roll_traits(step, x, *, shift):
    yield Trait("shift", "<" if shift < 0 else ">=", 0)
