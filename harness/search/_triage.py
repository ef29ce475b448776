"""Decides, for each failure, whether a finding explains it or it is a new one."""

import math
from collections import Counter, deque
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
from opdiff.search._shrink import Shrinker, generated
from opdiff.search._trials import Trials
from opdiff.search._trigger import Trigger, find_trigger
from opdiff.search._undo import Undoer

# No sound runtime, however plain, takes long over this many elements.
ALWAYS_QUICK = 256
TOO_SLOW = "too large for this backend to finish in time"
_CONFIRMING_SECONDS = 1.8  # shrinking leaves this much
_HISTORY = 8
_CURES_TO_TRUST, _TRUSTED_TO_A_CHECK, _PASSES_TO_A_FAILURE = 8, 16, 4
# Whether each try at repeating a failure has a dirtied heap, which brings out unwritten memory.
_REPEATS = (True, False, True)


@dataclass
class Outcome:
    judgement: Judgement
    # The findings behind the failure: first the one that explains it, then any that it hid.
    keys: list[Key] = field(default_factory=list)
    new: Variant | None = None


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
        self._history: deque[Case] = deque(maxlen=_HISTORY)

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
        outcome = Outcome(self._on_dirty_heap(judgement, keys))
        if judgement.verdict.is_finding:
            self._explain(outcome, keys)
        self._history.append(judgement.question.case)
        return outcome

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

    def _repeats(self, failure: Judgement) -> bool:
        for dirty_heap in _REPEATS:
            self.trials.worker.refresh(dirty_heap=dirty_heap)
            if self.trials.judge_fully(failure.question).verdict is failure.verdict:
                return True
        return False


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

        if failure.verdict is Verdict.HANG:
            variant, settled = self._investigate_hang(failure.in_full(), keys)
            if failure is outcome.judgement and settled.verdict is not Verdict.HANG:
                outcome.judgement = settled  # it was only slow
                if settled.verdict.is_finding:
                    self._explain(outcome, keys)
        else:
            variant = self._investigate(failure.in_full(), keys)
        if variant:
            outcome.keys.append(variant.key)
            outcome.new = variant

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

    def _investigate(self, failure: Judgement, keys: list[Key]) -> Variant:
        try:
            if not self._repeats(failure):
                return make_variant(failure, self.trials, [], "flaky", history=self._history)
            shrunk, trigger = self._minimal(failure, keys)
            if self.out_of_time() and any(key.symptom.covers(failure.symptom) for key in keys):
                raise Stopped  # half shrunk, it would pass for a second bug
            if not self._repeats(shrunk):
                shrunk, trigger = failure, self._trigger(failure, keys)
            return self._variant(shrunk, trigger)
        finally:
            self.trials.worker.refresh()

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
