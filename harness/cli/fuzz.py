"""`opdiff fuzz`."""

import contextlib
import math
import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from opdiff.backends.client import Worker
from opdiff.backends.supervisor import Supervisor
from opdiff.campaign.campaign import Campaign, scopes_of
from opdiff.campaign.job import Setup
from opdiff.campaign.losses import lost_among, lost_at_a_glance
from opdiff.campaign.pool import LocalPool, Pool
from opdiff.campaign.probing import Probed, Prober
from opdiff.campaign.schedule import block_size
from opdiff.campaign.session import Session
from opdiff.cli.conclusion import conclude
from opdiff.cli.resume import resumed_report, resumed_settings
from opdiff.cli.signals import Interrupted, Signals
from opdiff.cli.starting import started_worker
from opdiff.core.case import ANY, GRAPH
from opdiff.core.errors import OpdiffError
from opdiff.findings.gate import gate
from opdiff.findings.report import Lost, Plan, Report
from opdiff.findings.support import Support, load_support
from opdiff.judge.runner import Runner
from opdiff.operators.registry import parse_operator
from opdiff.reports.store import ReportFolder
from opdiff.reports.terminal import Terminal
from opdiff.reports.text import like_note
from opdiff.settings import Settings
from opdiff.strategies.constraints import Constraints
from opdiff.strategies.coverage import uncovered_note
from opdiff.strategies.features import parse_features
from opdiff.strategies.scope import Scope, scopes
from opdiff.triage.known import in_parts, load_known

if TYPE_CHECKING:
    from opdiff.check.examples import LikeModel

_DEFAULT_SECONDS = 60
_CHECKPOINT_SECONDS = 2
_SAVING_SHARE, _NEWS_SHARE = 60, 10


def run(
    settings: Settings,
    options: dict[str, Any],
    resume: bool,
    started: float,
    early: Supervisor | None,
    signals: Signals,
) -> int:
    terminal = Terminal()
    with ReportFolder(settings.out) as folder, contextlib.ExitStack() as stack:
        if earlier := folder.resume() if resume else None:
            settings = resumed_settings(earlier, options)
        elif resume:
            terminal.say(f"nothing to resume in {settings.out}, so this is a new run")
        if model := _like_model(settings):
            stack.callback(model.cleanup)
        plan, spec = _plan(settings, model), settings.backend_spec
        ops = None if plan.graphs else plan.ops
        known = {} if settings.no_known else load_known(settings.known, ops, invalid=plan.invalid)
        fresh = Report.begin(spec.unstarted_record(), plan, settings.seed)
        report = earlier or fresh
        try:
            worker = stack.enter_context(started_worker(spec, signals, early))
            fresh.backend = worker.record()
            report = resumed_report(earlier, fresh, settings.out) if earlier else fresh
            with signals.interruptible():
                session = Session(worker, settings.timeout, known)
                probed = Prober(session, report.plan).run()
                support = load_support(settings.known * (not settings.no_known), report.backend)
                _note(report, probed, support, session.runner)
                like = _like(model, plan, session.runner) if model else {}
            # These are never called fixed by this run, so they are replayed only when needed.
            later = {
                path: each
                for path, each in known.items()
                if (plan.graphs and each.op != GRAPH) or each.is_inherited_by(report.backend)
            }
            setup = Setup(spec, settings.timeout, report.seed, probed.pace, later)
            pool = stack.enter_context(contextlib.closing(_pool(settings, setup, worker)))
            first = {
                p: each for p, each in known.items() if not each.is_inherited_by(report.backend)
            }
            parts = in_parts(first, [*(ops or [GRAPH]), ANY], settings.jobs or _cores())
            with signals.interruptible():
                state = pool.replay(parts)
                found = [*probed.variants, *session.behind_changes(state.changed)]
                worker.refresh()
                campaign = Campaign(report, state, found, started, like)
        except Interrupted:
            report.finished = False
            folder.write(report)
        else:
            terminal.begin(report, pool.slots)
            if note := uncovered_note(plan.ops if settings.op or model else None):
                terminal.say(note, "yellow")
            if model:
                counts = {op: len(own) for op, own in like.items()}
                cut = {op for pattern in like.get(GRAPH, ()) for op in pattern.ops}
                uncut = [op for op in plan.ops or model.ops if plan.graphs and op not in cut]
                terminal.say(like_note(plan, counts, model.unknown, uncut))
            try:
                with terminal:
                    _follow(campaign, pool, folder, terminal, signals)
                if report.finished:
                    _add_losses(report, support, session.runner)
            except OpdiffError as error:  # what was found until then still counts
                report.not_done.append(str(error))
            finally:
                folder.write(campaign.snapshot())
    terminal.result(report, settings.out)
    return conclude(gate(report))


def _like_model(settings: Settings) -> "LikeModel | None":
    if settings.dim and not settings.like:
        raise OpdiffError("--dim gives a length of the model that --like names")
    if not settings.like:
        return None
    from opdiff.check.examples import LikeModel

    return LikeModel(settings.like, settings.dim)


def _like(model: "LikeModel", plan: Plan, runner: Runner) -> Mapping[str, tuple[Any, ...]]:
    if plan.graphs:
        return {GRAPH: model.patterns(runner.stand_in, plan.ops)}
    return model.examples(runner.stand_in)


def _plan(settings: Settings, model: "LikeModel | None") -> Plan:
    named = sorted(set(map(parse_operator, settings.op)))
    if model and (lacking := [op for op in named if op not in model.ops]):
        raise OpdiffError(f"{settings.like} has no {lacking[0]}; it has {', '.join(model.ops)}")
    if settings.invalid and settings.graphs:
        raise OpdiffError("--invalid draws single nodes, so it does not go with --graphs")
    ops = settings.operators
    if model and not (ops := [op for op in model.ops if op in (ops or model.ops)]):
        raise OpdiffError(f"{settings.like} has no operator of {' or '.join(settings.domain)}")
    filters = settings.dtype, settings.opset, Constraints.of(settings.without)
    found = scopes(ops, *filters, mistaken=settings.invalid)
    return settings.plan(
        ops=sorted(scope.op for scope in found if settings.operators or not settings.graphs),
        domains=settings.domain,
        invalid=settings.invalid,
        named=named,
        like=str(settings.like or ""),
        dims=settings.dim,
        graphs=settings.graphs,
        dtypes=sorted(found[0].dtypes),
        opsets=sorted(found[0].opsets),
        without=sorted(parse_features(settings.without)),
        examples=settings.examples,
        seconds=settings.time or (None if settings.examples else _DEFAULT_SECONDS),
        shard=settings.shard,
        block=block_size(settings.examples),
    )


def _note(report: Report, probed: Probed, support: Support, runner: Runner) -> None:
    report.features, report.left_out = probed.working, probed.broken
    asked = report.plan.timeout * runner.worker.spec.slowdown
    report.raised_timeout = runner.timeout * (runner.timeout > asked)
    report.lost_support = [Lost(name) for name in probed.unsupported if name in support.features]
    for scope in _promised(report, support):
        report.lost_support += lost_at_a_glance(scope, support, runner)


def _add_losses(report: Report, support: Support, runner: Runner) -> None:
    """Those of single cells, which only the run has come across."""
    seen, runner.worker.should_stop = {lost.op for lost in report.lost_support}, lambda: False
    for scope in _promised(report, support):
        cells = () if scope.op in seen else report.operators[scope.op].no_kernel
        report.lost_support += lost_among(cells, scope, support, runner)


def _promised(report: Report, support: Support) -> list[Scope]:
    own = (s for s in scopes_of(report.plan) if isinstance(s, Scope) and s.op in support.operators)
    return [scope.without(report.left_out) for scope in own] if support.operators else []


def _pool(settings: Settings, setup: Setup, worker: Worker) -> Pool:
    if settings.dask:
        try:
            from opdiff.campaign.cluster import DaskPool
        except ImportError as error:
            raise OpdiffError(f"--dask needs opdiff's `dask` extra: {error}") from None
        return DaskPool(settings.dask, setup, worker)
    return LocalPool(setup, settings.jobs or _cores(), worker)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _follow(
    campaign: Campaign, pool: Pool, folder: ReportFolder, terminal: Terminal, signals: Signals
) -> None:
    """Saving takes at most a sixtieth of a run, or a tenth while there is news."""
    has_news = False
    saved_at, cost = -math.inf, 0.0
    for found in campaign.run(pool):
        has_news |= bool(found)
        began = time.monotonic()
        pause = _NEWS_SHARE * cost if has_news else max(_CHECKPOINT_SECONDS, _SAVING_SHARE * cost)
        if began - saved_at > pause:
            spent = time.thread_time()
            folder.write(campaign.snapshot())
            # The first save also compiles templates and writes every known finding.
            saved_at, cost = began, (time.thread_time() - spent) * math.isfinite(saved_at)
            has_news = False
        terminal.progress(campaign.report)
        campaign.interrupted = signals.came
