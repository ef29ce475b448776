"""What installing opdiff does to an environment. Run by `tox -e backends`."""

import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from helpers import read_json, run
from packaging.requirements import Requirement
from uv import find_uv_bin

from opdiff.backends.releases import PINNED

ROOT = Path(__file__).parents[2]
FUZZ = ("fuzz", "--op", "Abs", "--examples", 5, "--seed", 1, "--jobs", 1)


def uv(*words):
    subprocess.run([find_uv_bin(), *map(str, words), "--quiet"], check=True)


@pytest.fixture
def python(tmp_path):
    """Of an environment that has a plain install of opdiff."""
    source = tmp_path / "source"
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "nightly", "opdiff-report")
    shutil.copytree(ROOT, source, ignore=ignored)
    uv("venv", "--no-project", "--python", sys.executable, tmp_path / "env")
    uv("pip", "install", "--python", tmp_path / "env", "-c", ROOT / "constraints.txt", source)
    return tmp_path / "env/bin/python"


def test_the_pinned_release_is_the_one_that_the_tests_run_on():
    assert str(PINNED) == metadata.version("onnxruntime")
    plain = [r.name for r in map(Requirement, metadata.requires("opdiff")) if not r.marker]
    assert ("uv" in plain, "onnxruntime" in plain) == (True, False)


def test_the_cache_is_used_only_where_no_onnxruntime_is_installed(python, tmp_path):
    def tested():
        ran = run([python, "-m", "opdiff", *FUZZ], tmp_path)
        assert ran.returncode == 0, ran.stderr
        return read_json(tmp_path / "opdiff-report")["backend"]["version"], "cache" in ran.stderr

    assert tested() == (str(PINNED), True)
    uv("pip", "install", "--python", python, "onnxruntime-openvino==1.24.1")
    assert tested() == ("1.24.1", False)


def test_the_plugin_breaks_no_old_pytest(python, tmp_path):
    (tmp_path / "test_plain.py").write_text("def test_plain():\n    assert 1 + 1 == 2\n")
    pytest_run = [python, "-m", "pytest"]
    uv("pip", "install", "--python", python, "pytest==6.2.5", "pluggy==0.13.1")
    assert "1 passed" in run([*pytest_run, "test_plain.py"], tmp_path).stdout
    uv("pip", "install", "--python", python, "pytest==7.0.1", "pluggy==1.0.0")
    suite = ("--pyargs", "opdiff.diff_tests", "--opdiff-backend", "mocks:without_neg")
    ran = run([*pytest_run, *suite, "-k", "[Abs] or [Neg]"], tmp_path)
    assert "1 passed, 1 skipped" in ran.stdout
