"""Decides, for each failure, whether a finding explains it or it is a new one."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile

from opdiff.backends._client import Stopped
from opdiff.core._case import Case
from opdiff.core._finding import Key, Variant
from opdiff.core._traits import OVERFLOW_ON_THE_WAY, THREADED
from opdiff.core._verdict import Symptom, Verdict
from opdiff.judge._judge import Judgement
from opdiff.judge._question import GraphQuestion, Question
from opdiff.search._evidence import make_variant
from opdiff.search._history import After, HistorySearch, is_steady
from opdiff.search._shrink import Shrinker, generated
from opdiff.search._trials import Trials
from opdiff.search._trigger import Trigger, find_trigger
from opdiff.search._undo import Undoer

# No sound runtime, however plain, takes long over this many elements.
ALWAYS_QUICK = 256
TOO_SLOW = "too large for this backend to finish in time"
_CONFIRMING_SECONDS = 1.8  # shrinking leaves this much
_CURES_TO_TRUST, _TRUSTED_TO_A_CHECK, _PASSES_TO_A_FAILURE = 8, 16, 4


class Unsettled(Stopped):
    """The run ended while a failure that matches no finding was being looked into."""


@dataclass
class Outcome:
    judgement: Judgement
    # The findings behind the failure: first the one that explains it, then any that it hid.
    keys: list[Key] = field(default_factory=list)
    new: Variant | None = None

    def add(self, new: Variant) -> None:
        self.new = new
        self.keys.append(new.key)


def _could_cause(key: Key, symptom: Symptom) -> bool:
    # Which output an overflow reaches, and in which configuration, is chance.
    both_imprecise = key.symptom.verdict is symptom.verdict is Verdict.IMPRECISE
    overflows = both_imprecise and OVERFLOW_ON_THE_WAY in key.trigger
    # So is the signal that a race dies of.
    races = key.symptom.verdict is symptom.verdict is Verdict.CRASH and THREADED in key.trigger
    return key.status != "flaky" and (overflows or races or key.symptom.covers(symptom))


def matching(keys: Iterable[Key], symptom: Symptom, question: Question) -> list[Key]:
    """The findings that may explain a failure, the most specific first."""
    found = [k for k in keys if k.trigger <= question.traits and _could_cause(k, symptom)]
    return sorted(found, key=lambda key: (key.symptom != symptom, -len(key.trigger)))


def _narrows(key: Key, wider: Key) -> bool:
    """Whether it is the other, or is known and only needs more. An empty trigger has no undoing."""
    is_nested = bool(wider.trigger) and wider.trigger <= key.trigger
    return key is wider or (is_nested and key.status == "known" and key.symptom == wider.symptom)


def _candidates(failure: Judgement, keys: list[Key]) -> list[Key]:
    """A first look has every trait but that of overflow, so it is most often enough."""
    found = matching(keys, failure.symptom, failure.question)
    return found or matching(keys, failure.symptom, failure.question.in_full())


def _flaky_like(failure: Judgement, keys: list[Key]) -> Key | None:
    alike = (k for k in keys if k.status == "flaky" and k.symptom.verdict is failure.verdict)
    return next((key for key in alike if key.trigger <= failure.question.traits), None)


def has_failed(keys: list[Key], verdict: Verdict) -> bool:
    """Whether the run has a finding of this kind already, which is not a known one."""
    return any(key.status != "known" and key.symptom.verdict is verdict for key in keys)


def hang_triggers(keys: list[Key]) -> list[frozenset[str]]:
    hang = Verdict.HANG
    return [k.trigger for k in keys if k.symptom.verdict is hang and k.status != "flaky"]


def _off_limits(failure: Judgement, keys: list[Key]) -> Callable[[Question], bool]:
    """Cases that would fail in this way for a reason that is known, or would hang."""
    triggers = [
        trigger
        for _, symptom, trigger, status in keys
        if status != "flaky"
        and (symptom.covers(failure.symptom) or symptom.verdict is Verdict.HANG)
    ]
    return partial(_has_one, triggers)


def _has_one(triggers: list[frozenset[str]], question: Question) -> bool:
    return any(trigger <= question.traits for trigger in triggers)


class BaseTriage:
    """What single operators and graphs share: how long to wait, and when a failure is real."""

    def __init__(self, trials: Trials) -> None:
        self.trials = trials
        self.seconds_left: Callable[[], float] = lambda: math.inf

    @property
    def hurried(self) -> bool:
        """Whether time is the budget, so that slow cases are not worth waiting for."""
        return self.seconds_left() < math.inf

    def out_of_time(self) -> bool:
        return self.seconds_left() < _CONFIRMING_SECONDS

    def examine(self, case: Case, keys: list[Key]) -> Outcome:
        """Judges a case, given the keys of the findings so far."""
        return self.settle(self._judge(self.trials.ask(case), keys), keys)

    def judge_many(self, questions: Sequence[Question], keys: list[Key]) -> list[Judgement]:
        """The first verdicts on as many of these as is quick; each then goes to `settle`."""
        if triggers := hang_triggers(keys):
            first = questions[0]
            questions = list(takewhile(lambda q: not _has_one(triggers, q), questions))
            if not questions:
                return [self.trials.judge_briefly(first)]
        return self.trials.judge_many(questions)

    def settle(self, judgement: Judgement, keys: list[Key]) -> Outcome:
        outcome = Outcome(judgement)
        try:
            outcome.judgement = self._on_dirty_heap(judgement, keys)
            if judgement.verdict.is_finding and not self._is_flaky_again(outcome, keys):
                self._explain(outcome, keys)
        except Stopped:
            verdict = outcome.judgement.verdict  # a hang is only suspected until it is reported
            is_failure = verdict.fails(strict=False) and verdict is not Verdict.HANG
            if is_failure and not (_candidates(judgement, keys) or has_failed(keys, verdict)):
                raise Unsettled(verdict) from None
            raise
        return outcome

    def _is_flaky_again(self, outcome: Outcome, keys: list[Key]) -> bool:
        """One more run is the cheapest way to tell, where such a finding is there already."""
        failure = outcome.judgement
        key = _flaky_like(failure, keys)
        if key and self._judge(failure.question, keys).verdict is Verdict.AGREE:
            outcome.keys.append(key)
        return bool(outcome.keys)

    def _on_dirty_heap(self, first: Judgement, keys: list[Key]) -> Judgement:
        """In a batch a node's heap may not be dirtied, which leaves to chance where junk shows."""
        is_wrong = first.verdict is Verdict.WRONG_VALUE and first.comparison
        if not is_wrong or isinstance(first.question, GraphQuestion) or _candidates(first, keys):
            return first
        again = self.trials.judge(first.question)
        return again if again.verdict is Verdict.WRONG_VALUE else first

    def _explain(self, outcome: Outcome, keys: list[Key]) -> None:
        raise NotImplementedError

    def _judge(self, question: Question, keys: list[Key]) -> Judgement:
        if _has_one(hang_triggers(keys), question):
            return self.trials.judge_briefly(question)
        return self.trials.judge(question)

    def _report_flaky(self, failure: Judgement, keys: list[Key], outcome: Outcome) -> bool:
        """For a failure that is not steady. Only a hang, which was never sure, may be let go."""
        if key := _flaky_like(failure, keys):
            outcome.keys.append(key)
            return True
        search, trigger = HistorySearch(failure, self.trials, self.out_of_time), list[str]()
        history = search.shortest()
        if history and failure.verdict is Verdict.HANG:
            patient = After(self.trials, history, Verdict.HANG)
            failure = patient.judge_within(failure.question, self.seconds_left())
            if failure.verdict is not Verdict.HANG:
                return False
        elif history:
            failure, trigger = self._shrunk(failure, search.after(history), search.is_spent)
        elif failure.verdict is Verdict.HANG:
            return False
        guess = history or search.best_guess()
        outcome.add(variant := make_variant(failure, self.trials, trigger, "flaky", history=guess))
        if not history:
            variant.evidence.notes.append("it was seen once, and nothing tried has repeated it")
        return True

    def _shrunk(
        self, failure: Judgement, trials: Trials, out_of_time: Callable[[], bool]
    ) -> tuple[Judgement, list[str]]:
        """A flaky failure and its trigger, which is left empty if there was no time to be sure."""
        raise NotImplementedError

    def _ended_quickly(self, retried: Judgement) -> bool:
        """Whether a case that seemed to hang was not just slow."""
        is_quick = self.trials.last_seconds < self.trials.brief_wait
        return is_quick and retried.verdict is not Verdict.HANG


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
        while candidates := _candidates(failure, keys):
            key = next((key for key in candidates if key not in undone), None)
            if key is None:
                outcome.keys.append(candidates[0])
                return
            # Undoing the widest of nested triggers undoes them all, and changes the least.
            root = min((k for k in candidates if _narrows(key, k)), key=lambda k: len(k.trigger))
            if all(_narrows(other, root) for other in candidates) and self._is_trusted(root):
                outcome.keys.append(key)
                return
            neighbour = self._undoer.undo(failure.question, root.trigger)
            if neighbour is None:
                outcome.keys.append(key)
                return
            undone.update(other for other in candidates if _narrows(other, root))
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
            failure, self.trials, _off_limits(failure, keys), self.out_of_time
        ).shrink()
        return shrunk, self._trigger(shrunk, keys)

    def _trigger(self, failure: Judgement, keys: list[Key]) -> Trigger:
        return find_trigger(failure, self.trials, _off_limits(failure, keys), self.out_of_time)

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
