"""Operators that add or remove cells at the ends of axes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from opdiff.core.expectation import Expectation, OneOf, Unspecified
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import exactly
from opdiff.oracles.onnx.moving.arguments import (
    Integers,
    distinct_axes,
    integers,
    order_traits,
    zero_of,
)
from opdiff.traits import Fact, Facts, Pattern, Trait, compared, holding, more, several, that

MODES_SINCE = {"constant": 1, "edge": 1, "reflect": 1, "wrap": 19}


class _Margins(NamedTuple):
    """The cells added at each end of one axis; a negative number removes some."""

    length: int
    begin: int
    end: int

    @property
    def total(self) -> int:
        return self.length + self.begin + self.end

    @property
    def kept(self) -> int:
        return self.length + min(self.begin, 0) + min(self.end, 0)

    @property
    def widest(self) -> int:
        return max(self.begin, self.end, 0)

    def sources(self, mode: str, crop_first: bool) -> Array:
        """The input cell that each output cell copies."""
        first, count = (max(-self.begin, 0), self.kept) if crop_first else (0, self.length)
        places = np.arange(self.total) - self.begin - first
        if mode == "edge" or count <= 1:
            return first + np.clip(places, 0, count - 1)
        if mode == "wrap":
            return first + places % count
        return first + count - 1 - np.abs(places % (2 * count - 2) - (count - 1))


def _margins(data: Array, pads: Integers, axes: Integers | None) -> dict[int, _Margins]:
    pads, axes = integers("pads", pads), distinct_axes(axes, data.ndim)
    require(len(pads) == 2 * len(axes), "pads needs two entries for each axis")
    return {a: _Margins(data.shape[a], pads[n], pads[n + len(axes)]) for n, a in enumerate(axes)}


def _centered(data: Array, shape: Array, axes: Integers | None) -> dict[int, _Margins]:
    lengths, axes = integers("shape", shape), distinct_axes(axes, data.ndim)
    require(len(lengths) == len(axes), "shape needs one length for each axis")
    added = [length - data.shape[axis] for axis, length in zip(axes, lengths, strict=True)]
    # The odd cell is added or removed at the end.
    begins = [int(cells / 2) for cells in added]
    return _margins(data, [*begins, *np.subtract(added, begins)], axes)


def _filled(data: Array, margins: dict[int, _Margins], fill: Array) -> Array:
    shape, source, target = list(data.shape), [slice(None)] * data.ndim, [slice(None)] * data.ndim
    for axis, m in margins.items():
        shape[axis], kept = m.total, max(m.kept, 0)
        source[axis] = slice(max(-m.begin, 0), max(-m.begin, 0) + kept)
        target[axis] = slice(max(m.begin, 0), max(m.begin, 0) + kept)
    result = np.full(shape, fill, data.dtype)
    result[tuple(target)] = data[tuple(source)]
    return result


def _copied(data: Array, margins: dict[int, _Margins], mode: str, crop_first: bool) -> Array:
    for axis, m in margins.items():
        data = data.take(m.sources(mode, crop_first), axis)
    return data


@oracle("Pad", newest=25)
def pad(
    ctx: Context,
    data: Array,
    pads: Integers,
    constant: Array | None = None,
    axes: Array | None = None,
    *,
    mode: str,
    value: float | None = None,
) -> Expectation:
    require(ctx.version >= MODES_SINCE.get(mode, np.inf), f"no mode {mode!r}")
    margins = _margins(data, pads, axes)
    each = margins.values()
    require(all(m.total >= 0 for m in each), "pads leaves a negative length")
    if mode == "constant":
        if constant is None:
            constant = zero_of(data.dtype) if value is None else np.array(value, data.dtype)
            if value is None and constant.astype(bool) and any(m.widest for m in each):
                return Unspecified("this type has no zero to pad with")
        require(constant.size == 1, "constant_value must be a scalar")
        require(constant.dtype == data.dtype, "data and constant_value differ in type")
        readings = [_filled(data, margins, constant.reshape(()))]
    elif any(m.widest and m.kept <= 0 for m in each):
        # Ruling pad-from-nothing.
        return Unspecified(f"an axis has no cell left for mode {mode} to copy")
    else:
        # Ruling pad-and-crop: where an axis has both, either may come first.
        mixed = mode != "edge" and any(m.begin * m.end < 0 for m in each)
        readings = [_copied(data, margins, mode, first) for first in (True, False)[: 1 + mixed]]
    # Rulings crop-past-axis and wide-reflection.
    doubtful = any(m.kept < 0 or (mode == "reflect" and 0 < m.kept <= m.widest) for m in each)
    if doubtful or len(readings) > 1:
        return OneOf([exactly(reading) for reading in readings], may_refuse=doubtful)
    return readings[0]


@oracle("CenterCropPad", newest=18)
def center_crop_pad(
    ctx: Context, data: Array, shape: Array, *, axes: Integers | None = None
) -> Array:
    require((shape >= 0).all(), "a length is negative")
    return _filled(data, _centered(data, shape, axes), zero_of(data.dtype))


_CROPS: list[Pattern] = ["crop at begin", "crop at end"]


@traits(
    "Pad",
    "CenterCropPad",
    enabling=[
        "pad at begin",
        "pad at end",
        more("pads"),
        "last axis changed",
        "outer axis changed",
        Trait("constant_value", "omitted"),
    ],
    replaces=[
        more("pads", "axes"),
        "pads asymmetric",
        Trait("pads", "negative"),
        that("empty", "pads", "shape", "axes"),
    ],
    implies=[
        (
            ["pad at begin", "pad at end", "pad as wide as axis", "pad wider than axis"],
            Trait("pads", ">", 0),
        ),
        ("pad wider than axis", ["pad as wide as axis", *several("pads")]),
        (["axis cropped away", *_CROPS], "crops"),
        ("crop past the axis", ["axis cropped away", "crops"]),
        (
            "no cell left to copy",
            ["axis cropped away", "crops", *_CROPS, that("set", "mode"), compared("mode")],
        ),
        ("pad and crop on one axis", ["crops", Trait("pads", ">", 0)]),
    ],
    same=[(_CROPS, "crops")],
    edge=[
        "axis cropped away",
        "no axis listed",
        "no cell left to copy",
        "pad and crop on one axis",
        "pad as wide as axis",
        "pad wider than axis",
    ],
)
def margin_traits(step: Step, data: Array, *inputs: Any, **attributes: Any) -> Iterator[Fact]:
    if step.op == "CenterCropPad":
        margins = _centered(data, inputs[0], attributes.get("axes"))
    else:
        pads = inputs[0] if inputs else attributes["pads"]
        margins = _margins(data, pads, inputs[2] if len(inputs) > 2 else None)
    yield from order_traits(list(margins))
    yield from ["no axis listed"] if data.ndim and not margins else []
    changed = {axis: m for axis, m in margins.items() if m.begin or m.end}
    yield from ["several axes changed"] if len(changed) > 1 else []
    copies = attributes.get("mode", "constant") != "constant"
    for axis, m in changed.items():
        facts: Facts = {
            Trait("pads", ">", 0): m.widest > 0,
            Trait("pads", ">", 1): m.widest > 1,
            "pad at begin": m.begin > 0,
            "pad at end": m.end > 0,
            "crops": m.kept < m.length,
            "crop at begin": m.begin < 0,
            "crop at end": m.end < 0,
            "pad and crop on one axis": m.begin * m.end < 0,
            "pad as wide as axis": copies and 0 < m.kept <= m.widest,
            "pad wider than axis": copies and 0 < m.kept < m.widest,
            "axis cropped away": m.kept <= 0 < m.length,
            "crop past the axis": m.kept < 0,
            "no cell left to copy": copies and m.kept <= 0 < m.length,
            "odd difference": step.op == "CenterCropPad" and m.begin != m.end,
            "last axis changed": axis == data.ndim - 1 > 0,
            "outer axis changed": axis < data.ndim - 1,
        }
        yield from holding(facts)
