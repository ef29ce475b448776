"""Runs a campaign's units of work in this process, on one core, with a clock on each stage.

With the worker on the same core and nothing else there, time passed is the CPU time of both.
"""

import contextlib
import gc
import math
import os
import time
from collections import Counter
from dataclasses import dataclass, field
from unittest import mock

from baselines import floor
from running import CORES

from opdiff.backends.client import Worker
from opdiff.backends.spec import BackendSpec
from opdiff.campaign.job import Setup, UnitRunner
from opdiff.campaign.search import Search
from opdiff.campaign.unit import Series, Unit
from opdiff.cli.head_start import tune_memory
from opdiff.judge.runner import Runner
from opdiff.triage.known import load_known, replay_known
from opdiff.triage.triage import Triage

# A stage has the time of the outermost call, so `failures` has all that explaining one takes.
STAGES = {
    "generate": (Search, "draw"),
    "oracle": (Runner, "expect"),
    "runtime": (Worker, "run_many"),
    "failures": (Triage, "settle"),
}
_BLOCK = 100
_FLOOR_RUNS = 20


@dataclass
class Cost:
    seconds: float = 0
    stages: Counter = field(default_factory=Counter)
    models: set = field(default_factory=set)  # a hash of each distinct one
    floors: list = field(default_factory=list)

    @property
    def each(self):
        return self.seconds / len(self.models)

    @property
    def floor(self):
        return sum(self.floors) / len(self.floors)


class Rig:
    def __init__(self, worker, known):
        self._worker, self._known = worker, known
        of_nodes = {path: finding for path, finding in known.items() if finding.op != "graph"}
        self._runner = UnitRunner(Setup(worker.spec, 10, 1, known=of_nodes), worker, lambda: False)
        self._cost, self._is_timing = Cost(), False
        self.shrinking = []  # seconds from each failure that was news to its finding

    def timed(self, stage, function):
        def call(*arguments, **keywords):
            if self._is_timing:
                return function(*arguments, **keywords)
            self._is_timing, started = True, time.perf_counter()
            try:
                result = function(*arguments, **keywords)
            finally:
                self._is_timing, seconds = False, time.perf_counter() - started
                self._cost.stages[stage] += seconds
            if stage == "generate":
                self._cost.models.add(hash(result.model.SerializeToString()))
            elif stage == "failures" and any(not v.known for v in result.found.values()):
                self.shrinking.append(seconds)
            return result

        return call

    def cost(self, scope, cases):
        """Of the cases after the first block, whose time goes to probing what the runtime has."""
        live = replay_known(self._known, [scope.op], Runner(self._worker, 10)).live
        keys = [variant.key for variant in live]
        self.run_block(scope, 0, keys)
        self._cost = cost = Cost()
        for block in range(1, 1 + cases // _BLOCK):
            started = time.perf_counter()
            self.run_block(scope, block, keys)
            cost.seconds += time.perf_counter() - started
            # By turns and by the same clock, since a shared machine's speed drifts.
            cost.floors.append(floor(_FLOOR_RUNS, time.perf_counter))
        self._cost = Cost()
        return cost

    def run_block(self, scope, block, keys):
        reached = 0
        while reached < _BLOCK:
            result = self._runner.run(
                Unit(scope, Series(scope.op, scope.op), block, reached, _BLOCK, keys, math.inf, 0.5)
            )
            assert not result.faults, result.faults[0].traceback
            reached = result.reached
            keys += [new.key for new in result.new]


@contextlib.contextmanager
def rig(with_known=True):
    with contextlib.ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, CORES)
        stack.callback(gc.set_threshold, *gc.get_threshold())
        os.sched_setaffinity(0, CORES[-1:])
        tune_memory()
        made = Rig(stack.enter_context(Worker(BackendSpec())), load_known() if with_known else {})
        for stage, (owner, name) in STAGES.items():
            timed = made.timed(stage, getattr(owner, name))
            stack.enter_context(mock.patch.object(owner, name, timed))
        yield made
