"""A node as the oracles met it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto

from opdiff.core.dtypes import dtype_name
from opdiff.core.expectation import Expectation, example_of
from opdiff.operators.schemas import Schema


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


def data_type(step: Step) -> str:
    """The name of what counts as the node's dtype."""
    values = [] if step.schema.data_slot is None else step.inputs[step.schema.data_slot :]
    tensors = (v for v in map(example_of, (*values, *step.outputs)) if isinstance(v, np.ndarray))
    return next((dtype_name(tensor.dtype) for tensor in tensors), "other")
