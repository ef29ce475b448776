"""Writes a report's folder, safely at any moment of a run, and reads it back."""

import contextlib
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from opdiff.core._errors import OpdiffError
from opdiff.core._files import check_format, read_text, validated, write_atomically
from opdiff.core._finding import Variant
from opdiff.core._folder import find_folders
from opdiff.core._report import REPORT_FORMAT, Report
from opdiff.reports._layout import FINDING_FILE, StoredFinding, finding_files, is_rendered
from opdiff.reports._pages import PAGES

REPORT_FILE = "report.json"


class ReportFolder:
    """It replaces or deletes only the files that report.json lists as opdiff's."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._written: dict[str, bytes] = {}
        self._owned: set[str] = set()
        # By a variant's folder: the variant, what else its files were made from, and the files.
        self._made: dict[str, tuple[Variant, list[str], dict[str, bytes]]] = {}
        if (path / REPORT_FILE).exists():
            try:
                self._owned = set(filter(_stays_inside, read_record(path).files))
            except OpdiffError as error:
                raise OpdiffError(f"will not overwrite {error}") from None
        self._refuse_foreign(PAGES)

    def write(self, report: Report) -> None:
        """report.json only ever points at reproducers that are whole."""
        reproducers, copies = self._reproducers(report)
        pages = {name: render(report, self.path).encode() for name, render in PAGES.items()}
        wanted = {*reproducers, *copies, *PAGES}
        if added := wanted - self._owned:
            self._refuse_foreign(added)
            self._claim(added, report)
        self._put(reproducers)
        report.files = sorted(self._owned)
        self._put_record(report)
        self._put(copies | pages)
        if stale := self._owned - wanted:
            self._remove(stale)
            report.files = sorted(self._owned)
            self._put_record(report)

    def _refuse_foreign(self, names: Iterable[str]) -> None:
        for name in sorted(set(names) - self._owned):
            if (self.path / name).exists():
                raise OpdiffError(
                    f"will not overwrite {self.path / name}, which opdiff did not write; "
                    "choose another --out"
                )

    def _claim(self, names: set[str], report: Report) -> None:
        """Lists files before they exist, so that a killed run leaves none unaccounted for."""
        self._owned |= names
        if (self.path / REPORT_FILE).exists():
            earlier = read_record(self.path)
        else:
            earlier = report.model_copy(update={"findings": [], "operators": {}, "progress": {}})
        self._put_record(earlier.model_copy(update={"files": sorted(self._owned)}))

    def _put_record(self, report: Report) -> None:
        write_atomically(self.path / REPORT_FILE, report.model_dump_json(indent=1).encode() + b"\n")

    def _put(self, files: dict[str, bytes]) -> None:
        for name, content in files.items():
            if self._written.get(name) != content:
                write_atomically(self.path / name, content)
                self._written[name] = content

    def _remove(self, names: set[str]) -> None:
        root = self.path.resolve()
        for name in names:
            self._written.pop(name, None)
            with contextlib.suppress(OSError):  # a folder stays if the user has put a file in it
                if (root / name).parent.resolve().is_relative_to(root):
                    (root / name).unlink(missing_ok=True)
                    for folder in PurePosixPath(name).parents[:-1]:
                        (root / folder).rmdir()
        self._owned -= names

    def _reproducers(self, report: Report) -> tuple[dict[str, bytes], dict[str, bytes]]:
        """Each variant's folder, and the copies that put the smallest of several under findings/.

        A smaller variant may come at any time, so only a lone one has findings/ as its home.
        """
        homes: dict[str, bytes] = {}
        copies: dict[str, bytes] = {}
        for finding in report.findings:
            is_lone = len(finding.variants) == 1
            for variant in finding.variants:
                variant.path = finding.path if is_lone else _variant_path(variant)
            setting = [finding.id, *(variant.path for variant in finding.variants)]
            for variant in finding.variants:
                made = self._made.get(variant.path)
                if not made or made[0] is not variant or made[1] != setting:
                    made = variant, setting, finding_files(finding, variant, report.backend)
                    self._made[variant.path] = made
                homes |= {f"{variant.path}/{name}": data for name, data in made[2].items()}
                if variant is finding.variants[0] and not is_lone:
                    copies |= {f"{finding.path}/{name}": data for name, data in made[2].items()}
        return homes, copies


def _variant_path(variant: Variant) -> str:
    # Paths stay as they are stored, whichever fields a symptom has gained.
    symptom = repr(variant.symptom).replace(", optimizer=''", "")
    facts = [symptom, variant.trigger, variant.status, variant.evidence.model]
    digest = hashlib.sha256(repr(facts).encode()).hexdigest()[:10]
    return f"variants/{variant.op.lower()}-{variant.symptom.verdict}-{digest}"


def _stays_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts


def _read_json(path: Path) -> object:
    try:
        data = json.loads(read_text(path))
    except ValueError as error:
        raise OpdiffError(f"{path}: not valid JSON: {error}") from None
    check_format(data, REPORT_FORMAT, path)
    return data


def report_file(path: Path) -> Path:
    return path / REPORT_FILE if path.is_dir() else path


def read_record(path: Path) -> Report:
    """report.json alone, given its path or its folder's."""
    return validated(Report, _read_json(report_file(path)), report_file(path))


def read_report(path: Path) -> Report:
    """A report with its reproducers."""
    report, folder = read_record(path), report_file(path).parent
    for variant in (variant for finding in report.findings for variant in finding.variants):
        prefix = variant.path + "/"
        for name in filter(_stays_inside, report.files):
            inner = name.removeprefix(prefix)
            if inner != name and not is_rendered(inner) and (folder / name).is_file():
                variant.files[inner] = (folder / name).read_bytes()
        if "model.onnx" not in variant.files:
            raise OpdiffError(f"{folder / variant.path}: a reproducer of this report is missing")
    return report


def folders_in(path: Path) -> list[Path]:
    """The test folders that a path stands for. Of a report, those of its findings."""
    record = report_file(path)
    if record.name != REPORT_FILE or not record.is_file():
        return find_folders(path)
    return [record.parent / finding.path for finding in read_record(record).findings]


def read_finding(folder: Path) -> StoredFinding:
    path = folder / FINDING_FILE
    if not path.is_file():
        raise OpdiffError(f"{folder}: not a finding's folder: it has no {FINDING_FILE}")
    return validated(StoredFinding, _read_json(path), path)
