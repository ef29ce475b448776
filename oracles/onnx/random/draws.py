"""Random operators and Dropout. No seed fixes their values, so they are held to predicates."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opdiff.core.dtypes import DType, dtype_of, float_info, is_float
from opdiff.core.expectation import Expectation, Overflow, Satisfies, Unspecified, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import ANY_ZERO, Approx, exactly, working_precision
from opdiff.oracles.onnx.random.predicates import (
    is_bernoulli,
    is_dropout,
    is_mask,
    is_multinomial,
    is_sample,
)
from opdiff.traits import Fact, Trait, about, contents, count_traits, more, several

Shape = tuple[int, ...]


def _grain(dtype: DType) -> float:
    """Ruling random-grain: draws may be as coarse as their type, or as float32."""
    return max(float(float_info(dtype).eps), 2.0**-23)


def _frame(like: Array | None, shape: Sequence[int], code: int | None) -> tuple[Shape, DType]:
    """The shape and type of the output."""
    dtype = like.dtype if like is not None and code is None else dtype_of(code or 0)
    require(is_float(dtype), "the output must have a floating-point type")
    require(min(shape, default=0) >= 0, "a length is negative")
    return tuple(shape) if like is None else like.shape, dtype


def _constant(shape: Shape, dtype: DType, value: float) -> Within:
    """What a distribution of no width gives."""
    return Within(
        np.full(shape, value).astype(dtype), np.array(abs(value) * _grain(dtype) + ANY_ZERO)
    )


def _sample(
    name: str, example: Array, dtype: DType, points: Array, blur: Any, cdf: Any
) -> Expectation:
    """`points` span all possible draws about their median, and rounding moves a draw by `blur`."""
    blur = blur + float(float_info(dtype).smallest_subnormal)
    points = points + blur * np.r_[-1, np.zeros(len(points) - 2), 1]
    if not np.abs(points).max() <= float(float_info(dtype).max):
        return Unspecified("the draws may not fit the output's type")
    least, most = cdf(points - blur) - _grain(dtype), cdf(points + blur) + _grain(dtype)
    facts = {"points": points, "least": least, "most": most}
    description = f"the elements are independent draws from {name}"
    return Satisfies(description, is_sample, np.asarray(example).astype(dtype), facts)


@oracle("RandomUniform", "RandomUniformLike", newest=22)
def random_uniform(
    ctx: Context,
    like: Array | None = None,
    *,
    low: float,
    high: float,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    seed: float | None = None,
) -> Expectation:
    require(low <= high, "low must not be above high")
    shape, to = _frame(like, shape, dtype)
    example, width = np.random.default_rng(0).uniform(low, high, shape), high - low
    if not width:
        return _constant(shape, to, low)
    if width > working_precision(ctx.profile, to).largest:  # an intermediate overflows
        middle = np.full(shape, (low + high) / 2).astype(to)
        overflow = Overflow(np.ones(shape, bool), middle)
        return Within(middle, np.array(width / 2 * (1 + _grain(to))), overflow=overflow)

    def cdf(t: Array) -> Array:
        return np.clip((t - low) / width, 0, 1)

    # Ruling closed-range: either end may be drawn.
    blur = _grain(to) * (max(-low, high) + 2 * width)
    name = f"the uniform distribution from {low:g} to {high:g}"
    return _sample(name, example, to, np.linspace(low, high, 17), blur, cdf)


@oracle("RandomNormal", "RandomNormalLike", newest=22)
def random_normal(
    ctx: Context,
    like: Array | None = None,
    *,
    mean: float,
    scale: float,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    seed: float | None = None,
) -> Expectation:
    require(scale >= 0, "scale must not be negative")
    shape, to = _frame(like, shape, dtype)
    if not scale:
        return _constant(shape, to, mean)
    example = np.random.default_rng(0).normal(mean, scale, shape)

    def cdf(t: Array) -> Array:
        return np.array([math.erfc(z) / 2 for z in (mean - t) / (scale * math.sqrt(2))])

    # No draw is further out than this, but for a chance of 2 * exp(-32).
    reach = math.sqrt(2 * (32 + math.log(max(example.size, 1))))
    offsets = scale * np.r_[-reach, np.linspace(-3.5, 3.5, 15), reach]
    blur = _grain(to) * (abs(mean) + scale + 2 * np.abs(offsets))
    name = f"the normal distribution with mean {mean:g} and deviation {scale:g}"
    return _sample(name, example, to, mean + offsets, blur, cdf)


@traits("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike")
def sample_traits(step: Step, like: Array | None = None, **attributes: Any) -> Iterator[Fact]:
    if like is None:  # the generic traits are read off an input
        shape = attributes["shape"]
        yield from (
            count_traits("size", math.prod(shape)) if all(shape) else [Trait("output", "empty")]
        )
        yield from ["scalar output"] if not shape else []
        yield from ["several long axes"] if sum(length > 1 for length in shape) > 1 else []


@oracle("Bernoulli", newest=22)
def bernoulli(
    ctx: Context, x: Array, *, dtype: int | None = None, seed: float | None = None
) -> Expectation:
    chance = x.astype(np.float64)
    require(((chance >= 0) & (chance <= 1)).all(), "a probability is not from 0 to 1")
    example = np.asarray(np.random.default_rng(0).random(x.shape) < chance)
    # Ruling bernoulli-body: the text holds. The function body gives 1 with probability 1 - p.
    return Satisfies(
        "each element is 1 with the probability given, and else 0, independently",
        is_bernoulli,
        example.astype(x.dtype if dtype is None else dtype_of(dtype)),
        {"chance": chance, "slack": _grain(x.dtype)},
    )


@traits("Bernoulli", replaces=contents("input"))
def bernoulli_traits(step: Step, x: Array, **attributes: Any) -> Iterator[Fact]:
    if (x.astype(np.float64) != 0.5).any():
        yield "uneven odds"


@oracle("Multinomial", newest=22)
def multinomial(
    ctx: Context, x: Array, *, sample_size: int, dtype: int, seed: float | None = None
) -> Expectation:
    require(x.ndim == 2 and sample_size >= 0, "needs a matrix, and no negative sample_size")
    require(x.shape[1], "there is no class to draw")
    logits = x.astype(np.float64)
    top = logits.max(1, keepdims=True)
    # Ruling no-distribution: a row with NaN or +inf, or of only -inf, may even be refused.
    if not np.isfinite(top).all():
        return Unspecified("a row is not a distribution")
    # The rows' distributions are laid end to end, so that one search draws from them all.
    rows, ends = np.arange(len(x))[:, None], np.cumsum(np.exp(logits - top), 1)
    noise = np.random.default_rng(0).random((len(x), sample_size))
    places = np.searchsorted((rows + ends / ends[:, -1:]).ravel(), rows + noise)
    example = (places % x.shape[1]).astype(dtype_of(dtype))
    return Satisfies(
        "each row holds independent draws of a class, by the softmax of its input",
        is_multinomial,
        example,
        {"logits": logits, "slack": _grain(x.dtype) + x.shape[1] * 2.0**-22},
    )


@traits("Multinomial", replaces=more("sample_size"), enabling=several("samples", "classes"))
def multinomial_traits(step: Step, x: Array, *, sample_size: int, **_: Any) -> Iterator[Fact]:
    yield from count_traits("samples", sample_size)
    yield from count_traits("classes", x.shape[1])
    if len(x) > 1:
        yield Trait("batch", ">", 1)


@oracle("Dropout", newest=22)
def dropout(
    ctx: Context,
    x: Array,
    share: Array | None = None,
    training_mode: Array | None = None,
    *,
    ratio: float = 0.5,
    seed: int | None = None,
) -> tuple[Expectation, Expectation]:
    if ctx.version < 12:
        # Ruling old-dropout: nothing asks for training, and nothing says what the mask then holds.
        return x, exactly(np.ones(x.shape, bool if ctx.version >= 10 else x.dtype), True)
    scalars = all(value is None or not value.ndim for value in (share, training_mode))
    require(scalars, "ratio and training_mode must be scalars")
    # Ruling default-ratio: 0.5, as version 22 settles it.
    share = np.array(ratio, x.dtype) if share is None else share
    ratio = float(share)
    require(0 <= ratio < 1, "ratio must be from 0 up to, but not, 1")
    if not training_mode or ratio == 0:
        return x, np.ones(x.shape, bool)

    precision = working_precision(ctx.profile, x.dtype, share.dtype)
    data, one = Approx.of(x, precision), Approx.of(np.ones((), x.dtype), precision)
    kept = (data / (one - Approx.of(share, precision))).stored(x.dtype)
    mask = np.asarray(np.random.default_rng(0).random(x.shape) >= ratio)
    # Ruling dropped-nan: NaN or infinity that is dropped gives NaN by the formula, or else 0.
    output = Satisfies(
        f"a share of {ratio:g} is dropped at random, as in the mask, and the rest is scaled up",
        is_dropout,
        np.where(mask, kept.value, np.zeros_like(x)),
        {"scaled": kept.value.astype(np.float64), "bound": kept.bound, "ratio": ratio},
    )
    description = f"each element is false with probability {ratio:g}, independently"
    return output, Satisfies(description, is_mask, mask, {"ratio": ratio})


@traits(
    "Dropout",
    replaces=contents("training_mode", "ratio"),
    implies=[("in training", about("training_mode"))],
    edge="in training",
)
def dropout_traits(
    step: Step, x: Array, share: Array | None = None, training_mode: Array | None = None, **_: Any
) -> Iterator[Fact]:
    if training_mode:
        yield "in training"
    if share is not None and float(share) != 0.5:
        yield "uneven odds" if float(share) else Trait("ratio", "=", 0)
