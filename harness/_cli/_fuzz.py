"""`opdiff fuzz`."""

import contextlib
import os
import secrets
import signal
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

from opdiff._cli import STARTED
from opdiff._settings import Settings, load_settings
from opdiff.backends._client import Worker
from opdiff.core._errors import OpdiffError
from opdiff.core._report import BackendRecord, Plan, Report
from opdiff.core._verdict import Verdict
from opdiff.reports._store import REPORT_FILE, ReportFolder, read_report
from opdiff.reports._terminal import Terminal
from opdiff.search._campaign import Campaign
from opdiff.search._executors import LocalPool, Pool
from opdiff.search._known import load_known, replay_known
from opdiff.search._trials import Trials
from opdiff.search._units import Setup
from opdiff.strategies._scope import scopes

_DEFAULT_SECONDS = 60
_CHECKPOINT_SECONDS = 2


def run(options: dict[str, Any], resume: bool) -> int:
    settings = load_settings(options)
    plan = _plan(settings)
    known = {} if settings.no_known else load_known(settings.known)
    folder, terminal = ReportFolder(settings.out), Terminal()
    with Worker(settings.backend_spec) as worker:
        report = _new_report(settings, plan, worker.record())
        state = replay_known(known, plan.ops, Trials(worker, settings.timeout))
        campaign = Campaign(report, state, STARTED)
        folder.write(campaign.snapshot())
        pool = LocalPool(Setup(worker.spec, settings.timeout, report.seed), _jobs(settings), worker)
        terminal.begin(report, pool.slots)
        try:
            with _stopping_on_signals(campaign), contextlib.closing(pool), terminal:
                _follow(campaign, pool, folder, terminal)
        finally:
            folder.write(campaign.snapshot())
    terminal.result(report, settings.out)
    for fault in report.faults:
        print(f"opdiff: fault in opdiff itself, on {fault.op}: {fault.error}", file=sys.stderr)
    if report.exit_status == 2 and not report.faults:
        raise OpdiffError(_why_nothing_was_judged(report))
    return report.exit_status


def _plan(settings: Settings) -> Plan:
    found = scopes(settings.op, settings.dtype, settings.opset)
    return Plan(
        ops=sorted(scope.op for scope in found),
        dtypes=sorted(found[0].dtypes),
        opsets=sorted(found[0].opsets),
        examples=settings.examples,
        seconds=settings.time or (None if settings.examples else _DEFAULT_SECONDS),
        shard=settings.shard,
        strict=settings.strict,
    )


def _new_report(settings: Settings, plan: Plan, backend: BackendRecord) -> Report:
    return Report(
        opdiff=metadata.version("opdiff"),
        seed=secrets.randbelow(2**31) if settings.seed is None else settings.seed,
        backend=backend,
        plan=plan,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
    )


def _jobs(settings: Settings) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return settings.jobs or cores or 1


def _follow(campaign: Campaign, pool: Pool, folder: ReportFolder, terminal: Terminal) -> None:
    saved = time.monotonic()
    for tick in campaign.run(pool):
        if tick.found or time.monotonic() - saved > _CHECKPOINT_SECONDS:
            folder.write(campaign.snapshot(), with_pages=bool(tick.found))
            saved = time.monotonic()
        for variant in tick.found:
            terminal.found(variant)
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


def _why_nothing_was_judged(report: Report) -> str:
    reasons = [
        (count, reason)
        for tally in report.operators.values()
        for verdict in (Verdict.UNSUPPORTED, Verdict.UNSPECIFIED)
        for reason, count in tally.reasons.get(verdict, {}).items()
    ]
    return (
        f"no case could be judged on {report.backend}: {max(reasons)[1] if reasons else 'none ran'}"
    )
