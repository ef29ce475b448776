"""What the heap is filled with, so that memory which a kernel leaves unwritten shows."""

from onnx import ModelProto, TensorProto

# For glibc's M_PERTURB: malloc fills with the complement of the low byte.
_NAN, _LARGE = 0x100, 0xA5
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)


def junk_for(model: ModelProto) -> int:
    """NaN shows even when multiplied by 0. As an integer it is -1, which a scale rounds away."""
    outputs = model.graph.output
    return _NAN if outputs and outputs[0].type.tensor_type.elem_type in _FLOATS else _LARGE
