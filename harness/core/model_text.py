"""Models as text."""

import math
import re
from collections.abc import Iterable
from copy import deepcopy

import numpy as np
from onnx import (
    AttributeProto,
    ModelProto,
    NodeProto,
    TensorProto,
    helper,
    numpy_helper,
    parser,
    printer,
)

from opdiff.core.packing import MOST_LISTED
from opdiff.core.values import type_text, value_text


def node_lines(model: ModelProto) -> list[str]:
    """The nodes in a short form for people, with subgraphs and functions indented."""
    lines = _lines(model.graph.node)
    for function in model.functions:
        lines += [f"function {function.name}:", *_indented(_lines(function.node))]
    return lines


def parsable_text(model: ModelProto) -> str | None:
    """The model in ONNX's text syntax, or None if that would not be read back the same."""
    try:
        text = printer.to_text(model)
        same = _essentials(parser.parse_model(text)) == _essentials(model)
    except (parser.ParseError, RuntimeError, ValueError):
        return None
    return text if same else None


def outline_text(model: ModelProto) -> str:
    """In ONNX's text syntax, but for the values of large constants."""
    outline = deepcopy(model)
    attributes = (attribute.t for node in outline.graph.node for attribute in node.attribute)
    for tensor in (*outline.graph.initializer, *attributes):
        if math.prod(tensor.dims) > MOST_LISTED:
            tensor.CopyFrom(
                TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
            )
    return printer.to_text(outline)


def compact(text: str) -> str:
    """A model's text with each header on one line."""
    return re.sub(
        r"(?ms)^<\n(.*?)\n>$", lambda m: f"<{' '.join(map(str.strip, m[1].splitlines()))}>", text
    ).strip()


def _essentials(model: ModelProto) -> list[object]:
    # The parser stores tensors in other fields than we do, so the protobufs never compare equal.
    constants = [attribute.t for node in model.graph.node for attribute in node.attribute]
    tensors = [t for t in (*model.graph.initializer, *constants) if t.data_type]
    arrays = map(numpy_helper.to_array, tensors)
    data = (array.tolist() if array.dtype == object else array.tobytes() for array in arrays)
    return [printer.to_text(model), *data]


def _lines(nodes: Iterable[NodeProto]) -> list[str]:
    lines = []
    for node in nodes:
        graphs = [a for a in node.attribute if a.type == AttributeProto.GRAPH]
        shown = [f"{a.name}={_attribute(a)}" for a in node.attribute if a not in graphs]
        attributes = f"<{', '.join(shown)}>" if shown else ""
        op = f"{node.domain}.{node.op_type}" if "." in node.domain else node.op_type
        lines.append(f"{_names(node.output)} = {op}{attributes}({_names(node.input)})")
        for attribute in graphs:
            lines += _indented([f"{attribute.name}:", *_indented(_lines(attribute.g.node))])
    return lines


def _indented(lines: list[str]) -> list[str]:
    return ["  " + line for line in lines]


def _names(names: Iterable[str]) -> str:
    return ", ".join(name or '""' for name in names)


def _attribute(attribute: AttributeProto) -> str:
    if attribute.ref_attr_name:
        return "@" + attribute.ref_attr_name
    if attribute.type == AttributeProto.STRING:
        return '"' + attribute.s.decode(errors="replace") + '"'
    if attribute.type == AttributeProto.STRINGS:
        return str([text.decode(errors="replace") for text in attribute.strings])
    if attribute.type == AttributeProto.FLOATS:
        return value_text(np.array(attribute.floats, np.float32))
    if attribute.type == AttributeProto.FLOAT:
        return str(np.float32(attribute.f))
    if attribute.type == AttributeProto.TENSOR:
        return f"{type_text(array := numpy_helper.to_array(attribute.t))} {value_text(array)}"
    if attribute.type == AttributeProto.SPARSE_TENSOR:
        sparse = attribute.sparse_tensor
        values, indices = (numpy_helper.to_array(t) for t in (sparse.values, sparse.indices))
        places = f"at {value_text(indices)} of {list(sparse.dims)}"
        return f"{type_text(values)} {value_text(values)} {places}"
    return " ".join(str(helper.get_attribute_value(attribute)).split())
