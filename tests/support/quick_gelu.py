"""One of onnxruntime's own operators as a plug-in, as docs/adding-an-operator.md shows it."""

from opdiff.operators import declare, generator, oracle
from opdiff.oracles import Approx, sigmoid, working_precision

NAME, TYPES = "com.microsoft.QuickGelu", ["float32", "float16"]
declare(NAME, inputs={"X": TYPES}, outputs={"Y": TYPES}, attributes={"alpha": 1.702})


@oracle(NAME, newest=1)
def quick_gelu(ctx, x, *, alpha):
    precision = working_precision(ctx.profile, x.dtype)
    value = Approx.of(x, precision)
    return (value * sigmoid(Approx.attribute(alpha, precision) * value)).stored(x.dtype)


@generator(NAME)
def quick_gelu_cases(d):
    shape = d.elements("x")
    d.number("alpha", 1, 0.5)
    d.output("y", len(shape))
