"""How a command that has written a report ends."""

import sys
from pathlib import Path

from opdiff.core._errors import OpdiffError
from opdiff.core._report import Report
from opdiff.reports._terminal import Terminal


def conclude(report: Report, folder: Path, terminal: Terminal) -> int:
    terminal.result(report, folder)
    for fault in report.faults:
        print(f"opdiff: fault in opdiff itself, on {fault.op}: {fault.error}", file=sys.stderr)
    if report.exit_status == 2 and not report.faults:
        tallies = report.tallies
        reasons = [item for t in tallies for group in t.reasons.values() for item in group.items()]
        commonest = max(reasons, key=lambda item: item[1])[0] if reasons else "none ran"
        raise OpdiffError(f"no case could be judged on {report.backend}: {commonest}")
    return report.exit_status
