"""A wrong value or an error that was seen is a failure, whether or not it repeats."""

import json
import sys
from pathlib import Path

import pytest
from helpers import junit_outcomes, on, read_json, run
from models import parsed, save


def only_finding():
    (finding,) = read_json("opdiff-report")["findings"]
    return finding, Path("opdiff-report", finding["path"])


def replays(opdiff, folder, mock):
    return [opdiff("replay", folder, "--backend", f"mocks:{m}").status for m in (mock, "right")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mock", "verdict"),
    [
        ("zeros_when_worn", "wrong-value"),
        ("raises_when_worn", "rejected"),
        ("zeros_at_random", "wrong-value"),
        ("zeros_when_cold", "wrong-value"),
    ],
)
def test_it_fails_the_run_and_its_replay_and_its_script(opdiff, mock, verdict):
    assert opdiff("fuzz", *on(mock, examples=800), "--dtype", "float32").status == 1
    finding, folder = only_finding()
    assert (finding["verdict"], finding["status"]) == (verdict, "flaky")
    assert finding["variants"][0]["size"][0] == 1
    assert junit_outcomes("opdiff-report") == (1, 0)
    assert replays(opdiff, folder, mock) == [1, 0]
    assert not (folder / "ran_before").exists()
    assert run([sys.executable, folder / "repro.py"], ".").returncode == 1


def test_wear_needs_only_the_case_itself_a_few_times(opdiff):
    opdiff("fuzz", *on("zeros_when_worn"))
    assert 50 < json.loads((only_finding()[1] / "session.json").read_text())["tries"] < 110


@pytest.mark.slow
def test_a_history_is_shrunk_to_the_one_case_that_matters(opdiff):
    mock = "wrong_on_scalars_after_a_matrix"
    assert opdiff("fuzz", *on(mock, examples=300), "--dtype", "float32").status == 1
    finding, folder = only_finding()
    assert (finding["status"], len(list(folder.glob("ran_before/*")))) == ("flaky", 1)
    assert replays(opdiff, folder, mock) == [1, 0]
    assert run([sys.executable, folder / "repro.py"], ".").returncode == 1
    ran = opdiff("replay", folder.parent, "--backend", f"mocks:{mock}")
    assert (ran.status, ran.out.count("\n")) == (1, 1)
    assert opdiff("accept", folder, "--why", "Stale.").status == 0
    assert "[[variants.before]]" in next(Path("opdiff-known").glob("*.toml")).read_text()


def test_one_that_never_comes_back_still_fails(opdiff):
    ran = opdiff("fuzz", *on("wrong_just_once"), "--dtype", "float32")
    assert (ran.status, only_finding()[0]["status"]) == (1, "flaky")
    assert "nothing tried has repeated it" in ran.out


@pytest.mark.slow
def test_a_hang_that_needs_earlier_runs_fails(opdiff):
    options = ("--dtype", "float32", "--timeout", 0.4)
    assert opdiff("fuzz", *on("hangs_when_worn", examples=60), *options).status == 1
    assert (only_finding()[0]["verdict"], only_finding()[0]["status"]) == ("hang", "flaky")


@pytest.mark.slow
def test_a_short_wait_that_never_recurs_is_no_hang_but_is_told(opdiff):
    ran = opdiff("fuzz", *on("hangs_just_once", examples=20), "--dtype", "float32")
    assert (ran.status, "gave no answer in a short wait" in ran.out) == (0, True)


def test_a_race_with_a_trigger_can_be_accepted(opdiff):
    options = (*on("racy_in_float16", examples=300), "--dtype", "float32,float16")
    assert opdiff("fuzz", *options).status == 1
    finding, folder = only_finding()
    assert (finding["status"], finding["trigger"]) == ("flaky", ["dtype=float16"])
    assert opdiff("accept", folder, "--why", "A race.").status == 0
    assert opdiff("fuzz", *options, "--known", "opdiff-known").status == 0


@pytest.mark.slow
def test_a_run_of_graphs_fails_too(opdiff):
    assert opdiff("fuzz", "--graphs", *on("zeros_when_worn", "Neg", 60)).status == 1
    finding, folder = only_finding()
    assert (finding["status"], replays(opdiff, folder, "zeros_when_worn")) == ("flaky", [1, 0])


def test_check_fails_on_a_node_that_is_wrong_just_once(opdiff):
    save(parsed("(float[4] x) => (float[4] y) { a = Abs(x) y = Neg(a) }"))
    ran = opdiff("check", "model.onnx", "--backend", "mocks:wrong_just_once")
    assert (ran.status, "flaky: wrong-value at the Abs that makes 'a'" in ran.out) == (1, True)


@pytest.mark.parametrize("seed", range(10))
def test_a_right_runtime_passes(opdiff, seed):
    assert opdiff("fuzz", *on("right", "Abs,Neg,Add,Floor", 60, seed), "--strict").status == 0


@pytest.mark.parametrize("seed", [6, 7, 9, 12, 14])
def test_a_race_is_one_finding_though_a_case_of_many_runs_nearly_always_meets_it(opdiff, seed):
    opdiff("fuzz", *on("racy_in_float16", "Abs", 300, seed), "--dtype", "float32,float16")
    (variant,) = only_finding()[0]["variants"]
    assert (variant["status"], variant["trigger"]) == ("flaky", ["dtype=float16"])
