"""How a campaign draws its cases, and counts what comes of them."""

import math
import zlib

from opdiff.campaign.sampling import Sampler
from opdiff.campaign.unit import Kind, Unit, UnitResult
from opdiff.core.case import GRAPH, Case, Origin
from opdiff.core.verdict import Verdict
from opdiff.findings.report import GraphTally, Tally
from opdiff.judge.expected import Expected
from opdiff.judge.judge import Judgement
from opdiff.judge.rewrites import rewrites
from opdiff.judge.runner import ALWAYS_QUICK, Runner
from opdiff.operators.step import data_type
from opdiff.oracles.evaluate import opsets_of
from opdiff.strategies.scope import Scope
from opdiff.traits.graph import operators_in
from opdiff.triage.investigation import TOO_SLOW
from opdiff.triage.known import LiveKnown
from opdiff.triage.outcome import Outcome
from opdiff.triage.triage import Triage

_SLOW_SECONDS = 0.25
# One case in this many has the odds of pytest's examples, which favour rare choices together.
_EVENLY_DRAWN = 5
# Traits steer the schedule, and cost half as much as all the rest. So one case in this many has
# them read: in the first block, and after it.
_TRAIT_SAMPLES = (10, 50)
# Saving a graph's optimized form costs as much as running it, so after the first block one in
# this many is looked at.
_REWRITE_SAMPLE = 33


class Search:
    def __init__(self, runner: Runner, known: LiveKnown) -> None:
        self._runner, self.sampler, self.triage = runner, Sampler(runner), Triage(runner, known)
        self._slow_sizes: dict[str, float] = {}

    def draw(self, unit: Unit, name: str, one_run: bool) -> Case:
        """The case of this name. Against the clock, sizes that proved slow are drawn seldom."""
        if not isinstance(scope := unit.scope, Scope):
            series, _, place = name.rpartition("/")
            return self.sampler.draw_graph(scope, series, int(place), one_run)
        fixed = {"second run": None} if one_run else {}
        if unit.series.kind is Kind.NEAR or zlib.crc32(name.encode()) % _EVENLY_DRAWN == 0:
            case = self.sampler.draw_evenly(scope, name, fixed, unit.series.lead)
        else:
            case = self.sampler.draw(scope, name, fixed)
        # One that is slow at one operator is taken to be so at the next, until it shows otherwise.
        limit = self._slow_sizes.get(scope.op) or min(self._slow_sizes.values(), default=math.inf)
        if case.origin and sum(case.origin.sizes) >= limit and self._runner.is_hurried:
            # One slow moment must not shut them out for good.
            self._slow_sizes[scope.op] = 1.02 * limit
            return self.draw(unit, name + "'", one_run)
        return case

    def record(self, first: Judgement, unit: Unit, result: UnitResult) -> None:
        """Settles a first verdict, and counts it."""
        outcome = self.triage.settle(first, unit.keys)
        if unit.series.kind is not Kind.NEAR:
            self._count(outcome, first.expected, unit, result)
        result.new += outcome.found.values()
        result.leads += outcome.leads
        result.stalls += outcome.stalled
        result.reached += len(outcome.judgement.verdicts)

    def _count(self, outcome: Outcome, expected: Expected, unit: Unit, result: UnitResult) -> None:
        judgement = outcome.judgement
        for key in outcome.keys[:1]:
            failures = sum(verdict.is_finding for verdict in judgement.verdicts)
            result.explained[key] += failures
            result.untested[key] += failures * bool(outcome.untested)
        if origin := expected.case.origin:
            self._count_node(origin, judgement, unit, result)
        else:
            self._count_graph(outcome, unit, result)
        if (unit.scope.dtypes or unit.scope.opsets) and judgement.verdict.is_judged:
            drawn = [origin.values["dtype"]] if origin else []
            dtypes = unit.scope.dtypes & {*drawn, *map(data_type, expected.steps)}
            opsets = unit.scope.opsets & {opsets_of(expected.case.model)[""]}
            result.judged_by_filter.update([*dtypes, *(f"opset {n}" for n in opsets)])

    def _count_node(
        self, origin: Origin, judgement: Judgement, unit: Unit, result: UnitResult
    ) -> None:
        version, dtype = origin.choices["version"].value, origin.choices["dtype"].value
        for verdict in judgement.verdicts:
            result.tally.count(verdict, version, dtype, _reason(verdict, judgement))
        if result.reached % _TRAIT_SAMPLES[bool(unit.block)] == 0 and judgement.verdict.is_judged:
            result.traits |= judgement.expected.traits
        is_slow = self._runner.last_seconds > _SLOW_SECONDS and judgement.verdict is Verdict.AGREE
        if (is_slow or judgement.message == TOO_SLOW) and sum(origin.sizes) > ALWAYS_QUICK:
            self._slow_sizes[unit.scope.op] = max(sum(origin.sizes) / 2, ALWAYS_QUICK)

    def _count_graph(self, outcome: Outcome, unit: Unit, result: UnitResult) -> None:
        judgement, tally, worker = outcome.judgement, result.tally, self._runner.worker
        expected = judgement.expected
        assert isinstance(tally, GraphTally)
        blamed = (operators_in(k.trigger) if k.op == GRAPH else {k.op} for k in outcome.keys)
        culprits = set[str]().union(*blamed)
        for verdict in judgement.verdicts:
            tally.count(verdict, 0, "", reason := _reason(verdict, judgement))
            tally.nodes += len(expected.case.model.graph.node)
            for op, step in {step.op: step for step in expected.steps}.items():
                if op in culprits or not verdict.is_finding:
                    own = result.operators.get(op) or result.operators.setdefault(op, Tally())
                    own.count(verdict, step.schema.version, data_type(step), reason)
        is_sampled = not unit.block or result.reached % _REWRITE_SAMPLE == 0
        if is_sampled and worker.shows_rewrites and judgement.verdict.is_judged:
            seen = rewrites(expected.case.model, worker, self._runner.usual_wait)
            tally.inspected += seen is not None
            tally.rewritten += bool(seen)
            tally.rewrites |= {words: tally.rewrites.get(words, 0) + 1 for words in seen or ()}


def _reason(verdict: Verdict, judgement: Judgement) -> str:
    return judgement.message if verdict is judgement.verdict else "in one of two runs"
