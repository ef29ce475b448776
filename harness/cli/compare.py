"""`opdiff compare`."""

import json
import sys
from itertools import pairwise
from pathlib import Path

from opdiff.cli.conclusion import conclude
from opdiff.core.errors import OpdiffError, one_line
from opdiff.findings.changes import changes_between
from opdiff.findings.gate import gate
from opdiff.reports.changes import change_data, change_lines
from opdiff.reports.scoreboard import write_scoreboard
from opdiff.reports.store import read_record, report_file


def run(paths: list[Path], strict: bool, as_json: bool, out: Path | None) -> int:
    if len(paths) < 2:
        raise OpdiffError("compare needs two reports or more, the oldest first")
    reports = [(path, read_record(path)) for path in paths]
    steps = []
    for (old_path, old), (new_path, new) in pairwise(reports):
        changes = changes_between(old, new)
        steps.append({"from": str(old_path), "to": str(new_path), **change_data(changes)})
        if not as_json:
            print(one_line(f"from {old_path} ({old.backend}) to {new_path} ({new.backend})", 2000))
            print(*change_lines(changes), sep="\n")
    if as_json:
        print(json.dumps({"format": 1, "comparisons": steps}, indent=1))
    if out:
        page = write_scoreboard([(report_file(path).parent, own) for path, own in reports], out)
        print(f"scoreboard: {page}", file=sys.stderr if as_json else sys.stdout)
    # The last report is the present, so only it is gated.
    new.plan.strict = strict
    return conclude(gate(new, baseline=old))
