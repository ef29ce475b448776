"""Judges cases one at a time, as pytest and `replay` do, remembering what has been found."""

from dataclasses import dataclass
from pathlib import Path

from opdiff.backends._client import Worker
from opdiff.core._case import Case
from opdiff.core._finding import GRAPH, Key, Variant
from opdiff.core._report import Fixed
from opdiff.judge._judge import Judgement
from opdiff.judge._question import GraphQuestion
from opdiff.oracles._trace import TracedCase
from opdiff.search._graph_triage import GraphTriage
from opdiff.search._known import replay_known
from opdiff.search._known_file import KnownFinding
from opdiff.search._sampling import Sampler
from opdiff.search._triage import Outcome, Triage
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
        self.fixed: list[Fixed] = []
        self._triage = Triage(self.trials)
        self._graph_triage = GraphTriage(self.trials)
        self._known = known
        self._variants: dict[str, dict[Key, Variant]] = {}

    def variants_of(self, op: str) -> dict[Key, Variant]:
        if op not in self._variants:
            state = replay_known(self._known, [op], self.trials)
            self._variants[op] = {variant.key: variant for variant in state.live}
            self.fixed += state.fixed
        return self._variants[op]

    def check(self, case: Case) -> Checked:
        """A generated case that fails is shrunk. Any other is reported as it is."""
        if isinstance(case, GeneratedCase):
            variants = self.variants_of(case.scope.op)
            return self._checked(self._triage.examine(case, list(variants)), variants)
        question = self.trials.ask(case)
        ops = sorted({step.node.op_type for step in question.evaluations[0].steps})
        ops += [GRAPH] if isinstance(question, GraphQuestion) else []
        variants = {key: v for op in ops for key, v in self.variants_of(op).items()}
        if isinstance(case, TracedCase):
            return self._checked(self._graph_triage.examine(case, list(variants)), variants)
        known = {key: variant for key, variant in variants.items() if variant.known}
        return self._checked(self._graph_triage.identify(question, list(known)), known, keep=False)

    def _checked(
        self, outcome: Outcome, variants: dict[Key, Variant], keep: bool = True
    ) -> Checked:
        if new := outcome.new:
            kept = self.variants_of(new.op).setdefault(new.key, new) if keep else new
            variants = variants | {new.key: kept}
        return Checked(outcome.judgement, [variants[key] for key in outcome.keys])
