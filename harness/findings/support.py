"""supported.json: what a backend was accepted as supporting, and must go on supporting."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from opdiff.core.backend_record import BackendRecord
from opdiff.core.files import check_format, read_json, validated, write_atomically
from opdiff.core.verdict import Verdict
from opdiff.findings.known_file import KNOWN_FORMAT, Releases, from_release, is_among
from opdiff.findings.report import Lost, Report

SUPPORT_FILE = "supported.json"
Cell = tuple[int, str]  # a version and a dtype
_NO_RESULT = (Verdict.CRASH, Verdict.HANG, Verdict.REJECTED)


class Support(BaseModel):
    model_config = ConfigDict(extra="forbid")

    releases: Releases = []
    features: list[str] = []
    operators: dict[str, dict[int, str]] = {}  # by version, its dtypes with spaces between them

    def cells(self, op: str) -> set[Cell]:
        rows = self.operators.get(op, {}).items()
        return {(version, dtype) for version, dtypes in rows for dtype in dtypes.split()}

    def set_cells(self, op: str, cells: Iterable[Cell]) -> None:
        self.operators[op] = {lost.version: " ".join(lost.dtypes) for lost in by_version(op, cells)}
        self.operators = {op: rows for op, rows in sorted(self.operators.items()) if rows}

    def add(self, other: "Support") -> None:
        self.features = sorted({*self.features, *other.features})
        for op in other.operators:
            self.set_cells(op, self.cells(op) | other.cells(op))


class _SupportFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: int = KNOWN_FORMAT
    backends: dict[str, Support] = {}


def by_version(op: str, cells: Iterable[Cell]) -> Iterator[Lost]:
    ordered = sorted(cells)
    for version in dict.fromkeys(version for version, _ in ordered):
        yield Lost(op, version, tuple(dtype for own, dtype in ordered if own == version))


def load_support(folders: Iterable[Path], backend: BackendRecord) -> Support:
    """All that these folders of known findings hold for this backend."""
    support = Support()
    for folder in folders:
        own = _read(folder / SUPPORT_FILE).backends.get(_name(backend))
        if own and is_among(backend.version, own.releases):
            support.add(own)
    return support


def record_support(report: Report, folder: Path) -> Support:
    """Adds what a run has shown to work, and gives up what it has lost."""
    stored = _read(folder / SUPPORT_FILE)
    support = stored.backends.setdefault(_name(report.backend), Support())
    support.releases = from_release(report.backend.version)
    gone = {*report.left_out, *(lost.op for lost in report.lost_support if not lost.version)}
    support.features = sorted({*support.features, *report.features} - gone)
    # Only `fuzz` of valid single operators says which version and dtype it could not run.
    is_telling = not (report.graphs or report.model or report.plan.invalid)
    for op, tally in report.operators.items() if is_telling else ():
        rows = tally.grid.items()
        found = {(v, dtype) for v, row in rows for dtype, cell in row.items() if _ran(cell) > 0.5}
        lost = {(x.version, d) for x in report.lost_support if x.op == op for d in x.dtypes}
        support.set_cells(op, (support.cells(op) | found).difference(lost, tally.no_kernel))
    if support.features or support.operators or (folder / SUPPORT_FILE).exists():
        text = json.dumps(stored.model_dump(), indent=1)
        write_atomically(folder / SUPPORT_FILE, text.encode() + b"\n")
    return support


def _ran(verdicts: Mapping[Verdict, int]) -> float:
    """The share of cases that gave a result, right or wrong. One that seldom does may be missed."""
    ran = sum(
        n for verdict, n in verdicts.items() if verdict.is_judged and verdict not in _NO_RESULT
    )
    return ran / (sum(verdicts.values()) or 1)


def _name(backend: BackendRecord) -> str:
    return f"{backend.name} {backend.provider}".strip()


def _read(path: Path) -> _SupportFile:
    if not path.is_file():
        return _SupportFile()
    check_format(data := read_json(path), KNOWN_FORMAT, path)
    return validated(_SupportFile, data, path)
