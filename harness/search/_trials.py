"""Judges cases for the search, waiting no longer for an answer than is useful."""

import time

from opdiff.backends._client import Stopped, Worker
from opdiff.core._case import Case
from opdiff.core._verdict import Verdict
from opdiff.judge._judge import Judgement, Question, judge

_CONVINCING_SECONDS = 1.5
_COLD_START_SECONDS = 2


class Trials:
    """A hang is first only suspected, after a short wait; it is reported only after a long one."""

    def __init__(self, worker: Worker, timeout: float) -> None:
        self.worker = worker
        self.timeout = timeout
        self.last_seconds = 0.0
        self._slowest = 0.0
        self._median = 0.002
        self._first_run = 0.0  # what a new process takes, at best

    def ask(self, case: Case) -> Question:
        return Question(case, self.worker.facts.profile)

    def judge(self, question: Question) -> Judgement:
        return self._timed(question, max(0.5, 4 * self._slowest))

    def judge_briefly(self, question: Question) -> Judgement:
        """For a case that is likely to hang."""
        return self._timed(question, self.brief_wait)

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

    def _timed(self, question: Question, wait: float, exactly: bool = False) -> Judgement:
        fresh, started = self.worker.is_fresh, time.monotonic()
        if fresh and not exactly:  # its first run may import or compile
            wait += 2 * self._first_run if self.last_seconds else _COLD_START_SECONDS
        judgement = judge(question, self.worker, min(wait, self.timeout))
        seconds = self.last_seconds = time.monotonic() - started
        if judgement.verdict in (Verdict.HANG, Verdict.CRASH):
            return judgement
        if fresh:
            self._first_run = min(seconds, self._first_run or seconds)
        else:
            self._slowest = max(self._slowest, seconds)
            self._median *= 1.1 if seconds > self._median else 1 / 1.1
        return judgement
