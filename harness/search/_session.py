"""Judges cases one at a time, as pytest and `replay` do, remembering what has been found."""

from dataclasses import dataclass
from pathlib import Path

from opdiff.backends._client import Worker
from opdiff.core._case import Case
from opdiff.core._finding import Key, Variant
from opdiff.core._report import Fixed
from opdiff.judge._judge import Judgement
from opdiff.search._evidence import make_variant
from opdiff.search._known import replay_known
from opdiff.search._known_file import KnownFinding
from opdiff.search._sampling import Sampler
from opdiff.search._triage import Triage, matching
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
        self._known = known
        self._variants: dict[str, dict[Key, Variant]] = {}

    def variants_of(self, op: str) -> dict[Key, Variant]:
        if op not in self._variants:
            state = replay_known(self._known, [op], self.trials)
            self._variants[op] = {variant.key: variant for variant in state.live}
            self.fixed += state.fixed
        return self._variants[op]

    def check(self, case: Case) -> Checked:
        if not isinstance(case, GeneratedCase):
            return self._check_stored(case)
        variants = self.variants_of(case.scope.op)
        outcome = self._triage.examine(case, list(variants))
        if outcome.new:
            variants.setdefault(outcome.new.key, outcome.new)
        return Checked(outcome.judgement, [variants[key] for key in outcome.keys])

    def _check_stored(self, case: Case) -> Checked:
        """A case with no choices cannot be shrunk or undone, so symptom and traits must do."""
        question = self.trials.ask(case)
        ops = {step.node.op_type for step in question.evaluations[0].steps}
        known = {k: v for op in ops for k, v in self.variants_of(op).items() if v.known}
        self.trials.worker.refresh()
        judgement = self.trials.judge_fully(question)
        if not judgement.verdict.is_finding:
            return Checked(judgement, [])
        # Of several nodes, the one with the trigger need not be the one at fault.
        keys = matching(known, judgement.symptom, question) if len(ops) == 1 else []
        variant = known[keys[0]] if keys else make_variant(judgement, self.trials, [])
        return Checked(judgement, [variant])
