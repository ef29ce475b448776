"""Transforms, windows and the mel filter bank, on values worked out from the text."""

import math

import numpy as np
import pytest
from helpers import expectations, floats, node_case, verdict_on

from opdiff.core.errors import InvalidCase

RAMP = floats([[[1], [2], [3], [4]]])
HALF = [[10, 0], [-2, 2], [-2, 0]]
ONE, TWO, THREE, FOUR = map(np.array, (1, 2, 3, 4))
IRFFT = "DFT<inverse=1, onesided=1>"


@pytest.mark.parametrize(
    ("node", "opset", "inputs", "right"),
    [
        ("DFT(a)", 17, [RAMP], [[*HALF, [-2, -2]]]),
        ("DFT<onesided=1>(a)", 20, [RAMP], [HALF]),
        ("DFT<inverse=1>(a, b)", 20, [RAMP, TWO], [[[1.5, 0], [-0.5, 0]]]),
        ("DFT(a)", 17, [floats([[[[1], [2]]]])], [[[[1, 0], [2, 0]]]]),
        ("DFT(a)", 20, [floats([[[[1], [2]]]])], [[[[3, 0], [-1, 0]]]]),
        (f"{IRFFT}(a)", 20, [floats([[10, 7], [-2, 2], [-2, 7]])], RAMP[0]),
        (f"{IRFFT}(a, b)", 20, [floats([[4, 0], [2, 0]]), FOUR], [[2], [1], [0], [1]]),
        ("STFT(a, b)", 17, [RAMP, ONE], [[HALF]]),
        (
            "STFT(a, b, c)",
            17,
            [RAMP, TWO, floats([1, 2])],
            [[[[5, 0], [-3, 0]], [[11, 0], [-5, 0]]]],
        ),
        ("HannWindow(a)", 17, [FOUR], [0, 0.5, 1, 0.5]),
        ("BlackmanWindow(a)", 17, [FOUR], [0, 0.34, 1, 0.34]),
        ("HammingWindow<periodic=0>(a)", 17, [THREE], [4 / 46, 1, 4 / 46]),
        ("HammingWindow<periodic=0>(a)", 29, [THREE], [0.08, 1, 0.08]),
        (
            # The corners are at 0, 620 and 1789 Hz, in rows of 8000 / 15 Hz.
            "MelWeightMatrix(a, b, c, d, e)",
            17,
            [ONE, np.array(14), np.array(8000), floats(0), floats(4000)],
            [[0], [1], [0.5], [0], [0], [0], [0], [0]],
        ),
    ],
)
def test_the_right_value_and_no_other_near_it(node, opset, inputs, right):
    case = node_case(f"y = {node}", opset, *inputs)
    assert verdict_on(case, floats(right)) == "agree"
    assert verdict_on(case, floats(right) * 1.002) == "wrong-value"


def test_an_integer_window_may_lose_its_peak():
    case = node_case("y = HannWindow<output_datatype=6>(a)", 17, FOUR)
    verdicts = [verdict_on(case, got) for got in ([0, 0, 1, 0], [0, 0, 0, 0], [0, 1, 1, 1])]
    assert verdicts == ["agree", "agree", "wrong-value"]


def test_what_is_unspecified():
    one_point = node_case("y = HannWindow<periodic=0>(a)", 17, ONE)
    infinite = node_case("y = DFT(a)", 20, floats([[1], [math.inf]]))
    assert verdict_on(one_point, [1]) == verdict_on(infinite, [[0, 0], [0, 0]]) == "unspecified"


@pytest.mark.parametrize(
    ("node", "inputs"),
    [
        ("DFT<axis=-1>(a)", [RAMP]),
        (f"{IRFFT}(a)", [RAMP]),
        ("DFT(a)", [floats([[[1, 2, 3]]])]),
        ("STFT(a, b)", [RAMP, np.array(0)]),
        ("STFT(a, b, c, d)", [RAMP, ONE, floats([1, 1]), THREE]),
        ("HannWindow(a)", [np.array(0)]),
    ],
)
def test_an_invalid_case_is_refused(node, inputs):
    with pytest.raises(InvalidCase):
        expectations(node_case(f"y = {node}", 17, *inputs))
