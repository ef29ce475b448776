"""Writes a report's folder, safely at any moment of a run, and reads it back."""

import contextlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Self

from filelock import FileLock, Timeout

from opdiff.core.errors import OpdiffError
from opdiff.core.files import check_format, read_json, validated
from opdiff.core.folder import find_folders
from opdiff.findings.finding import Variant
from opdiff.findings.report import REPORT_FORMAT, Report
from opdiff.reports.layout import (
    FINDING_FILE,
    StoredFinding,
    finding_files,
    is_rendered,
    report_json,
    variant_path,
)
from opdiff.reports.owned import OwnedFiles
from opdiff.reports.pages import PAGES

REPORT_FILE = "report.json"
OTHER_SIDE = "against"  # the folder, within a comparison's report, of the other side's own
_LOCK_FILE = ".opdiff.lock"
_LOCK_SECONDS = 0.3  # the jobs of a run that was just killed may hold the lock for a moment


class ReportFolder:
    """Has one writer at a time, whose first report sets the last one aside."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = FileLock(path / _LOCK_FILE, timeout=_LOCK_SECONDS)
        self._last: Report | None = None
        self._listed: set[str] = set()  # in report.json, as opdiff's
        # By a variant's folder: the variant, what else its files were made from, and the files.
        self._made: dict[str, tuple[Variant, list[str], dict[str, bytes]]] = {}

    def __enter__(self) -> Self:
        self._new_folders = [path for path in (self.path, *self.path.parents) if not path.exists()]
        try:
            self._lock.acquire()
        except Timeout:
            raise OpdiffError(
                f"another run is writing to {self.path}; wait for it, or choose another --out"
            ) from None
        except OSError as error:
            raise OpdiffError(f"cannot write {self.path}: {error.strerror}") from None
        try:
            self._files = OwnedFiles(self.path)
            self._read_last()
            self._refuse_foreign(PAGES)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        (self.path / _LOCK_FILE).unlink(missing_ok=True)
        self._lock.release()
        with contextlib.suppress(OSError):  # a run that wrote nothing leaves nothing
            for folder in self._new_folders:
                folder.rmdir()

    def _read_last(self) -> None:
        if (self.path / REPORT_FILE).exists():
            try:
                self._last = read_record(self.path)
            except OpdiffError as error:
                raise OpdiffError(f"will not overwrite {error}") from None
            self._listed = set(filter(_stays_inside, self._last.files))

    def resume(self) -> Report | None:
        """The last report, which is then carried on in its place."""
        last, self._last = self._last, None
        return last and read_report(self.path)

    def write(self, report: Report) -> None:
        """report.json only ever points at reproducers that are whole."""
        if last := self._last:
            is_worth_keeping = bool(last.totals.judged or last.findings)
            self._files.set_aside([*sorted(self._listed), REPORT_FILE], is_worth_keeping)
            self._last, self._listed = None, set()
        reproducers, copies = self._reproducers(report)
        pages = {name: render(report, self.path).encode() for name, render in PAGES.items()}
        wanted = {*reproducers, *copies, *PAGES}
        if added := wanted - self._listed:
            self._refuse_foreign(added)
            self._claim(added, report)
        self._files.put(reproducers)
        self._put_record(report)
        self._files.put(copies | pages)
        if stale := self._listed - wanted:
            self._files.remove(stale)
            self._listed -= stale
            self._put_record(report)
        self._files.save_digests()

    def _refuse_foreign(self, names: Iterable[str]) -> None:
        for name in sorted(set(names) - self._listed):
            if (self.path / name).exists():
                raise OpdiffError(
                    f"will not overwrite {self.path / name}, which opdiff did not write; "
                    "choose another --out"
                )

    def _claim(self, names: set[str], report: Report) -> None:
        """Lists files before they exist, so that a killed run leaves none unaccounted for."""
        self._listed |= names
        if (self.path / REPORT_FILE).exists():
            self._put_record(read_record(self.path))
        else:
            empty = {"findings": [], "operators": {}, "progress": {}, "finished": False}
            self._put_record(report.model_copy(update=empty))

    def _put_record(self, report: Report) -> None:
        report.files = sorted(self._listed)
        self._files.put({REPORT_FILE: report_json(report)})

    def _reproducers(self, report: Report) -> tuple[dict[str, bytes], dict[str, bytes]]:
        """Each variant's folder, and the copies that put the smallest of several under findings/.

        A smaller variant may come at any time, so only a lone one has findings/ as its home.
        """
        homes: dict[str, bytes] = {}
        copies: dict[str, bytes] = {}
        for finding in report.findings:
            is_lone = len(finding.variants) == 1
            for variant in finding.variants:
                variant.path = finding.path if is_lone else variant_path(variant)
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


def _stays_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts


def _read_json(path: Path) -> object:
    check_format(data := read_json(path), REPORT_FORMAT, path)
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
    """The test folders that a path stands for. Of a report, those of all its variants."""
    if not is_report(path):
        return find_folders(path)
    return list(variants_by_folder(path, read_record(path)))


def variants_by_folder(path: Path, report: Report) -> dict[Path, Variant]:
    return {
        report_file(path).parent / (variant.path if place else finding.path): variant
        for finding in report.findings
        for place, variant in enumerate(finding.variants)
    }


def is_report(path: Path) -> bool:
    return report_file(path).name == REPORT_FILE and report_file(path).is_file()


def read_finding(folder: Path) -> StoredFinding:
    path = folder / FINDING_FILE
    if not path.is_file():
        lack = f"not a finding's folder: it has no {FINDING_FILE}"
        raise OpdiffError(f"{folder}: {lack if folder.exists() else 'no such folder'}")
    return validated(StoredFinding, _read_json(path), path)
