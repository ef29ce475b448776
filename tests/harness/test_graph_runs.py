"""`fuzz --graphs` and `replay` on graphs: what is found, what is blamed, and what is written."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import floats, graph_case, read_json, run, save_case

from opdiff import assert_agrees
from opdiff.core.backend_record import BackendRecord
from opdiff.core.folder import read_case
from opdiff.judge.blame import guilty
from opdiff.triage.known import load_known

PLAIN = ("--graphs", "--dtype", "float32", "--opset", 13, "--seed", 1)


def finding_of(report, name):
    (finding,) = (f for f in report["findings"] if f["id"].startswith(name))
    return finding, finding["variants"][0], Path("opdiff-report", finding["path"])


def operators_of(folder):
    return [node.op_type for node in onnx.load(folder / "model.onnx").graph.node]


def test_a_bad_fusion_is_found_shrunk_blamed_and_then_known(opdiff):
    options = (*PLAIN, "--op", "Transpose,MatMul", "--examples", 300, "--jobs", 1)
    ran = opdiff("fuzz", *options, "--no-known")
    report = read_json("opdiff-report")
    finding, variant, folder = finding_of(report, "matmultransposefusion-wrong-value")
    assert ran.status == 1
    assert operators_of(folder) == finding["ops"] == ["Transpose", "MatMul"]
    assert variant["size"][0] <= 4
    workaround = "InferenceSession(..., disabled_optimizers=['MatmulTransposeFusion'])"
    assert variant["blame"] == {
        "on": "optimizer",
        "level": "extended",
        "optimizers": ["MatmulTransposeFusion"],
        "workaround": workaround,
    }
    assert f"workaround: {workaround}" in ran.out
    assert workaround in (folder / "issue.md").read_text()
    assert [b["label"] for b in variant["evidence"]["after"] if b["kind"] == "node"] == [
        "FusedMatMul"
    ]
    assert report["graphs"]["rewrites"]["makes FusedMatMul (com.microsoft)"] > 0
    assert 0 < report["graphs"]["rewritten"] <= report["graphs"]["inspected"]
    assert report["totals"]["cases"] == 300
    for page in ("summary.md", "index.html"):
        assert "The optimizer changed" in Path("opdiff-report", page).read_text()

    case = read_case(folder)
    feeds = {info.name: x for info, x in zip(case.model.graph.input, case.inputs[0], strict=True)}
    session = onnxruntime.InferenceSession(
        folder / "model.onnx", disabled_optimizers=["MatmulTransposeFusion"]
    )
    right = onnx.numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0/output_0.pb"))
    assert np.array_equal(session.run(None, feeds)[0], right)
    assert run([sys.executable, "repro.py"], folder).returncode == 1

    ran = opdiff("replay", folder, "--no-known")
    assert (ran.status, "at fault: the optimizer MatmulTransposeFusion" in ran.out) == (1, True)
    assert opdiff("accept", folder, "--why", "A vector has no axes to swap.").status == 0
    assert 'optimizer = "MatmulTransposeFusion"' in next(Path("opdiff-known").iterdir()).read_text()
    assert opdiff("fuzz", *options, "--out", "again", "--known", "opdiff-known").status == 0
    (changes,) = json.loads(opdiff("compare", "opdiff-report", "again", "--json").out)[
        "comparisons"
    ]
    assert finding["id"] not in changes["fixed"] + changes["not_tried"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "ops", "name", "nodes", "on"),
    [
        ("fuses_sub_as_bias", "MatMul,Sub", "graph-wrong-value", ["MatMul", "Sub"], "graph"),
        ("tanh_for_sigmoid", "Sigmoid,Mul", "sigmoid-wrong-value", ["Sigmoid"], "kernel"),
    ],
)
def test_any_backend_s_fault_is_laid_to_a_kernel_or_the_graph(
    opdiff, backend, ops, name, nodes, on
):
    options = ("--backend", f"rewriting:{backend}", "--op", ops, "--examples", 120, "--jobs", 1)
    assert opdiff("fuzz", *PLAIN, *options).status == 1
    _, variant, folder = finding_of(read_json("opdiff-report"), name)
    assert (operators_of(folder), variant["blame"]["on"]) == (nodes, on)


def test_the_same_seed_gives_the_same_graphs_over_jobs_shards_and_a_resumed_run(opdiff):
    def fuzz(out, *options):
        assert (
            opdiff("fuzz", *PLAIN, "--op", "Conv", "--no-known", "--out", out, *options).status < 2
        )

    fuzz("whole", "--examples", 61, "--jobs", 2)
    for shard in (1, 2):
        fuzz(shard, "--examples", 61, "--jobs", 1, "--shard", f"{shard}/2")
    opdiff("report", 1, 2, "--out", "merged")
    whole, merged = read_json("whole"), read_json("merged")
    assert whole["operators"] == merged["operators"]
    assert whole["operators"]["Conv"]["cases"] > 55
    assert whole["graphs"]["nodes"] == merged["graphs"]["nodes"]
    assert opdiff("fuzz", "--resume", "--out", "whole", "--examples", 70, "--jobs", 1).status < 2
    assert read_json("whole")["graphs"]["cases"] == 70


def replayed(opdiff, case, *options):
    return opdiff("replay", save_case(case, "case"), *options)


def test_a_known_kernel_bug_inside_a_graph_is_that_finding(opdiff):
    case = graph_case(
        """(float[1,1,4] x) => (float[?,?,?] y) {
            a = Sigmoid(x)
            b = AveragePool<auto_pad="SAME_UPPER", dilations=[2], kernel_shape=[2]>(a)
            y = Neg(b)
        }""",
        19,
        floats([[[1, 2, 3, 4]]]),
    )
    ran = replayed(opdiff, case)
    assert ran.status == 0
    assert "(known: averagepool-same-ignores-dilations)" in ran.out
    ran = replayed(opdiff, case, "--no-known")
    assert (ran.status, "at fault: the AveragePool kernel" in ran.out) == (1, True)


@pytest.mark.slow
def test_a_known_rewrite_does_not_cover_another_optimizer_s_bug_in_the_graph(opdiff, monkeypatch):
    case = graph_case(
        """(float[2,2] x, float[2] v) => (float[?] y) { t = Transpose(x) y = MatMul(t, v) }""",
        13,
        floats([[1, 2], [3, 4]]),
        floats([1, 2]),
    )
    assert assert_agrees(case) == "wrong-value"
    Path("sitecustomize.py").write_text(
        "import onnxruntime\n"
        "run = onnxruntime.InferenceSession.run\n"
        "def negated(self, *arguments):\n"
        "    level = self.get_session_options().graph_optimization_level\n"
        "    return [-y if int(level) else y for y in run(self, *arguments)]\n"
        "onnxruntime.InferenceSession.run = negated\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    ran = replayed(opdiff, case)
    assert (ran.status, "known" in ran.out) == (1, False)
    assert "at fault: the optimizer, from level basic" in ran.out


@pytest.mark.parametrize("culprits", [["a"], ["e"], ["b", "d"], []])
def test_the_fewest_optimizers_are_blamed(culprits):
    def is_cured(without):
        return bool(culprits) and set(culprits) <= set(without)

    assert guilty(list("abcde"), is_cured) == culprits


def test_a_body_that_keeps_float16_wide_is_no_fault_of_if():
    case = graph_case(
        """(float[1] x, bool c) => (float[?] y) {
            y = If(c) <else_branch = e () => (float[?] n) { n = Neg(x) }, then_branch = t ()
                => (float[?] r) { h = Cast<to=10>(x) f = Floor(h) r = Cast<to=1>(f) }>
        }""",
        19,
        floats([2571]),
        np.array(True),
    )
    assert assert_agrees(case, no_known=True, strict=True) == "agree"


def test_every_known_finding_of_a_graph_reproduces_on_the_pinned_release(opdiff):
    assert opdiff("fuzz", *PLAIN, "--examples", 2, "--jobs", 1, "--strict").status == 0
    listed = [
        v["known"]["name"] for f in read_json("opdiff-report")["findings"] for v in f["variants"]
    ]
    here = BackendRecord(**read_json("opdiff-report")["backend"])
    shipped = {p.stem for p, k in load_known().items() if k.op == "graph" and k.must_show_on(here)}
    assert len(shipped) > 90
    assert shipped <= set(listed)


@pytest.mark.parametrize(
    "nodes",
    [
        "s = Optional(x) t = OptionalGetElement(s)",
        "r = Optional(x) s = Identity(r) t = OptionalGetElement(s)",
        """c = Constant<value = bool {1}>() t = If(c) <
            then_branch = a () => (float[2] u) { s = Optional(x) u = OptionalGetElement(s) },
            else_branch = b () => (float[2] v) { v = Neg(x) }>""",
    ],
)
def test_an_optional_on_the_way_is_not_taken_for_a_tensor(opdiff, nodes):
    graph = f"(float[2] x) => (float[?] y) {{ {nodes} y = Add(t, x) }}"
    ran = replayed(opdiff, graph_case(graph, 16, floats([1, 2])), "--no-known")
    assert (ran.status, ran.out.strip()) == (0, "case: agree")
