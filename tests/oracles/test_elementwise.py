"""The elementwise oracles, on values worked out without them."""

from math import inf, nan

import numpy as np
import pytest
from helpers import expectations, node_case, verdict_on

from opdiff.core.errors import InvalidCase
from opdiff.core.expectation import allows_refusal, settled

AGREE, WRONG, IMPRECISE, OPEN = "agree", "wrong-value", "imprecise", "unspecified"
MAX = float(np.finfo(np.float32).max)
LOWEST = -(2**31)


def case_of(node, opset, dtype, *inputs):
    arrays = [x if isinstance(x, np.ndarray) else np.array(x, dtype) for x in inputs]
    return node_case(f"y = {node}({', '.join('abc'[: len(arrays)])})", opset, *arrays)


@pytest.mark.parametrize(
    ("node", "opset", "dtype", "inputs", "verdicts"),
    [
        ("Add", 14, "f4", (1, 2), [(3, AGREE), (3.0000002, IMPRECISE), (3.001, WRONG)]),
        ("Add", 14, "f4", (-0.0, 0), [(0, AGREE), (-0.0, AGREE)]),
        ("Add", 14, "f4", (MAX, MAX), [(inf, AGREE), (MAX, WRONG)]),
        ("Add", 14, "i8", (2**53, 1), [(2**53 + 1, AGREE), (2**53, WRONG)]),
        ("Add", 14, "i8", (2**63 - 1, 1), [(0, OPEN)]),
        ("Sub", 14, "u1", (1, 2), [(0, OPEN)]),
        ("Mul", 14, "i8", (2**31, -(2**32)), [(-(2**63), AGREE), (0, WRONG)]),
        ("Div", 14, "i4", ([-11, 11], [3, -3]), [([-3, -3], AGREE), ([-4, -4], WRONG)]),
        ("Div", 14, "i4", (LOWEST, -1), [(0, OPEN)]),
        ("Div", 14, "f4", ([-1, 0], 0), [([-inf, nan], AGREE), ([inf, nan], WRONG)]),
        ("Div", 14, "f4", (41, 41), [(1, AGREE), (0.99999994, AGREE)]),
        ("Div", 14, "f4", (4, 4), [(0.99999994, IMPRECISE)]),
        ("Mod", 13, "i4", ([-7, LOWEST], [3, -1]), [([2, 0], AGREE), ([-1, 0], WRONG)]),
        ("Mod<fmod=1>", 13, "i8", (-(2**53) - 1, 2), [(-1, AGREE), (0, WRONG)]),
        ("Mod", 28, "f4", ([-1, 1, 5.5], [inf, inf, -2]), [([inf, 1, -0.5], AGREE)]),
        ("Pow", 15, "i8", (3, 39), [(3**39, AGREE), (int(3.0**39), WRONG)]),
        ("Pow", 15, "i4", ([-1, 2], -3), [([-1, 0], AGREE), ([-1, 1], AGREE), ([0, 0], WRONG)]),
        ("Pow", 15, "i4", (3, np.array(1, "f4")), [(3, AGREE), (2, WRONG)]),
        ("Pow", 15, "f4", (-1, np.array(2**53 + 1)), [(-1, AGREE), (1, WRONG)]),
        ("Pow", 15, "f4", ([-8, nan, -2], [0.5, 0, 3]), [([nan, 1, -8], AGREE)]),
        ("Pow", 15, "f4", (-inf, 0.5), [(nan, OPEN)]),
        ("Max", 13, "f4", (nan, 1), [(nan, AGREE), (1, "disputed"), (0, WRONG)]),
        ("Min", 13, "f4", (0, -0.0), [(0, AGREE), (-0.0, AGREE)]),
        ("Mean", 13, "f4", ([1, 4], 2, 6), [([3, 4], AGREE), ([4.5, 6], WRONG)]),
        ("Mean", 13, "f4", (3e38, 3e38), [(inf, IMPRECISE)]),
        ("LessOrEqual", 16, "f4", ([nan, -0.0], 0), [([0, 1], AGREE), ([1, 1], WRONG)]),
        ("Where", 16, "f4", (np.array(True), -0.0, 1), [(-0.0, AGREE), (0, WRONG)]),
        ('BitShift<direction="LEFT">', 11, "u4", (1, 32), [(0, AGREE), (1, WRONG)]),
        ('BitShift<direction="RIGHT">', 28, "i1", (-8, [1, 8, -1]), [([-4, -1, -1], AGREE)]),
        ("Abs", 13, "i4", (LOWEST,), [(0, OPEN)]),
        ("Sign", 13, "f4", (nan,), [(0, OPEN)]),
        ("Round", 22, "f4", ([2.5, -0.25],), [([2, 0], AGREE), ([3, -0.0], WRONG)]),
        ("Ceil", 13, "f4", (-0.0,), [(0, WRONG)]),
        ("Sqrt", 13, "f4", ([2, inf],), [([1.4142137, inf], AGREE), ([1.414, inf], WRONG)]),
        ("Exp", 13, "f4", (88.5,), [(2.7230878e38, AGREE), (inf, WRONG)]),
        ("Expm1", 29, "f4", (1e-8,), [(1e-8, AGREE), (0, WRONG)]),
        ("Log1p", 29, "f4", ([-1, -2, -0.0],), [([-inf, nan, -0.0], AGREE)]),
        ("Sinh", 22, "f4", (89,), [(inf, WRONG)]),
        ("Asinh", 22, "f4", (1e-8,), [(0, IMPRECISE), (1e-3, WRONG)]),
        ("Sin", 22, "f4", (1e4,), [(-0.30561438, AGREE), (-0.3057, IMPRECISE), (-0.4, WRONG)]),
        ("Erf", 9, "i4", (-2,), [(0, AGREE), (-1, AGREE), (1, WRONG)]),
        ("Relu", 14, "f4", (nan,), [(nan, AGREE), (0, "disputed")]),
        ("PRelu", 16, "f4", ([0, 2], [-1, nan]), [([-0.0, 2], AGREE), ([0, nan], WRONG)]),
        ("LeakyRelu", 16, "f4", (-100,), [(-1, AGREE), (-10, WRONG)]),
        ("Selu<alpha=2.0, gamma=-3.0>", 22, "f4", ([-inf, 1],), [([6, -3], AGREE)]),
        ("Celu<alpha=-1.0>", 12, "f4", (-1,), [(-1.7182818, AGREE), (-1, "disputed")]),
        ("Gelu", 20, "f4", (1,), [(0.84134475, AGREE), (0.841192, WRONG)]),
        ("Gelu", 20, "f4", (-inf,), [(0, OPEN)]),
        ("HardSwish", 22, "f4", (1e38,), [(1e38, AGREE), (inf, IMPRECISE)]),
        ("Softplus", 22, "f4", (100,), [(100, AGREE), (inf, WRONG)]),
        ("Softplus", 22, "f4", (1e30,), [(1e30, AGREE), (inf, IMPRECISE)]),
        ("ThresholdedRelu", 22, "f4", ([1, nan],), [([0, 0], AGREE), ([1, 0], WRONG)]),
        ("ThresholdedRelu<alpha=0.3>", 22, "f2", (0.3,), [(0.3, AGREE), (0, AGREE)]),
        ("Shrink<bias=1.5>", 9, "i4", (5,), [(3, AGREE), (4, AGREE), (5, WRONG)]),
        ("Clip", 13, "f4", (inf,), [(inf, AGREE), (MAX, AGREE), (0, WRONG)]),
        ("Clip", 13, "f4", (5, 3, 1), [(1, AGREE), (3, WRONG)]),
        ("Clip<min=0.0>", 10, "f8", ([-1, 1e99],), [([0, 1e99], AGREE), ([0, MAX], AGREE)]),
    ],
)
def test_verdicts(node, opset, dtype, inputs, verdicts):
    case = case_of(node, opset, dtype, *inputs)
    assert [(got, verdict_on(case, got)) for got, _ in verdicts] == verdicts


@pytest.mark.parametrize(
    ("node", "opset", "dtype", "inputs", "allowed"),
    [
        ("Div", 14, "i4", (1, 0), True),
        ("Mod<fmod=1>", 13, "i4", (1, 2), True),
        ("Mod<fmod=1>", 28, "i4", (1, 2), False),
        ("Pow", 15, "i4", (2, -1), True),
        ("Clip", 12, "f4", (5, 3, 1), True),
        ("Clip", 13, "f4", (5, 3, 1), False),
    ],
)
def test_what_may_be_refused(node, opset, dtype, inputs, allowed):
    assert allows_refusal(expectations(case_of(node, opset, dtype, *inputs))[0]) == allowed


@pytest.mark.parametrize("node", ["Add", "Sub", "Mul", "Div", "Max", "Sum", "PRelu"])
def test_an_exact_result_can_feed_another_node(node):
    (result,) = expectations(case_of(node, 16, "f4", [-3, 5], 2))
    assert isinstance(settled(result), np.ndarray)


@pytest.mark.parametrize(
    ("node", "opset", "inputs", "problem"),
    [
        ("Add", 14, ([1, 2], [1, 2, 3]), "do not broadcast"),
        ("Add", 14, (1, np.array(1.0)), "one type"),
        ("Max", 7, ([1, 2], 1), "before version 8"),
        ("Mod", 13, (1, 2), "fmod=1"),
        ("PRelu", 16, (1, [1, 2]), "broadcast to X"),
        ("Clip", 13, (1, [1, 2]), "scalars"),
        ('Gelu<approximate="fast">', 20, (1,), "none or tanh"),
        ("SwiGLU", 28, ([1, 2], 1), "one shape"),
    ],
)
def test_invalid_cases(node, opset, inputs, problem):
    with pytest.raises(InvalidCase, match=problem):
        expectations(case_of(node, opset, "f4", *inputs))
