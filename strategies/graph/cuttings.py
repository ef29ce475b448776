"""A cutting is a few nodes taken out of a graph, from which others like it are grown."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto

from opdiff.core.dtypes import STRING, is_float
from opdiff.core.net import CONSTANT, INITIALIZER, INPUT, Leaf, Net
from opdiff.core.nodes import needed, nested, reads, renamed
from opdiff.operators import OpId
from opdiff.operators.schemas import attribute_value, schema_of
from opdiff.oracles.evaluate import Trace
from opdiff.strategies.graph.builder import Call, Misfit, Tensor
from opdiff.strategies.graph.sketch import Sketch
from opdiff.strategies.simpler.nodes import left_out

_SOURCES = {CONSTANT: INITIALIZER}  # how a constant is written is drawn anew
_RENAMED = {"value": "constant_value", "constant_value": "value"}  # on becoming an input


@dataclass(frozen=True, eq=False)
class Cutting:
    net: Net
    core: frozenset[str]  # the results of the nodes that matter; the others stand around them

    @property
    def ops(self) -> frozenset[str]:
        return frozenset(map(OpId.of, nested(self.net.nodes)))

    def is_core(self, node: NodeProto) -> bool:
        return not self.core.isdisjoint(node.output)


def connected(nodes: Sequence[NodeProto]) -> Iterator[list[NodeProto]]:
    """In groups that hand each other values, or read the same one."""
    groups: list[tuple[set[str], list[NodeProto]]] = []
    for node in nodes:
        names, members = {*reads(node), *node.output} - {""}, [node]
        for group in [group for group in groups if not group[0].isdisjoint(names)]:
            names, members = names | group[0], group[1] + members
            groups.remove(group)
        groups.append((names, members))
    return (members for _, members in groups)


def cut(net: Net, trace: Trace, core: Collection[NodeProto]) -> Cutting | None:
    """With the nodes just before and after it and any between those, which a rewrite may see."""
    made = {name for node in core for name in node.output if name}
    read = {name for node in core for name in reads(node)} | made
    kinds = {(node.op_type, *node.input[:1]) for node in core}  # a twin may have taken its place
    near = (
        node
        for node in net.nodes
        if not (read.isdisjoint(node.output) and made.isdisjoint(reads(node)))
        or (node.op_type, *node.input[:1]) in kinds
    )
    kept = {name for node in near for name in node.output if name}
    for node in needed(net.nodes, kept)[0]:
        kept.update(() if kept.isdisjoint(reads(node)) else filter(None, node.output))
    far = {name for node in net.nodes for name in node.output if name} - kept
    part = left_out(net, [trace], far)
    names = [*part.leaves, *(name for node in part.nodes for name in node.output)]
    is_plain = all(isinstance(leaf.value(), np.ndarray) for leaf in part.leaves.values())
    if not (part.nodes and is_plain and part.types.keys().isdisjoint(names)):
        return None
    leaves = {
        name: Leaf(leaf.values[:1], _SOURCES.get(leaf.source, leaf.source), leaf.dims)
        for name, leaf in part.leaves.items()
    }
    return Cutting(replace(part, leaves=leaves), frozenset(made))


def lay(g: Sketch, cutting: Cutting, missed: Sequence[int] = ()) -> None:
    """Adds its nodes, with a near miss at these places. Raises Misfit unless its core fits."""
    net, tensors = cutting.net, dict[str, Tensor]()
    g.most_nodes = max(g.most_nodes, len(net.nodes) + 2)
    g.symbolic_percent = 80 if any(leaf.dims for leaf in net.leaves.values()) else 10
    for name, leaf in net.leaves.items():
        value: Any = leaf.value()
        is_free = leaf.source == INPUT and is_float(value.dtype)
        tensors[name] = g.leaf(value, leaf.source, is_free=is_free)
        # The other symbolic axes are drawn anew. This one may hide the rank of a Reshape.
        tensors[name].dims = leaf.dims if value.dtype == np.int64 and value.ndim == 1 else ()
    for place, node in enumerate(net.nodes):
        g.miss_percent = 100 * missed.count(place)
        try:
            made = g.add(_with_valid_branches(g, _call(g, node, net.opsets, tensors)))
        except Misfit:
            if cutting.is_core(node):
                raise
        else:
            tensors.update(zip(filter(None, node.output), made, strict=False))
        finally:
            g.miss_percent = 0
    g.tapped += (tensors[name].name for name in net.outputs if name in tensors)


def _with_valid_branches(g: Sketch, call: Call) -> Call:
    """A change may spoil the branch that is not taken, for which a runtime may refuse the model."""
    if call.op == "If" and (condition := call.operands[0]):
        for holds in (False, True):  # both, since a near miss may turn the condition round
            count = len(g.nodes)
            g.place(call.with_operand(0, g.leaf(np.full(condition.shape, holds))))
            g.take_back(count)
    return call


def _call(
    g: Sketch, node: NodeProto, opsets: Mapping[str, int], tensors: Mapping[str, Tensor]
) -> Call:
    if not tensors.keys() >= set(reads(node)):
        raise Misfit
    op, operands = OpId.of(node), [tensors.get(name) for name in node.input]
    if any(each.type == AttributeProto.GRAPH for each in node.attribute):
        prefix = g.new_name("b") + "_"
        node = renamed(node, lambda name: tensors[name].name if name in tensors else prefix + name)
        for inner in nested([node]):  # bodies are not rewritten for another opset
            if g.schema(own := OpId.of(inner)) is not schema_of(own, opsets[own.domain]):
                raise Misfit
    attributes = {a.name: _written(a) for a in node.attribute}
    outputs, old, new = list(map(bool, node.output)), schema_of(op, opsets[op.domain]), g.schema(op)
    if old is new:
        return Call(op, tuple(operands), attributes, outputs, is_padded=node.input[-1:] == [""])
    # From one version to the next, an attribute may become an input.
    for slot, x in enumerate(operands):
        name = old.input(slot).name
        if x and x.is_constant and {name, _RENAMED.get(name)} & new.attributes.keys():
            if x.dtype not in old.input(slot).dtypes or x.dtype == STRING:
                raise Misfit
            attributes[name], operands[slot] = x.value.tolist(), None
    known = {*new.attributes, *new.slots}
    arguments: dict[str, Any] = {
        n if n in known else _RENAMED.get(n, n): v for n, v in attributes.items()
    }
    return replace(g.call(op, *operands, **arguments), outputs=outputs)


def _written(attribute: AttributeProto) -> Any:
    return attribute.t if attribute.HasField("t") else attribute_value(attribute)
