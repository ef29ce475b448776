"""Sliding windows: where they lie, under each reading of the specification."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from opdiff.core.expectation import OneOf, Within
from opdiff.core.values import Array
from opdiff.operators import require
from opdiff.oracles.bounds import exactly
from opdiff.traits import Fact, Trait

SAME = ("SAME_UPPER", "SAME_LOWER")
# Negative SAME padding on several axes can allow more results than are worth listing.
_MOST_READINGS = 32
# The first version of the pools whose text and shape inference drop a window in the end padding.
_DROPS_WINDOWS = 22

ODD_WINDOWS = ["kernel longer than input", "negative SAME padding", "window starts past the input"]


@dataclass(frozen=True)
class Axis:
    """The windows along one spatial axis. A negative pad crops the input."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int = 0
    after: int = 0
    count: int = 0

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def slack(self) -> int:
        """How far the first window can slide before it leaves the padded input."""
        return self.before + self.size + self.after - self.extent

    @property
    def starting_before_end(self) -> int:
        """The number of windows that do not start in the end padding."""
        return _ceil_divide(self.before + self.size, self.stride)

    def fitting(self, ceil: bool) -> int:
        return (_ceil_divide(self.slack, self.stride) if ceil else self.slack // self.stride) + 1

    def placed(self, before: int, after: int, count: int) -> "Axis":
        return Axis(self.size, self.kernel, self.stride, self.dilation, before, after, count)

    def taps(self) -> Array:
        """The input position of each cell of each window, as [count, kernel]."""
        starts = np.arange(-self.before, self.count * self.stride - self.before, self.stride)
        return starts[:, None] + np.arange(0, self.kernel * self.dilation, self.dilation)

    def covering(self) -> Array:
        """The window whose kernel cell lies on each input position, or -1, as [size, kernel]."""
        starts = np.arange(self.size)[:, None] - np.arange(self.kernel) * self.dilation
        windows, off_stride = np.divmod(starts + self.before, self.stride)
        return np.where(off_stride, -1, windows)

    def cells(self, with_pads: bool) -> Array:
        """How many cells of each window are input, or input and padding. Overhang is neither."""
        taps = self.taps()
        low, high = (-self.before, self.size + self.after) if with_pads else (0, self.size)
        if not taps.size or (taps[0, 0] >= low and taps[-1, -1] < high):
            return np.full(self.count, self.kernel)
        counts: Array = ((taps >= low) & (taps < high)).sum(axis=1)
        return counts

    def gather(self, array: Array, axis: int, fill: float) -> Array:
        """Replaces an axis with [kernel, count]: each window's cells, and `fill` outside."""
        places, has_outside = _places(self)
        if has_outside:
            edge = np.full((*array.shape[:axis], 1, *array.shape[axis + 1 :]), fill, array.dtype)
            array = np.concatenate([array, edge], axis)
        return array.take(places.T, axis)


@lru_cache(maxsize=8)
def _places(axis: Axis) -> tuple[Array, bool]:
    """Where each tap reads, one past the end if outside. An oracle asks several times in a row."""
    taps = axis.taps()
    if not taps.size or (taps[0, 0] >= 0 and taps[-1, -1] < axis.size):
        return taps, False
    return np.where((taps >= 0) & (taps < axis.size), taps, axis.size), True


Layout = tuple[Axis, ...]


@dataclass(frozen=True)
class Layouts:
    accepted: list[Layout]
    disputed: list[Layout]
    may_refuse: bool

    def expect(self, *computes: Callable[[Layout], Within]) -> OneOf:
        """What any of these computes on any layout."""
        first = computes[0](self.accepted[0])
        if len(self.accepted) > _MOST_READINGS:
            return OneOf([exactly(first.value, unspecified=True)], may_refuse=self.may_refuse)

        def in_dispute(result: Within) -> Within:
            """The text gives no value to a window that it does not have."""
            shared = tuple(map(slice, first.value.shape))
            bound = np.full(result.bound.shape, np.inf)
            bound[shared] = result.bound[shared]
            return replace(result, bound=bound)

        others = list(product(computes, self.accepted))[1:]
        return OneOf(
            [first, *(compute(layout) for compute, layout in others)],
            [in_dispute(compute(layout)) for compute, layout in product(computes, self.disputed)],
            self.may_refuse,
        )


def spatial_axes(
    sizes: Sequence[int],
    kernel_shape: Sequence[int],
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    auto_pad: str = "NOTSET",
) -> list[Axis]:
    """The attributes by axis, checked and with their defaults. No windows are counted yet."""
    rank = len(sizes)
    require(rank, "the input needs a batch, a channel and a spatial axis")
    require(auto_pad in ("NOTSET", "VALID", *SAME), f"unknown auto_pad {auto_pad!r}")
    require(auto_pad == "NOTSET" or not any(pads or ()), "pads cannot be used with auto_pad")
    strides, dilations, pads = (
        strides or [1] * rank,
        dilations or [1] * rank,
        pads or [0] * 2 * rank,
    )
    require(
        len(kernel_shape) == len(strides) == len(dilations) == len(pads) / 2 == rank,
        f"its attributes do not fit {rank} spatial axes",
    )
    require(min(*kernel_shape, *strides, *dilations) > 0, "a kernel, stride or dilation is below 1")
    require(min(pads) >= 0, "a pad is negative")
    return list(map(Axis, sizes, kernel_shape, strides, dilations, pads[:rank], pads[rank:]))


def window_layouts(
    sizes: Sequence[int],
    pool_version: int | None,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    **geometry: Any,
) -> Layouts:
    """For a pool of this version, or else for a convolution, which never drops a window."""
    axes, ceil = spatial_axes(sizes, auto_pad=auto_pad, **geometry), bool(ceil_mode)
    accepted = list(product(*(_readings(a, auto_pad, ceil, bool(pool_version)) for a in axes)))
    inferred = dict.fromkeys(
        tuple(_as_onnx_infers(axis, ceil, drops) for axis in accepted[0])
        for drops in ((pool_version or 0) >= _DROPS_WINDOWS, True)
    )
    # Ruling long-kernel: the text never says that a kernel may be longer than the input.
    too_long = any(axis.slack < 0 for axis in accepted[0])
    return Layouts(accepted, [layout for layout in inferred if layout not in accepted], too_long)


def _readings(axis: Axis, auto_pad: str, ceil: bool, pool: bool) -> list[Axis]:
    if auto_pad in SAME:
        count = _ceil_divide(axis.size, axis.stride)
        total = (count - 1) * axis.stride + axis.extent - axis.size
        small, big = total // 2, total - total // 2
        if total >= 0:
            splits = [(small, big) if auto_pad == "SAME_UPPER" else (big, small)]
        else:
            # Ruling same-negative-padding: cells that no window needs may lie at either end.
            splits = [(-cropped, 0) for cropped in range(1 - total if count else 1)]
        return [axis.placed(*pads, count) for pads in splits]
    # Ruling valid-ceil: the text's two formulas for VALID are equal, so ceil_mode does nothing.
    count = axis.fitting(ceil and auto_pad != "VALID")
    require(count >= 0, "the kernel is too long for the padded input")
    # Ruling window-in-padding: ceil_mode drops such windows; without it, the text can mean either.
    kept = min(count, axis.starting_before_end) if pool else count
    counts = [kept] if ceil or kept == count else [count, kept]
    return [axis.placed(axis.before, axis.after, n) for n in counts]


def _as_onnx_infers(axis: Axis, ceil: bool, drops: bool) -> Axis:
    """The length that ONNX's shape inference gives, which parts from the text in three ways.

    It heeds ceil_mode under auto_pad, rounds a negative slack up, and drops at most one window.
    """
    count = axis.fitting(ceil or axis.slack < 0)
    if ceil and drops and count > axis.starting_before_end:
        count -= 1
    return axis if count == axis.count else axis.placed(axis.before, axis.after, max(count, 0))


def cell_numbers(layout: Layout) -> Array:
    """The flat input position of each cell of each window, or -1, as [cells, *counts]."""
    return _flat([axis.taps() for axis in layout], [axis.size for axis in layout])


def window_numbers(layout: Layout) -> Array:
    """The flat window that has each of its cells on each position, or -1, as [cells, *sizes]."""
    return _flat([axis.covering() for axis in layout], [axis.count for axis in layout])


def by_axis(parts: Sequence[Array]) -> Iterator[Array]:
    """Each axis's [n, kernel] array, shaped to broadcast to [*kernels, *ns]."""
    for i, part in enumerate(parts):
        shape = [1] * 2 * len(parts)
        shape[len(parts) + i], shape[i] = part.shape
        yield part.T.reshape(shape)


def _flat(positions: Sequence[Array], lengths: Sequence[int]) -> Array:
    flat: Array = np.zeros((), np.int64)
    for part, length in zip(by_axis(positions), lengths, strict=True):
        flat = np.where((flat < 0) | (part < 0) | (part >= length), -1, flat * length + part)
    return merged(flat, 0, len(lengths))


def merged(array: Array, start: int, stop: int | None = None) -> Array:
    """With these axes made one. NumPy cannot work out a -1 beside an empty axis."""
    shape, stop = array.shape, array.ndim if stop is None else stop
    return array.reshape(*shape[:start], math.prod(shape[start:stop]), *shape[stop:])


def picked(array: Array, numbers: Array, fill: Any = 0) -> Array:
    """Each channel's elements at these flat positions, and `fill` for -1."""
    edge = np.full((*array.shape[:2], 1), fill, array.dtype)
    return np.concatenate([merged(array, 2), edge], 2).take(numbers, 2)


def window_traits(layout: Layout, auto_pad: str, ceil: bool = False) -> Iterator[Fact]:
    if auto_pad in SAME:
        yield Trait("auto_pad", "=", "SAME")
    for axis in layout:
        last_end = (axis.count - 1) * axis.stride - axis.before + axis.extent
        if auto_pad in SAME and last_end < axis.size:
            yield "negative SAME padding"
        if last_end > axis.size + axis.after:
            yield "window overhangs"
        if axis.slack < 0:
            yield "kernel longer than input"
        if axis.fitting(ceil) > axis.starting_before_end:
            yield "window starts past the input"


def _ceil_divide(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)
