"""What a release has written still opens, whole. tests/formats holds each one's own files."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from helpers import read_json

from opdiff.findings.finding import digest
from opdiff.findings.known_file import read_known
from opdiff.reports.store import read_record
from opdiff.traits import Trait

FORMATS = Path(__file__).parents[1] / "formats"
FORMAT_1 = FORMATS / "1"
REPORTS = sorted(path.parent for path in FORMATS.glob("*/*/report.json"))


def holds(new, old):
    """Whether all that was stored is still there. A later release may have added keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def contents(folder):
    files = (path for path in folder.rglob("*") if path.suffix in (".onnx", ".pb", ".py"))
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.mark.parametrize("report", REPORTS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_report_is_written_again_with_nothing_lost(opdiff, report):
    assert opdiff("report", report, "--out", "again").status == 1
    before, after = read_json(report), read_json("again")
    assert (after["format"], after["totals"]) == (2, before["totals"])
    for old, new in zip(before["findings"], after["findings"], strict=True):
        for was, now in zip(old["variants"], new["variants"], strict=True):
            assert contents(report / was.pop("path")) == contents(Path("again", now["path"])) != {}
            # The family now stands here, and the full names in `blame`.
            assert was["symptom"].pop("optimizer", "").startswith(now["symptom"]["optimizer"])
    assert holds(after["findings"], before["findings"])
    assert holds(after["operators"], before["operators"])


def test_a_finding_of_format_1_is_replayed_and_accepted(opdiff):
    (folder,) = (FORMAT_1 / "report/findings").glob("*wrong-shape*")
    assert opdiff("replay", folder, "--no-known").status == 1
    assert opdiff("accept", folder, "--why", "It is wrong.").status == 0
    (path,) = Path("opdiff-known").iterdir()
    assert path.read_text() == (FORMATS / "2/known.toml").read_text()
    variants = [variant.model_copy(update={"got": None}) for variant in read_known(path).variants]
    assert read_known(FORMAT_1 / "known.toml").variants == variants


def test_a_known_file_of_format_1_is_added_to(opdiff):
    (folder,) = (FORMAT_1 / "report/findings").glob("*wrong-shape*")
    text = (FORMAT_1 / "known.toml").read_text().replace('"size>1"', '"size>1", "rank>=3"')
    Path("known").mkdir()
    (path := Path("known", f"{folder.name}.toml")).write_text(text)
    assert opdiff("accept", folder, "--why", "It is wrong.", "--known", "known").status == 0
    known = read_known(path)
    assert (known.format, [len(v.trigger) for v in known.variants]) == (2, [5, 5, 4, 4])


@pytest.mark.parametrize("name", ["report", "graphs"])
def test_the_same_run_in_the_two_formats_has_the_same_findings(opdiff, name):
    for reports in ((FORMAT_1, FORMATS / "2"), (FORMATS / "2", FORMAT_1)):
        ran = opdiff("compare", *(folder / name for folder in reports), "--json")
        (changes,) = json.loads(ran.out)["comparisons"]
        assert (ran.status, changes["new"], changes["fixed"]) == (0, [], [])
        assert changes["shared"] == [
            finding.id for finding in read_record(reports[1] / name).findings
        ]


def test_a_finding_that_format_1_lacks_is_new(opdiff):
    shutil.copytree(FORMAT_1 / "report", "old")
    record = read_json("old")
    del record["findings"][0]
    Path("old/report.json").write_text(json.dumps(record))
    ran = opdiff("compare", "old", FORMATS / "2/report")
    assert (ran.status, "new: 1\n  averagepool-wrong-shape" in ran.out) == (1, True)


def test_an_export_of_format_1_is_replayed(opdiff):
    ran = opdiff("replay", FORMAT_1 / "export")
    assert (ran.status, ran.out.count(": agree")) == (0, 2)


def test_a_newer_format_is_refused(opdiff):
    Path("report.json").write_text('{"format": 3}')
    for arguments in ("report . --out x", "compare . .", "fuzz --resume --out ."):
        ran = opdiff(*arguments.split())
        assert ran.status == 2
        assert "is in format 3, and this opdiff reads up to 2" in ran.err


def test_ids_come_from_the_stated_form():
    written = '[{"relation":">","subject":"size","value":1},{"subject":"tie"}]'
    text = '{"error":"\\u00e9","traits":' + written + "}"
    traits = [Trait("tie"), Trait("size", ">", 1)]
    assert digest({"error": "é"}, traits) == hashlib.sha256(text.encode()).hexdigest()
