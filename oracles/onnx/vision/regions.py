"""Pooling over regions of interest."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from opdiff.core.dtypes import float_info
from opdiff.core.expectation import Expectation, OneOf, Unspecified, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import ANY_ZERO, Approx, Precision, working_precision
from opdiff.oracles.onnx.vision.sampling import interpolated, is_short, resample, taps
from opdiff.traits import Fact, Facts, Trait, about, contents, count_traits, holding, that

_MOST_SAMPLES = 1 << 12  # on one axis of one region


@dataclass(frozen=True)
class _Samples:
    """Where a region is sampled on one axis, bin after bin."""

    at: Approx  # brought into the image
    dropped: Array  # these count as 0
    doubtful: Array  # these may or may not

    @classmethod
    def of(
        cls, at: Array, error: float, size: int, margin: float, precision: Precision
    ) -> "_Samples":
        beyond = np.maximum(-at, at - (size - 1)) - margin
        inside = Approx(np.clip(at, 0, size - 1), error, precision)
        return cls(inside, beyond > 0, (np.abs(beyond) <= error) & (error > 0))


@oracle("RoiAlign", newest=22)
def roi_align(
    ctx: Context,
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Expectation:
    bins, transform = (output_height, output_width), coordinate_transformation_mode
    require(mode in ("avg", "max"), f"no mode {mode}")
    require(transform in ("half_pixel", "output_half_pixel"), f"no transformation {transform}")
    require(sampling_ratio >= 0, "sampling_ratio cannot be negative")
    require(
        batch_indices.ndim == 1 and rois.shape == (len(batch_indices), 4), "rois must be [n, 4]"
    )
    if (trivial := _trivial(x, batch_indices, rois, bins)) is not None:
        return trivial
    precision = working_precision(ctx.profile, x.dtype)
    shift = 0.5 * (transform == "half_pixel")
    corners = rois.astype(np.float64)[:, [1, 0, 3, 2]] * spatial_scale
    unknown = Approx(np.zeros((x.shape[1], *bins)), np.inf, precision)

    def samples(edges: Array, axis: int, least: int, margin: float) -> _Samples | None:
        """Ruling roi-degenerate: None if inside out, or if the count of samples is open."""
        start, end = edges[axis::2].tolist()
        extent = max(end - start, least)
        error = 8 * precision.unit * (abs(start) + abs(end) + 1)
        short = is_short(edges[axis::2], 2**10).all() and is_short(spatial_scale, 2**10)
        counts = {math.ceil((extent + e * (not short)) / bins[axis]) for e in (-error, error)}
        count = sampling_ratio or (counts.pop() if len(counts) == 1 else 0)
        if end < start or not 0 < count * bins[axis] <= _MOST_SAMPLES:
            return None
        at = start - shift + (np.arange(count * bins[axis]) + 0.5) * extent / bins[axis] / count
        exact = short and (count * bins[axis]).bit_count() == 1 and count * bins[axis] <= 16
        return _Samples.of(at, error * (not exact), x.shape[2 + axis], margin, precision)

    def reading(pool: Callable[..., Approx], least: int, margin: float) -> Within:
        def sample(values: Approx) -> Approx:
            regions = []
            for image, edges in zip(batch_indices, corners, strict=True):
                rows, columns = (samples(edges, axis, least, margin) for axis in (0, 1))
                regions.append(
                    pool(values[image], rows, columns, bins) if rows and columns else unknown
                )
            return Approx.joined(lambda *parts: np.stack(parts), *regions)

        return interpolated(x, precision, sample)

    # Ruling roi-degenerate: the old mode is there for models that expect at least one cell.
    widened = not shift and (corners[:, 2:] - corners[:, :2] < 1).any()
    # Ruling roi-outside: over a cell away from the image is 0, as in Mask R-CNN, or the edge again.
    ends = np.maximum(corners[:, 2:], corners[:, :2] + widened) - shift
    outside = bool((corners - shift < -1).any() or (ends > x.shape[2:]).any())
    ways = [(n, m) for n in ((1, 0) if widened else (0,)) for m in (1, math.inf)[: 1 + outside]]
    return OneOf(
        [reading(partial(_pooled, mode=mode), *way) for way in ways],
        # Ruling roi-max: the node test takes the largest weighted corner, and interpolates nothing.
        [reading(_largest_corner, *ways[0])] if mode == "max" else [],
    )


def _trivial(x: Array, images: Array, rois: Array, bins: Sequence[int]) -> Expectation:
    """Checks what both operators ask. Gives the result if there is nothing to pool, else None."""
    require(x.ndim == 4, "the input must have rank 4")
    require(len(bins) == 2 and min(bins) > 0, "the output needs a positive height and width")
    require(((images >= 0) & (images < len(x)) & (images % 1 == 0)).all(), "no such image")
    if not (len(rois) and x.shape[1]):
        return np.zeros((len(rois), x.shape[1], *bins), x.dtype)
    if not x.size or not (np.abs(rois.astype(np.float64)) < 2**24).all():
        return Unspecified("the image is empty, or a region has no definite cells")
    return None


def _by_bin(array: Array, bins: Sequence[int]) -> Array:
    """[C, rows, columns] as [C, *bins, the samples of a bin]."""
    split = array.reshape(len(array), bins[0], -1, bins[1], array.shape[2] // bins[1])
    return split.swapaxes(2, 3).reshape(len(array), *bins, -1)


def _masked(
    values: Approx, image: Approx, rows: _Samples, columns: _Samples, bins: Sequence[int]
) -> Approx:
    dropped = rows.dropped[:, None] | columns.dropped
    # Ruling zero-weight: a dropped sample may be any cell of its channel times 0.
    unsound = (np.isnan(image.value) | np.isinf(image.error)).any((1, 2), keepdims=True)
    doubtful = rows.doubtful[:, None] | columns.doubtful | (dropped & unsound)
    zeros = values.constant(np.zeros(values.shape))
    return zeros.where(dropped, values).unknown_where(doubtful).moved(partial(_by_bin, bins=bins))


def _largest(samples: Approx) -> Approx:
    """Ruling roi-nan: unspecified with NaN."""
    error = np.where(np.isnan(samples.value), np.inf, samples.error).max(-1)
    overflow = np.broadcast_to(samples.overflow, samples.shape).any(-1)
    return Approx(samples.value.max(-1), error, samples.precision, overflow)


def _pooled(
    image: Approx, rows: _Samples, columns: _Samples, bins: Sequence[int], mode: str
) -> Approx:
    values = resample(resample(image, 1, taps(rows.at)), 2, taps(columns.at))
    samples = _masked(values, image, rows, columns, bins)
    count = samples.shape[-1]
    return (
        _largest(samples) if mode == "max" else samples.mean(lambda a: a.sum(-1), 4 * count, count)
    )


def _largest_corner(
    image: Approx, rows: _Samples, columns: _Samples, bins: Sequence[int]
) -> Approx:
    def corners(samples: _Samples, size: int) -> Iterator[tuple[Array, Approx]]:
        at = samples.at
        low = np.floor(at.value)
        for cells, weights in ((low, 1 - (at.value - low)), (low + 1, at.value - low)):
            weight = Approx(weights, at.error + at.precision.unit, at.precision)
            yield np.minimum(cells, size - 1).astype(np.int64), weight

    terms = [
        image[:, i[:, None], j] * (down[:, None] * across)
        for i, down in corners(rows, image.shape[1])
        for j, across in corners(columns, image.shape[2])
    ]
    largest = _largest(Approx.joined(lambda *parts: np.stack(parts, -1), *terms))
    # The text has nothing to say of this reading's rounding, so any cell's may count.
    slack = np.max(image.size * (rows.at.error + columns.at.error) + image.error)
    largest = Approx(largest.value, largest.error + slack, largest.precision)
    return _largest(_masked(largest, image, rows, columns, bins))


@oracle("MaxRoiPool", newest=22)
def max_roi_pool(
    ctx: Context, x: Array, rois: Array, *, pooled_shape: Sequence[int], spatial_scale: float
) -> Expectation:
    """Ruling roi-pool: the text defines no bins, so they are those of Fast R-CNN."""
    require(rois.ndim == 2 and rois.shape[1] == 5, "rois must be [n, 5]")
    numbers, values = rois.astype(np.float64), x.astype(np.float64)
    if (trivial := _trivial(x, numbers[:, 0], rois, pooled_shape)) is not None:
        return trivial

    def bins(start: float, end: float, count: int, real: Any, whole: Any) -> tuple[range, ...]:
        first, last = (whole(float(real(edge) * real(spatial_scale))) for edge in (start, end))
        step = real(max(last - first + 1, 1)) / real(count)
        edges = [real(i) * step for i in range(count + 1)]
        return tuple(range(first + math.floor(a), first + math.ceil(b)) for a, b in pairwise(edges))

    def pooled(regions: Sequence[Sequence[Sequence[range]]]) -> Within:
        results, empty = [], []
        for image, region in zip(numbers[:, 0], regions, strict=True):
            part, hollow = values[int(image)], np.array(False)
            for axis, ranges in enumerate(region, start=1):
                pieces = [
                    part[(slice(None),) * axis + (slice(max(r.start, 0), max(r.stop, 0)),)]
                    for r in ranges
                ]
                hollow = np.logical_or.outer(hollow, [not piece.size for piece in pieces])
                part = np.stack([piece.max(axis, initial=-np.inf) for piece in pieces], axis)
            results.append(part)
            empty.append([hollow])
        # An empty bin is 0, or else what a maximum starts from.
        fills = (0, -np.inf, float(float_info(x.dtype).min))
        value, *also = (np.where(empty, fill, results).astype(x.dtype) for fill in fills)
        return Within(value, np.where(np.isnan(results), np.inf, ANY_ZERO), also=also)

    # Halves may go either way, and the edges of bins may be worked out in any precision.
    readings = (
        tuple(
            (bins(y1, y2, pooled_shape[0], real, whole), bins(x1, x2, pooled_shape[1], real, whole))
            for _, x1, y1, x2, y2 in numbers.tolist()
        )
        for real in (Fraction, np.float32, float)
        for whole in (_round_away, round)
    )
    return OneOf([pooled(regions) for regions in dict.fromkeys(readings)])


def _round_away(number: float) -> int:
    return int(number + math.copysign(0.5, number))


@traits(
    "RoiAlign",
    "MaxRoiPool",
    enabling=[about("bins", "bins not square"), "fractional corners"],
    replaces=[contents("rois"), that("=", "output_height", "output_width", "sampling_ratio")],
    implies=[("region of no extent", "region under a cell wide")],
    edge=["region inside out", "region of no extent"],
)
def region_traits(step: Step, x: Array, rois: Array, *more: Array, **given: Any) -> Iterator[Fact]:
    corners = rois.astype(np.float64)[:, -4:] * given["spatial_scale"]
    extents = corners[:, 2:] - corners[:, :2]
    bins = given.get("pooled_shape") or (given["output_height"], given["output_width"])
    facts: Facts = {
        Trait("channels", ">", 1): x.shape[1] > 1,
        "later image": (more[0] if more else rois[:, 0]).any(),
        Trait("bins", ">", 1): max(bins) > 1,
        "bins not square": bins[0] != bins[1],
        "adaptive sampling": given.get("sampling_ratio") == 0,
        Trait("sampling_ratio", ">", 1): given.get("sampling_ratio", 0) > 1,
        "fractional corners": (corners % 1).any(),
        "scaled": given["spatial_scale"] != 1,
        "region leaves the image": ((corners < 0) | (corners > x.shape[:1:-1] * 2)).any(),
        "region under a cell wide": (extents < 1).any(),
        "region of no extent": (extents == 0).any(),
        "region inside out": (extents < 0).any(),
    }
    yield from holding(facts)
    yield from count_traits("regions", len(rois))
