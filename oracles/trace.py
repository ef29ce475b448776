"""Follows one right value of each result through a graph of several nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto
from onnx.numpy_helper import to_array

from opdiff.core.case import Case, FiledCase, fed_inputs
from opdiff.core.dtypes import DType, dtype_name
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.expectation import Expectation, PrecisionProfile, Unspecified, example_of
from opdiff.core.net import INITIALIZER, Leaf, Net
from opdiff.core.nodes import reads, subgraphs
from opdiff.core.values import Value
from opdiff.operators.registry import require
from opdiff.operators.schemas import Schema
from opdiff.operators.step import Step
from opdiff.oracles.evaluate import Evaluator
from opdiff.oracles.sizes import SIZED_BY_VALUES, least_size

_NO_GRAPH = GraphProto()
# How NumPy says that operands do not fit together, where an oracle has not asked first.
_MISFITS = (ValueError, IndexError, ZeroDivisionError, OverflowError)


@dataclass(eq=False)
class Trace:
    """Each result is bounded only by its own node's error, as if that had been fed exactly."""

    values: dict[str, Expectation] = field(default_factory=dict)  # of the top graph
    steps: list[Step] = field(default_factory=list)  # of every node that ran, inner ones first
    updated_in_place: set[str] = field(default_factory=set)
    no_oracle: str = ""  # why the profile's stand-in was needed, if it was
    # The first evaluations of its spread, kept only if a respelled graph will want them too.
    samples: dict[int, tuple[dict[str, Expectation], bool]] | None = None

    @property
    def examples(self) -> dict[str, Value]:
        return {name: example_of(value) for name, value in self.values.items()}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TracedCase(FiledCase):
    """A graph, with what the oracles said of each run while it was being put together."""

    traces: Sequence[Trace]
    profile: PrecisionProfile


class _Unknown(Exception):
    """A node's input is unspecified, and so its results are."""


class _TooLarge(NoOracle):
    """No stand-in should be asked for it either."""


class Tracer(Evaluator):
    most_elements = 2**28  # a blind edit can put any number where a length belongs

    def __init__(self, model: ModelProto, profile: PrecisionProfile) -> None:
        super().__init__(model, profile, nominal=True, subject=None)
        self._no_oracle = ""

    def is_under_test(self, op: str, plumbing: bool) -> bool:
        return op != "Constant"

    def known(self, value: Expectation) -> Any:
        if type(value) is np.ndarray:
            return value
        if isinstance(value, Unspecified):
            raise _Unknown(value.reason)
        return example_of(value)

    def check(self, node: NodeProto, schema: Schema, inputs: list[Expectation]) -> None:
        """Graphs are edited blindly, so they are held to all that ONNX's checker would ask."""
        dtypes = tuple([getattr(value, "dtype", None) for value in inputs])
        written = tuple([attribute.name for attribute in node.attribute])
        if problem := _problem(schema, written, dtypes, tuple(map(bool, node.input))):
            raise InvalidCase(f"{node.op_type}-{schema.version} {problem}")
        if (
            node.op_type in SIZED_BY_VALUES
            and least_size(node.op_type, inputs) > self.most_elements
        ):
            raise _TooLarge(f"no oracle for a result of over {self.most_elements:,} elements")

    def node(
        self,
        node: NodeProto,
        graph: GraphProto,
        inputs: list[Expectation],
        values: dict[str, Expectation],
        inside: tuple[str, ...],
    ) -> list[Expectation]:
        try:
            try:
                return super().node(node, graph, inputs, values, inside)
            except NoOracle as error:
                if not self.profile.stand_in or isinstance(error, _TooLarge):
                    raise
                self._no_oracle = self._no_oracle or str(error)
                return self.profile.stand_in(self._alone(node, values))
        except _Unknown as unknown:
            return [Unspecified(str(unknown))] * len(node.output)
        except _MISFITS as error:
            raise InvalidCase(f"{node.op_type}: its operands do not fit: {error}") from None

    def _alone(self, node: NodeProto, values: Mapping[str, Expectation]) -> ModelProto:
        """With all that it reads as constants, since some kernels take nothing else."""
        given = {name: self.known(values[name]) for name in reads(node)}
        if not all(isinstance(value, np.ndarray) for value in given.values()):
            raise _Unknown(self._no_oracle)
        leaves = {name: Leaf((value,), INITIALIZER) for name, value in given.items()}
        model = Net(self.opsets, (node,), leaves, ()).model([{}])
        model.graph.output.extend(ValueInfoProto(name=name) for name in node.output if name)
        return model

    def follow(self, nodes: Sequence[NodeProto], values: Mapping[str, Expectation]) -> Trace:
        """The trace of these nodes, from the values that they start with."""
        trace = Trace(dict(values))
        self.evaluation.steps = trace.steps
        self.evaluation.updated_in_place = trace.updated_in_place
        with np.errstate(all="ignore"):
            for node in nodes:
                results = self.call(node, _NO_GRAPH, trace.values, ())
                trace.values.update(zip(node.output, results, strict=False))
        trace.values.pop("", None)
        trace.no_oracle, self._no_oracle = self._no_oracle, ""
        return trace


@lru_cache(maxsize=4096)
def _problem(
    schema: Schema,
    written: tuple[str, ...],
    dtypes: tuple[DType | None, ...],
    named: tuple[bool, ...],
) -> str:
    if not schema.required <= set(written) <= schema.attributes.keys():
        return "lacks an attribute, or has one too many"
    formals = schema.inputs
    given = zip(formals, (*named, *[False] * len(formals)), strict=False)
    too_many = len(named) > len(formals) and not (formals and formals[-1].variadic)
    if too_many or not all(there or formal.optional or formal.variadic for formal, there in given):
        return "has the wrong number of inputs"
    if any(schema.input(slot).variadic for slot, there in enumerate(named) if not there):
        return "omits one of its variadic inputs"
    shared: dict[str, DType] = {}
    for slot, dtype in ((slot, dtype) for slot, dtype in enumerate(dtypes) if dtype is not None):
        formal = schema.input(slot)
        if dtype not in formal.dtypes:
            return f"takes no {dtype_name(dtype)} as {formal.name}"
        if formal.shared_type and shared.setdefault(formal.shared_type, dtype) != dtype:
            return "needs operands of one type"
    return ""


def traces_of(case: Case, profile: PrecisionProfile) -> Sequence[Trace]:
    if isinstance(case, TracedCase) and case.profile == profile:
        return case.traces
    graph = case.model.graph
    names = [info.name for info in fed_inputs(graph)]
    constants: dict[str, Expectation] = {t.name: to_array(t) for t in graph.initializer}
    traces = []
    for inputs in case.inputs:
        require(len(names) == len(inputs), f"the model has {len(names)} inputs, not {len(inputs)}")
        given = constants | dict(zip(names, inputs, strict=True))
        traces.append(Tracer(case.model, profile).follow(graph.node, given))
        for info in graph.output:
            require(info.name in traces[-1].values, f"nothing makes the output {info.name!r}")
    return traces


def traced(net: Net, profile: PrecisionProfile, first: Trace | None = None) -> TracedCase:
    """A net as a case. Raises InvalidCase if it is none. `first` saves tracing its first run."""
    traces = [first] if first else []
    for run in range(len(traces), net.runs):
        leaves = {name: leaf.value(run) for name, leaf in net.leaves.items()}
        traces.append(Tracer(net.header(), profile).follow(net.nodes, leaves))
    # One node is an operator under test. One with subgraphs is so only if the net is named for it.
    op = net.nodes[0].op_type if len(net.nodes) == 1 else ""
    is_single = op and (net.name == op or not (subgraphs(net.nodes[0]) or net.functions))
    net = replace(net, name=op if is_single else "graph")
    if missing := set(net.outputs) - traces[0].values.keys():
        raise InvalidCase(f"nothing makes the output {min(missing)!r}")
    model = net.model([trace.examples for trace in traces])
    folder = net.weights.folder if net.weights else None
    return TracedCase(model, net.inputs, net.threads, folder=folder, traces=traces, profile=profile)
