"""Features: the ways of writing and running a model, which any operator's cases may use."""

from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Any, NamedTuple

from onnx import GraphProto, NodeProto, TypeProto

from opdiff.core.case import Case, fed_inputs
from opdiff.core.errors import unknown_name
from opdiff.core.expectation import example_of
from opdiff.core.net import CONSTANT, INITIALIZER, OVERRIDABLE
from opdiff.core.nodes import bodies, nested
from opdiff.core.trait import AN_OPERAND, THREADED, UNNAMED_DIMENSIONS, Trait
from opdiff.core.values import tensors_in
from opdiff.operators import Step
from opdiff.oracles.evaluate import Trace

SYMBOLIC, UNNAMED = "symbolic-dims", "unnamed-dims"
LARGE = 1024  # a tensor with more elements


class Feature(NamedTuple):
    """`choice` is the end of the name of the choices that bring it in, with one of `values`."""

    trait: Trait  # by which a case that uses it is known
    choice: str
    values: tuple[Any, ...]


# One that is part of another comes after it.
FEATURES = {
    SYMBOLIC: Feature(Trait("symbolic dimensions"), "dimensions", ("named",)),
    UNNAMED: Feature(UNNAMED_DIMENSIONS, "dimensions", ("unknown",)),
    "initializers": Feature(Trait(AN_OPERAND, "constant"), " source", (INITIALIZER,)),
    "default-inputs": Feature(
        Trait(AN_OPERAND, "constant", "also an input"), " source", (OVERRIDABLE,)
    ),
    "constant-nodes": Feature(Trait(AN_OPERAND, "constant", "from a node"), " source", (CONSTANT,)),
    "functions": Feature(Trait("inside", "kind", "function"), "inside", ("function",)),
    "subgraphs": Feature(Trait("inside", "kind", "If"), "inside", ("If", "If on a constant")),
    "loops": Feature(Trait("inside", "kind", "Loop"), "inside", ("Loop",)),
    "reruns": Feature(Trait("second run"), "second run", ("new values",)),
    "resized-reruns": Feature(
        Trait("shape changes between runs"), "second run", ("longer", "shorter")
    ),
    "threads": Feature(THREADED, "threads", (4,)),
    "empty": Feature(Trait("input", "empty"), ".empty", (True,)),
    "large": Feature(Trait("size", ">=", LARGE), " sweep", (True,)),
}
# Each of these needs one of the others.
_NEEDS = (
    ("default-inputs", {"initializers"}),
    ("loops", {"subgraphs"}),
    ("resized-reruns", {"reruns"}),
    ("resized-reruns", {SYMBOLIC, UNNAMED}),
)


def parse_features(names: Iterable[str]) -> frozenset[str]:
    features = frozenset(name.strip().lower().replace("_", "-") for name in names)
    if unknown := features - FEATURES.keys():
        raise unknown_name("feature", min(unknown), FEATURES)
    return features


def with_dependents(without: Set[str]) -> frozenset[str]:
    """These features, and those that cannot be had without them."""
    return frozenset(without) | {name for name, needs in _NEEDS if needs <= without}


def features_of(case: Case) -> set[str]:
    """All but `empty` and `large`, for which see `tensor_features`."""
    graph = case.model.graph
    dims = [dim for declared in _types(graph) for dim in declared.tensor_type.shape.dim]
    runs = {tuple(tensor.shape for tensor in tensors_in(run)) for run in case.inputs}
    defaults = len(graph.input) - len(fed_inputs(graph))
    uses = {
        UNNAMED: any(not dim.WhichOneof("value") for dim in dims),
        SYMBOLIC: any(dim.dim_param for dim in dims),
        "initializers": len(graph.initializer) > defaults,
        "default-inputs": defaults,
        "functions": case.model.functions,
        "reruns": len(case.inputs) > 1,
        "resized-reruns": len(runs) > 1,
        "threads": case.threads > 1,
    }
    return {name for name, does in uses.items() if does} | node_features(graph.node)


def node_features(nodes: Sequence[NodeProto]) -> set[str]:
    ops = {node.op_type for node in nested(nodes)}
    graphs = bodies(nodes)
    uses = {
        "constant-nodes": "Constant" in ops,
        "subgraphs": graphs,
        "loops": "Loop" in ops,
        "initializers": any(body.initializer for body in graphs),
    }
    return {name for name, does in uses.items() if does}


def tensor_features(step: Step) -> set[str]:
    sizes = [x.size for x in tensors_in(map(example_of, (*step.inputs, *step.outputs)))]
    uses = {"empty": 0 in sizes, "large": max(sizes, default=0) > LARGE}
    return {name for name, does in uses.items() if does}


def redeclare(case: Case, without: Set[str], traces: Sequence[Trace] = ()) -> None:
    """Rewrites the model's open lengths in the form that is left, or else as `traces` have them."""
    graph = case.model.graph
    is_fixed = {SYMBOLIC, UNNAMED} <= without
    for info in (*graph.input, *graph.output) if is_fixed else ():
        values = [example_of(trace.values[info.name]) for trace in traces]
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            if len(lengths := {tensor.shape[axis] for tensor in tensors_in(values)}) == 1:
                dim.dim_value = lengths.pop()
    outermost = [info.type for info in (*graph.input, *graph.output)]
    for number, declared in enumerate(_types(graph)):
        for axis, dim in enumerate(declared.tensor_type.shape.dim):
            if dim.HasField("dim_value"):
                continue
            if is_fixed and not any(declared is top for top in outermost):
                declared.tensor_type.ClearField("shape")  # only the outermost must have a rank
                break
            if SYMBOLIC in without:
                dim.Clear()
            elif not dim.dim_param:
                dim.dim_param = f"d{number}_{axis}"


def _types(graph: GraphProto) -> Iterator[TypeProto]:
    for each in (graph, *bodies(graph.node)):
        for info in (*each.input, *each.output, *each.value_info):
            declared = info.type
            while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
                declared = getattr(declared, kind).elem_type
            yield declared
