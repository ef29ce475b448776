"""A run that did not do all that was asked exits with 2, and says what is lacking."""

import os
import signal
from pathlib import Path

import pytest
from helpers import floats, junit_outcomes, node_case, on, read_json, save_case, start, wait_until
from models import parsed, save

from opdiff.findings.gate import gate
from opdiff.reports.store import read_report

LONG = ("fuzz", "--backend", "mocks:says_it_runs", "--op", "Abs", "--time", "10m")


def interrupted(tmp_path, number, *arguments):
    with start(tmp_path, *arguments) as process:
        wait_until((tmp_path / "running").exists)
        os.killpg(process.pid, number)
        assert (process.wait(60), process.stderr.read()) == (2, b"opdiff: the run did not finish\n")
    assert not read_json(tmp_path / "opdiff-report")["finished"]
    assert junit_outcomes(tmp_path / "opdiff-report") == (0, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("number", "jobs"), [(signal.SIGINT, 2), (signal.SIGTERM, 1)])
def test_an_interrupted_run_and_its_report(opdiff, tmp_path, number, jobs):
    interrupted(tmp_path, number, *LONG, "--jobs", jobs)
    assert opdiff("report", "opdiff-report", "--out", "again").status == 2
    assert opdiff("fuzz", "--resume", "--examples", 20, "--jobs", 1).status == 0


@pytest.mark.slow
def test_a_run_interrupted_while_the_backend_loads(opdiff, tmp_path):
    Path("slow.py").write_text(
        "import os, time\nfrom mocks import right\n"
        "if not os.path.exists('running'):\n    open('running', 'w')\n    time.sleep(600)\n"
    )
    interrupted(tmp_path, signal.SIGTERM, "fuzz", "--backend", "slow:right", "--op", "Abs")
    assert opdiff("fuzz", "--resume", "--examples", 20, "--jobs", 1).status == 0


def test_an_interrupted_check(tmp_path):
    nodes = " ".join(f"x{n + 1} = Neg(x{n})" for n in range(3000))
    save(parsed(f"(float[1] x0) => (float[1] x3000) {{ {nodes} }}"), tmp_path / "model.onnx")
    interrupted(tmp_path, signal.SIGTERM, "check", "model.onnx", "--backend", "mocks:says_it_runs")


def test_a_report_is_green_only_with_every_shard(opdiff):
    for shard in range(1, 5):
        assert opdiff("fuzz", *on("right"), "--shard", f"{shard}/4", "--out", shard).status == 0
    ran = opdiff("report", 1, "--out", "one")
    assert (ran.status, ran.err) == (2, "opdiff: the report lacks shard 2/4, 3/4, 4/4\n")
    assert junit_outcomes("one") == (0, 1)
    assert "lacks shard 2/4" in Path("one/summary.md").read_text()
    assert opdiff("report", "one", "--out", "again").status == 2
    assert opdiff("report", 2, 3, 4, "--out", "three").status == 2
    assert opdiff("report", "one", "three", "--out", "all").status == 0

    opdiff("fuzz", *on("right", "Neg"), "--shard", "1/4", "--out", "other")
    assert opdiff("report", "other", 2, 3, 4, "--out", "mixed").status == 2


@pytest.mark.parametrize(
    ("mock", "ops", "more", "words"),
    [
        ("without_neg", "Abs,Neg", "", "no case of Neg could be judged: no Neg yet"),
        ("without_neg", "Abs,Neg", "--graphs", "no case of Neg could be judged"),
        ("right", "Abs,Floor", "--dtype int8", "no case of Floor was judged"),
        ("without_half", "Abs", "--dtype float32,float16", "no case of float16 could be judged"),
        ("without_version_13", "Abs", "--opset 9,13", "no case of opset 13 could be judged"),
    ],
)
def test_all_that_is_asked_for_by_name_must_be_judged(opdiff, mock, ops, more, words):
    ran = opdiff("fuzz", *on(mock, ops), *more.split())
    assert (ran.status, words in ran.err) == (2, True), ran.err
    assert opdiff("report", "opdiff-report", "--out", "again").status == 2


def test_an_operator_that_was_not_named_may_be_unsupported(opdiff):
    options = ("--examples", 2, "--dtype", "int8", "--seed", 1, "--jobs", 1)
    assert opdiff("fuzz", "--backend", "mocks:without_neg", *options).status == 0


def test_each_named_operator_gets_a_case_however_short_the_time(opdiff):
    options = ("--op", "Abs,Neg,Add,Floor", "--time", "1ms", "--jobs", 1, "--seed", 1)
    assert opdiff("fuzz", "--backend", "mocks:right", *options).status == 0


def test_what_is_wrong_comes_before_what_was_not_done(opdiff):
    assert opdiff("fuzz", *on("truncates", "Floor,Relu")).status == 1
    Path("broken").mkdir()
    Path("broken/model.onnx").write_text("")
    assert opdiff("replay", "opdiff-report", "broken", "--backend", "mocks:truncates").status == 1


def test_replay_must_judge_each_path_that_it_is_given(opdiff):
    for op in ("Abs", "Neg"):
        save_case(node_case(f"y = {op}(a)", 13, floats([1])), f"all/{op}")
    backend = ("--backend", "mocks:without_neg")
    assert opdiff("replay", "all", *backend).status == 0
    assert opdiff("replay", "all/Abs", "all/Neg", *backend).status == 2


def test_a_provider_gets_no_credit_for_what_the_cpu_folds(opdiff):
    options = ("--op", "Det", "--examples", 600, "--seed", 1, "--jobs", 1)
    assert opdiff("fuzz", "--provider", "azure", *options).status == 2
    assert read_json("opdiff-report")["totals"]["verdicts"] == {"unsupported": 600}


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--option session.disable_prepackng=1", 0, "disable_prepackng was passed on unchecked"),
        ("--provider azure --option devcie=1", 2, "devcie was passed on unchecked"),
        ("--backend mocks:takes_any_option --option levle=1", 0, "levle was passed on unchecked"),
        ("--backend mocks:right --option levle=1", 2, "unexpected keyword argument 'levle'"),
        ("--transform copy:deepcopy --option meno=1", 2, "unexpected keyword argument 'meno'"),
    ],
)
def test_an_option_is_refused_or_said_to_be_unchecked(opdiff, options, status, words):
    ran = opdiff(
        "fuzz", "--op", "Abs", "--examples", 10, "--seed", 1, "--jobs", 1, *options.split()
    )
    assert (ran.status, words in ran.err) == (status, True), ran.err
    assert status or words in Path("opdiff-report/summary.md").read_text()


def test_an_option_that_the_backend_names_gets_no_remark(opdiff):
    assert opdiff("fuzz", *on("takes_any_option", examples=5), "--option", "level=1").err == ""


@pytest.mark.parametrize(
    ("transform", "status"), [("trips_over_the_converter", 1), ("refuses_on_purpose", 2)]
)
def test_only_a_refusal_made_on_purpose_is_unsupported(opdiff, transform, status):
    case = save_case(node_case("y = Erf(a)", 13, floats([1])), "case")
    assert opdiff("replay", case, "--transform", f"mocks:{transform}").status == status


def test_the_converter_s_own_faults_are_findings(opdiff):
    converter = ("--transform", "onnx.version_converter:convert_version", "--option")
    too_new = save_case(node_case("y = Erf(a)", 13, floats([1])), "too new")
    assert "unsupported" in opdiff("replay", too_new, *converter, "target_version=8").out
    valid = save_case(node_case("y = Neg(a)", 13, floats([1])), "valid")
    assert opdiff("replay", valid, *converter, "target_version=999").status == 1


def test_failures_that_were_not_looked_into_keep_a_comparison_from_passing(opdiff):
    assert opdiff("fuzz", *on("right", "Neg")).status == 0
    report = read_report(Path("opdiff-report"))
    assert gate(report, report).status == 0
    assert gate(report.model_copy(update={"unshrunk": 1}), report).status == 2
