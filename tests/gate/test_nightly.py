"""The nightly workflow's own scripts, night after night, with a stand-in for GitHub."""

import shutil
import sys
from pathlib import Path

import pytest
import yaml
from helpers import on, read_json, run

JOBS = yaml.safe_load((Path(__file__).parents[2] / ".github/workflows/nightly.yml").read_text())
GH = """case $1 in
  api) [ ! -e "$STORE.down" ] && { [ ! -d "$STORE" ] || echo 7; } ;;
  run) cp -r "$STORE" last-night ;;
esac"""
RUN = f"""[ "$1" != fuzz ] || set -- "$@" --examples 30 --jobs 1 --dtype "$DTYPE"
exec {sys.executable} -m opdiff "$@" """


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


class Repository:
    def __init__(self, root):
        self.root, self.store, self.nights = root, root / "artifact", 0
        script(root / "gh", GH)
        (root / "known").mkdir()

    def job(self, name, folder, **environment):
        """Whether it passes. A step with a condition runs whenever there is a report."""
        environment |= {"PATH": f"{self.root}:/usr/bin:/bin", "STORE": str(self.store)}
        environment |= {"GITHUB_STEP_SUMMARY": "page.md", "GITHUB_RUN_ID": str(self.nights)}
        passed = True
        for step in (step for step in JOBS["jobs"][name]["steps"] if "run" in step):
            if (folder / "reports/nightly/report.json").exists() if "if" in step else passed:
                ran = run(["bash", "-e", "-c", step["run"]], folder, **environment)
                passed &= ran.returncode == 0
        return passed

    def night(self, mock, dtype, launcher=RUN):
        self.nights += 1
        (folder := self.root / str(self.nights)).mkdir()
        script(folder / "run", launcher)
        (folder / "mine.py").write_text(f"from mocks import {mock} as backend\n")
        settings = 'backend = "mine:backend"\nop = "Abs"\nknown = "../known"\n'
        (folder / "pyproject.toml").write_text(f"[tool.opdiff]\n{settings}")
        report = folder / "reports/nightly"
        fuzzed = self.job("fuzz", folder, SHARD="1/1", DTYPE=dtype)
        if report.exists():
            shutil.move(report, folder / "shards/shard-1")
        gated = self.job("report", folder, REPORT="report")
        if report.exists():
            shutil.rmtree(self.store, ignore_errors=True)
            shutil.copytree(report, self.store)
        return fuzzed, gated


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["fixed", "accepted"])
def test_it_stays_red_until_a_finding_is_fixed_or_accepted(opdiff, repository, ending):
    assert repository.night("half_zeros", "float16") == (True, False)
    (first,) = read_json(repository.store)["findings"]
    for _ in range(2 if ending == "fixed" else 1):  # on nights whose cases do not meet it
        assert repository.night("half_zeros", "float32") == (True, False)
        assert [finding["id"] for finding in read_json(repository.store)["findings"]] == [
            first["id"]
        ]
    assert "shared: 1" in (repository.root / "2/page.md").read_text()
    if ending == "accepted":
        opdiff("accept", repository.store / first["path"], "--why", "Soon.", "--known", "known")
    assert repository.night("right" if ending == "fixed" else "half_zeros", "float32") == (
        True,
        True,
    )


@pytest.mark.slow
def test_a_failed_set_up_or_fetch_is_never_green(repository):
    assert repository.night("right", "float32", launcher="exit 1") == (False, False)
    assert repository.night("right", "float32") == (True, True)
    assert repository.night("right", "float32") == (True, True)
    repository.store.with_suffix(".down").touch()
    assert repository.night("right", "float32") == (True, False)


def test_an_open_finding_outlasts_a_night_on_which_it_cannot_be_judged(opdiff):
    def night(last, mock, out, *options):
        opdiff("replay", last, "--backend", f"mocks:{mock}", "--out", out, *options)
        return opdiff("report", out, "--out", out).status, len(read_json(out)["findings"])

    opdiff("fuzz", *on("half_zeros"), "--out", "first")
    assert night("first", "without_half", "second") == (2, 1)
    assert night("second", "half_zeros", "third") == (1, 1)
    opdiff("accept", next(Path("second/findings").iterdir()), "--why", "The kernel is gone.")
    assert night("second", "without_half", "fourth", "--known", "opdiff-known")[1] == 0
