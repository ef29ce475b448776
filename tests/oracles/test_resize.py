"""Resize and Upsample, on values worked out from the text."""

import numpy as np
import pytest
from helpers import expectations, expected, floats, node_case, verdict_on

from opdiff.core.errors import InvalidCase

CROP = 'coordinate_transformation_mode="tf_crop_and_resize"'
LINEAR = 'mode="linear"'


def transform(name):
    return f'coordinate_transformation_mode="{name}"'


def resized(x, to, *attributes, roi=(), opset=19):
    """To a length if `to` is an integer, and else by a scale."""
    x = x if isinstance(x, np.ndarray) else floats(x)
    head = f"y = Resize<{', '.join(attributes)}>".replace("<>", "")
    if opset == 10:
        return node_case(f"{head}(a, b)", opset, x, floats([to]))
    if isinstance(to, int):
        return node_case(f"{head}(a, b, c, d)", opset, x, floats(roi), floats([]), np.array([to]))
    return node_case(f"{head}(a, b, c)", opset, x, floats(roi), floats([to]))


RAMP = list(range(20))
UP = 'nearest_mode="round_prefer_ceil"'
VERDICTS = {
    "tie goes down": (resized([1, 2, 3, 4], 2), [1, 3], "agree"),
    "tie does not go up": (resized([1, 2, 3, 4], 2), [2, 4], "wrong-value"),
    "tie goes up": (resized(RAMP, 6, UP), [1, 5, 8, 11, 15, 18], "agree"),
    "tie missed by rounding": (resized(RAMP, 6, UP), [1, 5, 8, 11, 14, 18], "imprecise"),
    "no tie to miss": (resized(RAMP, 6, UP), [1, 5, 7, 11, 15, 18], "wrong-value"),
    # 0.5 / 0.1f - 0.5 is just under 4.5.
    "near-step": (resized(RAMP[:10], 0.1), [5], "agree"),
    "given-scale": (resized([1, 2, 3, 4], 0.6, LINEAR), [4 / 3, 3], "agree"),
    "ratio of lengths": (resized([1, 2, 3, 4], 0.6, LINEAR), [1.5, 3.5], "agree"),
    "symmetric": (
        resized([0, 5], 1.25, LINEAR, transform("half_pixel_symmetric")),
        [0.5, 4.5],
        "agree",
    ),
    "rounded-length": (resized([1] * 10, 0.7), [1] * 7, "agree"),
    "exact length": (resized([1] * 10, 0.7), [1] * 6, "agree"),
    "to nothing": (resized([1, 2], 0), [], "agree"),
    "lone-corner": (resized([1, 2], 1, LINEAR, transform("align_corners")), [1], "agree"),
    "edge-cells": (resized([0, 4], 4, LINEAR), [0, 1, 3, 4], "agree"),
    "a weight slightly off": (resized([0, 4], 4, LINEAR), [0, 1.001, 3, 4], "wrong-value"),
    "cubic": (resized([0, 0, 0, 32], 1, 'mode="cubic"'), [-3], "agree"),
    "antialias": (resized([0, 8, 0, 0], 2, LINEAR, "antialias=1"), [3, 1], "agree"),
    "exclude_outside": (
        resized([0, 7, 0, 0], 2, LINEAR, "antialias=1", "exclude_outside=1"),
        [3, 1],
        "agree",
    ),
    "extrapolated": (
        resized([1, 3], 3, LINEAR, CROP, "extrapolation_value=9.0", roi=[0.5, 1.5]),
        [2, 3, 9],
        "agree",
    ),
    "crop-length": (resized([1, 2, 3], 1.0, CROP, roi=[0, 0.5]), [1, 1, 2], "disputed"),
    "unit-scale": (
        resized([1, 3], 2, LINEAR, transform("tf_half_pixel_for_nn"), opset=11),
        [1, 3],
        "agree",
    ),
    "early-coordinates": (resized([0, 4], 2.0, LINEAR, opset=10), [0, 2, 4, 4], "agree"),
    "early repeats": (resized([0, 4], 2.0, opset=10), [0, 4, 4, 4], "wrong-value"),
    "integers cut": (resized(np.uint8([0, 3]), 4, LINEAR), [0, 0, 2, 3], "agree"),
    "integers rounded": (resized(np.uint8([0, 3]), 4, LINEAR), [0, 1, 2, 3], "agree"),
    "integers off": (resized(np.uint8([0, 3]), 4, LINEAR), [0, 3, 2, 3], "wrong-value"),
    "zero-weight": (resized([1, np.nan], 3, LINEAR), [np.nan] * 3, "agree"),
    "NaN with weight": (resized([1, np.nan], 3, LINEAR), [1, 1, np.nan], "wrong-value"),
}


@pytest.mark.parametrize(("case", "got", "verdict"), VERDICTS.values(), ids=VERDICTS)
def test_verdicts(case, got, verdict):
    assert verdict_on(case, got) == verdict


def test_the_policy_rounds_halves_up_on_the_listed_axes():
    node = 'y = Resize<axes=[-1, 1], keep_aspect_ratio_policy="not_larger">(a, "", "", b)'
    case = node_case(node, 18, np.ones((2, 2, 3), np.float32), np.array([9, 3]))
    assert verdict_on(case, np.ones((2, 3, 5), np.float32)) == "agree"
    assert verdict_on(case, np.ones((2, 3, 4), np.float32)) == "wrong-shape"


@pytest.mark.parametrize(
    ("case", "problem"),
    [
        (resized([1], -1.0), "positive"),
        (resized([[1]], 2), "each axis"),
        (resized([1], 2, "axes=[1]"), "out of range"),
        (resized([1], 2, transform("tf_half_pixel_for_nn")), "no coordinate"),
        (node_case("y = Upsample<scales=[0.5]>(a)", 7, floats([1, 2])), "at least 1"),
    ],
)
def test_an_invalid_case_is_refused(case, problem):
    with pytest.raises(InvalidCase, match=problem):
        expectations(case)


def test_a_crop_with_no_roi_may_be_refused():
    cases = (resized([1, 2], 4, CROP, roi=roi) for roi in ((), (0, 1)))
    assert [expected(case).may_be_refused for case in cases] == [True, False]
