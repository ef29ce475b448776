"""Fourier transforms."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff.core.dtypes import DType
from opdiff.core.expectation import Expectation, OneOf, Unspecified, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import Approx, working_precision
from opdiff.oracles.onnx.moving.arguments import one_axis
from opdiff.oracles.onnx.reductions.folds import scalar
from opdiff.oracles.sums import is_long, likely_steps, stretch_of
from opdiff.traits import (
    Fact,
    Facts,
    Pairs,
    Trait,
    holding,
    more,
    several,
    steps_above_one,
    that,
)

# Roundings in one stage of a fast transform: its root of unity, a complex product and a sum.
_PER_STAGE = 16


def _complex(pairs: Array) -> Array:
    require(pairs.ndim > 1 and pairs.shape[-1] in (1, 2), "the last axis must have length 1 or 2")
    numbers = np.zeros((*pairs.shape[:-1], 2))
    numbers[..., : pairs.shape[-1]] = pairs
    return numbers.view(np.complex128)[..., 0]


def _transform(
    ctx: Context, dtype: DType, signal: Array, axis: int, n: int, inverse: int, onesided: int
) -> Within:
    """Of the signal cut or padded to `n` samples, with its parts on a new last axis."""
    real_result = inverse and onesided
    used = n // 2 + 1 if real_result else n
    rows = np.moveaxis(signal, axis, -1)[..., :used]
    rows = np.concatenate([rows, np.zeros((*rows.shape[:-1], used - rows.shape[-1]))], -1)
    if real_result:
        # Ruling half-spectrum.
        parts = [np.fft.irfft(rows, n)]
    else:
        spectrum = (np.fft.ifft if inverse else np.fft.fft)(rows)
        spectrum = spectrum[..., : n // 2 + 1 if onesided else n]
        parts = [spectrum.real, spectrum.imag]
    value = np.stack([np.moveaxis(part, -1, axis) for part in parts], -1)

    # A fast transform mixes all samples, so each result's error scales with the whole row.
    size = np.moveaxis(np.abs(rows).sum(-1, keepdims=True), -1, axis)[..., None]
    size = np.broadcast_to(size * (2 if real_result else 1), value.shape)
    precision = working_precision(ctx.profile, dtype)
    reach = size * 4 * n  # Bluestein's algorithm convolves at up to four times the length
    size = size / (n if inverse else 1)

    def after(roundings: float, of: Array) -> Approx:
        error = roundings * (precision.unit * of + n * precision.underflow)
        # Ruling infinite-sample: which results become NaN depends on the algorithm.
        return Approx(value, np.where(np.isfinite(reach), error, np.inf), precision)

    fast = _PER_STAGE * (1 + math.log2(n))
    # A direct sum of n terms, whose angles reach 2 pi n and are rounded twice.
    likely = worst = after(fast + n + 2 * math.tau * n, size)
    if is_long(n):
        # Ruling long-transform. No stage of a fast transform passes the largest result, and a
        # direct sum's partial sums barely do.
        peak = np.abs(value).sum(-1, keepdims=True).max(axis, keepdims=True, initial=0)
        likely = after(fast + likely_steps(n), np.fmin(size, 2 * peak))
    likely.overflow = reach > precision.largest
    stored = likely.stored(dtype, unstable=(worst,))
    return replace(stored, multiple=stored.multiple / min(stretch_of(n), stored.multiple))


def _axis_and_length(
    x: Array, dft_length: Array | None, axis: Array | int | None, real_result: int
) -> tuple[int, int]:
    along = one_axis(-2 if axis is None else scalar(np.asarray(axis), "axis"), x.ndim)
    require(along < x.ndim - 1, "the last axis holds the real and imaginary parts")
    if dft_length is not None:
        return along, scalar(dft_length, "dft_length")
    return along, max(2 * (x.shape[along] - 1), 0) if real_result else x.shape[along]


@oracle("DFT", newest=20)
def dft(
    ctx: Context,
    x: Array,
    dft_length: Array | None = None,
    axis: Array | int | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Expectation:
    signal = _complex(x)
    along, n = _axis_and_length(x, dft_length, axis, inverse and onesided)
    require(n >= 0, "dft_length is negative")
    require(
        not onesided or x.shape[-1] == (2 if inverse else 1),
        "onesided takes a real signal, or with inverse a complex spectrum",
    )
    if not n:
        return Unspecified("a transform of length 0")
    return _transform(ctx, x.dtype, signal, along, n, inverse, onesided)


def _frame_length(signal: Array, window: Array | None, frame_length: Array | None) -> int:
    if frame_length is not None:
        return int(scalar(frame_length, "frame_length"))
    return int(signal.shape[1] if window is None else window.size)  # ruling whole-signal


@oracle("STFT", newest=17)
def stft(
    ctx: Context,
    signal: Array,
    frame_step: Array,
    window: Array | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int,
) -> Expectation:
    require(signal.ndim == 3, "signal must have rank 3")
    require(not onesided or signal.shape[-1] == 1, "onesided takes a real signal")
    step, n = scalar(frame_step, "frame_step"), _frame_length(signal, window, frame_length)
    require(step > 0 and n >= 0, "frame_step and frame_length must be positive")
    require(window is None or window.shape == (n,), f"window must have shape [{n}]")
    count = (signal.shape[1] - n) // step + 1
    if not n or count < 0:
        return Unspecified("an empty frame, or a negative number of them")
    frames = _complex(signal)[:, np.arange(count)[:, None] * step + np.arange(n)]
    if window is not None:
        frames = frames * window.astype(np.float64)
    result = _transform(ctx, signal.dtype, frames, 2, n, 0, onesided)
    # Ruling long-frame.
    return OneOf([result], may_refuse=not count)


def _length_traits(x: Array, n: int) -> Iterator[Fact]:
    yield from steps_above_one("length", n)
    if n & (n - 1):
        yield "length not a power of two"
        yield from ["odd length"] * (n % 2)
    if x.shape[-1] == 2:
        yield "complex input"


_IMPLIES: Pairs = [
    (
        [more("length"), "complex input", *several("rows", "frames", "batch")],
        [more("size"), "several long axes"],
    ),
    ("length not a power of two", several("length", "size")),
    ("odd length", "length not a power of two"),
]
_SAME = [("odd length", "length not a power of two")]


@traits(
    "DFT",
    enabling=[*several("length", "rows"), that("given", "dft_length", "axis")],
    implies=_IMPLIES,
    same=_SAME,
)
def dft_traits(
    step: Step,
    x: Array,
    dft_length: Array | None = None,
    axis: Array | int | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Iterator[Fact]:
    along, n = _axis_and_length(x, dft_length, axis, inverse and onesided)
    used = n // 2 + 1 if inverse and onesided else n
    yield from _length_traits(x, n)
    facts: Facts = {
        "padded": x.shape[along] < used,
        "cut short": x.shape[along] > used,
        Trait("signal", "empty"): not x.shape[along],
        Trait("rows", ">", 1): math.prod(x.shape[:-1]) > x.shape[along],
        "strided": math.prod(x.shape[along + 1 : -1]) > 1,
    }
    yield from holding(facts)


@traits(
    "STFT",
    enabling=[*several("length", "frames"), that("given", "frame_length")],
    implies=_IMPLIES,
    same=_SAME,
)
def stft_traits(
    step: Step,
    signal: Array,
    frame_step: Array,
    window: Array | None = None,
    frame_length: Array | None = None,
    **_: Any,
) -> Iterator[Fact]:
    n, hop = _frame_length(signal, window, frame_length), frame_step.item()
    spare = signal.shape[1] - n
    yield from _length_traits(signal, n)
    facts: Facts = {
        Trait("batch", ">", 1): len(signal) > 1,
        Trait("frames", ">", 1): spare >= hop,
        "several transforms": len(signal) > 1 or spare >= hop,
        Trait("frame_step", ">", 1): hop > 1,
        "samples left over": spare > 0 and spare % hop,
        "frame longer than signal": spare < 0,
        "frame length left to default": window is None and frame_length is None,
    }
    yield from holding(facts)
