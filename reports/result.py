"""The end of a run, on one screen: what matters most comes first, and the report has the rest."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from opdiff.core.errors import one_line
from opdiff.core.verdict import Verdict
from opdiff.findings.finding import Finding
from opdiff.findings.gate import PASSED, Decision, gate
from opdiff.findings.report import Report
from opdiff.reports import text
from opdiff.reports.text import counted, listed

Line = tuple[str, str]  # with its style
HEADINGS = {
    "ordinary": "A deployed model could meet these",
    "edge": "At the edges: empty tensors, infinities, rare types, odd attributes",
}
_MISTAKES = "Mistakes that got no error"
_MOST_ROWS, _FEW_ROWS, _MOST_PASSES = 24, 6, 10
_MOST_LINES = 50
_MOST_NAMES, _MOST_NEEDS = 30, 50  # characters


def result_lines(report: Report, folder: Path) -> list[Line]:
    decision = gate(report)
    lines = [(line, "") for line in _count_lines(report)]
    lines += _tables(report, decision)
    lines += _remarks(report)
    ending = list(_ending(report, decision, folder))
    # Where there is room, the first findings are shown in full.
    full: list[Line] = []
    for finding in decision.failing or [f for f in report.findings if f.status != "known"]:
        more = list(_in_full(finding, report, folder))
        if len(lines) + len(full) + len(more) + len(ending) > _MOST_LINES:
            break
        full += more
    return [*full, ("", ""), *lines, *ending]


def _count_lines(report: Report) -> Iterator[str]:
    if graphs := report.graphs:
        yield from (text.graph_counts(graphs), text.rewrite_share(graphs))
        yield from filter(None, [one_line(text.idle_passes(graphs, _MOST_PASSES), 600)])
        return
    tallies = report.operators
    if len(tallies) <= _FEW_ROWS:
        for op, tally in tallies.items():
            reasons = Counter(tally.reasons.get(Verdict.UNSUPPORTED)).most_common(1)
            mostly = "".join(f" (mostly: {one_line(reason, 50)})" for reason, _ in reasons)
            yield f"{op}: {tally.cases:,} cases: {text.verdict_counts(tally.verdicts)}{mostly}"
        return
    yield f"{len(tallies)} operators: {text.verdict_counts(report.totals.verdicts)}"
    unjudged = [op for op, tally in tallies.items() if tally.cases and not tally.judged]
    untried = [op for op, tally in tallies.items() if not tally.cases]
    for words, ops in (("no case judged", unjudged), ("not tried", untried)):
        yield from [f"{words}: {listed(ops)}"] if ops else []


def _tables(report: Report, decision: Decision) -> Iterator[Line]:
    ordinary, edge = ([f for f in decision.failing if f.impact == impact] for impact in HEADINGS)
    mild = [f for f in report.findings if f.status != "known" and not decision.fails(f)]
    known = [f for f in report.findings if f.status == "known" and not decision.fails(f)]
    room = _MOST_ROWS
    for heading, findings, most, style in (
        (HEADINGS["ordinary"], ordinary, _MOST_ROWS - min(len(edge), _FEW_ROWS), "red"),
        (_MISTAKES if report.plan.invalid else HEADINGS["edge"], edge, _MOST_ROWS, "red"),
        ("Not failing without --strict", mild, _FEW_ROWS, "yellow"),
        ("Known", known, _FEW_ROWS * (len(known) <= _FEW_ROWS), "dim"),
    ):
        shown = findings[: min(most, room)]
        room -= len(shown)
        if shown:
            crashes = sum(finding.verdict is Verdict.CRASH for finding in findings)
            yield from [
                ("", ""),
                (
                    f"{heading} ({len(findings)}{f'; {crashes} crash' * bool(crashes)})",
                    f"bold {style}",
                ),
            ]
            yield from ((row, "") for row in _rows(shown))
            yield from (
                [(f"  ... {more} more", "dim")] if (more := len(findings) - len(shown)) else []
            )


def _rows(findings: Sequence[Finding]) -> Iterator[str]:
    def cells(finding: Finding) -> list[str]:
        head = finding.variants[0]
        last = listed(finding.known, 2) or finding.id
        return [
            text.verdict_words(head),
            _subjects(finding),
            one_line(text.needs(head), _MOST_NEEDS),
            last,
        ]

    rows = [list(map(one_line, cells(finding))) for finding in findings]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _subjects(finding: Finding) -> str:
    several = listed(names := text.subjects(finding), 3)
    return several if len(several) <= _MOST_NAMES else listed(names, 2)


def _remarks(report: Report) -> Iterator[Line]:
    yield "", ""
    for words, lines, style in (
        ("lost support", text.lost_lines(report.lost_support), "bold red"),
        ("fixed", [f"{f.op}: {f.name} no longer reproduces" for f in report.fixed], "green"),
    ):
        yield from ((one_line(f"{words}: {line}"), style) for line in lines[:_FEW_ROWS])
        if (more := len(lines) - _FEW_ROWS) > 0:
            yield f"{words}: {more} more", style
    yield from ((line, "") for line in text.caveat_lines(report))


def _in_full(finding: Finding, report: Report, folder: Path) -> Iterator[Line]:
    head = finding.variants[0]
    title, *rest = text.failure_text(head, report.backend).split("\n")
    yield from [("", ""), (title, "bold"), *((line, "") for line in rest), ("", "")]
    if more := len(finding.variants) - 1:
        yield f"and {counted(more, 'more variant')} of it", "dim"
    yield f"replay: {text.replay_in(report, folder, finding)}", ""


def _ending(report: Report, decision: Decision, folder: Path) -> Iterator[Line]:
    if failing := decision.failing:
        first = failing[0]
        replay = text.replay_in(report, folder, first)
        yield f"one in full: {replay} --verbose", ""
    if failing or report.lost_support:
        options = pairwise(report.backend.arguments)
        plugins = next((pair for pair in options if pair[0] == "--plugin"), ())
        accept = ["opdiff", "accept", text.as_argument(folder), *plugins]
        yield f"accept all: {shlex.join(accept)}", ""
    outcome = (
        "passed" if decision.status == PASSED else "failed" if report.finished else "unfinished"
    )
    cases = f"{report.totals.cases:,} cases in {report.seconds:.0f} s, seed {report.seed}"
    yield (
        f"{outcome}: {text.finding_counts(report)}; {cases}; report: {folder / 'index.html'}",
        "bold",
    )
