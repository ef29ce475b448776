"""What converting a model to narrower types does to its nodes, and to its results."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from onnx import NodeProto

from opdiff.core.dtypes import DType, bit_width, is_float, is_integer
from opdiff.core.nodes import reads
from opdiff.core.values import Array, Value
from opdiff.operators import OpId
from opdiff.operators.schemas import opsets_by_version, schema_of

HANDS_ON = frozenset(
    {"Cast", "Dropout", "Identity", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}
)
_PACKED = ("MatMulNBits", "MatMulBnb4", "GatherBlockQuantized", "QMoE")  # several codes to a byte
_PRODUCTS = ("MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", *_PACKED[:2])
_PLAIN = dict.fromkeys(_PRODUCTS, "MatMul") | {"ConvInteger": "Conv", "QGemm": "Gemm"}
_PLAIN |= {"GatherBlockQuantized": "Gather", "QAttention": "Attention", "QMoE": "MoE"}
_RESULT_SCALES = ("y_scale", "c_scale", "z_scale")
_KEEPS_THE_ERROR = ("Add", "Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Tanh", "Unsqueeze")
_LEAST_WEIGHTS = 4  # fewer codes are a zero point
# The relative L2 error that rounding one tensor may add: about three times what is usual. For codes
# that is a step over the root of 12, with a spread of an eighth of the range.
_MARGIN = 3
_OF_CODES = {2: 0.5, 4: 0.15, 8: 0.027, 16: 0.002}
_OF_FLOATS = {"float16": 0.002, "bfloat16": 0.016}
_OF_NARROW_FLOATS = {4: 0.15, 6: 0.1, 8: 0.06}
_SAMPLE = 1 << 16


def plain_name(node: NodeProto) -> str:
    """Of the operator that a quantized one stands for."""
    return _PLAIN.get(node.op_type, node.op_type.removeprefix("QLinear"))


def is_a_product(node: NodeProto) -> bool:
    return plain_name(node) in ("Conv", "Gemm", "MatMul")


def quantizations_around(part: Sequence[NodeProto], nodes: Iterable[NodeProto]) -> list[NodeProto]:
    """Those without which the part would be fused in another way than it is in the model."""
    read = {name for node in part for name in node.input}
    made = {name for node in part for name in node.output}
    return [
        node
        for node in nodes
        if (node.op_type == "DequantizeLinear" and node.output[0] in read)
        or (node.op_type == "QuantizeLinear" and node.input[0] in made)
    ]


def scale_of(node: NodeProto, values: Mapping[str, Value]) -> tuple[float, float] | None:
    """The one scale and zero point of the codes that a node makes, if it is given them."""
    versions = opsets_by_version(op := OpId.of(node))
    formals = schema_of(op, max(versions)).inputs if versions and "Q" in node.op_type else ()
    slots = (n for n, formal in enumerate(formals) if formal.name.lower() in _RESULT_SCALES)
    given = [values.get(name) for name in node.input[next(slots, len(node.input)) :][:2]]
    scale, zero = (np.ravel(0 if each is None else each) for each in [*given, None, None][:2])  # type: ignore[arg-type]
    is_one = scale.size == zero.size == 1 and scale[0]
    return (float(scale[0]), float(zero[0])) if is_one else None


def size_of_terms(nodes: Sequence[NodeProto], values: Mapping[str, Value], name: str) -> float:
    """The L2 norm that the product behind a value has if its terms do not cancel; or else 0."""
    makers = {made: node for node in nodes for made in node.output}
    while (node := makers.get(name)) and node.op_type in _KEEPS_THE_ERROR:
        name = next((own for own in node.input if own in makers), "")
    if not node or node.op_type not in ("MatMul", "Gemm"):
        return 0
    flags = {attribute.name for attribute in node.attribute if attribute.i}
    a, b = (np.asarray(values[name], np.float32) for name in node.input[:2])
    a, b = (x.T if flag in flags else x for x, flag in ((a, "transA"), (b, "transB")))
    return math.sqrt(np.sum((a * a) @ (b * b)))


def rounding_errors(
    nodes: Sequence[NodeProto], values: Mapping[str, Value], weights: Mapping[str, Value]
) -> dict[str, float]:
    """The relative error that the roundings before each value explain, taken as independent."""
    places: dict[float, int] = {}  # for each size of error, a bit for every rounding of that size
    before: dict[str, int] = {}
    count = 0
    for node in nodes:
        own = 0
        for name in reads(node):
            own |= before.get(name, 0)
        for error in _roundings(node, values, weights):
            places[error] = places.get(error, 0) | 1 << count
            own, count = own | 1 << count, count + 1
        before |= dict.fromkeys(node.output, own)
    return {
        name: math.sqrt(sum(e * e * (own & bits).bit_count() for e, bits in places.items()))
        for name, own in before.items()
    }


def _roundings(
    node: NodeProto, values: Mapping[str, Value], weights: Mapping[str, Value]
) -> Iterator[float]:
    stored = [w for name in node.input if isinstance(w := weights.get(name), np.ndarray)]
    codes = [w for w in stored if w.size >= _LEAST_WEIGHTS and _is_code(w.dtype)]
    if codes and node.op_type in _PACKED:
        yield _OF_CODES.get(next((a.i for a in node.attribute if a.name.endswith("bits")), 4), 0.15)
    elif codes:
        yield _error_of(max(codes, key=np.size))
    result = values.get(node.output[0])
    if node.op_type in ("DynamicQuantizeMatMul", "DynamicQuantizeLSTM"):
        yield _error_in_steps(np.asarray(values[node.input[0]]), 8)
    elif isinstance(result, np.ndarray) and result.dtype.name in _OF_FLOATS:
        yield _OF_FLOATS[result.dtype.name]
    elif isinstance(result, np.ndarray) and "Q" in node.op_type and _is_code(result.dtype):
        yield _error_of(result)


def _is_code(dtype: DType) -> bool:
    return (is_integer(dtype) and dtype.itemsize <= 2) or (is_float(dtype) and dtype.itemsize == 1)


def _error_of(codes: Array) -> float:
    bits = bit_width(codes.dtype)
    return _error_in_steps(codes, bits) if is_integer(codes.dtype) else _OF_NARROW_FLOATS[bits]


def _error_in_steps(values: Array, bits: int) -> float:
    """Outliers, as a transformer has, make the steps large. A scale that is too large does not."""
    some = values.reshape(-1)[:: 1 + 2 * (values.size // _SAMPLE)].astype(np.float64)
    with np.errstate(all="ignore"):
        if some.size < _LEAST_WEIGHTS or not (spread := np.std(some)) > 0:
            return _OF_CODES[bits]
    step = (float(values.max()) - float(values.min())) / 2**bits
    measured = min(_MARGIN * step / math.sqrt(12) / float(spread), _OF_CODES[2])
    return max(_OF_CODES[bits], round(measured, 2))
