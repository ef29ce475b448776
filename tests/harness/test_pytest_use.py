"""The suite and the public functions, as a user's pytest runs them from outside the checkout."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import floats, node_case, run

import opdiff
import opdiff.diff_tests
from opdiff import assert_agrees

SUITE = [sys.executable, "-m", "pytest", "--pyargs", "opdiff.diff_tests", "-q"]


def test_the_suite_is_red_for_a_fault_and_says_so_readably(tmp_path):
    backend = ("--opdiff-backend", "planted:pool_same_lower_as_upper")
    ran = run(
        [*SUITE, *backend, "-k", "[AveragePool]", "--hypothesis-profile", "default"], tmp_path
    )
    assert "1 failed, " in ran.stdout
    expected = """
AveragePool-7: wrong value on planted:pool_same_lower_as_upper 1.0
needs: auto_pad=SAME_LOWER, kernel_shape>1, size>1
at fault: the AveragePool kernel

  y = AveragePool<auto_pad="SAME_LOWER", kernel_shape=[2]>(x)
  x        float32[1,1,2]  [[[1, 2]]]
  expected float32[1,1,2]  [[[1, 1.5]]]
  got      float32[1,1,2]  [[[1.5, 2]]]
"""
    assert expected in ran.stdout
    folder = re.search(r"^replay: opdiff replay (\S+)", ran.stdout, re.MULTILINE)[1]
    assert (tmp_path / folder / "repro.py").is_file()
    assert any(path.is_file() for path in (tmp_path / ".hypothesis/examples").rglob("*"))


@pytest.mark.slow
def test_known_findings_do_not_cover_another_bug_in_the_same_operator(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import onnxruntime\n"
        "run = onnxruntime.InferenceSession.run\n"
        "def negated(self, *arguments):\n"
        "    return [-y if y.ndim == 5 else y for y in run(self, *arguments)]\n"
        "onnxruntime.InferenceSession.run = negated\n"
    )
    ran = run([*SUITE, "-k", "[AveragePool]"], tmp_path, PYTHONPATH=str(tmp_path), CI="1")
    assert "1 failed" in ran.stdout
    assert "needs: rank=5" in ran.stdout or "needs: rank>=5" in ran.stdout
    assert "known finding: AveragePool: averagepool-same-ignores-dilations" in ran.stdout


@pytest.mark.slow
def test_the_suite_is_repeatable_in_ci_by_name_and_by_path(tmp_path):
    (tmp_path / "profiles.py").write_text(
        "from hypothesis import settings\n"
        "settings.register_profile('short', settings.get_profile('ci'), max_examples=4)\n"
    )
    options = ["--opdiff-backend", "unruly:recording", "-k", "Reshape"]
    options += ["-p", "profiles", "--hypothesis-profile", "short"]
    by_path = [sys.executable, "-m", "pytest", *opdiff.diff_tests.__path__]
    for suite in (SUITE, by_path):
        assert "Reshape: 100 agree" in run([*suite, *options], tmp_path).stdout
    first, second = (path.read_text() for path in tmp_path.glob("seen-*.txt"))
    assert first == second


@pytest.mark.slow
def test_a_backend_that_supports_nothing_is_skipped_not_passed(tmp_path):
    ran = run([*SUITE, "--opdiff-backend", "unruly:incompatible", "-k", "GatherND"], tmp_path)
    assert "2 skipped" in ran.stdout  # of both domains


@pytest.mark.slow
def test_a_backend_that_will_not_import_ends_the_run_with_one_line(tmp_path):
    ran = run([*SUITE, "--opdiff-backend", "nowhere:Backend"], tmp_path)
    assert ran.returncode == 2
    assert "No module named 'nowhere'" in ran.stdout
    assert "Traceback" not in ran.stdout + ran.stderr


def test_the_documented_example_passes_within_hypothesis_s_deadline(tmp_path):
    page = (Path(__file__).parents[2] / "docs/pytest.md").read_text()
    (tmp_path / "test_example.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    options = ["--hypothesis-profile", "default", "--hypothesis-seed", "1"]
    assert "1 passed" in run([sys.executable, "-m", "pytest", *options], tmp_path).stdout


def test_assert_agrees_takes_a_case_made_by_hand(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    node = 'y = AveragePool<kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER">(a)'
    case = node_case(node, 19, floats([[[1, 2, 3]]]))
    assert assert_agrees(case) == "wrong-shape"
    assert assert_agrees(case, "planted:sound") == "agree"
    with pytest.raises(AssertionError, match=r"got +float32\[1,1,1\] +\[\[\[1\]\]\]"):
        assert_agrees(case, no_known=True)


def test_the_public_surface():
    assert opdiff.__all__ == ["Case", "CheckResult", "OpdiffError", "assert_agrees", "check_model"]
    assert opdiff.strategies.__all__ == ["cases", "graphs"]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (((np.array([1.0, -2]),),), r"holds float64\[2\], but input 'a' is float32\[2\]"),
        (((floats([1, 2, 3]),),), r"holds float32\[3\]"),
        ((([1.0, 2.0],),), "must be a NumPy array, not a list"),
        ((), "a tuple for each run"),
        ((floats([1, 2]),), "a tuple for each run"),
        ({"a": floats([1, 2])}, "a tuple for each run"),
    ],
)
def test_inputs_that_the_model_does_not_declare_are_no_finding(inputs, message):
    model = node_case("y = Relu(a)", 14, floats([1, 2])).model
    with pytest.raises(opdiff.OpdiffError, match=message):
        assert_agrees(opdiff.Case(model, inputs))
