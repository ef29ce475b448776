"""OpenVINO, on the CPU unless the option `device` says otherwise."""

from __future__ import annotations

from typing import Any

import numpy as np

PACKAGE = "openvino"
# Its documentation has float64 computed in float32. `load` turns its bfloat16 default off.
COMPUTES_IN = (("float16", "float32"), ("bfloat16", "float32"), ("float64", "float32"))
LIMITS = [
    (r"OpenVINO does not support the following ONNX operations|No conversion rule", "no kernel"),
]


def load(model: bytes | str, names: list[str], options: dict[str, str]) -> Any:
    import openvino as ov

    core, settings = ov.Core(), {"INFERENCE_PRECISION_HINT": "f32", **options}
    device = settings.pop("device", "CPU")
    if device == "CPU":
        settings.setdefault("INFERENCE_NUM_THREADS", "1")
    graph = core.read_model(model)

    def require_narrow(array: Any) -> None:
        """It documents that it holds 64-bit numbers in 32 bits."""
        kinds = {"float64": np.float32, "int64": np.int32, "uint64": np.int32, "uint32": np.int32}
        narrow = kinds.get(array.dtype.name)
        with np.errstate(all="ignore"):
            if narrow and not np.array_equal(array.astype(narrow), array, equal_nan=True):
                raise NotImplementedError("a number that does not fit in 32 bits")

    ports = [*graph.inputs, *graph.outputs]
    if any(p.element_type.bitwidth < 8 or "f8" in p.element_type.get_type_name() for p in ports):
        raise NotImplementedError("its Python API packs types of under 16 bits in its own way")
    for node in graph.get_ops():
        if node.get_type_name() == "Constant" and node.get_output_element_type(0).bitwidth > 16:
            data = node.get_data()
            require_narrow(data[np.abs(data) < 2**63 - 2] if data.dtype == np.int64 else data)
    compiled = core.compile_model(graph, device, settings)
    request = compiled.create_infer_request()

    def tensor(array: Any) -> Any:
        if not isinstance(array, np.ndarray):
            raise NotImplementedError("its Python API has no sequences or optionals")
        require_narrow(array)
        if array.dtype.name == "bfloat16":
            return ov.Tensor(array.view(np.float16), ov.Shape(list(array.shape)), ov.Type.bf16)
        return array.astype(str) if array.dtype == object else array

    def result(value: Any) -> Any:
        if value.element_type == ov.Type.string:
            return np.asarray(value.str_data).reshape(tuple(value.shape))
        if value.element_type == ov.Type.bf16:
            import ml_dtypes

            return value.data.view(ml_dtypes.bfloat16).copy()
        return value.data.copy()

    def run(inputs: list[Any]) -> list[Any]:
        given = dict(zip(names, map(tensor, inputs)))
        # It drops an input that nothing reads, and may give one an output's name too.
        used = [next(n for n in names if n in port.get_names()) for port in compiled.inputs]
        request.infer([given[name] for name in used], share_inputs=False)
        return [result(value) for value in request.output_tensors]

    return run
