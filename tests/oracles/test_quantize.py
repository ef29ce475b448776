"""Quantizing, dequantizing and packing."""

import zlib
from math import inf, nan

import numpy as np
import pytest
from helpers import expectations, floats, node_case, verdict_on

from opdiff.core.dtypes import DTYPES
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.oracles.onnx.quantization.gguf import FORMATS


def typed(name):
    return lambda values: np.array(values, DTYPES[name])


i8, u8, i32, i4, f16 = map(typed, ("int8", "uint8", "int32", "int4", "float16"))
e4m3, fnuz = typed("float8_e4m3fn"), typed("float8_e4m3fnuz")


def node(text, *inputs, opset=29):
    arrays = [x if isinstance(x, np.ndarray) else floats(x) for x in inputs]
    return node_case(f"y = {text}({', '.join('abc'[: len(inputs)])})", opset, *arrays)


Q, DQ = "QuantizeLinear", "DequantizeLinear"


@pytest.mark.parametrize(
    ("case", "right", "wrong"),
    [
        (node(Q, [1, 3, 5], 2), [0, 2, 2], [1, 2, 3]),
        (node(Q, [1], 2, i8(1)), [1], [2]),
        (node(Q, [3e9, -inf], 1, i4(0)), [7, -8], [-8, -8]),
        (node(Q, [[4, 4]], [1, 2]), [[4, 2]], [[4, 4]]),
        (node(Q + "<axis=0, block_size=2>", [4, 4, 4], [1, 2]), [4, 4, 2], [4, 2, 2]),
        (node(Q, [0.25], 1, e4m3(1)), [1.25], [0.25]),
        (node(Q + "<saturate=0>", [500], 1, e4m3(0)), [nan], [448]),
        (node(Q, [inf], 1, fnuz(0), opset=24), [240], [nan]),
        (node(Q + "<precision=1>", [2.5001], f16(1)), [3], [2]),
        (node(DQ, i8([-128]), 0.5, i8(127)), [-127.5], [0.5]),
        (node(DQ + "<axis=-1, block_size=2>", i4([1, 1, 1]), [1, 2]), [1, 1, 2], [1, 2, 2]),
        (node(DQ + "<output_dtype=10>", i32([1000]), 3), [3000], [3100]),
        (node("Pack<bits=5>", u8([[1, 2, 3], [31, 0, 16]])), [[65, 12], [31, 64]], [[0, 0]] * 2),
        (node("Pack<radix=3, group_size=5>", u8([1, 2])), [7], [5]),
        (node("Unpack<bits=3>", u8([255]), np.array(2)), [7, 7], [7, 31]),
    ],
)
def test_a_right_and_a_wrong_result(case, right, wrong):
    assert verdict_on(case, right) == "agree"
    assert verdict_on(case, wrong) == "wrong-value"


@pytest.mark.parametrize(
    ("case", "got", "verdict"),
    [
        (node(Q, [7.5, 7.5], 3), [2, 3], "agree"),
        (node(Q, [2.5001, 2.5001], f16(1)), [2, 3], "agree"),
        (node(Q, [inf, inf], 1, fnuz(0), opset=23), [nan, 240], "agree"),
        (node(Q, [nan], 1), [0], "unspecified"),
        (node(DQ, i32([3]), 1, i32(1)), [2], "unspecified"),
        (node("Pack<bits=1>", u8([2])), [0], "unspecified"),
    ],
)
def test_rulings(case, got, verdict):
    assert verdict_on(case, got) == verdict


@pytest.mark.parametrize(
    ("x", "results", "verdict"),
    [
        ([-2.5, 252.5, 0.5], ([0, 254, 2], 1, 2), "agree"),
        ([-2.5, 252.5, 0.5], ([0, 255, 3], 1.01, 3), "wrong-value"),
        ([255, 510], ([128, 255], 2, 0), "agree"),
        ([0], ([0], 1, 0), "agree"),
        ([], ([], 1, 0), "agree"),
        ([inf], ([0], 1, 0), "unspecified"),
    ],
)
def test_dynamic_quantization(x, results, verdict):
    case = node_case("y, s, z = DynamicQuantizeLinear(a)", 11, floats(x), outputs=3)
    assert [verdict_on(case, got, slot) for slot, got in enumerate(results)] == [verdict] * 3


# Of what the package gguf 0.19.0 decodes the bytes below to. It lacks the other four formats.
CHECKSUMS = {
    "q4_0": 0xF419D63D,
    "q4_1": 0x6A79DECC,
    "q5_0": 0xC6F8F818,
    "q5_1": 0x9F27F859,
    "q8_0": 0xBA22669F,
    "q2_k": 0xCEE03E8D,
    "q3_k": 0x2B7087DD,
    "q4_k": 0x4D77F20E,
    "q5_k": 0x751D9D23,
    "q6_k": 0x382D6739,
    "iq4_nl": 0x2FA43EC0,
    "iq4_xs": 0xB0793055,
    "tq1_0": 0x793977C5,
    "tq2_0": 0xCCD0F9B9,
    "mxfp4": 0x6458F5A1,
    "nvfp4": 0xEC59EC41,
}


@pytest.mark.parametrize("name", CHECKSUMS)
def test_packed_formats_decode_as_in_gguf(name):
    layout = FORMATS[name]
    payload = u8((np.arange(4 * layout.block.itemsize) ** 2 * 7 + 11) % 251)
    case = node(f'DequantizePacked<format="gguf:{name}", shape=[{4 * layout.elements}]>', payload)
    assert zlib.crc32(np.nan_to_num(expectations(case)[0]).tobytes()) == CHECKSUMS[name]


def test_a_format_with_a_codebook_has_no_oracle():
    with pytest.raises(NoOracle):
        node('DequantizePacked<format="gguf:iq1_s", shape=[256]>', u8([0] * 50))


@pytest.mark.parametrize(
    "case",
    [
        node(Q, [1, 2], [1, 2]),
        node(Q + "<output_dtype=3>", [1], 1, u8(0)),
        node(DQ + "<axis=0, block_size=2>", i8([1, 2, 3]), [1]),
        node("Pack", u8([1])),
        node("Pack<radix=256, group_size=8>", u8([1])),
        node("Unpack<bits=4>", u8([1]), np.array(3)),
        node('DequantizePacked<format="gguf:q4_0", shape=[32]>', u8([0])),
        node('DequantizePacked<format="q4_0", shape=[32]>', u8([0] * 18)),
    ],
)
def test_invalid_cases_are_refused(case):
    with pytest.raises(InvalidCase):
        expectations(case)
