"""pytest is green only if something agreed, and runs that do not use opdiff are left alone."""

import re
import sys
from pathlib import Path

import pytest
from helpers import run

PYTEST = (sys.executable, "-m", "pytest", "-p", "no:cacheprovider")
SUITE = (*PYTEST, "--pyargs", "opdiff.diff_tests.test_operators", "--hypothesis-profile", "short")
OWN_TEST = """
from hypothesis import given
from opdiff import assert_agrees
from opdiff.strategies import cases

@given(cases("{op}"))
def test_{op}(case):
    assert_agrees(case, "mocks:without_neg")
"""


@pytest.fixture(autouse=True)
def short_profile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("short.py").write_text(
        "from hypothesis import settings\n"
        "settings.register_profile('short', settings.get_profile('ci'), max_examples=6)\n"
    )


def suite(*options, cwd=".", ops=("Abs",)):
    chosen = " or ".join(f"[{op}]" for op in ops)
    path = f"{Path.cwd()}:{Path(__file__).parents[1] / 'support'}"
    return run([*SUITE, "-p", "short", "-k", chosen, *options], cwd, PYTHONPATH=path)


@pytest.mark.slow
def test_a_flaky_failure_fails():
    ran = suite("--opdiff-backend", "mocks:zeros_when_worn")
    assert (ran.returncode, "Abs-" in ran.stdout, "1 failed" in ran.stdout) == (1, True, True)


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("-n", "1")], ids=["plain", "xdist"])
def test_a_session_that_judges_nothing_fails(options):
    ran = suite("--opdiff-backend", "mocks:without_neg", *options, ops=["Neg"])
    assert (ran.returncode, "1 skipped" in ran.stdout) == (1, True)
    assert "FAILED: no case could be judged" in ran.stdout


@pytest.mark.slow
def test_a_test_with_no_agreeing_case_never_passes():
    Path("mine.py").write_text(
        "import numpy as np\nfrom mocks import mock, refuse\n"
        "def spoil(call, y):\n"
        "    if call.op == 'Abs':\n        return y\n"
        "    if call.op == 'Neg' or y.dtype != np.float32 or not y.size:\n        refuse('no')\n"
        "    if not ((abs(y) > 1e-3) & (abs(y) < 1e9)).all():\n        refuse('no')\n"
        "    return y * (1 + 2**-21)\n"
        "backend = mock(spoil)\n"
    )
    ran = suite("--opdiff-backend", "mine:backend", ops=["Abs", "Neg", "Add"])
    assert ran.returncode == 0
    assert re.search(r"1 passed, 1 skipped, \d+ deselected, 1 xfailed", ran.stdout)


@pytest.mark.slow
def test_a_user_s_own_property_test_is_held_to_the_same():
    Path("test_own.py").write_text(OWN_TEST.format(op="Abs") + OWN_TEST.format(op="Neg"))
    options = ("-p", "short", "--hypothesis-profile", "short")
    both, alone = (run([*PYTEST, *options, "-k", name], ".") for name in ("test", "Neg"))
    assert (both.returncode, "1 passed, 1 skipped" in both.stdout) == (0, True)
    assert alone.returncode == 1


@pytest.mark.slow
def test_the_settings_further_up_hold_and_the_header_names_them(tmp_path):
    Path("pyproject.toml").write_text('[tool.opdiff]\nbackend = "mocks:always_off_by_one"\n')
    Path("below").mkdir()
    Path("below/pyproject.toml").write_text("[tool.ruff]\n[tool.pdm]\n")
    ran = suite(cwd="below")
    header = f"opdiff: backend mocks:always_off_by_one; settings file: {tmp_path}/pyproject.toml"
    assert (ran.returncode, header in ran.stdout.partition("collected")[0]) == (1, True)


@pytest.mark.parametrize("table", ["tool.OpDiff", "tool.op-diff", "tools.opdiff", "opdiff"])
def test_a_near_miss_is_named(opdiff, table):
    Path("pyproject.toml").write_text(f'[{table}]\nbackend = "mocks:right"\n')
    ran = opdiff("fuzz")
    assert (ran.status, f"has [{table}]; did you mean [tool.opdiff]?" in ran.err) == (2, True)


@pytest.mark.slow
def test_a_backend_that_cannot_start_gives_its_reason_under_xdist():
    ran = suite("--opdiff-backend", "nowhere:Backend", "-n", "2", ops=["Abs", "Neg"])
    assert (ran.returncode, "No module named 'nowhere'" in ran.stdout) == (2, True)
    assert "INTERNALERROR" not in ran.stdout + ran.stderr


def test_a_run_that_does_not_use_opdiff_is_left_alone():
    Path("pyproject.toml").write_text("[tool.opdiff]\nnonsense = 1\n")
    Path("test_plain.py").write_text(
        "import sys\n"
        "def test_plain(record_property):\n"
        "    record_property('opdiff', 1)\n"
        "    assert not {'onnx', 'numpy', 'pydantic'} & set(sys.modules)\n"
    )
    ran = run([*PYTEST, "-W", "error"], ".")
    assert (ran.returncode, "opdiff:" in ran.stdout) == (0, False), ran.stdout


@pytest.mark.parametrize(
    "call",
    [
        "from opdiff.cli import main; sys.argv[1:] = ['fuzz']; sys.platform = 'win32'; main()",
        "from opdiff import assert_agrees; sys.platform = 'win32'; assert_agrees(None)",
    ],
)
def test_windows_is_told_that_it_needs_wsl(call):
    ran = run([sys.executable, "-c", f"import sys; sys.modules['fcntl'] = None; {call}"], ".")
    assert ran.returncode
    assert ran.stderr.endswith("Linux or macOS is needed; on Windows, run opdiff in WSL\n")
    assert "assert_agrees" in call or ran.stderr.count("\n") == 1


@pytest.mark.slow
def test_strict_fails_a_test_whose_known_finding_is_fixed(opdiff):
    Path("mine.py").write_text("from mocks import truncates as backend\n")
    opdiff("fuzz", "--backend", "mine:backend", "--op", "Floor", "--examples", 50, "--seed", 1)
    opdiff("accept", next(Path("opdiff-report/findings").iterdir()), "--why", "Down.")
    Path("mine.py").write_text("from mocks import right as backend\n")
    options = ("--opdiff-backend", "mine:backend", "--opdiff-known", "opdiff-known")
    ran = suite(*options, "--opdiff-strict", "--junit-xml", "junit.xml", ops=["Floor"])
    assert (ran.returncode, "1 failed" in ran.stdout) == (1, True)
    assert "no longer reproduces" in Path("junit.xml").read_text()
