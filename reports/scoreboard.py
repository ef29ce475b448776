"""Several reports side by side: operators against runtimes or releases."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opdiff.core.errors import OpdiffError
from opdiff.core.files import write_atomically
from opdiff.findings.finding import Finding
from opdiff.findings.report import Report, Tally
from opdiff.reports import text
from opdiff.reports.html import environment

_MARK = b'<meta name="generator" content="opdiff compare">'


@dataclass(frozen=True)
class Cell:
    state: str  # a class of the style sheet
    label: str
    title: str
    findings: list[Finding]


@dataclass(frozen=True)
class Column:
    report: Report
    name: str
    link: str  # to its own page, from the scoreboard's folder

    @property
    def figures(self) -> dict[str, str]:
        return _figures(self.report)

    def cell(self, op: str) -> Cell:
        tally = self.report.operators.get(op, Tally())
        findings = [finding for finding in self.report.findings if op in finding.ops]
        counts = text.verdict_counts(tally.verdicts)
        if any(causes := _causes(findings)):
            return Cell("failed", "✗ {} + {}".format(*causes), counts, findings)
        if findings:
            return Cell("inexact", f"≈ {len(findings)}", counts, findings)
        if tally.judged:
            return Cell("agreed", f"{tally.judged:,}", counts, [])
        return Cell(*(("unsupported", "n/a") if tally.cases else ("untried", "?")), counts, [])


def _causes(findings: Sequence[Finding]) -> tuple[int, int]:
    """Of those that fail, the ordinary ones and those at the edges."""
    impacts = [finding.impact for finding in findings if finding.verdict.fails(strict=False)]
    return impacts.count("ordinary"), impacts.count("edge")


def _figures(report: Report) -> dict[str, str]:
    totals, (ordinary, edge) = report.totals, _causes(report.findings)
    supported = sum(bool(tally.judged) for tally in report.operators.values())
    return {
        "operators supported": f"{supported} of {len(report.operators)}",
        "cases judged": f"{totals.judged:,} of {totals.cases:,}",
        "ordinary causes": str(ordinary),
        "edge causes": str(edge),
    }


def summary_table(reports: Sequence[Report]) -> str:
    """In Markdown, which a terminal shows well enough."""
    rows = [["runtime", *_figures(reports[0])], ["---", *["--:"] * len(_figures(reports[0]))]]
    rows += ([str(report.backend), *_figures(report).values()] for report in reports)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def write_scoreboard(reports: Sequence[tuple[Path, Report]], out: Path) -> Path:
    """`out` is the page, or its folder. Only an earlier scoreboard is ever replaced."""
    page = out if out.suffix.lower() == ".html" else out / "index.html"
    if page.exists() and _MARK not in page.read_bytes():
        raise OpdiffError(
            f"will not overwrite {page}, which is no scoreboard; choose another --out"
        )
    columns = [
        Column(
            report,
            str(folder),
            Path(os.path.relpath(folder / "index.html", page.parent)).as_posix(),
        )
        for folder, report in reports
    ]
    ops = {op for _, report in reports for op in report.operators}
    ops.update(op for _, report in reports for finding in report.findings for op in finding.ops)
    rows = {op: [column.cell(op) for column in columns] for op in sorted(ops)}
    template = environment().get_template("scoreboard.html.jinja")
    write_atomically(page, template.render(columns=columns, rows=rows, text=text).encode())
    return page
