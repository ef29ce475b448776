"""`opdiff fuzz`."""

import contextlib
import math
import os
import secrets
import signal
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

from opdiff._cli._conclusion import conclude
from opdiff._cli._resume import resumed_report, resumed_settings
from opdiff._settings import Settings
from opdiff.backends._client import Worker
from opdiff.backends._supervisor import Supervisor
from opdiff.core._errors import OpdiffError
from opdiff.core._finding import GRAPH, Variant
from opdiff.core._report import BackendRecord, Plan, Report
from opdiff.judge._transformed import start_worker
from opdiff.reports._store import REPORT_FILE, ReportFolder, read_report
from opdiff.reports._terminal import Terminal
from opdiff.search._campaign import Campaign
from opdiff.search._executors import LocalPool, Pool
from opdiff.search._known import in_parts, load_known
from opdiff.search._schedule import block_size
from opdiff.search._units import Setup
from opdiff.strategies._coverage import uncovered_note
from opdiff.strategies._scope import scopes

_DEFAULT_SECONDS = 60
_CHECKPOINT_SECONDS = 2
_SAVING_SHARE, _NEWS_SHARE = 60, 10


def run(
    settings: Settings,
    options: dict[str, Any],
    resume: bool,
    started: float,
    early: Supervisor | None,
) -> int:
    terminal, earlier = Terminal(), None
    if resume and (settings.out / REPORT_FILE).exists():
        earlier = read_report(settings.out)
        settings = resumed_settings(earlier, options)
    elif resume:
        terminal.say(f"nothing to resume in {settings.out}, so this is a new run")
    plan = _plan(settings)
    known = (
        {} if settings.no_known else load_known(settings.known, None if plan.graphs else plan.ops)
    )
    folder = ReportFolder(settings.out)
    with start_worker(settings.backend_spec, early) as worker:
        report = _new_report(settings, plan, worker.record())
        report = resumed_report(earlier, report, settings.out) if earlier else report
        setup = Setup(worker.spec, settings.timeout, report.seed, known if plan.graphs else {})
        pool = _pool(settings, setup, worker)
        try:
            parts = in_parts(known, [GRAPH] if plan.graphs else plan.ops, settings.jobs or _cores())
            campaign = Campaign(report, pool.replay(parts), started)
        except BaseException:
            pool.close()
            raise
        with _stopping_on_signals(campaign), contextlib.closing(pool):
            terminal.begin(report, pool.slots)
            if note := uncovered_note(plan.ops if settings.op else None):
                terminal.say(note, "yellow")
            try:
                with terminal:
                    _follow(campaign, pool, folder, terminal)
            finally:
                folder.write(campaign.snapshot())
    return conclude(report, settings.out, terminal)


def _plan(settings: Settings) -> Plan:
    found = scopes(settings.op, settings.dtype, settings.opset)
    return Plan(
        ops=sorted(scope.op for scope in found if settings.op or not settings.graphs),
        graphs=settings.graphs,
        dtypes=sorted(found[0].dtypes),
        opsets=sorted(found[0].opsets),
        examples=settings.examples,
        seconds=settings.time or (None if settings.examples else _DEFAULT_SECONDS),
        shard=settings.shard,
        block=block_size(settings.examples),
        strict=settings.strict,
        timeout=settings.timeout,
        known=None if settings.no_known else list(map(str, settings.known)),
    )


def _new_report(settings: Settings, plan: Plan, backend: BackendRecord) -> Report:
    return Report(
        opdiff=metadata.version("opdiff"),
        seed=secrets.randbelow(2**31) if settings.seed is None else settings.seed,
        backend=backend,
        plan=plan,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
    )


def _pool(settings: Settings, setup: Setup, worker: Worker) -> Pool:
    if settings.dask:
        try:
            from opdiff.search._dask import DaskPool
        except ImportError as error:
            raise OpdiffError(f"--dask needs opdiff's `dask` extra: {error}") from None
        return DaskPool(settings.dask, setup, worker)
    return LocalPool(setup, settings.jobs or _cores(), worker)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _follow(campaign: Campaign, pool: Pool, folder: ReportFolder, terminal: Terminal) -> None:
    """Saving takes at most a sixtieth of a run, or a tenth while there is news."""
    unsaved: list[Variant] = []
    saved_at, cost = -math.inf, 0.0
    for tick in campaign.run(pool):
        unsaved += tick.found
        began = time.monotonic()
        pause = _NEWS_SHARE * cost if unsaved else max(_CHECKPOINT_SECONDS, _SAVING_SHARE * cost)
        if began - saved_at > pause:
            spent = time.thread_time()
            folder.write(campaign.snapshot())
            # The first save also compiles templates and writes every known finding.
            saved_at, cost = began, (time.thread_time() - spent) * math.isfinite(saved_at)
            for variant in unsaved:
                terminal.found(variant)
            unsaved = []
        terminal.progress(campaign.report)


@contextlib.contextmanager
def _stopping_on_signals(campaign: Campaign) -> Iterator[None]:
    def stop(*_: object) -> None:
        campaign.interrupted = True

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
