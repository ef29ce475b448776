from math import inf, nan

import numpy as np
import pytest
from helpers import expectations, node_case, verdict_on

from opdiff.core.dtypes import DTYPES, onnx_code
from opdiff.core.errors import InvalidCase
from opdiff.core.values import widened


def cast(values, source, target, more="", opset=25, op="Cast"):
    attributes = ", ".join(filter(None, [f"to={onnx_code(DTYPES[target])}", more]))
    return node_case(f"y = {op}<{attributes}>(a)", opset, np.array(values, DTYPES[source]))


E4M3, E5M2, E8M0 = "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"


@pytest.mark.parametrize(
    ("case", "right"),
    [
        (cast([200, -129], "int16", "int8"), [-56, 127]),
        (cast([-1, 8], "int32", "int4"), [-1, -8]),
        (cast([2**64 - 1], "uint64", "uint2"), [3]),
        (cast([-2], "int2", "uint64"), [2**64 - 2]),
        (cast([2.9, -2.9], "float32", "int32"), [2, -2]),
        (cast([2.0**63], "float64", "uint64"), [2**63]),
        (cast([nan, -0.0, 1e-300], "float64", "bool"), [True, False, True]),
        (cast([256], "int32", "bool"), [True]),
        (cast([2049, 2051, 65519, 65520], "float32", "float16"), [2048, 2052, 65504, inf]),
        (cast([2**62 + 2**38 + 1], "int64", "float32"), [2**62 + 2**39]),
        (cast([464, 465, -inf], "float32", E4M3), [448, 448, -448]),
        (cast([464, 465, inf], "float32", E4M3, "saturate=0"), [448, nan, nan]),
        (cast([61439, 61440], "float32", E5M2, "saturate=0"), [57344, inf]),
        (cast([inf, 1e9], "float32", "float8_e4m3fnuz", opset=23), [nan, 240]),
        (cast([inf, 1e9], "float32", "float8_e4m3fnuz", opset=24), [240, 240]),
        (cast([5, 7, -inf], "float32", "float4_e2m1fn", "saturate=0"), [4, 6, -6]),
        (cast([0, 2.5, inf], "float32", E8M0), [2.0**-127, 4, 2.0**127]),
        (cast([3.9], "float32", E8M0, 'round_mode="down"'), [2]),
        (cast([0, 2.9, 3], "float32", E8M0, 'round_mode="nearest", saturate=0'), [nan, 2, 4]),
        (cast(["1E2", "-iNf", "nan", "1e-310"], "string", "float64"), [100, -inf, nan, 1e-310]),
        (cast(["9007199254740993"], "string", "int64"), [2**53 + 1]),
        (cast([1.0], "float32", "int32", opset=26, op="BitCast"), [0x3F800000]),
        (cast([15], "uint4", "int4", opset=26, op="BitCast"), [-1]),
    ],
)
def test_exact_results(case, right):
    (result,) = expectations(case)
    assert isinstance(result, np.ndarray)
    np.testing.assert_array_equal(widened(result), np.array(right, widened(result).dtype))


@pytest.mark.parametrize(
    ("case", "got", "verdict"),
    [
        (cast([1 + 2**-8 + 2**-40], "float64", "bfloat16"), [1 + 2**-7], "agree"),
        (cast([1 + 2**-8 + 2**-40], "float64", "bfloat16"), [1], "imprecise"),
        (cast([1 + 2**-8 + 2**-20], "float64", "bfloat16"), [1], "wrong-value"),
        (cast([inf, inf], E5M2, E5M2), [57344, inf], "agree"),
        (cast([2.7], "float32", "int8"), [3], "wrong-value"),
        (cast([2.7, 2.7], "float32", "int4"), [2, 3], "agree"),
        (cast([2.5], "float32", "int4"), [3], "wrong-value"),
        (cast([2.0**31, nan], "float32", "int32"), [7, 7], "unspecified"),
        (cast([nan], "float32", "float4_e2m1fn"), [6], "unspecified"),
        (cast([-1], "float32", E8M0), [1], "unspecified"),
        (
            cast([3e38, 3e38], "float32", E8M0, 'round_mode="down", saturate=0'),
            [nan, 2.0**127],
            "agree",
        ),
        (cast([0.1, 1e10, -inf], "float32", "string"), ["0.1", "1e+10", "-INF"], "agree"),
        (cast([1 / 3], "float64", "string"), ["0.33333333"], "agree"),
        (cast([1 / 3], "float32", "string"), ["0.333333"], "wrong-value"),
        (cast([1], "float32", "string"), ["one"], "wrong-value"),
        (cast([65, 65], "int8", "string"), ["65", "65.0"], "agree"),
        (cast([65], "int8", "string"), ["A"], "wrong-value"),
        (cast([True, True], "bool", "string"), ["1", "True"], "agree"),
        (cast(["2.718"], "string", "int32"), [2], "unspecified"),
        (cast(["1e999"], "string", "float32"), [inf], "unspecified"),
        (cast([2], "uint8", "bool", opset=26, op="BitCast"), [False], "unspecified"),
    ],
)
def test_verdicts(case, got, verdict):
    assert verdict_on(case, got) == verdict


def test_castlike_without_its_round_mode_is_disputed():
    inputs = np.float32([3]), np.ones(1, DTYPES[E8M0])
    case = node_case('y = CastLike<round_mode="down">(a, b)', 24, *inputs)
    assert [verdict_on(case, [y]) for y in (2, 4, 8)] == ["agree", "disputed", "wrong-value"]


@pytest.mark.parametrize(
    "case",
    [
        cast([1], "float32", "complex64"),
        cast([1], "float32", E8M0, 'round_mode="even"'),
        cast([1], "float32", "int8", opset=26, op="BitCast"),
    ],
)
def test_invalid_cases_are_refused(case):
    with pytest.raises(InvalidCase):
        expectations(case)
