"""Which findings a failure could belong to, by its symptom and its traits alone."""

from collections.abc import Callable, Iterable
from functools import partial

from opdiff.core.verdict import Symptom, Verdict
from opdiff.findings.finding import Key
from opdiff.judge.judge import Judgement
from opdiff.judge.question import Question
from opdiff.traits.node import OVERFLOW_ON_THE_WAY, THREADED


def _could_cause(key: Key, symptom: Symptom) -> bool:
    # Which output an overflow reaches, and in which configuration, is chance.
    both_imprecise = key.symptom.verdict is symptom.verdict is Verdict.IMPRECISE
    overflows = both_imprecise and OVERFLOW_ON_THE_WAY in key.trigger
    # So is the signal that a race dies of.
    races = key.symptom.verdict is symptom.verdict is Verdict.CRASH and THREADED in key.trigger
    return key.status != "flaky" and (overflows or races or key.symptom.covers(symptom))


def matching(keys: Iterable[Key], symptom: Symptom, question: Question) -> list[Key]:
    """The findings that may explain a failure, the most specific first."""
    found = [k for k in keys if k.trigger <= question.traits and _could_cause(k, symptom)]
    return sorted(found, key=lambda key: (key.symptom != symptom, -len(key.trigger)))


def narrows(key: Key, wider: Key) -> bool:
    """Whether it is the other, or is known and only needs more. An empty trigger has no undoing."""
    is_nested = bool(wider.trigger) and wider.trigger <= key.trigger
    return key is wider or (is_nested and key.status == "known" and key.symptom == wider.symptom)


def candidates_for(failure: Judgement, keys: list[Key]) -> list[Key]:
    """A first look has every trait but that of overflow, so it is most often enough."""
    found = matching(keys, failure.symptom, failure.question)
    return found or matching(keys, failure.symptom, failure.question.in_full())


def flaky_like(failure: Judgement, keys: list[Key]) -> Key | None:
    alike = (k for k in keys if k.status == "flaky" and k.symptom.verdict is failure.verdict)
    return next((key for key in alike if key.trigger <= failure.question.traits), None)


def has_failed(keys: list[Key], verdict: Verdict) -> bool:
    """Whether the run has a finding of this kind already, which is not a known one."""
    return any(key.status != "known" and key.symptom.verdict is verdict for key in keys)


def hang_triggers(keys: list[Key]) -> list[frozenset[str]]:
    hang = Verdict.HANG
    return [k.trigger for k in keys if k.symptom.verdict is hang and k.status != "flaky"]


def off_limits(failure: Judgement, keys: list[Key]) -> Callable[[Question], bool]:
    """Cases that would fail in this way for a reason that is known, or would hang."""
    triggers = [
        trigger
        for _, symptom, trigger, status in keys
        if status != "flaky"
        and (symptom.covers(failure.symptom) or symptom.verdict is Verdict.HANG)
    ]
    return partial(has_one, triggers)


def has_one(triggers: list[frozenset[str]], question: Question) -> bool:
    return any(trigger <= question.traits for trigger in triggers)
