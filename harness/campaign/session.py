"""Judges cases one at a time, as pytest and `replay` do, remembering what has been found."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass

from opdiff.backends.client import Worker
from opdiff.campaign.sampling import Sampler
from opdiff.core.case import ANY, NO_HISTORY, Case, History
from opdiff.core.errors import NoOracle
from opdiff.findings.finding import Key, Variant
from opdiff.judge.judge import Judgement
from opdiff.judge.runner import Runner
from opdiff.triage.evidence import make_variant
from opdiff.triage.known import Changed, KnownFindings, LiveKnown
from opdiff.triage.outcome import Outcome
from opdiff.triage.triage import Triage
from opdiff.triage.trigger import Trigger


@dataclass(frozen=True)
class Checked:
    judgement: Judgement
    variants: list[Variant]  # behind the failure, if it is one; any that are not known come first
    is_tested: bool  # false if one of them matched by its traits alone


class Session:
    def __init__(self, worker: Worker, timeout: float, known: KnownFindings) -> None:
        self.runner = Runner(worker, timeout)
        self.sampler, self.known = Sampler(self.runner), LiveKnown(known, self.runner)
        self._triage = Triage(self.runner, self.known)
        self._found: dict[Key, Variant] = {}

    def check(self, case: Case | Judgement, is_users: bool = False) -> Checked:
        """A user's case raises NoOracle if some node has none, unless it fails all the same."""
        keys = list(self._found)
        if isinstance(case, Case) and is_users:
            return self._checked(self._replayed(case, keys, NO_HISTORY, None))
        if isinstance(case, Case):
            case = self._triage.cures.judge(self.runner.expect(case, quick=True), keys)
        return self._checked(self._triage.settle(case, keys))

    def remember(self, variant: Variant) -> None:
        self._found[variant.key] = variant

    def behind_changes(self, changes: Iterable[Changed]) -> list[Variant]:
        """What explains the reproducers of known findings that now fail in another way."""
        variants: list[Variant] = []
        for case, note in changes:
            with contextlib.suppress(NoOracle):
                variants += (found := self.check(case, is_users=True).variants)
                for new in (v for v in found if not v.known and note not in v.evidence.notes):
                    new.evidence.notes.append(note)
        return variants

    def replay(self, case: Case, history: History, stored: Variant | None) -> Checked:
        """As `check`, but the finding shows this very case, and not an earlier one."""
        outcome = self._replayed(case, [], history, stored)
        checked = self._checked(outcome)
        if checked.variants and (known := checked.variants[0]).known:
            own = make_variant(outcome.judgement, self.runner, Trigger.of(known), history=history)
            update = {"status": "known", "known": known.known}
            shared = {"op": ANY, "ops": [own.op]} if known.op == ANY else {}
            checked.variants[0] = own.model_copy(update=update | shared)
        self._found.clear()
        return checked

    def _replayed(
        self, case: Case, keys: list[Key], history: History, stored: Variant | None
    ) -> Outcome:
        self.runner.worker.refresh()  # so that no other case has a say
        expected = self.runner.expect_any(case)
        outcome = self._triage.replay(expected, keys, history, stored)
        if expected.no_oracle and not outcome.keys:
            raise NoOracle(expected.no_oracle)
        return outcome

    def _checked(self, outcome: Outcome) -> Checked:
        if outcome.keys and self.runner.worker.forks:
            self.runner.worker.refresh()  # a bug may have spoilt the memory that the next case gets
        self._found |= outcome.found
        variants = [self._found[key] for key in dict.fromkeys(outcome.keys)]
        variants.sort(key=lambda variant: bool(variant.known))
        return Checked(outcome.judgement, variants, not outcome.untested)
