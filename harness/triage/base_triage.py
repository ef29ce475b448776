"""What the triage of single operators and that of graphs share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from opdiff.backends.client import Stopped
from opdiff.core.case import Case
from opdiff.core.verdict import Verdict
from opdiff.findings.finding import Key, Variant
from opdiff.judge.judge import Judgement
from opdiff.judge.question import GraphQuestion, Question
from opdiff.judge.runner import Trials
from opdiff.triage.evidence import make_variant
from opdiff.triage.history import After, HistorySearch
from opdiff.triage.matching import (
    candidates_for,
    flaky_like,
    hang_triggers,
    has_failed,
    has_one,
)

_CONFIRMING_SECONDS = 1.8  # shrinking leaves this much


class Unsettled(Stopped):
    """The run ended while a failure that matches no finding was being looked into."""


@dataclass
class Outcome:
    judgement: Judgement
    # The findings behind the failure: first the one that explains it, then any that it hid.
    keys: list[Key] = field(default_factory=list)
    new: Variant | None = None
    stalled: bool = False  # it seemed to hang, but only that once

    def add(self, new: Variant) -> None:
        self.new = new
        self.keys.append(new.key)


class BaseTriage:
    """Decides how long to wait for a case, and what becomes of a failure that is not steady."""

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
            questions = list(takewhile(lambda q: not has_one(triggers, q), questions))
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
            if is_failure and not (candidates_for(judgement, keys) or has_failed(keys, verdict)):
                raise Unsettled(verdict) from None
            raise
        return outcome

    def _is_flaky_again(self, outcome: Outcome, keys: list[Key]) -> bool:
        """One more run is the cheapest way to tell, where such a finding is there already."""
        failure = outcome.judgement
        key = flaky_like(failure, keys)
        if key and self._judge(failure.question, keys).verdict is Verdict.AGREE:
            outcome.keys.append(key)
        return bool(outcome.keys)

    def _on_dirty_heap(self, first: Judgement, keys: list[Key]) -> Judgement:
        """In a batch a node's heap may not be dirtied, which leaves to chance where junk shows."""
        is_wrong = first.verdict is Verdict.WRONG_VALUE and first.comparison
        if not is_wrong or isinstance(first.question, GraphQuestion) or candidates_for(first, keys):
            return first
        again = self.trials.judge(first.question)
        return again if again.verdict is Verdict.WRONG_VALUE else first

    def _explain(self, outcome: Outcome, keys: list[Key]) -> None:
        raise NotImplementedError

    def _judge(self, question: Question, keys: list[Key]) -> Judgement:
        if has_one(hang_triggers(keys), question):
            return self.trials.judge_briefly(question)
        return self.trials.judge(question)

    def _report_flaky(self, failure: Judgement, keys: list[Key], outcome: Outcome) -> bool:
        """For a failure that is not steady. Only a hang, which was never sure, may be let go."""
        if key := flaky_like(failure, keys):
            outcome.keys.append(key)
            return True
        search, trigger = HistorySearch(failure, self.trials, self.out_of_time), list[str]()
        history = search.shortest()
        if failure.verdict is Verdict.HANG:
            patient = After(self.trials, history, Verdict.HANG) if history else None
            again = patient and patient.judge_within(failure.question, self.seconds_left())
            if not again or again.verdict is not Verdict.HANG:
                outcome.stalled = True
                return False
            failure = again
        elif history:
            failure, trigger = self._shrunk(failure, search.after(history), search.is_spent)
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
