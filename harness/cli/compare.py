"""`opdiff compare`."""

import json
import sys
from itertools import pairwise
from pathlib import Path

from opdiff.cli.conclusion import conclude
from opdiff.core.errors import OpdiffError, one_line
from opdiff.findings.changes import Changes, changes_between
from opdiff.findings.gate import gate
from opdiff.reports.scoreboard import write_scoreboard
from opdiff.reports.store import read_record, report_file
from opdiff.reports.text import description


def run(paths: list[Path], strict: bool, as_json: bool, out: Path | None) -> int:
    if len(paths) < 2:
        raise OpdiffError("compare needs two reports or more, the oldest first")
    reports = [(path, read_record(path)) for path in paths]
    steps = []
    for (old_path, old), (new_path, new) in pairwise(reports):
        changes = changes_between(old, new)
        steps.append({"from": str(old_path), "to": str(new_path), **_as_data(changes)})
        if not as_json:
            print(one_line(f"from {old_path} ({old.backend}) to {new_path} ({new.backend})", 2000))
            _print(changes)
    if as_json:
        print(json.dumps({"format": 1, "comparisons": steps}, indent=1))
    if out:
        page = write_scoreboard(
            [(report_file(path).parent, report) for path, report in reports], out
        )
        print(f"scoreboard: {page}", file=sys.stderr if as_json else sys.stdout)
    # The last report is the present, so only it is gated.
    new.plan.strict = strict
    return conclude(gate(new, baseline=old))


def _as_data(changes: Changes) -> dict[str, object]:
    findings = {name: [f.id for f in found] for name, found in changes.findings.items()}
    return {**findings, "lost_support": [lost._asdict() for lost in changes.lost_support]}


def _print(changes: Changes) -> None:
    for name, findings in changes.findings.items():
        if findings or name != "not_tried":
            print(f"{name.replace('_', ' ')}: {len(findings)}")
        for finding in findings:
            print("  " + one_line(f"{finding.id}: {description(finding)}"))
    print(f"lost support: {len(changes.lost_support)}")
    for lost in changes.lost_support:
        print("  " + one_line(lost))
