"""Decides, for each failure, whether a finding explains it or it is a new one."""

from collections import Counter
from collections.abc import Callable

from opdiff.backends.client import Stopped
from opdiff.core.verdict import Symptom, Verdict
from opdiff.findings.finding import Key, Variant
from opdiff.judge.judge import Judgement
from opdiff.judge.runner import Trials
from opdiff.shrink.shrinker import Shrinker, generated
from opdiff.triage.base_triage import BaseTriage, Outcome
from opdiff.triage.evidence import make_variant
from opdiff.triage.history import is_steady
from opdiff.triage.matching import candidates_for, narrows, off_limits
from opdiff.triage.trigger import Trigger, find_trigger
from opdiff.triage.undo import Undoer

# No sound runtime, however plain, takes long over this many elements.
ALWAYS_QUICK = 256
TOO_SLOW = "too large for this backend to finish in time"
_CURES_TO_TRUST, _TRUSTED_TO_A_CHECK, _PASSES_TO_A_FAILURE = 8, 16, 4


class Triage(BaseTriage):
    """Of the cases that an operator's generator makes."""

    def __init__(self, trials: Trials) -> None:
        super().__init__(trials)
        self._undoer = Undoer(trials)
        self._cures: Counter[Key] = Counter()
        self._passing: Counter[str] = Counter()  # each pass adds one, and a failure takes several

    def settle(self, judgement: Judgement, keys: list[Key]) -> Outcome:
        is_finding = judgement.verdict.is_finding
        self._passing[generated(judgement).scope.op] += -_PASSES_TO_A_FAILURE if is_finding else 1
        return super().settle(judgement, keys)

    def _is_trusted(self, key: Key) -> bool:
        """Whether a finding may explain a failure with no undoing.

        A neighbour without the trigger is much like any case that lacks it. Where those are most,
        it is a dear way to get one more.
        """
        if self._cures[key] < _CURES_TO_TRUST or self._passing[key.op] < 0:
            return False
        self._cures[key] += 1
        return self._cures[key] % _TRUSTED_TO_A_CHECK != 0

    def _explain(self, outcome: Outcome, keys: list[Key]) -> None:
        """A finding explains a failure only if undoing its trigger cures it."""
        failure, undone = outcome.judgement, set[Key]()
        while candidates := candidates_for(failure, keys):
            key = next((key for key in candidates if key not in undone), None)
            if key is None:
                outcome.keys.append(candidates[0])
                return
            # Undoing the widest of nested triggers undoes them all, and changes the least.
            root = min((k for k in candidates if narrows(key, k)), key=lambda k: len(k.trigger))
            if all(narrows(other, root) for other in candidates) and self._is_trusted(root):
                outcome.keys.append(key)
                return
            neighbour = self._undoer.undo(failure.question, root.trigger)
            if neighbour is None:
                outcome.keys.append(key)
                return
            undone.update(other for other in candidates if narrows(other, root))
            left = self._judge(neighbour, keys)
            if left.symptom != failure.symptom:
                outcome.keys.append(key)
            self._cures[root] = self._cures[root] + 1 if left.symptom != failure.symptom else 0
            if not left.verdict.is_finding:
                return
            failure = left

        try:
            if failure.verdict is Verdict.HANG:
                self._explain_hang(failure, keys, outcome)
            else:
                self._investigate(failure.in_full(), keys, outcome)
        finally:
            self.trials.worker.refresh()

    def _explain_hang(self, suspect: Judgement, keys: list[Key], outcome: Outcome) -> None:
        settled = self.trials.judge(suspect.question)
        if not self._ended_quickly(settled):
            variant, settled = self._investigate_hang(suspect.in_full(), keys)
            if variant:
                outcome.add(variant)
        elif self._report_flaky(suspect.in_full(), keys, outcome):
            return
        if suspect is outcome.judgement and settled.verdict is not Verdict.HANG:
            outcome.judgement = settled  # it was only slow
            if settled.verdict.is_finding:
                self._explain(outcome, keys)

    def _shrunk(
        self, failure: Judgement, trials: Trials, out_of_time: Callable[[], bool]
    ) -> tuple[Judgement, list[str]]:
        shrunk = Shrinker(failure, trials, lambda _: False, out_of_time).shrink()
        trigger = find_trigger(shrunk, trials, lambda _: False, out_of_time)
        return shrunk, [] if out_of_time() else trigger.needs + trigger.conditions

    def _minimal(self, failure: Judgement, keys: list[Key]) -> tuple[Judgement, Trigger]:
        shrunk = Shrinker(
            failure, self.trials, off_limits(failure, keys), self.out_of_time
        ).shrink()
        return shrunk, self._trigger(shrunk, keys)

    def _trigger(self, failure: Judgement, keys: list[Key]) -> Trigger:
        return find_trigger(failure, self.trials, off_limits(failure, keys), self.out_of_time)

    def _variant(self, failure: Judgement, trigger: Trigger) -> Variant:
        variant = make_variant(failure, self.trials, trigger.needs + trigger.conditions)
        variant.conditions = trigger.conditions
        if others := trigger.other_versions:
            listed = ", ".join(map(str, others))
            variant.evidence.notes.append(
                f"also fails in version{'s' * (len(others) > 1)} {listed}"
            )
        return variant

    def _investigate(self, failure: Judgement, keys: list[Key], outcome: Outcome) -> None:
        if not is_steady(failure, self.trials):
            self._report_flaky(failure, keys, outcome)
            return
        shrunk, trigger = self._minimal(failure, keys)
        found = (key for key in keys if key.status != "known")
        if self.out_of_time() and any(key.symptom.covers(failure.symptom) for key in found):
            raise Stopped  # half shrunk, it would pass for a second bug
        if is_steady(shrunk, self.trials):
            outcome.add(self._variant(shrunk, trigger))
        elif is_steady(failure, self.trials):
            outcome.add(self._variant(failure, self._trigger(failure, keys)))
        else:
            self._report_flaky(failure, keys, outcome)

    def _investigate_hang(
        self, suspect: Judgement, keys: list[Key]
    ) -> tuple[Variant | None, Judgement]:
        """Shrinks on short waits, so that only one case has to sit out the whole time limit."""
        shrunk, trigger = self._minimal(suspect, keys)
        self.trials.worker.refresh()
        settled = self.trials.judge_within(shrunk.question, self.seconds_left())
        if settled.verdict is Verdict.HANG:
            return self._variant(settled, trigger), settled
        if shrunk is suspect:
            return None, settled
        # If a smaller case is slow but ends, a large one's long wait is no sign of a bug.
        large = sum(generated(suspect).sizes) > ALWAYS_QUICK
        is_slow = large and self.trials.last_seconds > self.trials.brief_wait / 2
        if not (is_slow and self.hurried):
            settled = self.trials.judge_within(suspect.question, self.seconds_left())
            if settled.verdict is not Verdict.HANG:
                return None, settled
        if is_slow:
            verdicts = [Verdict.UNSUPPORTED] * len(suspect.verdicts)
            return None, Judgement(suspect.question, Symptom(verdicts[0]), verdicts, TOO_SLOW)
        return self._variant(settled, self._trigger(settled, keys)), settled
