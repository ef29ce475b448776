"""Matches a failure to findings by symptom and traits, and then tests each one's cure."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from opdiff.backends.worker.adapter import Optimization
from opdiff.core.case import ANY, GRAPH
from opdiff.core.trait import THREADED, Traits
from opdiff.core.verdict import Symptom, Verdict
from opdiff.findings.finding import Key
from opdiff.findings.same_bug import covers, shows_as
from opdiff.judge.expected import Expected
from opdiff.judge.judge import Judgement
from opdiff.judge.runner import Runner
from opdiff.shrink.drift import Limits
from opdiff.traits.graph import is_structure
from opdiff.traits.implication import is_enabling
from opdiff.triage.known import LiveKnown
from opdiff.triage.trigger import simplest_like
from opdiff.triage.undo import Undoer

_TRIES_IF_FLAKY = 20


class Match(NamedTuple):
    keys: list[Key]
    left: Judgement | None = None  # what still fails, and matches no finding
    is_tested: bool = True  # false if the last one's trigger could not be taken out


class Cures:
    """`keys` are the findings so far, of any operator. The known ones are added to them."""

    def __init__(self, runner: Runner, known: LiveKnown) -> None:
        self._runner, self.known, self._undoer = runner, known, Undoer(runner)

    def steady_keys(self, op: str, keys: Iterable[Key]) -> list[Key]:
        """Those with a cure to try. A race has one, which is a single thread."""
        own = (key for key in keys if key.op in (op, ANY))
        found = (key for key in own if key.status != "flaky" or THREADED in key.trigger)
        return [*self.known.of(op), *self.known.of(ANY), *found]

    def matching(self, failure: Judgement, keys: Iterable[Key]) -> list[Key]:
        """The findings that may explain a failure, the most specific first."""
        seen, expected = failure.symptom, failure.expected

        def has(trigger: Traits) -> bool:
            return expected.has(trigger) or _has_all_but_room(expected, trigger)

        def distance(key: Key) -> tuple[bool, bool, bool, int]:
            own = key.symptom
            differences = own.verdict is not seen.verdict, own.error != seen.error
            return not _fits_exactly(key, failure), *differences, -len(key.trigger)

        steady = self.steady_keys(failure.expected.op, keys)
        found = (key for key in steady if covers(key, _as_seen_by(key, failure), has))
        return sorted(found, key=distance)

    def may_hang(self, op: str, keys: Iterable[Key]) -> list[Key]:
        return [key for key in self.steady_keys(op, keys) if key.symptom.verdict is Verdict.HANG]

    def judge(self, expected: Expected, keys: Iterable[Key]) -> Judgement:
        """A case with the trigger of a hang is given only a brief wait."""
        is_doomed = any(expected.has(k.trigger) for k in self.may_hang(expected.op, keys))
        return self._runner.judge(expected, wait=self._runner.brief_wait * is_doomed)

    def match(self, failure: Judgement, keys: Sequence[Key]) -> Match:
        """A finding explains a failure only if taking its cause away changes the symptom."""
        found, undone = list[Key](), set[Key]()
        while candidates := self.matching(failure, keys):
            # Optimizers are turned off one on top of another, since a graph may well have two bugs.
            firsts = {key.symptom.optimizer: key for key in candidates[::-1]}
            passes = sorted((key for name, key in firsts.items() if name), key=candidates.index)
            for count, key in enumerate(passes, 1):
                if self.is_cured_without(passes[:count], failure):
                    return Match([*found, key])
            # What was accepted as flaky has no cure but another try, and excuses no steady failure.
            if (
                flaky := next((key for key in candidates if key.is_flaky), None)
            ) and self._passes_at_times(failure):
                return Match([*found, flaky])
            if not (
                candidates := [k for k in candidates if not (k.symptom.optimizer or k.is_flaky)]
            ):
                break
            key = next((key for key in candidates if key not in undone), candidates[0])
            # Undoing the widest of nested triggers undoes them all, and changes the least.
            widest = min((k for k in candidates if _narrows(key, k)), key=lambda k: len(k.trigger))
            held = frozenset(trait for trait in widest.trigger if failure.expected.has([trait]))
            neighbour = key not in undone and self._undoer.undo(failure.expected, held)
            left = neighbour and self.judge(neighbour, keys)
            if not left or not left.verdict.is_judged:
                if not _fits_exactly(key, failure):
                    break
                return Match([*found, key], is_tested=False)
            undone.update(other for other in candidates if _narrows(other, widest))
            if left.symptom != failure.symptom:
                found.append(key)
                # A generated neighbour may fail by another bug. An edited one is not trusted to.
                if not (left.verdict.is_finding and failure.expected.case.origin):
                    return Match(found)
            failure = left
        return Match(found, failure)

    def limits(self, failure: Judgement, keys: Sequence[Key]) -> Limits:
        """For shrinking a failure that no finding explains, so that it does not turn into one."""

        @cache
        def triggers(op: str, symptom: Symptom) -> list[Traits]:
            steady = self.steady_keys(op, keys)
            alike = (
                k for k in steady if not k.is_flaky and shows_as(k.symptom, symptom, k.trigger)
            )
            # To keep off a trigger that the failure has would leave it as large as it came.
            lacking = (key for key in alike if not failure.expected.has(key.trigger))
            return [key.trigger for key in (*lacking, *self.may_hang(op, keys))]

        def avoids(best: Judgement, simpler: Expected) -> bool:
            own = [] if best.expected.is_graph else triggers(best.expected.op, best.symptom)
            return any(map(simpler.has, own))

        is_the_cure = cache(lambda key: self.is_cured_without([key], failure))

        def rejects(simpler: Judgement) -> bool:
            """Part of one fusion's pattern may be all of another's, with a bug of its own."""
            is_rewritten = simpler.expected.is_graph and simpler.symptom.optimized
            passes = {
                key.symptom.optimizer: key
                for key in (self.steady_keys(GRAPH, keys) if is_rewritten else ())
                if key.symptom.optimizer
                and shows_as(key.symptom, simpler.symptom, key.trigger)
                and simpler.expected.has(filter(is_structure, key.trigger))
            }
            others = (key for key in passes.values() if not is_the_cure(key))
            return any(self.is_cured_without([key], simpler) for key in others)

        return Limits(avoids, rejects)

    def _passes_at_times(self, failure: Judgement) -> bool:
        self._runner.worker.refresh()
        tries = (self._runner.judge(failure.expected) for _ in range(_TRIES_IF_FLAKY))
        return any(again.verdict is not failure.verdict for again in tries)

    def is_cured_without(self, keys: Sequence[Key], failure: Judgement) -> bool:
        names = self._runner.worker.optimizers_of("+".join(key.symptom.optimizer for key in keys))
        left = self._runner.judge(failure.expected, Optimization("all", names))
        return left.symptom != failure.symptom


def _as_seen_by(key: Key, failure: Judgement) -> Symptom:
    """One slip spoils several outputs, and which is named depends on which the case asks for."""
    seen, own = failure.symptom, key.symptom
    is_open = seen.is_of_an_output and own.is_of_an_output and own.where not in failure.right
    return replace(seen, where=own.where) if is_open and not key.is_flaky else seen


def _fits_exactly(key: Key, failure: Judgement) -> bool:
    """Only then may it explain the failure with no test of its cure."""
    seen = failure.symptom
    return _as_seen_by(key, failure) == seen and failure.expected.has(key.trigger)


def _has_all_but_room(expected: Expected, trigger: Traits) -> bool:
    """Whether it lacks only traits such as "rows>1", and has one that tells of a cause.

    A bug needs two of something to get wrong, and which it had in its reproducer is partly chance.
    """
    room = {t for t in trigger if t[1:3] == (">", 1) and is_enabling(expected.op, t)}
    if expected.is_graph or not room or not expected.has(trigger - room):
        return False
    simplest = simplest_like(expected)
    telling = (t for t in trigger if not is_enabling(expected.op, t))
    return bool(simplest and not simplest.has(telling))


def _narrows(key: Key, wider: Key) -> bool:
    """Whether undoing the trigger of `wider` also undoes that of `key`, for the same symptom."""
    is_nested = bool(wider.trigger) and wider.trigger <= key.trigger
    return key is wider or (is_nested and key.status == "known" and key.symptom == wider.symptom)
