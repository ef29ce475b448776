"""Finds the node of a graph that a runtime gets wrong by itself."""

from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, helper

from opdiff.backends.worker.adapter import OFF, Optimization
from opdiff.core.case import Case
from opdiff.core.dtypes import dtype_name, onnx_code
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.expectation import Expectation, example_of
from opdiff.core.net import INPUT, NAMED_AXES, RANKS_ONLY, Leaf, Net
from opdiff.core.nodes import nested, reads
from opdiff.core.values import Value, tensors_in
from opdiff.core.verdict import Verdict
from opdiff.judge.compare import compare_outputs
from opdiff.judge.expected import Expected
from opdiff.judge.judge import Judgement
from opdiff.judge.runner import Runner
from opdiff.operators import OpId, Step
from opdiff.oracles.evaluate import Evaluator, Trace
from opdiff.oracles.trace import traced

Values = Mapping[str, Value]


class WrongNode(NamedTuple):
    node: NodeProto
    failure: Judgement  # of a case of its own


def examine_nodes(judgement: Judgement, runner: Runner) -> tuple[list[WrongNode], bool]:
    """With optimizations off and every value exposed, judges each node on what it was fed.

    Returns the nodes that also fail alone, worst first. The flag is true if every node kept within
    its bound and the output is the one that was judged, so that rounding explains the output.
    """
    expected, case = judgement.expected, judgement.expected.case
    net = Net.of(case)
    model = _exposed(case.model, expected.traces[0], net.types)
    (reply,) = runner.run(Case(model, case.inputs, case.threads), [OFF])
    names = [info.name for info in model.graph.output]
    suspects: list[tuple[NodeProto, Values]] = []
    ran = reply.status == "ran" and all(len(run) == len(names) for run in reply.outputs)
    for trace, outputs in zip(expected.traces, reply.outputs if ran else (), strict=False):
        seen = trace.examples | dict(zip(names, outputs, strict=True))
        suspects += ((node, seen) for node in _wrong_nodes(case.model, trace, seen))
    if ran and not suspects:
        return [], same(reply.outputs[judgement.run][judgement.output], judgement.got)
    # Nothing is exposed inside a subgraph, or of a graph that does not run.
    hidden = [(step.node, fed) for step, fed in _fed_steps(expected) if step.inside or not ran]
    found: dict[tuple[str, ...], WrongNode] = {}
    for node, values in (*hidden, *suspects):
        is_told = any(tuple(inner.output) in found for inner in nested([node]))
        alone = None if is_told else _judged_alone(_cut_out(net, node, values), runner, OFF)
        if alone and alone.verdict.is_finding:
            found[tuple(node.output)] = WrongNode(node, alone)
            if not ran:
                break
    return sorted(found.values(), key=lambda wrong: wrong.failure.verdict.rank), False


def lone_failure(failure: Judgement, runner: Runner) -> WrongNode | None:
    """A node that by itself, optimized or not, fails just as a graph does."""
    net, error = Net.of(failure.expected.case), failure.symptom.error
    for step, values in _fed_steps(failure.expected):
        if sum(node.op_type not in ("Identity", "Constant") for node in nested([step.node])) > 2:
            continue  # the pattern may be in its body
        alone = _judged_alone(_cut_out(net, step.node, values), runner)
        if alone and alone.verdict is failure.verdict and alone.symptom.error == error:
            return WrongNode(step.node, alone)
    return None


def _fed_steps(expected: Expected) -> Iterator[tuple[Step, Values]]:
    for trace in expected.traces:
        examples = trace.examples
        for step in (step for step in trace.steps if step.op != "Constant"):
            fed = dict(zip(step.node.input, map(example_of, step.inputs), strict=True))
            yield step, examples | fed


def _exposed(model: ModelProto, trace: Trace, containers: Iterable[str]) -> ModelProto:
    exposed, left_out = deepcopy(model), {*containers, *(info.name for info in model.graph.output)}
    del exposed.graph.value_info[:]
    for node in model.graph.node:
        for name in node.output if node.op_type != "Constant" else ():
            value = example_of(trace.values.get(name))
            # Runtimes' Python interfaces seldom hand over the types that NumPy lacks.
            if name not in left_out and isinstance(value, np.ndarray) and value.dtype.isbuiltin < 2:
                code, dims = onnx_code(value.dtype), [None] * value.ndim
                exposed.graph.output.append(helper.make_tensor_value_info(name, code, dims))
    return exposed


def _wrong_nodes(model: ModelProto, trace: Trace, seen: Values) -> Iterator[NodeProto]:
    evaluator = Evaluator(model, trace.profile, trace.stand_in)
    as_traced = {name for name, got in seen.items() if same(got, example_of(trace.values[name]))}
    for node in model.graph.node:
        values: Mapping[str, Expectation] = trace.values
        if not as_traced.issuperset(reads(node)):
            try:
                values = evaluator.follow([node], seen).values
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
    """Whether two values are equal down to the bits."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(
            same(np.asarray(one[key]), np.asarray(other[key])) for key in one
        )
    if not isinstance(one, np.ndarray) or not isinstance(other, np.ndarray):
        return one is other
    if (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    is_text = one.dtype == object
    return one.tolist() == other.tolist() if is_text else one.tobytes() == other.tobytes()


def _cut_out(net: Net, node: NodeProto, values: Values) -> Net:
    """One node, fed with these values. What was a constant stays one."""
    leaves = {
        name: Leaf((values.get(name),), net.leaves[name].source if name in net.leaves else INPUT)
        for name in reads(node)
    }
    is_call = any((f.domain, f.name) == (node.domain, node.op_type) for f in net.functions)
    domains = {"", *(inner.domain for inner in nested([node]))}
    return replace(
        net,
        opsets={d: v for d, v in net.opsets.items() if is_call or d in domains},
        nodes=(node,),
        leaves=leaves,
        outputs=tuple(filter(None, node.output)),
        functions=net.functions if is_call else (),
        declares=NAMED_AXES if net.declares == NAMED_AXES else RANKS_ONLY,
        name=OpId.of(node),
    )


def _judged_alone(net: Net, runner: Runner, only: Optimization | None = None) -> Judgement | None:
    """None if the node makes no case of one operator."""
    try:
        expected = runner.expect(traced(net, runner.profile))
    except (InvalidCase, NoOracle):
        return None
    # A body around one operator is held to be exact, which one in a narrow type need not be.
    narrow = dict(runner.profile.computes_in)
    inner = (v for step in expected.traces[0].steps if step.inside for v in step.outputs)
    is_narrow = any(dtype_name(t.dtype) in narrow for t in tensors_in(map(example_of, inner)))
    return None if is_narrow or expected.is_graph else runner.judge(expected, only)
