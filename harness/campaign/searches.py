"""How a campaign draws and counts its cases: those of single operators, and graphs."""

import math
from collections import Counter
from typing import Protocol

from opdiff.campaign.sampling import Sampler
from opdiff.campaign.unit import Unit, UnitResult
from opdiff.core.case import Case
from opdiff.core.verdict import Verdict
from opdiff.findings.finding import GRAPH
from opdiff.findings.report import GraphTally, Tally
from opdiff.judge.judge import Judgement
from opdiff.judge.rewrites import rewrites
from opdiff.judge.runner import Trials
from opdiff.operators.step import data_type
from opdiff.shrink.shrinker import generated
from opdiff.strategies.graph.scope import GraphScope
from opdiff.strategies.scope import GeneratedCase, Scope
from opdiff.traits.graph import operators_in
from opdiff.triage.base_triage import BaseTriage, Outcome
from opdiff.triage.graph_triage import GraphTriage
from opdiff.triage.known import LiveKnown
from opdiff.triage.triage import ALWAYS_QUICK, TOO_SLOW, Triage

_SLOW_SECONDS = 0.25
# A case's traits cost half as much as all the rest, so one case in this many has them read: in the
# first block, and after it.
_TRAIT_SAMPLES = (10, 50)
# Saving a graph's optimized form costs as much as running it, so after the first block one in
# this many is looked at.
_REWRITE_SAMPLE = 33


class Hunt(Protocol):
    @property
    def triage(self) -> BaseTriage: ...

    def begin(self, unit: Unit) -> None: ...

    def draw(self, unit: Unit, name: str, one_run: bool) -> Case:
        """The case of this name. With `one_run`, it has just one set of inputs."""

    def record(self, first: Judgement, unit: Unit, result: UnitResult) -> Outcome:
        """Settles a first verdict, and counts it."""

    def conclude(self, unit: Unit, result: UnitResult) -> None: ...


def _reason(verdict: Verdict, judgement: Judgement) -> str:
    return judgement.message if verdict is judgement.verdict else "in one of two runs"


class OperatorHunt:
    def __init__(self, trials: Trials, sampler: Sampler) -> None:
        self.triage, self._sampler = Triage(trials), sampler
        self._slow_sizes: dict[str, float] = {}

    def begin(self, unit: Unit) -> None:
        assert isinstance(unit.scope, Scope)
        self._sampler.probes[unit.scope] |= unit.probes

    def draw(self, unit: Unit, name: str, one_run: bool) -> Case:
        """Against the clock, sizes that have proved slow on this backend are drawn seldom."""
        scope = unit.scope
        assert isinstance(scope, Scope)
        case = self._sampler.draw(scope, name, {"second run": None} if one_run else {})
        limit = self._slow_sizes.get(scope.op, math.inf) if self.triage.hurried else math.inf
        if sum(case.sizes) >= limit:
            self._slow_sizes[scope.op] *= 1.02  # one slow moment must not shut them out for good
            return self.draw(unit, name + "'", one_run)
        return case

    def record(self, first: Judgement, unit: Unit, result: UnitResult) -> Outcome:
        case, outcome = generated(first), self.triage.settle(first, unit.keys)
        judgement, version, dtype = (
            outcome.judgement,
            case.choices["version"],
            case.choices["dtype"],
        )
        self._note_speed(case, judgement)
        for verdict in judgement.verdicts:
            result.tally.count(verdict, version.value, dtype.value, _reason(verdict, judgement))
        if result.reached % _TRAIT_SAMPLES[bool(unit.block)] == 0 and judgement.verdict.is_judged:
            result.traits |= judgement.question.traits
        return outcome

    def _note_speed(self, case: GeneratedCase, judgement: Judgement) -> None:
        took_long = self.triage.trials.last_seconds > _SLOW_SECONDS
        slow = judgement.verdict is Verdict.AGREE and took_long
        if (slow or judgement.message == TOO_SLOW) and sum(case.sizes) > ALWAYS_QUICK:
            self._slow_sizes[case.scope.op] = max(sum(case.sizes) / 2, ALWAYS_QUICK)

    def conclude(self, unit: Unit, result: UnitResult) -> None:
        assert isinstance(unit.scope, Scope)
        result.tally.no_kernel = self._sampler.without_kernel(unit.scope)
        result.probes = dict(self._sampler.probes[unit.scope])


class GraphHunt:
    def __init__(self, trials: Trials, sampler: Sampler, known: LiveKnown) -> None:
        self.triage, self._sampler = GraphTriage(trials, known), sampler
        self._tally, self._rewrites = GraphTally(), Counter[str]()

    def begin(self, unit: Unit) -> None:
        self._tally, self._rewrites = GraphTally(), Counter()

    def draw(self, unit: Unit, name: str, one_run: bool) -> Case:
        assert isinstance(unit.scope, GraphScope)
        series, _, place = name.rpartition("/")
        return self._sampler.draw_graph(unit.scope, series, int(place), one_run)

    def record(self, first: Judgement, unit: Unit, result: UnitResult) -> Outcome:
        outcome, trials = self.triage.settle(first, unit.keys), self.triage.trials
        judgement, steps = outcome.judgement, first.question.evaluations[0].steps
        culprits = {
            op
            for key in outcome.keys
            for op in ([key.op] if key.op != GRAPH else operators_in(" -> ".join(key.trigger)))
        }
        for verdict in judgement.verdicts:
            reason = _reason(verdict, judgement)
            self._tally.count(verdict, 0, "", reason)
            self._tally.nodes += len(first.question.case.model.graph.node)
            for op, step in {step.node.op_type: step for step in steps}.items():
                if op in culprits or not verdict.is_finding:
                    tally = result.operators.get(op) or result.operators.setdefault(op, Tally())
                    tally.count(verdict, step.schema.version, data_type(step), reason)
        is_sampled = not unit.block or result.reached % _REWRITE_SAMPLE == 0
        if is_sampled and trials.worker.shows_rewrites and judgement.verdict.is_judged:
            seen = rewrites(first.question.case.model, trials.worker, trials.usual_wait)
            self._tally.inspected += seen is not None
            self._tally.rewritten += bool(seen)
            self._rewrites.update(seen)
        return outcome

    def conclude(self, unit: Unit, result: UnitResult) -> None:
        self._tally.rewrites = dict(self._rewrites)
        result.tally = self._tally
