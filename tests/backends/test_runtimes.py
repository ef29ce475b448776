"""OpenVINO, tract, a second provider and the rewriters, for real. Run by `tox -e backends`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import command, floats, graph_case, node_case, read_json, run
from uv import find_uv_bin

from opdiff import assert_agrees

QUICK = ("--jobs", 1, "--seed", 1)
SYMBOLIC = graph_case(
    "(float[?,n] x) => (int64[?] y) { a = Relu(x) y = Shape(a) }", 13, floats([[1, 2]])
)


@pytest.mark.parametrize("backend", ["openvino", "tract"])
def test_a_runtime_agrees_where_it_is_right_and_declares_its_limits(backend):
    exact = node_case("y = MatMul(a, b)", 13, floats([[1 + 2**-12]]), floats([[1]]))
    assert assert_agrees(exact, backend, strict=True) == "agree"
    assert assert_agrees(SYMBOLIC, backend) == "agree"
    complex_data = node_case("y = Identity(a)", 13, np.ones(1, np.complex64))
    assert assert_agrees(complex_data, backend) == "unsupported"


def test_openvino_is_not_held_to_the_digits_that_it_says_it_drops():
    for value in (np.array([2**40]), np.array([0.1])):
        assert assert_agrees(node_case("y = Abs(a)", 13, value), "openvino") == "unsupported"
    assert assert_agrees(node_case("y = Exp(a)", 13, np.array([0.5])), "openvino") == "agree"


def test_tract_s_crash_on_negative_indices_is_found_with_no_hint(opdiff):
    assert (
        opdiff("fuzz", "--backend", "tract", "--op", "GatherND", "--examples", 60, *QUICK).status
        == 1
    )
    finding = read_json("opdiff-report")["findings"][0]
    assert (finding["verdict"], finding["trigger"]) == ("crash", ["negative index"])
    assert run([sys.executable, "repro.py"], Path("opdiff-report", finding["path"])).returncode == 1


def test_a_node_that_the_provider_does_not_take_never_passes_on_the_cpu(opdiff):
    for words in (
        ["venv", "--no-project", "--python", sys.executable, "env"],
        ["pip", "install", "--python", "env", "onnxruntime-openvino==1.24.1"],
    ):
        subprocess.run([find_uv_bin(), *words, "--quiet"], check=True)
    provider = ("--python", "env", "--provider", "openvino", "--option", "device_type=CPU")
    opdiff("fuzz", *provider, "--op", "Abs,Det", "--dtype", "float32", "--examples", 10, *QUICK)
    report = read_json("opdiff-report")
    assert report["backend"]["provider"] == "OpenVINOExecutionProvider"
    assert report["operators"]["Abs"]["verdicts"]["agree"] > 0
    assert report["operators"]["Det"]["verdicts"] == {"unsupported": 10}
    ran = opdiff("fuzz", *provider, "--option", "devcie_type=CPU", "--op", "Abs", *QUICK)
    assert (ran.status, "bad --option" in ran.err, "devcie_type" in ran.err) == (2, True, True)


def test_openvino_refuses_a_misspelt_property(opdiff):
    ran = opdiff("fuzz", "--backend", "openvino", "--option", "PERF_CUONT=YES", "--op", "Abs")
    assert (ran.status, "PERF_CUONT" in ran.err) == (2, True)


@pytest.mark.parametrize("transform", ["onnxslim:slim", "onnxscript.optimizer:optimize"])
def test_a_rewriter_is_judged_by_the_oracles(opdiff, transform):
    options = ("--graphs", "--op", "Conv,BatchNormalization", "--dtype", "float32", "--opset", 17)
    assert opdiff("fuzz", "--transform", transform, *options, "--examples", 20, *QUICK).status < 2
    graphs = read_json("opdiff-report")["graphs"]
    assert graphs["verdicts"]["agree"] > 10
    assert graphs["rewritten"] > 0


def test_a_library_of_custom_operators_is_loaded(tmp_path):
    options = ("--plugin", "neg_pos", "--op", "NegPos", "--examples", 50, *QUICK)
    run(command("fuzz", *options, "--op-library", "onnxruntime_extensions"), tmp_path)
    (tally,) = read_json(tmp_path / "opdiff-report")["operators"].values()
    assert tally["verdicts"]["agree"] > 40
