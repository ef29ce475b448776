"""Resize and Upsample."""

import math
from collections.abc import Sequence

import numpy as np

from opdiff.core.dtypes import is_float
from opdiff.operators import generator
from opdiff.oracles.onnx.vision.resize_axes import CROP, ROUNDINGS, TRANSFORMS
from opdiff.oracles.onnx.vision.sampling import is_numeric
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import Shape

_MOST_INPUT, _MOST_OUTPUT = 1 << 13, 1 << 15
# Runtimes interpolate the layouts of images and volumes, and few others.
_RANKS = {
    "nearest": {1: 14, 2: 17, 3: 13, 4: 42, 5: 9, 6: 2, 7: 2},
    "linear": {1: 1, 2: 22, 3: 14, 4: 50, 5: 12, 6: 1, 7: 0},
    "cubic": {1: 1, 2: 32, 3: 1, 4: 65, 5: 1, 6: 0, 7: 0},
}
_TRANSFORM_ODDS = dict(zip(TRANSFORMS, (26, 20, 14, 11, 18, 16, 14), strict=True))
_BATCHES = odds({1: 6, 2: 3, 3: 1})
# Whole blocks of 8 or 16 channels bring in the blocked layouts.
_CHANNELS = odds({1: 16, 2: 12, 3: 8, 4: 3, 8: 3, 16: 3, 17: 1, 32: 1})
_LENGTHS = odds({1: 6, 2: 10, 3: 10, 4: 10, 5: 8, 6: 6, 7: 4, 8: 4, 9: 2, 10: 3, 14: 1, 20: 1})
_ANY_LENGTH = 0  # stands for the factor that gives a freely chosen length
_FACTORS = (1, 2, 0.5, 3, 1.5, 4, 0.25, 0.75, 2.5, 8, 0.6, 0.7, 1 / 3, 1.1, 2.3, 0.1, _ANY_LENGTH)
_STYLES = {
    "mixed": (3, 5, 5, 2, 3, 1, 2, 2, 1, 1, 2, 1, 1, 2, 1, 1, 14),
    "whole": (2, 5, 0, 3, 0, 2, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0),
    "doubled": (0, 1, *[0] * 15),
    "kept": (1, *[0] * 16),
}
_CROPS = {(0, 1): 5, (0, 0.5): 3, (0.5, 1): 3, (0.25, 0.75): 3, (0, 2): 2, (-0.5, 1): 2}
_CROPS |= {(0.4, 0.6): 2, (0.1, 1): 2, (-0.3, 1.7): 2, (1.5, 2.5): 1, (0.5, 0.5): 1, (1, 0): 2}


@generator("Resize", "Upsample")
def resize(d: Draft) -> None:
    choose = d.choices
    mode, transform = _filter(d)
    channels_last = choose.sometimes(30)
    outer = (_BATCHES, _LENGTHS if channels_last else _CHANNELS) if choose.sometimes(70) else ()
    shape = d.shape(
        "x",
        _RANKS[mode],
        usual=lambda axis: outer[axis] if axis < len(outer) else _LENGTHS,
        limit=_MOST_INPUT,
        empty_percent=4,
    )
    d.tensor("x", shape)
    rank = len(shape)
    spatial = range(rank) if rank < 4 else (1, 2) if channels_last and rank == 4 else range(2, rank)
    if choose.sometimes(25 if mode == "nearest" else 2):
        spatial = range(rank)
    axes = _axes(d, rank, spatial)

    by_sizes = d.version > 10 and choose.flag("sizes given", 50)
    # The policy is only for sizes. It resizes every listed axis, so it usually comes with `axes`.
    often = 1 if len(axes) > len(spatial) else 8
    policy = d.option(
        "keep_aspect_ratio_policy",
        {"stretch": 24, "not_larger": often, "not_smaller": often} if by_sizes else {"stretch": 1},
    )
    scales = _scales(d, shape, axes, spatial)
    if d.version > 10:
        _roi(d, axes, spatial, transform == CROP, by_sizes)
    if d.has("scales"):
        d.set("scales", scales)
    elif not by_sizes:
        d.fixed("scales", scales, np.float32)
    else:
        if d.version == 11:
            d.fixed("scales", [], np.float32)
        else:
            d.skip()
        # Shape inference takes sizes of an unknown length to be empty.
        d.fixed("sizes", _sizes(d, shape, axes, scales, policy), np.int64, known_shape=True)
    d.output("y", rank)


def _filter(d: Draft) -> tuple[str, str]:
    """Attributes that a mode has no use for are set at times too."""
    often = 60 if is_numeric(d.dtype) else 1
    modes = {"nearest": 60, "linear": often} | ({"cubic": often * 2 // 3} if d.version > 10 else {})
    mode = d.option("mode", modes)
    transforms = {name: n for name, n in _TRANSFORM_ODDS.items() if d.version in TRANSFORMS[name]}
    transform = d.option("coordinate_transformation_mode", transforms)

    def option(name: str, default: object, others: Sequence[object], matters: bool) -> object:
        return d.option(
            name, {default: 2 if matters else 40 * len(others)} | dict.fromkeys(others, 1)
        )

    default, *roundings = ROUNDINGS
    option("nearest_mode", default, roundings, mode == "nearest")
    option("cubic_coeff_a", -0.75, (-0.5, -1.0, float(np.float32(-0.6))), mode == "cubic")
    antialias = d.option("antialias", {0: 50 if mode == "nearest" else 1, 1: 1})
    option("exclude_outside", 0, (1,), mode == "cubic" or bool(antialias))
    fills = (10.0, -1.0, 0.5) if is_float(d.dtype) else (10.0, -1.0)
    option("extrapolation_value", 0.0, fills, transform == CROP)
    return mode, transform


def _axes(d: Draft, rank: int, spatial: Sequence[int]) -> list[int]:
    """The axes that scales, sizes and roi speak of, in their order."""
    choose = d.choices
    if not (d.has("axes") and choose.flag("axes given", 45)):
        return list(range(rank))
    axes = [
        a for a in range(rank) if not choose.flag(f"x[{a}].unlisted", 12 if a in spatial else 85)
    ]
    axes = axes or [rank - 1]
    turn = choose.integer("axes rotated", 0, len(axes) - 1, (0, 0, 0, 1, 1, 2))
    axes = axes[turn:] + axes[:turn]
    percent = choose.bias({0: 6, 50: 2, 100: 2})
    d.set("axes", [a - rank * choose.flag(f"x[{a}].negative in axes", percent) for a in axes])
    return axes


def _scales(d: Draft, shape: Shape, axes: Sequence[int], spatial: Sequence[int]) -> list[float]:
    choose = d.choices
    style = choose.bias({"mixed": 70, "whole": 18, "doubled": 12})
    may_vanish = d.op == "Resize" and choose.flag("may shrink to nothing", 4)
    room = _MOST_OUTPUT * d.room / math.prod(max(size, 1) for size in shape)
    scales = []
    for axis in axes:
        size = max(shape[axis], 1)
        weights = zip(_FACTORS, _STYLES[style if axis in spatial else "kept"], strict=True)
        usable = {f: n for f, n in weights if d.op == "Resize" or not 0 < f < 1}
        scale = choose.pick(f"x[{axis}].factor", usable)
        if scale == _ANY_LENGTH:
            least = 1 if d.op == "Resize" else size
            scale = choose.integer(f"x[{axis}].length", least, 2 * size + 6) / size
        if scale > room or (size * scale < 1 and not may_vanish):
            scale = 1
        room /= max(scale, 1)
        scales.append(float(scale))
    return scales


def _sizes(
    d: Draft, shape: Shape, axes: Sequence[int], scales: Sequence[float], policy: str
) -> list[int]:
    sizes = [int(shape[axis] * scale + 1e-6) for axis, scale in zip(axes, scales, strict=True)]
    growth = max(scales) ** len(axes) if policy == "not_smaller" else 1
    fits = growth * math.prod(shape) <= _MOST_OUTPUT * d.room
    return sizes if fits else [shape[axis] for axis in axes]


def _roi(
    d: Draft, axes: Sequence[int], spatial: Sequence[int], crops: bool, by_sizes: bool
) -> None:
    choose = d.choices
    forms = ({"omitted": 12} if d.version > 11 else {}) | {"empty": 5, "ignored": 3}
    form = "used" if crops else choose.pick("roi", forms)
    if form == "omitted":
        return d.skip()
    dtype = choose.pick("roi dtype", {"float32": 12, "float64": 1, "float16": 1})
    # With scales the roi's extent decides the length, which must be neither negative nor huge.
    usable = {c: n for c, n in _CROPS.items() if by_sizes or 0 <= c[1] - c[0] <= 1 or not crops}
    whole = dict.fromkeys(usable, 0) | {(0, 1): 1}
    edges = [
        choose.pick(f"x[{axis}].crop", usable if axis in spatial else whole)
        for axis in (axes if form != "empty" else ())
    ]
    return d.fixed("roi", np.transpose(edges).ravel(), dtype)
