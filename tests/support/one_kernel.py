"""onnxruntime, with a fault in the kernel of one node. Options: `op`, and maybe `mark`."""

import onnxruntime
from onnx import AttributeProto, ModelProto, numpy_helper

from opdiff.core.case import fed_inputs

_MARKED_BYTES = 16


def mark_of(tensor):
    return "x" + numpy_helper.to_array(tensor).tobytes()[:_MARKED_BYTES].hex()


def target(model, op):
    """The name of the last node of this operator, and the options that plant a fault in it."""
    node = [node for node in model.graph.node if node.op_type == op and _weights(node, model)]
    node = (node or [node for node in model.graph.node if node.op_type == op])[-1]
    weights = _weights(node, model)
    return node.name, {"op": op} | ({"mark": mark_of(weights[0])} if weights else {})


def _weights(node, model):
    if node.op_type == "GroupQueryAttention":  # its constants are tables that all layers share
        return []
    read = (t for name in node.input for t in model.graph.initializer if t.name == name)
    return [t for t in read if len(t.dims) > 1]


class faulty:
    """It loses the tail of the marked weights, or else reads its float attributes 5% too large."""

    def __init__(self, model, session):
        self.names, self.session = [info.name for info in fed_inputs(model.graph)], session

    @classmethod
    def prepare(cls, original, op, mark=None):
        model, options = ModelProto(), onnxruntime.SessionOptions()
        model.CopyFrom(original)
        for node in (node for node in model.graph.node if node.op_type == op):
            for tensor in (t for t in _weights(node, model) if mark == mark_of(t)):
                values = numpy_helper.to_array(tensor).copy()
                values.flat[-1 - values.size // 16 :] = 0
                tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
            for attribute in () if mark else node.attribute:
                attribute.floats[:] = [1.05 * each for each in attribute.floats]
                if attribute.type == AttributeProto.FLOAT:
                    attribute.f *= 1.05
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        return cls(model, onnxruntime.InferenceSession(model.SerializeToString(), options))

    def run(self, inputs):
        return self.session.run(None, dict(zip(self.names, inputs, strict=True)))
