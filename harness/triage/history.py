"""Failures that one run in a fresh process does not show: finds what brings them back."""

import contextlib
import time
from collections.abc import Iterable, Sequence
from itertools import takewhile
from statistics import mean

from opdiff.backends.client import Stopped
from opdiff.core.case import Case, History
from opdiff.core.verdict import UNCHECKED, Verdict
from opdiff.findings.finding import Key
from opdiff.judge.expected import Expected
from opdiff.judge.judge import Judgement
from opdiff.judge.runner import ALWAYS_QUICK, Clock, Only, Runner
from opdiff.oracles.spread import USUAL

_DEAR_RUNS, _CHEAP_RUNS, _TRIES_OF_A_RACE = 3, 12, 5
_SEARCH_SECONDS = 10
_MOST_TRIES, _LEAST_TRIES, _LARGEST_BATCH = 5000, 100, 64
# A replay gets this many times the mean of so many waits, and then misses once in 3,000 times.
_SAMPLES, _MARGIN = 5, 20
_KEPT_UNSHRUNK = 8


class After(Runner):
    """Judges each case in a fresh process, after a history and until it fails as badly as this."""

    def __init__(
        self, runner: Runner, history: History, verdict: Verdict = Verdict.REJECTED
    ) -> None:
        vars(self).update(vars(runner))  # it goes on at the pace that the runner has learnt
        self._history, self._verdict, self.tries_taken = history, verdict, 0
        self.gives_up: Clock = lambda: False

    def judge(
        self, expected: Expected, only: Only = None, wait: float = 0, effort: int = USUAL
    ) -> Judgement:
        self.worker.refresh()
        wait = self.with_start(wait)
        before = [(case, self.configurations) for case in self._history.before]
        while before:  # a batch ends at a crash
            before = before[len(self.worker.run_many(before, wait)) :]
        seen, self.tries_taken = list[Judgement](), 0
        while left := self._history.tries - self.tries_taken:
            batch = [expected] * min(left, self.tries_taken + 1, _LARGEST_BATCH)
            for judgement in self.judge_batch(batch, wait, effort):
                self.tries_taken += 1
                if judgement.verdict.rank <= self._verdict.rank:
                    return judgement
                seen = [min([*seen, judgement], key=lambda each: each.verdict.rank)]
            if self.gives_up():
                break
        return seen[0]


class Insistent(Runner):
    """For a race: runs a case on several threads again, until it fails or has had its tries."""

    def __init__(self, runner: Runner) -> None:
        vars(self).update(vars(runner))

    def judge(
        self, expected: Expected, only: Only = None, wait: float = 0, effort: int = USUAL
    ) -> Judgement:
        for _ in range(_TRIES_OF_A_RACE if expected.case.threads > 1 else 1):
            judgement = super().judge(expected, only, wait, effort)
            is_spared = judgement.symptom.optimized and not only
            if not (judgement.verdict is Verdict.AGREE or is_spared):
                break
        return judgement


def flaky_like(failure: Judgement, keys: Iterable[Key]) -> Key | None:
    """The flaky finding with this verdict and trigger. The rest of a symptom is chance."""
    alike = (k for k in keys if k.status == "flaky" and k.symptom.verdict is failure.verdict)
    return next((key for key in alike if failure.expected.has(key.trigger)), None)


def runs_to_be_sure(failure: Judgement) -> int:
    """A race may well fail a few times running, so a case that costs little is run many times."""
    is_cheap = failure.verdict not in UNCHECKED and failure.expected.size[0] <= ALWAYS_QUICK
    return _CHEAP_RUNS if is_cheap else _DEAR_RUNS


def is_steady(failure: Judgement, runner: Runner) -> bool:
    """Whether a fresh process shows it at once, and goes on failing on the same set of inputs.

    With many sets, a race nearly always spoils one of them.
    """
    expected, count = failure.expected, runs_to_be_sure(failure)
    for dirty_heap in (True, False):  # a dirtied heap brings out unwritten memory, or hides it
        runner.worker.refresh(dirty_heap=dirty_heap)
        first = runner.judge(expected, wait=runner.timeout)
        later = (runner.judge(expected, wait=runner.timeout) for _ in range(count - 1))
        if first.verdict is failure.verdict and all(
            again.verdict.is_finding and again.run == first.run for again in later
        ):
            return True
    return False


class HistorySearch:
    """Has a few seconds in all, for the history and for shrinking the case under it."""

    def __init__(self, failure: Judgement, runner: Runner) -> None:
        self._failure, self._runner, self._past = failure, runner, failure.past
        self._deadline = time.monotonic() + _SEARCH_SECONDS

    def is_spent(self) -> bool:
        return time.monotonic() > self._deadline or self._runner.out_of_time()

    def after(self, history: History) -> After:
        runner = After(self._runner, history, self._failure.verdict)
        runner.gives_up = self.is_spent
        return runner

    def shortest(self, with_earlier: bool = True) -> History | None:
        """The case by itself, many times, if that will do; or else the fewest earlier cases."""
        earlier = self._past.cases() if self._past and with_earlier else []
        runs = 4 * self._past.total if self._past else 0
        with contextlib.suppress(Stopped):
            if earlier and self._tries_to_fail(History(tuple(earlier))):
                # Many runs of a large case must leave time to look through the earlier ones.
                affordable = int(_SEARCH_SECONDS / 5 / self._seconds_a_run())
                alone = self._alone(min(max(runs, _LEAST_TRIES), max(affordable, 1)))
                return alone or History(self._fewest(earlier))
            return self._alone(max(runs, _MOST_TRIES))
        return None

    def best_guess(self) -> History:
        """For a failure that nothing brought back."""
        earlier = self._past.cases()[-_KEPT_UNSHRUNK:] if self._past else []
        return History(tuple(earlier), _MOST_TRIES)

    def _seconds_a_run(self) -> float:
        started = time.monotonic()
        self._runner.judge(self._failure.expected)
        return time.monotonic() - started

    def _tries_to_fail(self, history: History) -> int:
        """How many runs after this history it takes to fail; 0 if it does not."""
        if self.is_spent():
            return 0
        runner = self.after(history)
        is_alike = runner.judge(self._failure.expected).verdict is self._failure.verdict
        return runner.tries_taken if is_alike else 0

    def _alone(self, limit: int) -> History | None:
        tries = (self._tries_to_fail(History(tries=limit)) for _ in range(_SAMPLES))
        if not (waits := list(takewhile(bool, tries))):
            return None
        is_clockwork = len(waits) == _SAMPLES and len(set(waits)) == 1 and waits[0] > 1
        return History(tries=2 * waits[0] if is_clockwork else round(_MARGIN * mean(waits)))

    def _fewest(self, cases: Sequence[Case]) -> tuple[Case, ...]:
        """Drops ever shorter stretches, the oldest first."""
        kept, size = tuple(cases), len(cases)
        while size > 1 and not self.is_spent():
            size, start = (size + 1) // 2, 0
            while start < len(kept):
                fewer = kept[:start] + kept[start + size :]
                if fewer and self._tries_to_fail(History(fewer)):
                    kept = fewer
                else:
                    start += size
        return kept
