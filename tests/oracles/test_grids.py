"""GridSample and AffineGrid, on values worked out from the text."""

import numpy as np
import pytest
from helpers import expectations, floats, node_case, verdict_on

from opdiff.core.errors import InvalidCase

NEAREST, MIRROR, BORDER = 'mode="nearest"', 'padding_mode="reflection"', 'padding_mode="border"'


@pytest.mark.parametrize(
    ("attributes", "place", "got", "verdict"),
    [
        ("align_corners=0", -1, 4, "agree"),
        ("align_corners=1", -1, 4, "wrong-value"),
        (BORDER, 1e20, 64, "agree"),
        (NEAREST, -0.5, 8, "agree"),  # 0.5 goes to the even cell
        (NEAREST, 0, 32, "agree"),
        (NEAREST, 0, 16, "wrong-value"),
        (f"{MIRROR}, align_corners=1", -3.5, 40, "agree"),  # the text's example: 0.5
        (MIRROR, -1.25, 8, "agree"),  # grid-mirror
        (f"{MIRROR}, {NEAREST}", -1.5, 8, "agree"),
        (f"{MIRROR}, {NEAREST}", -1.5, 16, "agree"),
        (f'{BORDER}, mode="cubic"', -1.125, 8, "agree"),  # grid-cubic
        (f'{BORDER}, mode="cubic"', -1.125, 8 - 8 * 0.03515625, "agree"),
        (BORDER, np.nan, 0, "unspecified"),  # lost-location
    ],
)
def test_grid_sample(attributes, place, got, verdict):
    x, grid = floats([[[8, 16, 32, 64]]]), floats([[[place]]])
    case = node_case(f"y = GridSample<{attributes}>(a, b)", 20, x, grid)
    assert verdict_on(case, [[[got]]]) == verdict


@pytest.mark.parametrize(
    ("got", "verdict"), [(8, "agree"), (np.nan, "unspecified"), (9, "unspecified")]
)
def test_an_infinity_beside_the_border_may_be_read_with_no_weight(got, verdict):
    x, grid = floats([[[8, np.inf]]]), floats([[[-2]]])
    assert (
        verdict_on(node_case(f"y = GridSample<{BORDER}>(a, b)", 20, x, grid), [[[got]]]) == verdict
    )


def test_every_location_is_on_a_lone_aligned_cell():
    case = node_case(
        "y = GridSample<align_corners=1>(a, b)", 20, floats([[[7]]]), floats([[[1e30]]])
    )
    assert verdict_on(case, [[[7]]]) == "agree"


def test_a_location_lists_the_innermost_axis_first():
    x, grid = floats([[[[1, 2], [3, 4]]]]), floats([[[[0.5, -0.5]]]])
    assert verdict_on(node_case("y = GridSample(a, b)", 16, x, grid), [[[[2]]]]) == "agree"
    with pytest.raises(InvalidCase, match="no mode linear"):
        expectations(node_case('y = GridSample<mode="linear">(a, b)', 16, x, grid))


@pytest.mark.parametrize(
    ("align_corners", "got", "verdict"),
    [
        (0, [[9, 0], [11, 0]], "agree"),
        (0, [[8, 0], [12, 0]], "wrong-value"),
        (1, [[8, -1], [12, -1]], "agree"),  # lone-position
        (1, [[8, 0], [12, 0]], "agree"),
    ],
)
def test_affine_grid(align_corners, got, verdict):
    theta, size = floats([[[2, 0, 10], [0, 1, 0]]]), np.array([1, 1, 1, 2])
    case = node_case(f"y = AffineGrid<align_corners={align_corners}>(a, b)", 20, theta, size)
    assert verdict_on(case, [[got]]) == verdict
