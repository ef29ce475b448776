"""Cases with one mistake, which a runtime must refuse."""

import random
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import expected, floats, graph_case, node_case, read_json, run, save_case

from opdiff.core.dtypes import PrecisionProfile
from opdiff.judge.expected import Expected, as_mistaken
from opdiff.strategies.scope import Scope

OUT = "opdiff-report"
FEW = ("--op", "Gather,Div", "--dtype", "int32", "--examples", 30, "--jobs", 1)


def fuzz(opdiff, mock, *options, seed=1):
    return opdiff("fuzz", "--backend", f"mocks:{mock}", *FEW, "--seed", seed, *options)


def test_errors_and_open_results_pass(opdiff):
    assert fuzz(opdiff, "careful", "--invalid").status == 0
    assert read_json(OUT)["operators"]["Div"]["verdicts"]["unspecified"] > 0


def test_a_default_run_makes_no_mistake(opdiff):
    assert fuzz(opdiff, "careless").status == 0


def test_a_value_and_a_crash_are_found_shrunk_accepted_and_replayed(opdiff):
    assert fuzz(opdiff, "careless", "--invalid").status == 1
    found = {finding["verdict"]: finding for finding in read_json(OUT)["findings"]}
    assert {verdict: (f["ops"], len(f["variants"])) for verdict, f in found.items()} == {
        "crash": (["Div"], 1),
        "not-refused": (["Gather"], 1),
    }
    assert found["not-refused"]["trigger"] == ["mistake: an index is out of range"]
    assert found["crash"]["variants"][0]["size"][0] == 1
    folder = Path(OUT, found["not-refused"]["path"])
    assert opdiff("replay", folder, "--backend", "mocks:careless").status == 1
    assert opdiff("replay", folder, "--backend", "mocks:careful").status == 0
    assert opdiff("accept", OUT).status == 0
    assert fuzz(opdiff, "careless", "--invalid", seed=2).status == 0
    assert fuzz(opdiff, "careless", "--strict").status == 0  # and none of them counts as fixed


def test_a_stored_case_is_judged_only_if_asked(opdiff):
    graph = "(int32[2] a, int64[1] b) => (int32[1] y) { y = Gather(a, b) }"
    case = graph_case(graph, 13, np.array([1, 2], np.int32), np.array([2]))
    folder = save_case(case, "case")
    ran = opdiff("replay", folder, "--backend", "mocks:careless")
    assert (ran.status, "--invalid" in ran.err) == (2, True)
    ran = opdiff("replay", "--invalid", folder, "--backend", "mocks:careless")
    assert (ran.status, "not-refused" in ran.out) == (1, True)
    assert opdiff("replay", "--invalid", folder).status == 0


def test_a_stored_mistake_that_a_runtime_need_not_meet_is_no_finding(opdiff):
    graph = """(int64 n, float[2] x) => (float[?] y) { y = Loop(n, , x) <body =
        b (int64 i, bool c, float[?] v) => (bool d, float[?] w) {
        d = Not(c) s = Add(v, x) w = Concat<axis=0>(s, s) }> }"""
    folder = save_case(graph_case(graph, 13, np.array(2), floats([1, 2])), "case")
    assert "not judged" in opdiff("replay", "--invalid", folder).out


def test_the_script_of_a_value_fails_for_as_long_as_one_comes(opdiff):
    opdiff("fuzz", "--invalid", "--no-known", "--op", "Softmax", "--examples", 60, "--seed", 1)
    assert "beyond 32 bits" in read_json(OUT)["findings"][0]["trigger"]
    script = next(Path(OUT).rglob("repro.py"))
    ran = run([sys.executable, script.name], script.parent)
    assert (ran.returncode, "the case is invalid" in ran.stderr) == (1, True)


@pytest.mark.parametrize(
    ("node", "inputs", "is_barred"),
    [
        ("y = Gather(a, b)", (floats([1]), np.array([1])), True),
        ("y = Unsqueeze(a, b)", (floats([1]), np.array([0, 0])), True),
        ("y = Squeeze(a, b)", (floats([[1]]), np.array([0, 0])), False),
        ("y = Div(a, b)", (np.array([1]), np.array([0])), False),
        ("y = ScatterElements(a, b, c)", (floats([1, 2]), np.array([0, 0]), floats([3, 4])), False),
    ],
)
def test_only_what_the_text_bars_must_be_refused(node, inputs, is_barred):
    case = as_mistaken(node_case(node, 13, *inputs), profile := PrecisionProfile())
    assert case.mistake
    assert bool(Expected(case, profile).broken_rule) == is_barred


def test_graphs_have_no_mistakes(opdiff):
    ran = opdiff("fuzz", "--invalid", "--graphs")
    assert (ran.status, "does not go with --graphs" in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("op", "mistake"),
    [
        ("TfIdfVectorizer", "ngram_counts too high"),
        ("Multinomial", "sample_size too high"),
        ("ai.onnx.ml.TreeEnsembleRegressor", "n_targets too high"),
        ("com.microsoft.Range", "limit too high"),
    ],
)
def test_a_vast_number_gets_no_memory_from_the_oracle(op, mistake):
    scope, choices = Scope(op, mistaken=True).without({"large"}), {"mistake by": "2^32 more"}
    for seed in range(30):
        case = scope.build(choices | {"mistake": mistake}, random.Random(seed).randrange)
        assert expected(case).may_be_refused or not case.mistake
