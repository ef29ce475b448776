"""`--backend cmd:…`: a program that speaks the protocol, rightly or not."""

import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import SUPPORT, floats, read_json, run
from models import parsed, save
from onnx import numpy_helper

from opdiff.backends import program
from opdiff.core.backend_record import BackendRecord, Cpu
from opdiff.findings.known_file import read_known

FEW = ("--op", "Abs,Neg", "--dtype", "float32", "--examples", 40, "--seed", 1, "--jobs", 1)


def client(fault=""):
    words = [sys.executable, str(SUPPORT / "small_client.py"), fault]
    return "--backend", f"cmd:{shlex.join(words)}"


@pytest.fixture(autouse=True)
def short_trial(monkeypatch):
    monkeypatch.setattr(program, "_TRIAL_SECONDS", 2)


def test_the_least_client_conforms_and_passes(opdiff):
    ran = opdiff("conform", *client())
    assert (ran.status, "skipped carries strings" in ran.out) == (0, True)
    assert opdiff("fuzz", *client(), *FEW).status == 0
    assert read_json("opdiff-report")["totals"]["verdicts"]["agree"] > 30


def test_its_bug_is_shrunk_replayed_reproduced_and_accepted(opdiff):
    assert opdiff("fuzz", *client("clips"), *FEW).status == 1
    (finding,) = read_json("opdiff-report")["findings"]
    assert (finding["ops"], finding["verdict"]) == (["Abs"], "wrong-value")
    folder = Path("opdiff-report", finding["path"])
    assert [opdiff("replay", folder, *client(own)).status for own in ("clips", "")] == [1, 0]
    script = run([sys.executable, folder / "repro.py"], ".")
    assert (script.returncode, script.stderr[:13]) == (1, "BUG: expected")
    assert opdiff("accept", "opdiff-report").status == 0
    assert opdiff("fuzz", *client("clips"), *FEW).status == 0
    options = ("--opdiff-backend", client("clips")[1], "--opdiff-op", "Abs", "--opdiff-examples", 9)
    suite = [sys.executable, "-m", "pytest", "--pyargs", "opdiff.diff_tests", *options]
    assert run([*suite, "--opdiff-dtype", "float32"], ".").returncode == 0


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("crashes", "SIGABRT"),
        pytest.param("hangs", "no answer in", marks=pytest.mark.slow),
        pytest.param("grows", "over the memory limit", marks=pytest.mark.slow),
    ],
)
def test_a_crash_a_hang_and_the_memory_limit_are_verdicts(opdiff, fault, words):
    save(parsed("(float[3] x) => (float[3] y) { y = Neg(x) }"), "case/model.onnx")
    Path("case/test_data_set_0").mkdir()
    tensor = numpy_helper.from_array(floats([1, 2, 3]))
    Path("case/test_data_set_0/input_0.pb").write_bytes(tensor.SerializeToString())
    ran = opdiff("replay", "case", *client(fault), "--timeout", 2, "--memory", "200M")
    assert (ran.status, words in ran.out) == (1, True)


def test_check_hands_it_the_weights_within_the_model(opdiff):
    model = parsed("(float[2000] x) => (float[2000] y) { t = Add(x, w) y = Abs(t) }")
    model.graph.initializer.append(numpy_helper.from_array(np.full(2000, 9, np.float32), "w"))
    assert opdiff("check", save(model), *client()).status == 0
    ran = opdiff("check", "model.onnx", "--against", client("clips")[1])
    assert (ran.status, "they first part at the Abs that makes 'y'" in ran.out) == (1, True)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("prints", "b'loading"),
        ("prints late", "print to the standard error"),
        ("garbage", "which is no frame"),
        ("short frame", "shorter than its lengths say"),
        ("ends mid-frame", "shorter than its lengths say"),
        ("short data", "needs 4 bytes, but has 3"),
        ("flat outputs", "a list of values for each of the 1 runs"),
        ("drops requests", "two requests in one frame"),
        ("ends early", "a second frame of requests"),
        ("newer", "its greeting's protocol"),
    ],
)
def test_a_breach_gets_a_message_and_no_finding(opdiff, fault, words):
    ran = opdiff("fuzz", *client(fault), *FEW)
    assert (ran.status, "breaks the protocol" in ran.err, words in ran.err) == (2, True, True)
    assert not list(Path().glob("opdiff-report/findings/*"))


@pytest.mark.parametrize(
    ("fault", "words"),
    [("never unsupported", "FAILED  says that an unknown operator"), ("prints", "no frame")],
)
def test_conform_says_what_is_wrong(opdiff, fault, words):
    ran = opdiff("conform", *client(fault))
    assert (ran.status, words in ran.out) == (1, True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--backend", "cmd:no-such-program"], "no program 'no-such-program'"),
        (["--backend", "cmd:"], "no program ''"),
        (["--backend", "cmd:'open"], "cannot read the command"),
        (["--backend", "cmd:false"], "the process ended"),
        (["--cpu", "avx"], "did you mean avx2?"),
        (["--cpu", "avx2", "--backend", "onnxruntime-web"], "is for native runtimes"),
    ],
)
def test_a_slip_in_naming_it(opdiff, options, words):
    ran = opdiff("fuzz", *options, *FEW)
    assert (ran.status, words in ran.err) == (2, True)


def test_without_qemu_one_line_says_how_to_get_it(opdiff, monkeypatch):
    monkeypatch.setenv("PATH", "")
    ran = opdiff("fuzz", "--cpu", "avx2", *FEW)
    assert (ran.status, ran.err.count("\n"), "install qemu-user" in ran.err) == (2, 1, True)


def test_a_scoreboard_sets_backends_side_by_side(opdiff):
    backends = client()[1], client("clips")[1]
    ran = opdiff("scoreboard", *backends, "--op", "Abs,Floor", "--examples", 60, "--jobs", 1)
    rows = [line.strip("| ").split(" | ") for line in ran.out.splitlines()[2:4]]
    assert [[row[1], *row[3:]] for row in rows] == [["1 of 2", "0", "0"], ["1 of 2", "1", "0"]]
    assert "✗ 1 + 0" in Path("opdiff-scoreboard/index.html").read_text()


@pytest.mark.parametrize(
    ("features", "is_fixed"), [(["avx2"], True), (["avx2", "avx_vnni"], False), ([], False)]
)
def test_only_a_cpu_that_had_a_bug_can_show_it_to_be_fixed(features, is_fixed):
    known = read_known(SUPPORT.parents[1] / "diff_tests/known/matmulinteger-u8s8-saturates.toml")
    cpu = Cpu(name="any", features=features)
    backend = BackendRecord(name="onnxruntime", version="2", provider=known.provider, cpu=cpu)
    assert (known.applies_to(backend), known.must_show_on(backend)) == (True, is_fixed)
