"""Finds the level that an operand's values must pass for a failure to show."""

import contextlib
import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from opdiff.core.dtypes import float_info, integer_range, is_float
from opdiff.core.errors import InvalidCase, NoOracle, OracleFault
from opdiff.core.net import Net
from opdiff.core.trait import Relation, Trait
from opdiff.core.values import Array, widened
from opdiff.core.verdict import Verdict
from opdiff.findings.same_bug import shows_as
from opdiff.judge.judge import Judgement
from opdiff.judge.runner import Runner
from opdiff.oracles.trace import traced
from opdiff.strategies.simpler.nodes import with_leaves
from opdiff.strategies.simpler.shapes import mapped
from opdiff.traits.implication import HANDFUL, strongest
from opdiff.triage.trigger import Trigger

Found = tuple[Judgement, Trigger]
_LEAST_LEVEL = 1 / 16  # below this, an error may hide in the rounding of other terms
# Of the last level that passes, and of the first that fails. None is round.
_INSIDE, _BEYOND = (0.93, 0.71, 0.47, 0.29, 0.11), (1.13, 2.37, 10.7)
_RELATIONS: tuple[tuple[Relation, ...], ...] = (("below", "at most"), ("above", "at least"))
_OF_VALUES = ("has", "reaches")


def is_again(failure: Judgement, other: Judgement | None) -> bool:
    return bool(other and shows_as(replace(failure.symptom, makes_nan=None), other.symptom))


class Levels:
    """Scales one operand up and down, so that its farthest element is at some level."""

    def __init__(
        self, name: str, subject: str, failure: Judgement, trigger: Trigger, runner: Runner
    ) -> None:
        self._name, self._subject, self._runner = name, subject, runner
        self._failure, self._trigger = failure, trigger
        self._net = Net.of(failure.expected.case)

    def threshold(self) -> Found | None:
        leaf = self._net.leaves.get(self._name)
        if not leaf or not isinstance(x := leaf.value(), np.ndarray):
            return None
        numbers = widened(x).astype(float)
        numbers = numbers[~np.isnan(numbers) & (numbers != 0)]
        most = float(float_info(x.dtype).max if is_float(x.dtype) else integer_range(x.dtype)[1])
        least = _LEAST_LEVEL if is_float(x.dtype) else HANDFUL
        for sign in (1, -1):
            peak = min(float((sign * numbers).max(initial=0)), most)
            levels = _round_levels(least, peak, is_whole=not is_float(x.dtype))
            if found := self._search(partial(_stretched, sign=sign), [*levels, peak], sign):
                return found
        if Trait(self._subject, "has", "magnitude<0.01") not in self._trigger.traits:
            return None
        floor = float(np.abs(numbers).min(initial=1))
        return self._search(_sunk, [*_round_levels(floor, 1, is_whole=False)[::-1], floor], 0)

    def _search(
        self, move: Callable[..., Array], levels: Sequence[float], sign: int
    ) -> Found | None:
        """`levels` lead from safe to failing: outward with a sign, and toward 0 without."""
        failure, at = self._failure, partial(self._at, move)

        def fails(level: float, mirrored: bool = False, others: float = 1) -> bool:
            return is_again(failure, at(level, mirrored, others))

        safe = at(levels[0]) if len(levels) > 1 else None
        rest = {trait for trait in self._trigger.traits if trait.relation not in _OF_VALUES}
        if not (safe and safe.verdict is Verdict.AGREE and safe.expected.has(rest)):
            return None
        if not 0 < (place := bisect_left(levels, True, 1, key=fails)) < len(levels):
            return None
        low, high = levels[place - 1 : place + 1]
        power = 1 if sign else -1
        inside = [low * factor**power for factor in _INSIDE]
        beyond = [high * factor**power for factor in _BEYOND]
        is_safe = not any(fails(level, mirrored) for level in inside for mirrored in (False, True))
        if not is_safe or sum(map(fails, beyond)) < 2:
            return None
        # Where it depends on two operands' ratio or product, neither has a threshold of its own.
        if fails(inside[0], others=1 / 64) or (fails(high) and not fails(high, others=1 / 2)):
            return None
        is_closed = not fails(high * (1 - power * 2**-20)) and len(f"{high:g}") < len(f"{low:g}")
        is_two_sided = not sign or any(fails(level, mirrored=True) for level in beyond)
        sign = abs(sign) if is_two_sided else sign
        level = (high if is_closed else low) * (sign or 1)
        subject = f"|{self._subject}|" if is_two_sided else self._subject
        number = int(level) if level % 1 == 0 and abs(level) < 1e15 else level
        limit = Trait(subject, _RELATIONS[sign > 0][is_closed], number)
        return self._plainest(limit, rest, map(at, (*_rounder(high, power), *beyond)))

    def _plainest(
        self, limit: Trait, rest: set[Trait], tries: Iterator[Judgement | None]
    ) -> Found | None:
        """What else the trigger says of this operand stays only if the plainer case has it too."""
        failure, trigger, subject = self._failure, self._trigger, self._subject
        said = {Trait(subject, "has", what) for what in ("negatives", "magnitude<0.01")}
        unsaid = [t for t in trigger.traits - said if t[:2] != (subject, "reaches")]
        for plain in filter(None, (*tries, failure)):
            is_same = is_again(failure, plain) and shows_as(plain.symptom, failure.symptom)
            if is_same and plain.expected.has({limit, *rest}):
                kept = (trait for trait in unsaid if plain.expected.has([trait]))
                traits = strongest(plain.expected.op, {limit, *kept})
                return plain, Trigger(traits, trigger.conditions & traits, trigger.other_versions)
        return None

    def _at(
        self, move: Callable[..., Array], level: float, mirrored: bool = False, others: float = 1
    ) -> Judgement | None:
        def changed(x: Array, name: str) -> Array:
            if name != self._name:
                return (widened(x) * others).astype(x.dtype) if is_float(x.dtype) else x
            numbers = move(widened(x).astype(float), level) * (-1 if mirrored else 1)
            if not is_float(x.dtype):
                numbers = np.clip(np.rint(numbers), *integer_range(x.dtype))
            return np.asarray(numbers).astype(x.dtype)

        runner = self._runner
        with np.errstate(all="ignore"), contextlib.suppress(InvalidCase, NoOracle, OracleFault):
            leaves = {n: mapped(x, partial(changed, name=n)) for n, x in self._net.leaves.items()}
            expected = runner.expect(traced(with_leaves(self._net, leaves), runner.profile))
            return runner.judge(expected) if expected.op == self._failure.expected.op else None
        return None


def _stretched(x: Array, level: float, sign: int) -> Array:
    is_infinite = sign * x == np.inf
    peak = (sign * x)[np.isfinite(x)].max(initial=0)
    stays = not peak or (is_infinite.any() and peak < level)
    return np.where(is_infinite, sign * level, x if stays else x / peak * level)


def _sunk(x: Array, level: float) -> Array:
    return np.asarray(x / np.abs(x[np.isfinite(x) & (x != 0)]).min(initial=np.inf) * level)


def _round_levels(least: float, most: float, is_whole: bool) -> list[float]:
    """The numbers of three digits and the powers of two, from `least` up to but not `most`."""
    decades = range(math.floor(math.log10(least)) - 2, math.ceil(math.log10(max(most, least))) - 1)
    levels = {float(f"{digits}e{decade}") for decade in decades for digits in range(100, 1000)}
    levels |= {2.0**bits - less for bits in range(4, 64) for less in (0, 1)} | {least}
    return sorted(x for x in levels if least <= x < most and not (is_whole and x % 1))


def _rounder(level: float, power: int) -> list[float]:
    """The next numbers beyond it that have one digit, and two."""
    beyond = math.ceil if power > 0 else math.floor
    steps = (10.0 ** (math.floor(math.log10(level)) - more) for more in (0, 1))
    return [float(f"{beyond(level / step) * step:.2g}") for step in steps]
