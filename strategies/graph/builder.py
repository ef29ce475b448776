"""A graph under construction. Each node is evaluated as it is added, so only valid ones stay."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np
from onnx import NodeProto, TypeProto

from opdiff.core.dtypes import DType, PrecisionProfile, bit_width, is_float
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.expectation import Expectation, OneOf, Satisfies, Unspecified, Within, example_of
from opdiff.core.net import INITIALIZER, INPUT, Leaf, Net
from opdiff.core.nodes import nested
from opdiff.operators import OpId
from opdiff.operators.registry import operator_of
from opdiff.operators.schemas import Schema, make_attribute, schema_of
from opdiff.oracles.evaluate import TOP_GRAPH, Evaluator, Trace
from opdiff.oracles.spread import LOST
from opdiff.strategies.constraints import Constraints

MOST_NODES = 30
_MOST_ELEMENTS, _MOST_STEPS = 4096, 120
_WITH_SUBGRAPHS = ("If", "Loop", "Scan", "SequenceMap")
_most = partial(np.maximum.reduce, axis=None)

# Whether the backend has a kernel for an operator, at an opset and for a type of data.
Supports = Callable[[str, int, DType], bool]


def anything(op: str, opset: int, dtype: DType) -> bool:
    return True


class Misfit(Exception):
    """A node cannot be added: it is invalid or unsupported, or its result is of no use."""


@dataclass(eq=False)
class Tensor:
    """A value of the graph. Arithmetic on it adds nodes."""

    builder: "Builder"
    name: str
    value: Any  # an array, unless its type is declared
    source: str = ""  # if it is a leaf
    maker: "Call | None" = None
    is_free: bool = False  # a leaf that could as well hold other values
    dims: tuple[str | None, ...] = ()  # a leaf's symbolic axes

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.value.shape)

    @property
    def rank(self) -> int:
        return int(self.value.ndim)

    @property
    def dtype(self) -> DType:
        dtype: DType = self.value.dtype
        return dtype

    @property
    def is_constant(self) -> bool:
        return self.source == INITIALIZER

    def __add__(self, other: "Operand") -> "Tensor":
        return self.builder("Add", self, other)

    def __sub__(self, other: "Operand") -> "Tensor":
        return self.builder("Sub", self, other)

    def __rsub__(self, other: float) -> "Tensor":
        return self.builder("Sub", other, self)

    def __mul__(self, other: "Operand") -> "Tensor":
        return self.builder("Mul", self, other)

    def __truediv__(self, other: "Operand") -> "Tensor":
        return self.builder("Div", self, other)

    def __rtruediv__(self, other: float) -> "Tensor":
        return self.builder("Div", other, self)

    def __pow__(self, other: "Operand") -> "Tensor":
        return self.builder("Pow", self, other)

    def __matmul__(self, other: "Operand") -> "Tensor":
        return self.builder("MatMul", self, other)


# A number takes the type of the node's first tensor, and a list is one of int64.
Operand = Tensor | float | Sequence[int] | np.ndarray[Any, Any] | None


@dataclass(slots=True)
class Call:
    """A node that is yet to be added."""

    op: str
    operands: tuple[Tensor | None, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: Sequence[TypeProto | bool] = (True,)  # False if omitted; a type if not a tensor
    is_padded: bool = False  # its last inputs are omitted by the name "", and not left off

    def with_operand(self, slot: int, operand: Tensor | None) -> Self:
        operands = [*self.operands, *[None] * (slot + 1 - len(self.operands))]
        operands[slot] = operand
        return replace(self, operands=tuple(operands))


class Builder:
    def __init__(
        self,
        opset: int,
        profile: PrecisionProfile,
        supports: Supports,
        wanted: frozenset[str],
        constraints: Constraints,
    ) -> None:
        self.opset, self.profile, self.supports = opset, profile, supports
        self.wanted, self.constraints = wanted, constraints
        self.nodes: list[NodeProto] = []
        self.leaves: dict[str, Tensor] = {}
        self.made: list[Tensor] = []  # the results that later nodes may take
        self.types: dict[str, TypeProto] = {}
        self.trace = Trace(profile)
        self.size, self.most_nodes = 0, MOST_NODES  # nodes, with those in subgraphs
        self._names = 0
        self._evaluator = Evaluator(Net({"": opset}, (), {}, ()).header(), profile)
        self._evaluator.most_elements, self._evaluator.most_steps = _MOST_ELEMENTS, _MOST_STEPS
        self._evaluator.trace = self.trace

    def new_name(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def leaf(self, value: Any, source: str = INITIALIZER, *, is_free: bool = False) -> Tensor:
        tensor = Tensor(self, self.new_name("x" if source == INPUT else "c"), value, source)
        tensor.is_free = is_free
        self.leaves[tensor.name], self.trace.values[tensor.name] = tensor, value
        return tensor

    def schema(self, op: str) -> Schema:
        if not (schema := schema_at(op, self.opset)):
            raise Misfit
        return schema

    def data_of(self, call: Call) -> Tensor | None:
        slot = self.schema(call.op).data_slot
        return call.operands[slot] if slot is not None and slot < len(call.operands) else None

    def call(self, op: str, *operands: Operand, outputs: int = 1, **arguments: Any) -> Call:
        """Each of `arguments` is an attribute or an input, as the opset has it. None omits it."""
        schema, given, attributes = self.schema(op), list(operands), {}
        slots = schema.slots
        for name, value in arguments.items():
            if value is None:
                continue
            if name in schema.attributes and not isinstance(value, Tensor):
                attributes[name] = value
            elif name in slots:
                given += [None] * (slots[name] + 1 - len(given))
                given[slots[name]] = value
            else:
                raise Misfit
        dtype = next((x.dtype for x in given if isinstance(x, Tensor)), np.dtype(np.float32))
        tensors = tuple(self._tensor(operand, dtype) for operand in given)
        return Call(op, tensors, attributes, (True,) * outputs)

    def _tensor(self, operand: Operand, dtype: DType) -> Tensor | None:
        if operand is None or isinstance(operand, Tensor):
            return operand
        if isinstance(operand, np.ndarray):
            return self.leaf(operand)
        return self.leaf(np.array(operand).astype(np.int64 if np.ndim(operand) else dtype))

    def __call__(self, op: str, *operands: Operand, **arguments: Any) -> Tensor:
        return self.add(self.call(op, *operands, **arguments))[0]

    def add(self, call: Call) -> list[Tensor]:
        return self.place(call)

    def place(
        self, call: Call, accept: Callable[[list[Expectation]], bool] | None = None
    ) -> list[Tensor]:
        """Adds just this node, or raises Misfit and adds nothing."""
        schema = self.schema(call.op)
        data = self.data_of(call)
        if data and not self._takes(call.op, data.value):
            raise Misfit
        node = self._node(call, schema)
        size = len(list(nested([node]))) if call.op in _WITH_SUBGRAPHS else 1
        if self.size + size > self.most_nodes:
            raise Misfit
        steps = len(self.trace.steps)
        try:
            inputs = [self.trace.values[name] if name else None for name in node.input[:]]
            results = self._evaluator.node(node, TOP_GRAPH, inputs, self.trace.values, ())
            if len(results) < len(call.outputs) or not (accept or all_of_use)(results):
                raise Misfit
            first = example_of(results[0])  # an attribute may name a type that this version lacks
            if isinstance(first, np.ndarray) and first.dtype not in schema.outputs[0].dtype_set:
                raise Misfit
            if not data and not self._takes(call.op, first):
                raise Misfit
            if not self.constraints.is_free and any(
                map(self.constraints.distance, self.trace.steps[steps:])
            ):
                raise Misfit
        except (InvalidCase, NoOracle, Misfit):
            del self.trace.steps[steps:]
            raise Misfit from None
        self.nodes.append(node)
        self.size += size
        tensors = []
        for name, wanted, result in zip(node.output, call.outputs, results, strict=False):
            if name:
                self.trace.values[name] = result
                tensors.append(Tensor(self, name, example_of(result), maker=call))
                if isinstance(wanted, TypeProto):
                    self.types[name] = wanted
                elif not isinstance(result, Satisfies):
                    self.made.append(tensors[-1])
        return tensors

    def _node(self, call: Call, schema: Schema) -> NodeProto:
        inputs = [operand.name if operand else "" for operand in call.operands]
        while inputs and not (inputs[-1] or call.is_padded or schema.inputs[-1].variadic):
            inputs.pop()
        outputs = ["" if wanted is False else self.new_name("t") for wanted in call.outputs]
        op = OpId.parse(call.op)
        node = NodeProto(op_type=op.name, input=inputs, output=outputs, domain=op.domain or None)
        self._evaluator.opsets.setdefault(op.domain, schema.version)
        for name, value in sorted(call.attributes.items()):
            if name not in schema.attributes:
                raise Misfit
            # The text forbids pads beside auto_pad, and shape inference would go by them.
            if name != "pads" or call.attributes.get("auto_pad", "NOTSET") == "NOTSET":
                node.attribute.append(make_attribute(name, value, schema.attributes[name]))
        return node

    def _takes(self, op: str, data: object) -> bool:
        return not isinstance(data, np.ndarray) or self.supports(op, self.opset, data.dtype)

    def take_back(self, count: int) -> list[NodeProto]:
        """Removes all but the first `count` nodes, and returns them."""
        taken = self.nodes[count:]
        names = {name for node in taken for name in node.output}
        inner = {name for node in nested(taken) for name in node.output} - {""}
        del self.nodes[count:]
        self.size -= len(list(nested(taken)))
        self.made = [tensor for tensor in self.made if tensor.name not in names]
        self.trace.steps[:] = [s for s in self.trace.steps if inner.isdisjoint(s.node.output)]
        for name in names:
            self.trace.values.pop(name, None)
        return taken

    def net(self, outputs: Sequence[str], read: set[str]) -> Net:
        leaves = {
            n: Leaf((x.value,), x.source, x.dims) for n, x in self.leaves.items() if n in read
        }
        return Net(
            dict(self._evaluator.opsets), tuple(self.nodes), leaves, tuple(outputs), self.types
        )


@cache
def schema_at(op: str, opset: int) -> Schema | None:
    version = operator_of(op).version_at(opset)
    return schema_of(op, version) if version else None


def all_of_use(results: Sequence[Expectation]) -> bool:
    return all(map(_is_of_use, results))


def _is_of_use(result: Expectation) -> bool:
    """Whether later nodes could be judged on it: it is specified, finite and of moderate size."""
    if isinstance(result, OneOf):
        readings = [*result.accepted, *result.disputed]
        if result.may_refuse or len({reading.value.shape for reading in readings}) > 1:
            return False
        result = readings[0]
    if isinstance(result, Unspecified):
        return False
    value = example_of(result)
    if not isinstance(value, np.ndarray) or not value.size:
        return True
    if value.size > _MOST_ELEMENTS:
        return False
    if isinstance(result, Within):
        widest = result.bound if result.loose is None else result.bound + result.loose
        if result.overflow or not _most(widest) < LOST:
            return False
    return not is_float(value.dtype) or bool(_most(np.abs(value)) <= _largest(value.dtype))


def _largest(dtype: DType) -> float:
    return 1e30 if bit_width(dtype) > 16 else 6e4
