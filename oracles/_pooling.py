"""Pooling."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from opdiff.core._expectation import OneOf, Within
from opdiff.core._step import Step
from opdiff.core._values import Array
from opdiff.oracles._bounds import Approx, exactly, working_precision
from opdiff.oracles._registry import Context, oracle, require, traits
from opdiff.oracles._windows import Layout, pool_layouts

# Negative SAME padding on several axes can allow more results than are worth listing.
_MOST_READINGS = 32


@oracle("AveragePool", newest=22, first_opset=1)
def average_pool(ctx: Context, x: Array, *, count_include_pad: int = 0, **geometry: Any) -> OneOf:
    require(x.ndim >= 3, "the input needs a batch, a channel and a spatial axis")
    layouts = pool_layouts(x.shape[2:], ctx.version, **geometry)
    values = Approx.of(x, working_precision(ctx.profile, x.dtype))

    def average(layout: Layout) -> Within:
        def total(array: Array) -> Array:
            for position, axis in enumerate(layout, start=2):
                array = axis.gather(array, position, fill=0).sum(position + 1)
            return array

        # Rulings overhang and empty-window: a count of zero leaves the element unspecified.
        count = reduce(np.multiply.outer, (axis.cells(bool(count_include_pad)) for axis in layout))
        terms = math.prod(axis.kernel for axis in layout)
        return values.mean(total, terms, count).stored(x.dtype)

    if len(layouts.accepted) > _MOST_READINGS:
        return OneOf([exactly(average(layouts.accepted[0]).value, unspecified=True)])

    def in_dispute(layout: Layout) -> Within:
        """The text gives no value to a window that it does not have."""
        result, agreed = average(layout), layouts.accepted[0]
        shared = tuple(map(slice, (*x.shape[:2], *(axis.count for axis in agreed))))
        bound = np.full(result.bound.shape, np.inf)
        bound[shared] = result.bound[shared]
        return Within(result.value, bound, result.loose)

    return OneOf(
        [average(layout) for layout in layouts.accepted],
        [in_dispute(layout) for layout in layouts.disputed],
        # Ruling long-kernel: the text never says that a kernel may be longer than the input.
        may_refuse=any(axis.slack < 0 for axis in layouts.accepted[0]),
    )


@traits(
    "AveragePool",
    implies={
        "window overhangs|kernel longer than input": "kernel_shape>1",
        "negative SAME padding": "size>1|strides>1",
    },
)
def pool_traits(
    step: Step, x: Array, *, count_include_pad: int = 0, **geometry: Any
) -> Iterator[str]:
    yield from (
        f"{name}>1" for name, n in zip(("batch", "channels"), x.shape, strict=False) if n > 1
    )
    auto_pad = geometry["auto_pad"]
    if auto_pad.startswith("SAME"):
        yield "auto_pad=SAME"
    for axis in pool_layouts(x.shape[2:], step.schema.version, **geometry).accepted[0]:
        last_end = (axis.count - 1) * axis.stride - axis.before + axis.extent
        if auto_pad.startswith("SAME") and last_end < axis.size:
            yield "negative SAME padding"
        if last_end > axis.size + axis.after:
            yield "window overhangs"
        if axis.slack < 0:
            yield "kernel longer than input"
        if axis.fitting(bool(geometry.get("ceil_mode"))) > axis.starting_before_end:
            yield "window starts past the input"
