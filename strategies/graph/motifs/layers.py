"""Pieces that several motifs are made of."""

from opdiff.core.dtypes import DTYPES, DType, onnx_code
from opdiff.strategies.graph.builder import Tensor
from opdiff.strategies.graph.motifs.registry import ACTIVATIONS
from opdiff.strategies.graph.sketch import Sketch

IMAGES = {3: 22, 4: 68, 5: 10}
MATRICES = {2: 50, 3: 35, 4: 12, 1: 6}


def cast(g: Sketch, x: Tensor, dtype: DType | str) -> Tensor:
    return g("Cast", x, to=onnx_code(DTYPES[dtype] if isinstance(dtype, str) else dtype))


def activation(g: Sketch, x: Tensor, op: str = "") -> Tensor:
    op = op or g.one_of(f"Relu Relu Clip {ACTIVATIONS}")
    if op == "Clip" and g.chance(70):
        return g("Clip", x, min=g.pick((0, 0, -1, -2, 1, None)), max=g.pick((6, 2, 1, None)))
    return g.drawn(op, x)


def batch_norm(g: Sketch, x: Tensor) -> Tensor:
    if g.chance(15):
        return g.drawn("BatchNormalization", x)
    channels = x.shape[1:2] or (1,)
    parameters = (g.weight(*channels, positive=name == "var") for name in ("s", "b", "mean", "var"))
    return g("BatchNormalization", x, *parameters, epsilon=g.pick((None, None, 0.25)))


def per_channel(g: Sketch, x: Tensor) -> Tensor:
    """A constant for each channel of an image."""
    return g.weight(*[1] * g.chance(40), *x.shape[1:2], *[1] * (x.rank - 2))


def convolution(g: Sketch, x: Tensor, filters: int = 0) -> Tensor:
    """Half of the time as in a real network, and else any that the operator's generator makes."""
    if x.rank < 3 or (not filters and g.chance(50)):
        return g.drawn("Conv", x)
    channels, kernel, axes = x.shape[1], g.pick((1, 1, 3, 3, 2)), x.rank - 2
    group = g.pick({1: 8, channels: 2, 2 - channels % 2: 1}) or 1
    filters = channels if group > 1 else filters or g.rng.length()
    return g(
        "Conv",
        x,
        g.weight(filters, channels // group, *[kernel] * axes),
        g.weight(filters) if g.chance(60) else None,
        pads=[(kernel - 1) // 2] * axes + [kernel // 2] * axes if kernel > 1 else None,
        strides=[2] * axes if g.chance(15) else None,
        group=group if group > 1 else None,
    )


def pool(g: Sketch, op: str, x: Tensor) -> Tensor:
    if x.rank < 3 or op.startswith("Global") or g.chance(45):
        return g.drawn(op, x, indices=g.chance(12))
    axes = x.rank - 2
    kernel = (
        [g.pick((1, 2, 2, 3))] * axes if min(x.shape[2:]) > 2 else [min(n, 2) for n in x.shape[2:]]
    )
    pads = g.pick((None, [0] * 2 * axes, [length // 2 for length in kernel] * 2))
    include = g.pick((None, 1)) if op == "AveragePool" else None
    strides = g.pick((None, kernel))
    return g(op, x, kernel_shape=kernel, pads=pads, strides=strides, count_include_pad=include)


def transposed(g: Sketch, x: Tensor, perm: list[int] | None = None) -> Tensor:
    if perm is None and (x.rank < 2 or g.chance(12)):
        return g("Transpose", x)
    return g("Transpose", x, perm=perm or g.rng.permutation(x.rank))


def inverse(perm: list[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)
