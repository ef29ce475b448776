"""ConvTranspose: each element of the input adds a weighted kernel to a window of the output."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from opdiff.core._expectation import OneOf, Within
from opdiff.core._step import Step
from opdiff.core._values import Array
from opdiff.oracles._bounds import working_precision
from opdiff.oracles._convolution import IMPLIES, convolved, filter_traits, kernel_of
from opdiff.oracles._registry import Context, oracle, require, traits
from opdiff.oracles._windows import (
    SAME,
    Layout,
    Layouts,
    merged,
    spatial_axes,
    window_numbers,
)


@oracle("ConvTranspose", newest=22)
def conv_transpose(
    ctx: Context, x: Array, w: Array, b: Array | None = None, **attributes: Any
) -> OneOf:
    layouts = _transposed_layouts(x, w, ctx.version, **attributes)
    precision, group = working_precision(ctx.profile, x.dtype), attributes["group"]
    # [C, M / group, ...] becomes [M, C / group, ...], as Conv has it.
    w = merged(w.reshape(group, len(w) // group, *w.shape[1:]).swapaxes(1, 2), 0, 2)

    def output(layout: Layout) -> Within:
        return convolved(x, w, b, group, window_numbers(layout), precision).stored(x.dtype)

    return layouts.expect(output)


def _transposed_layouts(
    x: Array,
    w: Array,
    version: int,
    *,
    group: int,
    auto_pad: str,
    kernel_shape: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    **geometry: Any,
) -> Layouts:
    """Windows over the output, one for each element of the input."""
    kernel = kernel_of(x, w, group, kernel_shape)
    require(x.shape[1] == len(w), "the weights do not fit the input's channels")
    axes = spatial_axes(x.shape[2:], kernel, auto_pad=auto_pad, **geometry)
    extras = output_padding or [0] * len(axes)
    require(
        len(extras) == len(output_shape or axes) == len(axes), "an attribute has a wrong length"
    )
    pairs = list(zip(axes, extras, strict=True))
    # Ruling output-padding-limit: "less than the stride/dilation" is met by either of the two.
    require(all(0 <= n < max(a.stride, a.dilation) for a, n in pairs), "output_padding is too long")
    may_refuse = any(n >= a.stride for a, n in pairs)
    uncut = [a.stride * (a.size - 1) + n + a.extent for a, n in pairs]

    def layout(sizes: list[int], before: Callable[[int], int] | None) -> Layout:
        """`before` gives the pad at the start from the total."""
        require(min(sizes) >= 0, "the pads are longer than the output")
        return tuple(
            replace(a, size=size, count=a.size, before=before(full - size) if before else a.before)
            for a, size, full in zip(axes, sizes, uncut, strict=True)
        )

    if not output_shape and auto_pad not in SAME:
        sizes = [full - a.before - a.after for a, full in zip(axes, uncut, strict=True)]
        accepted, disputed = [layout(sizes, None)], []
    else:
        sizes = output_shape or [a.size * a.stride for a in axes]
        halves: list[Callable[[int], int]] = [
            lambda total: total // 2,
            lambda total: -(-total // 2),
        ]
        # Ruling transpose-split: version 1's equations are the reverse of all later ones.
        order = halves if auto_pad == "SAME_UPPER" else halves[::-1]
        splits = order[: 2 if version == 1 and output_shape else 1]
        # Ruling transpose-negative-padding: the added cells all come last, as those of
        # output_padding do, or they are split by the equations, which may round either way.
        accepted = [
            layout(sizes, partial(_before, split, negative))
            for split in splits
            for negative in (lambda _: 0, *halves)
        ]
        added = [size - full + n for size, full, n in zip(sizes, uncut, extras, strict=True)]
        may_refuse |= any(n >= a.stride for a, n in zip(axes, added, strict=True))
        # Ruling transpose-same: shape inference adds output_padding, and never pads below zero.
        cuts = [max(a.extent - a.stride, 0) for a in axes]
        inferred = [max(full - cut, 0) for full, cut in zip(uncut, cuts, strict=True)]
        starts = zip(layout(inferred, None), map(order[0], cuts), strict=True)
        disputed = [tuple(replace(a, before=before) for a, before in starts)]
        disputed = [] if output_shape or inferred == sizes else disputed
    may_refuse |= 0 in (*sizes, *x.shape[2:])
    return Layouts(list(dict.fromkeys(accepted)), disputed, may_refuse)


def _before(positive: Callable[[int], int], negative: Callable[[int], int], total: int) -> int:
    return positive(total) if total >= 0 else negative(total)


@traits("ConvTranspose", implies=IMPLIES, enabling="filters>1")
def conv_transpose_traits(
    step: Step, x: Array, w: Array, *_: Any, **attributes: Any
) -> Iterator[str]:
    yield from filter_traits(x, w, attributes["group"], w.shape[1] * attributes["group"])
    if attributes["auto_pad"] in SAME:
        yield "auto_pad=SAME"
    layout = _transposed_layouts(x, w, step.schema.version, **attributes).accepted[0]
    for axis, extra in zip(layout, attributes.get("output_padding") or [0] * x.ndim, strict=False):
        if axis.size > axis.stride * (axis.count - 1) + axis.extent + extra:
            yield "negative padding"
        if extra >= axis.stride:
            yield "output_padding reaches the stride"
