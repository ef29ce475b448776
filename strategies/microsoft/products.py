"""Products of floats, with what is fused before and after them."""

import numpy as np

from opdiff.operators import generator
from opdiff.oracles.microsoft.products import CONV, GEMM, MATMUL, TRANSPOSE_MATMUL
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.linear_algebra.matmul import column_count, left_shape, product_shapes
from opdiff.strategies.onnx.windows.convolution import convolution_shapes
from opdiff.strategies.shapes import Shape

# The parameters of each activation.
_PLAIN: dict[str, list[float]] = {"Relu": [], "Sigmoid": [], "Tanh": []}
_FUSED = _PLAIN | {"LeakyRelu": [0.25], "HardSigmoid": [0.2, 0.5]}
_AFTER_CONV = _FUSED | {"Clip": [0.0, 6.0]}
_AFTER_GEMM = _FUSED | {"Softsign": [], "Elu": [0.5], "ThresholdedRelu": [1.0], "Softplus": []}


def unflipped(d: Draft, side: str, shape: Shape, may_flip_batch: bool = False) -> Shape:
    """Chooses whether the operand is transposed, and gives the shape that it must then have."""
    axes = np.arange(len(shape))
    if d.option(f"trans{side}", {0: 3, 1: 2}) and len(shape) > 1:
        axes[-2:] = axes[-1], axes[-2]
    if may_flip_batch and d.option(f"transBatch{side}", {0: 3, 1: 2}):
        axes = np.array([axes[-2], *axes[:-2], axes[-1]])
    return tuple(shape[axis] for axis in axes)


@generator(MATMUL, TRANSPOSE_MATMUL)
def fused_matmul(d: Draft) -> None:
    a, b, rank = product_shapes(d, "A")
    d.number("alpha", 2, 0.125, -1, 0.35)
    for side, shape in (("A", a), ("B", b)):
        d.tensor(side, unflipped(d, side, shape, len(a) == len(b) > 2))
    d.output("Y", rank)


def _activation(d: Draft, functions: dict[str, list[float]]) -> list[float]:
    d.set("activation", name := d.choices.pick("activation", dict.fromkeys(functions, 1)))
    return functions[name]


@generator(GEMM, left_out={"activation_gamma": "only Selu has it, which has no oracle here"})
def fused_gemm(d: Draft) -> None:
    (rows, terms), long = left_shape(d, "A", {2: 1})
    columns = column_count(d, long, (), rows, terms)
    for name, value in zip(("alpha", "beta"), _activation(d, _AFTER_GEMM), strict=False):
        d.set(f"activation_{name}", value)
    d.number("alpha", 2, 0.125, -1)
    d.number("beta", 2, 0, 0.5)
    d.tensor("A", unflipped(d, "A", (rows, terms)))
    d.tensor("B", unflipped(d, "B", (terms, columns)))
    if d.given("C", 75):
        d.tensor("C", d.broadcast("C", "Y", (rows, columns)))
    d.output("Y", 2)


@generator(CONV)
def fused_conv(d: Draft) -> None:
    shape, weights, axes = convolution_shapes(d)
    if parameters := _activation(d, _AFTER_CONV):
        d.set("activation_params", parameters)
    d.tensor("x", shape)
    d.tensor("w", weights)
    if d.given("b", 70):
        d.tensor("b", weights[:1])
    if d.given("z", 35):
        d.tensor("z", (shape[0], weights[0], *(axis.count for axis in axes)))
    d.output("y", len(shape))
