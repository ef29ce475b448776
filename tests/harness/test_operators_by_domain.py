"""Operators of other domains, and of other people, need nothing of the harness."""

import ast
import json
import sys
from importlib import resources
from pathlib import Path

import pytest
from helpers import SUPPORT, command, read_json, run
from hypothesis import given

from opdiff import OpdiffError, assert_agrees
from opdiff.operators import oracle
from opdiff.operators.registry import operators, parse_operator
from opdiff.strategies import cases, graphs

RUNTIME = """
import numpy as np
from plain_runtime import Runtime

class Rolls(Runtime):
    def is_compatible(self, model):
        return [node.domain for node in model.graph.node] == ["com.example"]

    def prepare(self, model):
        return Rolls(None, model)

    def run_node(self, node, values):
        shift = node.attribute[0].i if node.attribute else 1
        return [np.roll(values[node.input[0]], abs(shift), axis=-1)]

backend = Rolls(None)
"""
SILU = """
import numpy as np
from plain_runtime import Runtime

class Silu(Runtime):
    def is_compatible(self, model):
        return [node.domain for node in model.graph.node] == ["com.example"]

    def prepare(self, model):
        return Silu(self.kernel, model)

    def run_node(self, node, values):
        x, alpha = values[node.input[0]], node.attribute[0].f if node.attribute else 1
        with np.errstate(all="ignore"):
            z = (x.astype(float) * alpha).astype(x.dtype).astype(float)
            return [np.asarray(z / (1 + np.exp(-self.kernel * z)), x.dtype)]

right, steeper = Silu(1), Silu(1.001)
"""
AS_FUNCTION = """
function_oracle('''<domain: "com.example", opset_import: ["": 18]>
ScaledSiLU<alpha>(x) => (y) {
    a = Constant<value_float: float = @alpha>() b = CastLike(a, x) z = Mul(x, b)
    s = Sigmoid(z) y = Mul(z, s)
}''')
"""


@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("gelu", "Gelu"),
        ("ai.onnx.Gelu", "Gelu"),
        ("com.microsoft.gelu", "com.microsoft.Gelu"),
        ("Binarizer", "ai.onnx.ml.Binarizer"),
    ],
)
def test_a_bare_name_is_the_default_domain_s_or_the_only_one(name, op):
    assert parse_operator(name) == op


def test_an_operator_is_never_replaced_by_accident():
    assert "Gelu" in operators()
    with pytest.raises(OpdiffError, match="Gelu is registered twice"):
        oracle("Gelu", newest=1)(lambda ctx, x: x)


def test_operators_of_one_name_are_tested_apart(opdiff):
    ops = ["Gelu", "ai.onnx.ml.Binarizer", "com.microsoft.Gelu"]
    ran = opdiff("fuzz", "--op", ",".join(ops), "--examples", 40, "--seed", 1, "--jobs", 1)
    tallies = read_json("opdiff-report")["operators"]
    assert (ran.status, list(tallies), list(tallies["com.microsoft.Gelu"]["grid"])) == (
        0,
        ops,
        ["1"],
    )
    assert all(tally["verdicts"]["agree"] > 20 for tally in tallies.values())


def test_another_domain_s_operator_grows_in_graphs(seeded):
    @seeded
    @given(cases("Binarizer", dtypes=["float32"]), graphs("com.microsoft.Gelu", opsets=[17]))
    def check(node, graph):
        assert "com.microsoft.Gelu(" in repr(graph)
        assert_agrees(node)

    check()


def test_a_plug_in_s_bug_is_found_shrunk_accepted_and_replayed(tmp_path):
    def opdiff(*arguments):
        return run(command(*arguments), tmp_path)

    (tmp_path / "rolls.py").write_text(RUNTIME)
    options = ("--plugin", "own_operator", "--backend", "rolls:backend")
    ran = opdiff("fuzz", *options, "--op", "Roll", "--examples", 100, "--seed", 1, "--jobs", 2)
    (finding,) = read_json(tmp_path / "opdiff-report")["findings"]
    assert (ran.returncode, finding["ops"]) == (1, ["com.example.Roll"])
    assert "shift=-1" in finding["trigger"]
    assert finding["variants"][0]["size"][0] == 3
    assert "--plugin own_operator" in ran.stdout  # in the command that replays it
    folder = Path("opdiff-report", finding["path"])
    assert opdiff("accept", folder, "--why", "Left is not right.", *options[:2]).returncode == 0
    assert opdiff("replay", folder, *options, "--known", "opdiff-known").returncode == 0


def test_an_installed_plug_in_needs_no_option(tmp_path):
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[opdiff.operators]\nmine = own_operator\n")
    ran = run(command("ops", "--json"), tmp_path, PYTHONPATH=f"{tmp_path}:{SUPPORT}")
    assert json.loads(ran.stdout)["com.example.Roll"]["dtypes"] == ["float32", "int32"]


def test_a_plug_in_that_does_not_load_is_named(opdiff, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    ran = opdiff("ops", "--plugin", "absent")
    assert (ran.status, "cannot load the plug-in 'absent'" in ran.err) == (2, True)


def test_the_harness_names_no_operator_but_those_of_control_flow():
    names = {name for o in operators().values() for name in (o.id, o.id.domain)} - {""}
    names -= {"If", "Loop", "Identity", "Constant"}
    root = Path(str(resources.files("opdiff")))
    elsewhere = ("oracles", "strategies", "worker", "diff_tests")
    named = {
        (path.name, node.value)
        for path in root.rglob("*.py")
        if set(path.relative_to(root).parts).isdisjoint(elsewhere)
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and node.value in names
    }
    assert named == set()


@pytest.mark.parametrize("name", ["own_operator.py", "scaled_silu.py", "neg_pos.py"])
def test_the_docs_show_the_plug_ins_that_are_tested(name):
    code = (SUPPORT / name).read_text().partition("\n\n")[2]
    assert code in (SUPPORT.parents[1] / "docs/adding-an-operator.md").read_text()


@pytest.mark.parametrize(
    ("old", "new", "status", "message"),
    [
        ("", "", 0, "0 new findings"),
        ("@oracle(NAME, newest=1)", "", 2, "ScaledSiLU has no oracle"),
        ("@generator(NAME)", "", 2, "ScaledSiLU has no generator"),
        ("declare(NAME", "dict(name=NAME", 2, "ScaledSiLU has no schema"),
        ("return (z", "(z", 2, "returned None"),
        ("stored(x.dtype)", "value", 2, "returned float64 for Y"),
        (".stored(x.dtype)", "", 2, "returned an Approx without .stored"),
        ('d.number("alpha"', 'd.number("alpah"', 2, "did you mean"),
        ("sigmoid(z)", "sigmod(z)", 2, "fault in the plug-in mine"),
        ('d.output("y", len(shape))', "pass", 2, "the generator made no output"),
    ],
)
def test_a_plug_in_runs_or_says_what_it_lacks(tmp_path, old, new, status, message):
    ran = fuzz_silu(tmp_path, (SUPPORT / "scaled_silu.py").read_text().replace(old, new), "right")
    assert ran.returncode == status
    assert message in ran.stdout + ran.stderr


@pytest.mark.parametrize(("backend", "verdicts"), [("right", set()), ("steeper", {"wrong-value"})])
def test_a_function_is_an_oracle(tmp_path, backend, verdicts):
    code = (SUPPORT / "scaled_silu.py").read_text().replace("@oracle(NAME, newest=1)", "")
    fuzz_silu(tmp_path, code.replace("Approx,", "function_oracle,") + AS_FUNCTION, backend)
    report = read_json(tmp_path / "opdiff-report")
    assert {finding["verdict"] for finding in report["findings"]} - {"imprecise"} == verdicts
    assert report["operators"]["com.example.ScaledSiLU"]["verdicts"]["agree"] > 5


def test_a_plug_in_s_finding_is_accepted_by_the_command_that_is_printed(tmp_path):
    ran = fuzz_silu(tmp_path, (SUPPORT / "scaled_silu.py").read_text(), "steeper")
    printed = ran.stdout.partition("accept all: opdiff ")[2].splitlines()[0].split()
    assert "name its --plugin" in run(command(*printed[:2]), tmp_path).stderr
    assert run(command(*printed), tmp_path).returncode == 0


def fuzz_silu(folder, plug_in, backend):
    (folder / "mine.py").write_text(plug_in)
    (folder / "silu.py").write_text(SILU)
    options = ("--plugin", "mine.py", "--backend", f"silu:{backend}", "--examples", 60)
    options += ("--op", "com.example.ScaledSiLU", "--jobs", 1, "--seed", 1)
    return run(command("fuzz", *options), folder)


def test_a_domain_selects_its_operators_and_their_bare_names(opdiff):
    listed = json.loads(opdiff("ops", "--json", "--domain", "AI.ONNX.ML").out)
    assert (len(listed), {name.rpartition(".")[0] for name in listed}) == (19, {"ai.onnx.ml"})
    opdiff("fuzz", "--domain", "com.microsoft", "--op", "Gelu", "--examples", 5, "--jobs", 1)
    assert list(read_json("opdiff-report")["operators"]) == ["com.microsoft.Gelu"]
    ran = opdiff("fuzz", "--domain", "com.mircosoft")
    assert (ran.status, "did you mean com.microsoft?" in ran.err) == (2, True)


def test_an_attribute_that_the_simplest_case_lacks_is_in_the_trigger(opdiff):
    options = ("--op", "LinearClassifier", "--examples", 20, "--seed", 1, "--jobs", 1)
    assert "needs: intercepts absent" in opdiff("fuzz", *options, "--no-known").out
