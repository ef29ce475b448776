"""Failures of graphs that wait to be shrunk, so that half of a timed run goes to searching."""

from functools import partial

from opdiff.campaign.unit import Unit
from opdiff.findings.same_bug import covers
from opdiff.judge.judge import Judgement
from opdiff.strategies.graph.scope import GraphScope
from opdiff.traits.graph import names_a_cause
from opdiff.triage.triage import MOST_OF_THE_TIME, Triage

_LONGEST = 100


class Backlog:
    def __init__(self, triage: Triage) -> None:
        self._triage, self._waiting = triage, list[Judgement]()

    def takes(self, first: Judgement, unit: Unit) -> bool:
        """Only once the run has failed, so that no gate ever passes over a failure."""
        if not (isinstance(unit.scope, GraphScope) and first.verdict.is_finding):
            return False
        new = (key for key in unit.keys if key.status != "known")
        has_failed = any(key.symptom.verdict.fails(strict=False) for key in new)
        if not (has_failed and self._triage.has_spent(MOST_OF_THE_TIME)):
            return False
        self._waiting.append(first)
        if len(self._waiting) > 2 * _LONGEST:
            self._waiting = sorted(self._waiting, key=partial(self._rank, unit))[:_LONGEST]
        return True

    def next(self, unit: Unit) -> Judgement | None:
        """If there is time."""
        if not self._waiting or self._triage.has_spent(MOST_OF_THE_TIME):
            return None
        self._waiting.remove(best := min(self._waiting, key=partial(self._rank, unit)))
        return best

    def _rank(self, unit: Unit, failure: Judgement) -> tuple[int, ...]:
        """First come those least like the findings so far, and those made of what was asked for."""
        ops, traits = [step.op for step in failure.expected.steps], failure.expected.traits
        is_familiar = any(covers(key, failure.symptom, traits.issuperset) for key in unit.keys)
        causes = (trait for key in unit.keys for trait in key.trigger if names_a_cause(trait))
        wanted = unit.scope.ops if isinstance(unit.scope, GraphScope) else ()
        return (
            is_familiar,
            not traits.isdisjoint(causes),
            sum(op not in wanted for op in ops),
            len(ops),
        )
