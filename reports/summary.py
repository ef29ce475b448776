"""summary.md, for a CI job's summary page."""

from pathlib import Path

from opdiff.core.verdict import Verdict
from opdiff.findings.finding import Finding
from opdiff.findings.gate import PASSED, gate
from opdiff.findings.report import GraphTally, ModelCheck, Report
from opdiff.reports.check_text import conclusion, coverage_lines, finding_lines, inputs_line
from opdiff.reports.figures import rewrite_groups
from opdiff.reports.markdown import block, code
from opdiff.reports.result import HEADINGS
from opdiff.reports.text import (
    caveat_lines,
    description,
    failure_text,
    finding_counts,
    graph_counts,
    idle_passes,
    replay_in,
    rewrite_share,
)

_IN_FULL = 10  # GitHub cuts a summary off at 1 MiB


def summary_markdown(report: Report, folder: Path) -> str:
    totals, decision = report.totals, gate(report)
    parts = [
        f"# opdiff: {finding_counts(report)}",
        f"{code(str(report.backend))}: {totals.cases:,} cases in {report.seconds:.0f} s, "
        f"{totals.judged:,} of them judged, seed {report.seed}. "
        + ("**Passed.**" if decision.status == PASSED else "**Failed.**"),
    ]
    remarks = [
        *(reason.text for reason in decision.others),
        *report.backend.notes,
        *caveat_lines(report),
    ]
    parts += ["\n".join(f"- {code(text)}" for text in remarks)] if remarks else []
    parts += _checked(report, report.model) if report.model else []
    if failing := decision.failing:
        for impact, heading in HEADINGS.items():
            parts += _listed(heading, [finding for finding in failing if finding.impact == impact])
        parts.append("## The first in full")
        for finding in failing[:_IN_FULL]:
            head = finding.variants[0]
            replay = replay_in(report, folder, finding)
            text = f"{failure_text(head, report.backend)}\n\nreplay: {replay}"
            parts += [f"### {code(finding.id)}", block(text)]
    if report.fixed:
        lines = (f"- {code(f'{fixed.op}: {fixed.name}')}" for fixed in report.fixed)
        parts += ["## Fixed", "\n".join(lines)]
    rest = [finding for finding in report.findings if not decision.fails(finding)]
    parts += _listed("New, but not failing", [f for f in rest if f.status != "known"])
    known = [finding for finding in rest if finding.status == "known"]
    parts += _listed("Known", sorted(known, key=lambda finding: finding.is_only_replayed))
    parts += _rewrites(report.graphs) if report.graphs else []
    parts += ["## How hard we looked", _table(report)]
    return "\n\n".join(parts) + "\n"


def _listed(title: str, findings: list[Finding]) -> list[str]:
    lines = [f"- {code(description(finding))} ({finding.cases:,} cases)" for finding in findings]
    return [f"## {title}", "\n".join(lines)] if lines else []


def _checked(report: Report, model: ModelCheck) -> list[str]:
    lines = [inputs_line(model), *coverage_lines(report)]
    for finding in report.findings:
        lines += ["", finding.id, *finding_lines(finding, model)]
    return [f"## {code(model.path)}: {conclusion(report)}", block("\n".join(lines))]


def _rewrites(graphs: GraphTally) -> list[str]:
    parts = ["## Graphs and rewrites", f"{graph_counts(graphs)}. {rewrite_share(graphs)}"]
    parts += [block(idle_passes(graphs))] * bool(graphs.passes)
    for title, rows in rewrite_groups(graphs).items():
        parts.append(f"{title}: " + ", ".join(f"{code(name)} {seen:,}" for name, seen in rows))
    return parts


def _table(report: Report) -> str:
    rows = [
        "| Operator | Cases | Agree | Differ | Unsupported | Unspecified |",
        "|---" + "|--:" * 5 + "|",
    ]
    for op, tally in sorted(report.operators.items()):
        agree, unsupported, unspecified = (
            tally.verdicts.get(v, 0)
            for v in (Verdict.AGREE, Verdict.UNSUPPORTED, Verdict.UNSPECIFIED)
        )
        counts = (tally.cases, agree, tally.judged - agree, unsupported, unspecified)
        name = code(op).replace("|", "\\|")
        rows.append(f"| {name} | " + " | ".join(f"{count:,}" for count in counts) + " |")
    return "\n".join(rows)
