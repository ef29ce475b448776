"""The progress and the result of checking a model."""

import contextlib
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from opdiff.core.errors import one_line
from opdiff.findings.report import Report
from opdiff.reports.check_text import conclusion, coverage_lines, finding_lines, inputs_line
from opdiff.reports.terminal import Terminal
from opdiff.reports.text import counted, failure_text, finding_counts, replay_command

_QUIET_SECONDS = 3


class CheckTerminal:
    """Progress comes from a thread of its own, since one step may take long."""

    def __init__(self, report: Report) -> None:
        assert report.model
        self.report, self._model, self._say = report, report.model, Terminal().say
        self._stage, self._done = "starting", threading.Event()

    @contextlib.contextmanager
    def showing(self, nodes: int) -> Iterator[None]:
        title = f"checking {self._model.path} on {self.report.backend}: {counted(nodes, 'node')}"
        self._say(one_line(title, 2000))
        self._say(inputs_line(self._model))
        thread = threading.Thread(target=self._show_progress, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._done.set()
            thread.join()

    def progress(self, stage: str) -> None:
        self._stage = stage

    def _show_progress(self) -> None:
        started = time.monotonic()
        while not self._done.wait(max(_QUIET_SECONDS, (time.monotonic() - started) / 10)):
            self._say(f"[{time.monotonic() - started:.0f} s] {self._stage}", "dim")

    def result(self, folder: Path) -> None:
        report, say = self.report, self._say
        for finding in reversed(report.findings):  # the worst comes last, where the eye lands
            head = finding.variants[0]
            title, _, rest = failure_text(head, report.backend).partition("\n")
            say()
            say(title, "bold red" if finding.verdict.fails(strict=False) else "bold yellow")
            say(rest + "\n")
            say("\n".join(finding_lines(finding, self._model)))
            say(f"replay: {replay_command(folder / finding.path, head, report.backend)}")
        say()
        say("\n".join(coverage_lines(report)))
        counts = f"{finding_counts(report)} in {report.seconds:.0f} s"
        say(f"{conclusion(report)}; {counts}; report: {folder / 'index.html'}", "bold")
