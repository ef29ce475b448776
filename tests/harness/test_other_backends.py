"""What needs no extra: the reference, options, transforms, export, the scoreboard, the tutorial."""

import json
import re
import shlex
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import floats, graph_case, node_case, read_json, run
from onnx.reference import ReferenceEvaluator
from packaging.version import Version

from opdiff import assert_agrees
from opdiff.triage.bisect import Outcome, Timeline

QUICK = ("--jobs", 1, "--seed", 1)


def triggers(report, op):
    findings = read_json(report)["findings"]
    return [" ".join(v["trigger"]) for f in findings if f["ops"] == [op] for v in f["variants"]]


def test_the_tutorial_works_as_written(opdiff):
    page = (Path(__file__).parents[2] / "docs/your-runtime.md").read_text()
    source, command = map(textwrap.dedent, re.findall(r"   ```\w+\n(.*?)   ```", page, re.S))
    assert len(source.splitlines()) < 25
    Path("my_runtime.py").write_text(source)
    ran = opdiff(*shlex.split(command)[1:])
    assert ran.status == 1
    assert {op for f in read_json("opdiff-report")["findings"] for op in f["ops"]} == {"Floor"}
    assert "X has negatives" in ran.out
    # Python keeps its bytecode of a file that has the same length and is from the same second.
    Path("my_runtime.py").write_text(source.replace("np.trunc", "np.floor") + "\n")
    assert opdiff(*shlex.split(command)[1:]).status == 0


def test_the_reference_s_pooling_bug_is_found_and_its_script_stands_alone(opdiff):
    options = ("--op", "AveragePool", "--dtype", "float32", "--opset", 19, "--examples", 120)
    options += ("--without", "subgraphs,large")
    assert opdiff("fuzz", "--backend", "reference", *options, *QUICK).status == 1
    report = read_json("opdiff-report")
    assert report["backend"]["version"] == onnx.__version__
    assert any("ceil_mode=1" in trigger for trigger in triggers("opdiff-report", "AveragePool"))
    folder = Path("opdiff-report", report["findings"][0]["path"])
    assert "opdiff." not in (folder / "repro.py").read_text().partition("\n")[2]
    assert run([sys.executable, "repro.py"], folder).returncode == 1


def test_an_option_reaches_the_session_the_report_and_the_script(opdiff):
    case = graph_case(
        """(float[3] x) => (float[?] y) <float s = {4}, float t = {0.5}, uint8 z = {0}> {
            a = QuantizeLinear(x, s, z) b = DequantizeLinear(a, s, z)
            c = QuantizeLinear(b, t, z) y = DequantizeLinear(c, t, z)
        }""",
        13,
        floats([1, 7, 13]),
    )
    cure = {"session.disable_double_qdq_remover": 1}
    assert assert_agrees(case, no_known=True, options=cure) == "agree"
    with pytest.raises(AssertionError, match="--option enable_mem_pattern=false"):
        assert_agrees(case, no_known=True, options={"enable_mem_pattern": "false"})
    (script,) = Path(".opdiff").rglob("repro.py")
    assert run([sys.executable, script], ".").returncode == 1

    options = (
        "--option",
        "execution_mode=ORT_PARALLEL",
        "--option",
        "session.disable_prepacking=1",
    )
    assert opdiff("fuzz", "--op", "Abs", "--examples", 4, *options, *QUICK).status == 0
    assert opdiff("fuzz", "--resume", "--examples", 8, "--jobs", 1).status == 0
    backend = read_json("opdiff-report")["backend"]
    assert backend["options"] == {
        "execution_mode": "ORT_PARALLEL",
        "session.disable_prepacking": "1",
    }
    assert (bool(backend["cpu"]["name"]), backend["versions"]["numpy"]) == (True, np.__version__)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--option nonsense=1", "neither SessionOptions nor CPUExecutionProvider"),
        ("--option execution_mode=fast", "one of ORT_SEQUENTIAL, ORT_PARALLEL"),
        ("--option flag", "is not KEY=VALUE"),
        ("--backend onnxruntime==latest", "not a release of onnxruntime"),
        ("--backend onnxruntime==1.10", "too old"),
        ("--backend tract==0.23", "only onnxruntime has releases"),
        ("--backend referense", "did you mean reference?"),
        ("--provider-library absent.so", "no such file"),
        ("--transform nowhere:slim", "No module named 'nowhere'"),
        ("--transform onnx:__version__", "is not a function"),
        ("--transform copy:deepcopy --backend tract", "judged by the oracles"),
    ],
)
def test_a_mistake_in_naming_a_backend_gets_one_line(opdiff, options, words):
    ran = opdiff("fuzz", "--op", "Abs", *options.split())
    assert (ran.status, ran.err.count("\n"), words in ran.err) == (2, 1, True), ran.err


@pytest.mark.slow
def test_a_transform_is_blamed_for_its_own_fault_alone(opdiff):
    pooling = ("--op", "AveragePool,Softmax,Dropout", "--examples", 60, *QUICK, "--strict")
    assert opdiff("fuzz", "--transform", "copy:deepcopy", *pooling).status == 0
    options = ("--graphs", "--op", "MatMul,Sub", "--dtype", "float32", "--examples", 100, *QUICK)
    ran = opdiff("fuzz", "--transform", "rewriting:sub_as_bias", *options)
    (finding,) = read_json("opdiff-report")["findings"]
    assert (ran.status, finding["ops"]) == (1, ["MatMul", "Sub"])
    assert "at fault: the transform" in ran.out
    assert re.search(r"it makes: .*MatMul.*Add", ran.out)
    assert run([sys.executable, "repro.py"], Path("opdiff-report", finding["path"])).returncode == 1


def test_a_transform_takes_options_and_may_round_otherwise():
    case = node_case("y = Softmax(a)", 11, floats([[[1, 2], [3, 5]]]))
    converter = "onnx.version_converter:convert_version"
    assert assert_agrees(case, transform=converter, options={"target_version": 21}) == "agree"
    too_new = node_case("y = Swish(a)", 24, floats([1]))
    verdict = assert_agrees(too_new, transform=converter, options={"target_version": 21})
    assert verdict == "unsupported"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_exported_cases_hold_for_a_sound_runtime_within_their_bounds(opdiff):
    options = ("--op", "Exp,Transpose,RandomNormal", "--dtype", "float32", "--opset", 13)
    ran = opdiff("export", "--out", "cases", *options, "--examples", 12, "--seed", 1)
    assert (ran.status, "one right result: RandomNormal (" in ran.out) == (0, True)
    index = json.loads(Path("cases/export.json").read_text())
    assert [len(index["cases"][op]) for op in ("Exp", "Transpose")] == [12, 12]

    def tensors(folder, role):
        paths = sorted(folder.glob(f"test_data_set_0/{role}_*.pb"))
        return {t.name: onnx.numpy_helper.to_array(t) for t in map(onnx.load_tensor, paths)}

    for folder in Path("cases").glob("test_*"):
        expected, bounds = tensors(folder, "output"), tensors(folder, "bound")
        session = ReferenceEvaluator(str(folder / "model.onnx"))
        for name, got in zip(
            expected, session.run(list(expected), tensors(folder, "input")), strict=True
        ):
            same = (got == expected[name]) | (np.isnan(got) & np.isnan(expected[name]))
            with np.errstate(invalid="ignore"):
                assert (same | (abs(got - expected[name]) <= bounds.get(name, 0))).all(), folder
    assert any(Path("cases").glob("test_exp*/*/bound_0.pb"))
    assert not any(Path("cases").glob("test_transpose*/*/bound_0.pb"))
    assert "is not empty" in opdiff("export", "--out", "cases").err
    assert opdiff("export", "--out", "graphs", "--graphs", "--examples", 5, "--seed", 1).status == 0
    assert len(list(Path("graphs").glob("test_graph_*/model.onnx"))) == 5


def test_the_scoreboard_leads_from_each_cell_to_its_findings(opdiff):
    for out, backend in (("a", "planted:sound"), ("b c", "unruly:hostile")):
        options = ("--op", "Reshape", "--dtype", "string,float32", "--examples", 100, *QUICK)
        opdiff("fuzz", "--backend", backend, "--out", out, *options)
    for _ in range(2):
        assert opdiff("compare", "a", "b c", "--out", "board").status == 1
    page = Path("board/index.html").read_text()
    assert re.findall(r'<td class="(\w+)"', page) == ["agreed", "failed"]
    assert 'href="#cell-1-2"' in page
    assert 'id="cell-1-2"' in page
    for finding in read_json("b c")["findings"]:
        assert f'href="./../b%20c/index.html#{finding["id"]}"' in page
    assert "<script" not in page
    assert "will not overwrite" in opdiff("compare", "a", "b c", "--out", "a").err


def test_a_bug_that_comes_back_has_a_span_for_each_time():
    outcomes = ["UNJUDGED", "HAS", "UNJUDGED", "HAS", "PASSES", "OTHER", "HAS"]
    timeline = Timeline(
        "", [], {Version(f"1.{16 + n}"): [Outcome[o]] for n, o in enumerate(outcomes)}
    )
    assert timeline.ranges() == [">=1.17,<1.20", ">=1.22"]
