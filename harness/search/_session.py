"""Judges cases one at a time, as pytest and `replay` do, remembering what has been found."""

from dataclasses import dataclass
from pathlib import Path

from opdiff.backends._client import Worker
from opdiff.core._case import Case
from opdiff.core._finding import GRAPH, Key, Variant
from opdiff.judge._judge import Judgement
from opdiff.oracles._trace import TracedCase
from opdiff.search._graph_triage import GraphTriage
from opdiff.search._known import LiveKnown
from opdiff.search._known_file import KnownFinding
from opdiff.search._sampling import Sampler
from opdiff.search._triage import Triage
from opdiff.search._trials import Trials
from opdiff.strategies._scope import GeneratedCase


@dataclass(frozen=True)
class Checked:
    judgement: Judgement
    variants: list[Variant]  # behind the failure, if it is one


class Session:
    def __init__(self, worker: Worker, timeout: float, known: dict[Path, KnownFinding]) -> None:
        self.trials = Trials(worker, timeout)
        self.sampler = Sampler(self.trials)
        self.known = LiveKnown(known, self.trials)
        self._triage, self._graph_triage = Triage(self.trials), GraphTriage(self.trials, self.known)
        self._found: dict[Key, Variant] = {}

    def check(self, case: Case) -> Checked:
        """A generated case that fails is shrunk. Any other is reported as it is."""
        if isinstance(case, GeneratedCase):
            op = case.scope.op
            variants = self.known.of(op) | {k: v for k, v in self._found.items() if k.op == op}
            outcome = self._triage.examine(case, list(variants))
        elif isinstance(case, TracedCase):
            variants = self.known.of(GRAPH) | self._found
            outcome = self._graph_triage.examine(case, list(variants))
        else:
            variants, outcome = {}, self._graph_triage.identify(self.trials.ask(case))
        if outcome.new:
            variants[outcome.new.key] = outcome.new
            if isinstance(case, GeneratedCase | TracedCase):
                self._found.setdefault(outcome.new.key, outcome.new)
        return Checked(outcome.judgement, [variants[key] for key in outcome.keys])
