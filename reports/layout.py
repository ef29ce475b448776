"""Which files a report's folder holds."""

from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from opdiff.core.backend_record import BackendRecord
from opdiff.core.files import write_atomically
from opdiff.findings.finding import Finding, Variant, digest
from opdiff.findings.report import REPORT_FORMAT, Report
from opdiff.reports.issue import issue_text
from opdiff.reports.wording import trigger_words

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
    record = stored.model_dump(exclude={"variant": {"cases", "untested", "found_after", "path"}})
    _add_words(record["variant"], variant)
    return variant.files | {
        "issue.md": issue_text(variant, backend).encode(),
        FINDING_FILE: to_json(record, indent=1) + b"\n",
    }


def report_json(report: Report) -> bytes:
    record = report.model_copy(update={"format": REPORT_FORMAT}).model_dump()
    for fields, finding in zip(record["findings"], report.findings, strict=True):
        for own, variant in zip(fields["variants"], finding.variants, strict=True):
            _add_words(own, variant)
        fields["trigger"] = fields["variants"][0]["trigger"]
    return to_json(record, indent=1) + b"\n"


def _add_words(fields: dict[str, Any], variant: Variant) -> None:
    """Scripts and people read the words, and opdiff the typed traits."""
    fields["typed"] = {name: fields.pop(name) for name in ("trigger", "conditions", "traits")}
    fields["trigger"], fields["conditions"] = map(
        trigger_words, (variant.trigger, variant.conditions)
    )


def save_alone(finding: Finding, backend: BackendRecord, root: Path) -> Path:
    """Writes a finding with no report around it. A folder with other content is left as it is."""
    head, *others = finding.variants
    others = [v.model_copy(update={"path": variant_path(v)}) for v in others]
    for other in others:
        alone = finding.model_copy(update={"variants": [other]})
        home = _save(finding_files(alone, other, backend), root / other.path)
        other.path = home.relative_to(root).as_posix()
    whole = finding.model_copy(update={"variants": [head, *others]})
    return _save(finding_files(whole, head, backend), root / finding.path)


def _save(files: dict[str, bytes], wanted: Path) -> Path:
    for number in count(1):
        folder = wanted.with_name(wanted.name + f"-{number}" * (number > 1))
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


def variant_path(variant: Variant) -> str:
    facts = asdict(variant.symptom) | {"status": variant.status, "model": variant.evidence.model}
    name = f"{variant.op.lower()}-{variant.symptom.verdict}-{digest(facts, variant.trigger)[:10]}"
    return f"variants/{name}"


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content


def is_rendered(name: str) -> bool:
    """Whether a file is made afresh from the report, rather than being part of a reproducer."""
    return name in _RENDERED
