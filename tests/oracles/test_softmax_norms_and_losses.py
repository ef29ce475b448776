from math import inf, log, nan

import numpy as np
import pytest
from helpers import expectations, expected, floats, node_case, verdict_on, words

from opdiff.core.errors import InvalidCase

SQUARE = [[[0, 0], [0, 0]]]
SCORES = [[-1, -2], [-3, -4], [-5, -6]]
CHANNELS = [[[1], [2], [3]]]


def case(call, opset, *inputs, outputs="y"):
    """Lists are float32 tensors."""
    arrays = [floats(value) if isinstance(value, list) else value for value in inputs]
    node = f"{outputs} = {call}({', '.join('abc'[: len(arrays)])})"
    return node_case(node, opset, *arrays, outputs=outputs.count(",") + 1)


def nll(attributes, labels, *weights):
    return case(f"NegativeLogLikelihoodLoss<{attributes}>", 13, SCORES, np.array(labels), *weights)


@pytest.mark.parametrize(
    ("case", "right", "wrong"),
    [
        (case("Softmax<axis=1>", 11, SQUARE), [[[0.25] * 2] * 2], [[[0.5] * 2] * 2]),
        (case("Softmax<axis=1>", 13, SQUARE), [[[0.5] * 2] * 2], [[[0.25] * 2] * 2]),
        (case("Softmax", 13, [1000, 1000]), [0.5, 0.5], [nan, nan]),
        (case("Softmax", 13, [0, -inf]), [1, 0], [1, 1e-30]),
        (case("Softmax", 13, [0, -100]), [1, 0], [1, 1e-30]),
        (case("Softmax", 13, [-inf, -inf]), [nan, nan], [0.5, 0.5]),
        (case("Softmax", 13, [0, nan]), [nan, nan], [1, 0]),
        (case("Softmax", 13, [0, inf]), [0, nan], [0, 1]),  # ruling infinite-logit
        (case("Softmax", 13, [0, inf]), [nan, nan], [1, nan]),
        (case("LogSoftmax", 13, [5, 5, -inf]), [-log(2), -log(2), -inf], [-log(2), -log(2), -88]),
        (case("LogSoftmax", 13, [0, inf]), [-inf, nan], [0, nan]),
        (case("Hardmax", 13, [1, 3, 3]), [0, 1, 0], [0, 0, 1]),
        (case("Hardmax", 13, [-inf, -inf]), [1, 0], [0, 0]),
        (case("Hardmax", 11, SQUARE), [[[1, 0], [0, 0]]], [[[1, 0], [1, 0]]]),
        (case("Hardmax", 13, [[1, nan], [1, 2]]), [[0, 0], [0, 1]], [[0, 0], [1, 0]]),
        (case("LayerNormalization<epsilon=3.0>", 17, [1, 3], [2, 4], [1]), [0, 3], [-1, 5]),
        (case("LayerNormalization", 17, [0, 2], [1, 1]), [-0.999995, 0.999995], [-1.0001, 1.0001]),
        (
            case("LayerNormalization<epsilon=0.0>", 17, [[0, 2], [0, 4]], [[1], [2]]),
            [[-1, 1], [-2, 2]],
            [[-1, 2], [-1, 2]],
        ),
        (case("RMSNormalization<epsilon=0.0>", 23, [1, 7], [5, 10]), [1, 14], [-5, 10]),
        (
            case("InstanceNormalization<epsilon=3.0>", 6, [[[1, 3]]], [4], [1]),
            [[[-1, 3]]],
            [[[-3, 5]]],
        ),
        (
            case("GroupNormalization<num_groups=1, epsilon=0.0>", 21, [[[0], [2]]], [1, 3], [0, 1]),
            [[[-1], [4]]],
            [[[-1], [1]]],
        ),
        (
            case("MeanVarianceNormalization<axes=[0], epsilon=1.0>", 29, [0, 2]),
            [-0.5, 0.5],
            [-0.7071, 0.7071],
        ),
        (case("MeanVarianceNormalization<axes=[0]>", 13, [5]), [0], [nan]),
        (case("MeanVarianceNormalization<axes=[0]>", 9, [5]), [nan], [1]),  # ruling mvn-epsilon
        (case("LpNormalization<p=1>", 22, [-1, 3]), [-0.25, 0.75], [-0.5, 1.5]),
        (
            case("LpNormalization", 22, [[0, 0], [3, 4]]),
            [[0, 0], [0.6, 0.8]],
            [[nan, nan], [0.6, 0.8]],
        ),
        (
            case("LRN<size=2, alpha=2.0, beta=1.0, bias=0.0>", 13, CHANNELS),
            [[[1 / 5], [2 / 13], [3 / 9]]],
            [[[1 / 1], [2 / 5], [3 / 13]]],
        ),
        (
            case("LRN<size=1, alpha=1.0, beta=1.0>", 13, [[[nan], [1]]]),
            [[[nan], [0.5]]],
            [[[nan], [nan]]],
        ),
        (nll("ignore_index=-1", [0, -1, 1]), 3.5, 7 / 3),  # ruling ignored-samples
        (nll('reduction="mean"', [0, 1, 1], [2, 1]), 3, 4),
        (nll('reduction="none", ignore_index=0', [0, 1, 1], [nan, 2]), [0, 8, 12], [nan, 8, 12]),
        (nll("ignore_index=0", [0, 0, 0]), nan, 3),  # ruling nothing-to-average
        (nll("ignore_index=0", [0, 0, 0]), 0, inf),
        (case("SoftmaxCrossEntropyLoss", 13, [[7, 7]], np.array([1])), log(2), -7),
        (case("LogSoftmax", 13, [0, -200]), [0, -200], [0, -inf]),
        (case("LayerNormalization", 17, [29999, 30001], [1, 1]), [-1, 1], [nan, nan]),
        (case("MeanVarianceNormalization<axes=[0]>", 13, [0.1] * 3), [0] * 3, [nan] * 3),
    ],
)
def test_the_right_value_agrees_and_a_plausible_fault_is_wrong(case, right, wrong):
    assert verdict_on(case, right) == "agree"
    assert verdict_on(case, wrong) == "wrong-value"


@pytest.mark.parametrize(
    ("case", "right", "lost"),
    [
        (case("LayerNormalization", 17, [9999, 10001], [1, 1]), [-1.001, 0.999], [-1.1, 1.1]),
        (case("RMSNormalization", 23, [1e30], [1]), [1], [0]),
        (case("LpNormalization", 22, [3e-30, 4e-30]), [0.6, 0.8], [0, 0]),
    ],
)
def test_a_result_lost_on_the_way_is_imprecise(case, right, lost):
    assert verdict_on(case, right) == "agree"
    assert verdict_on(case, lost) == "imprecise"


def test_layer_statistics():
    layer = case("LayerNormalization<epsilon=3.0>", 17, [1, 3], [1, 1], outputs="y, m, i")
    assert verdict_on(layer, [2], 1) == verdict_on(layer, [0.5], 2) == "agree"
    assert verdict_on(layer, [2], 2) == "wrong-value"
    infinite = case("LayerNormalization", 17, [inf, 3], [1, 1], outputs="y, m")
    assert verdict_on(infinite, [nan], 1) == "unspecified"  # ruling infinite-mean


@pytest.mark.parametrize(
    ("case", "problem"),
    [
        (case("Softmax", 11, [1]), "no axis 1"),
        (case("LayerNormalization", 17, [1], [1, 2]), "does not broadcast"),
        (case("GroupNormalization<num_groups=2>", 21, CHANNELS, [1] * 3, [1] * 3), "must divide"),
        (case("InstanceNormalization", 6, CHANNELS, [1], [1]), "each channel"),
        (case("MeanVarianceNormalization", 13, [1]), "lacks one of"),
        (case("LpNormalization<p=3>", 22, [1]), "1 or 2"),
        (case("LRN<size=0>", 13, CHANNELS), "positive size"),
        (nll("ignore_index=5", [0, -1, 1]), "out of range"),
        (nll('reduction="max"', [0, 1, 1]), "no reduction"),
    ],
)
def test_an_invalid_case_is_refused(case, problem):
    with pytest.raises(InvalidCase, match=problem):
        expectations(case)


@pytest.mark.parametrize(("first", "is_spoilt"), [(1e20, True), (1e19, False)])
def test_a_square_that_overflows_spoils_a_running_sum_beside_a_larger_one_too(first, is_spoilt):
    x = floats([[[[first]], [[1e21]]]])
    traits = words(expected(node_case("y = LRN<size=1>(a)", 13, x)).traits)
    assert ("larger channels before the window" in traits) is is_spoilt
