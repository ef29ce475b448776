"""ONNX element types, under the names that NumPy and ml_dtypes give them."""

from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from opdiff.core.errors import InvalidCase, unknown_name

DType: TypeAlias = np.dtype[Any]

STRING: DType = np.dtype(object)

_BY_ONNX_NAME: dict[str, DType] = {
    name.lower(): np.dtype(helper.tensor_dtype_to_np_dtype(code))
    for name, code in TensorProto.DataType.items()
    if code != TensorProto.UNDEFINED
}
_CODES = {dtype: TensorProto.DataType.Value(name.upper()) for name, dtype in _BY_ONNX_NAME.items()}
_BY_CODE: dict[int, DType] = {code: dtype for dtype, code in _CODES.items()}


@cache
def dtype_name(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


DTYPES: dict[str, DType] = {dtype_name(dtype): dtype for dtype in _BY_ONNX_NAME.values()}


def parse_dtype(name: str) -> DType:
    """The type that a user means by a NumPy name (float64) or an ONNX one (double)."""
    key = name.strip().lower()
    if key not in DTYPES and key not in _BY_ONNX_NAME:
        raise unknown_name("dtype", name, DTYPES)
    return DTYPES[key] if key in DTYPES else _BY_ONNX_NAME[key]


def onnx_code(dtype: DType) -> int:
    return _CODES[dtype]


def dtype_of(code: int) -> DType:
    """The type that an attribute such as `to` names by its number."""
    if code not in _BY_CODE:
        raise InvalidCase(f"{code} is not the number of a type")
    return _BY_CODE[code]


@cache
def is_float(dtype: DType) -> bool:
    return "float" in dtype_name(dtype)


@cache
def is_integer(dtype: DType) -> bool:
    return "int" in dtype_name(dtype)


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


@cache
def float_info(dtype: DType) -> Any:
    return ml_dtypes.finfo(dtype)


@cache
def integer_range(dtype: DType) -> tuple[int, int]:
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), int(info.max)


@cache
def bit_width(dtype: DType) -> int:
    """The bits of one real number. NumPy gives the narrowest types a whole byte each."""
    return int((float_info(dtype) if is_float(dtype) else ml_dtypes.iinfo(dtype)).bits)


@dataclass(frozen=True)
class PrecisionProfile:
    """The type that a backend does its arithmetic in, by the name of the type it is given."""

    computes_in: tuple[tuple[str, str], ...] = (("float16", "float32"), ("bfloat16", "float32"))
    # An oracle may then leave out what only widens its answer: other forms and readings, and what
    # is merely imprecise. A result may pass on such an answer, but never fail.
    first_look: bool = False
