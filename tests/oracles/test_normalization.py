import numpy as np
import pytest
from helpers import expectations, floats, node_case, verdict_on

from opdiff.core.errors import InvalidCase
from opdiff.core.expectation import example_of


def norm(attributes, opset, x, parameters, outputs="y", dtype=np.float32):
    attributes = f"<{attributes}>" if attributes else ""
    node = f"{outputs} = BatchNormalization{attributes}(a, b, c, d, e)"
    returned = len([name for name in outputs.split(",") if name.strip() != '""'])
    arrays = [floats(p if isinstance(p, list) else [p], dtype) for p in parameters]
    return node_case(node, opset, floats(x, dtype), *arrays, outputs=returned)


TRAINING = "training_mode=1, momentum=0.5, epsilon=0.0"


@pytest.mark.parametrize(
    ("case", "right"),
    [
        (norm("epsilon=0.0", 9, [1, 3, 7], (2, 1, 3, 4)), [[-1, 1, 5]]),
        (norm("epsilon=3.0, is_test=1", 6, [[7]], (2, 1, 3, 1)), [[[5]]]),
        (norm(TRAINING, 14, [[2], [10]], (1, 0, 0, 1), "y, m, v"), [[[-1], [1]], [3], [8.5]]),
        (norm(TRAINING, 14, [[2], [10]], (2, 1, 3, 4), 'y, "", ""'), [[[-1], [3]]]),
        (
            norm("spatial=0, epsilon=0.0", 7, [[[5, 5]]], ([[1, 2]], [[0, 0]], [[1, 1]], [[4, 1]])),
            [[[[2, 8]]]],
        ),
    ],
)
def test_right_values(case, right):
    assert [example_of(result).tolist() for result in expectations(case)] == right


def test_the_default_epsilon_shows_on_an_ordinary_variance():
    case = norm("", 15, [[1]], (1, 0, 0, 0.01))
    assert verdict_on(case, [[1 / np.sqrt(0.01 + 1e-5)]]) == "agree"
    assert verdict_on(case, [[10]]) == "wrong-value"


def test_a_default_may_be_taken_in_decimal():
    case = norm("", 15, [[1]], (1, 0, 0, 0), dtype=np.float64)
    for epsilon in (1e-5, float(np.float32(1e-5))):
        assert verdict_on(case, [[epsilon**-0.5]]) == "agree"


def test_the_folded_form_is_allowed_its_cancellation():
    x, scale, mean = np.float32([10_000.5, 0.3, 10_000])
    case = norm("epsilon=0.0", 15, [[x]], (scale, 0, mean, 1))
    folded = x * scale - mean * scale
    assert abs(folded - 0.15) > 1e-5
    assert verdict_on(case, [[folded]]) == "agree"
    assert verdict_on(case, [[0.3]]) == "wrong-value"


def test_a_variance_lost_to_cancellation_is_imprecise_but_excuses_no_nan():
    case = norm(TRAINING, 15, [[9999], [10_001]], (1, 0, 0, 1), "y, m, v")
    assert verdict_on(case, [[-1], [1]]) == "agree"
    assert verdict_on(case, [[-316], [316]]) == "imprecise"  # a variance of 0
    assert verdict_on(case, [[np.nan], [np.nan]]) == "wrong-value"


@pytest.mark.parametrize(("opset", "verdict"), [(9, "agree"), (14, "wrong-value")])
def test_only_old_versions_may_use_the_sample_variance(opset, verdict):
    mode, outputs = ("", "y, m, v, sm, sv") if opset < 14 else (", training_mode=1", "y, m, v")
    case = norm("momentum=0.5" + mode, opset, [[2], [10]], (1, 0, 0, 1), outputs)
    assert verdict_on(case, [8.5], output=2) == "agree"
    assert verdict_on(case, [16.5], output=2) == verdict


def test_is_test_0_with_one_output_may_mean_either_mode():
    case = norm("epsilon=0.0", 6, [[2], [10]], (1, 0, 0, 1))
    verdicts = [verdict_on(case, y) for y in ([[2], [10]], [[-1], [1]], [[0], [0]])]
    assert verdicts == ["agree", "agree", "wrong-value"]


def test_forms_that_part_on_infinity_leave_it_unspecified():
    assert verdict_on(norm("", 15, [[3]], (np.inf, 0, 1, 1)), [[np.nan]]) == "unspecified"
    assert verdict_on(norm("", 15, [[np.inf]], (2, 0, 1, 1)), [[np.nan]]) == "wrong-value"


def test_parameters_of_the_wrong_shape_raise():
    with pytest.raises(InvalidCase, match=r"shape \[2\]"):
        expectations(norm("", 15, [[1, 2]], (1, 0, 0, 1)))
