"""The progress and the result of checking a model."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from opdiff.core.errors import one_line
from opdiff.findings.report import Report
from opdiff.reports.check_text import conclusion, coverage_lines, finding_lines, inputs_line
from opdiff.reports.store import OTHER_SIDE
from opdiff.reports.terminal import Terminal
from opdiff.reports.text import counted, failure_text, finding_counts, replay_in

_QUIET_SECONDS = 3
Progress = Callable[[], tuple[str, float]]  # the stage, and the share that is done


class CheckTerminal:
    """Progress comes from a thread of its own, since one step may take long."""

    def __init__(self, report: Report) -> None:
        assert report.model
        self._report, self._model, self._terminal = report, report.model, Terminal()
        self._say, self._done = self._terminal.say, threading.Event()

    @contextlib.contextmanager
    def showing(self, nodes: int, progress: Progress) -> Iterator[None]:
        title = f"checking {self._model.path} on {self._report.backend}: {counted(nodes, 'node')}"
        self._say(one_line(title, 2000))
        self._say(inputs_line(self._model))
        thread = threading.Thread(target=self._show_progress, args=[progress], daemon=True)
        with self._terminal:
            thread.start()
            try:
                yield
            finally:
                self._done.set()
                thread.join()

    def _show_progress(self, progress: Progress) -> None:
        started, is_live = time.monotonic(), self._terminal.is_live
        while not self._done.wait(
            0.2 if is_live else max(_QUIET_SECONDS, (time.monotonic() - started) / 10)
        ):
            stage, share = progress()
            self._terminal.show(f"[{time.monotonic() - started:.0f} s] {stage}", share)

    def result(self, folder: Path, other: Report | None) -> None:
        report, say = self._report, self._say
        if other:
            self._findings(other, folder / OTHER_SIDE)
        self._findings(report, folder)
        say()
        say("\n".join(coverage_lines(report)))
        counts = f"{finding_counts(report)} in {report.seconds:.0f} s"
        say(f"{conclusion(report)}; {counts}; report: {folder / 'index.html'}", "bold")

    def _findings(self, report: Report, folder: Path) -> None:
        assert report.model
        say = self._say
        for finding in reversed(report.findings):  # the worst comes last, where the eye lands
            head = finding.variants[0]
            title, _, rest = failure_text(head, report.backend).partition("\n")
            say()
            say(title, "bold red" if finding.verdict.fails(strict=False) else "bold yellow")
            say(rest + "\n")
            say("\n".join(finding_lines(finding, report.model)))
            say(f"replay: {replay_in(report, folder, finding)}")
