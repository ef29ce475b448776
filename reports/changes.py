"""What `opdiff compare` says of two reports, as lines and as JSON."""

from collections.abc import Iterator

from opdiff.core.errors import one_line
from opdiff.findings.changes import Changes
from opdiff.reports.text import description


def change_data(changes: Changes) -> dict[str, object]:
    findings = {name: [f.id for f in found] for name, found in changes.findings.items()}
    return {**findings, "lost_support": [lost._asdict() for lost in changes.lost_support]}


def change_lines(changes: Changes) -> Iterator[str]:
    for name, findings in changes.findings.items():
        if findings or name != "not_tried":
            yield f"{name.replace('_', ' ')}: {len(findings)}"
        yield from ("  " + one_line(f"{f.id}: {description(f)}") for f in findings)
    yield f"lost support: {len(changes.lost_support)}"
    yield from ("  " + one_line(lost) for lost in changes.lost_support)
