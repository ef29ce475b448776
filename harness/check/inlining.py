"""Writes a model's local functions out, since only then can their nodes be judged one by one.

ONNX's own inliner forgets the defaults of a function's attributes, and the opsets that only the
function imports.
"""

from collections.abc import Iterator
from itertools import count

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, helper

from opdiff.core.nodes import nested, renamed, subgraphs
from opdiff.operators import OpId
from opdiff.oracles.evaluate import opsets_of
from opdiff.oracles.functions import function_body


def inlined(model: ModelProto) -> ModelProto:
    """A copy. A function of another opset than the model's stays a call."""
    flat, opsets = ModelProto.FromString(model.SerializeToString()), opsets_of(model)
    for function in model.functions:
        opsets = opsets_of(function) | opsets
    # onnxruntime's optimizer does not import the domain that it adds, and onnxruntime lets it pass.
    opsets = {OpId.of(node).domain: 1 for node in nested(model.graph.node)} | opsets
    del flat.opset_import[:]
    flat.opset_import.extend(helper.make_opsetid(*entry) for entry in opsets.items())
    functions = {_key(f): f for f in model.functions if opsets_of(f).items() <= opsets.items()}
    numbers = count(1)

    def write_out(graph: GraphProto) -> None:
        nodes: list[NodeProto] = []
        for node in graph.node:
            if function := functions.get((node.domain, node.op_type, node.overload)):
                body = GraphProto(node=_body(function, node, f"{function.name}#{next(numbers)}/"))
                write_out(body)
                nodes += body.node
            else:
                for body in subgraphs(node):
                    write_out(body)
                nodes.append(node)
        written = GraphProto(node=nodes)
        del graph.node[:]
        graph.node.extend(written.node)

    if model.functions:
        write_out(flat.graph)
    called = {(node.domain, node.op_type, node.overload) for node in nested(flat.graph.node)}
    if called.isdisjoint(map(_key, model.functions)):
        del flat.functions[:]
    return flat


def _key(function: FunctionProto) -> tuple[str, str, str]:
    return function.domain, function.name, function.overload


def _body(function: FunctionProto, call: NodeProto, prefix: str) -> Iterator[NodeProto]:
    """An input that the call omits is omitted inside too, and the body's own names get a prefix."""
    given = dict.fromkeys(function.input, "") | dict(zip(function.input, call.input, strict=False))
    wanted = [(own, name) for own, name in zip(function.output, call.output, strict=False) if name]
    names = dict(wanted) | given
    for node in function_body(function, call).node:
        node.name = node.name and f"{call.name or function.name}/{node.name}"
        yield renamed(node, lambda name: names.get(name, prefix + name))
    for own, name in wanted:
        if names[own] != name:  # it returns an input, or one value twice
            yield helper.make_node("Identity", [names[own]], [name])
