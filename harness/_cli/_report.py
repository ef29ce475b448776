"""`opdiff report`."""

import sys
from pathlib import Path

from opdiff._cli._conclusion import conclude
from opdiff.core._errors import OpdiffError
from opdiff.reports._store import REPORT_FILE, ReportFolder, read_report, report_file
from opdiff.reports._terminal import Terminal
from opdiff.search._merge import merge, missing_shards


def run(folders: list[Path], out: Path) -> int:
    files = {file.resolve(): file for folder in folders for file in _reports_in(folder, out)}
    reports = {file.parent: read_report(file) for file in files.values()}
    merged = merge(reports)
    if len(reports) == 1:  # only rendered again, so it can still be resumed
        (merged,) = (
            report.model_copy(update={"findings": merged.findings}) for report in reports.values()
        )
    ReportFolder(out).write(merged)
    if missing := missing_shards(merged):
        print(f"opdiff: the report lacks shard {', '.join(missing)}", file=sys.stderr)
    return conclude(merged, out, Terminal())


def _reports_in(path: Path, out: Path) -> list[Path]:
    if report_file(path).is_file():
        return [report_file(path)]
    below = sorted(f for f in path.glob(f"*/{REPORT_FILE}") if f.parent.resolve() != out.resolve())
    if not below:
        raise OpdiffError(f"{path}: no {REPORT_FILE} there, or in a folder in it")
    return below
