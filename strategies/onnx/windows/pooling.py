"""Pooling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opdiff.operators import generator
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import MOST_ELEMENTS, Shape

# Input elements times window cells. More than this, and a plain loop could pass for a hang.
_MOST_WORK = 1 << 22
_AUTO_PADS = {"NOTSET": 55, "SAME_UPPER": 17, "SAME_LOWER": 17, "VALID": 11}
_RANKS = {3: 38, 4: 42, 5: 20}
_POWERS = {2: 10, 1: 6, 3: 5, 4: 2, 5: 1, 8: 1}
_BATCHES = odds({1: 6, 2: 3, 3: 1})
# Whole blocks of 8 or 16 channels bring in the blocked layouts.
_CHANNELS = odds({1: 22, 2: 12, 3: 6, 4: 2, 8: 2, 16: 3, 32: 1})
_LENGTHS = odds({1: 5, 2: 8, 3: 10, 4: 10, 5: 9, 6: 6, 7: 5, 8: 3, 9: 2, 10: 1, 11: 1})
_VOLUME = odds({17: 1, 24: 1, 31: 1, 32: 9})
_KERNELS = odds({1: 14, 2: 34, 3: 28, 4: 9, 5: 7, 6: 2, 7: 3, 8: 1, 9: 1, 17: 1, 33: 1})
_STEPS = odds({1: 30, 2: 38, 3: 20, 4: 6, 5: 3, 7: 2, 9: 1})
_LONG_STEPS = odds(dict.fromkeys(range(1, 16), 1))
_PADS = odds({0: 36, 1: 40, 2: 16, 3: 6, 4: 2})


@dataclass(frozen=True)
class _Leaning:
    """Which features a case tends to use. Without this, few would use just one or two."""

    pads: bool
    strides: bool
    dilations: Sequence[int]
    whole_axis: bool
    pads_past_kernel: bool


@generator("AveragePool")
def average_pool(d: Draft) -> None:
    shape = pooled(d, _RANKS, MOST_ELEMENTS, _MOST_WORK)
    d.option("count_include_pad", {0: 1, 1: 1})
    d.output("y", len(shape))


@generator("MaxPool")
def max_pool(d: Draft) -> None:
    shape = pooled(d, _RANKS | {6: 1}, MOST_ELEMENTS // 4, _MOST_WORK // 16)
    d.option("storage_order", {0: 3, 1: 1})
    d.output("y", len(shape))
    # Without Indices a runtime takes its fast path.
    if len(d.schema.outputs) > 1 and d.choices.flag("indices", 50):
        d.output("indices", len(shape), np.dtype(np.int64))


@generator("LpPool")
def lp_pool(d: Draft) -> None:
    shape = pooled(d, _RANKS | {6: 1}, MOST_ELEMENTS // 4, _MOST_WORK // 16)
    d.option("p", _POWERS)
    d.output("y", len(shape))


@generator("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(d: Draft) -> None:
    shape = d.shape(
        "x",
        {3: 28, 4: 50, 5: 18, 6: 1, 7: 1},
        usual=lambda axis: (_BATCHES, _CHANNELS)[axis] if axis < 2 else _LENGTHS,
        may_be_empty=lambda axis: axis < 2,
    )
    d.tensor("x", shape)
    d.option("p", _POWERS)
    d.output("y", len(shape))


def pooled(d: Draft, ranks: dict[int, int], limit: int, work: int) -> Shape:
    roomy = d.choices.sometimes(2)
    shape = d.shape(
        "x",
        dict.fromkeys(ranks, 0) | {5: 1} if roomy else ranks,
        usual=lambda axis: (
            ((1,) if roomy else (_BATCHES, _CHANNELS)[axis])
            if axis < 2
            else _VOLUME
            if roomy
            else _LENGTHS
        ),
        limit=limit,
        may_be_empty=lambda axis: axis < 2,
    )
    d.tensor("x", shape)
    _choose_windows(d, shape, work, long_dilations=roomy)
    return shape


def _choose_windows(d: Draft, shape: Shape, work: int, long_dilations: bool) -> None:
    """Sets the attributes that place windows over the spatial axes of "x"."""
    auto_pad = d.option("auto_pad", _AUTO_PADS)
    d.option("ceil_mode", {0: 3, 1: 2})
    sometimes = d.choices.sometimes
    leaning = _Leaning(
        pads=sometimes(70),
        strides=sometimes(65),
        dilations=_LONG_STEPS if long_dilations else _STEPS if sometimes(60) else (1,),
        whole_axis=sometimes(6) and not auto_pad.startswith("SAME"),
        pads_past_kernel=sometimes(3),
    )
    axes, cells = [], work * d.room // max(math.prod(shape), 1)
    for i in range(2, len(shape)):
        axes.append(_axis(d, f"x[{i}]", shape[i], auto_pad, leaning, cells))
        cells = max(cells // axes[-1][0], 1)
    kernels, strides, dilations, before, after = map(list, zip(*axes, strict=True))
    d.set("kernel_shape", kernels)
    d.set("strides", strides, default=[1] * len(axes))
    if d.has("dilations"):
        d.set("dilations", dilations, default=[1] * len(axes))
    if auto_pad == "NOTSET":
        d.set("pads", before + after, default=[0] * 2 * len(axes))


def _axis(
    d: Draft, name: str, size: int, auto_pad: str, leaning: _Leaning, cells: int
) -> tuple[int, ...]:
    choose = d.choices
    before = after = 0
    if auto_pad == "NOTSET":
        pads = _PADS if leaning.pads else (0,)
        before = choose.integer(f"{name}.before", 0, 8, pads)
        after = choose.integer(f"{name}.after", 0, 8, pads)
    stride = choose.integer(f"{name}.stride", 1, 16, _STEPS if leaning.strides else (1,))

    longest = before + size + after
    if auto_pad.startswith("SAME"):
        longest += 6
    elif choose.flag(f"{name}.overlong", 2):
        longest += stride  # one more and the formula's length is negative
    kernel = choose.integer(
        f"{name}.kernel",
        1,
        longest,
        (min(size, 64),) if leaning.whole_axis else _KERNELS,
        usually=(
            1 if leaning.pads_past_kernel else max(before, after) + 1,
            longest if leaning.whole_axis and size <= 64 else cells,
        ),
    )
    dilation = 1
    if d.has("dilations"):
        widest = (longest - 1) // (kernel - 1) if kernel > 1 else 3
        dilation = choose.integer(f"{name}.dilation", 1, widest, leaning.dilations)
    return kernel, stride, dilation, before, after
