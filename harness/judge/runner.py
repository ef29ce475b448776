"""Runs cases on a backend and judges them, waiting no longer for an answer than is useful."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from opdiff.backends.client import Reply, Stopped, Worker
from opdiff.backends.worker.adapter import ALL, OFF, Optimization
from opdiff.core.case import Case
from opdiff.judge.expected import Expected
from opdiff.judge.judge import Judgement, judge
from opdiff.judge.stand_in import stand_in
from opdiff.oracles.spread import USUAL

Clock = Callable[[], bool]  # says whether time is up
Only = Optimization | None  # the one configuration to run in, or None for all
# No sound runtime, however plain, takes long over this many elements.
ALWAYS_QUICK = 256
_CONVINCING_SECONDS = 1.5  # the shortest wait that shows a hang
_CONFIRMING_SECONDS = 1.8  # shrinking leaves this much of a run
_COLD_START_SECONDS, _INTERPRETED_SECONDS = 2, 0.01
_PLAIN_CASES_TO_A_HANG = 10
# Work grows with a power of a case's size, as in a product of matrices, and varies at one size.
_SLOW_SECONDS, _GROWTH, _SPREAD = 0.25, 1.5, 16
_LARGEST_USUAL, _SECONDS_AN_ELEMENT = 2**17, 2e-6
_BATCH_SECONDS, _LARGEST_BATCH, _BATCH_GROWTH = 0.15, 100, 16


def allowance_for(case: Case) -> float:
    """The seconds that a layer may take for its size alone. They say nothing of the pace."""
    if case.origin:
        size = sum(case.origin.sizes)
    else:
        size = sum(getattr(value, "size", 1) for run in case.inputs for value in run)
        size += sum(math.prod(tensor.dims) for tensor in case.model.graph.initializer)
    is_layer = size > _LARGEST_USUAL or (case.origin and "layer" in case.origin.choices)
    return size * _SECONDS_AN_ELEMENT if is_layer else 0


class Pace(NamedTuple):
    """The seconds that the plainest case takes: as the first of its process, and later."""

    first: float = 0
    usual: float = 0


class Runner:
    """A hang is first only suspected, after a short wait; it is reported only after a long one."""

    def __init__(self, worker: Worker, timeout: float, pace: Pace | None = None) -> None:
        timeout *= worker.spec.slowdown
        self.worker, self.timeout, self.profile = worker, timeout, worker.facts.profile
        self.configurations = (OFF, ALL) if worker.facts.levels else (OFF,)
        # For stored cases and users' models, which may have nodes with no oracle.
        self.stand_in = partial(stand_in, worker, timeout)
        self.seconds_left: Callable[[], float] = lambda: math.inf  # of the whole run
        self.last_seconds = self._slowest = 0.0
        self.median_seconds = 0.002
        self._most_sent = _LARGEST_BATCH
        self._slow: dict[str, float] = {}  # by operator, its worst seconds for a case's size
        self._first_run = 0.0  # what a new process takes, at best
        if pace:
            self.keep_to(pace)

    def keep_to(self, pace: Pace) -> None:
        """No limit that a plain case nearly reaches can show a hang."""
        self.timeout = max(self.timeout, 2 * pace.first, _PLAIN_CASES_TO_A_HANG * pace.usual)
        self._first_run, self.median_seconds = pace.first, max(self.median_seconds, pace.usual)
        self.allow_for(pace.usual)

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
        if self.last_seconds > _SLOW_SECONDS and not self.worker.is_fresh:
            self._note_slow(expected)
        if only and only != OFF:
            return judge(expected, None, *replies, effort=effort)
        return judge(expected, *replies, effort=effort)

    def judge_many(self, cases: Sequence[Expected], effort: int = USUAL) -> list[Judgement]:
        """Judges the cases up to the first that crashes or hangs, that one included."""
        if self.is_hurried and self._slow:
            if self.may_be_slow(cases[0]):  # the time is better spent on many small cases
                return [self.judge(cases[0], wait=self._short_wait, effort=effort)]
            cases = list(takewhile(lambda case: not self.may_be_slow(case), cases))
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
        allowance = allowance_for(case) * self.worker.spec.slowdown
        longest = min(self.with_start(wait) + allowance, self.timeout)
        (replies,) = self.worker.run_many([(case, ways)], longest)
        seconds = time.monotonic() - started - allowance
        self.last_seconds = seconds if seconds > 0 else self.median_seconds
        if seconds > 0 and not self.worker.is_fresh:  # it has neither crashed nor hung
            if was_fresh:
                self._first_run = min(seconds, self._first_run or seconds)
            # What follows a suspected hang is always the first case of its process.
            if not was_fresh or seconds > self._first_run + self.usual_wait:
                self.allow_for(seconds - self._first_run * was_fresh)
        return replies

    def _note_slow(self, expected: Expected) -> None:
        seconds, size = self.last_seconds - self._first_run, expected.size[1]
        if seconds > _SLOW_SECONDS and size > ALWAYS_QUICK:
            self._slow[expected.op] = max(self._slow.get(expected.op, 0), seconds / size**_GROWTH)

    def may_be_slow(self, expected: Expected) -> bool:
        """Whether its operator has been so slow on other cases that this may outlast a wait."""
        size = expected.size[1]
        usual = max(self._slow.values(), default=0) * self.is_interpreted
        likely = self._slow.get(expected.op, usual) * size**_GROWTH
        return size > ALWAYS_QUICK and _SPREAD * likely > min(self._short_wait, self.timeout)

    @property
    def is_interpreted(self) -> bool:
        """A backend that is slow on small cases too is an interpreter, and slow at any operator."""
        return self.median_seconds > _INTERPRETED_SECONDS

    def allow_for(self, seconds: float) -> None:
        """Learns that a case may rightly take this long."""
        self._slowest = max(self._slowest, seconds)
        self.median_seconds *= 1.1 if seconds > self.median_seconds else 1 / 1.1

    def with_start(self, wait: float) -> float:
        return min((wait or self.usual_wait) + self._start_seconds, self.timeout)

    @property
    def _start_seconds(self) -> float:
        """A process's first run may import or compile."""
        seconds = max(2 * self._first_run, 0 if self.last_seconds else _COLD_START_SECONDS)
        return seconds if self.worker.is_fresh else 0

    @property
    def batch_size(self) -> int:
        """How many cases take about a moment. On a slow backend, each is timed alone."""
        count = int(_BATCH_SECONDS / max(self.median_seconds, self.last_seconds))
        return 1 if self.is_interpreted else max(1, min(_LARGEST_BATCH, count))

    @property
    def usual_wait(self) -> float:
        return max(0.5, 4 * (self._slowest or self._first_run))

    @property
    def _short_wait(self) -> float:
        return max(0.5, 2 * self.brief_wait)

    @property
    def brief_wait(self) -> float:
        """For a case that is likely to hang."""
        return max(0.08, 10 * self.median_seconds)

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
