"""Resize's geometry: how long each axis becomes, and where its cells come from."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from opdiff.core.values import Array
from opdiff.operators import require
from opdiff.oracles.bounds import Approx, precision_of

CROP = "tf_crop_and_resize"
TRANSFORMS = {  # with the versions that have them
    "half_pixel": range(11, 99),
    "asymmetric": range(99),
    "align_corners": range(11, 99),
    "pytorch_half_pixel": range(11, 99),
    CROP: range(11, 99),
    "half_pixel_symmetric": range(19, 99),
    "tf_half_pixel_for_nn": range(11, 13),
}
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
# `scales` is float32 whatever the data is, so coordinates may be too.
_FLOAT32 = precision_of(np.dtype(np.float32))
_ROUNDINGS_IN_A_COORDINATE = 6
_HALF = Fraction(1, 2)


@dataclass(frozen=True)
class Axis:
    size: int
    length: int  # once resized
    scale: Fraction
    transform: str
    rounding: str
    start: Fraction = Fraction(0)
    end: Fraction = Fraction(1)

    @cached_property
    def line(self) -> tuple[Fraction, Fraction, float]:
        """The first coordinate, the step to each next one, and the size of the first's terms."""
        zero, last = Fraction(0), self.size - 1
        if self.transform in ("align_corners", CROP):
            terms = 2.0 * (abs(self.start) + abs(self.end)) * last * bool(self.start)
            if self.length > 1:
                return self.start * last, (self.end - self.start) * last / (self.length - 1), terms
            # Ruling lone-corner: align_corners divides 0 by 0 here, and takes the first cell.
            middle = (self.start + self.end) * last / 2
            return (
                (middle, zero, terms + abs(middle)) if self.transform == CROP else (zero, zero, 0)
            )
        step = 1 / self.scale if self.scale else zero  # a length of 0 has no coordinates
        if self.transform == "pytorch_half_pixel" and self.length == 1:
            return zero, zero, 0
        if self.transform == "asymmetric":
            return zero, step, 0
        if self.transform == "tf_half_pixel_for_nn":
            return step / 2, step, float(step)
        if self.transform == "half_pixel_symmetric":
            return (self.size - self.length * step + step - 1) / 2, step, float(step) + self.size
        return (step - 1) / 2, step, float(step) + 1

    @property
    def is_kept(self) -> bool:
        first, step, _ = self.line
        return self.length == self.size and first == 0 and (step == 1 or self.size == 1)

    @cached_property
    def _rounds(self) -> bool:
        """Only a power of two is exact both as a scale and as its reciprocal."""
        first, step, _ = self.line
        if self.transform == "half_pixel_symmetric" and self.size * self.scale != self.length:
            return True
        return step.numerator.bit_count() > 1 or bool(
            256 % first.denominator + 256 % step.denominator
        )

    @cached_property
    def on_step(self) -> Array:
        """Which coordinates are exactly whole, or exactly halfway between two cells."""
        first, step, _ = self.line
        common = math.lcm(first.denominator, step.denominator)
        halves = int(2 * first * common) + int(2 * step * common) * np.arange(
            self.length, dtype=object
        )
        return np.asarray(halves % common == 0, bool)

    @cached_property
    def coordinates(self) -> Approx:
        first, step, terms = self.line
        moved = float(step) * np.arange(self.length)
        at = float(first) + moved
        error = _ROUNDINGS_IN_A_COORDINATE * _FLOAT32.unit * (terms + np.abs(moved)) * self._rounds
        return Approx(np.where(self.on_step, np.round(2 * at) / 2, at), error, _FLOAT32)

    def is_outside(self, at: Array) -> Array:
        return np.asarray(((at < 0) | (at > self.size - 1)) & (self.transform == CROP))

    @cached_property
    def may_be_outside(self) -> Array:
        at = self.coordinates
        return self.is_outside(at.value - at.error) | self.is_outside(at.value + at.error)

    def nearest(self, at: Array) -> Array:
        """The cell for each coordinate; one past the last stands for the extrapolation value."""
        cells = np.clip(ROUNDINGS[self.rounding](at), 0, self.size - 1)
        return np.where(self.is_outside(at), self.size, cells).astype(np.int64)

    def may_miss(self, decide: Callable[[Array], Array]) -> Array:
        """Where a runtime's rounding of the coordinate can change this decision."""
        at = self.coordinates
        return np.asarray(decide(at.value - at.error) != decide(at.value + at.error))


Layout = tuple[Axis, ...]


@dataclass(frozen=True)
class Request:
    """What a node asks of the axes that it lists."""

    shape: tuple[int, ...]
    axes: Sequence[int]
    scales: Sequence[float]
    sizes: Sequence[int]
    roi: Sequence[float]  # empty unless it takes effect
    policy: str

    def layouts(self, transform: str, rounding: str, *, heed_roi: bool = True) -> list[Layout]:
        """Each way to read the request. None, if the formula gives no length."""
        kept = [Axis(size, size, Fraction(1), "asymmetric", rounding) for size in self.shape]
        count = len(self.axes)
        roi = [Fraction(edge) for edge in self.roi or [0] * count + [1] * count]
        layouts = []
        # Ruling rounded-length: the product may be rounded before it is made a whole number.
        worked_out = (self._lengths(real, heed_roi) for real in (Fraction, float, np.float32))
        for lengths in dict.fromkeys(worked_out):
            layout = list(kept)
            for i, axis in enumerate(self.axes):
                resized = self.shape[axis], lengths[i], self._scales[i]
                layout[axis] = Axis(*resized, transform, rounding, roi[i], roi[count + i])
            layouts += _readings(tuple(layout)) if min(lengths, default=0) >= 0 else []
        return list(dict.fromkeys(layouts))

    @cached_property
    def _scales(self) -> list[Fraction]:
        if not self.sizes:
            return [Fraction(scale) for scale in self.scales]
        pairs = zip(self.sizes, self.axes, strict=True)
        ratios = [Fraction(size, self.shape[axis] or 1) for size, axis in pairs]
        if self.policy == "stretch":
            return ratios
        require(self.policy in ("not_larger", "not_smaller"), f"no policy is called {self.policy}")
        return [min(ratios) if self.policy == "not_larger" else max(ratios)] * len(ratios)

    def _lengths(self, real: Any, heed_roi: bool) -> tuple[int, ...]:
        if self.sizes and self.policy == "stretch":
            return tuple(self.sizes)
        spans = [real(self.shape[axis]) for axis in self.axes]
        if self.roi and heed_roi and not self.sizes:
            edges = zip(spans, self.roi, self.roi[len(spans) :], strict=False)
            spans = [span * (real(end) - real(start)) for span, start, end in edges]
        half = real(_HALF if self.sizes else 0)
        return tuple(
            math.floor(span * real(scale) + half)
            for span, scale in zip(spans, self._scales, strict=True)
        )


def _readings(layout: Layout) -> list[Layout]:
    readings = [layout]
    # Ruling given-scale: the text's scale is the ratio of the lengths, but the node tests use the
    # one that was asked for. half_pixel_symmetric is there to make up for the difference.
    if not any(axis.transform == "half_pixel_symmetric" for axis in layout):
        readings.append(tuple(replace(a, scale=Fraction(a.length, a.size or 1)) for a in layout))
    # Ruling unit-scale: to the letter, this mode would shift batches and channels by half a cell.
    if any(axis.transform == "tf_half_pixel_for_nn" for axis in layout):
        readings += [
            tuple(replace(a, transform="asymmetric") if a.scale == 1 else a for a in reading)
            for reading in readings
        ]
    return readings
