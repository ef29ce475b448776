"""Pooling over regions of interest."""

import math

import numpy as np

from opdiff.core.dtypes import float_info
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import FAR, Shape

_MOST_SAMPLES = 1 << 15
_OUTER = odds({1: 5, 2: 3, 3: 2}), odds({1: 12, 2: 6, 3: 4, 4: 1, 8: 1, 17: 1})
_LENGTHS = odds({1: 2, 2: 4, 3: 5, 4: 6, 5: 5, 6: 4, 7: 3, 8: 3, 10: 2, 14: 1})
_BINS = odds({1: 8, 2: 10, 3: 6, 4: 3, 5: 2, 7: 2})


@generator("RoiAlign")
def roi_align(d: Draft) -> None:
    shape = _image(d)
    d.option("mode", {"avg": 3, "max": 1})
    d.option("coordinate_transformation_mode", {"half_pixel": 1, "output_half_pixel": 1})
    ratio = d.option("sampling_ratio", {0: 5, 1: 2, 2: 4, 3: 1})
    bins = _bins(d)
    d.set("output_height", bins[0])
    d.set("output_width", bins[1])
    samples = [
        max(count * ratio, size + count) for count, size in zip(bins, shape[2:], strict=True)
    ]
    images, corners = _regions(d, shape, math.prod(samples))
    d.fixed("rois", corners, d.dtype)
    d.fixed("batch_indices", images, np.int64)
    d.output("y", 4)


@generator("MaxRoiPool")
def max_roi_pool(d: Draft) -> None:
    shape, bins = _image(d), _bins(d)
    d.set("pooled_shape", bins)
    images, corners = _regions(d, shape, math.prod(bins))
    d.fixed("rois", np.column_stack([images, corners]), d.dtype)
    d.output("y", 4)


def _image(d: Draft) -> Shape:
    shape = d.shape(
        "x",
        {4: 1},
        simplest_rank=4,
        usual=lambda axis: _OUTER[axis] if axis < 2 else _LENGTHS,
        limit=1 << 11,
        empty_percent=3,
    )
    d.tensor("x", shape)
    return shape


def _bins(d: Draft) -> list[int]:
    return [d.choices.integer(f"x[{axis}].bins", 1, 8, _BINS) for axis in (2, 3)]


def _regions(d: Draft, shape: Shape, work: int) -> tuple[Array, Array]:
    """The image that each region is in, and its x1, y1, x2, y2."""
    choose = d.choices
    scale = d.number("spatial_scale", 0.5, 2.0, 0.0625, 0.3)
    most = min(_MOST_SAMPLES // work // max(shape[1], 1), 18)
    count = d.length("regions", most) * bool(shape[0])
    kind = choose.pick("region", {"whole": 2, "inside": 12, "small": 3, "overhanging": 7})
    grain = choose.pick("corners at multiples of", {1: 4, 0.5: 2, 0.25: 2, 2**-20: 4})
    odd = choose.pick("last region", {None: 90, "a point": 5, "outside": 6, "inside out": 1})

    rng, sizes = d.rng(), np.array(shape[:1:-1])
    margin = 3 * (kind == "overhanging")
    start, end = np.sort(rng.uniform(-margin, sizes + margin, (2, count, 2)), 0)
    if kind == "whole":
        start, end = 0 * start, 0 * end + sizes
    elif kind == "small":
        end = start + rng.random((count, 2))
    start, end = np.floor(start / grain) * grain, np.ceil(end / grain) * grain
    if odd == "a point":
        end[-1:] = start[-1:]
    elif odd == "outside":
        far = choose.pick("last region at", {2: 3} | dict.fromkeys((*FAR[:2], -FAR[1]), 1))
        start[-1:], end[-1:] = sizes + far, sizes + far + 2
    elif odd == "inside out":
        start[-1:], end[-1:] = end[-1:].copy(), start[-1:].copy()
    batch = min(max(shape[0], 1), 256)  # beyond that, bfloat16 cannot name the image
    farthest = float(float_info(d.dtype).max) / 2
    corners = np.clip(np.hstack([start, end]) / scale, -farthest, farthest)
    # Dividing by an inexact scale would leave the adaptive count of samples hanging on rounding.
    corners = corners if scale * 256 % 1 == 0 else np.round(corners) * 1.01
    return (batch - 1 - np.arange(count)) % batch, corners
