"""How a campaign draws its cases, and counts what comes of them."""

import math
import random
from itertools import chain

from opdiff.campaign.backlog import Backlog
from opdiff.campaign.breeding import GENERATION, Breeder
from opdiff.campaign.sampling import Sampler
from opdiff.campaign.unit import Kind, Series, Unit, UnitResult
from opdiff.core.case import GRAPH, Case, Origin
from opdiff.core.net import INITIALIZER
from opdiff.core.verdict import Verdict
from opdiff.findings.report import GraphTally, Tally
from opdiff.judge.expected import Expected
from opdiff.judge.judge import Judgement
from opdiff.judge.rewrites import rewrites
from opdiff.judge.runner import ALWAYS_QUICK, Runner
from opdiff.operators.step import data_type
from opdiff.oracles.evaluate import opsets_of
from opdiff.strategies.layers.blocks import block_case
from opdiff.strategies.scope import MOST_RUNS, Scope
from opdiff.traits.graph import operators_in
from opdiff.triage.investigation import TOO_SLOW
from opdiff.triage.known import LiveKnown
from opdiff.triage.outcome import Outcome
from opdiff.triage.triage import Triage

_SLOW_SECONDS, _DEAR = 0.25, 3  # the second in times the usual case's
_QUICK_IF_INTERPRETED = 32  # elements
_MOST_REDRAWS = 12  # of a case that leaves no room for a mistake
# One case in this many has the odds of pytest's examples, which favour rare choices together.
_EVENLY_DRAWN = 5
_PAIRS_TO_SISTERS = {Kind.USUAL: 30, Kind.LAYERS: 4}
# Traits steer the schedule, and cost half as much as all the rest. So one case in this many has
# them read: in the first block, and after it.
_TRAIT_SAMPLES = (10, 50)
# Saving a graph's optimized form costs as much as running it, so after the first block one in
# this many is looked at.
_REWRITE_SAMPLE = 33


class Search:
    def __init__(self, runner: Runner, known: LiveKnown) -> None:
        self._runner, self.sampler, self.triage = runner, Sampler(runner), Triage(runner, known)
        self._breeder, self._backlog = Breeder(runner, self.sampler), Backlog(self.triage)
        self._slow_sizes: dict[str, float] = {}

    def draw(self, unit: Unit, name: str, most_runs: int) -> Case:
        """The case of this name. Against the clock, sizes that proved slow are drawn seldom."""
        series, _, place = name.rpartition("/")
        scope, kind = unit.scope, unit.series.kind
        if not isinstance(scope, Scope):
            if kind is Kind.LAYERS:
                return block_case(scope, self._runner.profile, name)
            self._breeder.is_counted = unit.is_counted
            return self._breeder.draw(scope, series, int(place), most_runs == 1)
        pair, is_second = divmod(int(place.rstrip("'")), 2)
        odds = _PAIRS_TO_SISTERS.get(kind)
        if odds and place.isdigit() and _one_in(odds, f"{series}/{pair} pair"):
            first = self._draw_node(scope, unit.series, f"{series}/{2 * pair}", 1)
            case = _sister(first, is_second)
        else:
            case = self._draw_node(scope, unit.series, name, most_runs)
        if scope.mistaken and not case.mistake and name.count("'") < _MOST_REDRAWS:
            return self.draw(unit, name + "'", most_runs)
        # One that is slow at one operator is taken to be so at the next, until it shows otherwise.
        limit = self._slow_sizes.get(scope.op) or min(self._slow_sizes.values(), default=math.inf)
        is_slow = kind is not Kind.LAYERS and case.origin and sum(case.origin.sizes) >= limit
        if is_slow and self._runner.is_hurried:
            # One slow moment must not shut them out for good.
            self._slow_sizes[scope.op] = 1.02 * limit
            return self.draw(unit, name + "'", most_runs)
        return case

    def _draw_node(self, scope: Scope, series: Series, name: str, most_runs: int) -> Case:
        fixed: dict[str, object] = {"runs after the second": 0} if most_runs < MOST_RUNS else {}
        fixed |= {"second run": None} if most_runs == 1 else {}
        if series.kind is Kind.LAYERS:
            return self.sampler.draw_layer(scope, name, fixed)
        if series.kind is Kind.NEAR:
            return self.sampler.draw_near(scope, name, fixed, series.lead)
        if _one_in(_EVENLY_DRAWN, name):
            return self.sampler.draw_evenly(scope, name, fixed, {})
        return self.sampler.draw(scope, name, fixed)

    def awaits_verdicts(self, unit: Unit, first: int, place: int) -> bool:
        """Whether the case at this place is drawn from how those since the first have fared."""
        return unit.scope.op == GRAPH and first // GENERATION < place // GENERATION

    def record(self, first: Judgement, name: str, unit: Unit, result: UnitResult) -> None:
        """Settles a first verdict, and counts it."""
        if not isinstance(unit.scope, Scope):
            self._breeder.note(unit.scope, name.rpartition("/")[0], result.reached, first)
        is_slow = self._is_slow()
        waits = self._backlog.takes(first, unit)
        outcome = Outcome(first, unit.keys) if waits else self.triage.settle(first, unit.keys)
        result.unshrunk += waits
        if is_slow or outcome.judgement.message == TOO_SLOW:
            self._draw_smaller(first.expected.case, unit)
        if unit.series.kind is not Kind.NEAR:
            self._count(outcome, first.expected, unit, result)
        result.new += outcome.found.values()
        result.leads += outcome.leads
        result.stalls += outcome.stalled
        result.reached += len(outcome.judgement.verdicts)

    def catch_up(self, unit: Unit, result: UnitResult) -> None:
        """Settles what was left without a finding: probes, and graphs that had to wait."""
        waiting = iter(lambda: self._backlog.next(unit), None)
        for failure in chain(self.sampler.failed_probes(unit.scope), waiting):
            outcome = self.triage.settle(failure, unit.keys)
            result.new, result.stalls = [*outcome.found.values()], result.stalls + outcome.stalled
            if unit.scope.op == GRAPH:
                result.unshrunk -= 1
                _credit(outcome, result)
                self._count_passes(outcome, result.tally)
            if result.new:
                return

    def _count(self, outcome: Outcome, expected: Expected, unit: Unit, result: UnitResult) -> None:
        judgement = outcome.judgement
        _credit(outcome, result)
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

    def _is_slow(self) -> bool:
        """Of the last case. On an interpreter even modest sizes cost many plain cases."""
        runner = self._runner
        is_dear = runner.is_interpreted and runner.last_seconds > _DEAR * runner.median_seconds
        return not runner.worker.is_fresh and (is_dear or runner.last_seconds > _SLOW_SECONDS)

    def _draw_smaller(self, slow: Case, unit: Unit) -> None:
        least = _QUICK_IF_INTERPRETED if self._runner.is_interpreted else ALWAYS_QUICK
        size = sum(slow.origin.sizes) if slow.origin and unit.series.kind is not Kind.LAYERS else 0
        if size > least:
            self._slow_sizes[unit.scope.op] = max(size / 2, least)

    def _count_passes(self, outcome: Outcome, tally: Tally) -> None:
        assert isinstance(tally, GraphTally)
        scout = self._breeder.scout
        scout.note_blame(outcome.found.values())
        tally.count_passes(scout.counts)
        scout.counts.clear()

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
        self._count_passes(outcome, tally)
        is_sampled = not unit.block or result.reached % _REWRITE_SAMPLE == 0
        if is_sampled and worker.shows_rewrites and judgement.verdict.is_judged:
            seen = rewrites(expected.case.model, worker, self._runner.usual_wait)
            tally.inspected += seen is not None
            tally.rewritten += bool(seen)
            tally.rewrites |= {words: tally.rewrites.get(words, 0) + 1 for words in seen or ()}


def _credit(outcome: Outcome, result: UnitResult) -> None:
    for key in outcome.keys[:1]:
        failures = sum(verdict.is_finding for verdict in outcome.judgement.verdicts)
        result.explained[key] += failures
        result.untested[key] += failures * bool(outcome.untested)


def _one_in(count: int, name: str) -> bool:
    return random.Random(f"{name} of {count}").random() * count < 1


def _sister(case: Case, number: int) -> Case:
    """Two sessions in a row whose constants have the same names and shapes, but other values."""
    assert case.origin
    values = case.origin.values
    sources = [name for name in values if name.endswith(" source")]
    constants = dict.fromkeys(sources[1:] or sources, INITIALIZER)
    return case.origin.changed({**constants, "seed": values["seed"] ^ number})


def _reason(verdict: Verdict, judgement: Judgement) -> str:
    return judgement.message if verdict is judgement.verdict else "in one of two runs"
