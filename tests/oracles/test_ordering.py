"""ArgMax, ArgMin, TopK and Unique, on values worked out from the text."""

import math

import numpy as np
import pytest
from helpers import expectations, floats, node_case, verdict_on

from opdiff.core.errors import InvalidCase
from opdiff.core.expectation import example_of
from opdiff.judge.compare import compare_outputs


@pytest.mark.parametrize(
    ("node", "opset", "data", "index"),
    [
        ("ArgMax", 11, floats([1, 3, 3]), 1),
        ("ArgMax<select_last_index=1>", 12, floats([3, 3, 1]), 1),
        ("ArgMin", 13, floats([1, 0, -0.0]), 1),
        ("ArgMax", 13, np.array([-(2**63), 2**53, 2**53 + 1]), 2),
        ("ArgMax", 13, np.array([0, 2**64 - 1, 1], np.uint64), 1),
    ],
)
def test_one_index_is_right(node, opset, data, index):
    case = node_case(f"y = {node}(a)", opset, data)
    assert [i for i in range(3) if verdict_on(case, [i]) == "agree"] == [index]


def test_nan_frees_only_its_own_row():
    case = node_case("y = ArgMax<axis=1, keepdims=0>(a)", 13, floats([[1, math.nan], [1, 2]]))
    assert [verdict_on(case, got) for got in ([1, 1], [0, 1], [1, 0])] == [
        "agree",
        "disputed",
        "wrong-value",
    ]


@pytest.mark.parametrize(
    ("attributes", "values", "indices", "faulty"),
    [
        ("sorted=1", [9, 5], [1, 0], []),
        ("sorted=1", [5, 9], [0, 1], [0, 1]),
        ("largest=0", [1, 5], [3, 0], []),
        ("sorted=0", [5, 9], [0, 1], []),
        ("sorted=0", [9, 5], [0, 1], [0]),
        ("sorted=0", [9, 5], [1, 2], [1]),
        ("sorted=0", [9, 9], [1, 7], [0, 1]),
    ],
)
def test_top_k(attributes, values, indices, faulty):
    node = f"y, i = TopK<{attributes}>(a, b)"
    case = node_case(node, 11, floats([5, 9, 5, 1]), np.array([2]), outputs=2)
    results = compare_outputs(expectations(case), [floats(values), np.array(indices)], [0, 1])
    assert [slot for slot in (0, 1) if results[slot].verdict != "agree"] == faulty


def test_more_than_there_are_is_refused():
    with pytest.raises(InvalidCase, match="cannot take 2 of 1"):
        expectations(node_case("y, i = TopK(a, b)", 11, floats([5]), np.array([2])))


@pytest.mark.parametrize(
    ("attributes", "x", "outputs"),
    [
        ("sorted=0", floats([3, 1, 2, 1]), [[3, 1, 2], [0, 1, 2], [0, 1, 2, 1], [1, 2, 1]]),
        ("sorted=1", floats([0, -0.0]), [[0], [0], [0, 0], [2]]),
        (
            "sorted=1",
            np.array(["é", "z", ""], object),
            [["", "z", "é"], [2, 1, 0], [2, 1, 0], [1] * 3],
        ),
        (
            "axis=-1",
            floats([[1, 1, 1], [2, -1, 2]]),
            [[[1, 1], [-1, 2]], [1, 0], [1, 0, 1], [1, 2]],
        ),
        ("axis=0", floats([[], []]), [[[]], [0], [0, 0], [2]]),
    ],
)
def test_unique(attributes, x, outputs):
    case = node_case(f"y, i, j, n = Unique<{attributes}>(a)", 11, x, outputs=4)
    assert [example_of(result).tolist() for result in expectations(case)] == outputs


def test_unique_leaves_nan_and_the_sign_of_zero_open():
    assert verdict_on(node_case("y = Unique(a)", 11, floats([0, -0.0])), [-0.0]) == "agree"
    assert (
        verdict_on(node_case("y = Unique(a)", 11, floats([math.nan])), floats([])) == "unspecified"
    )
