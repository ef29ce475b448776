"""Judges cases for the search, waiting no longer for an answer than is useful."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from opdiff.backends.client import Reply, Stopped, Worker
from opdiff.backends.worker.adapter import OFF, Optimization
from opdiff.core.case import Case
from opdiff.judge.judge import Judgement, judge, judge_many, judge_under
from opdiff.judge.question import Question, ask
from opdiff.judge.stand_in import stand_in

_CONVINCING_SECONDS = 1.5
_COLD_START_SECONDS = 2
_BATCH_SECONDS, _LARGEST_BATCH, _BATCH_GROWTH = 0.15, 100, 16


class Trials:
    """A hang is first only suspected, after a short wait; it is reported only after a long one."""

    def __init__(self, worker: Worker, timeout: float) -> None:
        self.worker = worker
        self.timeout = timeout
        # For stored cases and users' models, which may have nodes with no oracle.
        self.any_node = replace(worker.facts.profile, stand_in=partial(stand_in, worker, timeout))
        self.last_seconds = 0.0
        self._slowest = 0.0
        self._median = 0.002
        self._most_sent = _LARGEST_BATCH
        self._first_run = 0.0  # what a new process takes, at best

    def ask(self, case: Case, *, first_look: bool = False) -> Question:
        return ask(case, self.worker.facts.profile, first_look=first_look)

    def ask_stored(self, case: Case) -> Question:
        return ask(case, self.any_node)

    def judge(self, question: Question, only: Optimization | None = None) -> Judgement:
        """In every configuration, or `only` in one."""
        return self._timed(question, self.usual_wait, only=only)

    def judge_many(self, questions: Sequence[Question]) -> list[Judgement]:
        """At least the first of them, and as many more as run before a crash or a hang."""
        if len(questions) == 1 or self.worker.is_fresh:
            return [self.judge(questions[0])]
        started = time.monotonic()
        sent = questions[: self._most_sent]
        judgements = judge_many(sent, self.worker, min(self.usual_wait, self.timeout))
        # All that follows a crash has been sent in vain.
        longest = len(judgements) if len(judgements) < len(sent) else self._most_sent
        self._most_sent = min(longest + _BATCH_GROWTH, _LARGEST_BATCH)
        if not self.worker.is_fresh:
            self.last_seconds = (time.monotonic() - started) / len(judgements)
            self._note(self.last_seconds)
        return judgements

    @property
    def batch_size(self) -> int:
        """How many cases take about a moment. On a slow backend, each is timed alone."""
        return max(
            1, min(_LARGEST_BATCH, int(_BATCH_SECONDS / max(self._median, self.last_seconds)))
        )

    @property
    def usual_wait(self) -> float:
        return max(0.5, 4 * self._slowest)

    def judge_briefly(self, question: Question, only: Optimization | None = None) -> Judgement:
        """For a case that is likely to hang."""
        return self._timed(question, self.brief_wait, only=only)

    def judge_fully(self, question: Question) -> Judgement:
        return self._timed(question, self.timeout)

    def judge_within(self, question: Question, seconds: float) -> Judgement:
        """As fully as the time left allows. Raises Stopped if that is too little to tell."""
        if seconds < min(self.timeout, max(_CONVINCING_SECONDS, 20 * self._slowest)):
            raise Stopped
        return self._timed(question, seconds, exactly=True)

    @property
    def brief_wait(self) -> float:
        return max(0.08, 10 * self._median)

    def _timed(
        self,
        question: Question,
        wait: float,
        exactly: bool = False,
        only: Optimization | None = None,
    ) -> Judgement:
        fresh, started = self.worker.is_fresh, time.monotonic()
        wait = min(wait, self.timeout) if exactly else self._allowing_for_start(wait)
        judgement = (
            judge_under(only, question, self.worker, wait)
            if only
            else judge(question, self.worker, wait)
        )
        self._took(time.monotonic() - started, fresh)
        return judgement

    def run(self, case: Case, briefly: bool) -> Reply:
        """With optimizations off, and no oracle asked."""
        fresh, started = self.worker.is_fresh, time.monotonic()
        wait = self._allowing_for_start(self.brief_wait if briefly else self.usual_wait)
        reply = self.worker.run(case, OFF, wait)
        self._took(time.monotonic() - started, fresh)
        return reply

    def _allowing_for_start(self, wait: float) -> float:
        if self.worker.is_fresh:  # its first run may import or compile
            wait += 2 * self._first_run if self.last_seconds else _COLD_START_SECONDS
        return min(wait, self.timeout)

    def _took(self, seconds: float, was_fresh: bool) -> None:
        self.last_seconds = seconds
        if self.worker.is_fresh:  # it has crashed or hung
            return
        if was_fresh:
            self._first_run = min(seconds, self._first_run or seconds)
        else:
            self._note(seconds)

    def _note(self, seconds: float) -> None:
        self._slowest = max(self._slowest, seconds)
        self._median *= 1.1 if seconds > self._median else 1 / 1.1
