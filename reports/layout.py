"""Which files a report's folder holds."""

from itertools import count
from pathlib import Path

from pydantic import BaseModel

from opdiff.core.backend_record import BackendRecord
from opdiff.core.files import write_atomically
from opdiff.findings.finding import Finding, Variant
from opdiff.findings.report import REPORT_FORMAT
from opdiff.reports.issue import issue_text

FINDING_FILE = "finding.json"
_RENDERED = ("issue.md", FINDING_FILE)


class StoredFinding(BaseModel):
    """finding.json, which lets a finding's folder stand on its own."""

    format: int = REPORT_FORMAT
    id: str
    backend: BackendRecord
    variant: Variant
    others: list[str] = []  # the folders of the finding's other variants, relative to this one


def finding_files(finding: Finding, variant: Variant, backend: BackendRecord) -> dict[str, bytes]:
    """The files in the folder of one of a finding's variants."""
    others = [f"../../{other.path}" for other in finding.variants if other is not variant]
    stored = StoredFinding(id=finding.id, backend=backend, variant=variant, others=others)
    # Counts change all through a run, and report.json has them.
    record = stored.model_dump_json(indent=1, exclude={"variant": {"cases", "found_after", "path"}})
    return variant.files | {
        "issue.md": issue_text(variant, backend).encode(),
        FINDING_FILE: record.encode() + b"\n",
    }


def save_alone(finding: Finding, backend: BackendRecord, root: Path) -> Path:
    """Writes a finding with no report around it. A folder with other content is left as it is."""
    files = finding_files(finding, finding.variants[0], backend)
    for number in count(1):
        folder = root / (finding.path + f"-{number}" * (number > 1))
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            if all(_holds(folder / name, content) for name, content in files.items()):
                break
        else:
            for name, content in files.items():
                write_atomically(folder / name, content)
            break
    return folder


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content


def is_rendered(name: str) -> bool:
    """Whether a file is made afresh from the report, rather than being part of a reproducer."""
    return name in _RENDERED
