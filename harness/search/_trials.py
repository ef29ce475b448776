"""Judges cases for the search, waiting no longer for an answer than is useful."""

import time

from opdiff.backends._client import Worker
from opdiff.core._case import Case
from opdiff.core._verdict import Verdict
from opdiff.judge._judge import Judgement, Question, judge


class Trials:
    """A hang is first only suspected, after a short wait; it is reported only after a full one."""

    def __init__(self, worker: Worker, timeout: float) -> None:
        self.worker = worker
        self.timeout = timeout
        self._slowest = 0.0
        self._typical = 0.0

    def ask(self, case: Case) -> Question:
        return Question(case, self.worker.facts.profile)

    def judge(self, question: Question) -> Judgement:
        return self._timed(question, max(0.5, 4 * self._slowest))

    def judge_briefly(self, question: Question) -> Judgement:
        """For a case that is likely to hang."""
        return self._timed(question, max(0.08, 10 * self._typical))

    def judge_fully(self, question: Question) -> Judgement:
        return self._timed(question, self.timeout)

    def _timed(self, question: Question, wait: float) -> Judgement:
        started = time.monotonic()
        judgement = judge(question, self.worker, min(wait, self.timeout))
        if judgement.verdict not in (Verdict.HANG, Verdict.CRASH):
            seconds = time.monotonic() - started
            self._slowest = max(self._slowest, seconds)
            self._typical += (seconds - self._typical) / 8
        return judgement
