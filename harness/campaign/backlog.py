"""Failures of graphs that wait to be shrunk, so that half of a timed run goes to searching."""

from bisect import insort
from operator import itemgetter

from opdiff.campaign.unit import Unit
from opdiff.judge.judge import Judgement
from opdiff.strategies.graph.scope import GraphScope
from opdiff.triage.triage import MOST_OF_THE_TIME, Triage

_LONGEST = 100


class Backlog:
    def __init__(self, triage: Triage) -> None:
        self._triage, self._waiting = triage, list[tuple[tuple[int, ...], Judgement]]()

    def takes(self, first: Judgement, unit: Unit) -> bool:
        """Only once the run has failed, so that no gate ever passes over a failure."""
        if not (isinstance(scope := unit.scope, GraphScope) and first.verdict.is_finding):
            return False
        new = (key for key in unit.keys if key.status != "known")
        has_failed = any(key.symptom.verdict.fails(strict=False) for key in new)
        if not (has_failed and self._triage.has_spent(MOST_OF_THE_TIME)):
            return False

        ops = [step.op for step in first.expected.steps]
        is_familiar = bool(self._triage.cures.matching(first, unit.keys))
        rank = is_familiar, sum(op not in scope.ops for op in ops), len(ops)
        insort(self._waiting, (rank, first), key=itemgetter(0))
        del self._waiting[_LONGEST:]
        return True

    def next(self) -> Judgement | None:
        """If there is time. First come the unfamiliar, and those made of what was asked for."""
        has_time = self._waiting and not self._triage.has_spent(MOST_OF_THE_TIME)
        return self._waiting.pop(0)[1] if has_time else None
