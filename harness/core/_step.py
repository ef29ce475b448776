"""A node as the oracles met it."""

from dataclasses import dataclass
from typing import Any

from onnx import GraphProto, NodeProto

from opdiff.core._expectation import Expectation
from opdiff.core._schemas import Schema


@dataclass(eq=False, slots=True)
class Step:
    node: NodeProto
    graph: GraphProto  # the graph or function body that holds the node
    opset: int
    schema: Schema
    attributes: dict[str, Any]  # with the declared defaults filled in
    inputs: list[Expectation]
    outputs: list[Expectation]
    inside: tuple[str, ...]  # "If", "Loop" or "function", outermost first
