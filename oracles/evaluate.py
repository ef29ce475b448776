"""Runs nodes through the oracles, following one right value of each result."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto
from onnx.numpy_helper import to_array

from opdiff.core.dtypes import PrecisionProfile
from opdiff.core.errors import InvalidCase, NoOracle, OpenCase, OracleFault, one_line
from opdiff.core.expectation import Expectation, Inexact, Unspecified, example_of, settled
from opdiff.core.net import INITIALIZER, Leaf, Net
from opdiff.core.nodes import reads
from opdiff.core.values import Value
from opdiff.operators import Context, OpId, Step, require
from opdiff.operators.op_id import plain_domain
from opdiff.operators.registry import Operator, operator_of
from opdiff.operators.schemas import Schema, attribute_value, schema_of
from opdiff.oracles.bounds import Approx
from opdiff.oracles.functions import function_body
from opdiff.oracles.sizes import SIZED_BY_VALUES, least_size
from opdiff.oracles.validity import misfit

Values: TypeAlias = dict[str, Expectation]
# Gives the results of a node that has no oracle, from a model of it alone.
StandIn: TypeAlias = Callable[[ModelProto], list[Expectation]]
TOP_GRAPH = GraphProto()  # in a step, since a graph may be traced before it is written
_SCALARS = (np.generic, str)
_ACCIDENTS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(eq=False, slots=True)
class Trace:
    """Each result is bounded only by its own node's error, as if that had been fed exactly."""

    profile: PrecisionProfile
    values: Values = field(default_factory=dict)  # of the top graph
    steps: list[Step] = field(default_factory=list)  # of every node that ran, inner ones first
    updated_in_place: set[str] = field(default_factory=set)
    is_chained: bool = False  # some node computed with another's inexact result
    no_oracle: str = ""  # why a stand-in was needed, if one was
    stand_in: StandIn | None = None  # and which
    invalid: Step | None = None  # in a mistaken case, the first node that must be refused

    @property
    def examples(self) -> dict[str, Value]:
        return {name: example_of(value) for name, value in self.values.items()}


class _Unknown(Exception):
    """A node's input is unspecified, and so its results are."""


class _TooLarge(NoOracle):
    """No stand-in should be asked for it either."""


class Evaluator:
    """Raises InvalidCase for invalid nodes or inputs, and NoOracle if it cannot tell."""

    most_elements = 2**28  # a blind edit can put any number where a length belongs
    most_steps = math.inf  # or a count of trips

    def __init__(
        self,
        model: ModelProto,
        profile: PrecisionProfile,
        stand_in: StandIn | None = None,
        *,
        is_mistaken: bool = False,
    ) -> None:
        """With `is_mistaken`, an invalid node is noted in the trace, and gives open results."""
        self.profile, self._stand_in, self._is_mistaken = profile, stand_in, is_mistaken
        self.opsets = opsets_of(model)
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self.trace: Trace  # the one in hand

    def follow(self, nodes: Sequence[NodeProto], values: Mapping[str, Expectation]) -> Trace:
        """The trace of these nodes, from the values that they start with."""
        trace = self.trace = Trace(self.profile, dict(values))
        with np.errstate(all="ignore"):
            self._run(nodes, TOP_GRAPH, trace.values, ())
        trace.values.pop("", None)
        return trace

    def _run(
        self, nodes: Sequence[NodeProto], graph: GraphProto, values: Values, inside: tuple[str, ...]
    ) -> None:
        for node in nodes:
            try:
                inputs = [values[name] if name else None for name in node.input]
            except KeyError as name:
                raise InvalidCase(f"{node.op_type}: nothing makes its input {name}") from None
            key = self._functions and (node.domain, node.op_type, node.overload)
            if key and key in self._functions:
                results = self._call(self._functions[key], node, inputs, inside)
            else:
                results = self.node(node, graph, inputs, values, inside)
            values.update(zip(node.output, results, strict=False))

    def _body(self, graph: GraphProto, outer: Values, inside: tuple[str, ...]) -> list[Expectation]:
        values = outer | {tensor.name: to_array(tensor) for tensor in graph.initializer}
        self._run(graph.node, graph, values, inside)
        for info in graph.output:
            require(info.name in values, f"nothing makes the output {info.name!r}")
        return [values[info.name] for info in graph.output]

    def _call(
        self,
        function: FunctionProto,
        node: NodeProto,
        inputs: list[Expectation],
        inside: tuple[str, ...],
    ) -> list[Expectation]:
        bound = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        outer, self.opsets = self.opsets, self.opsets | opsets_of(function)
        try:
            return self._body(function_body(function, node), bound, (*inside, "function"))
        finally:
            self.opsets = outer

    def node(
        self,
        node: NodeProto,
        graph: GraphProto,
        inputs: list[Expectation],
        values: Values,
        inside: tuple[str, ...],
    ) -> list[Expectation]:
        """The results of an operator, given the values in scope."""
        try:
            try:
                return self._compute(node, graph, inputs, values, inside)
            except NoOracle as error:
                if not self._stand_in or isinstance(error, _TooLarge):
                    raise
                self.trace.no_oracle = self.trace.no_oracle or str(error)
                self.trace.stand_in = self._stand_in
                return self._stand_in(self._alone(node, values))
        except _Unknown as unknown:
            return [Unspecified(str(unknown))] * len(node.output)

    def _compute(
        self,
        node: NodeProto,
        graph: GraphProto,
        inputs: list[Expectation],
        values: Values,
        inside: tuple[str, ...],
    ) -> list[Expectation]:
        if inside and len(self.trace.steps) > self.most_steps:
            raise _TooLarge(f"no oracle for over {self.most_steps:,} nodes in a run")
        op = OpId.of(node)
        opset = self.opsets.get(op.domain, 0)
        operator, schema = _covered(op, opset)
        if not operator.plumbing:
            inputs = list(map(self.known, inputs))
        step = Step(op, node, graph, opset, schema, {}, inputs, [], inside)
        try:
            step.attributes = self.attributes(op, node, schema, inputs)
            step.outputs = self._results(operator, step, values)
        except InvalidCase as error:
            if not self._is_mistaken:
                raise
            step.outputs = [Unspecified(str(error))] * len(node.output)
            if not isinstance(error, OpenCase):
                self.trace.invalid = self.trace.invalid or step
        self.trace.steps.append(step)
        return step.outputs

    def _results(self, operator: Operator, step: Step, values: Values) -> list[Expectation]:
        op, node, schema = step.op, step.node, step.schema

        def run_graph(body: GraphProto, arguments: Sequence[Expectation]) -> list[Expectation]:
            require(len(body.input) == len(arguments), f"its graph needs {len(arguments)} inputs")
            bound = {info.name: value for info, value in zip(body.input, arguments, strict=True)}
            return self._body(body, values | bound, (*step.inside, op))

        def allow_overwrite(slot: int) -> None:
            self.trace.updated_in_place.add(node.input[slot])

        wanted = tuple(map(bool, node.output))
        context = Context(
            op, schema.version, wanted, self.profile, run_graph, allow_overwrite, self.known
        )
        assert operator.compute
        try:
            result = operator.compute(context, *step.inputs, **step.attributes)
        except InvalidCase as error:
            raise type(error)(f"{op}: {error}") from None
        except _ACCIDENTS as error:
            cause = one_line(f"{type(error).__name__}: {error}")
            raise OracleFault(op, cause) from error
        if result is None and not any("optional" in kind for kind in schema.outputs[0].types):
            raise OracleFault(op, "no error, but returned None")
        made = result[: len(wanted)] if isinstance(result, tuple) else (result,)
        results = list(map(_as_array, made))
        for formal, own in zip(schema.outputs, results, strict=False) if operator.plugin else ():
            if isinstance(own, Approx):
                raise OracleFault(op, "no error, but returned an Approx without .stored(dtype)")
            if (
                isinstance(value := example_of(own), np.ndarray)
                and value.dtype not in formal.dtypes
            ):
                raise OracleFault(op, f"no error, but returned {value.dtype} for {formal.name}")
        return results

    def known(self, value: Expectation) -> Any:
        """One right value, for an oracle to compute with."""
        if type(value) is np.ndarray:
            return value
        self.trace.is_chained = self.trace.is_chained or isinstance(settled(value), Inexact)
        if isinstance(value, Unspecified):
            raise _Unknown(value.reason)
        return example_of(value)

    def attributes(
        self, op: OpId, node: NodeProto, schema: Schema, inputs: list[Expectation]
    ) -> dict[str, Any]:
        """With the defaults filled in, of a node that fits its schema."""
        written = node.attribute[:]
        dtypes: Any = tuple([v.dtype if type(v) is np.ndarray else type(v) for v in inputs])
        kinds = tuple([(attribute.name, attribute.type) for attribute in written])
        if problem := misfit(schema, kinds, dtypes, tuple(map(bool, node.input))):
            raise InvalidCase(f"{op}-{schema.version} {problem}")
        try:
            given = schema.defaults | {a.name: attribute_value(a) for a in written}
        except UnicodeDecodeError:
            raise InvalidCase(f"{op}: an attribute is not UTF-8 text") from None
        if op in SIZED_BY_VALUES and least_size(op, inputs, given) > self.most_elements:
            raise _TooLarge(f"no oracle for a result of over {self.most_elements:,} elements")
        return given

    def _alone(self, node: NodeProto, values: Values) -> ModelProto:
        """With all that it reads as constants, since some kernels take nothing else."""
        given = {name: self.known(values[name]) for name in reads(node)}
        if not all(isinstance(value, np.ndarray) for value in given.values()):
            raise _Unknown(self.trace.no_oracle)
        leaves = {name: Leaf((value,), INITIALIZER) for name, value in given.items()}
        model = Net(self.opsets, (node,), leaves, ()).model([{}])
        model.graph.output.extend(ValueInfoProto(name=name) for name in node.output if name)
        return model


@cache
def _covered(op: OpId, opset: int) -> tuple[Operator, Schema]:
    if not (operator := operator_of(op)).compute:
        raise NoOracle(f"no oracle for {op}")
    # onnxruntime had it first, with the same meaning, and its optimizer writes it at any opset.
    opset = max(opset, 17) if op == "LayerNormalization" else opset
    if not operator.covers((schema := schema_of(op, opset)).version):
        raise NoOracle(f"no oracle for {op}-{schema.version}")
    return operator, schema


def _as_array(result: Expectation) -> Expectation:
    """NumPy gives a scalar where a tensor of rank 0 is meant."""
    if isinstance(result, _SCALARS):
        return np.array(result, object if isinstance(result, str) else None)
    return result


def opsets_of(importer: ModelProto | FunctionProto) -> dict[str, int]:
    return {plain_domain(entry.domain): entry.version for entry in importer.opset_import}
