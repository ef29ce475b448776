"""Operands of elementwise operators: values over a function's range, and on its thresholds."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from opdiff.core.dtypes import DType, bit_width, float_info, integer_range, is_float, is_integer
from opdiff.core.values import Array
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import MOST_ELEMENTS, Shape
from opdiff.strategies.values import specials

# An interval to spread values over, or one of these.
Spread = tuple[float, float] | str | None
POSITIVE, EVERY_MAGNITUDE = "positive", "every magnitude"
USUAL: Mapping[Spread, int] = {None: 16, (-4, 4): 1, EVERY_MAGNITUDE: 3}
# 64-bit integers are often handled as two words, and the lower one's top bit as a sign.
_WORDS = (2**31, 2**32 - 1, -(2**31) - 1)
_GOLDEN = 0.6180339887498949


def operand(
    d: Draft,
    name: str,
    shape: Shape | None = None,
    dtype: DType | None = None,
    *,
    spreads: Mapping[Spread, int] = USUAL,
    points: Sequence[float] = (),
    percent: int = 15,
    fit: Callable[[Array], Array] | None = None,
) -> Array:
    """Adds an operand, of any shape if none is given.

    In `percent` of cases it holds one of `points` or an edge of its type, or a neighbour of that.
    `fit` has the last word on the values.
    """
    choose, dtype = d.choices, d.dtype if dtype is None else dtype
    steps: list[Callable[[Array], Array]] = []
    if is_float(dtype) or is_integer(dtype):
        if spread := choose.pick(f"{name} spread values", spreads):
            places = choose.pick(f"{name} binary places", {0: 1, 2: 1, 60: 10})
            steps.append(lambda values: _spread(values, spread, places))
        own = {str(p): p for p in (*points, *_WORDS * is_integer(dtype)) if _holds(dtype, p)}
        named = own | specials(dtype)
        weights = {key: percent * (2 if key in own else 1) for key in named}
        none: dict[str | None, int] = {None: sum(weights.values()) * (100 - percent) // percent}
        if key := choose.pick(f"{name} own special", none | weights):
            point = np.array(named[key], dtype)
            step = choose.pick(f"{name} nudged", {0: 4, 1: 1, -1: 1})
            stride = choose.pick(f"{name} every", {MOST_ELEMENTS: 1, 1: 1, 3: 2})
            steps.append(lambda values: _planted(values, nudged(point, step), stride))
    steps += [fit] if fit else []

    def adjust(values: Array) -> Array:
        for change in steps:
            values = np.asarray(change(values))
        return values

    if shape is None and not steps:
        d.elements(name)
        last = d.operands[-1]
        assert last
        return np.asarray(last.value)
    shape = d.shape(name) if shape is None else shape
    return d.tensor(name, shape, dtype, adjust=adjust if steps else None)


def shapes(d: Draft, first: str, *others: str) -> list[Shape]:
    """Shapes that broadcast together. Any of them may be the one that the rest are fitted to."""
    found = [d.shape(first)]
    for name in others:
        found.append(d.broadcast(name, first, np.broadcast_shapes(*found), both_ways=True))
    turn = d.choices.integer("shapes rotated", 0, len(others), (0, *range(len(found))))
    return found[turn:] + found[:turn]


def edge_percent(d: Draft) -> int:
    """Some faults need an edge in each operand, so a node's operands lean the same way."""
    return 85 if d.choices.sometimes(15) else 4


def nudged(values: Array, steps: Array | int) -> Array:
    """The next value of the type above (1) or below (-1), or the same (0)."""
    if is_integer(values.dtype):
        return np.asarray(values + np.asarray(steps).astype(values.dtype))
    towards = np.where(np.greater(steps, 0), 1, -1) * float(float_info(values.dtype).max)
    return np.where(np.equal(steps, 0), values, np.nextafter(values, towards.astype(values.dtype)))


def _holds(dtype: DType, number: float) -> bool:
    if is_float(dtype):
        return abs(number) <= float(float_info(dtype).max)
    low, high = integer_range(dtype)
    return low <= number <= high and number == int(number)


def _planted(values: Array, point: Array, stride: int) -> Array:
    result = values.copy()
    result.reshape(-1)[::stride] = point
    return result


def _spread(values: Array, spread: Spread, places: int) -> Array:
    """Each value decides its own image, so that shrinking a shape keeps the rest."""
    dtype, real = values.dtype, values.astype(float)
    if spread == POSITIVE:
        return np.abs(values)
    share = real * _GOLDEN % 1

    def between(low: float, high: float) -> Array:
        return np.asarray(np.round((low + (high - low) * share) * 2.0**places) / 2.0**places)

    if isinstance(spread, tuple):
        moved = between(*spread)
    elif is_integer(dtype):
        moved = np.copysign(2 ** between(0, bit_width(dtype)), real)
    else:
        info = float_info(dtype)
        sizes = 2 ** between(info.minexp - info.nmant, info.maxexp)
        # An infinity that came by chance could not be shrunk to the choice of one.
        moved = np.copysign(np.where(sizes > float(info.max), sizes / 2, sizes), real)
    if is_integer(dtype):
        low, high = integer_range(dtype)
        return np.asarray(np.clip(np.floor(moved), low, np.nextafter(high + 1.0, 0))).astype(dtype)
    # Zeros, subnormals, infinities and NaN were put there on purpose.
    ordinary = np.isfinite(real) & (np.abs(real) >= float(float_info(dtype).smallest_normal))
    return np.where(ordinary, moved, real).astype(dtype)
