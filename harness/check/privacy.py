"""What a reproducer still has of the user's model and inputs."""

import re
from collections.abc import Iterator

import numpy as np
from onnx import ModelProto
from onnx.numpy_helper import to_array

from opdiff.core.case import Case
from opdiff.core.net import Net
from opdiff.core.nodes import given_names, nested, subgraphs
from opdiff.core.values import Value, type_text
from opdiff.strategies.simpler.shapes import is_list
from opdiff.strategies.simpler.values import is_made_up


def data_left(case: Case) -> list[str]:
    """Operators, attributes, shapes and lists of axes or lengths are the bug, and do not count."""
    net = Net.of(case)
    data = (name for name in net.leaves if not is_list(name, net))
    values = [(name, value) for name in data for value in net.leaves[name].values]
    for node in nested(net.nodes):
        held = (attribute for attribute in node.attribute if attribute.HasField("t"))
        values += ((f"{node.op_type}'s {a.name}", to_array(a.t)) for a in held)
        values += ((t.name, to_array(t)) for body in subgraphs(node) for t in body.initializer)
    left = [f"{name} {type_text(value)}" for name, value in values if not _is_made_up(value)]
    is_named = any(not re.fullmatch(r"[xctyn]?\d*", name) for name in _names(case.model))
    return left + ["names"] * is_named


def _is_made_up(value: Value) -> bool:
    if isinstance(value, np.ndarray):
        return is_made_up(value)
    return all(map(_is_made_up, value)) if isinstance(value, list) else not value


def _names(model: ModelProto) -> Iterator[str]:
    yield from (function.name for function in model.functions)
    yield from given_names(model.graph)
    for info in model.graph.input:
        yield from (dim.dim_param for dim in info.type.tensor_type.shape.dim)
    for node in nested(model.graph.node):
        yield from (node.name, node.doc_string, *node.input, *node.output)
