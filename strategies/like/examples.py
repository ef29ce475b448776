"""A model's nodes without its data: their attributes, and the types and shapes that they meet."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

from opdiff.core.dtypes import DType, is_float, is_integer
from opdiff.core.errors import InvalidCase, NoOracle, OracleFault
from opdiff.core.expectation import Expectation, example_of
from opdiff.core.nodes import reads, subgraphs
from opdiff.core.values import Array, Value, widened
from opdiff.operators.schemas import attribute_value
from opdiff.operators.step import Step, data_type
from opdiff.oracles.evaluate import Evaluator

_MOST_KEPT = 8  # elements of a setting, such as a shape or a scale


class Slot(NamedTuple):
    """An operand."""

    shape: tuple[int, ...]
    dtype: DType
    is_constant: bool
    kept: Array | None  # the very values, of a setting
    span: tuple[int, int] | None  # the least and the greatest, of indices
    is_positive: bool


@dataclass(frozen=True)
class Example:
    identity: str  # the same for nodes that differ only in their data
    op: str = field(compare=False)
    version: int = field(compare=False)
    opset: int = field(compare=False)
    dtype: str = field(compare=False)
    attributes: Mapping[str, Any] = field(compare=False)
    slots: tuple[Slot | None, ...] = field(compare=False)
    wanted: tuple[bool, ...] = field(compare=False)  # of its outputs


def examples_in(
    nodes: Sequence[NodeProto],
    constants: Mapping[str, Array],
    feeds: Mapping[str, Value],
    evaluator: Evaluator,
) -> dict[str, tuple[Example, ...]]:
    """By operator."""
    found = defaultdict[str, dict[Example, None]](dict)
    for _, _, examples in followed(nodes, constants, feeds, evaluator):
        for example in examples:
            found[example.op][example] = None
    return {op: tuple(examples) for op, examples in found.items()}


def followed(
    nodes: Sequence[NodeProto],
    constants: Mapping[str, Array],
    feeds: Mapping[str, Value],
    evaluator: Evaluator,
) -> Iterator[tuple[NodeProto, tuple[Slot | None, ...], list[Example]]]:
    """Each node with its operands. Only the first of its kind is computed, and has examples."""
    values: dict[str, Expectation] = {**constants, **feeds}
    fixed, readers = set(constants), Counter(name for node in nodes for name in reads(node))
    results = dict[str, list[Value]]()
    for node in (node for node in nodes if values.keys() >= set(reads(node))):
        slots = tuple(_slot(values.get(name), name in fixed) for name in node.input)
        is_plain = not subgraphs(node) and [*map(bool, slots)] == [*map(bool, node.input)]
        identity = repr((node.op_type, node.domain, node.attribute, len(node.output), slots))
        steps: list[Step] = []
        if not (is_plain and identity in results):
            results[identity] = []
            with contextlib.suppress(InvalidCase, NoOracle, OracleFault):
                trace = evaluator.follow([node], {name: values[name] for name in reads(node)})
                results[identity] = [example_of(trace.values.get(name)) for name in node.output]
                if not fixed >= set(reads(node)):
                    results[identity] = list(map(_tamed, results[identity]))
                steps = trace.steps if is_plain and node.input else []
        yield node, slots, [_example(identity, step, slots) for step in steps]
        values |= {
            n: v for n, v in zip(node.output, results[identity], strict=False) if v is not None
        }
        fixed.update(node.output if fixed >= set(reads(node)) else ())
        readers.subtract(reads(node))
        for name in (name for name in reads(node) if not readers[name]):
            values.pop(name, None)


def _tamed(value: Value) -> Value:
    """One node's results stand in for another's, so the next may be fed what it cannot take."""
    if not (isinstance(value, np.ndarray) and is_float(value.dtype)):
        return value
    return np.asarray(np.nan_to_num(widened(value)).clip(-100, 100)).astype(value.dtype)


def _slot(value: Expectation, is_constant: bool) -> Slot | None:
    if not isinstance(value, np.ndarray):
        return None
    is_index = is_integer(value.dtype) and value.itemsize > 2 and bool(value.size)
    is_setting = value.size <= _MOST_KEPT and (is_constant or is_index)
    sample = widened(value.flat[:: 1 + value.size // 4096])
    return Slot(
        value.shape,
        value.dtype,
        is_constant,
        np.array(value) if is_setting else None,
        (int(value.min()), int(value.max())) if is_index else None,
        is_constant and is_float(value.dtype) and bool((sample > 0).all()),
    )


def _example(identity: str, step: Step, slots: tuple[Slot | None, ...]) -> Example:
    attributes = {
        each.name: deepcopy(each.t) if each.HasField("t") else attribute_value(each)
        for each in step.node.attribute
    }
    signature = step.op, step.schema.version, step.opset, data_type(step)
    return Example(identity, *signature, attributes, slots, tuple(map(bool, step.node.output)))
