"""A plug-in whose result is rounded, as docs/adding-an-operator.md shows it."""

from opdiff.operators import declare, generator, oracle
from opdiff.oracles import Approx, sigmoid, working_precision

NAME, TYPES = "com.example.ScaledSiLU", ["float32", "float16"]
declare(NAME, inputs={"X": TYPES}, outputs={"Y": TYPES}, attributes={"alpha": 1.0})


@oracle(NAME, newest=1)
def scaled_silu(ctx, x, *, alpha):
    precision = working_precision(ctx.profile, x.dtype)
    z = (Approx.of(x, precision) * Approx.attribute(alpha, precision)).rounded_to(x.dtype)
    return (z * sigmoid(z).rounded_to(x.dtype)).stored(x.dtype)


@generator(NAME)
def scaled_silu_cases(d):
    shape = d.elements("x")
    d.number("alpha", 2, 0.5)
    d.output("y", len(shape))
