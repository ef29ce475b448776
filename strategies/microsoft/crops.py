"""CropAndResize."""

import math

import numpy as np

from opdiff.operators import generator
from opdiff.oracles.microsoft.crops import CROP_AND_RESIZE
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft

_OUTER, _SIDES = odds({1: 5, 2: 3, 3: 2}), odds({1: 1, 2: 3, 3: 4, 4: 4, 5: 4, 7: 3, 10: 2, 14: 1})
_SAMPLES = odds({1: 4, 2: 6, 3: 6, 4: 3, 5: 3, 7: 3, 14: 1})


@generator(CROP_AND_RESIZE)
def crop_and_resize(d: Draft) -> None:
    choose = d.choices
    shape = d.shape(
        "x",
        {4: 1},
        simplest_rank=4,
        usual=lambda axis: _OUTER if axis < 2 else _SIDES,
        limit=2**12,
        empty_percent=3,
    )
    d.tensor("x", shape)
    d.option("mode", {"bilinear": 3, "nearest": 2})
    d.number("extrapolation_value", -1, 0.1, -math.inf)
    size = [choose.integer(f"x[{axis}].samples", 1, 17, _SAMPLES) for axis in (2, 3)]
    most = d.room_beside(shape[1], size[0], max(size[1], shape[3]), limit=2**14)
    count = d.length("boxes", min(most, 40)) * bool(shape[0])
    kind = choose.pick("box", {"whole": 2, "inside": 8, "overhanging": 5, "any way round": 2})
    grain = choose.pick("corners at multiples of", {0.25: 2, 2**-4: 2, 0.1: 2, 2**-20: 3})
    margin = 0.5 * (kind == "overhanging")
    corners = np.round(d.rng().uniform(-margin, 1 + margin, (count, 2, 2)) / grain) * grain
    if kind == "whole":
        corners[:] = [[0], [1]]
    d.fixed(
        "rois",
        (corners if kind == "any way round" else np.sort(corners, 1)).reshape(-1, 4),
        d.dtype,
    )
    d.fixed("batch_indices", (-1 - np.arange(count)) % max(shape[0], 1), np.int32)
    d.fixed("crop_size", size, np.int32)
    d.output("y", 4)
