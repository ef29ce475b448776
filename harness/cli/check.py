"""`opdiff check`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opdiff.check.arguments import parse_dims
from opdiff.check.run import Check, Request
from opdiff.cli.conclusion import conclude, warn
from opdiff.cli.signals import Interrupted, Signals
from opdiff.core.errors import OpdiffError
from opdiff.findings.gate import gate
from opdiff.reports.check_terminal import CheckTerminal
from opdiff.reports.store import OTHER_SIDE, REPORT_FILE, ReportFolder
from opdiff.settings import load_settings


def run(path: Path, asked: dict[str, Any], options: Any, signals: Signals) -> int:
    """`asked` has the options that only this command takes."""
    settings = load_settings(options)
    plan, dims = settings.plan(partial=asked.pop("partial")), parse_dims(asked.pop("dims"))
    known, seed = None if settings.no_known else settings.known, settings.seed or 0
    check = Check(Request(path, settings.backend_spec, plan, known, dims=dims, seed=seed, **asked))
    files = [text.rpartition("=")[2] for text in asked["inputs"]]
    _spare(settings.out, [path, *map(Path, filter(None, [*files, asked["against"]]))])
    terminal = CheckTerminal(check.report)

    @contextlib.contextmanager
    def showing() -> Iterator[None]:
        for note in check.notes:
            warn(note)
        with terminal.showing(check.nodes, lambda: (check.stage, check.share)):
            yield

    with ReportFolder(settings.out) as folder:
        with contextlib.suppress(Interrupted):
            check.run(showing, signals.interruptible)
        folder.write(check.report)
        if check.other:
            with ReportFolder(settings.out / OTHER_SIDE) as beside:
                beside.write(check.other)
    terminal.result(settings.out, check.other)
    return conclude(gate(check.report))


def _spare(out: Path, paths: list[Path]) -> None:
    """A new report sets aside the reproducers of the last one, which may be what is checked."""
    homes = [(out / name).resolve() for name in ("findings", "variants", OTHER_SIDE)]
    for path in paths if (out / REPORT_FILE).exists() else ():
        if any(path.resolve().is_relative_to(home) for home in homes):
            advice = "choose another --out"
            raise OpdiffError(f"{path} is in the report that would be set aside; {advice}")
