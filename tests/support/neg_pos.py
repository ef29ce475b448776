"""A plug-in with a function for its oracle, as docs/adding-an-operator.md shows it."""

from opdiff.operators import declare, generator
from opdiff.oracles import function_oracle

NAME, FLOAT = "ai.onnx.contrib.NegPos", ["float32"]
declare(NAME, inputs={"x": FLOAT}, outputs={"neg": FLOAT, "pos": FLOAT})

function_oracle("""
<domain: "ai.onnx.contrib", opset_import: ["": 18]>
NegPos (x) => (neg, pos) {
    zero = Constant<value_float = 0.0>()
    is_positive = Greater(x, zero)
    neg = Where(is_positive, zero, x)
    pos = Where(is_positive, x, zero)
}""")


@generator(NAME)
def neg_pos_cases(d):
    shape = d.elements("x")
    d.output("neg", len(shape))
    d.output("pos", len(shape))
