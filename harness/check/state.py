"""One run of a model: the values so far, and any few of its nodes as a model of their own."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto, helper, shape_inference

from opdiff.check.model import Model, name_of
from opdiff.core.case import Case, fed_inputs
from opdiff.core.dtypes import onnx_code
from opdiff.core.errors import InvalidCase
from opdiff.core.net import INITIALIZER, INPUT, OVERRIDABLE, Leaf, Net, symbols_of
from opdiff.core.nodes import nested, reads
from opdiff.core.protos import FREE_INITIALIZERS
from opdiff.core.values import Feeds, Value
from opdiff.oracles.sizes import check_size

_LONGEST_LIST = 64


class State:
    def __init__(self, model: Model, feeds: Feeds) -> None:
        self.model, self.feeds, graph = model, feeds, model.flat.graph
        self.values: dict[str, Value] = {**model.constants, **feeds}
        # What depends on no input, and so is a constant to an optimizer.
        self.constants = model.constants.keys() - feeds.keys()
        defaults = {i.name for i in graph.input if model.proto.ir_version >= FREE_INITIALIZERS}
        self._overridable = self.constants & defaults
        self._types = {i.name: i.type for i in graph.input if _is_container(i.type)}
        self.done: list[NodeProto] = []  # in order, with each If's branch in its place
        # By their outputs: the nodes that are wrong, random or beyond the oracles.
        self.apart: set[str] = set()
        self.random: set[str] = set()
        self.refused = False  # the runtime would not run some node

    def is_constant(self, node: NodeProto) -> bool:
        names = reads(node)
        return self.constants.issuperset(names) and self._overridable.isdisjoint(names)

    def set_apart(self, nodes: Iterable[NodeProto]) -> None:
        self.apart.update(name for node in nodes for name in node.output if name)

    def is_apart(self, node: NodeProto) -> bool:
        return not self.apart.isdisjoint(node.output)

    def part(self, nodes: Sequence[NodeProto], outputs: Iterable[str] | None = None) -> Net:
        """These nodes, fed with the values so far. By default all of their results are outputs."""
        made = dict.fromkeys(name for node in nodes for name in node.output if name)
        read = dict.fromkeys(name for node in nodes for name in reads(node) if name not in made)
        domains = {"", *(node.domain for node in nested(nodes))}
        functions = tuple(f for f in self.model.flat.functions if f.domain in domains)
        return Net(
            {d: v for d, v in self.model.opsets.items() if d in domains or functions},
            tuple(nodes),
            {name: Leaf((self.values[name],), self._source(name)) for name in read},
            tuple(made if outputs is None else outputs),
            {name: own for name in (*read, *made) if (own := self._container_type(name))},
            functions,
            weights=self.model.weights,
        )

    def with_symbols(self, net: Net) -> Net:
        """With the symbolic dimensions that the model's own inputs have."""
        dims = {info.name: symbols_of(info) for info in self.model.flat.graph.input}
        leaves = {name: replace(leaf, dims=dims.get(name, ())) for name, leaf in net.leaves.items()}
        return replace(net, leaves=leaves)

    def _source(self, name: str) -> str:
        if name not in self.constants or not isinstance(self.values[name], np.ndarray):
            return INPUT
        return OVERRIDABLE if name in self._overridable else INITIALIZER

    def _container_type(self, name: str) -> TypeProto | None:
        if name not in self._types and isinstance(items := self.values.get(name), list) and items:
            element = helper.make_tensor_type_proto(onnx_code(np.asarray(items[0]).dtype), None)
            return helper.make_sequence_type_proto(element)
        return self._types.get(name)

    def exposed(self, nodes: Sequence[NodeProto]) -> Case:
        """A case that returns every result. Raises OpdiffError if one would be of absurd size."""
        net = self.part(nodes)
        types, model = self._inferred(net), replace(net, outputs=()).model([{}])
        for node in nodes:
            for name in filter(None, node.output):
                info = model.graph.output.add(name=name)
                if name not in types:
                    continue
                info.type.CopyFrom(types[name])
                if _is_container(info.type):
                    self._types[name] = types[name]
                    continue
                dims = info.type.tensor_type.shape.dim
                shape = [dim.dim_value if dim.HasField("dim_value") else 1 for dim in dims]
                check_size(f"the result of {name_of(node)}", shape, self.model.weights.largest)
                for dim in dims:  # inference is at times the one that is wrong
                    dim.Clear()
        return Case(model, net.inputs, weights=self.model.weights)

    def _inferred(self, net: Net) -> dict[str, TypeProto]:
        lists = {
            name: replace(leaf, source=INITIALIZER)
            for name, leaf in net.leaves.items()
            if name not in net.types and np.size(leaf.value()) <= _LONGEST_LIST  # type: ignore[arg-type]
        }
        with contextlib.suppress(shape_inference.InferenceError, InvalidCase, ValueError):
            probe = replace(net, leaves={**net.leaves, **lists}, outputs=()).model([{}])
            infos = shape_inference.infer_shapes(probe).graph.value_info
            return {info.name: info.type for info in infos if info.type.WhichOneof("value")}
        return {}

    def whole(self) -> Case:
        """The model as the user has it, but with no default for an input that they gave."""
        model = self.model.proto
        if overridden := self.feeds.keys() & self.model.constants.keys():
            model = ModelProto.FromString(model.SerializeToString())
            kept = [tensor for tensor in model.graph.initializer if tensor.name not in overridden]
            del model.graph.initializer[:]
            model.graph.initializer.extend(kept)
        inputs = tuple(self.feeds[info.name] for info in fed_inputs(model.graph))
        return Case(model, (inputs,), weights=self.model.weights)


def _is_container(declared: TypeProto) -> bool:
    return declared.WhichOneof("value") not in ("tensor_type", None)
