"""Resizing, sampling grids and region pooling against PyTorch, on generated cases."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import floats, node_case, steps_and_results, verdict_on
from torch.nn import functional

from opdiff.judge.compare import compare


def agreements(op, count, compute):
    """How many cases agree. `compute` gives None for those that PyTorch has no answer to."""
    verdicts = Counter()
    for case, step, results in steps_and_results(op, count):
        if all(value.size and value.dtype.name != "bfloat16" for value in step.inputs):
            got = compute(*map(torch.tensor, step.inputs), **step.attributes)
            if got is not None:
                verdict = compare(results[0], got.numpy()).verdict
                assert verdict in ("agree", "unspecified", "imprecise"), case
                verdicts[verdict] += 1
    print(op, verdicts)
    return verdicts["agree"]


# PyTorch's arguments, and the attributes that mean the same.
RESIZES = [
    ({"mode": "nearest"}, 'coordinate_transformation_mode="asymmetric", nearest_mode="floor"'),
    ({"mode": "nearest-exact"}, 'nearest_mode="round_prefer_ceil"'),
    ({"mode": "linear"}, 'mode="linear"'),
    ({"mode": "bilinear"}, 'mode="linear"'),
    ({"mode": "trilinear"}, 'mode="linear"'),
    ({"mode": "bicubic"}, 'mode="cubic"'),
    (
        {"mode": "bicubic", "align_corners": True},
        'mode="cubic", coordinate_transformation_mode="align_corners"',
    ),
    ({"mode": "bilinear", "antialias": True}, 'mode="linear", antialias=1, exclude_outside=1'),
    (
        {"mode": "bicubic", "antialias": True},
        'mode="cubic", antialias=1, exclude_outside=1, cubic_coeff_a=-0.5',
    ),
]


@pytest.mark.parametrize(("arguments", "attributes"), RESIZES)
def test_resize(arguments, attributes):
    rng, agreed = np.random.default_rng(0), 0
    rank = {"linear": 1, "trilinear": 3}.get(arguments["mode"], 2)
    for _ in range(40):
        before, after = rng.integers(2, 14, (2, rank)).tolist()
        x = floats(rng.standard_normal((2, 2, *before)))
        node = f'y = Resize<{attributes}>(a, "", "", b)'
        case = node_case(node, 19, x, np.array([2, 2, *after]))
        verdict = verdict_on(
            case, functional.interpolate(torch.tensor(x), after, **arguments).numpy()
        )
        assert verdict in ("agree", "imprecise"), case
        agreed += verdict == "agree"
    assert agreed > 35


def test_grid_sample():
    def sample(x, grid, mode, padding_mode, align_corners):
        if x.dtype != grid.dtype or x.ndim not in ((4,) if "cubic" in mode else (4, 5)):
            return None
        if not (grid.abs() < 1e6).all():  # PyTorch turns coordinates into 32-bit integers
            return None
        mode = mode if mode.startswith(("bi", "nearest")) else f"bi{mode}"
        return functional.grid_sample(x, grid, mode, padding_mode, bool(align_corners))

    assert agreements("GridSample", 400, sample) > 250


@pytest.mark.filterwarnings("ignore:Since version")
def test_affine_grid():
    def grid(theta, size, align_corners):
        if not size.all():
            return None
        return functional.affine_grid(theta, size.tolist(), bool(align_corners))

    assert agreements("AffineGrid", 200, grid) > 150


def test_roi_align():
    def align(
        x,
        rois,
        images,
        mode,
        output_height,
        output_width,
        sampling_ratio,
        spatial_scale,
        coordinate_transformation_mode="",
    ):
        shift = 0.5 * (coordinate_transformation_mode == "half_pixel")
        pool = functional.avg_pool2d if mode == "avg" else functional.max_pool2d
        regions = []
        for image, corners in zip(images, rois.double() * spatial_scale - shift, strict=True):
            places, counts = [], []
            for axis, bins in enumerate((output_width, output_height)):
                start, end = corners[axis::2].tolist()
                counts.append(sampling_ratio or max(math.ceil((end - start) / bins), 1))
                edges = torch.linspace(start, end, 2 * bins * counts[-1] + 1, dtype=torch.float64)
                places.append((2 * edges[1::2] + 1) / x.shape[3 - axis] - 1)
            grid = torch.stack(torch.meshgrid(*places, indexing="xy"), -1)[None]
            samples = functional.grid_sample(
                x[image, None].double(), grid, "bilinear", "border", False
            )
            regions.append(pool(samples, counts[::-1]))
        return torch.cat(regions).to(x.dtype)

    assert agreements("RoiAlign", 150, align) > 110


def test_max_roi_pool():
    def pool(x, rois, pooled_shape, spatial_scale):
        regions = []
        for image, corners in zip(rois[:, 0], rois[:, 1:].double() * spatial_scale, strict=True):
            x1, y1, x2, y2 = corners.round().long().tolist()
            if min(x1, y1) < -8 or x2 > x.shape[3] + 7 or y2 > x.shape[2] + 7:
                return None  # past the padding
            padded = functional.pad(x[int(image)], [8] * 4, value=-math.inf)
            region = padded[:, y1 + 8 : max(y1, y2) + 9, x1 + 8 : max(x1, x2) + 9]
            regions.append(functional.adaptive_max_pool2d(region, pooled_shape))
        return torch.stack(regions)

    assert agreements("MaxRoiPool", 200, pool) > 150
