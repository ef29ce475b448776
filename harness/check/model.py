"""A user's model, opened for checking."""

from collections.abc import Collection
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from onnx import GraphProto, ModelProto, NodeProto, checker, shape_inference

from opdiff.check.inlining import inlined
from opdiff.check.model_file import check_nesting, read_model
from opdiff.check.weights import Weights, dense
from opdiff.core.errors import InvalidCase, OpdiffError, one_line
from opdiff.core.nodes import nested, reads
from opdiff.core.values import Array
from opdiff.findings.comparison import NodeName
from opdiff.operators import OpId
from opdiff.oracles.evaluate import opsets_of


class Model:
    def __init__(self, path: Path, scratch: Path) -> None:
        self.path, whole = path, read_model(path)
        try:
            check_nesting(whole)
            self.weights = Weights(whole, path, scratch)
            # Protobuf frees no part of a message until all of it goes.
            self.proto = ModelProto.FromString(whole.SerializeToString())
            del whole
            self.flat = inlined(self.proto)
            self.weights.settle(self.flat)
            graph = self.flat.graph
            self.constants = self.constants_of(graph)
            self.nodes = in_order(graph, {*self.constants, *(info.name for info in graph.input)})
        except InvalidCase as error:
            raise self.invalid(error) from None
        except OpdiffError as error:
            raise OpdiffError(f"{path}: {error}") from None
        self.opsets = opsets_of(self.flat)

    def constants_of(self, graph: GraphProto) -> dict[str, Array]:
        constants = {tensor.name: self.weights.array(tensor) for tensor in graph.initializer}
        return constants | {each.values.name: dense(each) for each in graph.sparse_initializer}

    @property
    def node_count(self) -> int:
        return len(list(nested(self.nodes)))

    def objection(self) -> str:
        """What ONNX's checker has against it. Real models do fail that, and run all the same."""
        path = self.weights.folder / "checked.onnx"
        path.write_bytes(self.proto.SerializeToString())
        try:
            checker.check_model(path)
            shape_inference.infer_shapes(self.proto, check_type=True, strict_mode=True)
        except (checker.ValidationError, shape_inference.InferenceError, ValueError) as error:
            return one_line(error)
        return ""

    def invalid(self, problem: object) -> OpdiffError:
        return OpdiffError(f"{self.path}: not a valid ONNX model: {problem}")


def name_of(node: NodeProto) -> NodeName:
    return NodeName(name=node.name, op=OpId.of(node), output=next(filter(None, node.output), ""))


def in_order(graph: GraphProto, given: Collection[str]) -> list[NodeProto]:
    """Each node after those that it reads, and otherwise where it stands."""
    nodes, makers = list(graph.node), dict[str, int]()
    for place, node in enumerate(nodes):
        for name in filter(None, node.output):
            if makers.setdefault(name, place) != place or name in given:
                raise InvalidCase(f"the value {name!r} is made twice")
    wanted = [(f"read by {name_of(node)}", reads(node)) for node in nodes]
    for role, names in (*wanted, ("an output", [info.name for info in graph.output])):
        if missing := [name for name in names if name not in makers and name not in given]:
            raise InvalidCase(f"nothing makes {missing[0]!r}, which is {role}")
    sources = [[makers[name] for name in names if name in makers] for _, names in wanted]
    if all(source < place for place, own in enumerate(sources) for source in own):
        return nodes
    try:
        return [nodes[n] for n in TopologicalSorter(dict(enumerate(sources))).static_order()]
    except CycleError as error:
        raise InvalidCase(f"{name_of(nodes[error.args[1][0]])} is part of a cycle") from None
