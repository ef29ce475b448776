"""OpenVINO, on the CPU unless the option `device` says otherwise."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

_NARROWED = {"float64": np.float32, "int64": np.int32, "uint64": np.int32, "uint32": np.int32}


@functools.cache
def _core() -> Any:
    import openvino

    return openvino.Core()


def start(model: bytes | str, names: list[str], options: dict[str, str]) -> Any:
    # Its default is bfloat16, where the CPU has that.
    settings = {"INFERENCE_PRECISION_HINT": "f32", **options}
    device = settings.pop("device", "CPU")
    if device == "CPU":
        settings.setdefault("INFERENCE_NUM_THREADS", "1")
    graph = _core().read_model(model)
    for kind in (port.element_type for port in (*graph.inputs, *graph.outputs)):
        if 0 < kind.bitwidth < 8 or kind.get_type_name().startswith("f8"):
            raise NotImplementedError("its Python API has no arrays of float8 or narrower types")
    for node in graph.get_ops():
        if node.get_type_name() == "Constant" and node.get_output_element_type(0).bitwidth > 16:
            data = node.get_data()
            # The ends of int64 only stand for "to the end", which it knows.
            _require_narrow(data[abs(data * 1.0) < 2**62] if data.dtype == np.int64 else data)
    compiled = _core().compile_model(graph, device, settings)
    request = compiled.create_infer_request()
    # It drops an input that nothing reads.
    used = [next((n for n in names if n in port.get_names()), None) for port in compiled.inputs]

    def run(inputs: list[Any]) -> list[Any]:
        given = dict(zip(names, map(_to_openvino, inputs)))
        ordered = list(given.values()) if len(used) == len(names) else [given[n] for n in used if n]
        request.infer(ordered, share_inputs=False)
        return [_from_openvino(tensor) for tensor in request.output_tensors]

    return run


def _require_narrow(array: Any) -> None:
    """Its documentation says that it holds these types in 32 bits, and integers signed."""
    narrow = _NARROWED.get(array.dtype.name)
    with np.errstate(all="ignore"):
        if narrow and not np.array_equal(array.astype(narrow), array, equal_nan=True):
            raise NotImplementedError("a number that does not fit in 32 bits")


def _to_openvino(array: Any) -> Any:
    import openvino

    if not isinstance(array, np.ndarray):
        raise NotImplementedError("its Python API has no sequences or optionals")
    _require_narrow(array)
    if array.dtype.name == "bfloat16":
        shape = openvino.Shape(list(array.shape))
        return openvino.Tensor(array.view(np.float16), shape, openvino.Type.bf16)
    return array.astype(str) if array.dtype == object else array


def _from_openvino(tensor: Any) -> Any:
    kind = tensor.element_type.get_type_name()
    if kind == "string":
        return np.asarray(tensor.str_data).reshape(tuple(tensor.shape))
    if kind == "bf16":
        import ml_dtypes

        return tensor.data.view(ml_dtypes.bfloat16).copy()
    return tensor.data.copy()
