"""Normalizations, activations and attention, spelled out as exporters write them."""

import math

import numpy as np

from opdiff.core.net import INPUT
from opdiff.strategies.graph.builder import Tensor
from opdiff.strategies.graph.motifs.layers import cast, transposed
from opdiff.strategies.graph.motifs.registry import SINGLE, motif
from opdiff.strategies.graph.sketch import Sketch

_TOKENS = {3: 55, 2: 35, 4: 6, 1: 4}
_NORMS = range(17, 25)  # the opsets that have them as operators


def _mean_square_root(g: Sketch, x: Tensor, axes: list[int]) -> Tensor:
    squares = x**2 if g.chance(92) else x * x
    return g("Sqrt", g("ReduceMean", squares, axes=axes) + g.pick((1e-5, 1e-5, 0.25, 1, 1e-12)))


def _axes(g: Sketch, x: Tensor) -> list[int]:
    return list(g.pick({(-1,): 70, (x.rank - 1,): 15, (-2, -1): 10, (1,): 5}))


def _spelled_out_layer_norm(g: Sketch, x: Tensor) -> Tensor:
    dtype, axes = x.dtype, _axes(g, x)
    x = cast(g, x, "float32") if g.wants("Cast", 40 if dtype == np.float16 else 4) else x
    mean = g("ReduceMean", x, axes=axes)
    centred = x - mean
    y = (centred if g.chance(85) else x - mean) / _mean_square_root(g, centred, axes)
    y = cast(g, y, dtype) if y.dtype != dtype else y
    return y * g.weight(*x.shape[-len(axes) :]) + g.weight(*x.shape[-len(axes) :])


def _layer_norm(g: Sketch, x: Tensor, spelled_percent: float = 20) -> Tensor:
    if g.opset < 17 or g.wants("ReduceMean", spelled_percent):
        return _spelled_out_layer_norm(g, x)
    scale, bias = g.weight(*x.shape[-1:]), g.weight(*x.shape[-1:]) if g.chance(85) else None
    return g("LayerNormalization", x, scale, bias, epsilon=g.pick((None, 0.25, 1e-12)))


@motif("ReduceMean Sub Pow Add Sqrt Div Mul", "Cast", nodes=9, weight=2)
def layer_norm(g: Sketch) -> None:
    _spelled_out_layer_norm(g, g.data(_TOKENS, empty_percent=1))


@motif("Pow ReduceMean Add Sqrt Div Mul", "Cast Reciprocal", weight=1.5)
def rms_norm(g: Sketch) -> None:
    x = g.data(_TOKENS, empty_percent=1)
    dtype, axes = x.dtype, _axes(g, x)
    x = cast(g, x, "float32") if g.wants("Cast", 40 if dtype == np.float16 else 4) else x
    root = _mean_square_root(g, x, axes)
    y = x * g("Reciprocal", root) if g.wants("Reciprocal", 6) else x / root
    (cast(g, y, dtype) if y.dtype != dtype else y) * g.weight(*x.shape[-len(axes) :])


@motif(
    "Add LayerNormalization",
    "RMSNormalization MatMul Cast",
    nodes=3,
    weight=2.5,
    opsets=_NORMS,
)
def skip_and_norm(g: Sketch) -> None:
    x = g.data({3: 80, 2: 20}, empty_percent=2)
    hidden = x.shape[-1:]
    y = x @ g.weight(*hidden, *hidden) if g.wants("MatMul", 30) else x
    g.symbolic_percent = 20 if y is x else 60  # or the product and its bias become a Gemm
    y = y + g.weight(*hidden) if g.chance(35 if y is x else 80) else y
    y = y + g.either(g.pick({x.shape: 8, (1, *x.shape[1:]): 1, x.shape[1:]: 1}), 10)
    if g.opset >= 23 and g.wants("RMSNormalization", 30):
        g("RMSNormalization", y, g.weight(*hidden))
    else:
        _layer_norm(g, y)


def _biased(g: Sketch, percent: float = 30) -> Tensor:
    x = g.data()
    return x + g.weight(*x.shape[-1:]) if g.chance(percent) else x


def _half_of_x_times(g: Sketch, x: Tensor, gate: Tensor) -> Tensor:
    return (x * 0.5) * gate if g.chance(50) else (x * gate) * 0.5


@motif("Div Erf Add Mul", nodes=5, weight=1.5)
def gelu(g: Sketch) -> None:
    x = _biased(g)
    _half_of_x_times(g, x, g("Erf", x / math.sqrt(2)) + 1)


@motif("Mul Add Tanh", "Pow Cast", nodes=8, weight=1.5, enclosed=80)
def gelu_by_tanh(g: Sketch) -> None:
    x, root = _biased(g), math.sqrt(2 / math.pi)
    if g.wants("Pow", 50):
        inner = (x + x**3 * 0.044715) * root
    else:
        inner = (x * 0.044715 * x + 1) * (x * root)
    _half_of_x_times(g, x, g("Tanh", inner) + 1)


@motif("Add", "Gelu Softmax Dropout", nodes=2, weight=1.2, opsets=range(20, 24))
def bias_before_activation(g: Sketch) -> None:
    x = _biased(g, 100)
    op = g.one_of("Gelu Gelu Softmax Dropout" if g.opset >= 20 else "Softmax Dropout")
    y = g.drawn(op, x) if op != "Dropout" else g(op, x)
    if op == "Dropout":
        y + g.input(y.shape)


@motif("Sigmoid Mul", "Split HardSigmoid", weight=2)
def gated_by_sigmoid(g: Sketch) -> None:
    x = g.data()
    gate = g.one_of("Sigmoid " * 6 + "HardSigmoid")
    y = x * g(gate, x * g.pick((1.702, 1.5, 2, -1)) if g.chance(55) else x)
    if g.chance(25):
        y * g.input(y.shape)


@motif("MatMul Softmax Transpose", "Mul Div Add Where", nodes=5)
def dot_product_attention(g: Sketch) -> None:
    query = g.data({3: 1, 4: 2}, empty_percent=0)
    axes = list(range(query.rank))
    key = transposed(g, g.input(query.shape), axes[:-2] + axes[-2:][::-1])
    scores = g(g.one_of("Mul Div"), query @ key, g.pick((2, 0.5, 0.35)))
    if g.wants("Where", 25):
        scores = g(
            "Where",
            g.input(scores.shape[-2:], np.dtype(bool)),
            scores,
            g.leaf(np.array(-1e4, g.dtype)),
        )
    elif g.wants("Add", 50):
        scores = scores + g.either(scores.shape[-2:])
    g("Softmax", scores, axis=-1) @ g.input(query.shape)


@motif(
    "MatMul Add Reshape Transpose Div Softmax Unsqueeze Sub Mul",
    "LayerNormalization Cast Gather",
    dtypes=SINGLE,
    nodes=47,
    opsets=(11, 12),  # onnxruntime fuses it in no later one
)
def bert_attention(g: Sketch) -> None:
    batch, tokens, heads, each = g.pick((1, 2)), g.pick((2, 3, 4)), g.pick((1, 2)), g.pick((2, 4))
    hidden, g.symbolic_percent = heads * each, 80
    is_seen = (g.rng.numbers.random((batch, tokens)) < 0.75) | (np.arange(tokens) == 0)
    mask = g.leaf(is_seen.astype(g.pick((np.int64, np.int64, np.int32))), INPUT)
    if g.wants("Gather", 50):
        x = _embeddings(g, batch, tokens, hidden)
    else:
        x = g.leaf(g.rng.values((batch, tokens, hidden), g.dtype), INPUT, is_free=True)
    x = _layer_norm(g, x, spelled_percent=0)

    def linear(x: Tensor) -> Tensor:
        weights = g.rng.values((hidden, hidden), g.dtype) / np.array(4, g.dtype)
        return g("MatMul", x, weights) + g.weight(hidden)

    def split(perm: list[int]) -> Tensor:
        return transposed(g, g("Reshape", linear(x), [0, 0, heads, each]), perm)

    scores = (split([0, 2, 1, 3]) @ split([0, 2, 3, 1])) / math.sqrt(each)
    mask = cast(g, g("Unsqueeze", g("Unsqueeze", mask, axes=[1]), axes=[2]), g.dtype)
    weights = g("Softmax", scores + (1 - mask) * -10000, axis=3)
    mixed = transposed(g, weights @ split([0, 2, 1, 3]), [0, 2, 1, 3])
    linear(g("Reshape", mixed, [0, 0, hidden])) + x


def _embeddings(g: Sketch, batch: int, tokens: int, hidden: int) -> Tensor:
    """Of words, places and segments."""
    dtype = g.pick((np.int64, np.int64, np.int32))
    words, segments = (
        g.leaf(g.rng.numbers.integers(-2 * g.chance(15), 2, (batch, tokens)).astype(dtype), INPUT)
        for _ in range(2)
    )
    shape, zero, one = g("Shape", words), np.array(0), np.array(1)
    count = g("Range", zero, g("Gather", shape, one), one)
    places = g("Expand", g("Unsqueeze", count, axes=[0]), g("Shape", words))
    x = g("Gather", g.weight(5, hidden), words) + g("Gather", g.weight(tokens, hidden), places)
    return x + g("Gather", g.weight(2, hidden), segments)
