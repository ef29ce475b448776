"""NonMaxSuppression, on worked examples."""

import numpy as np
import pytest
from helpers import expectations, floats, node_case, verdict_on

from opdiff.core.errors import InvalidCase

# Neighbours have an IoU of 1/2, and the outer two of 1/5.
ROW = floats([[[0, 0, 1, 3], [1, 4, 0, 1], [0, 2, 1, 5]]])


def suppression(scores, threshold, least):
    inputs = ROW, floats([[scores]]), np.array(3), floats(threshold), floats(least)
    return node_case("y = NonMaxSuppression(a, b, c, d, e)", 11, *inputs)


@pytest.mark.parametrize(
    ("scores", "threshold", "least", "selected", "verdict"),
    [
        ([3, 2, 1], 0.4, 0, [0, 2], "agree"),
        ([3, 2, 1], 0.5, 0, [0, 1, 2], "agree"),  # an IoU at the threshold is kept
        ([3, 2, 1], 0.5, 0, [0, 2], "wrong-shape"),
        ([3, 2, 1], 0.5, 2, [0, 1], "agree"),  # and so is a score
        ([3, 2, 1], 0.5, 2, [0], "wrong-shape"),
        ([3, 2, 1], 0.2, 0, [0], "agree"),  # near-step
        ([3, 2, 1], 0.2, 0, [0, 2], "agree"),
        ([2, 2, 1], 0.4, 0, [1], "agree"),  # equal-scores
        ([2, 2, 1], 0.4, 0, [0, 2], "agree"),
        ([1, 2, 3], 0.4, 0, [0, 2], "wrong-value"),  # selection-order
        ([np.nan, 2, 1], 0.4, 0, [0], "unspecified"),  # unsound-boxes
    ],
)
def test_selection(scores, threshold, least, selected, verdict):
    got = np.array([[0, 0, box] for box in selected])
    assert verdict_on(suppression(scores, threshold, least), got) == verdict


def test_the_threshold_is_a_ratio():
    with pytest.raises(InvalidCase, match="from 0 to 1"):
        expectations(suppression([3, 2, 1], 1.5, 0))
