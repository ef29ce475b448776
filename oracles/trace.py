"""The traces of a whole case, one for each of its runs."""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from onnx.numpy_helper import to_array

from opdiff.core.case import Case, fed_inputs
from opdiff.core.dtypes import PrecisionProfile
from opdiff.core.net import Net
from opdiff.core.nodes import subgraphs
from opdiff.operators import OpId, require
from opdiff.oracles.evaluate import Evaluator, StandIn, Trace, Values

# A net has to be traced before it can be written as a case, and once is enough.
_TRACES: WeakKeyDictionary[Case, Sequence[Trace]] = WeakKeyDictionary()


def traces_of(
    case: Case, profile: PrecisionProfile, stand_in: StandIn | None = None
) -> Sequence[Trace]:
    if not case.origin and (traces := _TRACES.get(case)) and traces[0].profile == profile:
        return traces
    graph, read = case.model.graph, case.weights.array if case.weights else to_array
    names = [info.name for info in fed_inputs(graph)]
    constants: Values = {tensor.name: read(tensor) for tensor in graph.initializer}
    evaluator = Evaluator(case.model, profile, stand_in, is_mistaken=bool(case.mistake))
    traces = []
    for inputs in case.inputs:
        require(len(names) == len(inputs), f"the model has {len(names)} inputs, not {len(inputs)}")
        traces.append(
            evaluator.follow(graph.node, constants | dict(zip(names, inputs, strict=True)))
        )
    return traces


def traced(
    net: Net, profile: PrecisionProfile, stand_in: StandIn | None = None, first: Trace | None = None
) -> Case:
    """A net as a case. Raises InvalidCase if it is none. `first` saves tracing its first run."""
    traces = [first] if first else []
    for run in range(len(traces), net.runs):
        leaves = {name: leaf.value(run) for name, leaf in net.leaves.items()}
        traces.append(Evaluator(net.header(), profile, stand_in).follow(net.nodes, leaves))
    for name in net.outputs:
        require(name in traces[0].values, f"nothing makes the output {name!r}")
    # One node is an operator under test. One with subgraphs is so only if the net is named for it.
    op = OpId.of(net.nodes[0]) if len(net.nodes) == 1 else ""
    is_single = op and (net.name == op or not (subgraphs(net.nodes[0]) or net.functions))
    model = replace(net, name=op if is_single else "graph").model([t.examples for t in traces])
    case = Case(model, net.inputs, net.threads, weights=net.weights)
    _TRACES[case] = traces
    return case
