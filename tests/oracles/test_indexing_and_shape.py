import numpy as np
import pytest
from helpers import expectations, floats, node_case, verdict_on

from opdiff.core.errors import InvalidCase
from opdiff.core.expectation import example_of


def scatter(reduction, data, indices, updates, dtype=np.float32, opset=29):
    node = f'y = ScatterND<reduction="{reduction}">(a, b, c)'
    arrays = np.array(data, dtype), np.array(indices, np.int64), np.array(updates, dtype)
    return node_case(node, opset, *arrays)


def gather(batch_dims, data, indices):
    node = f"y = GatherND<batch_dims={batch_dims}>(a, b)"
    return node_case(node, 13, floats(data), np.array(indices, np.int64))


def reshape(old, new, allowzero=0):
    node = f"y = Reshape<allowzero={allowzero}>(a, b)"
    return node_case(node, 14, np.zeros(old, np.float32), np.array(new, np.int64))


TWICE = [[0], [-2]]
BIG = 2**53 + 1


@pytest.mark.parametrize(
    ("case", "right"),
    [
        (scatter("none", [0, 0], [[]], [[5, 6]]), [5, 6]),
        (scatter("none", [1, 2], np.zeros((0, 1)), []), [1, 2]),
        (scatter("none", [[1, 2], [3, 4]], [-1, 0], 9), [[1, 2], [9, 4]]),
        (scatter("add", [1, 2], TWICE, [10, 20]), [31, 2]),
        (scatter("mul", [2, 2], TWICE, [3, 4]), [24, 2]),
        (scatter("max", [5, 2], TWICE, [3, 4]), [5, 2]),
        (scatter("min", [5, 2], TWICE, [3, 4]), [3, 2]),
        (scatter("mean", [1, 2], TWICE, [3, 5]), [3, 2]),
        (scatter("mean", [0, 2], [[0]], [-1], np.int8), [-1, 2]),
        (scatter("add", [BIG, 0], [[0]], [2], np.int64), [BIG + 2, 0]),
        (scatter("add", [True, False], [[0]], [True], bool), [True, False]),
        (scatter("mul", [1j, 1], [[0]], [1j], np.complex64), [-1, 1]),
        (gather(0, [[1, 2], [3, 4]], [-1, 0]), 3),
        (gather(1, [[1, 2], [3, 4]], [[[1], [0]], [[0], [0]]]), [[2, 1], [3, 3]]),
        (gather(1, [[[1, 2]], [[3, 4]]], [[0], [-1]]), [[1, 2], [3, 4]]),
    ],
)
def test_right_values(case, right):
    assert example_of(*expectations(case)).tolist() == right


@pytest.mark.parametrize(
    ("case", "got", "verdict"),
    [
        (scatter("none", [0, 0], [[0]], [-0.0]), [0, 0], "wrong-value"),
        (scatter("add", [1, -0.0], [[0]], [1]), [2, 0], "wrong-value"),
        (scatter("max", [0, 1], [[0]], [-0.0]), [-0.0, 1], "agree"),
        (scatter("max", [5, 1], [[0]], [np.nan]), [5, 1], "disputed"),
        (scatter("add", [127, 1], [[0]], [1], np.int8), [127, 1], "agree"),
        (scatter("add", [127, 1], [[0]], [1], np.int8), [-128, 2], "wrong-value"),
        (scatter("mean", [127, 1], [[0]], [127], np.int8), [-1, 1], "wrong-value"),
        (scatter("add", ["a"], [[0]], ["b"], object), ["ab"], "unspecified"),
        # Rounded at each step, as the text's loop does; but a lost term shows where sums are exact.
        (scatter("add", [2048, 0], TWICE, [1, 1], np.float16), [2048, 0], "agree"),
        (scatter("add", [90, 0], TWICE, [1, 1], np.float16), [91, 0], "wrong-value"),
        (scatter("mul", [1e-30, 0], TWICE, [1e-30, 1e30]), [0, 0], "agree"),
    ],
)
def test_rulings_and_bounds(case, got, verdict):
    assert verdict_on(case, got) == verdict


@pytest.mark.parametrize(
    ("old", "new", "allowzero", "right"),
    [
        ((2, 3, 4), (0, -1), 0, (2, 12)),
        ((1, 1), (), 0, ()),
        ((), (-1, 1), 0, (1, 1)),
        ((0, 3), (3, 0), 1, (3, 0)),
        ((0, 3), (0, 5), 0, (0, 5)),
        ((2, 0), (0, -1), 0, (2, 0)),
    ],
)
def test_reshape(old, new, allowzero, right):
    assert expectations(reshape(old, new, allowzero))[0].shape == right


def test_minus_one_beside_a_copied_zero_is_unspecified():
    assert verdict_on(reshape((0, 3), (0, -1)), [[]]) == "unspecified"


@pytest.mark.parametrize(
    "case",
    [
        scatter("none", [1, 2], TWICE, [3, 4]),
        scatter("none", [1, 2], [[2]], [3]),
        scatter("none", [1, 2], [[0]], [3, 4]),
        scatter("max", [1, 2], [[0]], [3], opset=16),
        scatter("mean", [True], [[0]], [True], bool),
        node_case("y = GatherND(a, b)", 13, floats([1]), floats([0])),
        gather(0, [1, 2], [-3]),
        gather(1, [1, 2], [0]),
        reshape((2, 3), (4,)),
        reshape((2, 3), (-1, -1)),
        reshape((0, 3), (0, -1), allowzero=1),
        reshape((6,), (6, 0)),
    ],
)
def test_invalid_cases_raise(case):
    with pytest.raises(InvalidCase):
        expectations(case)
