"""Sampling grids."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from opdiff.core.dtypes import STRING
from opdiff.core.expectation import Expectation, OneOf, Unspecified, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import Approx, Precision, exactly, precision_of
from opdiff.oracles.onnx.vision.sampling import (
    blend,
    interpolated,
    is_numeric,
    is_short,
    sampling_precision,
    taps,
)
from opdiff.traits import Fact, Facts, Trait, compared, count_traits, holding, several

_CUBIC_A = -0.75  # Ruling grid-cubic: the text gives none, and this is the node tests'
_REACH = 3  # this far outside, no filter reads a cell of the input


@oracle("GridSample", newest=22)
def grid_sample(
    ctx: Context, x: Array, grid: Array, *, mode: str, padding_mode: str, align_corners: int
) -> Expectation:
    names = ("linear", "cubic") if ctx.version > 16 else ("bilinear", "bicubic")
    require(mode in ("nearest", *names), f"no mode {mode}")
    require(padding_mode in ("zeros", "border", "reflection"), f"no padding_mode {padding_mode}")
    require(x.ndim > 2 if ctx.version > 16 else x.ndim == 4, "the input has the wrong rank")
    fits = grid.ndim == x.ndim and (len(grid), grid.shape[-1]) == (len(x), x.ndim - 2)
    require(fits, f"a grid of shape {list(grid.shape)} does not fit {list(x.shape)}")
    shape, sizes = x.shape[:2] + grid.shape[1:-1], x.shape[2:]
    if 0 in shape:
        return np.zeros(shape, x.dtype)
    if not x.size:
        return Unspecified("an empty image has no cells to sample")
    if mode != "nearest" and not is_numeric(x.dtype):
        return Unspecified("only numbers can be interpolated")

    precision = sampling_precision(ctx.profile, x.dtype, grid.dtype)
    # A location lists its coordinates from the innermost axis outward.
    places = np.moveaxis(grid.astype(np.float64)[..., ::-1], -1, 0)
    axes = [_Axis(size, padding_mode, bool(align_corners)) for size in sizes]
    at = [axis.locate(place, precision) for axis, place in zip(axes, places, strict=True)]
    free = reduce(np.logical_or, (np.isinf(each.error) for each in at))[:, None]
    at = [Approx(a.value, np.where(free[:, 0], 0, a.error), precision) for a in at]
    if mode == "nearest":
        return _nearest(x, axes, at, free)

    def result(at: list[Approx]) -> Within:
        filters = [taps(each, _CUBIC_A if "cubic" in mode else None) for each in at]
        cells = [axis.cell(each.cells) for axis, each in zip(axes, filters, strict=True)]

        def sample(values: Approx) -> Approx:
            values = values.moved(lambda array: _gather(array, cells, 0))
            for before, each in reversed(list(enumerate(filters))):
                values = blend(values, each, (len(x), 1, *shape[2:], *[1] * before, -1))
            return values.unknown_where(free)

        return interpolated(x, precision, sample)

    readings = [at]
    if "cubic" in mode and padding_mode == "border" and (np.abs(places) > 1).any():
        # Ruling grid-cubic: the border stands in for each cell outside, or for the whole location.
        readings.append(
            [
                a.constant(np.clip(a.value, 0, size - 1)).where(np.abs(place) > 1, a)
                for a, place, size in zip(at, places, sizes, strict=True)
            ]
        )
    if "linear" in mode and padding_mode != "zeros" and not np.isfinite(x).all():
        # Ruling grid-no-weight: bringing the location inside changes which cells get a weight of 0.
        readings.append([axis.inside(a) for axis, a in zip(axes, at, strict=True)])
    return OneOf(list(map(result, readings)))


class _Axis:
    def __init__(self, size: int, padding: str, align_corners: bool) -> None:
        self.size, self.padding = size, padding
        self.span = size - align_corners  # from -1 to 1, in cells

    def locate(self, place: Array, precision: Precision) -> Approx:
        """In cells. Ruling lost-location: unknown if not finite, or too far out to reflect."""
        at = (place * self.span + self.size - 1) / 2
        terms = np.abs(place) * self.span + self.size
        error = np.where(is_short(place, 2**13 / self.size), 0, 2 * precision.unit * terms)
        lost = ~(terms < precision.largest)
        if self.padding == "reflection":
            lost |= error > 0.25
        else:
            near = np.clip(at, -_REACH, self.size + _REACH)
            at, error = near, np.where(at == near, error, 0)
        return Approx(np.where(lost, 0, at), np.where(lost, np.inf, error), precision)

    def reflect(self, at: Array) -> Array:
        """Ruling grid-mirror: the mirrors are at -1 and 1, wherever align_corners puts those."""
        low = (self.size - 1 - self.span) / 2
        folded = self.span - np.abs((at - low) % max(2 * self.span, 1) - self.span)
        return np.asarray(low + folded)

    def inside(self, at: Approx) -> Approx:
        value = self.reflect(at.value) if self.padding == "reflection" else at.value
        return Approx(np.clip(value, 0, self.size - 1), at.error, at.precision)

    def cell(self, cells: Array) -> Array:
        """Where each is read from. One past the last stands for the padding of zeros."""
        if self.padding == "zeros":
            return np.where((cells < 0) | (cells >= self.size), self.size, cells).astype(np.int64)
        cells = self.reflect(cells) if self.padding == "reflection" else cells
        return np.clip(cells, 0, self.size - 1).astype(np.int64)


def _gather(x: Array, cells: list[Array], zero: Any) -> Array:
    """[N, C, *grid, *taps], from the cells [N, *grid, taps] of each axis."""
    rank = len(cells)
    padded = np.full((*x.shape[:2], *(size + 1 for size in x.shape[2:])), zero, x.dtype)
    padded[tuple(map(slice, x.shape))] = x
    batch = np.arange(len(x)).reshape(-1, *[1] * 2 * rank)
    spread = (
        np.expand_dims(c, [rank + 1 + j for j in range(rank) if j != i])
        for i, c in enumerate(cells)
    )
    gathered: Array = np.moveaxis(padded, 1, -1)[batch, *spread]
    return np.moveaxis(gathered, -1, 1)


def _nearest(x: Array, axes: list[_Axis], at: list[Approx], free: Array) -> Within:
    def options(axis: _Axis, at: Approx) -> list[Array]:
        """Rulings near-step and grid-mirror: a tie may be rounded before or after reflection."""
        ends = [at.value, at.value - at.error, at.value + at.error]
        ends += [axis.reflect(at.value)] * (axis.padding == "reflection")
        first, *others = (axis.cell(np.rint(end))[..., None] for end in ends)
        second = reduce(lambda a, b: np.where(a != first, a, b), others)
        return [first, second] if (first != second).any() else [first]

    def pick(source: Array, cells: tuple[Array, ...], zero: Any) -> Array:
        picked = _gather(source, list(cells), zero)
        return picked.reshape(picked.shape[: x.ndim])

    choices = list(itertools.product(*map(options, axes, at)))
    value, *also = (pick(x, cells, "" if x.dtype == STRING else 0) for cells in choices)
    if x.dtype == STRING:  # no string is zero
        free = reduce(
            np.logical_or, (pick(np.zeros(x.shape, bool), c, True) for c in choices), free
        )
    elif x.dtype.kind in "iu":  # the text takes integers through floating point
        also += [each.astype(real).astype(x.dtype) for each in (value, *also) for real in "fd"]
    return Within(value, exactly(value, free).bound, also=also)


@traits(
    "GridSample",
    enabling=["between cells", "image not square", *several("locations")],
    replaces=[
        *(
            Trait("grid", "has", what)
            for what in ("negatives", "zero", "fractions", "magnitude<0.01")
        ),
        compared("mode"),
    ],
    implies=[("location outside", "cell outside"), ("location far outside", "location outside")],
    edge="location far outside",
)
def grid_sample_traits(step: Step, x: Array, grid: Array, **attributes: Any) -> Iterator[Fact]:
    yield Trait("mode", "=", attributes["mode"].removeprefix("bi"))
    sizes = np.array(x.shape[:1:-1])
    places = grid.astype(np.float64)
    at = (places * (sizes - bool(attributes["align_corners"])) + sizes - 1) / 2
    facts: Facts = {
        Trait("batch", ">", 1): len(x) > 1,
        Trait("channels", ">", 1): x.shape[1] > 1,
        "image of one cell on an axis": 1 in sizes and x[:1, :1].size > 1,
        "image not square": len(set(sizes)) > 1,
        "between cells": (at % 1 > 0).any(),
        "tie": attributes["mode"] == "nearest" and (at % 1 == 0.5).any(),
        "cell outside": ((at < 0) | (at > sizes - 1)).any(),
        "location outside": (np.abs(places) > 1).any(),
        "location far outside": (np.abs(places) > 3).any(),
    }
    yield from holding(facts)
    locations = math.prod(grid.shape[1:-1])
    yield from count_traits("locations", locations) if locations > 1 else ()


@oracle("AffineGrid", newest=20)
def affine_grid(ctx: Context, theta: Array, size: Array, *, align_corners: int) -> Within:
    require(size.shape in ((4,), (5,)) and size.min() >= 0, "size must hold 4 or 5 lengths")
    batch, _, *lengths = size.tolist()
    rank = len(lengths)
    require(theta.shape == (batch, rank, rank + 1), "theta does not fit size")
    # The function body works in theta's own type, and its Range may add up the steps.
    precision = precision_of(theta.dtype)
    spans = [length - bool(align_corners) for length in lengths]
    positions = [
        (2 * np.arange(n) + 1 - n) / max(s, 1) for n, s in zip(lengths, spans, strict=True)
    ]
    # Ruling lone-position: one cell cannot be at both -1 and 1, so it is anywhere between, or NaN.
    errors = [(6 + span) * precision.unit if span else 1 for span in spans]
    columns = [*np.meshgrid(*positions, indexing="ij")[::-1], np.ones(lengths)]
    points = Approx(
        np.stack(columns, -1).reshape(-1, rank + 1), np.array([*errors[::-1], 0]), precision
    )
    moved = points @ Approx.of(theta, precision).moved(lambda array: array.swapaxes(1, 2))
    grid = moved.moved(lambda array: array.reshape(batch, *lengths, rank)).stored(theta.dtype)
    return grid if all(spans) else replace(grid, also=[np.full_like(grid.value, np.nan)])


@traits(
    "AffineGrid",
    enabling=[*several("positions"), "lengths differ"],
    replaces=[compared("rank", "size"), "several long axes"],
    implies=[(Trait("output", "empty"), ["lengths differ", Trait("input", "empty"), "2-D", "3-D"])],
)
def affine_grid_traits(step: Step, theta: Array, size: Array, **_: Any) -> Iterator[Fact]:
    batch, channels, *lengths = size.tolist()
    yield f"{len(lengths)}-D"
    yield from (
        Trait(name, ">", 1) for name, n in (("batch", batch), ("channels", channels)) if n > 1
    )
    yield from ["lengths differ"] * (len(set(lengths)) > 1)
    yield from (
        count_traits("positions", math.prod(lengths))
        if all(lengths)
        else [Trait("output", "empty")]
    )
