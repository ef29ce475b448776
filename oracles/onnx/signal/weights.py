"""Weights that are made from a few numbers: the cosine windows and the mel filter bank."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.dtypes import DTYPES, dtype_of, integer_range, is_float, is_integer
from opdiff.core.expectation import Expectation, OneOf, Unspecified, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, presume, require, traits
from opdiff.oracles.bounds import Approx, precision_of
from opdiff.oracles.elementary import elementary, exp, log
from opdiff.oracles.onnx.reductions.folds import scalar
from opdiff.traits import Fact, Facts, Trait, compared, contents, count_traits, holding, several

# Ruling float32-weights: the function bodies work in float32 whatever the output's type.
_FLOAT32 = precision_of(DTYPES["float32"])
# Of cos(0), cos(t) and cos(2t), from the function bodies of version 17.
_COEFFICIENTS = {
    "HannWindow": (0.5, -0.5),
    "HammingWindow": (25 / 46, -21 / 46),
    "BlackmanWindow": (0.42, -0.5, 0.08),
}


def _number(value: Any, *, rounded: bool = False) -> Approx:
    return Approx(0.0, 0.0, _FLOAT32).constant(value, rounded=rounded)


def _cast(weights: Approx, output_datatype: int) -> Within:
    dtype = dtype_of(output_datatype)
    require(is_float(dtype) or is_integer(dtype), "output_datatype must be a real number type")
    if is_float(dtype):
        return weights.stored(dtype)
    # Cast truncates, so a peak of 1 that comes out a little low is 0.
    lowest, highest = integer_range(dtype)
    ends = [np.trunc(weights.value + side * weights.error) for side in (0, -1, 1)]
    known = (ends[1] >= lowest) & (ends[2] <= highest) & (ends[2] - ends[1] <= 1)
    value, *others = (np.where(known, end, 0).astype(dtype) for end in ends)
    return Within(value, np.where(known, 0, np.inf), also=others)


@oracle(*_COEFFICIENTS, newest=29)
def cosine_window(
    ctx: Context,
    size: Array,
    *,
    periodic: int,
    output_datatype: int,
    alpha: float | None = None,
    beta: float = 0,
) -> Expectation:
    n = scalar(size, "size")
    require(n >= 0, "size is negative")
    presume(n, "a window of no points")
    period = n if periodic else n - 1
    angles = _number(np.arange(n)) * (_number(math.tau, rounded=True) / _number(period or 1))
    constant, *others = _COEFFICIENTS[ctx.op] if alpha is None else (alpha, -beta)
    window = _number(constant, rounded=True)
    for multiple, coefficient in enumerate(others, 1):
        wave = elementary(angles * _number(multiple), np.cos, absolute=True, slope=1)
        window = window + _number(coefficient, rounded=True) * wave
    # Ruling one-point-window: a symmetric one divides 0 by 0.
    result = _cast(window.unknown_where(not period), output_datatype)
    return OneOf([result], may_refuse=not period)


@traits(*_COEFFICIENTS, enabling=several("length"), replaces=compared("size", "rank"))
def window_traits(step: Step, size: Array, **_: Any) -> Iterator[Fact]:
    yield from count_traits("length", size.item())
    if size.item() % 2 == 0:
        yield "even length"


@oracle("MelWeightMatrix", newest=17)
def mel_weight_matrix(ctx: Context, *inputs: Array, output_datatype: int) -> Expectation:
    require(len(inputs) == 5, "needs five inputs")
    bands, dft_length, rate, lower, upper = (scalar(value, "each input") for value in inputs)
    require(min(bands, dft_length) >= 0 and rate > 0, "sizes and sample_rate must be positive")
    if not (dft_length and 0 <= lower < upper <= rate / 2):
        return Unspecified("the edges are not in order between 0 and half the sample rate")

    # Ruling mel-corners: the text gives no formula, so the corners are where the node test has
    # them. The factor that turns a logarithm into mels cancels, but for its roundings.
    one, knee, factor = _number(1), _number(700), _number(2595 / math.log(10), rounded=True)
    low, high = (factor * log(one + _number(hertz) / knee) for hertz in (lower, upper))
    mels = low + _number(np.arange(bands + 2)) * ((high - low) / _number(bands + 2))
    corners = knee * (exp(mels / factor) - one) * _number(dft_length + 1) / _number(rate)
    least, most = (np.floor(np.maximum(corners.value + s * corners.error, 0)) for s in (-1, 1))
    at, unsure = np.floor(np.maximum(corners.value, 0)), least != most

    rows = np.arange(dft_length // 2 + 1)[:, None]
    left, peak, right = at[:-2], at[1:-1], at[2:]
    slopes = np.where(rows < peak, (rows - left) / (peak - left), (right - rows) / (right - peak))
    weights = np.where(rows == peak, 1, np.maximum(slopes, 0))
    error = np.where(weights == 1, 0, 2 * _FLOAT32.unit * weights)
    # A corner that rounding may move to the next row leaves its triangles open.
    moved = (unsure[:-2] | unsure[1:-1] | unsure[2:]) & (least[:-2] <= rows) & (rows <= most[2:])
    result = _cast(Approx(weights, error, _FLOAT32).unknown_where(moved), output_datatype)
    return OneOf([result], may_refuse=not bands)


@traits(
    "MelWeightMatrix",
    enabling=several("bands", "dft_length"),
    replaces=[compared("size", "rank"), contents("lower_edge_hertz", "upper_edge_hertz")],
    edge="odd dft_length",
)
def mel_traits(step: Step, *inputs: Array, **_: Any) -> Iterator[Fact]:
    bands, dft_length, rate, lower, upper = (value.item() for value in inputs)
    yield from count_traits("bands", bands)
    yield from count_traits("dft_length", dft_length)
    facts: Facts = {
        "odd dft_length": dft_length % 2,
        Trait("lower edge", ">", 0): lower > 0,
        "upper edge at half the sample rate": upper == rate / 2,
    }
    yield from holding(facts)
