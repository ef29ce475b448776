"""A young runtime, from its first red run to a gate that stays green until something changes."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from helpers import command, junit_outcomes, read_json, run

from opdiff.findings.known_file import read_known

FAULTS = "relu6 trunc functions unnamed-dims"
SETTINGS = '[tool.opdiff]\nbackend = "mocks:young"\nop = "Abs,Neg,Add,Floor,Ceil,Mul,Sub,Relu"\n'
OUT = "opdiff-report"


@pytest.fixture(scope="module")
def adopted(tmp_path_factory):
    """A folder after one `fuzz` and one `accept`, and what those two printed."""
    folder = tmp_path_factory.mktemp("adopted")
    (folder / "pyproject.toml").write_text(SETTINGS)
    (folder / "faults").write_text(FAULTS)
    fuzzed = run(command("fuzz", "--examples", 60, "--seed", 1, "--jobs", 1), folder)
    return folder, fuzzed, run(command("accept", OUT), folder)


@pytest.fixture
def fuzz(adopted, opdiff):
    shutil.copytree(adopted[0], ".", dirs_exist_ok=True)

    def call(faults, *options, examples=20, seed=2):
        Path("faults").write_text(faults)
        return opdiff("fuzz", "--examples", examples, "--seed", seed, "--jobs", 1, *options)

    return call


def news():
    findings = read_json(OUT)["findings"]
    return [(f["ops"], f["trigger"]) for f in findings if f["status"] != "known"]


def suite(*options):
    words = [sys.executable, "-m", "pytest", "--pyargs", "opdiff.diff_tests", "-q"]
    return run([*words, "-p", "no:cacheprovider", "--hypothesis-seed", 5, *options], ".")


def test_four_faults_are_four_findings(adopted):
    folder, fuzzed, accepted = adopted
    report, everything = read_json(folder / OUT), sorted(re.findall(r"[A-Z]\w+", SETTINGS))
    assert [(f["ops"], f["trigger"], f["impact"]) for f in report["findings"]] == [
        (["Floor"], ["X has fractions", "X has negatives"], "ordinary"),
        (["Relu"], ["X > 6"], "ordinary"),
        (everything, ["unnamed dimensions"], "ordinary"),
        (everything, ["inside function"], "ordinary"),
    ]
    assert report["left_out"] == ["unnamed-dims", "functions"]
    assert "rejected" not in report["totals"]["verdicts"]
    assert (fuzzed.returncode, accepted.returncode) == (1, 0)
    assert len(fuzzed.stdout.splitlines()) <= 60
    assert "Relu: wrong value with X > 6" in accepted.stdout
    assert "8 operators" in accepted.stdout


@pytest.mark.parametrize("seed", [2, 3])
def test_it_is_green_on_fresh_seeds(fuzz, seed):
    assert fuzz(FAULTS, "--strict", examples=60, seed=seed).status == 0


def test_replay_knows_an_accepted_fault_of_the_loader(fuzz, opdiff):
    ran = opdiff("replay", OUT)
    assert (ran.status, ran.out.count("(known: "), ran.out.count("the loader")) == (0, 4, 2)


def test_it_is_green_on_operators_that_the_first_run_did_not_have(fuzz):
    for path in Path("opdiff-known").glob("[fr]*.toml"):
        path.unlink()
    assert fuzz("functions unnamed-dims", "--op", "Sub").status == 0
    assert fuzz("functions unnamed-dims", "--op", "Add,Neg", "--graphs").status == 0


@pytest.mark.parametrize(
    ("fault", "words"), [("Ceil", "Ceil-6, 13: float32"), ("int32", "Abs-6, 13: int32")]
)
def test_lost_support_fails_even_the_shortest_run_until_it_is_accepted(fuzz, opdiff, fault, words):
    ran = fuzz(f"{FAULTS} {fault}", examples=2)
    assert (ran.status, f"lost support: {words}" in ran.out) == (1, True)
    assert junit_outcomes(OUT)[0] > 0
    assert f"gave up: {words}" in opdiff("accept", OUT).out
    assert fuzz(f"{FAULTS} {fault}", "--op", "Abs").status == 0


def test_only_what_a_run_asks_for_can_be_lost(fuzz):
    assert fuzz(f"{FAULTS} Ceil int32", "--op", "Abs", "--dtype", "float32").status == 0


def test_a_lost_feature_fails(fuzz, opdiff):
    fuzz("", "--op", "Abs")
    opdiff("accept", OUT)
    ran = fuzz("lacks-functions", "--op", "Abs")
    assert (ran.status, "lost support: functions" in ran.out) == (1, True)


def test_a_kernel_that_breaks_is_new(fuzz):
    assert fuzz(f"{FAULTS} abs-saturates", "--op", "Abs", examples=60).status == 1
    assert news() == [(["Abs"], ["|X| > 100"])]


@pytest.mark.parametrize(
    ("fault", "examples"),
    [("floor-nan", 1), ("floor-42", 1), ("floor-nan-far", 60), ("floor-flips-far", 1)],
)
def test_an_accepted_finding_that_goes_wrong_in_another_way_is_new(fuzz, opdiff, fault, examples):
    faults = FAULTS.replace("trunc", fault)
    assert fuzz(faults, "--op", "Floor", examples=examples).status == 1
    assert [ops for ops, _ in news()] == [["Floor"]]
    assert examples > 1 or "was accepted, but" in Path(OUT, "report.json").read_text()
    assert opdiff("accept", OUT).status == 0
    assert fuzz(faults, "--op", "Floor", examples=examples).status == 0


def test_a_finding_with_no_trigger_is_accepted_for_as_long_as_it_stays_the_same(fuzz, opdiff):
    assert fuzz(f"{FAULTS} neg-plus-1", "--op", "Neg").status == 1
    assert news() == [(["Neg"], [])]
    assert "Neg: wrong value with any case" in opdiff("accept", OUT).out
    assert fuzz(f"{FAULTS} neg-plus-1", "--op", "Neg", seed=3).status == 0
    assert fuzz(f"{FAULTS} neg-plus-2", "--op", "Neg", seed=3).status == 1


def test_accepting_again_changes_nothing_but_the_reason(fuzz, opdiff):
    before = {path: path.read_text() for path in Path("opdiff-known").iterdir()}
    assert opdiff("accept", OUT).status == 0
    assert {path: path.read_text() for path in before} == before
    folders = sorted(Path(OUT, "findings").glob("[fr]*"))
    assert opdiff("accept", *folders, "--why", "Read.").status == 0
    assert {read_known(Path("opdiff-known", f"{f.name}.toml")).why for f in folders} == {"Read."}


def test_a_damaged_record_of_support_is_an_error(fuzz):
    Path("opdiff-known/supported.json").write_text(json.dumps({"format": 2, "backends": []}))
    ran = fuzz(FAULTS)
    assert (ran.status, "supported.json" in ran.err) == (2, True)


def test_pytest_is_green_where_fuzz_is_and_red_where_it_is(fuzz, monkeypatch):
    monkeypatch.setenv("CI", "1")  # where a seed must count all the same
    ran = suite("--opdiff-examples", 30)
    assert (ran.returncode, "8 passed in" in ran.stdout) == (0, True), ran.stdout
    Path("faults").write_text("relu6 floor-nan functions unnamed-dims Ceil")
    ran = suite("--opdiff-examples", 4)
    assert re.findall(r"FAILED .*\[(\w+)\]", ran.stdout) == ["Floor", "Ceil"]
    assert "lost support: Ceil" in ran.stdout
    assert run(command("accept", ".opdiff"), ".").returncode == 0
    assert fuzz("relu6 floor-nan functions unnamed-dims", "--op", "Floor").status == 0


def test_pytest_reports_all_of_a_test_s_findings(fuzz):
    Path("faults").write_text("floor-nan-far functions")
    options = ("--opdiff-op", "Floor", "--opdiff-dtype", "float64", "--opdiff-without", "reruns")
    ran = suite(*options, "--opdiff-examples", 80, "--opdiff-no-known")
    assert (ran.returncode, "1 failed in" in ran.stdout) == (1, True)
    assert "needs: inside function" in ran.stdout
    assert "Floor-6: wrong value" in ran.stdout
    assert "features left out as asked: reruns" in ran.stdout
    assert "float32[" not in ran.stdout
    counts = re.search(r"^Floor: (.*)", ran.stdout, re.M)[1]
    assert sum(map(int, re.findall(r"\d+", counts))) == 80
