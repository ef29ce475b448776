"""BatchNormalization, and the forms that it shares with the other normalizations."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.expectation import Expectation, OneOf, Unspecified, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import Approx, exactly, working_precision
from opdiff.traits import Fact, Trait, that


def rearranged(
    y: Approx, x: Approx, mean: Approx, deviation: Approx, scale: Approx, bias: Approx
) -> tuple[Approx, ...]:
    """y = (x - mean) / deviation * scale + bias in other orders, and folded to a scale and shift.

    A statistic has the same error at each use, and y has counted it, so these add only roundings.
    """
    if x.precision.first_look:
        return ()
    mean, deviation = x.constant(mean.value), x.constant(deviation.value)
    centred, factor = x - mean, scale / deviation
    folded = x * factor + (bias - mean * factor)
    forms = (centred * factor + bias, centred * scale / deviation + bias, folded)
    return tuple(Approx(f.value, f.error + y.error, y.precision, f.overflow) for f in forms)


def standardized(centred: Approx, deviation: Approx, epsilon: float, count: int) -> Approx:
    """By a deviation of `count` elements. Whatever its error, none lies over √count of them out."""
    z = centred / deviation
    if epsilon <= z.precision.underflow or not (is_lost := np.isinf(z.error)).any():
        return z
    # A sum of squares is never negative, so the deviation is at least the root of epsilon.
    most = 2 * np.minimum((centred.size + centred.error) / math.sqrt(epsilon), math.sqrt(count))
    is_lost = is_lost & np.isfinite(deviation.value) & np.isfinite(z.value)
    return Approx(z.value, np.where(is_lost, most + z.size, z.error), z.precision, z.overflow)


@oracle("BatchNormalization", newest=15, first_opset=1)
def batch_normalization(
    ctx: Context,
    x: Array,
    *parameters: Array,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    is_test: int = 0,
    spatial: int = 1,
    consumed_inputs: object = None,
) -> tuple[Expectation, ...]:
    require(x.ndim >= 1 and len(parameters) == 4, "needs a batch and four parameters")
    channels = x.shape[1:2] or (1,)
    per_cell = not spatial and x.ndim > 1 and parameters[0].shape == x.shape[1:]
    by_cell = not spatial and x.ndim > 1 and ctx.version == 7
    require(per_cell or not by_cell, "with spatial=0, version 7 has parameters for each cell")
    shape = x.shape[1:] if per_cell else channels
    require(all(p.shape == shape for p in parameters), f"parameters must have shape {list(shape)}")

    precision = working_precision(ctx.profile, x.dtype, *(p.dtype for p in parameters))
    lined_up = (*shape, *[1] * (x.ndim - 1 - len(shape)))
    scale, bias, mean, var = (Approx.of(p.reshape(lined_up), precision) for p in parameters)
    data, eps = Approx.of(x, precision), Approx.attribute(epsilon, precision)

    def normalized(mean: Approx, var: Approx, *unstable_vars: Approx, count: int = 0) -> Within:
        centred, deviation = data - mean, (var + eps).sqrt()
        z = standardized(centred, deviation, epsilon, count) if count else centred / deviation
        y = z * scale + bias
        return y.stored(
            x.dtype,
            allowed=rearranged(y, data, mean, deviation, scale, bias),
            unstable=tuple(centred / (v + eps).sqrt() * scale + bias for v in unstable_vars),
            overflowed=bias.value,
        )

    modes = _modes(ctx, training_mode, is_test)
    if modes == {"inference"}:
        return (normalized(mean, var), *[Unspecified("not set in test mode")] * 4)
    if ctx.version < 7:
        ctx.allow_overwrite(3)
        ctx.allow_overwrite(4)
    if not spatial and not per_cell and math.prod(x.shape[2:]) != 1:
        # Ruling per-feature.
        return (Unspecified("spatial=0 needs statistics for each cell, not each channel"),) * 5

    axes = (0,) if per_cell else (0, *range(2, x.ndim))
    count = math.prod(x.shape[axis] for axis in axes)

    def average(values: Approx, divisor: int = count) -> Approx:
        return values.mean(lambda array: array.sum(axes).reshape(lined_up), count, divisor)

    def statistic(result: Approx, *unstable: Approx) -> Within:
        stored = result.stored(parameters[2].dtype, unstable=unstable)
        return Within.joined(lambda part: part.reshape(shape), stored)

    keep, take = (Approx.attribute(share, precision) for share in (momentum, 1 - momentum))
    take = Approx(take.value, take.error + keep.error, precision)

    def running(old: Approx, new: Approx, *unstable: Approx) -> Within:
        return statistic(*(old * keep + form * take for form in (new, *unstable)))

    batch_mean = average(data)
    centred = data - batch_mean
    squares = centred * centred
    batch_var = average(squares)
    one_pass = [] if precision.first_look else [average(data * data) - batch_mean * batch_mean]

    y = [normalized(batch_mean, batch_var, *one_pass, count=count)]
    if "inference" in modes:
        y.append(normalized(mean, var))
    results: list[Expectation] = [OneOf(y), *[Unspecified("not asked for")] * 4]
    wanted = {slot for slot, is_wanted in enumerate(ctx.wanted) if is_wanted}
    if 1 in wanted:
        results[1] = running(mean, batch_mean)
    if 2 in wanted:
        running_var = [running(var, batch_var, *one_pass)]
        if ctx.version < 14:
            # Ruling running-variance: only version 14 settles on N, and frameworks used N - 1.
            running_var.append(running(var, average(squares, count - 1)))
        results[2] = OneOf(running_var)
    if 3 in wanted:
        results[3] = statistic(batch_mean)
    if 4 in wanted:
        # Ruling saved-variance: it is there "to speed up gradient computation", in any form.
        results[4] = exactly(np.zeros(shape, x.dtype), unspecified=True)
    return tuple(results)


def _modes(ctx: Context, training_mode: int, is_test: int) -> set[str]:
    if ctx.version >= 14:
        require(training_mode or not any(ctx.wanted[1:]), "inference has only one output")
        return {"training" if training_mode else "inference"}
    if is_test:
        return {"inference"}
    if any(ctx.wanted[1:]):
        return {"training"}
    # Ruling old-mode: Y alone means test mode, yet is_test=0 or five output slots mean training.
    return {"inference", "training"} if ctx.version < 7 or len(ctx.wanted) > 1 else {"inference"}


@traits(
    "BatchNormalization",
    replaces=that("wanted"),
    implies=[("training", [Trait("training_mode", "=", 1), Trait("training_mode", "set")])],
    same=[(Trait("training_mode", "=", 1), "training")],
    edge="training",
)
def batch_normalization_traits(
    step: Step, x: Array, *_: Array, **attributes: Any
) -> Iterator[Fact]:
    yield from (
        Trait(name, ">", 1)
        for name, n in zip(("batch", "channels"), x.shape, strict=False)
        if n > 1
    )
    if math.prod(x.shape[2:]) > 1:
        yield Trait("cells", ">", 1)
    yield (
        "training" if attributes.get("training_mode") or len(step.node.output) > 1 else "inference"
    )
