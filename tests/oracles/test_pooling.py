import numpy as np
import pytest
from helpers import expectations, floats, node_case, verdict_on

from opdiff.core.errors import InvalidCase
from opdiff.core.expectation import allows_refusal, example_of


def pool(attributes, values, opset=22, dtype=np.float32):
    return node_case(f"y = AveragePool<{attributes}>(a)", opset, floats([[values]], dtype))


OVERHANG = "kernel_shape=[3], strides=[2], ceil_mode=1, count_include_pad=1"
IN_PADDING = "kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1"
VALID_CEIL = 'kernel_shape=[2], strides=[2], auto_pad="VALID", ceil_mode=1'
NEGATIVE_SAME = 'kernel_shape=[1], strides=[3], auto_pad="SAME_UPPER"'


@pytest.mark.parametrize(
    ("attributes", "opset", "values", "right"),
    [
        (OVERHANG, 10, [1, 2, 3, 4], [2, 3.5]),
        (OVERHANG, 19, [1, 2, 3, 4], [2, 3.5]),
        (OVERHANG + ", pads=[0,1]", 19, [3, 3, 3, 3, 6], [3, 4, 3]),
        (IN_PADDING, 10, [2, 4, 8], [2, 6]),
        ("kernel_shape=[3], strides=[3], ceil_mode=1", 22, [1, 2, 3, 4], [2, 4]),
        ('kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER"', 19, [1, 2, 3], [2, 2, 2]),
        ('kernel_shape=[2], auto_pad="SAME_UPPER"', 11, [2, 4], [3, 4]),
        ('kernel_shape=[2], auto_pad="SAME_LOWER"', 11, [2, 4], [2, 3]),
        ('kernel_shape=[2], auto_pad="SAME_LOWER", count_include_pad=1', 7, [2, 4], [1, 3]),
        ("kernel_shape=[2], pads=[1,0]", 1, [2, 4], [2, 3]),
        (VALID_CEIL, 10, [1, 3, 5, 7, 9], [2, 6]),
        ("kernel_shape=[2]", 22, [np.nan, 1, 3, np.inf], [np.nan, 2, np.inf]),
        ("kernel_shape=[3], strides=[2]", 10, [1, 2], []),
    ],
)
def test_right_values(attributes, opset, values, right):
    (result,) = expectations(pool(attributes, values, opset))
    np.testing.assert_array_equal(example_of(result), floats([[right]]), strict=True)


@pytest.mark.parametrize(
    ("case", "got", "verdict"),
    [
        (pool(OVERHANG, [1, 2, 3, 4]), [2, 7 / 3], "wrong-value"),
        (pool(IN_PADDING, [2, 4, 8], 19), [2, 6, 0], "disputed"),
        (pool(IN_PADDING, [2, 4, 8], 19), [2, 5, 0], "wrong-value"),
        (pool(IN_PADDING, [2, 4, 8], 22), [2, 6, 0], "wrong-shape"),
        (pool(VALID_CEIL, [1, 3, 5]), [2, 5], "disputed"),
        (pool("kernel_shape=[3], strides=[2]", [1, 2]), [1.5], "disputed"),
        (pool(NEGATIVE_SAME, [1, 2, 3]), [1], "agree"),
        (pool(NEGATIVE_SAME, [1, 2, 3]), [2], "agree"),
        (pool(NEGATIVE_SAME, [1, 2, 4]), [3], "wrong-value"),
        (pool(NEGATIVE_SAME, [1, 2, 4, 8, 16]), [1, 16], "wrong-value"),
        (pool("kernel_shape=[1], pads=[1,0]", [5]), [123, 5], "agree"),
        (pool("kernel_shape=[1], pads=[1,0], count_include_pad=1", [5]), [123, 5], "wrong-value"),
        (pool("kernel_shape=[1], pads=[0,1], count_include_pad=1", [5]), [5, 0], "agree"),
        (pool("kernel_shape=[1], pads=[0,1], count_include_pad=1", [5]), [5], "agree"),
        (pool("kernel_shape=[2]", [3e38, 3e38]), [np.inf], "imprecise"),
        (pool("kernel_shape=[2]", [1, 2]), [1.5 + 2**-23], "agree"),
        (pool("kernel_shape=[2]", [1, 2]), [1.5 + 2**-19], "imprecise"),
        (pool("kernel_shape=[2]", [1, 2]), [1.5 + 2**-14], "wrong-value"),
        (pool("kernel_shape=[2]", [1, 2], dtype=np.float64), [1.5 + 2**-30], "wrong-value"),
        (pool("kernel_shape=[2]", [1, 2], dtype=np.float16), [1.501], "imprecise"),
        (pool("kernel_shape=[2]", [6e4, 6e4], dtype=np.float16), [np.inf], "wrong-value"),
    ],
)
def test_rulings_and_bounds(case, got, verdict):
    assert verdict_on(case, [[got]]) == verdict


def test_only_a_kernel_longer_than_the_input_may_be_refused():
    assert allows_refusal(*expectations(pool("kernel_shape=[3], strides=[2]", [1, 2])))
    assert not allows_refusal(*expectations(pool(NEGATIVE_SAME, [1, 2, 3])))


@pytest.mark.parametrize(
    "attributes",
    [
        "kernel_shape=[9]",
        "kernel_shape=[1,1]",
        "kernel_shape=[1], strides=[0]",
        "kernel_shape=[1], pads=[-1,0]",
        'kernel_shape=[2], pads=[1,0], auto_pad="VALID"',
        'kernel_shape=[1], auto_pad="SAME"',
    ],
)
def test_invalid_cases_raise(attributes):
    with pytest.raises(InvalidCase, match="AveragePool"):
        expectations(pool(attributes, [1, 2]))
