"""The matrix products, Einsum and Det."""

from math import inf, nan

import numpy as np
import pytest
from helpers import expectations, floats, node_case, verdict_on

from opdiff.core.errors import InvalidCase
from opdiff.core.expectation import allows_refusal


def node(text, opset, *inputs, dtype=np.float32):
    arrays = [x if isinstance(x, np.ndarray) else floats(x, dtype) for x in inputs]
    return node_case(f"y = {text}({', '.join('abcdefgh'[: len(inputs)])})", opset, *arrays)


def einsum(equation, *inputs, dtype=np.float32):
    return node(f'Einsum<equation="{equation}">', 12, *inputs, dtype=dtype)


def qlinear(a, b, a_scale=1, b_scale=1, y_scale=1):
    scales = [floats(scale) for scale in (a_scale, b_scale, y_scale)]
    zeros = [np.zeros(scale.shape, np.uint8) for scale in scales]
    inputs = a, scales[0], zeros[0], b, scales[1], zeros[1], scales[2], 1
    return node("QLinearMatMul", 10, *inputs, dtype=np.uint8)


SQUARE = [[1, 2], [3, 4]]
BIG = 2**53 + 1


@pytest.mark.parametrize(
    ("case", "right", "wrong"),
    [
        (node("MatMul", 13, [1, 2], [SQUARE]), [[7, 10]], [[5, 11]]),
        (node("MatMul", 13, [[]], np.zeros((0, 1), "f4")), [[0]], [[1e-30]]),
        (node("MatMul", 13, [0, 1], [inf, 1]), nan, 1),
        (node("MatMul", 13, [BIG], [1], dtype=np.int64), BIG, BIG - 1),
        (node("MatMul", 13, [1] * 300, [1] * 300, dtype=np.float16), 300, 290),
        (node("Gemm<transA=2, alpha=2.0>", 13, SQUARE, [[1], [1]], 1), [[9], [13]], [[7], [15]]),
        (node("Gemm<transA=1>", 29, [1, 2], SQUARE), [7, 10], [5, 11]),
        (node("Gemm<beta=0.0>", 29, [[2]], [[3]], nan), [[6]], [[nan]]),
        (node("Gemm<beta=-1.0>", 13, [[2]], [[3]], 7, dtype=np.int32), [[-1]], [[13]]),
        (
            node("GroupedMatMul", 29, [[2]], [[[3]], [[5]]], np.array([[1, 0]]), [[1], [2]]),
            [[[12], [7]]],
            [[[11], [8]]],
        ),
        (
            node("MatMulInteger", 10, SQUARE, [[1], [1]], [1, 3], dtype=np.int8),
            [[1], [1]],
            [[-1], [3]],
        ),
        (node("MatMulInteger", 10, [255, 255], np.int8([127, 127]), dtype=np.uint8), 64770, 32767),
        (qlinear([[5]], [[1]], y_scale=2), [[3]], [[4]]),
        (qlinear([[200]], [[1, 2]], b_scale=[0.5, 1]), [[101, 255]], [[101, 145]]),
        (einsum("aB", SQUARE), [[1, 3], [2, 4]], SQUARE),
        (einsum(" i i ", SQUARE), 5, 10),
        (einsum("i...,i", SQUARE, [1, 1]), [4, 6], [3, 7]),
        (einsum("ij->j", [[BIG]], dtype=np.int64), [BIG], [BIG - 1]),
        (einsum("i,i", [2048, 1, 1], [1, 1, 1], dtype=np.float16), 2050, 2000),
        (node("Det", 11, [[0, 2], [3, 4]]), -6, 6),
        (node("Det", 11, np.eye(40, dtype="f4")[::-1]), 1, 1.01),
        (node("Det", 11, np.zeros((0, 0), "f4")), 1, 0),
    ],
)
def test_a_right_and_a_wrong_result(case, right, wrong):
    assert verdict_on(case, right) == "agree"
    assert verdict_on(case, wrong) == "wrong-value"


@pytest.mark.parametrize(
    ("case", "got", "verdict"),
    [
        (node("MatMul", 13, [2**16], [2**15], dtype=np.int32), 0, "unspecified"),
        (node("MatMul", 13, [3e38, 3e38], [2, -2]), nan, "imprecise"),
        (node("Gemm<beta=0.0>", 13, [[2]], [[3]], nan), [[nan]], "unspecified"),
        (node("Gemm<alpha=0.0>", 13, [[inf]], [[3]], 1), [[1]], "unspecified"),
        (node("Gemm<alpha=0.5>", 13, [[3]], [[1]], dtype=np.int32), [[1]], "unspecified"),
        (qlinear([[15]], [[1]], y_scale=6), [[3]], "agree"),
        (qlinear([[15]], [[1]], y_scale=6), [[4]], "agree"),
        (einsum("i,j->", [2, -1], [inf]), inf, "unspecified"),
        (einsum("i,j->", [2048, 1], [3], dtype=np.float16), 6144, "agree"),
        (node("Det", 11, [[inf, 0], [0, 1]]), nan, "unspecified"),
    ],
)
def test_rulings(case, got, verdict):
    assert verdict_on(case, got) == verdict


def test_what_only_numpy_or_pytorch_gives_a_meaning_may_be_refused():
    for case in (einsum("i,i", [2], [1, 2]), einsum("...->", [2, 4])):
        assert verdict_on(case, 6) == "agree"
        assert allows_refusal(expectations(case)[0])
    assert not allows_refusal(expectations(einsum("...,...", [2], [1, 2]))[0])


@pytest.mark.parametrize(
    "case",
    [
        node("MatMul", 13, 1, [1]),
        node("MatMul", 13, [1, 2], [1]),
        node("Gemm", 13, [1], [[1]]),
        node("Gemm", 13, [[1]], [[1]], [1, 2]),
        node("GroupedMatMul", 29, [[2]], [[[3]]], np.array([[-1]])),
        node("MatMulInteger", 10, SQUARE, SQUARE, [1, 2, 3], dtype=np.int8),
        node("MatMulInteger", 10, [SQUARE], SQUARE, [1, 2], dtype=np.int8),
        node("MatMulInteger", 10, SQUARE, [SQUARE], 0, [1, 2], dtype=np.int8),
        node("MatMulInteger", 10, SQUARE, [SQUARE] * 2, 0, [[[1, 2]]], dtype=np.int8),
        einsum("ij", [1]),
        einsum("i->j", [1]),
        einsum("ii", [[1, 2]]),
        einsum("...,...", [1], SQUARE),
        node("Det", 11, [[1, 2]]),
    ],
)
def test_invalid_cases_are_refused(case):
    with pytest.raises(InvalidCase):
        expectations(case)
