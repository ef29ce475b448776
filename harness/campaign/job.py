"""Runs units of work, wherever there is a free core."""

import math
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field

from opdiff.backends.client import Stopped, Worker
from opdiff.backends.spec import BackendSpec
from opdiff.campaign.sampling import Sampler
from opdiff.campaign.searches import GraphHunt, Hunt, OperatorHunt
from opdiff.campaign.unit import Unit, UnitResult
from opdiff.core.case import Case
from opdiff.core.errors import InvalidCase, NoOracle, OpdiffError, one_line
from opdiff.findings.finding import GRAPH
from opdiff.findings.report import Fault
from opdiff.judge.question import Question
from opdiff.judge.runner import Trials
from opdiff.operators.step import data_type
from opdiff.oracles.evaluate import opsets_of
from opdiff.strategies.scope import GeneratedCase
from opdiff.triage.base_triage import Unsettled
from opdiff.triage.known import KnownFindings, KnownState, LiveKnown, replay_known

GRACE_SECONDS = 4  # past the end of the run, to finish shrinking and confirming


@dataclass(frozen=True)
class Setup:
    backend: BackendSpec
    timeout: float
    seed: int
    # For graphs, which may meet any operator's. They are replayed only then.
    known: KnownFindings = field(default_factory=dict, compare=False)


class UnitRunner:
    """Holds a worker, and what has been learnt about it, from one unit to the next."""

    def __init__(self, setup: Setup, worker: Worker, interrupted: Callable[[], bool]) -> None:
        self._setup, self.interrupted = setup, interrupted
        self._trials = Trials(worker, setup.timeout)
        self._sampler = sampler = Sampler(self._trials)
        self._operators = OperatorHunt(self._trials, sampler)
        self._graphs = GraphHunt(self._trials, sampler, LiveKnown(setup.known, self._trials))

    def replay(self, known: KnownFindings) -> KnownState:
        worker = self._trials.worker
        worker.should_stop = self.interrupted
        ops = {finding.op for finding in known.values()}
        return replay_known(known, ops, Trials(worker, self._setup.timeout))

    def run(self, unit: Unit, received: float | None = None) -> UnitResult:
        """Returns early with a new finding, so that it reaches the disk and the other jobs.

        `received` is when the unit came, if a worker had to be started for it since.
        """
        started = time.monotonic()
        deadline = (received or started) + unit.seconds_left + GRACE_SECONDS

        def seconds_left() -> float:
            return -math.inf if self.interrupted() else deadline - time.monotonic()

        hunt = self._graphs if unit.scope.op == GRAPH else self._operators
        hunt.triage.seconds_left = seconds_left
        self._trials.worker.should_stop = lambda: seconds_left() < -0.5
        hunt.begin(unit)
        result = UnitResult(unit.start)
        ahead: list[Question] = []  # the next cases, drawn but not yet run
        singly = False  # after a fault of ours, so that it is laid to the right case
        while result.reached < unit.stop and not result.new and seconds_left() > GRACE_SECONDS:
            place = result.reached
            try:
                self._run_batch(hunt, unit, result, ahead, 1 if singly else self._trials.batch_size)
            except Unsettled as failure:
                result.unsettled = (
                    f"time ran out while a {failure} of {unit.scope.op} was looked into"
                )
                break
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
            # A slow fault uses up the slice, and the next unit would only meet it again.
            is_due = time.monotonic() - started > unit.slice_seconds and result.reached > place
            if is_due and not ahead:
                break
        result.is_cut_short = result.new is not None and hunt.triage.out_of_time()
        hunt.conclude(unit, result)
        result.tally.seconds = time.monotonic() - started
        return result

    def _name(self, unit: Unit, place: int) -> str:
        return f"{self._setup.seed}/{unit.scope.op}/{unit.block}/{place}"

    def _run_batch(
        self, hunt: Hunt, unit: Unit, result: UnitResult, ahead: list[Question], size: int
    ) -> None:
        """One stage at a time for all the cases, which keeps each stage's code in the caches."""
        if not ahead:
            cases, place = list[Case](), result.reached
            pause = time.monotonic() + min(unit.slice_seconds / 3, unit.seconds_left)
            while (
                place < unit.stop and len(cases) < size and (not cases or time.monotonic() < pause)
            ):
                cases.append(hunt.draw(unit, self._name(unit, place), place + 1 == unit.stop))
                place += len(cases[-1].inputs)
            ahead += (self._trials.ask(case, first_look=True) for case in cases)
        for probe in self._sampler.failed_probes(unit.scope):
            outcome = hunt.triage.settle(probe, unit.keys)
            result.new, result.stalls = outcome.new, result.stalls + outcome.stalled
            if result.new:
                return
        for judgement in hunt.triage.judge_many(ahead, unit.keys):
            outcome = hunt.record(judgement, unit, result)
            verdicts = outcome.judgement.verdicts
            if outcome.keys:
                result.explained[outcome.keys[0]] += sum(v.is_finding for v in verdicts)
            if (unit.scope.dtypes or unit.scope.opsets) and outcome.judgement.verdict.is_judged:
                result.judged_by_filter.update(_filters_met(judgement.question, unit))
            result.new, result.stalls = outcome.new, result.stalls + outcome.stalled
            result.reached += len(verdicts)
            del ahead[0]
            if result.new:
                return


def _filters_met(question: Question, unit: Unit) -> set[str]:
    case = question.case
    dtypes = set(map(data_type, question.evaluations[0].steps))
    dtypes.update([case.values["dtype"]] if isinstance(case, GeneratedCase) else [])
    opsets = {opsets_of(case.model)[""]} & unit.scope.opsets
    return {*(dtypes & unit.scope.dtypes), *(f"opset {opset}" for opset in opsets)}
