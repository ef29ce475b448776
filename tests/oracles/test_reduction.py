"""Reductions and cumulative operators, on values worked out from the text."""

import math

import numpy as np
import pytest
from helpers import expectations, floats, node_case, verdict_on

from opdiff.core.errors import InvalidCase

INF, NAN, HUGE = math.inf, math.nan, 2.0**127
GRID = floats([[1, -2], [3, 4]])
NO_AXES, AXIS_0 = np.zeros(0, np.int64), np.array(0)
NOOP = "<noop_with_empty_axes=1>"


def ints(values, dtype=np.int64):
    return np.array(values, dtype)


@pytest.mark.parametrize(
    ("node", "opset", "inputs", "right", "wrong"),
    [
        ("ReduceSum<axes=[0]>(a)", 11, [GRID], [[4, 2]], [[-1, 7]]),
        ("ReduceSum<keepdims=0>(a, b)", 13, [GRID, ints([-1])], [-1, 7], [4, 2]),
        ("ReduceSum(a, b)", 13, [GRID, NO_AXES], [[6]], [[10]]),
        ("ReduceSum(a)", 13, [floats([1] * 40_000)], [40_000], [39_999]),
        ("ReduceSum(a)", 13, [ints([2**53, 1])], [2**53 + 1], [2**53]),
        ("ReduceSum(a)", 13, [ints([2**63, 2**63 - 1], np.uint64)], [2**64 - 1], [2**63]),
        (f"ReduceSumSquare{NOOP}(a)", 18, [GRID], [[1, 4], [9, 16]], GRID),
        (f"ReduceL1{NOOP}(a, b)", 18, [GRID, NO_AXES], abs(GRID), GRID),
        (f"ReduceMax{NOOP}(a)", 18, [floats([NAN])], [NAN], [-INF]),
        ("ReduceMax(a)", 13, [floats([])], [-INF], [0]),
        ("ReduceMax(a)", 13, [floats([0, -0.0])], [-0.0], [1e-9]),
        ("ReduceMin(a)", 13, [ints([], np.int8)], [127], [0]),
        ("ReduceMin(a)", 20, [ints([], bool)], [True], [False]),
        ("ReduceMean(a)", 13, [ints([-1, -2])], [-1], [0]),
        ("ReduceMean(a)", 13, [ints([-1, -2])], [-2], [-3]),
        ("ReduceMean(a)", 13, [ints([1, 3])], [2], [3]),
        ("ReduceProd(a)", 13, [floats([])], [1], [0]),
        ("ReduceProd(a)", 13, [ints([-(2**32), 2**31])], [-(2**63)], [2**63 - 1]),
        ("ReduceProd(a)", 13, [ints([2**62] * 20 + [0])], [0], [1]),
        ("ReduceL2(a)", 13, [floats([0, 0])], [0], [1e-12]),
        ("ReduceL2(a)", 13, [ints([2, 2])], [2], [3]),
        ("ReduceLogSum(a)", 28, [floats([])], [-INF], [0]),
        ("ReduceLogSumExp(a)", 28, [floats([])], [-INF], [0]),
        ("ReduceLogSumExp(a)", 13, [floats([-INF, -INF])], [-INF], [NAN]),
        ("ReduceLogSumExp(a)", 13, [floats([-INF, 0, 0])], [math.log(2)], [0.694]),
        ("ReduceLogSumExp(a)", 13, [floats([INF, NAN])], [INF], [0]),
        ("ReduceLogSumExp(a)", 13, [floats([1, NAN])], [NAN], [1]),
        ("ReduceLogSumExp(a)", 18, [ints([1, 0, 0, 0, 0, 0])], [2], [1]),
        ("ReduceLogSumExp(a)", 18, [ints([2])], [1], [0]),
        (
            "CumSum<exclusive=1, reverse=1>(a, b)",
            14,
            [ints([1, 2, 3]), AXIS_0],
            [5, 3, 0],
            [6, 5, 3],
        ),
        ("CumSum<exclusive=1>(a, b)", 14, [floats([1, INF]), AXIS_0], [0, 1], [0, NAN]),
        ("CumProd<exclusive=1>(a, b)", 26, [floats([2, 3, 0]), AXIS_0], [1, 2, 6], [0, 2, 6]),
        ("LogCumSumExp(a)", 29, [floats([-INF, 1000, INF])], [-INF, 1000, INF], [-INF, INF, INF]),
        ("LogCumSumExp(a)", 29, [floats([INF, NAN, 1])], [INF, NAN, NAN], [INF, INF, INF]),
    ],
)
def test_a_right_value_and_a_plausible_wrong_one(node, opset, inputs, right, wrong):
    case = node_case(f"y = {node}", opset, *inputs)
    assert verdict_on(case, right) == "agree"
    assert verdict_on(case, wrong) == "wrong-value"


@pytest.mark.parametrize(
    ("op", "data", "got", "verdict"),
    [
        ("ReduceSum", ints([2**31 - 1, 1], np.int32), 0, "unspecified"),
        ("ReduceProd", ints([2**32, 2**31]), 0, "unspecified"),
        ("ReduceMax", floats([1, NAN]), 1, "disputed"),
        ("ReduceMean", floats([]), 0, "unspecified"),
        ("ReduceLogSum", ints([0]), 0, "unspecified"),
        ("ReduceMean", floats([HUGE, HUGE]), INF, "imprecise"),
        ("ReduceProd", floats([HUGE, 4, 0]), NAN, "imprecise"),
        ("ReduceLogSumExp", floats([1e30]), INF, "imprecise"),
        ("ReduceL2", floats([1, 1], np.float64), np.sqrt(np.float32(2)), "imprecise"),
    ],
)
def test_what_is_not_called_wrong(op, data, got, verdict):
    assert verdict_on(node_case(f"y = {op}(a)", 18, data), [got]) == verdict


@pytest.mark.parametrize(
    ("node", "axes"),
    [("ReduceSum", [2]), ("ReduceSum", [[0]]), ("CumSum", -3), ("CumSum", [0, 1])],
)
def test_invalid_axes_are_refused(node, axes):
    with pytest.raises(InvalidCase):
        expectations(node_case(f"y = {node}(a, b)", 14, GRID, ints(axes)))
