"""`fuzz --like` draws cases around a model's own nodes."""

import random
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_valid, expected, floats, read_json
from models import parsed, save
from onnx import numpy_helper

from opdiff.check.examples import LikeModel
from opdiff.strategies.scope import Scope

GRAPH = """(float[1,24,9,9] x) => (float[1,5] y) <int64[2] flat = {1, 600}> {
    c = Conv<group=24, strides=[2,2], pads=[1,1,1,1]>(x, w)
    r = Reshape(c, flat) y = MatMul(r, m) z = mine.Own(y) }"""


@pytest.fixture
def model(tmp_path):
    model = parsed(GRAPH, 17, mine=1)
    for name, shape in {"w": (24, 1, 3, 3), "m": (600, 5)}.items():
        model.graph.initializer.append(numpy_helper.from_array(floats(np.ones(shape)), name))
    return save(model, tmp_path / "model.onnx")


def drawn(model, op):
    with (like := LikeModel(model, [])):
        scope = Scope(op, like=like.examples(None)[op])
    return [scope.build({}, random.Random(seed).randrange) for seed in range(60)]


@pytest.mark.parametrize("op", ["Conv", "Reshape", "MatMul"])
def test_the_cases_are_valid(model, op):
    for case in drawn(model, op):
        assert_valid(case)


def test_they_have_the_node_s_sizes_and_attributes_and_their_neighbours(model):
    steps = [step for case in drawn(model, "Conv") for step in expected(case).steps[:1]]
    depthwise = [s for s in steps if s.attributes.get("group") == s.inputs[0].shape[1] > 8]
    assert len(depthwise) > 25
    assert (1, 24, 9, 9) in {step.inputs[0].shape for step in depthwise}
    assert {24, 25} & {step.inputs[0].shape[1] for step in depthwise} == {24, 25}
    assert len({str(step.attributes.get("strides")) for step in depthwise}) > 1
    assert sum(step.inputs[0].dtype == np.float32 for step in steps) > 45


def test_a_fault_at_the_model_s_size_is_found(opdiff, model):
    options = ("--examples", 10, "--seed", 1, "--jobs", 1, "--without", "subgraphs,functions")
    backend = "tuned:matmul_second_panel_overwrites"
    ran = opdiff("fuzz", "--like", model, "--backend", backend, *options)
    report = read_json("opdiff-report")
    assert (ran.status, list(report["operators"])) == (1, ["Conv", "MatMul", "Reshape"])
    assert "mine.Own" in ran.out + ran.err
    assert "K>256" in report["findings"][0]["trigger"]


def test_bad_input_is_refused(opdiff, model):
    model.with_name("junk.onnx").write_text("junk")
    for arguments, words in [
        (["nothing.onnx"], "nothing.onnx"),
        (["junk.onnx"], "junk.onnx"),
        ([model, "--op", "Abs"], "Abs"),
        ([model, "--dim", "batch=2"], "no symbolic dimension"),
    ]:
        ran = opdiff("fuzz", "--like", *arguments)
        assert (ran.status, words in ran.err) == (2, True)


def test_graphs_are_grown_from_its_patterns_at_small_sizes(opdiff):
    graph = """(float[2,7,384] x) => (float[2,12,7,7] y)
    <int64[4] heads = {2, 7, 12, 32}, float root = {5.65}> {
        p = MatMul(x, w) r = Reshape(p, heads) q = Transpose<perm=[0,2,1,3]>(r)
        k = Transpose<perm=[0,2,3,1]>(r) s = MatMul(q, k) y = Div(s, root) }"""
    model = parsed(graph, 17)
    model.graph.initializer.append(numpy_helper.from_array(floats(np.full((384, 384), 7.5)), "w"))
    with (like := LikeModel(path := save(model, Path("model.onnx")), [])):
        patterns = like.patterns(None, [])
    whole = max(patterns, key=lambda pattern: len(pattern.net.nodes))
    assert len(whole.net.nodes) == 6
    values = {name: leaf.value() for name, leaf in whole.net.leaves.items()}
    assert (values["heads"].tolist(), values["w"].shape) == ([2, 7, 2, 4], (8, 8))
    assert 7.5 not in values["w"]
    ran = opdiff("fuzz", "--graphs", "--like", path, "--examples", 60, "--seed", 1, "--jobs", 1)
    report = read_json("opdiff-report")
    assert (ran.status < 2, "patterns" in ran.out + ran.err) == (True, True)
    assert report["graphs"]["passes"]["MatMulScaleFusion"] > 0
    cases = {op: tally["cases"] for op, tally in report["operators"].items()}
    assert set(sorted(cases, key=cases.get)[-3:]) <= {"MatMul", "Reshape", "Transpose", "Div"}
