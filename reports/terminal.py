"""A run's progress and result: live on a terminal, and plain lines in a log."""

import time
from pathlib import Path
from typing import Self

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from opdiff.core.errors import one_line
from opdiff.core.verdict import Verdict
from opdiff.findings.finding import Variant
from opdiff.findings.gate import gate
from opdiff.findings.report import Report, Totals
from opdiff.reports.text import (
    caveat_lines,
    failure_text,
    finding_counts,
    fixed_line,
    graph_counts,
    needs,
    replay_command,
    rewrite_share,
    summary_line,
    verdict_counts,
    verdict_words,
)

_LOG_SECONDS = 10
_LIVE_ROWS = 12
_MOST_ROWS = 25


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
        ops = ", ".join(plan.ops) if len(plan.ops) <= 5 else f"{len(plan.ops)} operators"
        if plan.graphs:
            ops = f"graphs with {ops}" if plan.ops else "graphs"
        self.say(f"fuzzing {one_line(report.backend)}: {ops}")
        self.say(f"seed {report.seed}, {' or '.join(budget)}, {jobs} job{'s' * (jobs != 1)}")

    def found(self, variant: Variant) -> None:
        about = variant.symptom.optimizer or variant.evidence.operator
        what = one_line(f"{about}: {verdict_words(variant)}; needs {needs(variant)}")
        self.say(f"[{variant.found_after:.0f} s] found {what}", "yellow")

    def progress(self, report: Report) -> None:
        waited = time.monotonic() - self._shown_at
        if waited < (0.1 if self._live else max(_LOG_SECONDS, report.seconds / 20)):
            return
        self._shown_at = time.monotonic()
        if self._live:
            self._live.update(_live_view(report), refresh=True)
        else:
            totals = report.totals
            counts = verdict_counts(totals.verdicts)
            self.say(f"[{report.seconds:.0f} s] {totals.cases:,} cases: {counts}")

    def result(self, report: Report, folder: Path) -> None:
        decision = gate(report)
        # The worst comes last, where the eye lands.
        for finding in reversed(
            [f for f in report.findings if f.status != "known" or decision.fails(f)]
        ):
            head = finding.variants[0]
            title, _, rest = failure_text(head, report.backend).partition("\n")
            self.say()
            self.say(title, "bold red" if decision.fails(finding) else "bold yellow")
            self.say(rest + "\n")
            if more := len(finding.variants) - 1:
                self.say(f"and {more} more variant{'s' * (more > 1)} of it", "dim")
            self.say(f"replay: {replay_command(folder / finding.path, head, report.backend)}")
        self.say()
        # Long lists would push the findings off the screen, and the report has them.
        known = [finding for finding in report.findings if finding.status == "known"]
        for finding in known if len(known) <= _MOST_ROWS else ():
            self.say(f"{summary_line(finding)} ({finding.cases:,} cases)", "dim")
        for fixed in report.fixed:
            self.say(fixed_line(fixed), "green")
        for line in (*_count_lines(report), *caveat_lines(report)):
            self.say(line)
        self.say(_last_line(report, folder), "bold")


def _count_lines(report: Report) -> list[str]:
    if graphs := report.graphs:
        return [graph_counts(graphs), rewrite_share(graphs)]
    tallies = report.operators
    if len(tallies) <= _MOST_ROWS:
        return [
            f"{op}: {t.cases:,} cases: {verdict_counts(t.verdicts)}" for op, t in tallies.items()
        ]
    lines = [f"{len(tallies)} operators: {verdict_counts(report.totals.verdicts)}"]
    for words, ops in (
        (
            "no case judged",
            [op for op, tally in tallies.items() if tally.cases and not tally.judged],
        ),
        ("not tried", [op for op, tally in tallies.items() if not tally.cases]),
    ):
        more = f" and {len(ops) - _MOST_ROWS} more" if len(ops) > _MOST_ROWS else ""
        lines += [f"{words}: {', '.join(ops[:_MOST_ROWS])}{more}"] if ops else []
    return lines


def _last_line(report: Report, folder: Path) -> str:
    ended = "" if report.finished else "unfinished; "
    return (
        f"{ended}{finding_counts(report)}; {report.totals.cases:,} cases in "
        f"{report.seconds:.0f} s, seed {report.seed}; report: {folder / 'index.html'}"
    )


def _live_view(report: Report) -> RenderableType:
    plan, totals = report.plan, report.totals
    shares = [report.seconds / plan.seconds] if plan.seconds else []
    if plan.examples:
        shares.append(totals.cases * plan.shard[1] / (plan.examples * len(report.tallies)))
    table = Table("", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("cases", "agree", "differ", "not judged"):
        table.add_column(heading, justify="right")
    rows: dict[str, Totals] = {} if plan.graphs else dict(report.operators)
    if len(rows) > _LIVE_ROWS:  # those that differ most
        order = sorted(
            rows, key=lambda op: rows[op].verdicts.get(Verdict.AGREE, 0) - rows[op].judged
        )
        rows = {op: rows[op] for op in sorted(order[:_LIVE_ROWS])}
    for name, row in (rows | {"all": totals}).items():
        agree = row.verdicts.get(Verdict.AGREE, 0)
        counts = (row.cases, agree, row.judged - agree, row.cases - row.judged)
        table.add_row(name, *(f"{count:,}" for count in counts))
    return Group(
        table,
        ProgressBar(total=1, completed=max(shares), width=56),
        Text(f" {report.seconds:.0f} s"),
    )
