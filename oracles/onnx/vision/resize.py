"""Resize and Upsample."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from opdiff.core.dtypes import STRING, integer_range, is_integer
from opdiff.core.errors import NoOracle
from opdiff.core.expectation import Expectation, OneOf, Unspecified, Within, example_of
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, presume, require, traits
from opdiff.oracles.bounds import Approx, Precision, exactly
from opdiff.oracles.onnx.vision.resize_axes import (
    CROP,
    ROUNDINGS,
    TRANSFORMS,
    Axis,
    Layout,
    Request,
)
from opdiff.oracles.onnx.vision.sampling import (
    interpolated,
    is_numeric,
    resample,
    sampling_precision,
    taps,
)
from opdiff.traits import Fact, Facts, Trait, about, contents, count_traits, holding, more, that

_MOST_ELEMENTS = 2**24  # on the way, where it holds each several times over


@dataclass(frozen=True)
class _Filter:
    mode: str
    cubic_coeff_a: float = -0.75
    antialias: int = 0
    exclude_outside: int = 0
    extrapolation_value: float = 0


@oracle("Resize", newest=19)
@oracle("Upsample", newest=9)
def resize(ctx: Context, x: Array, *inputs: Array | None, **attributes: Any) -> Expectation:
    how, accepted, disputed = _read(ctx.version, x.shape, *inputs, **attributes)
    if not accepted:
        return Unspecified("the formula gives no length, or an axis is listed twice")
    if any(axis.length and not axis.size for axis in accepted[0]):
        return Unspecified("an empty axis has no cells to resize")
    if how.mode != "nearest" and not is_numeric(x.dtype):
        return Unspecified("only numbers can be interpolated")
    if math.prod(max(axis.length, axis.size) for axis in accepted[0]) > _MOST_ELEMENTS:
        raise NoOracle(f"no oracle for a {ctx.op} of over {_MOST_ELEMENTS:,} elements")
    precision = sampling_precision(ctx.profile, x.dtype, np.dtype(np.float32))

    def result(layout: Layout) -> Within:
        shape = tuple(axis.length for axis in layout)
        if 0 in shape or not x.size:
            return exactly(np.zeros(shape, x.dtype))
        if how.mode == "nearest":
            return _nearest(x, layout, how)
        return _extrapolated(_filtered(x, layout, how, precision), layout, how)

    def effect(layout: Layout) -> tuple[object, ...]:
        return tuple((a.length, a.line[:2], a.rounding, how.antialias and a.scale) for a in layout)

    results = list(map(result, {effect(layout): layout for layout in accepted}.values()))
    # A scalar's scales are empty, as if not given; and an integer that does not fit may be refused.
    may_refuse = not x.ndim or (is_integer(x.dtype) and bool(np.isinf(results[0].bound).any()))
    crops = attributes.get("coordinate_transformation_mode") == CROP
    may_refuse |= crops and not _listed(inputs[0])  # ruling crop-without-roi
    return OneOf(results, list(map(result, disputed)), may_refuse)


def _read(
    version: int,
    shape: tuple[int, ...],
    *inputs: Array | None,
    scales: Any = None,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str = "floor",
    keep_aspect_ratio_policy: str = "stretch",
    **rest: Any,
) -> tuple[_Filter, list[Layout], list[Layout]]:
    """The filter, the accepted layouts and the disputed ones."""
    how, transform, rank = _Filter(**rest), coordinate_transformation_mode, len(shape)
    given = (None, *inputs, scales) if version < 11 else inputs
    # The text gives them a value for each axis, and says nothing of a scalar or a matrix.
    is_flat = (np.ndim(x) == 1 for x in given[1:] if x is not None and np.size(x))
    presume(all(is_flat), "scales and sizes must have rank 1")
    roi, scales, sizes = map(_listed, (*given, None, None, None)[:3])
    require(how.mode in ("nearest", "linear", "cubic")[: 2 + (version > 10)], f"no mode {how.mode}")
    require(version in TRANSFORMS.get(transform, ()), f"no coordinate transformation {transform}")
    require(nearest_mode in ROUNDINGS, f"no nearest_mode {nearest_mode}")
    axes = range(rank) if axes is None else axes
    require(all(-rank <= axis < rank for axis in axes), "an axis is out of range")
    require(not (scales and sizes), "only one of scales and sizes can be given")
    require(len(scales or sizes) == len(axes), "scales or sizes must have a value for each axis")
    require(all(0 < scale < math.inf for scale in scales), "scales must be positive")
    require(version > 9 or min(scales, default=1) >= 1, "scales must be at least 1")
    require(min(sizes, default=0) >= 0, "sizes cannot be negative")
    roi = roi if transform == CROP else []
    require(len(roi) in (0, 2 * len(axes)), "roi must have a start and an end for each axis")
    axes = [axis % rank for axis in axes]
    no_ratio = sizes and keep_aspect_ratio_policy != "stretch" and 0 in (shape[a] for a in axes)
    if no_ratio or len(set(axes)) < len(axes) or not all(map(math.isfinite, roi)):
        return how, [], []
    request = Request(shape, axes, scales, sizes, roi, keep_aspect_ratio_policy)
    if version < 11:
        return how, _early_layouts(request, how.mode), []
    accepted = request.layouts(transform, nearest_mode)
    # Ruling crop-length: shape inference leaves the roi out of the output's length.
    inferred = request.layouts(transform, nearest_mode, heed_roi=False) if roi and scales else []
    return how, accepted, [layout for layout in inferred if layout not in accepted]


def _listed(values: Any) -> list[Any]:
    return [] if values is None else list(np.ravel(values).tolist())


def _early_layouts(request: Request, mode: str) -> list[Layout]:
    """Ruling early-coordinates: before version 11 the text does not say where cells come from."""
    plain = request.layouts("asymmetric", "floor")
    if mode == "linear":
        others = [("half_pixel", "floor"), ("align_corners", "floor")]
    elif all(scale % 1 == 0 for scale in request.scales):
        return plain  # every reading repeats each cell, as the node test does
    else:
        others = [("half_pixel", "round_prefer_floor"), ("half_pixel", "round_prefer_ceil")]
        plain += [
            tuple(replace(a, rounding="ceil") if a.scale < 1 else a for a in p) for p in plain
        ]
    return list(dict.fromkeys(plain + [each for o in others for each in request.layouts(*o)]))


def _anywhere(layout: Layout, flags: Callable[[Axis], Array]) -> Array:
    """The output's elements that are flagged on some axis."""
    return reduce(np.logical_or.outer, map(flags, layout), np.array(False))


def _fill(how: _Filter, like: Array) -> tuple[Array, bool]:
    """The extrapolation value in the data's type. Ruling unfit-fill: it may not be one."""
    number = how.extrapolation_value
    fits = like.dtype != STRING
    if is_integer(like.dtype) or like.dtype == np.bool_:
        least, most = integer_range(like.dtype) if is_integer(like.dtype) else (0, 1)
        fits = least <= number <= most and number % 1 == 0
    return (np.array(number).astype(like.dtype) if fits else like.ravel()[:1].reshape(())), fits


def _nearest(x: Array, layout: Layout, how: _Filter) -> Within:
    fill, fits = _fill(how, x)
    for position, axis in enumerate(layout):
        if axis.may_be_outside.any():
            x = np.insert(x, axis.size, fill, position)

    def options(axis: Axis) -> list[Array]:
        """Ruling near-step: either side, where a coordinate is close to a step but not on it."""
        at = axis.coordinates
        sides = (0, -1, 1) if np.any(error := at.error * ~axis.on_step) else (0,)
        cells = (axis.nearest(at.value + side * error) for side in sides)
        return list({each.tobytes(): each for each in cells}.values())

    value, *also = (
        np.asarray(x[np.ix_(*cells)], x.dtype) for cells in itertools.product(*map(options, layout))
    )
    free = False if fits else _anywhere(layout, lambda axis: axis.may_be_outside)
    # Right on the step the text decides, and a runtime whose rounding misses it is imprecise.
    missed = _anywhere(layout, lambda axis: axis.on_step & axis.may_miss(axis.nearest))
    return Within(value, np.where(free, np.inf, 0.0), np.where(missed, np.inf, 0), also)


def _filtered(x: Array, layout: Layout, how: _Filter, precision: Precision) -> Within:
    cubic_a = how.cubic_coeff_a if how.mode == "cubic" else None

    def sample(values: Approx) -> Approx:
        # An axis that stays as it is has weights of exactly 0 and 1, unless the coefficient rounds.
        may_skip = values.special is False and (cubic_a or 0) * 4 % 1 == 0
        for position, axis in reversed(list(enumerate(layout))):
            stretch = max(1, float(1 / axis.scale)) if how.antialias else 1
            if may_skip and axis.is_kept and stretch == 1:
                continue
            at = axis.coordinates
            if axis.transform == CROP or (cubic_a is None and stretch == 1):
                at = Approx(np.clip(at.value, 0, axis.size - 1), at.error, at.precision)
            within = axis.size if how.exclude_outside else None
            values = resample(values, position, taps(at, cubic_a, stretch, within))
            if is_integer(x.dtype) and cubic_a is not None:  # each pass may be stored in the type
                least, most = integer_range(x.dtype)
                values.overflow |= (values.value < least) | (values.value > most)
        return values

    return interpolated(x, precision, sample)


def _extrapolated(inside: Within, layout: Layout, how: _Filter) -> Within:
    if not any(axis.may_be_outside.any() for axis in layout):
        return inside
    fill, fits = _fill(how, inside.value)
    outside = _anywhere(
        layout, lambda a: a.is_outside(a.coordinates.value) & ~a.may_miss(a.is_outside)
    )
    # Ruling near-step, for the edge of the input.
    either = _anywhere(layout, lambda a: a.may_miss(a.is_outside) & ~a.on_step) & ~outside
    missed = _anywhere(layout, lambda a: a.may_miss(a.is_outside) & a.on_step) & ~outside
    also = [np.where(outside, fill, other) for other in inside.also]
    also += [np.where(outside | either, fill, inside.value)] if either.any() else []
    bound = np.where(outside, 0.0, inside.bound)
    bound = np.where((outside | either | missed) & (not fits), np.inf, bound)
    assert inside.loose is not None
    loose = np.where(missed, np.inf, np.where(outside, 0, inside.loose))
    value = np.where(outside, fill, inside.value)
    overflow = inside.overflow and inside.overflow._replace(where=inside.overflow.where & ~outside)
    return replace(inside, value=value, bound=bound, loose=loose, also=also, overflow=overflow)


_RESIZED = ["resized", "several axes resized", "axis 0 resized", "axis 1 resized"]
_HOW = ["upsampled", "downsampled", "fractional scale", "fractional length", "resized to length 1"]


@traits(
    "Resize",
    "Upsample",
    enabling=[_RESIZED, _HOW, that("given"), that("omitted")],
    replaces=[
        contents("scales", "roi"),
        that("empty", "scales", "sizes", "roi"),
        that("no", "scales", "sizes", "roi"),
        more("axes"),
        Trait("roi dtype", "=", "float32"),
    ],
    implies=[
        (["upsampled", "downsampled", "same shape", "resized to length 1"], "resized"),
        ("tie that rounding can miss", ["tie", _HOW, more("size")]),
        (
            "cropped at scale 1",
            [
                "cropped",
                about("coordinate_transformation_mode"),
                "same shape",
                "same shape, other values",
                "moved at the same length",
                "tie",
                "tie that rounding can miss",
                "roi changes the length",
                _RESIZED,
            ],
        ),
        ("same shape", "moved at the same length"),
        ("same shape, other values", ["same shape", "moved at the same length", "resized"]),
        (
            "aspect ratio kept",
            [
                about("keep_aspect_ratio_policy"),
                Trait("sizes", "given"),
                Trait("scales", "omitted"),
            ],
        ),
        (
            [Trait("mode", "=", "linear"), Trait("mode", "=", "cubic"), "integers interpolated"],
            "interpolated",
        ),
    ],
    edge=[
        "axis 0 resized",
        "axis 1 resized",
        "cropped at scale 1",
        "moved at the same length",
        "roi changes the length",
    ],
)
def resize_traits(step: Step, x: Array, *inputs: Array | None, **attributes: Any) -> Iterator[Fact]:
    how, accepted, disputed = _read(step.schema.version, x.shape, *inputs, **attributes)
    axes = [axis % x.ndim for axis in attributes.get("axes", ())]
    yield from ["axes out of order"] * (axes != sorted(axes))
    yield from ["some axes not listed"] * (0 < len(axes) < x.ndim)
    yield from ["aspect ratio kept"] * attributes.get("keep_aspect_ratio_policy", "").count("not_")
    if how.mode != "nearest":
        yield from ["interpolated", *["integers interpolated"] * is_integer(x.dtype)]
    if any(
        a.length != b.length
        for each in disputed
        for a, b in zip(each, (accepted or disputed)[0], strict=True)
    ):
        yield "roi changes the length"
    for layout in (disputed or accepted)[:1]:
        yield from ["length rounds"] * (len({tuple(a.length for a in e) for e in accepted}) > 1)
        if x.size and all(axis.length for axis in layout):
            yield from _layout_traits(layout, how.mode)
            yield from ["same shape, other values"] * _moves_values(step, x)
        else:
            yield Trait("output", "empty")


def _moves_values(step: Step, x: Array) -> bool:
    """Whether some reading gives the input's shape, and yet a copy of the input would be wrong."""
    y = step.outputs[0]
    readings = [*y.accepted, *y.disputed] if isinstance(y, OneOf) else [y]
    values = (value for value in map(example_of, readings) if isinstance(value, np.ndarray))
    return any(value.shape == x.shape and not np.array_equal(value, x) for value in values)


def _layout_traits(layout: Layout, mode: str) -> Iterator[Fact]:
    changed = {position: axis for position, axis in enumerate(layout) if not axis.is_kept}
    yield from ["several axes resized"] * (len(changed) > 1)
    yield from ["same shape"] * (bool(changed) and all(a.size == a.length for a in layout))
    if len(layout) > 3 and changed:
        yield from (f"axis {position} resized" for position in (0, 1) if position in changed)
        channels = layout[-1 if 1 in changed else 1].size
        yield from count_traits("channels", channels) if channels > 1 else ()
        yield from [Trait("batch", ">", 1)] * (layout[0].size > 1)
    for axis in changed.values():
        at = axis.coordinates.value
        decide = axis.nearest if mode == "nearest" else axis.is_outside
        steps = at[axis.on_step]
        facts: Facts = {
            "resized": True,
            "upsampled": axis.scale > 1,
            "downsampled": axis.scale < 1,
            "fractional scale": axis.scale > 1 and axis.scale.denominator > 1,
            "fractional length": axis.size * axis.scale != axis.length,
            "resized to length 1": axis.length == 1 < axis.size,
            "moved at the same length": axis.size == axis.length,
            "cropped": axis.start != 0 or axis.end != 1,
            "cropped at scale 1": axis.transform == CROP and axis.scale == 1,
            "roi reversed": axis.start > axis.end,
            "extrapolates": axis.is_outside(at).any(),
            "tie": mode == "nearest" and (decide(steps - 0.1) != decide(steps + 0.1)).any(),
            "tie that rounding can miss": (axis.on_step & axis.may_miss(decide)).any(),
        }
        yield from holding(facts)
        yield from count_traits("new length", axis.length) if axis.length >= 8 else ()
