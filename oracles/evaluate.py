"""Runs a model's nodes through the oracles."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import filterfalse
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, defs
from onnx.numpy_helper import to_array

from opdiff.core.case import Case, fed_inputs
from opdiff.core.dtypes import dtype_name
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.expectation import (
    Expectation,
    Inexact,
    OneOf,
    PrecisionProfile,
    Unspecified,
    Within,
    example_of,
    settled,
)
from opdiff.core.values import Value
from opdiff.operators.registry import ORACLES, Context, own_traits, require
from opdiff.operators.schemas import Schema, attribute_value, schema_of
from opdiff.operators.step import Step
from opdiff.traits.node import OVERFLOW_ON_THE_WAY, case_traits

_Values = dict[str, Expectation]
_SCALARS = (np.generic, str)


@dataclass
class Evaluation:
    """What the specification says of one run of a model."""

    outputs: list[Expectation] = field(default_factory=list)
    slots: list[int] = field(default_factory=list)  # which output of its node each of those is
    steps: list[Step] = field(default_factory=list)  # of the operators under test
    updated_in_place: set[str] = field(default_factory=set)
    results: list[Expectation] = field(default_factory=list)  # of those steps


def evaluate(
    model: ModelProto,
    inputs: Sequence[Value],
    profile: PrecisionProfile,
    *,
    nominal: bool = False,
    filed: Mapping[str, Expectation] | None = None,
) -> Evaluation:
    """Raises InvalidCase if the model or inputs are invalid, and NoOracle if we cannot tell.

    With `nominal`, a node is fed one right value of an inexact result, so bounds no longer hold.
    `filed` has the values of the initializers that are external data.
    """
    evaluator = Evaluator(model, profile, nominal, subject_of(model))
    names = [info.name for info in fed_inputs(model.graph)]
    if len(names) != len(inputs):
        raise InvalidCase(f"the model has {len(names)} inputs, but {len(inputs)} were given")
    with np.errstate(all="ignore"):
        outputs = evaluator.graph(
            model.graph, {**(filed or {}), **dict(zip(names, inputs, strict=True))}, ()
        )
    evaluation = evaluator.evaluation
    evaluation.outputs = outputs
    evaluation.slots = [evaluator.slots.get(id(output), 0) for output in outputs]
    return evaluation


def subject_of(model: ModelProto) -> str | None:
    """A graph named after an operator tests that one, and its other nodes are scaffolding."""
    return model.graph.name if ("", model.graph.name) in ORACLES else None


def traits_of(case: Case, evaluations: Sequence[Evaluation]) -> frozenset[str]:
    found: set[str] = set()
    for step in (step for evaluation in evaluations for step in evaluation.steps):
        own, generic = own_traits(step.node.op_type), case_traits(case, step)
        found.update(filterfalse(re.compile(own.replaces).fullmatch, generic))
        with np.errstate(all="ignore"):
            found.update(own.read(step, *step.inputs, **step.attributes))
    if any(_may_overflow(result) for e in evaluations for result in e.results):
        found.add(OVERFLOW_ON_THE_WAY)
    return frozenset(found)


def _may_overflow(result: Expectation) -> bool:
    first = result.accepted[0] if isinstance(result, OneOf) else result
    if not isinstance(first, Within) or first.loose is None or first.in_range:
        return False
    return bool((np.isinf(first.loose) & np.isfinite(first.bound)).any())


class Evaluator:
    def __init__(
        self, model: ModelProto, profile: PrecisionProfile, nominal: bool, subject: str | None
    ) -> None:
        self.evaluation = Evaluation()
        self.slots: dict[int, int] = {}  # by the identity of a result
        self.nominal, self.subject = nominal, subject
        self.profile = profile
        self.opsets = opsets_of(model)
        self.functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    def graph(
        self, graph: GraphProto, outer: _Values, inside: tuple[str, ...]
    ) -> list[Expectation]:
        values = outer | {t.name: to_array(t) for t in graph.initializer if not t.external_data}
        for node in graph.node:
            values.update(zip(node.output, self.call(node, graph, values, inside), strict=False))
        if missing := [info.name for info in graph.output if info.name not in values]:
            raise InvalidCase(f"nothing makes the output {missing[0]!r}")
        return [values[info.name] for info in graph.output]

    def call(
        self, node: NodeProto, graph: GraphProto, values: _Values, inside: tuple[str, ...]
    ) -> list[Expectation]:
        """The results of an operator or a local function, given the values in scope."""
        try:
            inputs = [values[name] if name else None for name in node.input]
        except KeyError as name:
            raise InvalidCase(f"{node.op_type}: nothing makes its input {name}") from None
        if function := self.functions.get((node.domain, node.op_type, node.overload)):
            bound = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
            outer, self.opsets = self.opsets, self.opsets | opsets_of(function)
            try:
                return self.graph(function_body(function, node), bound, (*inside, "function"))
            finally:
                self.opsets = outer
        return self.node(node, graph, inputs, values, inside)

    def node(
        self,
        node: NodeProto,
        graph: GraphProto,
        inputs: list[Expectation],
        values: _Values,
        inside: tuple[str, ...],
    ) -> list[Expectation]:
        op, domain = node.op_type, _domain(node.domain)
        opset = self.opsets.get(domain, 0)
        schema, oracle = _covered_schema(op, opset, domain), ORACLES[domain, op]
        if not oracle.plumbing:
            inputs = [self.known(value) for value in inputs]
        self.check(node, schema, inputs)

        def run_graph(body: GraphProto, arguments: Sequence[Expectation]) -> list[Expectation]:
            require(len(body.input) == len(arguments), f"its graph needs {len(arguments)} inputs")
            bound = {info.name: value for info, value in zip(body.input, arguments, strict=True)}
            return self.graph(body, values | bound, (*inside, op))

        def allow_overwrite(slot: int) -> None:
            self.evaluation.updated_in_place.add(node.input[slot])

        attributes = schema.defaults | {a.name: attribute_value(a) for a in node.attribute}
        wanted = tuple(map(bool, node.output))
        context = Context(
            op, schema.version, wanted, self.profile, run_graph, allow_overwrite, self.known
        )
        try:
            result = oracle.compute(context, *inputs, **attributes)
        except InvalidCase as error:
            raise InvalidCase(f"{op}: {error}") from None
        if isinstance(result, tuple):
            results = list(map(_as_array, result[: len(wanted)]))
        else:
            results = [_as_array(result)]
        if self.is_under_test(op, oracle.plumbing):
            step = Step(node, graph, opset, schema, attributes, inputs, results, inside)
            self.evaluation.steps.append(step)
            self.evaluation.results += results
            for slot, made in enumerate(results):
                self.slots.setdefault(id(made), 0 if schema.output(slot).variadic else slot)
        return results

    def is_under_test(self, op: str, plumbing: bool) -> bool:
        return op == self.subject or not (self.subject or plumbing)

    def known(self, value: Expectation) -> Any:
        value = settled(value)
        if not isinstance(value, Inexact):
            return value
        if self.nominal and not isinstance(value, Unspecified):
            return example_of(value)
        raise NoOracle("one node takes another's inexact result")

    def check(self, node: NodeProto, schema: Schema, inputs: list[Expectation]) -> None:
        for slot, value in enumerate(inputs):
            formal = schema.input(slot)
            if isinstance(value, np.ndarray) and value.dtype not in formal.dtype_set:
                problem = f"takes no {dtype_name(value.dtype)} as {formal.name}"
                raise InvalidCase(f"{node.op_type}-{schema.version} {problem}")


@cache
def _covered_schema(op: str, opset: int, domain: str) -> Schema:
    if (domain, op) not in ORACLES:
        raise NoOracle(f"no oracle for {op}")
    try:
        schema = schema_of(op, opset, domain)
    except defs.SchemaError:
        raise InvalidCase(f"opset {opset} has no {op}") from None
    if not ORACLES[domain, op].covers(op, schema.version, domain):
        raise NoOracle(f"no oracle for {op}-{schema.version}")
    return schema


def _as_array(result: Expectation) -> Expectation:
    """NumPy gives a scalar where a tensor of rank 0 is meant."""
    if isinstance(result, _SCALARS):
        return np.array(result, object if isinstance(result, str) else None)
    return result


def opsets_of(importer: ModelProto | FunctionProto) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in importer.opset_import}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def function_body(function: FunctionProto, call: NodeProto) -> GraphProto:
    """A function's nodes as a graph, with the caller's attributes put in."""
    given = {a.name: a for a in (*function.attribute_proto, *call.attribute)}
    body = GraphProto(node=function.node, output=[{"name": name} for name in function.output])
    _bind_attributes(body, given)
    return body


def _bind_attributes(graph: GraphProto, given: dict[str, AttributeProto]) -> None:
    for node in graph.node:
        for attribute in list(node.attribute):
            name, reference = attribute.name, attribute.ref_attr_name
            if reference in given:
                attribute.CopyFrom(given[reference])
                attribute.name = name
            elif reference:
                node.attribute.remove(attribute)
            elif attribute.type == AttributeProto.GRAPH:
                _bind_attributes(attribute.g, given)
