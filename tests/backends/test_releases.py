"""Releases of onnxruntime by name. Run by `tox -e backends`, with the package index in reach."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import command, read_json
from real_bugs import FOLDER, GRAPHS, real_bugs

from opdiff.backends.releases import newest_below, parse_release
from opdiff.core.files import write_atomically
from opdiff.core.folder import folder_files
from opdiff.findings.known_file import read_known
from opdiff.triage.known import load_known

QUICK = ("--jobs", 1, "--seed", 1)


def stored(name, folder=FOLDER):
    (bug,) = (bug for bug in real_bugs(folder) if bug.name == name)
    for file, content in folder_files(bug.case, [bug.expected]).items():
        write_atomically(Path(name, file), content)
    return name


def test_two_runs_that_start_at_once_share_one_build(tmp_path, monkeypatch):
    monkeypatch.setenv("OPDIFF_CACHE", str(tmp_path / "new cache"))
    options = ("fuzz", "--backend", "onnxruntime==1.16.3", "--op", "Abs", "--examples", 20, *QUICK)
    runs = [subprocess.Popen(command(*options, "--out", tmp_path / out)) for out in "ab"]
    assert [run.wait(600) for run in runs] == [0, 0]
    assert {read_json(tmp_path / out)["backend"]["version"] for out in "ab"} == {"1.16.3"}
    assert len([path for path in (tmp_path / "new cache").iterdir() if path.is_dir()]) == 1


def test_a_release_that_cannot_be_had_is_named(opdiff, monkeypatch):
    ran = opdiff("fuzz", "--backend", "onnxruntime==1.20.99")
    assert (ran.status, "there is no such release" in ran.err) == (2, True)
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_NO_CACHE", "1")
    ran = opdiff("fuzz", "--backend", "onnxruntime==1.21.0")
    assert (ran.status, "is there a network?" in ran.err) == (2, True)


def test_the_index_is_asked_for_the_releases():
    assert str(newest_below(parse_release("1.21"))) == "1.20.1"
    assert newest_below(parse_release("1.16")) is None


def test_bisect_names_where_a_bug_came_and_went(opdiff):
    name = stored("reshape_chain_drops_allowzero", GRAPHS)
    ran = opdiff("bisect", name, "--releases", "1.20.1,1.24.4,1.32.0", "--json")
    (bug,) = json.loads(ran.out)["bugs"]
    assert bug["spans"] == [{"first": "1.24.4", "last": "1.24.4", "gone_in": "1.32.0"}]


def test_bisect_fills_in_a_known_finding_s_releases(opdiff):
    (path,) = (path for path in load_known() if path.stem == "averagepool-same-ignores-dilations")
    copy = Path(shutil.copy(path, "known.toml"))
    assert opdiff("bisect", copy, "--releases", "1.24.4,1.32.0", "--write").status == 0
    before = read_known(path)
    # Within these releases no variant needs a range of its own.
    variants = [variant.model_copy(update={"releases": []}) for variant in before.variants]
    update = {"releases": [">=1.24.4"], "variants": variants}
    assert read_known(copy) == before.model_copy(update=update)


@pytest.mark.parametrize(("release", "status"), [("1.24.4", 1), ("1.32.0", 0)])
def test_check_passes_on_a_release_without_the_bug(opdiff, release, status):
    name = stored("rmsnorm_pow_exponent", GRAPHS)
    assert opdiff("check", name, "--backend", f"onnxruntime=={release}").status == status


def test_compare_shows_a_regression_as_new(opdiff):
    options = ("--op", "ReduceSum", "--dtype", "int64", "--examples", 400, *QUICK)
    for release in ("1.24.4", "1.32.0"):
        opdiff("fuzz", "--backend", f"onnxruntime=={release}", "--out", release, *options)
    (changes,) = json.loads(opdiff("compare", "1.24.4", "1.32.0", "--json").out)["comparisons"]
    triggers = {f["id"]: " ".join(f["trigger"]) for f in read_json("1.32.0")["findings"]}
    assert any("2^53" in triggers[identity] for identity in changes["new"])


def test_what_com_microsoft_gained_later_is_no_bug_of_an_old_release(opdiff):
    ops = "com.microsoft.LinearAttention,MatMulNBits,FastGelu"
    options = ("--op", ops, "--examples", 60, "--without", "large", *QUICK)
    opdiff("fuzz", "--backend", "onnxruntime==1.16.3", *options)
    report = read_json("opdiff-report")
    assert "rejected" not in report["totals"]["verdicts"]
    assert report["operators"]["com.microsoft.MatMulNBits"]["verdicts"]["agree"] > 0
