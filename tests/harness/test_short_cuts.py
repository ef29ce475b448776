"""What is done for speed changes no result."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import expected, floats, node_case, read_json, typed
from onnx import helper, numpy_helper

from opdiff.backends.client import Worker
from opdiff.backends.spec import BackendSpec
from opdiff.core.dtypes import DTYPES, STRING, onnx_code
from opdiff.core.protos import declaration, tensor_proto
from opdiff.core.verdict import Symptom, Verdict
from opdiff.findings.finding import Key
from opdiff.findings.known_file import KnownFinding, KnownVariant
from opdiff.findings.same_bug import covers
from opdiff.judge.runner import Runner
from opdiff.strategies.scope import Scope
from opdiff.triage.known import in_parts, load_known, replay_known


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_parts_of_a_model_are_as_onnx_writes_them(dtype):
    for shape in ((), (0, 2), (3, 2)):
        value = np.full(shape, "a" if dtype == STRING else 1, dtype).T
        assert tensor_proto(value, "w") == numpy_helper.from_array(value, "w")
    for dims in ((), (0, None, "n")):
        written = helper.make_tensor_value_info("x", onnx_code(dtype), dims)
        assert declaration("x", dtype, dims) == written


def test_a_result_that_misses_the_first_look_is_judged_in_full():
    """onnxruntime folds the mean into the bias, which loses digits that subtracting would keep."""
    x, one, mean = floats([[10_000.3]]), floats([1.1]), floats([10_000.1])
    case = node_case("y = BatchNormalization(a, b, c, d, e)", 15, x, one, floats([0]), mean, one)
    with Worker(BackendSpec()) as worker:
        case = replace(case, origin=Scope("BatchNormalization").build({}).origin)
        judgement = Runner(worker, 30).judge(first := expected(case, quick=True), wait=30)
    narrow, wide = (each.outputs[0][0] for each in (first, first.in_full()))
    assert narrow.bound < abs(judgement.got - narrow.value) <= wide.bound
    assert judgement.verdict == "agree"


def test_a_bug_that_the_optimizer_hides_is_met_in_every_case(opdiff, monkeypatch):
    Path("sitecustomize.py").write_text(
        "import onnxruntime\n"
        "run = onnxruntime.InferenceSession.run\n"
        "def refused(self, *arguments):\n"
        "    assert int(self.get_session_options().graph_optimization_level)\n"
        "    return run(self, *arguments)\n"
        "onnxruntime.InferenceSession.run = refused\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    options = ("--op", "Neg", "--dtype", "float32", "--opset", 13, "--seed", 1, "--jobs", 1)
    assert opdiff("fuzz", *options, "--examples", 500, "--no-known").status == 1
    assert read_json("opdiff-report")["totals"]["verdicts"] == {"rejected": 500}


@pytest.mark.parametrize("name", ["lstm-no-features", "qlinearconv-no-channels"])
def test_unwritten_memory_always_shows_in_floats_and_in_quantized_sums(name):
    (known,) = (k for path, k in load_known().items() if path.stem.startswith(name))
    own = expected(known.variants[0].case())
    with Worker(BackendSpec()) as worker:
        verdicts = {Runner(worker, 30).judge(own, wait=30).verdict for _ in range(10)}
    assert verdicts == {"wrong-value"}


def test_only_the_shipped_known_findings_of_other_operators_are_left_unread():
    everything = load_known()
    assert load_known(ops={known.op for known in everything.values()}).keys() == everything.keys()
    assert {known.op for known in load_known(ops=["Pad"]).values()} == {"Pad"}


def test_copies_of_a_known_finding_are_one_finding_and_each_is_fixed(opdiff):
    def fuzz(fault, *more):
        Path("mine.py").write_text(f"from planted import {fault} as backend\n")
        shutil.rmtree("__pycache__", ignore_errors=True)
        options = ("--op", "ScatterND", "--examples", 150, "--seed", 1, "--jobs", 1)
        opdiff("fuzz", "--backend", "mine:backend", *options, *more)
        return read_json("opdiff-report")

    (finding,) = fuzz("scatter_min_as_max")["findings"]
    opdiff("accept", Path("opdiff-report", finding["path"]), "--why", "It is min.")
    (path,) = Path("opdiff-known").iterdir()
    shutil.copy(path, path.with_stem("copy"))
    (known,) = fuzz("scatter_min_as_max", "--known", "opdiff-known")["findings"]
    assert (known["status"], known["cases"]) == ("known", finding["cases"])
    fixed = fuzz("sound", "--known", "opdiff-known")["fixed"]
    assert {entry["name"] for entry in fixed} == {path.stem, "copy"}


@pytest.mark.parametrize("jobs", [1, 2, 64])
def test_each_known_finding_is_in_one_part_and_a_copy_beside_it(jobs):
    known = load_known()
    first = next(iter(known))
    known[Path("copy")] = known[first]
    parts = in_parts(known, {finding.op for finding in known.values()}, jobs)
    assert sorted(path for part in parts for path in part) == sorted(known)
    assert {first, Path("copy")} <= parts[0].keys()
    assert 1 < len(parts) <= 4 * jobs


@pytest.mark.parametrize(("trait", "explains"), [("threads>1", True), ("dtype=float32", False)])
def test_only_a_crash_that_needs_threads_explains_another_signal(trait, explains):
    case = replace(node_case("y = Neg(a)", 13, floats([1])), threads=4)
    key = Key(
        "Neg", Symptom(Verdict.CRASH, error="killed by SIGSEGV"), frozenset(typed(trait)), "known"
    )
    other = Symptom(Verdict.CRASH, error="killed by SIGFPE")
    assert covers(key, other, expected(case).has) is explains


def test_a_known_race_that_hangs_is_given_up_after_a_few_tries(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case = node_case("y = Reshape(a, b)", 14, floats([1]), np.array([1]))
    crash = KnownVariant.of(case, verdict=Verdict.CRASH, trigger=["dtype=float32"])
    crash.intermittent = True
    with Worker(BackendSpec("unruly:hangs_and_counts")) as worker:
        name = worker.facts.name
        known = KnownFinding(format=1, op="Reshape", backend=name, why="A race.", variants=[crash])
        state = replay_known({Path("race.toml"): known}, ["Reshape"], Runner(worker, 0.5))
    assert state.live == state.fixed == []
    assert 1 <= len(Path("hangs.txt").read_text().split()) <= 3


def test_a_backend_is_loaded_once_for_all_jobs(opdiff):
    Path("mine.py").write_text(
        "from planted import sound as backend\n"
        "with open('loads.txt', 'a') as file:\n    print('loaded', file=file)\n"
    )
    options = ("--op", "Reshape", "--examples", 300, "--jobs", 3, "--seed", 1)
    assert opdiff("fuzz", "--backend", "mine:backend", *options).status == 0
    assert read_json("opdiff-report")["totals"]["cases"] == 300
    assert Path("loads.txt").read_text().split() == ["loaded"] * (
        1 if sys.platform == "linux" else 4
    )


@pytest.mark.slow
def test_narrower_copies_of_a_known_finding_hide_no_other_bug_and_make_no_news(opdiff):
    def fuzz(*faults):
        Path("mine.py").write_text(f"import planted\nbackend = planted.{'__'.join(faults)}\n")
        shutil.rmtree("__pycache__", ignore_errors=True)
        options = ("--op", "ScatterND", "--examples", 400, "--seed", 1, "--jobs", 1)
        opdiff("fuzz", "--backend", "mine:backend", "--known", "known", *options)
        return read_json("opdiff-report")["findings"]

    Path("known").mkdir()
    (finding,) = fuzz("scatter_min_as_max")
    opdiff("accept", Path("opdiff-report", finding["path"]), "--why", "Min.", "--known", "known")
    (path,) = Path("known").iterdir()
    for number, trait in enumerate(["dtype=float32", "version>=18"]):
        narrower = path.read_text().replace("trigger = [", f'trigger = ["{trait}", ')
        path.with_stem(f"narrower-{number}").write_text(narrower)
    findings = fuzz("scatter_min_as_max")
    assert [each["status"] for each in findings] == ["known"] * 3
    assert sum(each["cases"] for each in findings) == finding["cases"]
    both = fuzz("scatter_min_as_max", "scatter_add_loses_duplicates")
    assert [each["status"] for each in both] == ["new", *["known"] * 3]


def test_a_known_finding_that_no_case_met_is_listed_with_its_folder(opdiff):
    opdiff("fuzz", "--op", "BatchNormalization", "--examples", 1, "--seed", 1, "--jobs", 1)
    unmet = [each for each in read_json("opdiff-report")["findings"] if not each["cases"]]
    page = Path("opdiff-report/index.html").read_text()
    assert page.count("No case of this run met it") == len(unmet) > 0
    for finding in unmet:
        assert f"{finding['path']}/repro.py" in page
        assert Path("opdiff-report", finding["path"], "repro.py").is_file()
