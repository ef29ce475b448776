"""Finds the node of a graph that a runtime gets wrong by itself."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from onnx import ModelProto, NodeProto, helper

from opdiff.backends.client import Worker
from opdiff.backends.worker.adapter import OFF
from opdiff.backends.worker.onnxruntime.errors import unnamed
from opdiff.core.case import Case
from opdiff.core.dtypes import dtype_name, onnx_code
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.expectation import Expectation, PrecisionProfile, example_of
from opdiff.core.net import INPUT, RANKS_ONLY, Leaf, Net
from opdiff.core.nodes import nested, reads
from opdiff.core.values import Value
from opdiff.core.verdict import Verdict
from opdiff.judge.compare import compare_outputs
from opdiff.judge.judge import Judgement, judge, judge_under
from opdiff.judge.question import GraphQuestion, Question, ask
from opdiff.operators.step import Step
from opdiff.oracles.trace import Trace, Tracer, traced

Values = Mapping[str, Value]


@dataclass(frozen=True)
class Examined:
    """What judging a graph node by node has shown."""

    culprit: Judgement | None = None  # a node that also fails alone, as a case of its own
    # If every node was right, the outputs that they led to in each run.
    vouched: list[list[Value]] | None = None


def examine_nodes(question: GraphQuestion, worker: Worker, timeout: float) -> Examined:
    """With optimizations off and every value exposed, judges each node on what it was fed."""
    case, profile = question.case, question.profile
    model = _exposed(case.model, question.traces[0])
    reply = worker.run(Case(model, case.inputs, case.threads), OFF, timeout)
    names = [info.name for info in model.graph.output]
    suspects: list[tuple[NodeProto, Values]] = []
    ran = reply.status == "ran" and all(len(run) == len(names) for run in reply.outputs)
    for trace, outputs in zip(question.traces, reply.outputs if ran else (), strict=False):
        seen = trace.examples | dict(zip(names, outputs, strict=True))
        suspects += ((node, seen) for node in _wrong_nodes(case.model, trace, seen, profile))
    if ran and not suspects:
        return Examined(vouched=[run[: len(case.model.graph.output)] for run in reply.outputs])
    # Nothing is exposed inside a subgraph, or of a graph that does not run.
    for step, values in _fed_steps(question):
        if step.inside or not ran:
            suspects.insert(0 if ran else len(suspects), (step.node, values))
    net = Net.of(case)
    for node, values in suspects:
        own = _ask_alone(cut_out(net, node, values), worker)
        if own and (alone := judge_under(OFF, own, worker, timeout)).verdict.is_finding:
            return Examined(alone)
    return Examined()


def lone_failure(failure: Judgement, worker: Worker, timeout: float) -> Judgement | None:
    """A node that by itself, optimized or not, fails just as an optimized graph does."""
    assert isinstance(failure.question, GraphQuestion)
    net, error = Net.of(failure.question.case), unnamed(failure.symptom.error)
    for step, values in _fed_steps(failure.question):
        if sum(node.op_type not in ("Identity", "Constant") for node in nested([step.node])) > 2:
            continue  # the pattern may be in its body
        if question := _ask_alone(cut_out(net, step.node, values), worker):
            alone = judge(question, worker, timeout)
            if alone.verdict is failure.verdict and unnamed(alone.symptom.error) == error:
                return alone
    return None


def _fed_steps(question: GraphQuestion) -> Iterator[tuple[Step, Values]]:
    for trace in question.traces:
        examples = trace.examples
        for step in trace.steps:
            fed = dict(zip(step.node.input, map(example_of, step.inputs), strict=True))
            yield step, examples | fed


def _exposed(model: ModelProto, trace: Trace) -> ModelProto:
    exposed, returned = ModelProto(), {info.name for info in model.graph.output}
    exposed.CopyFrom(model)
    del exposed.graph.value_info[:]
    for node in model.graph.node:
        for name in node.output if node.op_type != "Constant" else ():
            value = example_of(trace.values.get(name))
            # Runtimes' Python interfaces seldom hand over the types that NumPy lacks.
            if name not in returned and isinstance(value, np.ndarray) and value.dtype.isbuiltin < 2:
                code, dims = onnx_code(value.dtype), [None] * value.ndim
                exposed.graph.output.append(helper.make_tensor_value_info(name, code, dims))
    return exposed


def _wrong_nodes(
    model: ModelProto, trace: Trace, seen: Values, profile: PrecisionProfile
) -> Iterator[NodeProto]:
    tracer = Tracer(model, profile)
    as_traced = {
        name for name, value in seen.items() if same(value, example_of(trace.values[name]))
    }
    for node in model.graph.node:
        values: Mapping[str, Expectation] = trace.values
        if not as_traced.issuperset(reads(node)):
            try:
                values = tracer.follow([node], seen).values
            except InvalidCase:
                return  # an earlier node has spoilt its inputs
        elif as_traced.issuperset(filter(None, node.output)):
            continue
        if node_verdict(node, values, seen).is_finding:
            yield node


def node_verdict(node: NodeProto, expected: Mapping[str, Expectation], seen: Values) -> Verdict:
    slots = [slot for slot, name in enumerate(node.output) if name in seen]
    names = [node.output[slot] for slot in slots]
    results = compare_outputs([expected[n] for n in names], [seen[n] for n in names], slots)
    return min((r.verdict for r in results), key=lambda v: v.rank, default=Verdict.UNSPECIFIED)


def same(one: Value, other: Value) -> bool:
    """Down to the bits."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    if not isinstance(one, np.ndarray) or not isinstance(other, np.ndarray):
        return one is other
    if (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    return (
        one.tolist() == other.tolist() if one.dtype == object else one.tobytes() == other.tobytes()
    )


def cut_out(net: Net, node: NodeProto, values: Values) -> Net:
    """One node, fed with these values. What was a constant stays one."""
    leaves = {
        name: Leaf((values.get(name),), net.leaves[name].source if name in net.leaves else INPUT)
        for name in reads(node)
    }
    is_call = any((f.domain, f.name) == (node.domain, node.op_type) for f in net.functions)
    return replace(
        net,
        opsets=net.opsets if is_call else {d: v for d, v in net.opsets.items() if d == node.domain},
        nodes=(node,),
        leaves=leaves,
        outputs=tuple(filter(None, node.output)),
        functions=net.functions if is_call else (),
        declares=RANKS_ONLY,
        name=node.op_type,
    )


def _ask_alone(net: Net, worker: Worker) -> Question | None:
    """None if the node makes no case of one operator."""
    profile = worker.facts.profile
    try:
        question = ask(case := traced(net, profile), profile)
    except (InvalidCase, NoOracle):
        return None
    # A body around one operator is held to be exact, which one in a narrow type need not be.
    narrow = dict(profile.computes_in)
    inner = (example_of(v) for step in case.traces[0].steps if step.inside for v in step.outputs)
    if any(isinstance(value, np.ndarray) and dtype_name(value.dtype) in narrow for value in inner):
        return None
    return None if isinstance(question, GraphQuestion) else question
