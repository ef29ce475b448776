"""The runtime's own unoptimized result, in place of an oracle that opdiff lacks.

It says nothing of the kernel. It does show an optimizer that changes the result by far more than
rounding the inputs would.
"""

import numpy as np
from onnx import ModelProto
from onnx.numpy_helper import from_array, to_array

from opdiff.backends.client import Worker
from opdiff.backends.worker.adapter import OFF
from opdiff.core.case import Case
from opdiff.core.dtypes import dtype_of, float_info, is_float, is_integer
from opdiff.core.expectation import Expectation, Unspecified, Within
from opdiff.core.values import Array, Value, widened

_OPEN = Unspecified("a node has no oracle, and no steady result of its own")
_NUDGES = 2


def stand_in(worker: Worker, timeout: float, model: ModelProto) -> list[Expectation]:
    """An expectation for each output of the model's one node."""
    slots, runs = list(model.graph.node[0].output), list[list[Value]]()
    for seed in range(1 + _NUDGES):
        reply = worker.run(Case(_nudged(model, seed) if seed else model, ((),)), OFF, timeout)
        if reply.status != "ran" or len(reply.outputs[0]) != len(model.graph.output):
            return [_OPEN] * len(slots)
        runs.append(reply.outputs[0])
    outputs = zip(model.graph.output, *runs, strict=True)
    results = {info.name: _around(*values) for info, *values in outputs}
    return [results.get(name, _OPEN) for name in slots]


def _nudged(model: ModelProto, seed: int) -> ModelProto:
    """With each float about one unit in the last place up or down."""
    nudged, rng = ModelProto(), np.random.default_rng(seed)
    nudged.CopyFrom(model)
    for tensor in nudged.graph.initializer:
        if is_float(dtype := dtype_of(tensor.data_type)):
            value, info = widened(to_array(tensor)), float_info(dtype)
            moved = value * (1 + float(info.eps) * rng.choice((-1, 1), value.shape))
            moved = np.where(np.abs(moved) <= float(info.max), moved, value)
            tensor.CopyFrom(from_array(moved.astype(dtype), tensor.name))
    return nudged


def _around(value: Value, *others: Value) -> Expectation:
    arrays = [other for other in others if isinstance(other, np.ndarray)]
    if not isinstance(value, np.ndarray) or [a.shape for a in arrays] != [value.shape] * _NUDGES:
        return _OPEN
    if not (is_float(value.dtype) or is_integer(value.dtype)):
        return value if all(np.array_equal(value, other) for other in arrays) else _OPEN
    first, *rest = (array.astype(np.float64) for array in (value, *arrays))
    with np.errstate(all="ignore"):
        moved = np.max([np.nan_to_num(np.abs(other - first), posinf=0) for other in rest], axis=0)
    if is_integer(value.dtype):  # a quantized result may round to the next code
        return Within(value, np.maximum(moved, value.itemsize == 1))
    last_place = float(float_info(value.dtype).eps) * np.where(np.isfinite(first), abs(first), 0)
    return Within(value, _widest_in_row(2 * moved + last_place))


def _widest_in_row(bound: Array) -> Array:
    """Two nudges may leave an element where it was by chance, but hardly its whole row."""
    return np.asarray(bound.max(axis=-1, keepdims=True, initial=0) if np.ndim(bound) else bound)
