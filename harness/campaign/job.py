"""Runs units of work, wherever there is a free core."""

import math
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field

from opdiff.backends.client import Stopped, Worker
from opdiff.backends.spec import BackendSpec
from opdiff.campaign.search import Search
from opdiff.campaign.unit import Kind, Unit, UnitResult
from opdiff.core.case import Case
from opdiff.core.errors import (
    OracleFault,
    ends_the_run,
    one_line,
)
from opdiff.findings.report import Fault, GraphTally, Tally
from opdiff.judge.expected import Expected
from opdiff.judge.runner import Pace, Runner
from opdiff.operators.registry import operator_of
from opdiff.strategies.scope import Scope
from opdiff.triage.known import KnownFindings, KnownState, LiveKnown, replay_known
from opdiff.triage.triage import Unsettled

GRACE_SECONDS = 4  # past the end of the run, to finish shrinking and confirming


@dataclass(frozen=True)
class Setup:
    backend: BackendSpec
    timeout: float
    seed: int
    pace: Pace = field(default_factory=Pace)
    # The known findings of single operators. A run of graphs replays each when it meets it.
    known: KnownFindings = field(default_factory=dict, compare=False)


class UnitRunner:
    """Holds a worker, and what has been learnt about it, from one unit to the next."""

    def __init__(self, setup: Setup, worker: Worker, interrupted: Callable[[], bool]) -> None:
        self._setup, self.interrupted = setup, interrupted
        self._runner = Runner(worker, setup.timeout, setup.pace)
        self._search = Search(self._runner, LiveKnown(setup.known, self._runner))

    def replay(self, known: KnownFindings) -> KnownState:
        worker = self._runner.worker
        worker.should_stop = self.interrupted
        ops = {finding.op for finding in known.values()}
        return replay_known(known, ops, Runner(worker, self._setup.timeout, self._setup.pace))

    def run(self, unit: Unit, received: float | None = None) -> UnitResult:
        """Returns early with a new finding, so that it reaches the disk and the other jobs.

        `received` is when the unit came, if a worker had to be started for it since.
        """
        started = time.monotonic()
        deadline = (received or started) + unit.seconds_left + GRACE_SECONDS

        def seconds_left() -> float:
            return -math.inf if self.interrupted() else deadline - time.monotonic()

        self._runner.seconds_left = seconds_left
        self._runner.worker.should_stop = lambda: seconds_left() < -0.5
        sampler, scope = self._search.sampler, unit.scope
        result = UnitResult(unit.start, Tally() if isinstance(scope, Scope) else GraphTally())
        if isinstance(scope, Scope):
            sampler.probes[scope] |= unit.probes
        ahead: list[Expected] = []  # the next cases, drawn but not yet run
        is_heavy = unit.series.kind is Kind.LAYERS or (
            isinstance(scope, Scope) and bool(scope.like)
        )
        singly = False  # after a fault of ours, so that it is laid to the right case
        while result.reached < unit.stop and not result.new and seconds_left() > GRACE_SECONDS:
            place = result.reached
            try:
                self._run_batch(
                    unit, result, ahead, 1 if singly or is_heavy else self._runner.batch_size
                )
            except Unsettled as failure:
                result.unsettled = f"time ran out while a {failure} of {scope.op} was looked into"
                break
            except Stopped:
                break
            except Exception as error:
                if ends_the_run(error):
                    raise
                if singly:
                    cause = (isinstance(error, OracleFault) and error.__cause__) or error
                    text = one_line(f"{type(cause).__name__}: {cause}")
                    trace = f"case {self._name(unit, result.reached)}\n{traceback.format_exc()}"
                    plugin = operator_of(op := unit.scope.op).plugin
                    result.faults.append(Fault(op=op, plugin=plugin, error=text, traceback=trace))
                    result.reached += 1
                ahead, singly = [], True
            # A slow fault uses up the slice, and the next unit would only meet it again.
            is_due = time.monotonic() - started > unit.slice_seconds and result.reached > place
            if is_due and not ahead:
                break
        result.is_cut_short = bool(result.new) and self._runner.out_of_time()
        if isinstance(scope, Scope):
            result.tally.no_kernel = sampler.without_kernel(scope)
            result.probes = dict(sampler.probes[scope])
        result.tally.seconds = time.monotonic() - started
        return result

    def _name(self, unit: Unit, place: int) -> str:
        return f"{self._setup.seed}/{unit.series.name}/{unit.block}/{place}"

    def _run_batch(self, unit: Unit, result: UnitResult, ahead: list[Expected], size: int) -> None:
        """One stage at a time for all the cases, which keeps each stage's code in the caches."""
        search = self._search
        if not ahead:
            cases, place = list[Case](), result.reached
            pause = time.monotonic() + min(unit.slice_seconds / 3, unit.seconds_left)
            while place < unit.stop and len(cases) < size:
                cases.append(search.draw(unit, self._name(unit, place), unit.stop - place))
                place += len(cases[-1].inputs)
                if time.monotonic() > pause or search.awaits_verdicts(unit, result.reached, place):
                    break
            ahead += (self._runner.expect(case, quick=True) for case in cases)
        search.catch_up(unit, result)
        if result.new:
            return
        for judgement in search.triage.judge_many(ahead, unit.keys):
            search.record(judgement, self._name(unit, result.reached), unit, result)
            del ahead[0]
            if result.new:
                return
