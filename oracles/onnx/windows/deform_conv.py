"""DeformConv: a convolution whose kernel cells are moved, and read between the input's."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from opdiff.core.expectation import OneOf, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import Approx, working_precision
from opdiff.oracles.onnx.windows.convolution import IMPLIES, conv_layouts, conv_traits, weighted
from opdiff.oracles.onnx.windows.layout import ODD_WINDOWS, Layout, by_axis, merged
from opdiff.traits import Fact, several


@oracle("DeformConv", newest=22)
def deform_conv(
    ctx: Context,
    x: Array,
    w: Array,
    offset: Array,
    b: Array | None = None,
    mask: Array | None = None,
    *,
    offset_group: int,
    **attributes: Any,
) -> OneOf:
    layouts = conv_layouts(x, w, **attributes)
    (layout,), (batch, channels) = layouts.accepted, x.shape[:2]
    cells, counts = math.prod(w.shape[2:]), [axis.count for axis in layout]
    require(offset_group > 0 and channels % offset_group == 0, "offset_group must divide C")
    for name, given, each in (("offset", offset, len(layout)), ("mask", mask, 1)):
        shape = (batch, offset_group * cells * each, *counts)
        require(given is None or given.shape == shape, f"{name} must have shape {list(shape)}")

    # From here on the axes are [N, offset group, channel of the group, kernel cell and window].
    precision = working_precision(ctx.profile, x.dtype)
    places = _places(layout, offset, offset_group)
    planes = x.reshape(batch, offset_group, channels // offset_group, math.prod(x.shape[2:]))
    samples = _interpolated(Approx.of(planes, precision), layout, places)
    if mask is not None:
        samples = samples * Approx.of(mask.reshape(places[0].shape), precision)

    def output(samples: Approx) -> Within:
        columns = samples.moved(lambda array: array.reshape(batch, channels, cells, *counts))
        return weighted(columns, w, b, attributes["group"]).stored(x.dtype)

    readings = [output(samples)]
    if (border := _on_the_border(layout, places)).any():
        # Ruling deform-border: the papers blend the edge with zero; the text says just zero.
        readings.append(output(samples.where(~border, samples.constant(0))))
    return OneOf(readings, may_refuse=layouts.may_refuse)


def _places(layout: Layout, offset: Array, groups: int) -> list[Array]:
    """Where each sample lies on each axis. Two cells out is as good as any further."""
    taps = np.broadcast_arrays(*by_axis([axis.taps() for axis in layout]))
    cells, windows = math.prod(axis.kernel for axis in layout), math.prod(offset.shape[2:])
    moves = offset.astype(np.float64).reshape(len(offset), groups, 1, cells, len(layout), windows)
    moves = np.where(np.isinf(moves), np.nan, moves)
    return [
        np.clip(tap.ravel() + merged(moves[..., i, :], 3), -2 - a.before, a.size + 1 + a.after)
        for i, (tap, a) in enumerate(zip(taps, layout, strict=True))
    ]


def _on_the_border(layout: Layout, places: list[Array]) -> Array:
    """Samples less than a cell outside a side that has no padding."""
    border = np.zeros(places[0].shape, bool)
    for axis, place in zip(layout, places, strict=True):
        border |= (not axis.before) & (place > -1) & (place < 0)
        border |= (not axis.after) & (place > axis.size - 1) & (place < axis.size)
    return border


def _interpolated(planes: Approx, layout: Layout, places: list[Array]) -> Approx:
    """Linearly on each axis, with zero outside."""
    # Ruling deform-offset: an offset that is NaN or infinite names no place.
    unknown = np.isnan(places).any(0)
    upper = np.array(list(product((0, 1), repeat=len(layout))))  # of each corner, on each axis
    weights, numbers = planes.constant(1), np.zeros((), np.int64)
    for axis, place, step in zip(layout, np.nan_to_num(places), upper.T, strict=True):
        corner = np.floor(place)[..., None].astype(np.int64) + step
        # The place is rounded once, and each weight is one or two subtractions from it.
        error = (np.abs(place[..., None]) + 2) * planes.precision.unit
        weights = weights * Approx(1 - np.abs(place[..., None] - corner), error, planes.precision)
        outside = (numbers < 0) | (corner < 0) | (corner >= axis.size)
        numbers = np.where(outside, -1, numbers * axis.size + corner)
        # A place that rounds up to a whole number multiplies a third neighbour by zero.
        whole = (place < np.ceil(place)) & (np.ceil(place) - place <= error[..., 0])
        unknown = unknown | (whole & ~np.isfinite(planes.value).all(3, keepdims=True))

    def corners(array: Array) -> Array:
        padded = np.concatenate([array, np.zeros((*array.shape[:3], 1))], 3)
        return np.take_along_axis(padded[..., None], numbers, 3)

    blended = planes.moved(corners).dot(weights, lambda a, b: (a * b).sum(-1), len(upper))
    # Written as a + t * (b - a), which is as good, the blend of an infinity is NaN.
    return blended.unknown_where(unknown | np.isinf(blended.value))


@traits("DeformConv", implies=IMPLIES, enabling=several("filters"), edge=ODD_WINDOWS)
def deform_conv_traits(
    step: Step, x: Array, w: Array, offset: Array, *_: Any, offset_group: int, **attributes: Any
) -> Iterator[Fact]:
    yield from conv_traits(step, x, w, **attributes)
    (layout,) = conv_layouts(x, w, **attributes).accepted
    for axis, place in zip(layout, _places(layout, offset, offset_group), strict=True):
        if ((place < 0) | (place >= axis.size - 1)).any():
            yield "a neighbour outside the input"
