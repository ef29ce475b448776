"""`opdiff report`."""

from pathlib import Path

from opdiff.cli.conclusion import conclude
from opdiff.core.errors import OpdiffError
from opdiff.findings.gate import gate
from opdiff.findings.merge import merge
from opdiff.reports.store import REPORT_FILE, ReportFolder, read_report, report_file
from opdiff.reports.terminal import Terminal


def run(folders: list[Path], out: Path) -> int:
    with ReportFolder(out) as folder:
        files = {file.resolve(): file for path in folders for file in _reports_in(path, out)}
        reports = {file.parent: read_report(file) for file in files.values()}
        merged = merge(reports)
        if len(reports) == 1:  # only rendered again, so it can still be resumed
            (alone,) = reports.values()
            merged.plan, merged.progress, merged.shards = alone.plan, alone.progress, alone.shards
            merged.findings = alone.findings  # and its ids still hold
        folder.write(merged)
    Terminal().result(merged, out)
    return conclude(gate(merged))


def _reports_in(path: Path, out: Path) -> list[Path]:
    if report_file(path).is_file():
        return [report_file(path)]
    below = sorted(f for f in path.glob(f"*/{REPORT_FILE}") if f.parent.resolve() != out.resolve())
    if not below:
        raise OpdiffError(f"{path}: no {REPORT_FILE} there, or in a folder in it")
    return below
