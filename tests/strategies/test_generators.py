"""The shared steps of generation, seen through five operators."""

from collections import Counter

import numpy as np
import pytest
from helpers import OPS, assert_valid, expected, sample, words
from hypothesis import given
from hypothesis import strategies as st

from opdiff import OpdiffError
from opdiff.strategies import cases
from opdiff.strategies.choices import Choices
from opdiff.strategies.scope import Scope
from opdiff.strategies.shapes import Unfit


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS)
def test_changing_any_choice_gives_a_valid_neighbour(op, seeded):
    @seeded
    @given(cases(op), st.data())
    def check(case, data):
        assert_valid(case)
        for _ in range(4):
            name = data.draw(st.sampled_from(list(case.origin.choices)))
            case = case.origin.changed(
                {name: data.draw(st.sampled_from(case.origin.choices[name].options[:9]))}
            )
            assert_valid(case)

    check()


@pytest.mark.parametrize("op", OPS)
def test_no_tensor_is_huge_even_beside_an_empty_axis(op):
    greedy = {f"{name}[{axis}].size": 300 for name in ("x", "data", "tuples") for axis in range(7)}
    for case in sample(op, 1000)[:60]:
        for empty in ({}, {"data[1].empty": True, "x[0].empty": True}):
            assert (
                max(case.origin.changed(greedy | empty).origin.sizes) <= 7 * 2**16
            )  # a tuple for each element


COMMON = [
    *("empty input", "size>=256", "second run", "shape changes between runs", "threads>1"),
    *("inside If", "inside Loop", "inside function", "symbolic dimensions", "rank>=5"),
]
OWN = {
    "AveragePool": [
        *("auto_pad=VALID", "auto_pad=SAME_LOWER", "pads asymmetric", "dilations>2", "rank=3"),
        *("window overhangs", "window starts past the input", "negative SAME padding"),
        *("X has NaN", "X has subnormals", "constant X from a node"),
    ],
    "BatchNormalization": [
        *("rank=1", "rank=7", "spatial=0", "is_test=1", "epsilon=0", "training_mode=1"),
        *("output omitted", "output unused", "shared operand", "scale dtype=float16"),
    ],
    "GatherND": ["batch_dims>1", "negative index", "slices", "index tuples=0", "indices rank=1"],
    "Reshape": ["rank=0", "new rank=0", "shape has 0", "shape has -1", "allowzero=1", "opset>=27"],
    "ScatterND": [
        *("index length=0", "index tuples=0", "duplicate indices", "negative index"),
        *("reduction=mean", "indices dtype=int32", "constant indices also an input"),
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS)
def test_edges_are_frequent(op):
    counts = Counter(t for case in sample(op, 1000) for t in words(expected(case).traits))
    assert {trait: counts[trait] for trait in COMMON + OWN[op] if counts[trait] < 4} == {}


def test_a_reshape_of_an_empty_tensor_may_spell_out_several_zeros():
    steps = (expected(case).steps[0] for case in sample("Reshape", 300, (), (14,)))
    assert any(s.attributes["allowzero"] and list(s.inputs[1]).count(0) > 1 for s in steps)


def test_pooling_reaches_32_cubed_with_long_dilations():
    def is_roomy(case):
        sizes = [case.origin.values.get(f"x[{axis}].size") for axis in (2, 3, 4)]
        return sizes == [32] * 3 and case.origin.values["x[2].dilation"] >= 4

    assert any(map(is_roomy, sample("AveragePool", 1000, (), (22,))))


def test_bad_arguments_are_named():
    with pytest.raises(OpdiffError, match="did you mean AveragePool"):
        cases("AveragePol")
    with pytest.raises(OpdiffError, match="nothing to test"):
        cases("AveragePool", dtypes=["int8"])


@pytest.mark.parametrize("op", OPS)
def test_a_generator_builds_on_an_operand_that_it_is_handed(op):
    operand = np.ones((2, 3, 4, 5), np.float32)
    for case in sample(op, 30, ("float32",)):
        name = "x" if op in ("AveragePool", "BatchNormalization") else "data"
        draft = case.origin.scope.draft(Choices(case.origin.values), {name: operand})
        assert draft.operands[0].value is operand
    with pytest.raises(Unfit):
        Scope("AveragePool").draft(Choices({}), {"x": operand[0, 0]})


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS)
def test_cases_are_distinct(op):
    runs = [(c.model.SerializeToString(), repr(c.inputs[0])) for c in sample(op, 1000)[:300]]
    assert len(set(runs)) > 285
