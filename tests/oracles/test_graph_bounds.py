"""What a graph's outputs may be, when its nodes' errors add up."""

import numpy as np
import pytest
from helpers import floats, graph_case, node_case

from opdiff.core.dtypes import PrecisionProfile
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.judge.compare import compare
from opdiff.judge.expected import Expected
from opdiff.oracles.spread import THOROUGH

EXACT = graph_case(
    "(float[2] x) => (float[?] y) <float c = {3}> { a = Mul(x, c) y = Add(a, x) }",
    13,
    floats([1, 2]),
)
ROUNDED = graph_case(
    "(float[1] x) => (float[?] y) { a = Exp(x) b = Log(a) y = Sub(b, x) }", 13, floats([3])
)
STEP = graph_case(
    "(float[2] x) => (float[?] y) { a = Exp(x) b = Log(a) y = Floor(b) }", 13, floats([3, 3.5])
)
ZERO = graph_case("(float[1] x) => (float[?] y) { a = Relu(x) y = Neg(a) }", 13, floats([-0.0]))
CLIPPED_ZERO = graph_case(
    "(float[1] x) => (float[?] y) { a = Relu(x) y = Clip(a) }", 13, floats([-0.0])
)
BY_NEARLY_ZERO = graph_case(
    """(float[1] x) => (float[?] y) <bool c = {1}> {
        y = If(c) <then_branch = t () => (float[?] q) { s = Sigmoid(x) q = Div(x, s) },
            else_branch = e () => (float[?] n) { n = Neg(x) }>
    }""",
    13,
    floats([-60]),
)
HALF = graph_case(
    "(float[1] x) => (float[?] y) { a = Cast<to=10>(x) b = Neg(a) y = Cast<to=1>(b) }",
    13,
    floats([2049]),
)
CAST_AGAIN = graph_case(
    """(float[1] x) => (float[?] y) {
        a = Cast<to=10>(x) b = Cast<to=10>(a) c = Neg(b) y = Cast<to=1>(c)
    }""",
    13,
    floats([2049]),
)
CAST_BACK = graph_case(
    "(float[1] x) => (float[?] y) { a = Cast<to=10>(x) y = Cast<to=1>(a) }", 13, floats([2049])
)
TWO_READERS = graph_case(
    """(float16[1] x) => (float[?] y) {
        a = Atan(x) b = Neg(a) c = Max(b) d = Sub(c, b) y = Cast<to=1>(d)
    }""",
    13,
    floats([2], np.float16),
)
QUANTIZED = graph_case(
    """(float[1] x) => (uint8[?] y) <float s = {0.125}, uint8 z = {0}> {
        a = Sigmoid(x)
        y = QuantizeLinear(a, s, z)
    }""",
    13,
    floats([0]),
)


@pytest.mark.parametrize(
    ("case", "got", "verdict"),
    [
        (EXACT, [4, 8], "agree"),
        (EXACT, [4, 8.001], "wrong-value"),
        (ROUNDED, [5e-7], "agree"),  # cancellation leaves only the rounding
        (ROUNDED, [1e-2], "wrong-value"),
        (STEP, [2, 3], "agree"),  # either side of a step that rounding can cross
        (STEP, [3, 3], "agree"),
        (STEP, [3, 2], "wrong-value"),
        (ZERO, [0.0], "agree"),  # ruling graph-zero-sign
        (CLIPPED_ZERO, [0.0], "agree"),
        (CLIPPED_ZERO, [-0.0], "agree"),
        (BY_NEARLY_ZERO, [-np.inf], "unspecified"),
        (ZERO, [-0.0], "agree"),
        (ZERO, [1e-30], "wrong-value"),
        (HALF, [-2048], "agree"),
        (HALF, [-2049], "agree"),  # ruling kept-in-float32
        (HALF, [-3000], "wrong-value"),
        (CAST_AGAIN, [-2049], "agree"),
        (CAST_BACK, [2049], "wrong-value"),
        (TWO_READERS, [2.7e-4], "agree"),  # one of them may see it rounded
        (TWO_READERS, [1.0], "wrong-value"),
        (QUANTIZED, [4], "agree"),
        (QUANTIZED, [5], "imprecise"),  # ruling fused-quantization
        (QUANTIZED, [8], "wrong-value"),
    ],
)
def test_bounds(case, got, verdict):
    *_, widest = Expected(case, PrecisionProfile()).widened(THOROUGH)
    (expected,) = widest.outputs[0]
    dtype = np.uint8 if case is QUANTIZED else np.float32
    assert compare(expected, np.array(got, dtype)).verdict == verdict


@pytest.mark.parametrize(
    ("node", "opset", "inputs"),
    [
        ("y = Add(a, b)", 13, [floats([1, 2]), floats([1, 2, 3])]),
        ("y = Add(a, b)", 13, [floats([1]), floats([1], np.float64)]),
        ("y = Relu(a, b)", 13, [floats([1]), floats([1])]),
        ("y = LayerNormalization<stash_type=11>(a, b)", 17, [floats([1]), floats([1])]),
        (
            "y = BatchNormalization<spatial=0>(a, b, c, d, e)",
            8,
            [floats([[[1]]]), *[floats([1])] * 4],
        ),
        ("y = Concat(a)", 13, [floats([1])]),
        ("y = Range(a, b, c)", 13, [floats([0, 1]), floats(3), floats(1)]),
        ("y = QuantizeLinear(a, b, c)", 13, [floats([1]), floats(1), floats([0, 0], np.uint8)]),
    ],
)
def test_a_node_that_an_edit_has_spoilt_is_invalid(node, opset, inputs):
    with pytest.raises(InvalidCase):
        Expected(node_case(node, opset, *inputs, declared=False), PrecisionProfile())


@pytest.mark.parametrize(
    ("node", "inputs"),
    [
        ("y = Tile(a, b)", [floats([[1, 2]]), np.array([10**6, 10**6])]),
        ("y = Expand(a, b)", [floats(1), np.array([10**6, 10**6])]),
        ("y = Pad(a, b)", [floats([1]), np.array([0, 10**12])]),
        ("y = Range(a, b, c)", [floats(0), floats(1), floats(1e-12)]),
    ],
)
def test_a_result_of_absurd_size_is_never_computed(node, inputs):
    with pytest.raises(NoOracle):
        Expected(node_case(node, 13, *inputs, declared=False), PrecisionProfile())


@pytest.mark.parametrize(("number", "verdict"), [(0.0, "agree"), (1e-40, "wrong-value")])
def test_a_zero_in_a_sequence_may_have_either_sign(number, verdict):
    text = "(float[1] x) => (seq(float[1]) y) { n = Neg(x) y = SequenceConstruct(n) }"
    *_, widest = Expected(graph_case(text, 13, floats([0])), PrecisionProfile()).widened(THOROUGH)
    assert compare(widest.outputs[0][0], [floats([number])]).verdict == verdict
