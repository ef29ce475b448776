"""DequantizePacked: GGUF's block formats, as the operator's DequantizePacked.md lays them out.

Each decoder takes the fields of n blocks, each of shape (n, entries). The text rounds every
operation to float32, as NumPy does when both operands are float32, so the results are exact.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opdiff.core.dtypes import DTYPES, dtype_of, is_float
from opdiff.core.errors import NoOracle
from opdiff.core.expectation import Expectation
from opdiff.core.values import Array
from opdiff.operators import Context, oracle, require

_IQ4 = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_DOUBLED_E2M1 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])
# These look their values up in codebooks of thousands of rows, which the schema does not hold.
_WITH_CODEBOOKS = ("iq1_m", "iq1_s", "iq2_s", "iq2_xs", "iq2_xxs", "iq3_s", "iq3_xxs")


def _fields(data: Array, bits: int, run: int) -> Array:
    """Of each run of bytes in turn: the lowest `bits` of every byte, then the next, and so on."""
    runs = data.reshape(len(data), -1, 1, run)
    return np.asarray(runs >> np.arange(0, 8, bits)[:, None] & 2**bits - 1).reshape(len(data), -1)


def _times(scales: Array, codes: Array) -> Array:
    """Each scale multiplies an equal share of its block's codes."""
    each = np.repeat(scales, codes.shape[1] // scales.shape[1], axis=1)
    return np.asarray(each.astype(np.float32) * codes.astype(np.float32))


def _less_minima(d: Array, scales: Array, codes: Array, dmin: Array, minima: Array) -> Array:
    offsets = _times(_times(dmin, minima), np.ones_like(codes))
    return np.asarray(_times(_times(d, scales), codes) - offsets)


def _five_bits(high: Array, q: Array) -> Array:
    return np.asarray(_fields(q, 4, 16) + 16 * _fields(high, 1, 1))


def _q2_k(scales: Array, q: Array, d: Array, dmin: Array) -> Array:
    return _less_minima(d, scales % 16, _fields(q, 2, 32), dmin, scales // 16)


def _q3_k(mask: Array, q: Array, low: Array, high: Array, d: Array) -> Array:
    scales = _fields(low, 4, 8) + 16 * _fields(high, 2, 4) - 32
    return _times(_times(d, scales), _fields(q, 2, 32) + 4 * _fields(mask, 1, 32) - 4)


def _q4_k(d: Array, dmin: Array, packed: Array, *quants: Array) -> Array:
    """Q5_K too. The first four scales and minima lend their two top bits to the last four."""
    first, last = packed[:, :8], _fields(packed[:, 8:], 4, 4)
    scales, minima = (
        np.hstack([first[:, half] % 64, last[:, half] + 16 * (first[:, half] // 64)])
        for half in (slice(4), slice(4, 8))
    )
    codes = _fields(quants[-1], 4, 32) + sum(16 * _fields(high, 1, 32) for high in quants[:-1])
    return _less_minima(d, scales, codes, dmin, minima)


def _q6_k(low: Array, high: Array, scales: Array, d: Array) -> Array:
    return _times(_times(d, scales), _fields(low, 4, 64) + 16 * _fields(high, 2, 32) - 32)


def _iq4_xs(d: Array, high: Array, low: Array, q: Array) -> Array:
    scales = _fields(low, 4, 1) + 16 * _fields(high, 2, 1) - 32
    return _times(_times(d, scales), _IQ4[_fields(q, 4, 16)])


def _tq1_0(first: Array, second: Array, high: Array, d: Array) -> Array:
    """A byte is a fraction of 256, whose digits in base 3 are the codes."""
    parts = (first, 5), (second, 5), (high, 4)
    digits = [part * 3**place % 256 * 3 // 256 for part, places in parts for place in range(places)]
    return _times(d, np.hstack(digits) - 1)


def _mxfp4(exponent: Array, q: Array) -> Array:
    return _times(2.0 ** (exponent - 128), _DOUBLED_E2M1[_fields(q, 4, 16)])


def _nvfp4(scales: Array, q: Array) -> Array:
    """E4M3 without its sign bit. The byte 127 is 0, and 255 is 480."""
    exponent, digits = scales // 8 % 16, scales % 8
    halved = (digits + 8 * (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - 11)
    return _times(halved * (scales != 127), _DOUBLED_E2M1[_fields(q, 4, 8)])


@dataclass(frozen=True)
class Format:
    elements: int
    fields: str  # as NumPy writes a record
    decode: Callable[..., Array]

    @property
    def block(self) -> np.dtype[Any]:
        return np.dtype(self.fields).newbyteorder("<")


FORMATS = {
    "q4_0": Format(32, "f2, 16u1", lambda d, q: _times(d, _fields(q, 4, 16) - 8)),
    "q4_1": Format(32, "f2, f2, 16u1", lambda d, m, q: _times(d, _fields(q, 4, 16)) + m),
    "q5_0": Format(32, "f2, 4u1, 16u1", lambda d, *q: _times(d, _five_bits(*q) - 16)),
    "q5_1": Format(32, "f2, f2, 4u1, 16u1", lambda d, m, *q: _times(d, _five_bits(*q)) + m),
    "q8_0": Format(32, "f2, 32i1", _times),
    "q8_1": Format(32, "f2, f2, 32i1", lambda d, _, q: _times(d, q)),
    "q2_k": Format(256, "16u1, 64u1, f2, f2", _q2_k),
    "q3_k": Format(256, "32u1, 64u1, 8u1, 4u1, f2", _q3_k),
    "q4_k": Format(256, "f2, f2, 12u1, 128u1", _q4_k),
    "q5_k": Format(256, "f2, f2, 12u1, 32u1, 128u1", _q4_k),
    "q6_k": Format(256, "128u1, 64u1, 16i1, f2", _q6_k),
    "q8_k": Format(256, "f4, 256i1, 16i2", lambda d, q, _: _times(d, q)),
    "iq4_nl": Format(32, "f2, 16u1", lambda d, q: _times(d, _IQ4[_fields(q, 4, 16)])),
    "iq4_xs": Format(256, "f2, 2u1, 4u1, 128u1", _iq4_xs),
    "tq1_0": Format(256, "32u1, 16u1, 4u1, f2", _tq1_0),
    "tq2_0": Format(256, "64u1, f2", lambda q, d: _times(d, _fields(q, 2, 32) - 1)),
    "mxfp4": Format(32, "u1, 16u1", _mxfp4),
    "nvfp4": Format(64, "4u1, 32u1", _nvfp4),
    "q1_0": Format(128, "f2, 16u1", lambda d, q: _times(d, 2 * _fields(q, 1, 1) - 1)),
    "q2_0": Format(64, "f2, 16u1", lambda d, q: _times(d, _fields(q, 2, 1) - 1)),
}


@oracle("DequantizePacked", newest=29)
def dequantize_packed(
    ctx: Context, x: Array, *, format: str, shape: Sequence[int], output_dtype: int
) -> Expectation:
    family, _, name = format.partition(":")
    if name in _WITH_CODEBOOKS:
        raise NoOracle(f"no oracle for DequantizePacked with format {format}")
    require(family == "gguf" and name in FORMATS, f"there is no format {format!r}")
    layout, dtype = FORMATS[name], dtype_of(output_dtype)
    require(
        is_float(dtype) and dtype.itemsize > 1, "output_dtype must be a float of 16 bits or more"
    )
    require(shape and min(shape) >= 0, "shape needs a length, and none that is negative")
    require(shape[-1] % layout.elements == 0, f"rows must be blocks of {layout.elements}")
    count = math.prod(shape) // layout.elements
    require(x.shape == (count * layout.block.itemsize,), f"x must hold {count} blocks")
    return decoded(x, layout).reshape(shape).astype(dtype)


def decoded(x: Array, layout: Format) -> Array:
    """The elements of the blocks that these bytes hold, as float32."""
    if not x.size:
        return np.zeros(0, np.float32)
    blocks = np.frombuffer(x.tobytes(), layout.block)
    fields = (blocks[field].reshape(len(blocks), -1) for field in layout.block.names or ())
    wide = (f.astype(DTYPES["float32" if f.dtype.kind == "f" else "int64"]) for f in fields)
    return layout.decode(*wide)
