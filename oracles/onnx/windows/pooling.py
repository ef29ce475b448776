"""Pooling."""

import math
from collections.abc import Iterator
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from opdiff.core.dtypes import integer_range, is_float
from opdiff.core.expectation import OneOf, Unspecified, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, traits
from opdiff.oracles.bounds import ANY_ZERO, Approx, working_precision
from opdiff.oracles.elementary import ULPS, elementary
from opdiff.oracles.onnx.windows.layout import (
    ODD_WINDOWS,
    Layout,
    Layouts,
    cell_numbers,
    picked,
    window_layouts,
    window_traits,
)
from opdiff.traits import Fact, Pairs, Trait, count_traits, several

# The index of a maximum that more cells than this share is not judged.
_MOST_TIES = 64
_IMPLIES: Pairs = [
    (["window overhangs", "kernel longer than input"], several("kernel_shape")),
    ("negative SAME padding", several("size", "strides")),
]


def _layouts(ctx: Context, x: Array, geometry: dict[str, Any]) -> Layouts:
    """A global pool has no attributes, and one window over all of a channel."""
    return window_layouts(x.shape[2:], ctx.version, **geometry or {"kernel_shape": x.shape[2:]})


def _window_sums(layout: Layout, array: Array) -> Array:
    for position, axis in enumerate(layout, start=2):
        array = np.add.reduce(axis.gather(array, position, fill=0), position)
    return array


def _cells(layout: Layout) -> int:
    return math.prod(axis.kernel for axis in layout)


def averaged(values: Approx, layout: Layout, count_include_pad: int) -> Approx:
    # Rulings overhang and empty-window: a count of zero leaves the element unspecified.
    count = reduce(np.multiply.outer, (axis.cells(bool(count_include_pad)) for axis in layout))
    return values.mean(partial(_window_sums, layout), _cells(layout), count)


@oracle("AveragePool", "GlobalAveragePool", newest=22, first_opset=1)
def average_pool(ctx: Context, x: Array, *, count_include_pad: int = 0, **geometry: Any) -> OneOf:
    values = Approx.of(x, working_precision(ctx.profile, x.dtype))

    def average(layout: Layout) -> Within:
        return averaged(values, layout, count_include_pad).stored(x.dtype)

    return _layouts(ctx, x, geometry).expect(average)


@oracle("LpPool", "GlobalLpPool", newest=22)
def lp_pool(ctx: Context, x: Array, *, p: int, **geometry: Any) -> OneOf | Unspecified:
    layouts = _layouts(ctx, x, geometry)
    if p < 1:
        return Unspecified("there is no Lp norm for p below 1")
    values = abs(Approx.of(x, working_precision(ctx.profile, x.dtype)))
    powers = elementary(values, lambda t: t**p, ulps=max(ULPS, p / 2))
    powers = powers.unknown_where(np.isinf(powers.value) & np.isfinite(values.value))

    def norm(layout: Layout) -> Within:
        total = powers.sum(partial(_window_sums, layout), _cells(layout))
        root = elementary(total, lambda t: np.maximum(t, 0) ** (1 / p))
        # The exponent 1 / p is itself rounded, which costs more the further the root is from 1.
        drift = root.size * np.abs(np.log(root.size + ANY_ZERO)) * root.precision.unit
        return Approx(root.value, root.error + drift, root.precision, root.overflow).stored(x.dtype)

    return layouts.expect(norm)


@oracle("MaxPool", "GlobalMaxPool", newest=22)
def max_pool(
    ctx: Context, x: Array, *, storage_order: int = 0, **geometry: Any
) -> tuple[OneOf, ...]:
    layouts = _layouts(ctx, x, geometry)
    values = x.astype(np.float64)

    @cache
    def windows(layout: Layout) -> tuple[Array, Array, Array]:
        """Each cell's position, whether it holds the maximum, and the maximum."""
        numbers = cell_numbers(layout)
        cells = picked(values, numbers, -np.inf)
        top = cells.max(2)
        return numbers, (cells == top[:, :, None]) & (numbers >= 0), top

    def maximum(layout: Layout) -> Within:
        numbers, tied, top = windows(layout)
        # Rulings max-nan and empty-window: in either case no cell equals the maximum.
        bound = np.where(tied.any(2), 0, np.inf)
        if np.signbit(values[values == 0]).any():
            negative = picked(np.signbit(values), numbers)
            bound[(tied & negative).any(2) & (tied & ~negative).any(2)] = ANY_ZERO
        by_nan = np.isnan(top)
        if by_nan.any():
            by_nan &= picked(~np.isnan(values), numbers, False).any(2)
        return Within(top.astype(x.dtype), bound, by_nan=by_nan)

    def indices(numbering: Array, layout: Layout) -> Within:
        # Ruling max-tie: any of the cells that hold the maximum may be the one "selected".
        numbers, tied, _ = windows(layout)
        ties = tied.sum(2)
        judged = (ties > 0) & (ties <= _MOST_TIES)
        found = np.sort(np.where(tied, picked(numbering, numbers), x.size), axis=2)
        first, *others = (found[:, :, n] for n in range(ties[judged].max(initial=1)))
        also = [np.where(other < x.size, other, first) for other in others]
        return Within(first, np.where(judged, 0, np.inf), also=also)

    if not any(ctx.wanted[1:]):
        return (layouts.expect(maximum),)
    flat = np.arange(x.size)
    numberings = [flat.reshape(x.shape)]
    if storage_order:
        # Ruling column-major: the order may be that within each channel, or of the whole tensor.
        planes = flat.reshape(*x.shape[:2], *x.shape[:1:-1])
        within = planes.transpose(0, 1, *range(x.ndim - 1, 1, -1))
        numberings = [within, flat.reshape(x.shape, order="F")]
    return layouts.expect(maximum), layouts.expect(*(partial(indices, n) for n in numberings))


def _several(x: Array) -> Iterator[Fact]:
    return (
        Trait(name, ">", 1)
        for name, n in zip(("batch", "channels"), x.shape, strict=False)
        if n > 1
    )


@traits("AveragePool", "LpPool", implies=_IMPLIES, edge=ODD_WINDOWS)
def pool_traits(step: Step, x: Array, **attributes: Any) -> Iterator[Fact]:
    for name in ("count_include_pad", "p", "storage_order"):
        attributes.pop(name, None)
    layout = window_layouts(x.shape[2:], step.schema.version, **attributes).accepted[0]
    yield from _several(x)
    yield from window_traits(layout, attributes["auto_pad"], bool(attributes.get("ceil_mode")))


@traits("MaxPool", implies=_IMPLIES, edge=ODD_WINDOWS)
def max_pool_traits(step: Step, x: Array, **attributes: Any) -> Iterator[Fact]:
    yield from pool_traits(step, x, **attributes)
    if list(x.shape[2:]) == attributes["kernel_shape"]:
        yield "kernel as large as the input"
    yield from _lowest(x)


@traits("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool_traits(step: Step, x: Array, **_: Any) -> Iterator[Fact]:
    yield from _several(x)
    yield from count_traits("cells", math.prod(x.shape[2:]))
    if step.op == "GlobalMaxPool":
        yield from _lowest(x)


def _lowest(x: Array) -> Iterator[Fact]:
    """The value that a search for the maximum starts from."""
    lowest = -np.inf if is_float(x.dtype) else integer_range(x.dtype)[0]
    if (x.astype(np.float64) == lowest).any():
        yield Trait("X", "has", "the lowest value")
