"""A case as a request to a worker."""

from collections.abc import Sequence

from google.protobuf.message import EncodeError
from onnx import ModelProto, TensorProto
from onnx.external_data_helper import load_external_data_for_model

from opdiff.backends.worker import values
from opdiff.backends.worker.adapter import Optimization
from opdiff.backends.worker.values import Message
from opdiff.core.case import Case, fed_inputs
from opdiff.core.errors import OpdiffError

# Dirtying a session's heap costs as much as a small model does. Between the cases of a batch that
# get it, the heap holds what they have left, which shows unwritten memory nearly as well.
_DIRTY_EVERY = 8
# For glibc's M_PERTURB: malloc fills with the complement of the low byte.
_NAN, _LARGE = 0x100, 0xA5
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)


def run_request(
    case: Case, optimizations: Sequence[Optimization], place: int, reads_files: bool
) -> Message:
    model = case.model if reads_files else _with_its_weights(case)
    request = {
        "ask": "run",
        "model": model.SerializeToString(),
        "optimizations": optimizations,
        "threads": case.threads,
        "names": [info.name for info in fed_inputs(model.graph)],
        "runs": [[values.encode(value) for value in run] for run in case.inputs],
    }
    nodes = model.graph.node
    is_graph = len(nodes) > 1 and sum(node.op_type != "Constant" for node in nodes) > 1
    if is_graph or place % _DIRTY_EVERY == 0:
        request["junk"] = junk_for(model)
    if case.mistake:  # an optimizer may put a kernel with fewer checks in the node's place
        request["go_on"] = True
    if case.weights and reads_files:
        request["folder"] = str(case.weights.folder)
    return request


def _with_its_weights(case: Case) -> ModelProto:
    if not case.weights:
        return case.model
    model = ModelProto.FromString(case.model.SerializeToString())
    load_external_data_for_model(model, str(case.weights.folder))
    try:
        model.ByteSize()
    except EncodeError:
        raise OpdiffError("a model of over 2 GB needs a backend that reads external data") from None
    return model


def junk_for(model: ModelProto) -> int:
    """What to fill the heap with. NaN survives a product with 0, but as an integer it is -1."""
    outputs = model.graph.output
    return _NAN if outputs and outputs[0].type.tensor_type.elem_type in _FLOATS else _LARGE
