"""Nothing in the installed onnx goes untested without a word."""

import json
import re
import runpy
import tomllib
from dataclasses import replace
from pathlib import Path

from helpers import read_json

from opdiff.operators.registry import operators
from opdiff.strategies.coverage import uncovered

ROOT = Path(__file__).parents[2]


def test_every_operator_version_is_generated_or_left_out_for_a_reason():
    assert uncovered() == {}


def test_a_newer_onnx_is_named_and_the_rest_still_runs(opdiff, monkeypatch):
    monkeypatch.delitem(operators(), "Swish")
    monkeypatch.setitem(operators(), "Abs", replace(operators()["Abs"], newest=6))
    listed = opdiff("ops", "--json")
    assert "onnx is newer than opdiff: Abs-13, Swish-24" in listed.err
    assert json.loads(listed.out)["Abs"]["versions"] == [6]
    ran = opdiff("fuzz", "--op", "Abs", "--examples", 10, "--seed", 1, "--jobs", 1, "--no-known")
    assert "onnx is newer than opdiff: Abs-13\n" in ran.out
    assert list(read_json("opdiff-report")["operators"]["Abs"]["grid"]) == ["6"]


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(ROOT / "docs/tables.py")["pages"]():
        assert path.read_text() == text, "run `python docs/tables.py`"


def test_every_ruling_that_is_cited_has_its_row():
    rows = set(re.findall(r"^\| ([a-z0-9-]+) \|", (ROOT / "docs/rulings.md").read_text(), re.M))
    sources = [*ROOT.glob("oracles/**/*.py"), *ROOT.glob("diff_tests/known/*.toml")]
    cited = {
        name
        for path in sources
        for name in re.findall(
            r"[Rr]uling\s+([a-z0-9]+(?:-[a-z0-9]+)+)", path.read_text().replace("-\n", "-")
        )
    }
    for path in ROOT.glob("tests/real_bugs/disputed/*.toml"):
        cited.add(tomllib.loads(path.read_text())["ruling"])
    cited |= set(tomllib.loads((ROOT / "tests/oracles/ruled_node_tests.toml").read_text()).values())
    assert cited - rows == set()
