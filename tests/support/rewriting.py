"""Backends that spoil a model in one way, and then have onnxruntime run it with no optimizer."""

import onnxruntime
from onnx import ModelProto

from opdiff.core.case import fed_inputs
from opdiff.core.nodes import nested


class _Spoiling:
    def __init__(self, spoil):
        self.spoil = spoil

    def prepare(self, original):
        model, options = ModelProto(), onnxruntime.SessionOptions()
        model.CopyFrom(original)
        self.spoil(list(nested(model.graph.node)))
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            return _Session(model, onnxruntime.InferenceSession(model.SerializeToString(), options))
        except Exception as error:
            raise NotImplementedError from error


class _Session:
    def __init__(self, model, session):
        self.names, self.session = [info.name for info in fed_inputs(model.graph)], session

    def run(self, inputs):
        try:
            return self.session.run(None, dict(zip(self.names, inputs, strict=True)))
        except Exception as error:
            raise NotImplementedError from error


@_Spoiling
def fuses_sub_as_bias(nodes):
    """Takes a Sub after a MatMul for an Add."""
    products = {node.output[0] for node in nodes if node.op_type == "MatMul"}
    for node in nodes:
        if node.op_type == "Sub" and node.input[0] in products:
            node.op_type = "Add"


@_Spoiling
def tanh_for_sigmoid(nodes):
    for node in nodes:
        if node.op_type == "Sigmoid":
            node.op_type = "Tanh"


def sub_as_bias(model):
    """The same fault, as a transform."""
    fuses_sub_as_bias.spoil(list(nested(model.graph.node)))
