"""ConvTranspose: each element of the input adds a weighted kernel to a window of the output."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from opdiff.core.expectation import OneOf, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import working_precision
from opdiff.oracles.onnx.windows.convolution import IMPLIES, convolved, filter_traits, kernel_of
from opdiff.oracles.onnx.windows.layout import (
    SAME,
    Layout,
    Layouts,
    merged,
    spatial_axes,
    window_numbers,
)
from opdiff.traits import Fact, Trait, several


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

    def layout(sizes: list[int], befores: Iterable[int]) -> Layout:
        require(min(sizes) >= 0, "the pads are longer than the output")
        cut = zip(axes, sizes, befores, strict=True)
        return tuple(replace(a, size=size, before=before, count=a.size) for a, size, before in cut)

    if not output_shape and auto_pad not in SAME:
        sizes = [full - a.before - a.after for a, full in zip(axes, uncut, strict=True)]
        explicit = layout(sizes, (a.before for a in axes))
        return Layouts([explicit], [], may_refuse or 0 in (*sizes, *x.shape[2:]))

    sizes = output_shape or [a.size * a.stride for a in axes]
    totals = [full - size for full, size in zip(uncut, sizes, strict=True)]
    odd_first = auto_pad != "SAME_UPPER"
    # Ruling transpose-split: version 1's equations are the reverse of all later ones.
    splits = (odd_first, not odd_first) if version == 1 and output_shape else (odd_first,)
    # Ruling transpose-negative-padding: the added cells all come last, as those of output_padding
    # do, or they are halved by the equations, which may round either way.
    accepted = dict.fromkeys(
        layout(sizes, ((t + odd) // 2 if t >= 0 else (0, t // 2, -(-t // 2))[way] for t in totals))
        for odd in splits
        for way in range(3)
    )
    may_refuse |= any(n - t >= a.stride for (a, n), t in zip(pairs, totals, strict=True))
    # Ruling transpose-same: shape inference adds output_padding, and never pads below zero.
    cuts = [max(a.extent - a.stride, 0) for a in axes]
    inferred = [max(full - cut, 0) for full, cut in zip(uncut, cuts, strict=True)]
    disputed = []
    if not output_shape and inferred != sizes:
        disputed.append(layout(inferred, ((cut + odd_first) // 2 for cut in cuts)))
    return Layouts(list(accepted), disputed, may_refuse or 0 in (*sizes, *x.shape[2:]))


@traits(
    "ConvTranspose",
    implies=IMPLIES,
    enabling=several("filters"),
    edge=["output_padding reaches the stride", "negative padding"],
)
def conv_transpose_traits(
    step: Step, x: Array, w: Array, *_: Any, **attributes: Any
) -> Iterator[Fact]:
    yield from filter_traits(x, w, attributes["group"], w.shape[1] * attributes["group"])
    if attributes["auto_pad"] in SAME:
        yield Trait("auto_pad", "=", "SAME")
    layout = _transposed_layouts(x, w, step.schema.version, **attributes).accepted[0]
    for axis, extra in zip(layout, attributes.get("output_padding") or [0] * x.ndim, strict=False):
        if axis.size > axis.stride * (axis.count - 1) + axis.extent + extra:
            yield Trait("padding", "negative")
        if extra >= axis.stride:
            yield "output_padding reaches the stride"
