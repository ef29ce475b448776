"""What an oracle is told of its node, and what is kept of the call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto

from opdiff.core.dtypes import PrecisionProfile, dtype_name
from opdiff.core.errors import InvalidCase, OpenCase
from opdiff.core.expectation import Expectation, example_of
from opdiff.operators.op_id import OpId
from opdiff.operators.schemas import Schema


@dataclass(slots=True)
class Context:
    """What an oracle may need besides the node's inputs and attributes."""

    op: str
    version: int
    wanted: tuple[bool, ...]  # one for each output of the node; False for one named ""
    profile: PrecisionProfile
    run_graph: Callable[[GraphProto, Sequence[Expectation]], list[Expectation]]
    allow_overwrite: Callable[[int], None]  # the specification updates this input in place
    known: Callable[[Expectation], Any]  # the value of a subgraph's result, or else NoOracle


def require(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidCase(problem)


def presume(condition: object, problem: str) -> None:
    """Like `require`, where a runtime that returns a value all the same is within its rights."""
    if not condition:
        raise OpenCase(problem)


@dataclass(eq=False, slots=True)
class Step:
    op: OpId
    node: NodeProto
    graph: GraphProto  # the graph or function body that holds the node
    opset: int  # of its domain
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
