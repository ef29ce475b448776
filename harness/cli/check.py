"""`opdiff check`."""

import contextlib
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from opdiff.check.arguments import model_file, parse_dims
from opdiff.check.cutting import Cutter
from opdiff.check.model import Model
from opdiff.check.run import check, inputs_for
from opdiff.cli.conclusion import conclude
from opdiff.cli.signals import Interrupted, Signals
from opdiff.cli.starting import started_worker, unstarted_record
from opdiff.core.errors import OpdiffError
from opdiff.core.folder import data_sets_in
from opdiff.core.values import Feeds
from opdiff.findings.gate import WRONG, gate
from opdiff.findings.report import ModelCheck, Report
from opdiff.judge.runner import Runner
from opdiff.reports.check_terminal import CheckTerminal
from opdiff.reports.store import REPORT_FILE, ReportFolder
from opdiff.settings import Settings, load_settings
from opdiff.triage.known import load_known

# A runtime holds the weights, their packed form, and at times a rewritten copy.
_COPIES_OF_THE_WEIGHTS = 4


def run(
    path: Path, given: list[str], dims: list[str], partial: bool, options: Any, signals: Signals
) -> int:
    started, settings = time.monotonic(), load_settings(options)
    lengths, file = parse_dims(dims), model_file(path)
    if not given and not lengths and data_sets_in(path):
        given = [str(path)]
    _spare(settings.out, [file, *(Path(text.rpartition("=")[2]) for text in given)])
    plan = settings.plan(partial=partial)
    report = Report.begin(unstarted_record(settings.backend_spec), plan, settings.seed or 0)
    report.model = ModelCheck(path=str(file), inputs=[], runs=0, made_up=not given)
    terminal = CheckTerminal(report)
    with ReportFolder(settings.out) as folder:
        with contextlib.suppress(Interrupted), TemporaryDirectory(prefix="opdiff-") as scratch:
            with signals.interruptible():
                model = Model(file, Path(scratch))
                runs = inputs_for(model, given, lengths, report.model, report.seed)
            _check(model, runs, settings, terminal, signals)
            report.finished = not report.not_done
        report.seconds = time.monotonic() - started
        folder.write(report)
    terminal.result(settings.out)
    return conclude(gate(report))


def _check(
    model: Model, runs: list[Feeds], settings: Settings, terminal: CheckTerminal, signals: Signals
) -> None:
    report, known = terminal.report, {} if settings.no_known else load_known(settings.known)
    memory = settings.memory + _COPIES_OF_THE_WEIGHTS * model.weights.size
    with started_worker(replace(settings.backend_spec, memory=memory), signals) as worker:
        report.backend = worker.record()
        cutter = Cutter(Runner(worker, settings.timeout + model.weights.largest / 1e7), known)
        with terminal.showing(model.node_count), signals.interruptible():
            try:
                check(model, runs, cutter, report, terminal.progress)
            except OpdiffError as error:
                if gate(report).status != WRONG:
                    raise
                report.not_done.append(str(error))  # what was found until then still counts


def _spare(out: Path, paths: list[Path]) -> None:
    """A new report sets aside the reproducers of the last one, which may be what is checked."""
    homes = [(out / name).resolve() for name in ("findings", "variants")]
    for path in paths if (out / REPORT_FILE).exists() else ():
        if any(path.resolve().is_relative_to(home) for home in homes):
            advice = "choose another --out"
            raise OpdiffError(f"{path} is in the report that would be set aside; {advice}")
