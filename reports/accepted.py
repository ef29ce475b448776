"""What `opdiff accept` says it has silenced."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from opdiff.core.case import ANY
from opdiff.core.errors import one_line
from opdiff.findings.accepting import Accepted
from opdiff.findings.report import Report
from opdiff.findings.support import SUPPORT_FILE, Support
from opdiff.reports.text import counted, listed, lost_lines, needs, subject, verdict_words


def accepted_lines(findings: Sequence[Accepted], files: Sequence[Path]) -> Iterator[str]:
    if not findings:
        yield "no findings to accept"
        return
    yield f"accepted {counted(len(findings), 'finding')}. These no longer fail, unless they change:"
    for finding in findings:
        yield "  " + one_line(finding.id)
        causes: dict[str, dict[str, None]] = {}
        for variant in finding.variants.values():
            when = needs(variant) if variant.trigger or variant.status == "flaky" else "any case"
            whose = "any operator" if variant.op == ANY else subject(variant)
            causes.setdefault(f"{verdict_words(variant)} with {when}", {})[whose] = None
        yield from ("    " + one_line(f"{listed(ops)}: {cause}") for cause, ops in causes.items())
    yield one_line(
        f"wrote {files[0]}"
        if len(files) == 1
        else f"wrote {len(files)} files to {files[0].parent}",
        2000,
    )


def support_lines(report: Report, support: Support) -> Iterator[str]:
    yield from (f"gave up: {line}" for line in lost_lines(report.lost_support))
    cells = sum(len(support.cells(op)) for op in support.operators)
    operators, features = (
        counted(len(support.operators), "operator"),
        counted(len(support.features), "feature"),
    )
    if cells or support.features:
        yield (
            f"recorded as supported in {SUPPORT_FILE}: {operators} "
            f"in {cells:,} pairs of version and type, "
            f"and {features}. Losing one now fails"
        )
    else:
        yield "this report shows nothing of what is supported"
