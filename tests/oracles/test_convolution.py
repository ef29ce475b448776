"""The convolutions, the pools other than AveragePool, and their inverses."""

import numpy as np
import pytest
from helpers import expectations, floats, node_case, verdict_on

from opdiff.core.errors import InvalidCase
from opdiff.core.expectation import allows_refusal

INF, NAN = np.inf, np.nan


def row(*values, dtype=np.float32):
    return floats([[values]], dtype)


def ints(*values):
    return np.array(values, np.int64)


def node(op, attributes, *inputs, opset=22, outputs="y"):
    names = ", ".join("abcdefghi"[: len(inputs)])
    written = f"<{attributes}>" if attributes else ""
    text = f"{outputs} = {op}{written}({names})"
    return node_case(text, opset, *inputs, outputs=outputs.count(",") + 1)


def transposed(attributes, x=(1, 2), w=(1, 10, 100), opset=22):
    return node("ConvTranspose", attributes, row(*x), row(*w), opset=opset)


def deformed(offset, attributes=""):
    return node("DeformConv", attributes, row(4, 8), row(1), row(*offset))


def quantized(x, y_scale, attributes="", zero=0):
    one, zero = floats(1), np.array(zero, np.uint8)
    x, w = (row(*x, dtype=np.uint8), one, zero), (row(1, dtype=np.uint8), one, zero * 0)
    return node("QLinearConv", attributes, *x, *w, floats(y_scale), zero * 0)


def folded(values, dtype):
    """Two blocks of two cells over an image of three."""
    return node("Col2Im", "", np.array([values], dtype), ints(1, 3), ints(1, 2))


UPPER, LOWER = 'auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"'
DILATED_SAME = node("Conv", UPPER + ", dilations=[2]", row(1, 2, 3), row(1, 10))
NEGATIVE_SAME = node("Conv", LOWER + ", strides=[2]", row(1, 2), row(3))
PADDED_INFINITY = node("Conv", "pads=[1,0]", row(2), row(INF))
NO_CHANNELS = node("Conv", "", floats(np.ones((1, 0, 2))), floats(np.ones((1, 0, 1))), floats([5]))
SHORT_KERNEL = transposed(UPPER + ", strides=[2]", w=(1,))
SAME_AND_EXTRA = transposed(UPPER + ", strides=[2], output_padding=[1]")
PAST_STRIDE = transposed("dilations=[2], output_padding=[1]", w=(1,))
TOO_LONG = transposed("strides=[3], output_shape=[6]", w=(1,))
UNPOOL = node("MaxUnpool", "kernel_shape=[2]", row(4, 5), ints(1, 1).reshape(1, 1, 2))


@pytest.mark.parametrize(
    ("case", "got", "verdict"),
    [
        (DILATED_SAME, [20, 31, 2], "agree"),
        (DILATED_SAME, [31, 2], "wrong-shape"),
        (NEGATIVE_SAME, [3], "agree"),
        (NEGATIVE_SAME, [6], "agree"),
        (node("Conv", "pads=[0,2]", row(2), row(3)), [6], "wrong-shape"),
        (node("Conv", "strides=[2]", row(2), row(3, 4)), [6], "disputed"),
        (PADDED_INFINITY, [0, INF], "agree"),
        (PADDED_INFINITY, [NAN, INF], "agree"),
        (PADDED_INFINITY, [NAN, NAN], "wrong-value"),
        (NO_CHANNELS, [5, 5], "agree"),
        (NO_CHANNELS, [0, 0], "wrong-value"),
        (node("Conv", "", row(1, 1), row(1, 1), floats([2**24])), [2**24], "agree"),
        (node("Conv", "", row(1, 1), row(1, 1e-3)), [1], "wrong-value"),
        (transposed("strides=[2]"), [1, 10, 102, 20, 200], "agree"),
        (transposed("strides=[2], pads=[1,2], output_padding=[1]"), [10, 102, 20], "agree"),
        (transposed("strides=[2], pads=[1,2], output_padding=[1]"), [10, 102, 0], "wrong-value"),
        (transposed("output_shape=[3]"), [12, 120, 200], "agree"),
        (transposed("output_shape=[3]"), [1, 12, 120], "wrong-value"),
        (transposed("output_shape=[3]", opset=10), [1, 12, 120], "agree"),
        (transposed("output_shape=[3], " + UPPER), [1, 12, 120], "agree"),
        (TOO_LONG, [1, 0, 0, 2, 0, 0], "agree"),
        (TOO_LONG, [0, 1, 0, 0, 2, 0], "agree"),
        (TOO_LONG, [0, 0, 1, 0, 0, 2], "wrong-value"),
        (SHORT_KERNEL, [1, 0, 2, 0], "agree"),
        (SHORT_KERNEL, [1, 0, 2], "disputed"),
        (SAME_AND_EXTRA, [10, 102, 20, 200], "agree"),
        (SAME_AND_EXTRA, [1, 10, 102, 20, 200], "disputed"),
        (PAST_STRIDE, [1, 2, 0], "agree"),
        (deformed([0.25, -0.5]), [5, 6], "agree"),
        (deformed([-0.5, 0.5]), [2, 4], "agree"),
        (deformed([-0.5, 0.5]), [0, 0], "agree"),
        (deformed([-0.5, 0.5]), [4, 8], "wrong-value"),
        (deformed([0.5, 0, 0], "pads=[1,0]"), [0, 4, 8], "wrong-value"),
        (deformed([3e38, NAN]), [0, 7], "agree"),
        (deformed([3e38, NAN]), [4, 7], "wrong-value"),
        (quantized([1, 3, 200], 2), [0, 2, 100], "agree"),
        (quantized([1, 3, 200], 2), [1, 1, 100], "agree"),
        (quantized([1, 3, 200], 0.5), [2, 6, 144], "wrong-value"),
        (quantized([9], 1, "pads=[1,0]", zero=7), [0, 2], "agree"),
        (node("MaxPool", "kernel_shape=[2], pads=[1,0]", row(-3, -2)), [-3, -2], "agree"),
        (node("MaxPool", "kernel_shape=[2], pads=[1,0]", row(-3, -2)), [0, -2], "wrong-value"),
        (node("MaxPool", "kernel_shape=[2]", row(NAN, 1, 2)), [1, 2], "disputed"),
        (node("MaxPool", "kernel_shape=[2]", row(0, -0.0, -1)), [-0.0, -0.0], "agree"),
        (node("MaxPool", "kernel_shape=[2]", row(0, -0.0, -1)), [0, 0], "wrong-value"),
        (node("GlobalMaxPool", "", row(-INF, -INF)), [-3.4028235e38], "wrong-value"),
        (node("GlobalAveragePool", "", row(1, 2, 6)), [3], "agree"),
        (node("GlobalLpPool", "p=1", row(-3, 4)), [7], "agree"),
        (node("GlobalLpPool", "p=3", row(-3, 4, 5)), [162 ** (1 / 3)], "wrong-value"),
        (node("LpPool", "kernel_shape=[2], pads=[2,0]", row(3, 4)), [0, 3, 5], "agree"),
        (node("LpPool", "kernel_shape=[1]", row(1e30)), [INF], "imprecise"),
        (UNPOOL, [0, 4, 0], "agree"),
        (UNPOOL, [0, 5, 5], "wrong-value"),
    ],
)
def test_verdicts(case, got, verdict):
    assert verdict_on(case, [[got]]) == verdict


TIED = node("MaxPool", "kernel_shape=[3]", row(7, 1, 7), outputs="y, z")
SQUARES = floats([[[[0, 1], [0, 0]], [[0, 0], [1, 0]]]])
COLUMN_MAJOR = node("MaxPool", "kernel_shape=[2,2], storage_order=1", SQUARES, outputs="y, z")
CAUSAL = node(
    "CausalConvWithState",
    "dilation=2",
    *(row(3), row(1, 10), floats([100]), row(1, 2)),
    opset=29,
    outputs="y, z",
)


@pytest.mark.parametrize(
    ("case", "output", "got", "verdict"),
    [
        (TIED, 1, [[[0]]], "agree"),
        (TIED, 1, [[[2]]], "agree"),
        (TIED, 1, [[[1]]], "wrong-value"),
        (COLUMN_MAJOR, 1, [[[[2]], [[5]]]], "agree"),
        (COLUMN_MAJOR, 1, [[[[4]], [[3]]]], "agree"),
        (COLUMN_MAJOR, 1, [[[[1]], [[6]]]], "wrong-value"),
        (CAUSAL, 0, [[[131]]], "agree"),
        (CAUSAL, 1, [[[2, 3]]], "agree"),
        (folded([[1, 2], [10, 20]], np.float32), 0, [[[[1, 12, 20]]]], "agree"),
        (folded([[1, 2], [10, 20]], np.float32), 0, [[[[1, 10, 20]]]], "wrong-value"),
        (folded([[1, 2**60], [1, 2]], np.int64), 0, [[[[1, 2**60, 2]]]], "wrong-value"),
        (folded([[1, 100], [100, 2]], np.int8), 0, [[[[1, 127, 2]]]], "agree"),
        (folded([[1j, 2], [1j, 2]], np.complex64), 0, [[[[1j, 2 + 1j, 2]]]], "agree"),
        (folded([[0, 1], [1, 0]], bool), 0, [[[[0, 1, 0]]]], "agree"),
        (folded([["a", "b"], ["c", "d"]], object), 0, [[[["a", "", "d"]]]], "agree"),
    ],
)
def test_other_outputs_and_types(case, output, got, verdict):
    assert verdict_on(case, got, output) == verdict


@pytest.mark.parametrize(
    ("case", "allowed"),
    [
        (PAST_STRIDE, True),
        (transposed("output_shape=[5]"), True),
        (TOO_LONG, False),
        (SHORT_KERNEL, False),
        (node("Conv", "", row(1), row(1, 2)), True),
        (node("Col2Im", "", row(1), ints(1), ints(1)), True),
        (folded([[1, 2], [10, 20]], np.float32), False),
    ],
)
def test_which_models_may_be_refused(case, allowed):
    assert allows_refusal(expectations(case)[0]) == allowed


@pytest.mark.parametrize(
    ("case", "problem"),
    [
        (node("Conv", "group=2", row(1), row(1)), "2 groups"),
        (node("Conv", "kernel_shape=[2]", row(1, 2), row(1)), "kernel_shape"),
        (node("Conv", "", row(1), row(1), floats([1, 2])), "bias"),
        (node("Conv", "", SQUARES, SQUARES[:, :1]), "channels"),
        (transposed("output_padding=[1]"), "output_padding"),
        (transposed("pads=[3,3]"), "pads are longer"),
        (deformed([0]), "offset must have shape"),
        (node("GlobalMaxPool", "", floats([[1]])), "spatial axis"),
        (node("MaxUnpool", "kernel_shape=[1]", row(4), ints(1).reshape(1, 1, 1)), "out of range"),
        (node("Col2Im", "", row(1), ints(2, 2), ints(1, 1)), "must have shape"),
    ],
)
def test_invalid_cases(case, problem):
    with pytest.raises(InvalidCase, match=problem):
        expectations(case)
