"""A run's progress and result: one live line on a terminal, and a few plain ones in a log."""

import time
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from opdiff.core.errors import one_line
from opdiff.findings.report import Report
from opdiff.reports.result import result_lines
from opdiff.reports.text import counted, listed

_LOG_SECONDS = 30  # a log cannot rewrite a line, but a CI job that is silent for long is ended
_MOST_LOG_SECONDS = 300


class Terminal:
    def __init__(self) -> None:
        # Text from a runtime must never be read as markup.
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        live = self._console.is_terminal and self._console.file.isatty()
        self._live = (
            Live(console=self._console, auto_refresh=False, transient=True) if live else None
        )
        self._shown_at = time.monotonic()

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def say(self, text: str = "", style: str = "") -> None:
        self._console.print(Text(text, style))

    def begin(self, report: Report, jobs: int) -> None:
        plan = report.plan
        budget = (
            [f"{plan.examples:,} {'graphs' if plan.graphs else 'cases each'}"]
            if plan.examples
            else []
        )
        budget += [f"{plan.seconds:g} s"] if plan.seconds else []
        ops = listed(plan.ops) if len(plan.ops) <= 5 else f"{len(plan.ops)} operators"
        if plan.graphs:
            ops = f"graphs with {ops}" if plan.ops else "graphs"
        setting = f"seed {report.seed}, {' or '.join(budget)}, {counted(jobs, 'job')}"
        self.say(f"fuzzing {one_line(report.backend)}: {ops}; {setting}")

    def progress(self, report: Report) -> None:
        pause = min(max(_LOG_SECONDS, report.seconds / 2), _MOST_LOG_SECONDS)
        if time.monotonic() - self._shown_at < (0.1 if self._live else pause):
            return
        self._shown_at = time.monotonic()
        new = counted(sum(finding.status != "known" for finding in report.findings), "new finding")
        words = f"[{report.seconds:.0f} s] {report.totals.cases:,} cases, {new}"
        self.show(words, _share_done(report))

    @property
    def is_live(self) -> bool:
        return self._live is not None

    def show(self, words: str, share_done: float) -> None:
        if not self._live:
            self.say(words)
            return
        line = Table.grid(padding=(0, 1))
        line.add_row(ProgressBar(1, share_done, width=20), Text(words, no_wrap=True))
        self._live.update(line, refresh=True)

    def result(self, report: Report, folder: Path) -> None:
        for text, style in result_lines(report, folder):
            self.say(text, style)


def _share_done(report: Report) -> float:
    plan = report.plan
    shares = [report.seconds / plan.seconds] if plan.seconds else []
    if plan.examples:
        shares.append(report.totals.cases * plan.shard[1] / (plan.examples * len(report.tallies)))
    return max(shares, default=0)
