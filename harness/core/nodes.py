"""Reading and editing nodes, with the subgraphs inside them."""

from collections.abc import Callable, Iterable, Iterator

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [a.g for a in node.attribute if a.type == AttributeProto.GRAPH]


def nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes, each followed by those inside it."""
    for node in nodes:
        yield node
        for body in subgraphs(node):
            yield from nested(body.node)


def bodies(nodes: Iterable[NodeProto]) -> list[GraphProto]:
    """The subgraphs of these nodes, at any depth."""
    return [body for node in nested(nodes) for body in subgraphs(node)]


def working_nodes(model: ModelProto) -> list[NodeProto]:
    """All the nodes that compute something: no Constant, and a function's in place of its calls."""
    local = {(function.domain, function.name) for function in model.functions}
    everywhere = nested([*model.graph.node, *(n for f in model.functions for n in f.node)])
    return [n for n in everywhere if n.op_type != "Constant" and (n.domain, n.op_type) not in local]


def given_names(graph: GraphProto) -> list[str]:
    """The names of its inputs and initializers."""
    return [*(info.name for info in graph.input), *(tensor.name for tensor in graph.initializer)]


def reads(node: NodeProto) -> list[str]:
    """A node's inputs, and the outer values that its subgraphs capture."""
    names = list(filter(None, node.input))
    for body in subgraphs(node):
        local = set(given_names(body))
        local.update(name for inner in body.node for name in inner.output)
        used = [*(name for inner in body.node for name in reads(inner))]
        names += (name for name in (*used, *(o.name for o in body.output)) if name not in local)
    return names


def needed(nodes: Iterable[NodeProto], outputs: Iterable[str]) -> tuple[list[NodeProto], set[str]]:
    """The nodes that these outputs depend on, and the names of all the values that they do."""
    live, kept = set(outputs), []
    for node in reversed(list(nodes)):
        if not live.isdisjoint(node.output):
            kept.append(node)
            live.update(reads(node))
    return kept[::-1], live


def copied(node: NodeProto) -> NodeProto:
    copy = NodeProto()
    copy.CopyFrom(node)
    return copy


def renamed(node: NodeProto, new_name: Callable[[str], str]) -> NodeProto:
    copy = copied(node)
    _rename(copy, new_name)
    return copy


def _rename(node: NodeProto, new_name: Callable[[str], str]) -> None:
    node.input[:] = [name and new_name(name) for name in node.input]
    for body in subgraphs(node):
        for info in body.input:
            info.name = new_name(info.name)
        for tensor in body.initializer:
            tensor.name = new_name(tensor.name)
        for inner in body.node:
            _rename(inner, new_name)
        for info in (*body.output, *body.value_info):
            info.name = new_name(info.name)
    node.output[:] = [name and new_name(name) for name in node.output]
