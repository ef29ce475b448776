"""Softmax, LogSoftmax and Hardmax."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opdiff.core.dtypes import DType
from opdiff.core.expectation import Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, traits
from opdiff.oracles import elementary
from opdiff.oracles.bounds import ANY_ZERO, Approx, exactly, working_precision
from opdiff.oracles.elementary import exp, log, shifted
from opdiff.oracles.onnx.moving.arguments import one_axis
from opdiff.traits import Fact, Trait, count_traits, more, several


def _as_rows(x: Array, axis: int, version: int) -> Array:
    """With the rows along axis 1. Before version 13 a row spans every axis from `axis` on."""
    start = one_axis(axis, x.ndim)
    end = start + 1 if version >= 13 else x.ndim
    return x.reshape([math.prod(s) for s in (x.shape[:start], x.shape[start:end], x.shape[end:])])


@oracle("Softmax", newest=13)
def softmax(ctx: Context, x: Array, *, axis: int) -> Within:
    rows = Approx.of(_as_rows(x, axis, ctx.version), working_precision(ctx.profile, x.dtype))
    y = elementary.softmax(rows, 1).in_one_step()
    stored = y.moved(lambda array: array.reshape(x.shape)).stored(x.dtype)
    return _or_beside_infinity(stored, rows.value, 0)


@oracle("LogSoftmax", newest=13)
def log_softmax(ctx: Context, x: Array, *, axis: int) -> Within:
    rows = Approx.of(_as_rows(x, axis, ctx.version), working_precision(ctx.profile, x.dtype))
    return stored_log_probabilities(rows, x.dtype, x.shape)


def log_probabilities(x: Approx) -> tuple[Approx, ...]:
    """Along axis 1: as the function body has it, and then in two forms that lose digits."""
    lowered = shifted(x, 1)
    powers = exp(lowered)
    total = powers.sum(lambda array: array.sum(1, keepdims=True), x.shape[1])
    if x.precision.first_look:
        return (lowered - log(total),)
    top = x.constant(np.max(x.value, 1, keepdims=True, initial=-np.inf))
    return lowered - log(total), x - (top + log(total)), log(powers / total)


def stored_log_probabilities(x: Approx, dtype: DType, shape: tuple[int, ...]) -> Within:
    y, *unstable = (form.moved(lambda a: a.reshape(shape)) for form in log_probabilities(x))
    # A logit of -inf masks its class out, and no form may lose that.
    masked = np.isneginf(x.value).reshape(shape)
    stored = y.stored(dtype, unstable=tuple(y.where(masked, form) for form in unstable))
    return _or_beside_infinity(stored, x.value, -np.inf)


def _or_beside_infinity(y: Within, rows: Array, other: float) -> Within:
    """Ruling infinite-logit: beside +inf the text's formula gives 0, and the function body NaN."""
    beside = np.isposinf(np.max(rows, 1, keepdims=True, initial=0)) & (rows < np.inf)
    if not beside.any():
        return y
    beside = beside.reshape(y.value.shape)
    assert y.loose is not None
    bound, loose = np.where(beside, ANY_ZERO, y.bound), np.where(beside, 0, y.loose)
    return replace(y, bound=bound, loose=loose, also=[np.where(beside, other, y.value)])


@oracle("Hardmax", newest=13)
def hardmax(ctx: Context, x: Array, *, axis: int) -> Within:
    rows = _as_rows(x, axis, ctx.version).astype(np.float64)
    top = rows.max(1, keepdims=True, initial=-np.inf)
    first = (rows == top) & (np.cumsum(rows == top, 1) == 1)
    # Ruling hardmax-nan: a row with NaN has no maximum.
    unordered = np.broadcast_to(np.isnan(top), rows.shape)
    return exactly(first.astype(x.dtype).reshape(x.shape), unordered.reshape(x.shape))


@traits(
    "Softmax",
    "LogSoftmax",
    "Hardmax",
    enabling=several("row", "rows"),
    implies=[(more("row", "rows"), more("size"))],
    edge="row of -inf",
)
def softmax_traits(step: Step, x: Array, *, axis: int) -> Iterator[Fact]:
    rows = _as_rows(x, axis, step.schema.version).astype(np.float64)
    yield from count_traits("row", rows.shape[1])
    if axis % x.ndim < x.ndim - 1:
        yield "inner axis"
    if not x.size:
        return
    if x.size > rows.shape[1]:
        yield Trait("rows", ">", 1)
    top = rows.max(1, keepdims=True)
    if np.isneginf(top).any():
        yield "row of -inf"
    if step.op == "Hardmax" and ((rows == top).sum(1) > 1).any():
        yield "tie"
