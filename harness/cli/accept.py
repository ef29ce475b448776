"""`opdiff accept`."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opdiff.cli.conclusion import warn
from opdiff.core.errors import OpdiffError
from opdiff.core.files import read_text, rewrite, write_atomically
from opdiff.findings.accepting import UNREVIEWED, Accepted, extended, known_findings
from opdiff.findings.gate import NOT_DONE, PASSED
from opdiff.findings.known_file import KnownFinding, read_known
from opdiff.findings.report import Report
from opdiff.findings.support import record_support
from opdiff.reports import store
from opdiff.reports.accepted import accepted_lines, support_lines
from opdiff.reports.layout import FINDING_FILE
from opdiff.settings import default_known, load_settings


def run(
    paths: list[Path], why: str | None, link: str, folder: Path | None, options: dict[str, Any]
) -> int:
    if why is not None and not why.strip():
        raise OpdiffError("--why is empty: say why this is a bug, from the specification")
    configured = load_settings(options).known
    folder = folder or next((path for path in configured if not path.is_file()), default_known())
    reports = {path: store.read_record(path) for path in paths if store.is_report(path)}
    findings = [_in_folder(f) for path in paths if path not in reports for f in _folders(path)]
    findings += (finding for pair in reports.items() for finding in _in_report(*pair))
    refused = [text for r in reports.values() for text in (r.model.unexplained if r.model else ())]
    for finding in findings:
        for home in [home for home, variant in finding.variants.items() if variant.seen_once]:
            refused.append(f"{home} was seen once, so nothing could tell it from a new bug")
            del finding.variants[home]
    findings = [finding for finding in findings if finding.variants]

    files = [
        (folder / f"{name}.toml", known)
        for finding in findings
        for name, known in known_findings(finding, why or UNREVIEWED, link)
    ]
    for path, known in files:  # before any is written
        _refuse_another_backend(path, known)
    for path, known in files:
        if path.exists():  # someone may have edited it, so it is added to and not replaced
            rewrite(path, extended(read_text(path), read_known(path), known))
        else:
            write_atomically(path, known.to_toml().encode())
    print(*accepted_lines(findings, [path for path, _ in files]), sep="\n")
    for report in reports.values():
        print(*support_lines(report, record_support(report, folder)), sep="\n")
    if folder.resolve() not in map(Path.resolve, configured or [default_known()]):
        print(f"use it with --known {shlex.quote(str(folder))}, or as `known` in [tool.opdiff]")
    for text in refused:
        warn(f"not accepted: {text}")
    return NOT_DONE if refused else PASSED


def _folders(path: Path) -> list[Path]:
    """A finding's folder, or those in one such as pytest's `.opdiff`."""
    below = [*path.glob(f"findings/*/{FINDING_FILE}")] or [*path.glob(f"*/{FINDING_FILE}")]
    return sorted(file.parent for file in below) or [path.parent if path.is_file() else path]


def _in_folder(path: Path) -> Accepted:
    stored = store.read_finding(path)
    homes = [path, *(path / other for other in stored.others if (path / other).is_dir())]
    return Accepted(stored.id, stored.backend, {h: store.read_finding(h).variant for h in homes})


def _in_report(path: Path, report: Report) -> Iterator[Accepted]:
    """In `check`, only the user's own known findings are accepted already."""
    homes = {id(variant): home for home, variant in store.variants_by_folder(path, report).items()}
    for finding in report.findings:
        variants = (
            v for v in finding.variants if not v.known or (report.model and not v.known.own)
        )
        yield Accepted(finding.id, report.backend, {homes[id(v)]: v for v in variants})


def _refuse_another_backend(path: Path, new: KnownFinding) -> None:
    old = read_known(path) if path.exists() else new
    if (old.backend, old.provider) != (new.backend, new.provider):
        raise OpdiffError(f"{path}: already there for {old.backend}; choose another --known")
