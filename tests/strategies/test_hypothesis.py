"""Hypothesis varies and shrinks cases and graphs by itself."""

import random
import re
import sys
from pathlib import Path

import pytest
from helpers import run
from hypothesis import find, given, settings

from opdiff.core.nodes import nested
from opdiff.operators.registry import operator_names
from opdiff.strategies import cases, graphs

SEEDED = settings(settings.get_profile("default"), derandomize=True, database=None, deadline=None)
# A large operator, and those with the fewest models.
QUICK = ("Conv", "Not", "SequenceEmpty", "HannWindow", "Range")


def distinct_in_100(strategy):
    models = set()

    @SEEDED
    @given(strategy)
    def note(case):
        models.add(case.model.SerializeToString())

    note()
    return len(models)


def minimal(strategy, condition, seed=0):
    return find(
        strategy,
        condition,
        settings=settings(SEEDED, max_examples=1000),
        random=random.Random(seed),
    )


def ops_of(case):
    return [node.op_type for node in nested(case.model.graph.node)]


@pytest.mark.parametrize(
    "op",
    [
        op if op in QUICK else pytest.param(op, marks=pytest.mark.slow)
        for op in map(str, operator_names())
    ],
)
def test_most_examples_are_distinct_models(op):
    assert distinct_in_100(cases(op)) >= 85


def test_most_graphs_are_distinct():
    assert distinct_in_100(graphs()) >= 85


def has(attribute, least):
    def holds(case):
        written = (a for node in nested(case.model.graph.node) for a in node.attribute)
        return any(a.name == attribute and max([*a.ints, a.i]) >= least for a in written)

    return holds


@pytest.mark.parametrize(
    ("op", "condition", "node", "shapes"),
    [
        ("Conv", lambda case: True, "y = Conv(x, w)", [(1, 1, 1), (1, 1, 1)]),
        ("Conv", has("group", 2), "y = Conv<group=2>(x, w)", [(1, 2, 1), (2, 1, 1)]),
        (
            "AveragePool",
            has("strides", 2),
            "y = AveragePool<kernel_shape=[1], strides=[2]>(x)",
            [(1, 1, 1)],
        ),
        ("Relu", lambda case: any(x.size > 2 for x in case.inputs[0]), "y = Relu(x)", [(3,)]),
    ],
)
def test_a_case_shrinks_to_the_simplest_that_will_do(op, condition, node, shapes):
    case = minimal(cases(op), condition)
    assert (repr(case), [x.shape for x in case.inputs[0]]) == (f"<case {node}>", shapes)


@pytest.mark.parametrize("seed", range(3))
def test_a_graph_with_a_relu_shrinks_to_two(seed):
    case = minimal(graphs(), lambda case: "Relu" in ops_of(case), seed)
    assert repr(case) == "<case t2 = Relu(x1); t3 = Relu(t2)>"


@pytest.mark.slow
@pytest.mark.parametrize("op", ["Conv", "Transpose", "Pow"])
def test_a_graph_shrinks_to_a_node_from_inside_a_motif(op):
    assert len(ops_of(minimal(graphs(), lambda case: op in ops_of(case)))) == 2


@pytest.mark.slow
def test_the_suite_replays_its_last_failure_first(tmp_path):
    def cases_until_it_fails():
        options = ("--opdiff-backend", "planted:pool_ignores_third_dilation", "-k", "[AveragePool]")
        words = [sys.executable, "-m", "pytest", "--pyargs", "opdiff.diff_tests", *options]
        ran = run(
            [*words, "--hypothesis-profile", "default", "--hypothesis-show-statistics"], tmp_path
        )
        assert ran.returncode == 1
        return re.findall(r"during (\w+) phase.*?(\d+) passing", ran.stdout, re.S)

    assert cases_until_it_fails()[0][0] == "generate"
    assert any(Path(tmp_path, ".hypothesis").rglob("*"))
    assert cases_until_it_fails() == [("reuse", "0")]
