"""RoiAlign and MaxRoiPool, on worked examples."""

import numpy as np
import pytest
from helpers import expectations, floats, node_case, verdict_on

from opdiff.core.errors import InvalidCase

IMAGE = floats([[[[0, 4, 8, 12], [16, 20, 24, 28]]]])


@pytest.mark.parametrize(
    ("opset", "attributes", "region", "got", "verdict"),
    [
        (16, "sampling_ratio=0", [0, 0, 2, 2], 10, "agree"),
        (10, "sampling_ratio=1", [0, 0, 2, 1], 12, "agree"),
        (16, "sampling_ratio=1", [0, 0, 2, 1], 12, "wrong-value"),
        (16, 'mode="max"', [0, 0, 2, 2], 20, "agree"),
        (16, 'mode="max", sampling_ratio=1', [0, 0, 2, 2], 5, "disputed"),  # roi-max
        (10, "sampling_ratio=1", [1, 0, 1, 0], 14, "agree"),  # roi-degenerate
        (10, "sampling_ratio=1", [1, 0, 1, 0], 4, "agree"),
        (16, "sampling_ratio=1", [1.5, 0.5, 1.5, 0.5], 14, "wrong-value"),
        (16, "sampling_ratio=0", [1, 1, 1, 1], 0, "unspecified"),
        (16, "sampling_ratio=1", [6, 0, 8, 1], 0, "agree"),  # roi-outside
        (16, "sampling_ratio=1", [6, 0, 8, 1], 12, "agree"),
    ],
)
def test_roi_align(opset, attributes, region, got, verdict):
    node = f"y = RoiAlign<{attributes}>(a, b, c)"
    case = node_case(node, opset, IMAGE, floats([region]), np.array([0]))
    assert verdict_on(case, [[[[got]]]]) == verdict


@pytest.mark.parametrize(
    ("region", "got", "verdict"),
    [
        ([0, 0, 2, 0], [4, 8], "agree"),  # the end is in the region, and the bins overlap
        ([0, 0, 2, 0], [0, 4], "wrong-value"),
        ([0, 0, 3, 0.5], [20, 28], "agree"),
        ([0, 0, 3, 0.5], [4, 12], "agree"),
        ([2, 0, 5, 1], [28, 0], "agree"),
        ([2, 0, 5, 1], [28, 28], "wrong-value"),
    ],
)
def test_max_roi_pool(region, got, verdict):
    case = node_case("y = MaxRoiPool<pooled_shape=[1, 2]>(a, b)", 22, IMAGE, floats([[0, *region]]))
    assert verdict_on(case, [[[got]]]) == verdict


def test_a_region_must_name_an_image():
    case = node_case("y = RoiAlign(a, b, c)", 16, IMAGE, floats([[0, 0, 1, 1]]), np.array([1]))
    with pytest.raises(InvalidCase, match="no such image"):
        expectations(case)
