"""The unit of work: some numbered cases of one operator, run wherever there is a free core."""

import math
import time
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from opdiff.backends._client import Stopped, Worker
from opdiff.backends._spec import BackendSpec
from opdiff.core._errors import InvalidCase, NoOracle, OpdiffError, one_line
from opdiff.core._finding import Key, Variant
from opdiff.core._report import Fault, Tally
from opdiff.core._verdict import Verdict
from opdiff.judge._judge import Judgement, Question
from opdiff.search._sampling import Sampler
from opdiff.search._shrink import generated
from opdiff.search._triage import ALWAYS_QUICK, TOO_SLOW, Triage
from opdiff.search._trials import Trials
from opdiff.strategies._scope import GeneratedCase, Scope, Values

_SLOW_SECONDS = 0.25
_TRAIT_SAMPLE = 10  # reading every case's traits would cost a tenth of the run
GRACE_SECONDS = 4  # past the end of the run, to finish shrinking and confirming


@dataclass(frozen=True)
class Setup:
    backend: BackendSpec
    timeout: float
    seed: int


@dataclass(frozen=True)
class Unit:
    scope: Scope
    block: int
    start: int
    stop: int
    keys: list[Key]  # the operator's findings so far
    seconds_left: float
    slice_seconds: float  # it hands back what it has after this long


@dataclass
class UnitResult:
    reached: int  # the first case that was not done
    tally: Tally = field(default_factory=Tally)
    explained: Counter[Key] = field(default_factory=Counter)
    new: Variant | None = None
    traits: set[str] = field(default_factory=set)
    faults: list[Fault] = field(default_factory=list)


class UnitRunner:
    """Holds a worker, and what has been learnt about it, from one unit to the next."""

    def __init__(self, setup: Setup, worker: Worker, interrupted: Callable[[], bool]) -> None:
        self._setup, self.interrupted = setup, interrupted
        self._triage = Triage(Trials(worker, setup.timeout))
        self._sampler = Sampler(self._triage.trials)
        self._slow_sizes: dict[str, float] = {}

    def run(self, unit: Unit, received: float | None = None) -> UnitResult:
        """Returns early with a new finding, so that it reaches the disk and the other jobs.

        `received` is when the unit came, if a worker had to be started for it since.
        """
        started = time.monotonic()
        deadline = (received or started) + unit.seconds_left + GRACE_SECONDS

        def seconds_left() -> float:
            return -math.inf if self.interrupted() else deadline - time.monotonic()

        self._triage.seconds_left = seconds_left
        self._triage.trials.worker.should_stop = lambda: seconds_left() < -0.5
        result = UnitResult(unit.start)
        ahead: list[Question] = []  # the next cases, drawn but not yet run
        singly = False  # after a fault of ours, so that it is laid to the right case
        while result.reached < unit.stop and not result.new and seconds_left() > GRACE_SECONDS:
            try:
                self._run_batch(
                    unit, result, ahead, 1 if singly else self._triage.trials.batch_size
                )
            except Stopped:
                break
            except Exception as error:
                if isinstance(error, OpdiffError) and not isinstance(error, InvalidCase | NoOracle):
                    raise  # the backend cannot be started any more
                if singly:
                    text = one_line(f"{type(error).__name__}: {error}")
                    trace = f"case {self._name(unit, result.reached)}\n{traceback.format_exc()}"
                    result.faults.append(Fault(op=unit.scope.op, error=text, traceback=trace))
                    result.reached += 1
                ahead, singly = [], True
            if time.monotonic() - started > unit.slice_seconds and not ahead:
                break
        result.tally.no_kernel = self._sampler.without_kernel(unit.scope)
        result.tally.seconds = time.monotonic() - started
        return result

    def _name(self, unit: Unit, place: int) -> str:
        return f"{self._setup.seed}/{unit.scope.op}/{unit.block}/{place}"

    def _draw(self, scope: Scope, name: str, fixed: Values) -> GeneratedCase:
        """Against the clock, sizes that have proved slow on this backend are drawn seldom."""
        case = self._sampler.draw(scope, name, fixed)
        limit = self._slow_sizes.get(scope.op, math.inf) if self._triage.hurried else math.inf
        if sum(case.sizes) >= limit:
            self._slow_sizes[scope.op] *= 1.02  # one slow moment must not shut them out for good
            return self._draw(scope, name + "'", fixed)
        return case

    def _note_speed(self, case: GeneratedCase, judgement: Judgement) -> None:
        slow = (
            judgement.verdict is Verdict.AGREE and self._triage.trials.last_seconds > _SLOW_SECONDS
        )
        if (slow or judgement.message == TOO_SLOW) and sum(case.sizes) > ALWAYS_QUICK:
            self._slow_sizes[case.scope.op] = max(sum(case.sizes) / 2, ALWAYS_QUICK)

    def _run_batch(self, unit: Unit, result: UnitResult, ahead: list[Question], size: int) -> None:
        """One stage at a time for all the cases, which keeps each stage's code in the caches."""
        if not ahead:
            cases, place = list[GeneratedCase](), result.reached
            pause = time.monotonic() + min(unit.slice_seconds / 3, unit.seconds_left)
            while (
                place < unit.stop and len(cases) < size and (not cases or time.monotonic() < pause)
            ):
                room_for_one = {"second run": None} if place + 1 == unit.stop else {}
                cases.append(self._draw(unit.scope, self._name(unit, place), room_for_one))
                place += len(cases[-1].inputs)
            ahead += map(self._triage.trials.ask, cases)
        for judgement in self._triage.judge_many(ahead, unit.keys):
            self._record(judgement, unit, result)
            del ahead[0]
            if result.new:
                return

    def _record(self, first: Judgement, unit: Unit, result: UnitResult) -> None:
        case, outcome = generated(first), self._triage.settle(first, unit.keys)
        self._note_speed(case, outcome.judgement)
        judgement, choices = outcome.judgement, case.choices
        for verdict in judgement.verdicts:
            reason = judgement.message if verdict is judgement.verdict else "in one of two runs"
            result.tally.count(verdict, choices["version"].value, choices["dtype"].value, reason)
        if outcome.keys:
            result.explained[outcome.keys[0]] += sum(v.is_finding for v in judgement.verdicts)
        if result.reached % _TRAIT_SAMPLE == 0 and judgement.verdict.is_judged:
            result.traits |= judgement.question.traits
        result.new = outcome.new
        result.reached += len(judgement.verdicts)
