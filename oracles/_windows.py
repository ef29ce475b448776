"""Sliding windows: where they lie, under each reading of the specification."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from opdiff.core._values import Array
from opdiff.oracles._registry import require

_SAME = ("SAME_UPPER", "SAME_LOWER")
# The first version of the pools whose text and shape inference drop a window in the end padding.
_DROPS_WINDOWS = 22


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

    def taps(self) -> Array:
        """The input position of each cell of each window, as [count, kernel]."""
        starts = np.arange(self.count) * self.stride - self.before
        return starts[:, None] + np.arange(self.kernel) * self.dilation

    def cells(self, with_pads: bool) -> Array:
        """How many cells of each window are input, or input and padding. Overhang is neither."""
        taps = self.taps()
        low, high = (-self.before, self.size + self.after) if with_pads else (0, self.size)
        counts: Array = ((taps >= low) & (taps < high)).sum(axis=1)
        return counts

    def gather(self, array: Array, axis: int, fill: float) -> Array:
        """Replaces an axis with [count, kernel]: each window's cells, and `fill` outside."""
        taps = self.taps()
        edge = np.full((*array.shape[:axis], 1, *array.shape[axis + 1 :]), fill, array.dtype)
        inside = (taps >= 0) & (taps < self.size)
        return np.concatenate([array, edge], axis).take(np.where(inside, taps, self.size), axis)


Layout = tuple[Axis, ...]


@dataclass(frozen=True)
class Layouts:
    accepted: list[Layout]
    disputed: list[Layout]


def pool_layouts(
    sizes: Sequence[int],
    version: int,
    *,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Layouts:
    rank = len(sizes)
    require(auto_pad in ("NOTSET", "VALID", *_SAME), f"unknown auto_pad {auto_pad!r}")
    require(auto_pad == "NOTSET" or not any(pads or ()), "pads cannot be used with auto_pad")
    strides, dilations, pads = (
        strides or [1] * rank,
        dilations or [1] * rank,
        pads or [0] * 2 * rank,
    )
    require(
        len(kernel_shape) == len(strides) == len(dilations) == len(pads) / 2 == rank > 0,
        f"its attributes do not fit {rank} spatial axes",
    )
    require(min(*kernel_shape, *strides, *dilations) > 0, "a kernel, stride or dilation is below 1")
    require(min(pads) >= 0, "a pad is negative")
    axes = map(Axis, sizes, kernel_shape, strides, dilations, pads[:rank], pads[rank:])
    ceil = bool(ceil_mode)
    accepted = list(product(*(_readings(axis, auto_pad, ceil) for axis in axes)))
    inferred = dict.fromkeys(
        tuple(_as_onnx_infers(axis, ceil, drops) for axis in accepted[0])
        for drops in (version >= _DROPS_WINDOWS, True)
    )
    return Layouts(accepted, [layout for layout in inferred if layout not in accepted])


def _readings(axis: Axis, auto_pad: str, ceil: bool) -> list[Axis]:
    if auto_pad in _SAME:
        count = _ceil_divide(axis.size, axis.stride)
        total = (count - 1) * axis.stride + axis.extent - axis.size
        small, big = total // 2, total - total // 2
        if total >= 0:
            splits = [(small, big) if auto_pad == "SAME_UPPER" else (big, small)]
        else:
            # Ruling same-negative-padding: cells that no window needs may lie at either end.
            splits = [(-cropped, 0) for cropped in range(1 - total if count else 1)]
        return [replace(axis, before=b, after=a, count=count) for b, a in splits]
    # Ruling valid-ceil: the text's two formulas for VALID are equal, so ceil_mode does nothing.
    count = axis.fitting(ceil and auto_pad != "VALID")
    require(count >= 0, "the kernel is too long for the padded input")
    # Ruling window-in-padding: ceil_mode drops such windows; without it, the text can mean either.
    kept = min(count, axis.starting_before_end)
    return [replace(axis, count=n) for n in dict.fromkeys([kept] if ceil else [count, kept])]


def _as_onnx_infers(axis: Axis, ceil: bool, drops: bool) -> Axis:
    """The length that ONNX's shape inference gives, which parts from the text in three ways.

    It heeds ceil_mode under auto_pad, rounds a negative slack up, and drops at most one window.
    """
    count = axis.fitting(ceil or axis.slack < 0)
    if ceil and drops and count > axis.starting_before_end:
        count -= 1
    return replace(axis, count=max(count, 0))


def _ceil_divide(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)
