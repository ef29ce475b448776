"""Convolutions and pools, with what is folded into them."""

import contextlib

import numpy as np

from opdiff.strategies.graph.builder import Misfit, Tensor
from opdiff.strategies.graph.motifs.layers import (
    IMAGES,
    activation,
    batch_norm,
    cast,
    convolution,
    per_channel,
    pool,
    transposed,
)
from opdiff.strategies.graph.motifs.registry import ACTIVATIONS, SINGLE, motif
from opdiff.strategies.graph.sketch import Sketch

_FOLDED = "BatchNormalization Add Mul"
_POOLS = "MaxPool AveragePool GlobalAveragePool GlobalMaxPool"
_BLOCKED = f"{_POOLS} Concat Resize Sum Transpose Conv"


def _after_convolution(g: Sketch, op: str, y: Tensor) -> Tensor:
    if op == "BatchNormalization":
        return batch_norm(g, y)
    if op in ("Add", "Mul"):
        return g(op, y, per_channel(g, y) if g.chance(65) else g.either(y.shape, 20))
    return activation(g, y, op)


@motif("Conv", f"{_FOLDED} {ACTIVATIONS}", dtypes=SINGLE, nodes=3, weight=4)
def convolution_and_what_follows(g: Sketch) -> None:
    y = convolution(g, g.data(IMAGES, empty_percent=1))
    for _ in range(g.pick((1, 1, 2, 2, 3))):
        y = _after_convolution(g, g.one_of(f"{_FOLDED} " * 5 + f"Relu Clip {ACTIVATIONS}"), y)


@motif("ConvTranspose", f"{_FOLDED} Relu", dtypes=SINGLE, weight=0.3)
def transposed_convolution_and_what_follows(g: Sketch) -> None:
    _after_convolution(g, g.one_of(f"{_FOLDED} Relu"), g.drawn("ConvTranspose", g.data(IMAGES, 0)))


@motif(
    "Pad",
    "Conv MaxPool AveragePool Cast",
    dtypes=SINGLE | {"uint8": 4, "int8": 4},
    weight=3,
    enclosed=50,
)
def pad_before_window(g: Sketch) -> None:
    x = g.data(IMAGES, empty_percent=0)
    before, after = ([0, 0, *(g.pick((0, 1, 1, 2)) for _ in x.shape[2:])][: x.rank] for _ in "ab")
    zero = g.pick((None, None, 0)) if g.opset >= 11 else None
    y = g("Pad", x, pads=before + after, constant_value=zero)
    if g.wants("Cast", 12):
        y = cast(g, y, "float32")
    op = g.one_of("Conv MaxPool AveragePool")
    if op == "Conv":
        convolution(g, y)
    else:
        pool(g, op, y)


@motif("Conv", f"{_BLOCKED} {_FOLDED} {ACTIVATIONS}", dtypes=SINGLE, nodes=5, weight=2)
def blocked_layout(g: Sketch) -> None:
    """Channels in whole blocks keep a run of nodes in the runtime's own layout."""
    channels, filters = g.pick((3, 8, 8, 16, 12)), g.pick((8, 16, 16, 4, 20))
    size = g.pick((1, 1, 2)), g.pick((1, 2, 3, 4)), g.pick((1, 2, 3, 5))
    if g.wants("Transpose", 15):
        x = transposed(g, g.input((*size, channels)), [0, 3, 1, 2])
    else:
        x = g.input((size[0], channels, *size[1:]))
    y = convolution(g, x, filters)
    for _ in range(g.pick((1, 2, 3))):
        with contextlib.suppress(Misfit):
            y = _in_blocks(g, g.one_of(f"{_BLOCKED} {_FOLDED} Add Mul Relu Sigmoid"), x, y)


@motif("", f"{_POOLS} Relu", dtypes=SINGLE, nodes=1, weight=0.7, enclosed=80)
def pool_of_whole_blocks(g: Sketch) -> None:
    """Which the runtime may take into its own layout with no convolution before it."""
    g.drawn(g.one_of(_POOLS), g.input((1, g.pick((8, 16)), *g.rng.shape(2))))


def _in_blocks(g: Sketch, op: str, x: Tensor, y: Tensor) -> Tensor:
    if op == "Concat":
        return g(op, y, convolution(g, x, g.pick((8, 16, 4))), axis=1)
    if op == "Sum" or (op in ("Add", "Mul") and g.chance(70)):
        source = g("GlobalAveragePool", x) if g.chance(30) else x
        return g(op, y, convolution(g, source, g.pick((y.shape[1], y.shape[1], 1))))
    if op == "Resize":
        return g.drawn(op, y) if g.chance(30) else _upsampled(g, y)
    if op == "Transpose":
        return transposed(g, y, [0, 2, 3, 1])
    if op == "Conv":
        return convolution(g, y, g.pick((8, 16, 5)))
    return pool(g, op, y) if "Pool" in op else _after_convolution(g, op, y)


def _upsampled(g: Sketch, y: Tensor) -> Tensor:
    coordinates = ("asymmetric", "asymmetric", "half_pixel", "align_corners", "pytorch_half_pixel")
    return g(
        "Resize",
        y,
        scales=np.array([1, 1, g.pick((1, 2, 3)), 2], np.float32),
        roi=g.weight(0) if g.opset < 13 else None,
        mode=g.pick(("nearest", "linear")),
        coordinate_transformation_mode=g.pick(coordinates),
        nearest_mode=g.pick(("floor", "floor", None, "ceil")),
    )
