"""A model's local functions."""

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto


def function_body(function: FunctionProto, call: NodeProto) -> GraphProto:
    """A function's nodes as a graph, with the caller's attributes put in."""
    given = {a.name: a for a in (*function.attribute_proto, *call.attribute)}
    body = GraphProto(node=function.node, output=[{"name": name} for name in function.output])
    _bind_attributes(body, given)
    return body


def _bind_attributes(graph: GraphProto, given: dict[str, AttributeProto]) -> None:
    for node in graph.node:
        for attribute in list(node.attribute):
            name, reference = attribute.name, attribute.ref_attr_name
            if reference in given:
                attribute.CopyFrom(given[reference])
                attribute.name = name
            elif reference:
                node.attribute.remove(attribute)
            elif attribute.type == AttributeProto.GRAPH:
                _bind_attributes(attribute.g, given)
