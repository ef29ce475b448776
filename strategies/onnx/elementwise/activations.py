"""Activations."""

from opdiff.operators import generator
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.elementwise.operands import operand
from opdiff.strategies.onnx.elementwise.unary import CURVE, exponent_limits

_SLOPES = (2.0, 0.5, 1.0, 0.0, -1.0, 0.1, -0.3, 1.702, 100.0)
# The values that each float attribute takes besides its default.
_ATTRIBUTES: dict[str, dict[str, tuple[float, ...]]] = {
    **{op: {"alpha": _SLOPES} for op in ("LeakyRelu", "Elu", "Swish", "SwiGLU")},
    "Selu": {"alpha": _SLOPES, "gamma": _SLOPES},
    "Celu": {"alpha": tuple(alpha for alpha in _SLOPES if alpha)},  # it divides by alpha
    "HardSigmoid": {"alpha": (*_SLOPES, 1 / 6), "beta": (0.25, 0.0, 1.0, -0.5, 0.6, 3.0)},
    **{op: {} for op in ("Gelu", "GeGLU", "Sigmoid", "HardSwish", "Mish", "Softplus", "Softsign")},
}


@generator(*_ATTRIBUTES)
def activation(d: Draft) -> None:
    numbers = {name: d.number(name, *others) for name, others in _ATTRIBUTES[d.op].items()}
    d.option("approximate", {"none": 1, "tanh": 1})
    points = [-1, 3, -3, 20, -20, *exponent_limits(d)]
    if d.op == "HardSigmoid" and numbers["alpha"]:
        points = [(end - numbers["beta"]) / numbers["alpha"] for end in (0, 1)]
    is_gated = len(d.schema.inputs) == 2
    x = operand(d, "a" if is_gated else "x", spreads=CURVE, points=points, percent=20)
    if is_gated:
        operand(d, "b", x.shape)
    d.output("y", x.ndim)
