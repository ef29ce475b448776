"""The one test of whether a failure may be a bug that has been seen before."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from opdiff.core.trait import OVERFLOW_ON_THE_WAY, THREADED, Trait, Traits, has_mistake
from opdiff.core.verdict import UNCHECKED, Symptom, Verdict
from opdiff.findings.finding import Key
from opdiff.traits.graph import names_a_cause


def covers(bug: Key, symptom: Symptom, has: Callable[[Traits], bool]) -> bool:
    """Whether a failure of the bug's operator has its trigger, and a symptom that it can give."""
    # Whether a known mistake has got worse is told by its reproducer, which luck seldom sways.
    is_known_mistake = bug.status == "known" and has_mistake(bug.trigger)
    own = replace(bug.symptom, verdict=Verdict.CRASH) if is_known_mistake else bug.symptom
    return has(bug.trigger) and shows_as(own, symptom, bug.trigger)


def shows_as(own: Symptom, seen: Symptom, trigger: Iterable[Trait] = ()) -> bool:
    """Whether a bug with the symptom `own` can also give `seen`: the same one, or a milder."""
    if seen.makes_nan and own.makes_nan is False:
        return False
    verdicts = own.verdict, seen.verdict
    if seen.verdict in UNCHECKED and has_mistake(trigger):
        return own.verdict.rank <= seen.verdict.rank
    if verdicts == (Verdict.IMPRECISE, Verdict.IMPRECISE) and OVERFLOW_ON_THE_WAY in trigger:
        return True  # in whichever output it reaches, and whichever configuration
    if verdicts == (Verdict.CRASH, Verdict.CRASH) and THREADED in trigger:
        return True  # a race dies of any signal
    is_spared = THREADED in trigger and not own.optimized  # unoptimized, by luck
    if (own.optimized != seen.optimized and not is_spared) or not shares_an_optimizer(own, seen):
        return False
    # A trigger of wiring alone holds for every bug of its optimizer, so it needs the same symptom.
    is_sharp = bool(own.optimizer) and any(map(names_a_cause, trigger))
    if is_sharp and own.verdict is Verdict.WRONG_SHAPE:
        return seen.verdict is not Verdict.CRASH  # later nodes make anything of a wrong shape
    if is_sharp and set(verdicts) == {Verdict.REJECTED}:
        return True  # one unchecked condition gives each fused operator an error of its own
    is_milder = verdicts == (Verdict.WRONG_VALUE, Verdict.IMPRECISE)
    is_alike = (own.where, own.error) == (seen.where, seen.error)
    return is_alike and (is_milder or own.verdict is seen.verdict)


def shares_an_optimizer(one: Symptom, other: Symptom) -> bool:
    """Compares the first that each names. A symptom that names none matches any."""
    names = [symptom.optimizer.partition("+")[0] for symptom in (one, other)]
    return not all(names) or names[0] == names[1]
