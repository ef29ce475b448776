"""Matrix products, with what is folded into them."""

from opdiff.core.dtypes import DTYPES
from opdiff.strategies.graph.builder import Tensor
from opdiff.strategies.graph.motifs.layers import MATRICES, activation, batch_norm, cast, transposed
from opdiff.strategies.graph.motifs.registry import ACTIVATIONS, FLOATS, motif
from opdiff.strategies.graph.sketch import Sketch

_PRODUCTS = FLOATS | {"int32": 5, "int64": 3}


def _right_shape(g: Sketch, x: Tensor) -> tuple[int, ...]:
    terms = x.shape[-1:]
    columns = g.pick((*terms, *x.shape[-2:-1], g.rng.length(), g.rng.length()))
    return g.pick({(*terms, columns): 70, (*x.shape[:-2], *terms, columns): 18, terms: 12})


def _gemm(g: Sketch, x: Tensor, bias_percent: float) -> Tensor:
    if g.chance(35):
        return g.drawn("Gemm", x, None, **{"C given": g.chance(bias_percent)})
    columns, flipped = g.rng.length(), g.chance(40)
    weights = g.either((*x.shape[-1:], columns)[:: -1 if flipped else 1], 80)
    bias = g.weight(columns) if g.chance(bias_percent) or g.opset < 11 else None
    return g("Gemm", x, weights, bias, transB=1 if flipped else None)


@motif("MatMul Add", ACTIVATIONS, dtypes=_PRODUCTS, weight=3)
def linear_layer(g: Sketch) -> None:
    x = g.data(MATRICES, empty_percent=8)
    y = x @ g.either(_right_shape(g, x), 80)
    y = y + g.either(g.pick({y.shape[-1:]: 6, y.shape: 2, y.shape[-2:]: 1}), 80)
    if g.wants(op := g.one_of(ACTIVATIONS), 35):
        activation(g, y, op)


@motif("MatMul BatchNormalization", "Reshape Transpose Unsqueeze")
def product_and_batch_norm(g: Sketch) -> None:
    x = g.data({2: 80, 3: 20})
    y = x @ g.weight(*_right_shape(g, x))
    for op in ("Reshape", "Transpose", "Unsqueeze"):
        y = g.drawn(op, y) if g.wants(op, 18) else y
    batch_norm(g, y)


def _flipped(g: Sketch, shape: tuple[int, ...]) -> Tensor:
    """A Transpose whose result has this shape, mostly by a permutation that a product can take."""
    axes = list(range(len(shape)))
    perms = [axes[:-2] + axes[-2:][::-1]] * 4
    if len(axes) > 2:
        perms += [[*axes[1:], 0], [*axes[1:-1], 0, axes[-1]], g.rng.permutation(len(axes))]
    perm = g.pick(perms)
    source = tuple(shape[perm.index(axis)] for axis in axes)
    if not g.wants("Cast", 8):
        return transposed(g, g.either(source, 15), perm or None)
    return cast(g, transposed(g, g.input(source, DTYPES["float16"]), perm or None), g.dtype)


@motif("Transpose MatMul", "Mul Div Cast", dtypes=_PRODUCTS, weight=2.5)
def product_of_transposes(g: Sketch) -> None:
    shape, side = g.rng.shape(g.pick(MATRICES), 3), g.pick(("left", "right", "both"))
    x = g.input(shape) if side == "right" else _flipped(g, shape)
    right = _right_shape(g, x)
    y = x @ (g.either(right, 30) if side == "left" else _flipped(g, right))
    if g.wants(op := g.one_of("Mul Div"), 20):
        g(op, y, g.pick((2, 4, 3)))


@motif("MatMul", f"Mul Div {ACTIVATIONS} Softmax", dtypes=_PRODUCTS, nodes=3, weight=2)
def scaled_product(g: Sketch) -> None:
    def scaled(x: Tensor, percent: float) -> Tensor:
        return g(g.one_of("Mul Div"), x, g.pick((2, 4, 3, -2))) if g.chance(percent) else x

    x = g.data(MATRICES)
    y = scaled(scaled(x, 40) @ scaled(g.either(_right_shape(g, x), 35), 30), 65)
    if g.wants(op := g.one_of(f"{ACTIVATIONS} Softmax"), 25):
        activation(g, y, op)


@motif("Gemm", f"Sum Add Mul Transpose BatchNormalization {ACTIVATIONS}", nodes=3, weight=3)
def gemm_and_its_neighbours(g: Sketch) -> None:
    x = g.data({2: 1})
    y = _gemm(g, transposed(g, x, [1, 0]) if g.wants("Transpose", 30) else x, 50)
    for _ in range(g.pick((1, 1, 2))):
        op = g.one_of("Sum Sum Sum Add Mul Transpose Transpose BatchNormalization " + ACTIVATIONS)
        if op in ("Sum", "Add", "Mul"):
            y = g(op, y, g.either(g.pick((y.shape, y.shape[-1:], (*y.shape[:1], 1)))))
        elif op == "BatchNormalization":
            y = batch_norm(g, y)
        else:
            y = transposed(g, y) if op == "Transpose" else activation(g, y, op)


@motif("Transpose Gemm")
def gemm_of_transposes(g: Sketch) -> None:
    rows, terms, columns = g.rng.shape(3, 3)
    flip_a, flip_b = g.chance(30), g.chance(30)
    shapes = (rows, terms)[:: -1 if flip_a else 1], (terms, columns)[:: -1 if flip_b else 1]
    a, b = (_flipped(g, shape) if g.chance(65) else g.either(shape) for shape in shapes)
    bias = g.weight(*g.pick(((columns,), (rows, 1)))) if g.chance(45) or g.opset < 11 else None
    y = g("Gemm", a, b, bias, transA=flip_a or None, transB=flip_b or None)
    if g.chance(40):
        transposed(g, y)
