"""A case in a form that is easy to build and to edit: its nodes, and the values that feed them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import zip_longest
from typing import Self

import numpy as np
from onnx import FunctionProto, ModelProto, NodeProto, TypeProto, ValueInfoProto, defs, helper
from onnx.numpy_helper import from_array, to_array
from onnx.shape_inference import infer_shapes

from opdiff.core.case import Case, Weights, fed_inputs
from opdiff.core.errors import InvalidCase
from opdiff.core.nodes import bodies, needed, renamed, working_nodes
from opdiff.core.protos import (
    FREE_INITIALIZERS,
    FUNCTION_IR_VERSION,
    declaration,
    ir_version_of,
    ir_version_with,
)
from opdiff.core.values import Value, tensors_in

INPUT, INITIALIZER, CONSTANT, OVERRIDABLE = "input", "initializer", "Constant", "input with default"
# How much a model says of the shapes that it computes, least first.
RANKS_ONLY, NAMED_AXES, OUTPUT_SHAPES, ALL_SHAPES = "ranks", "names", "output shapes", "all shapes"


@dataclass(frozen=True, eq=False)
class Leaf:
    """A value that no operator makes."""

    values: tuple[Value, ...]  # one for each run, or one for all of them
    source: str = INPUT
    # The name of each symbolic axis; "" for one with no name, and None for a fixed one.
    dims: tuple[str | None, ...] = ()

    def value(self, run: int = 0) -> Value:
        return self.values[min(run, len(self.values) - 1)]


@dataclass(frozen=True, eq=False)
class Net:
    opsets: Mapping[str, int]
    nodes: tuple[NodeProto, ...]
    leaves: Mapping[str, Leaf]
    outputs: tuple[str, ...]
    types: Mapping[str, TypeProto] = field(default_factory=dict)  # of what is not a tensor
    functions: tuple[FunctionProto, ...] = ()
    declares: str = RANKS_ONLY
    threads: int = 1
    name: str = "graph"
    weights: Weights | None = None

    @classmethod
    def of(cls, case: Case) -> Self:
        graph, fed = case.model.graph, fed_inputs(case.model.graph)
        leaves = {
            info.name: Leaf(tuple(run[slot] for run in case.inputs), INPUT, symbols_of(info))
            for slot, info in enumerate(fed)
        }
        overridable = {info.name for info in graph.input}
        for tensor in graph.initializer:
            source = OVERRIDABLE if tensor.name in overridable else INITIALIZER
            leaves[tensor.name] = Leaf((to_array(tensor),), source)
        nodes = []
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                leaves[node.output[0]] = Leaf((to_array(node.attribute[0].t),), CONSTANT)
            else:
                nodes.append(node)
        dims = [dim for info in graph.output for dim in info.type.tensor_type.shape.dim]
        declares = NAMED_AXES if dims and all(dim.dim_param for dim in dims) else RANKS_ONLY
        declares = OUTPUT_SHAPES if any(dim.HasField("dim_value") for dim in dims) else declares
        infos = (*_optionals(case.model), *graph.input, *graph.value_info, *graph.output)
        return cls(
            {entry.domain: entry.version for entry in case.model.opset_import},
            tuple(nodes),
            leaves,
            tuple(info.name for info in graph.output),
            {i.name: i.type for i in infos if i.type.WhichOneof("value") != "tensor_type"},
            tuple(case.model.functions),
            ALL_SHAPES if graph.value_info else declares,
            case.threads,
            graph.name,
        )

    @property
    def runs(self) -> int:
        return max((len(leaf.values) for leaf in self.leaves.values()), default=1)

    @property
    def inputs(self) -> tuple[tuple[Value, ...], ...]:
        fed = [leaf for leaf in self.leaves.values() if leaf.source == INPUT]
        return tuple(tuple(leaf.value(run) for leaf in fed) for run in range(self.runs))

    @property
    def nbytes(self) -> int:
        return sum(getattr(leaf.value(), "nbytes", 0) for leaf in self.leaves.values())

    def pruned(self) -> Self:
        """Without what no output depends on."""
        nodes, live = needed(self.nodes, self.outputs)
        leaves = {name: leaf for name, leaf in self.leaves.items() if name in live}
        return replace(self, nodes=tuple(nodes), leaves=leaves)

    def renamed(self, names: Mapping[str, str]) -> Self:
        def new(name: str) -> str:
            return names.get(name, name)

        return replace(
            self,
            nodes=tuple(renamed(node, new) for node in self.nodes),
            leaves={new(name): leaf for name, leaf in self.leaves.items()},
            outputs=tuple(map(new, self.outputs)),
            types={new(name): declared for name, declared in self.types.items()},
        )

    def header(self) -> ModelProto:
        """The model without its graph."""
        model = ModelProto(functions=self.functions)
        for domain, version in self.opsets.items():
            model.opset_import.add(domain=domain, version=version)
        # The lowest that will do, since a runtime refuses any IR version newer than itself.
        least = FUNCTION_IR_VERSION if self.functions else FREE_INITIALIZERS
        model.ir_version = max(least, ir_version_of(self.opsets.get("", 1)))
        return model

    def model(self, made: Sequence[Mapping[str, Value]]) -> ModelProto:
        """`made` has, for each run, a right value for each of the nodes' outputs."""
        model = self.header()
        graph = model.graph
        graph.name = self.name
        if len(self.opsets) > 1:
            tensors = tensors_in(leaf.value() for leaf in self.leaves.values())
            model.ir_version = max(model.ir_version, ir_version_with(x.dtype for x in tensors))
        # Inputs with a default come last, so that the fed ones keep their positions.
        for name, leaf in sorted(self.leaves.items(), key=lambda item: item[1].source != INPUT):
            if leaf.source in (INPUT, OVERRIDABLE):
                self._declare(graph.input.add(name=name), leaf.values, leaf.dims)
            if leaf.source == CONSTANT:
                value = from_array(np.asarray(leaf.value()))
                graph.node.append(helper.make_node("Constant", [], [name], value=value))
            elif leaf.source != INPUT:
                stub = self.weights and self.weights.stub(leaf.value())
                graph.initializer.append(stub or from_array(np.asarray(leaf.value())))
                graph.initializer[-1].name = name
        graph.node.extend(self.nodes)
        for name in self.outputs:
            values = [run[name] for run in made]
            axes = range(values[0].ndim if isinstance(values[0], np.ndarray) else 0)
            forms = {
                RANKS_ONLY: ["" for _ in axes],
                NAMED_AXES: [f"{name}_{axis}" for axis in axes],
            }
            dims = forms.get(self.declares, [])
            self._declare(graph.output.add(name=name), values, dims)
        for node in self.nodes if self.declares == ALL_SHAPES else ():
            for name in node.output:
                if name not in self.outputs and isinstance(made[0].get(name), np.ndarray):
                    self._declare(graph.value_info.add(name=name), [run[name] for run in made], ())
        return model

    def _declare(
        self, info: ValueInfoProto, values: Sequence[Value], dims: Sequence[str | None]
    ) -> None:
        if info.name in self.types:
            info.type.CopyFrom(self.types[info.name])
            return
        tensors = [value for value in values if isinstance(value, np.ndarray)]
        if len(tensors) < len(values) or len({tensor.ndim for tensor in tensors}) > 1:
            raise InvalidCase(f"{info.name} has no type that a model can declare")
        lengths = list(zip(*(tensor.shape for tensor in tensors), strict=True))
        axes = zip_longest(lengths, dims[: len(lengths)])
        shape = (n[0] if name is None and len({*n}) == 1 else name or None for n, name in axes)
        info.CopyFrom(declaration(info.name, tensors[0].dtype, tuple(shape)))


def _optionals(model: ModelProto) -> list[ValueInfoProto]:
    """Those that nodes make. A full optional is just its element, so only inference can tell."""
    is_fed = any(info.type.HasField("optional_type") for info in model.graph.input)
    if not is_fed and not any(_makes_optional(node.op_type) for node in working_nodes(model)):
        return []
    graph = infer_shapes(model).graph
    graphs = [graph, *bodies(graph.node)]
    infos = (info for each in graphs for info in (*each.input, *each.value_info, *each.output))
    return [info for info in infos if info.type.HasField("optional_type")]


@cache
def _makes_optional(op: str) -> bool:
    outputs = defs.get_schema(op).outputs if defs.has(op) else []
    return any(all(kind.startswith("optional") for kind in each.types) for each in outputs)


def symbols_of(info: ValueInfoProto) -> tuple[str | None, ...]:
    dims = info.type.tensor_type.shape.dim
    symbols = tuple(None if dim.HasField("dim_value") else dim.dim_param for dim in dims)
    return symbols if any(symbol is not None for symbol in symbols) else ()
