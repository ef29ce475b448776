"""Sampling grids."""

import math

import numpy as np

from opdiff.core.dtypes import DTYPES
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.oracles.onnx.vision.sampling import is_numeric
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import FAR, Shape

_MOST_READS = 1 << 17  # output elements times the cells that each one reads
_OUTER = odds({1: 6, 2: 3, 3: 1}), odds({1: 12, 2: 6, 3: 4, 4: 1, 8: 1, 17: 1})
_LENGTHS = odds({1: 3, 2: 6, 3: 6, 4: 6, 5: 4, 6: 2, 7: 1, 8: 2, 9: 1})
_LOCATIONS = {"centre": 1, "rising": 3, "eighths": 8, "on cells": 5, "random": 10, "any": 3}


@generator("GridSample")
def grid_sample(d: Draft) -> None:
    prefix, often = "bi" * (d.version == 16), 20 if is_numeric(d.dtype) else 1
    mode = d.option(
        "mode", {f"{prefix}linear": often, "nearest": 16, f"{prefix}cubic": often * 3 // 4}
    )
    d.option("padding_mode", {"zeros": 1, "border": 1, "reflection": 1})
    align_corners = d.option("align_corners", {0: 1, 1: 1})
    # Images come first, being all that some runtimes take.
    ranks = {4: 1} if d.version == 16 else {3: 3, 4: 60, 5: 4 if "cubic" in mode else 40, 6: 1}
    shape = d.shape(
        "x",
        ranks,
        simplest_rank=4,
        usual=lambda axis: _OUTER[axis] if axis < 2 else _LENGTHS,
        limit=1 << 12,
        empty_percent=4,
    )
    d.tensor("x", shape)
    reads = (1 if mode == "nearest" else 5 if "cubic" in mode else 3) ** (len(shape) - 2)
    room = _MOST_READS // reads // math.prod(max(n, 1) for n in shape[:2])
    lengths = []
    for axis in range(2, len(shape)):
        lengths.append(d.length(f"x[{axis}].out", room, _LENGTHS, empty_percent=1))
        room //= max(lengths[-1], 1)
    types = d.schema.inputs[1].dtypes
    usual = d.dtype if d.dtype in types else DTYPES["float32"]
    dtype = d.choices.pick("grid dtype", {usual: 30} | {t: 1 for t in types if t != usual})
    spans = np.array(shape[:1:-1]) - align_corners
    grid_shape = (shape[0], *lengths, len(lengths))
    values = _locations(d, grid_shape, spans)
    d.tensor("grid", grid_shape, dtype, adjust=lambda free: free if values is None else values)
    d.output("y", len(shape))


def _locations(d: Draft, shape: Shape, spans: Array) -> Array | None:
    """None stands for free values, which may be huge or not finite."""
    kind = d.choices.pick("locations", _LOCATIONS)
    reach = d.choices.pick("reach", {1: 8, 1.5: 8, 4: 4, 50: 1, **dict.fromkeys(FAR, 1)})
    count, rng = math.prod(shape), d.rng()
    spread = rng.uniform(-reach, reach, shape)
    match kind:
        case "centre":
            return np.zeros(shape)
        case "rising":
            return np.asarray((np.arange(count).reshape(shape) * 3 % 17 / 8 - 1) * reach)
        case "eighths":
            return np.round(spread * 8) / 8
        case "on cells":  # and halfway between them
            return np.asarray(np.round((spread + 1) * spans) / np.maximum(spans, 1) - 1)
        case "random":
            return spread
    return None


@generator("AffineGrid")
def affine_grid(d: Draft) -> None:
    d.option("align_corners", {0: 1, 1: 1})
    size = d.shape(
        "size",
        {4: 1, 5: 1},
        simplest_rank=4,
        usual=lambda axis: _OUTER[axis] if axis < 2 else _LENGTHS,
        limit=1 << 14,
    )
    d.tensor("theta", (size[0], len(size) - 2, len(size) - 1))
    d.fixed("size", size, np.int64)
    d.output("grid", len(size))
