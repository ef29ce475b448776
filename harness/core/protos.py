"""The parts of a model that are made most often, at a fraction of what onnx's helpers cost."""

import sys
from collections.abc import Iterable
from functools import cache, lru_cache

from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

from opdiff.core.dtypes import DType, onnx_code
from opdiff.core.values import Array

# Before this IR version every initializer had to be an input too.
FREE_INITIALIZERS = 4
FUNCTION_IR_VERSION = 8
_TYPES_SINCE = (("bfloat16", 4), ("float8", 9), (("int4", "uint4"), 10), ("float4", 11))


@lru_cache(maxsize=2048)
def declaration(name: str, dtype: DType, dims: tuple[int | str | None, ...]) -> ValueInfoProto:
    """Shared between callers, so it may be copied into a graph but never changed."""
    info = ValueInfoProto(name=name)
    tensor = info.type.tensor_type
    tensor.elem_type = onnx_code(dtype)
    tensor.shape.SetInParent()  # or a scalar's rank would be unknown
    add = tensor.shape.dim.add
    for dim in dims:
        if dim is None:
            add()
        elif isinstance(dim, str):
            add().dim_param = dim
        else:
            add().dim_value = dim
    return info


def tensor_proto(value: Array, name: str) -> TensorProto:
    if value.dtype.kind not in "biufc" or value.dtype.isbuiltin != 1 or sys.byteorder != "little":
        return numpy_helper.from_array(value, name)  # strings, and types that are packed
    code = onnx_code(value.dtype)
    return TensorProto(name=name, data_type=code, dims=value.shape, raw_data=value.tobytes())


@cache
def ir_version_of(opset: int) -> int:
    """The IR version of the first release of ONNX that had this opset."""
    return next(row[1] for row in helper.VERSION_TABLE if row[2] >= opset)


def ir_version_with(dtypes: Iterable[DType]) -> int:
    """The first that has these types. ONNX's own operators take none too new for their opset."""
    names = [dtype.name for dtype in dtypes]
    return max((ir for start, ir in _TYPES_SINCE for n in names if n.startswith(start)), default=0)
