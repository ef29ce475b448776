"""The two real clients of the protocol, and other CPUs. They need Node.js, g++ and qemu-user."""

import platform
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from helpers import SUPPORT, floats, graph_case, node_case, read_json, save_case

ON_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it emulates older x86 CPUs")
ON_DEBIAN = pytest.mark.skipif(
    platform.freedesktop_os_release()["ID"] != "debian", reason="apt's sources need arm64"
)
SEEDED = ("--seed", 1, "--jobs", 1)


def findings():
    return read_json("opdiff-report")["findings"]


def test_the_web_build_conforms_and_inherits_known_findings(opdiff):
    assert opdiff("conform", "--backend", "onnxruntime-web").status == 0
    options = ("--backend", "onnxruntime-web", "--op", "MaxPool,Add", "--dtype", "float32")
    assert opdiff("fuzz", *options, "--examples", 100, *SEEDED).status == 0
    report = read_json("opdiff-report")
    known = {v["known"]["name"] for finding in findings() for v in finding["variants"]}
    assert ("maxpool-same-ignores-dilations" in known, report["fixed"]) == (True, [])
    assert report["totals"]["verdicts"]["agree"] > 100


def test_the_example_in_c_plus_plus(opdiff):
    source = SUPPORT.parents[1] / "examples/openvino_client.cpp"
    home = Path(find_spec("openvino").origin).parent
    (library,) = home.glob("libs/libopenvino.so*")
    linking = [library, f"-Wl,-rpath,{library.parent}", "-o", "client"]
    subprocess.run(["g++", "-std=c++17", f"-I{home}/include", source, *linking], check=True)
    assert len(source.read_text().splitlines()) < 100
    assert opdiff("conform", "--backend", "cmd:./client").status == 0
    options = ("--op", "Abs,Transpose", "--dtype", "float32", "--examples", 30, *SEEDED)
    opdiff("fuzz", "--backend", "cmd:./client", *options)
    assert read_json("opdiff-report")["totals"]["verdicts"]["agree"] > 40


@pytest.mark.parametrize(
    ("cpu", "status"),
    [
        pytest.param("sse4", 0, marks=ON_X86),
        pytest.param("avx2", 1, marks=ON_X86),
        pytest.param("arm64", 0, marks=ON_DEBIAN),
    ],
)
def test_products_saturate_only_with_avx2(opdiff, cpu, status):
    a, b = np.full((1, 4), 255, np.uint8), np.full((4, 1), 127, np.int8)
    case = save_case(node_case("y = MatMulInteger(a, b)", 13, a, b), "case")
    ran = opdiff("replay", case, "--cpu", cpu, "--no-known", "--verbose")
    assert (ran.status, "agree" in ran.out) == (status, not status)


@ON_DEBIAN
def test_arm64_has_the_bounds_of_float16_and_known_findings_of_its_own(opdiff):
    ops = "MatMul,Erf,com.microsoft.Inverse"
    options = ("--op", ops, "--dtype", "float16", "--without", "large")
    assert opdiff("fuzz", "--cpu", "arm64", *options, "--examples", 30, *SEEDED).status == 0
    known = {v["known"]["name"] for f in findings() for v in f["variants"] if v["known"]}
    assert "arm64-erf-float16-off-near-zero" in known


@ON_X86
def test_a_bug_of_one_cpu_is_found_blind_and_is_not_fixed_on_another(opdiff):
    options = ("--op", "MatMulInteger", "--examples", 100, "--without", "large", *SEEDED)
    assert opdiff("fuzz", "--cpu", "avx2", "--no-known", *options).status == 1
    assert any("two products may pass 16 bits" in finding["trigger"] for finding in findings())
    assert opdiff("accept", "opdiff-report").status == 0
    opdiff("fuzz", "--cpu", "sse4", *options)
    assert read_json("opdiff-report")["fixed"] == []


def test_the_web_build_names_the_pass_at_fault(opdiff):
    text = "(float[2,2] x, float[2] v) => (float[?] y) { t = Transpose(x) y = MatMul(t, v) }"
    case = save_case(graph_case(text, 13, floats([[1, 2], [3, 4]]), floats([1, 2])), "case")
    ran = opdiff("replay", case, "--backend", "onnxruntime-web", "--no-known")
    assert (ran.status, "the optimizer MatmulTransposeFusion" in ran.out) == (1, True)
    ran = opdiff("replay", case, "--backend", "onnxruntime-web")
    assert (ran.status, "known: graph-transposed-matrix-times-vector" in ran.out) == (0, True)


def test_a_trap_of_webassembly_is_a_crash(opdiff):
    lowest, minus_one = np.array([-(2**31)], np.int32), np.array([-1], np.int32)
    case = save_case(node_case("y = Div(a, b)", 14, lowest, minus_one), "case")
    ran = opdiff("replay", case, "--backend", "onnxruntime-web", "--no-known", "--verbose")
    assert (ran.status, "crash" in ran.out, "unrepresentable" in ran.out) == (1, True, True)
