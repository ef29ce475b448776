"""Sharpens a trigger with the size or the value at which a failure begins.

A threshold is claimed only if tries on both sides bear it out: a bug that merely needs a lucky
number also has a last passing case and a first failing one.
"""

from bisect import bisect_left
from functools import cache

from opdiff.core.choice import Role
from opdiff.core.trait import OVERFLOW_ON_THE_WAY, SUBNORMALS, Trait
from opdiff.core.verdict import Verdict
from opdiff.judge.judge import Judgement
from opdiff.judge.runner import Clock, Runner
from opdiff.operators.patterns import Pattern, having, matches
from opdiff.traits.implication import HANDFUL
from opdiff.traits.node import data_operands, formal_input
from opdiff.triage.levels import Found, Levels, is_again
from opdiff.triage.trigger import Trigger


def with_size_thresholds(
    failure: Judgement, trigger: Trigger, runner: Runner, out_of_time: Clock
) -> Found:
    """For a generated case. Also returns a smaller one, if a threshold shows one."""
    found, origin = (failure, trigger), failure.expected.case.origin
    for name, choice in origin.choices.items() if origin and _may_have_one(failure) else ():
        if choice.role in (Role.SIZE, Role.NUMBER) and choice.distance and not out_of_time():
            found = _by_size(name, *found, runner) or found
    return found


def with_value_thresholds(
    failure: Judgement, trigger: Trigger, runner: Runner, out_of_time: Clock
) -> Found:
    """Also returns a plainer reproducer, if a threshold shows one."""
    found = failure, trigger
    if not _may_have_one(failure):
        return found
    step = failure.expected.steps[0]
    # These say better than any level why the values matter.
    causes: Pattern = [
        OVERFLOW_ON_THE_WAY,
        SUBNORMALS,
        having("NaN", "subnormals", "negative zero"),
    ]
    slots = () if any(matches(causes, trait) for trait in trigger.traits) else data_operands(step)
    for name, subject in {step.node.input[s]: formal_input(step, s).name for s, _ in slots}.items():
        if not out_of_time():
            found = Levels(name, subject, *found, runner).threshold() or found
    return found


def _may_have_one(failure: Judgement) -> bool:
    expected = failure.expected
    return not (expected.is_graph or expected.case.mistake) and failure.verdict is not Verdict.HANG


def _by_size(name: str, failure: Judgement, trigger: Trigger, runner: Runner) -> Found | None:
    origin, counts = failure.expected.case.origin, failure.expected.measures.counts
    assert origin
    needs = trigger.traits - trigger.conditions
    subjects = {
        t.subject for t in needs if t.relation in (">", ">=") and counts.get(t.subject, 0) > HANDFUL
    }
    if not subjects or name not in origin.choices:
        return None
    at = cache(lambda n: runner.judge(runner.expect(origin.changed({name: n}))))
    low, high = origin.choices[name].options[0], origin.values[name]
    if is_again(failure, at(max(high - 1, low))):
        high = low + bisect_left(range(low, high), True, key=lambda n: is_again(failure, at(n)))
    first, last = at(high), at(max(high - 1, low))
    if first.symptom != failure.symptom or last.verdict is not Verdict.AGREE:
        return None
    fails = (is_again(failure, at(n)) for n in (max(high - 2, low), max(high // 2, low)))
    if any(fails) or not any(is_again(failure, at(n)) for n in (high + 1, 2 * high + 1)):
        return None
    now, before = first.expected.measures.counts, last.expected.measures.counts
    limits = {s: int(now[s]) for s in subjects if now.get(s, 0) == before.get(s, 0) + 1 > HANDFUL}
    kept = {t for t in trigger.traits if t.subject not in limits or t.relation not in (">", ">=")}
    if not (limits and first.expected.has(kept) and last.expected.has(kept)):
        return None
    # A longer tensor may only have had room for one more lucky value.
    reseeded = origin.changed({name: high, "seed": origin.values["seed"] + 1})
    if not is_again(failure, runner.judge(runner.expect(reseeded))):
        return None
    kept |= {_at_least(subject, count) for subject, count in limits.items()}
    return first, trigger._replace(traits=frozenset(kept))


def _at_least(subject: str, count: int) -> Trait:
    """By whichever number is the rounder."""
    is_round = count % 8 == 0 or count % 10 == 0
    return Trait(subject, ">=", count) if is_round else Trait(subject, ">", count - 1)
