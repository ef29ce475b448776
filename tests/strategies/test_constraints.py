"""`cases()` and `graphs()` keep to their constraints, and discard nothing to do so."""

import random

import numpy as np
import pytest
from helpers import assert_valid, expected
from hypothesis import find, given, settings
from onnx import checker

from opdiff import OpdiffError
from opdiff.core.values import tensors_in, widened
from opdiff.operators.registry import operator_names
from opdiff.strategies import cases, graphs
from opdiff.strategies.constraints import Constraints
from opdiff.strategies.features import FEATURES, features_of, tensor_features
from opdiff.strategies.scope import Scope

FEW = settings(derandomize=True, database=None, deadline=None, max_examples=40)


def examples(strategy):
    found = []
    FEW(given(strategy)(lambda case: found.append(case)))()
    assert len({case.model.SerializeToString() for case in found}) >= 20
    return found


def used(case):
    return features_of(case).union(*map(tensor_features, expected(case).steps))


@pytest.mark.parametrize("op", ["Add", "Conv", "Slice", "Concat", "MatMul"])
def test_ranks_and_sides(op):
    shapes = set()
    for case in examples(cases(op, min_dims=3, max_dims=4, min_side=2, max_side=9)):
        assert_valid(case)
        shapes |= {step.inputs[0].shape for step in expected(case).steps}
    assert {len(shape) for shape in shapes} == {3, 4}
    assert {length for shape in shapes for length in shape} <= set(range(2, 10))
    assert len(shapes) > 10


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Conv", {"strides": [2, 2], "kernel_shape": [3, 3], "group": 2}),
        ("AveragePool", {"auto_pad": {"SAME_UPPER", "VALID"}, "count_include_pad": 1}),
        ("LeakyRelu", {"alpha": 0.375}),
        ("Softmax", {"axis": -2}),
        ("Transpose", {"perm": [0, 2, 1]}),
    ],
)
def test_attributes(op, attributes):
    steps = [expected(case).steps[0] for case in examples(cases(op, attributes=attributes))]
    for name, wanted in attributes.items():
        seen = {str(step.attributes[name]) for step in steps}
        assert seen == set(map(str, wanted if isinstance(wanted, set) else [wanted]))


@pytest.mark.parametrize("op", ["Exp", "Attention", "Clip"])
def test_finite_values(op):
    for case in examples(cases(op, dtypes=["float16", "float32"], finite=True)):
        operands = tensors_in(x for step in expected(case).steps for x in step.inputs)
        assert all(np.isfinite(widened(x)).all() for x in operands)


@pytest.mark.parametrize("feature", FEATURES)
def test_each_feature_is_used_unless_it_is_left_out(feature):
    for without, is_used in (([], True), ([feature], False)):
        scope = Scope("Tile", constraints=Constraints.of(without))
        drawn = (scope.build({}, random.Random(seed).randrange) for seed in range(300))
        assert any(feature in used(case) for case in drawn) is is_used


@pytest.mark.slow
@pytest.mark.parametrize("op", operator_names())
def test_every_operator_can_go_without_every_feature_that_is_not_its_own(op):
    scope = Scope(op).without(FEATURES)
    assert len(scope.constraints.without) >= len(FEATURES) - 4
    for seed in range(25):
        assert_valid(case := scope.build({}, random.Random(seed).randrange))
        assert not used(case) & scope.constraints.without


@pytest.mark.parametrize("without", [["unnamed-dims", "empty", "reruns"], list(FEATURES)])
def test_graphs_go_without_features(without):
    for case in examples(graphs(without=without)):
        checker.check_model(case.model, full_check=True)
        assert used(case).isdisjoint(without)


def test_each_node_of_a_graph_keeps_to_them():
    asked = graphs(["Conv", "Relu"], min_dims=4, max_dims=4, max_side=5, attributes={"group": 1})
    for step in (step for case in examples(asked) for step in expected(case).steps):
        if step.op in ("Conv", "Relu"):
            assert (step.inputs[0].ndim, step.attributes.get("group", 1)) == (4, 1)
            assert max(step.inputs[0].shape) <= 5


def test_the_simplest_case_within_them_is_what_is_left_after_shrinking():
    case = find(cases("Relu", min_dims=2, min_side=3), lambda case: True, settings=FEW)
    assert (repr(case), case.inputs[0][0].shape) == ("<case y = Relu(x)>", (3, 3))


@pytest.mark.parametrize(
    ("op", "asked", "words"),
    [
        ("Conv", {"max_dims": 2}, "no case of Conv was found with a rank from 0 to 2"),
        ("Relu", {"attributes": {"alpha": 1.0}}, "with alpha 1.0"),
        ("Relu", {"min_side": 3, "max_side": 2}, "min_side=3 and max_side=2"),
        ("Relu", {"without": ["function"]}, "did you mean functions"),
    ],
)
def test_what_cannot_be_met_is_refused_at_once(op, asked, words):
    with pytest.raises(OpdiffError, match=words):
        cases(op, **asked)
