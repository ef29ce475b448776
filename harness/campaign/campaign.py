"""A campaign: hands out units of work, and gathers what they find into a report."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from itertools import product
from typing import Any

from opdiff.campaign.job import GRACE_SECONDS
from opdiff.campaign.pool import Pool, result_of
from opdiff.campaign.sampling import has_layers
from opdiff.campaign.schedule import Schedule
from opdiff.campaign.unit import Kind, Probes, Series, Unit, UnitResult
from opdiff.core.case import ANY, GRAPH
from opdiff.core.dtypes import dtype_name
from opdiff.core.verdict import Verdict
from opdiff.findings.finding import Key, Variant
from opdiff.findings.grouping import group
from opdiff.findings.merge import add_fault, add_variant
from opdiff.findings.report import GraphTally, Plan, Report, Tally
from opdiff.findings.same_bug import shows_as
from opdiff.strategies.constraints import Constraints
from opdiff.strategies.graph.scope import GraphScope
from opdiff.strategies.layers.families import HEAVY
from opdiff.strategies.scope import Scope, scopes
from opdiff.triage.investigation import TOO_SLOW
from opdiff.triage.known import KnownState

_TICK_SECONDS = 0.2
_LEAST_TURNS, _LONGEST_TURN = 3, 0.5
_LEAST_SECONDS, _MOST_OVERTIME = 0.3, 10
# Units end by themselves before this, unless their machine has gone.
_OVERDUE_SECONDS = GRACE_SECONDS + 1


class Campaign:
    """Carries on from whatever `report` already holds."""

    def __init__(
        self,
        report: Report,
        known: KnownState,
        probed: list[Variant],
        started: float,
        like: Mapping[str, Any],  # by operator: its examples in a model, or the patterns of graphs
    ) -> None:
        self.report = report
        self.interrupted = False
        plan = report.plan
        own = (replace(s, like=like[s.op]) if s.op in like else s for s in scopes_of(plan))
        self._scopes = {scope.op: scope.without(report.left_out) for scope in own}
        self._schedule = Schedule(plan, list(_series(self._scopes.values())), report.progress)
        self._origin = started - report.seconds
        self._variants: dict[Key, Variant] = {}
        earlier = [variant for finding in report.findings for variant in finding.variants]
        for variant in (*earlier, *probed, *known.live):
            self._variants.setdefault(variant.key, variant)
        report.fixed = known.fixed
        if not report.totals.cases:
            report.count_filters(dict.fromkeys(_named_filters(plan), 0))
        self._probes: dict[str, Probes] = {op: {} for op in self._scopes}
        for op, scope in self._scopes.items():
            if isinstance(scope, Scope):
                report.operators.setdefault(op, _untried(scope))
            else:
                report.graphs = report.graphs or GraphTally()

    def snapshot(self) -> Report:
        """The report as it stands, with its findings grouped."""
        self.report.findings = group(self._variants.values(), self.report.fixed)
        return self.report

    def run(self, pool: Pool) -> Iterator[list[Variant]]:
        """Yields a few times a second, with the variants that are new since the last time."""
        running: dict[Future[UnitResult], Unit] = {}
        cut_short: list[tuple[Unit, UnitResult]] = []
        overtime, found = 0.0, list[Variant]()
        while True:
            self.report.seconds = time.monotonic() - self._origin
            seconds_left = (self.report.plan.seconds or math.inf) - self.report.seconds
            if not (running or cut_short) and self._is_owed_a_case():
                overtime = min(max(_LEAST_SECONDS - seconds_left, 0), _MOST_OVERTIME)
            seconds_left += overtime
            if self.interrupted or -seconds_left > _OVERDUE_SECONDS:
                pool.interrupt()
            elif seconds_left > 0:
                while pool.slots > len(running) and (unit := self._next(seconds_left)):
                    running[pool.submit(unit)] = unit
            if not running:
                break
            yield found  # only now, so that the jobs are at work while it is saved
            wait(running, _TICK_SECONDS, FIRST_COMPLETED)
            done = [future for future in running if future.done()]
            ended = [_ended(running.pop(future), future) for future in done]
            cut_short += [(unit, result) for unit, result in ended if result.is_cut_short]
            whole = ((unit, result) for unit, result in ended if not result.is_cut_short)
            found = [new for unit, result in whole for new in self._absorb(unit, result)]
        # Half shrunk, a failure that another job has found too would pass for a second bug.
        for unit, result in cut_short:
            found += [] if self._repeats_news(unit, result) else self._absorb(unit, result)
        self.report.finished = not self.interrupted
        if found:
            yield found

    def _is_owed_a_case(self) -> bool:
        """However short the budget, a run goes on a little for one of each named operator."""
        report = self.report
        named = (report.operators[op] for op in report.plan.named if op in self._scopes)
        return not report.faults and not (report.totals.cases and all(t.cases for t in named))

    def _repeats_news(self, unit: Unit, result: UnitResult) -> bool:
        since = set(self._keys_for(unit.scope.op)) - set(unit.keys)
        pairs = product((key for key in since if key.status != "known"), result.new)
        return any(key.op == new.op and shows_as(key.symptom, new.symptom) for key, new in pairs)

    def _keys_for(self, op: str) -> list[Key]:
        """The findings that may explain its failures. A graph's may lie in any of its operators."""
        return [key for key in self._variants if op == GRAPH or key.op in (op, ANY)]

    def _next(self, seconds_left: float) -> Unit | None:
        taken = self._schedule.take()
        if taken is None:
            return None
        op = taken.series.op
        # Short enough that each operator has a few turns, even in a short run.
        share = (self.report.plan.seconds or math.inf) / len(self._scopes) / _LEAST_TURNS
        keys, turn = self._keys_for(op), min(share, _LONGEST_TURN)
        probes, is_counted = dict(self._probes[op]), self.report.plan.examples is not None
        return Unit(self._scopes[op], *taken, keys, seconds_left, turn, probes, is_counted)

    def _absorb(self, unit: Unit, result: UnitResult) -> list[Variant]:
        op = unit.scope.op
        variants = self._variants
        tally = self.report.graphs or self.report.operators[op]
        tally.add(result.tally)
        self.report.stalls += result.stalls
        self.report.unshrunk += result.unshrunk
        self.report.count_filters(result.judged_by_filter)
        if result.unsettled and not self.interrupted:
            self.report.not_done.append(result.unsettled)
        self._probes[op] |= result.probes
        for name, part in result.operators.items():
            self.report.operators.setdefault(name, Tally()).add(part)
        news = [new for new in result.new if new.key not in variants and not new.known]
        for new in result.new:
            new.found_after = round(time.monotonic() - self._origin, 2)
            add_variant(variants, new)
        for key, count in result.explained.items():
            variants[key].cases += count
            variants[key].untested += result.untested[key]
            if key.op == ANY and op != GRAPH:
                variants[key].ops = sorted({*variants[key].ops, op})
        for fault in result.faults:
            add_fault(self.report.faults, fault)
        is_lacking = not (tally.judged or TOO_SLOW in tally.reasons.get(Verdict.UNSUPPORTED, ()))
        self._schedule.record(unit, result, found=bool(news), unjudged=is_lacking)
        return news


def _series(scopes: Iterable[Scope | GraphScope]) -> Iterator[Series]:
    for scope in scopes:
        yield Series(scope.op, scope.op)
        if has_layers(scope):
            yield Series(f"{scope.op} layers", scope.op, Kind.LAYERS, 4 if scope.op in HEAVY else 1)


def _ended(unit: Unit, future: Future[UnitResult]) -> tuple[Unit, UnitResult]:
    return unit, UnitResult(unit.start) if future.cancelled() else result_of(future)


def scopes_of(plan: Plan) -> list[Scope] | list[GraphScope]:
    filters = plan.ops, plan.dtypes, plan.opsets, Constraints.of(plan.without)
    return [GraphScope.of(*filters)] if plan.graphs else scopes(*filters, mistaken=plan.invalid)


def _named_filters(plan: Plan) -> Iterator[str]:
    """Each type and opset, but for one that none of the operators has."""
    found = scopes(plan.ops, plan.dtypes, plan.opsets) if plan.dtypes or plan.opsets else []
    for dtype in plan.dtypes:
        if not all(replace(scope, dtypes=frozenset([dtype])).is_empty for scope in found):
            yield dtype
    for opset in plan.opsets:
        if not all(replace(scope, opsets=frozenset([opset])).is_empty for scope in found):
            yield f"opset {opset}"


def _untried(scope: Scope) -> Tally:
    dtypes = {version: scope.operator.dtypes(version) for version in scope.operator.versions}
    return Tally(grid={v: {dtype_name(dtype): {} for dtype in own} for v, own in dtypes.items()})
