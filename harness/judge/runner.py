"""Runs cases on a backend and judges them, waiting no longer for an answer than is useful."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial

from opdiff.backends.client import Reply, Stopped, Worker
from opdiff.backends.worker.adapter import ALL, OFF, Optimization
from opdiff.core.case import Case
from opdiff.judge.expected import USUAL, Expected
from opdiff.judge.judge import Judgement, judge
from opdiff.judge.stand_in import stand_in

Clock = Callable[[], bool]  # says whether time is up
Only = Optimization | None  # the one configuration to run in, or None for all
# No sound runtime, however plain, takes long over this many elements.
ALWAYS_QUICK = 256
_CONVINCING_SECONDS = 1.5  # the shortest wait that shows a hang
_CONFIRMING_SECONDS = 1.8  # shrinking leaves this much of a run
_COLD_START_SECONDS = 2
_BATCH_SECONDS, _LARGEST_BATCH, _BATCH_GROWTH = 0.15, 100, 16


class Runner:
    """A hang is first only suspected, after a short wait; it is reported only after a long one."""

    def __init__(self, worker: Worker, timeout: float) -> None:
        self.worker, self.timeout, self.profile = worker, timeout, worker.facts.profile
        self.configurations = (OFF, ALL) if worker.facts.levels else (OFF,)
        # For stored cases and users' models, which may have nodes with no oracle.
        self.stand_in = partial(stand_in, worker, timeout)
        self.seconds_left: Callable[[], float] = lambda: math.inf  # of the whole run
        self.last_seconds = self._slowest = 0.0
        self._median = 0.002
        self._most_sent = _LARGEST_BATCH
        self._first_run = 0.0  # what a new process takes, at best

    def expect(self, case: Case, *, quick: bool = False) -> Expected:
        return Expected(case, self.profile, quick=quick)

    def expect_any(self, case: Case) -> Expected:
        """With the runtime standing in for the oracles that opdiff lacks."""
        return Expected(case, self.profile, self.stand_in)

    def judge(
        self, expected: Expected, only: Only = None, wait: float = 0, effort: int = USUAL
    ) -> Judgement:
        """In every configuration, or `only` in one. The usual wait is the default."""
        replies = self.run(expected.case, (only,) if only else self.configurations, wait)
        if only and only != OFF:
            return judge(expected, None, *replies, effort=effort)
        return judge(expected, *replies, effort=effort)

    def judge_many(self, cases: Sequence[Expected], effort: int = USUAL) -> list[Judgement]:
        """Judges the cases up to the first that crashes or hangs, that one included."""
        if len(cases) == 1 or self.worker.is_fresh:
            return [self.judge(cases[0], effort=effort)]
        started, sent = time.monotonic(), cases[: self._most_sent]
        judgements = self.judge_batch(sent, min(self.usual_wait, self.timeout), effort)
        # All that follows a crash has been sent in vain.
        longest = len(judgements) if len(judgements) < len(sent) else self._most_sent
        self._most_sent = min(longest + _BATCH_GROWTH, _LARGEST_BATCH)
        if not self.worker.is_fresh:
            self.last_seconds = (time.monotonic() - started) / len(judgements)
            self.allow_for(self.last_seconds)
        return judgements

    def judge_batch(self, cases: Sequence[Expected], wait: float, effort: int) -> list[Judgement]:
        replies = self.worker.run_many([(each.case, self.configurations) for each in cases], wait)
        return [judge(each, *own, effort=effort) for each, own in zip(cases, replies, strict=False)]

    def run(self, case: Case, ways: Sequence[Optimization], wait: float = 0) -> list[Reply]:
        """Only runs the case, and learns the backend's pace from it."""
        was_fresh, started = self.worker.is_fresh, time.monotonic()
        (replies,) = self.worker.run_many([(case, ways)], self.with_start(wait))
        self.last_seconds = seconds = time.monotonic() - started
        if was_fresh and not self.worker.is_fresh:  # it has neither crashed nor hung
            self._first_run = min(seconds, self._first_run or seconds)
        elif not self.worker.is_fresh:
            self.allow_for(seconds)
        return replies

    def allow_for(self, seconds: float) -> None:
        """Learns that a case may rightly take this long."""
        self._slowest = max(self._slowest, seconds)
        self._median *= 1.1 if seconds > self._median else 1 / 1.1

    def with_start(self, wait: float) -> float:
        return min((wait or self.usual_wait) + self._start_seconds, self.timeout)

    @property
    def _start_seconds(self) -> float:
        """A process's first run may import or compile."""
        seconds = 2 * self._first_run if self.last_seconds else _COLD_START_SECONDS
        return seconds if self.worker.is_fresh else 0

    @property
    def batch_size(self) -> int:
        """How many cases take about a moment. On a slow backend, each is timed alone."""
        count = int(_BATCH_SECONDS / max(self._median, self.last_seconds))
        return max(1, min(_LARGEST_BATCH, count))

    @property
    def usual_wait(self) -> float:
        return max(0.5, 4 * self._slowest)

    @property
    def brief_wait(self) -> float:
        """For a case that is likely to hang."""
        return max(0.08, 10 * self._median)

    def longest_wait(self) -> float:
        """As long as the run allows. Raises Stopped if that is too short to show a hang."""
        convincing = max(_CONVINCING_SECONDS, 20 * self._slowest)
        if (seconds := self.seconds_left()) < min(self.timeout, convincing):
            raise Stopped
        return max(seconds - self._start_seconds, self.brief_wait)

    @property
    def is_hurried(self) -> bool:
        """Whether time is the budget, so that slow cases are not worth waiting for."""
        return self.seconds_left() < math.inf

    def out_of_time(self) -> bool:
        return self.seconds_left() < _CONFIRMING_SECONDS
