"""Values to put in place of a pattern's own: those that a check might take for it, and edges."""

from collections.abc import Callable, Sequence

import numpy as np

from opdiff.core.dtypes import float_info, integer_range, is_float, is_integer
from opdiff.core.values import Array
from opdiff.strategies.graph.rng import Rng

_FAR = (2**31 - 1, 2**63 - 1, -(2**63))  # as exporters write "to the end"


def other_constant(rng: Rng, value: Array, beside: Sequence[float]) -> Array:
    """`beside` has the node's other constants, which a bound may cross."""
    if is_float(value.dtype):
        return _other_floats(rng, value, beside)
    if not is_integer(value.dtype):
        return rng.values(value.shape, value.dtype)
    low, high = integer_range(value.dtype)
    numbers = [0, 1, 2, 3, -1, *(int(n) + step for n in beside for step in (-1, 1))]
    number = rng.pick([*numbers, *([low, high, (low + high + 1) // 2] * (high < 2**16))])
    other = np.full_like(value, min(max(number, low), high))
    if value.size > 1 and rng.chance(35):  # a check may look at the first alone
        other.flat[:-1] = value.flat[:-1]
    return other


def _other_floats(rng: Rng, value: Array, beside: Sequence[float]) -> Array:
    info, numbers = float_info(value.dtype), value.astype(np.float64)
    least, most = float(info.smallest_normal), float(info.max)
    ways = {"plain": 5, "nudged": 4, "scaled": 3, "extreme": 2}
    match rng.pick(ways | {"crossed": 2 * bool(beside), "one element": 3 * (value.size > 1)}):
        case "plain":
            numbers = np.full(value.shape, rng.pick((0, 0, 1, -1, 2, 3, 4, 0.5, 0.25, 6)))
        case "nudged":  # as good as the same, to a check with a tolerance or in a narrower type
            tiny = rng.pick((least * 64, float(info.eps) ** 4, 1e-7))
            near = 1 + rng.pick((float(info.eps) * 1024, 1e-3))
            numbers = np.where(numbers == 0, tiny, numbers * near)
        case "scaled":
            numbers = numbers * rng.pick((-1, -1, -1, 2, 0.5, 2**-20, 256))
        case "extreme":
            large, small = (
                (most, np.inf, most**0.4, most**0.2),
                (least / 16, least**0.4, least**0.2),
            )
            size = rng.pick((*large, *small))
            numbers = np.full(value.shape, size * rng.pick((1, 1, -1)))
        case "crossed":
            numbers = np.full(value.shape, rng.pick(beside) + rng.pick((-1, 0, 1)))
        case _:
            at = rng.below(value.size)
            numbers.flat[at] = rng.pick((numbers.flat[at] + 1, numbers.flat[at] - 2, 0))
    return np.asarray(numbers).astype(value.dtype)


def other_order(rng: Rng, numbers: list[int]) -> list[int]:
    """Often with just two neighbours swapped, which passes a check of the others."""
    if len(numbers) < 2 or rng.chance(50):
        return rng.sample(numbers, len(numbers))
    at = rng.pick([*range(1, len(numbers)), len(numbers) - 1])
    return [*numbers[: at - 1], numbers[at], numbers[at - 1], *numbers[at + 1 :]]


def other_list(rng: Rng, numbers: list[int], rank: int, *, is_clamped: bool = False) -> list[int]:
    """Of axes, lengths or places."""
    if not numbers:
        return [0]
    at = rng.below(len(numbers))
    number = numbers[at] if abs(numbers[at]) < 2**30 else 0
    if len(numbers) > 1 and rng.chance(25):
        return other_order(rng, numbers)
    if rng.chance(12):
        return rng.pick((numbers[1:], numbers[:-1], [number - 1, *numbers], [*numbers, 1]))
    other_sign = number + rank if number < 0 else number - rank
    near = (number + 1, number + 1, number - 1, number + 2, other_sign, other_sign, 0, -1)
    new = rng.pick(_FAR if is_clamped and rng.chance(25) else near)
    return [*numbers[:at], new, *numbers[at + 1 :]]


def edge_data(rng: Rng, like: Array) -> Array:
    """Data that saturates, wraps, truncates, cancels or ties, where a rewrite takes it not to."""
    shape, dtype, draws = like.shape, like.dtype, rng.numbers
    if is_integer(dtype):
        low, high = integer_range(dtype)
        reach = rng.pick((100, 300, 2**17, 2**25, 2**33))
        numbers = draws.integers(max(low, -reach), min(high, reach), shape, endpoint=True)
        ends = np.where(draws.random(shape) < 0.5, max(low, -reach), min(high, reach))
        return np.asarray(ends if rng.chance(25) else numbers).astype(dtype)
    if not is_float(dtype):
        return rng.values(shape, dtype)
    usual = np.asarray(draws.standard_normal(shape))
    kinds: tuple[Callable[[], Array], ...] = (
        lambda: -np.abs(usual) - 0.5,
        lambda: usual * rng.pick((30, 300, 1e4)),
        lambda: usual * 1e-3,
        lambda: usual + rng.pick((100, 3000)),
        lambda: np.floor(usual * 4) + 0.5,
        lambda: np.where(draws.random(shape) < 0.7, usual.flat[0] if usual.size else 0, usual),
    )
    return np.asarray(rng.pick(kinds)()).astype(dtype)
