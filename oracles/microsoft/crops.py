"""CropAndResize, which is Resize's tf_crop_and_resize on each of several boxes."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from opdiff.core.expectation import Expectation, Unspecified, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, require, traits
from opdiff.oracles.bounds import Approx, Precision, working_precision
from opdiff.oracles.microsoft.fused import INT32, REALS, named, require_shape
from opdiff.oracles.onnx.vision.sampling import interpolated, is_short, resample, taps
from opdiff.traits import Fact, Facts, contents, count_traits, holding

(CROP_AND_RESIZE,) = named("CropAndResize")
_FARTHEST = 2**10  # images away; beyond that a rounded coordinate has no definite cell

declare(
    CROP_AND_RESIZE,
    inputs={"X": REALS, "rois": REALS, "batch_indices": INT32, "crop_size": INT32},
    outputs={"Y": REALS},
    attributes={"mode": "bilinear", "extrapolation_value": 0.0},
)


class _Samples(NamedTuple):
    """Where each box is sampled on one axis, as [boxes, samples]."""

    at: Approx  # brought into the image
    outside: Array  # for certain
    inside: Array


def _samples(edges: Array, count: int, size: int, precision: Precision) -> _Samples:
    start, end = (edges * (size - 1)).T[..., None]
    shares = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
    at = start + shares * (end - start)
    is_exact = is_short(edges, 4).all(1, keepdims=True) & (size <= 256)
    is_exact &= count in (1, 2, 3, 5, 9, 17)  # the step is a power of two
    error = (
        6 * precision.unit * (np.abs(start) + shares * (np.abs(start) + np.abs(end))) * ~is_exact
    )
    beyond = np.maximum(-at, at - (size - 1))
    return _Samples(
        Approx(np.clip(at, 0, size - 1), error, precision), beyond > error, beyond <= -error
    )


def _nearest(images: Array, chosen: Array, rows: Approx, columns: Approx) -> Within:
    """Either cell at a tie."""

    def cells(at: Approx, size: int) -> list[Array]:
        ends = np.ceil(at.value - at.error - 0.5), np.floor(at.value + at.error + 0.5)
        return [np.clip(end, 0, size - 1).astype(np.int64) for end in ends]

    pairs = product(cells(rows, images.shape[2]), cells(columns, images.shape[3]))
    first, *others = (
        np.moveaxis(images[chosen[:, None, None], :, r[:, :, None], c[:, None]], -1, 1)
        for r, c in pairs
    )
    is_open = (rows.error > 0.5)[:, None, :, None] | (columns.error > 0.5)[:, None, None]
    return Within(first, np.where(is_open, np.inf, 0), also=others)


@oracle(CROP_AND_RESIZE, newest=1)
def crop_and_resize(
    ctx: Context,
    x: Array,
    rois: Array,
    chosen: Array,
    size: Array,
    *,
    mode: str,
    extrapolation_value: float,
) -> Expectation:
    """Ruling crop-boxes."""
    require(mode in ("bilinear", "nearest"), f"there is no mode {mode}")
    require(x.ndim == 4 and chosen.ndim == 1, "an operand has a wrong rank")
    require_shape("rois", rois, (len(chosen), 4))
    require(size.shape == (2,) and (size > 0).all(), "needs a positive height and width")
    require(((chosen >= 0) & (chosen < len(x))).all(), "no such image")
    shape = (len(rois), x.shape[1], *size.tolist())
    if not (len(rois) and x.shape[1]):
        return np.zeros(shape, x.dtype)
    if not x.size or not (np.abs(rois) < _FARTHEST).all():
        return Unspecified("the image is empty, or a box has no definite cells")
    precision, edges = working_precision(ctx.profile, x.dtype), rois.astype(np.float64)
    rows, columns = (
        _samples(edges[:, axis::2], shape[2 + axis], x.shape[2 + axis], precision)
        for axis in (0, 1)
    )
    outside = rows.outside[:, None, :, None] | columns.outside[:, None, None]
    inside = rows.inside[:, None, :, None] & columns.inside[:, None, None]
    filler = np.array(extrapolation_value).astype(x.dtype)

    def sample(images: Approx) -> Approx:
        crops = (
            resample(resample(images[image], 1, taps(rows.at[n])), 2, taps(columns.at[n]))
            for n, image in enumerate(chosen)
        )
        whole = Approx.joined(lambda *parts: np.stack(parts), *crops)
        return whole.constant(filler).where(outside, whole)

    is_nearest = mode == "nearest"
    y = (
        _nearest(x, chosen, rows.at, columns.at)
        if is_nearest
        else interpolated(x, precision, sample)
    )
    value, *others = (np.where(outside, filler, each) for each in (y.value, *y.also))
    return replace(y, value=value, also=[*others, np.where(inside, value, filler)])


@traits(CROP_AND_RESIZE, replaces=contents("rois", "crop_size"), edge=["a box is inside out"])
def crop_traits(
    step: Step, x: Array, rois: Array, _: Any, size: Array, **given: Any
) -> Iterator[Fact]:
    yield from count_traits("boxes", len(rois))
    facts: Facts = {
        "a box overhangs": ((rois < 0) | (rois > 1)).any(),
        "a box is inside out": (rois[:, :2] > rois[:, 2:]).any(),
        "one sample on an axis": (size == 1).any(),
    }
    yield from holding(facts)
