"""`opdiff check`."""

import contextlib
import re
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from opdiff._settings import load_settings
from opdiff.check._cutting import Cutter
from opdiff.check._model import Model
from opdiff.check._run import check, inputs_for, record_for
from opdiff.core._errors import OpdiffError
from opdiff.core._folder import data_sets_in, model_in
from opdiff.core._report import Plan, Report
from opdiff.judge._transformed import start_worker
from opdiff.reports._check_terminal import CheckTerminal
from opdiff.reports._store import REPORT_FILE, ReportFolder
from opdiff.search._known import LiveKnown, load_known
from opdiff.search._trials import Trials

# A runtime holds the weights, their packed form, and at times a rewritten copy.
_COPIES_OF_THE_WEIGHTS = 4


def run(path: Path, given: list[str], dims: list[str], options: dict[str, Any]) -> int:
    started, settings = time.monotonic(), load_settings(options)
    lengths, seed, file = _lengths(dims), settings.seed or 0, _model_file(path)
    if not given and not lengths and data_sets_in(path):
        given = [str(path)]
    _spare(settings.out, [file, *(Path(text.rpartition("=")[2]) for text in given)])
    known = {} if settings.no_known else load_known(settings.known)
    folder = ReportFolder(settings.out)
    with _scratch() as scratch:
        model = Model(file, scratch)
        runs = inputs_for(model, given, lengths, seed)
        memory = settings.memory + _COPIES_OF_THE_WEIGHTS * model.weights.size
        with start_worker(replace(settings.backend_spec, memory=memory)) as worker:
            folders = None if settings.no_known else list(map(str, settings.known))
            report = Report(
                opdiff=metadata.version("opdiff"),
                seed=seed,
                backend=worker.record(),
                plan=Plan(ops=[], strict=settings.strict, timeout=settings.timeout, known=folders),
                started=datetime.now(UTC).isoformat(timespec="seconds"),
                model=record_for(model, runs, made_up=not given),
            )
            trials = Trials(worker, settings.timeout + model.weights.largest / 1e7)
            with CheckTerminal(report, model.node_count) as terminal:
                check(
                    model, runs, Cutter(trials, LiveKnown(known, trials)), report, terminal.progress
                )
    report.seconds, report.finished = time.monotonic() - started, True
    folder.write(report)
    terminal.result(settings.out)
    if report.exit_status == 2:
        raise OpdiffError(f"no node of {file} could be judged on {report.backend}")
    return report.exit_status


def _lengths(dims: list[str]) -> dict[str, int]:
    lengths = {}
    for text in (part for option in dims for part in option.split(",")):
        if not (match := re.fullmatch(r"\s*(.+?)\s*=\s*([0-9]{1,18})\s*", text)):
            raise OpdiffError(f"--dim {text!r} is not a name and a length, such as batch=2")
        lengths[match[1]] = int(match[2])
    return lengths


def _model_file(path: Path) -> Path:
    if not path.exists():
        raise OpdiffError(f"{path}: no such file or folder")
    if not (file := model_in(path) if path.is_dir() else path):
        raise OpdiffError(f"{path}: has no model.onnx; name the model's file")
    return file


def _spare(out: Path, paths: list[Path]) -> None:
    """A new report replaces the reproducers of the last one, which may be what is checked."""
    homes = [(out / name).resolve() for name in ("findings", "variants")]
    for path in paths if (out / REPORT_FILE).exists() else ():
        if any(path.resolve().is_relative_to(home) for home in homes):
            raise OpdiffError(
                f"{path} is in the report that would be replaced; choose another --out"
            )


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    """It holds a copy of the weights, so it goes even if the run is ended."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with tempfile.TemporaryDirectory(prefix="opdiff-") as folder:
            yield Path(folder)
    finally:
        signal.signal(signal.SIGTERM, before)
