"""Judges cases one at a time, as pytest and `replay` do, remembering what has been found."""

from dataclasses import dataclass
from pathlib import Path

from opdiff.backends.client import Worker
from opdiff.campaign.sampling import Sampler
from opdiff.core.case import NO_HISTORY, Case, History
from opdiff.core.errors import NoOracle
from opdiff.findings.finding import GRAPH, Key, Variant
from opdiff.findings.known_file import KnownFinding
from opdiff.judge.judge import Judgement
from opdiff.judge.runner import Trials
from opdiff.oracles.trace import TracedCase
from opdiff.strategies.scope import GeneratedCase
from opdiff.triage.base_triage import BaseTriage
from opdiff.triage.graph_triage import GraphTriage
from opdiff.triage.known import LiveKnown
from opdiff.triage.triage import Triage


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

    def check(self, case: Case | Judgement) -> Checked:
        """A generated case that fails is shrunk. Any other is reported as it is."""
        subject = case.question.case if isinstance(case, Judgement) else case
        triage: BaseTriage
        if isinstance(subject, GeneratedCase):
            op, triage = subject.scope.op, self._triage
            variants = self.known.of(op) | {k: v for k, v in self._found.items() if k.op == op}
        elif isinstance(subject, TracedCase):
            variants, triage = self.known.of(GRAPH) | self._found, self._graph_triage
        else:
            return self.replay(subject)
        if isinstance(case, Judgement):
            outcome = triage.settle(case, list(variants))
        else:
            outcome = triage.examine(case, list(variants))
        if outcome.new:
            variants[outcome.new.key] = outcome.new
            self._found.setdefault(outcome.new.key, outcome.new)
        return Checked(outcome.judgement, [variants[key] for key in outcome.keys])

    def replay(
        self, case: Case, history: History = NO_HISTORY, stored: Variant | None = None
    ) -> Checked:
        """Raises NoOracle if some node has none, unless the case fails all the same."""
        question = self.trials.ask_stored(case)
        outcome = self._graph_triage.identify(question, history)
        if not (new := outcome.new):
            if question.no_oracle:
                raise NoOracle(question.no_oracle)
            return Checked(outcome.judgement, [])
        if stored and stored.op == new.op and not new.known:  # it is still that finding
            new.trigger, new.conditions = stored.trigger, stored.conditions
        return Checked(outcome.judgement, [new])
