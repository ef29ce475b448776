"""Puts the node under test inside If, Loop or a local function."""

from collections.abc import Sequence

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper
from onnx.numpy_helper import from_array

from opdiff.core.dtypes import DTYPES, STRING
from opdiff.core.protos import FUNCTION_IR_VERSION, declaration
from opdiff.operators import OpId
from opdiff.operators.schemas import schema_of
from opdiff.strategies.draft import Draft, Result

_CONTROL_FLOW_OPSET = 11  # earlier versions of If and Loop leave shapes unclear
_FUNCTION_DOMAIN = "local"
SHAPE_READER = "a graph that reads its shape"
# The operators in each wrapper, which could not be told from the one under test.
_WRAPPERS = {"If": ("If",), "If on a constant": ("If",), "Loop": ("Loop", "Identity")}


def choose_wrapper(draft: Draft, opset: int, results: Sequence[Result]) -> str | None:
    weights: dict[str | None, int] = {None: 90}
    if opset >= _CONTROL_FLOW_OPSET:
        if not any(operand and operand.captured for operand in draft.operands):
            weights["function"] = 3
        dtypes = {None if result.declared else result.dtype for result in results}
        for wrapper, ops in _WRAPPERS.items():
            if draft.op not in ops and dtypes <= schema_of(ops[0], opset).outputs[0].dtype_set:
                weights[wrapper] = 2
        # This domain's shape inference is the runtime's own, and only a reader shows what it gives.
        is_readable = dtypes <= schema_of("Shape", opset).inputs[0].dtype_set
        if is_readable and OpId.parse(draft.op).domain == "com.microsoft":
            weights[SHAPE_READER] = 8
    return draft.choices.pick("inside", weights)


def declared_by_rank(result: Result, suffix: str = "") -> ValueInfoProto:
    """No lengths, since ONNX's shape inference is at times the one that is wrong."""
    if result.declared:
        return helper.make_value_info(result.name + suffix, result.declared)
    return declaration(result.name + suffix, result.dtype, (None,) * result.rank)


def wrap(
    model: ModelProto, node: NodeProto, results: Sequence[Result], wrapper: str | None
) -> None:
    """Adds the node to the model, such that the graph has `results` under their own names."""
    graph, names = model.graph, [result.name for result in results]
    if wrapper in (None, SHAPE_READER):
        graph.node.append(node)
    elif wrapper == "function":
        inputs = list(dict.fromkeys(filter(None, node.input)))
        model.functions.append(
            helper.make_function(
                _FUNCTION_DOMAIN, "Local", inputs, names, [node], model.opset_import
            )
        )
        model.opset_import.append(helper.make_opsetid(_FUNCTION_DOMAIN, 1))
        model.ir_version = FUNCTION_IR_VERSION
        graph.node.append(helper.make_node("Local", inputs, names, domain=_FUNCTION_DOMAIN))
    elif wrapper == "Loop":
        graph.node.append(_loop(graph, node, results))
    else:
        if wrapper == "If":
            graph.input.append(_scalar("take_then", TensorProto.BOOL))
        else:
            graph.initializer.append(from_array(np.array(False), "take_then"))
        then, otherwise = _body(node, results, "_then"), _body(node, results, "_else")
        graph.node.append(
            helper.make_node("If", ["take_then"], names, then_branch=then, else_branch=otherwise)
        )


def read_shapes(graph: GraphProto, results: Sequence[Result]) -> None:
    """Returns each one's shape too, which an optimizer takes from shape inference if it can."""
    for result in results:
        name = f"{result.name}_shape"
        graph.node.append(helper.make_node("Shape", [result.name], [name]))
        graph.output.append(declaration(name, DTYPES["int64"], (None,)))


def _scalar(name: str, code: int) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, code, [])


def _body(node: NodeProto, results: Sequence[Result], suffix: str) -> GraphProto:
    """A subgraph that reads the node's operands from the graph around it."""
    body = helper.make_graph(
        [node], "body" + suffix, [], [declared_by_rank(r, suffix) for r in results]
    )
    body.node[0].output[:] = [name and name + suffix for name in node.output]
    return body


def _loop(graph: GraphProto, node: NodeProto, results: Sequence[Result]) -> NodeProto:
    """Two trips, each of which replaces the carried values with the node's results."""
    body = _body(node, results, "_next")
    body.node.append(helper.make_node("Identity", ["go"], ["go_next"]))
    body.input.extend([_scalar("trip", TensorProto.INT64), _scalar("go", TensorProto.BOOL)])
    body.input.extend(declared_by_rank(result, "_last") for result in results)
    body.output.insert(0, _scalar("go_next", TensorProto.BOOL))
    graph.initializer.append(from_array(np.array(2, np.int64), "trips"))
    for result in results:
        start = np.full([1] * result.rank, "" if result.dtype == STRING else 1, result.dtype)
        graph.initializer.append(from_array(start, result.name + "_first"))
    inputs = ["trips", "", *(result.name + "_first" for result in results)]
    return helper.make_node("Loop", inputs, [result.name for result in results], body=body)
