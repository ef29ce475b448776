"""Inputs for a model that came with none, fitted to what reads them."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto, ValueInfoProto, helper, shape_inference

from opdiff.core.case import fed_inputs
from opdiff.core.dtypes import STRING, DType, dtype_of, integer_range, is_integer
from opdiff.core.errors import OpdiffError, unknown_name
from opdiff.core.nodes import nested
from opdiff.core.values import Array, Feeds, Value
from opdiff.oracles.sizes import check_size

_TOKENS, _PIXELS = 8, 32
_HANDS_ON = re.compile("Cast|Identity|Reshape|Flatten|(Uns|S)queeze|Transpose|Slice|Expand|Tile")
_INDEXING = re.compile("Gather.*|Scatter.*|NegativeLogLikelihoodLoss|SoftmaxCrossEntropyLoss")
_TABLES = {0: 2, 1: 4}
_NEEDS_POSITIVE = (("Sqrt", 0), ("Log", 0), ("Pow", 0), ("Reciprocal", 0), ("Div", 1), ("Mod", 1))


class InputMaker:
    def __init__(
        self, model: ModelProto, constants: Mapping[str, Array], dims: Mapping[str, int], seed: int
    ) -> None:
        self._graph, self._rng = model.graph, np.random.default_rng(abs(seed))
        self._model, self._constants, self._dims = model, constants, dict(dims)
        self._readers: dict[str, list[tuple[NodeProto, int]]] = defaultdict(list)
        self._past = self._total = 0  # tokens in a cache, and with the new ones
        self._shapes: dict[str, tuple[int, ...]] = {n: v.shape for n, v in constants.items()}
        for node in nested(model.graph.node):
            for slot, name in enumerate(node.input):
                self._readers[name].append((node, slot))
            if node.op_type == "Constant" and node.attribute:
                self._shapes[node.output[0]] = tuple(node.attribute[0].t.dims)

    def inputs(self, given: Feeds | None = None) -> Feeds:
        """Those that are `given` stay, and set the lengths that they share with the others."""
        given = given or {}
        infos = [i for i in fed_inputs(self._graph) if i.name not in self._constants]
        symbols = [symbol for info in infos for symbol in _symbols(info) if symbol]
        for name in self._dims.keys() - symbols:
            if not symbols:
                raise OpdiffError(f"--dim {name}: the model's inputs have no symbolic dimension")
            raise unknown_name("dimension", name, symbols)
        shapes = {n: v.shape for n, v in given.items() if isinstance(v, np.ndarray)}
        for info in (info for info in infos if info.name in shapes):
            for symbol, length in zip(_symbols(info), shapes[info.name], strict=False):
                if symbol and self._dims.setdefault(symbol, length) != length:
                    raise OpdiffError(
                        f"{symbol} is {self._dims[symbol]}, but {length} in {info.name!r}"
                    )
        self._fit_cache(infos)
        shapes |= {info.name: self._shape(info) for info in infos if info.name not in given}
        self._shapes = self._inferred(shapes) | self._shapes | shapes
        return {i.name: self._value(i, shapes) for i in infos if i.name not in given} | given

    def _fit_cache(self, infos: list[ValueInfoProto]) -> None:
        """A decoder's mask is as long as its cache and its new tokens together."""
        dims, axes = self._dims, {info.name: _symbols(info) for info in infos}
        cached = {name: past for name in axes if (past := self._cached_axis(name, axes[name]))}
        masks = {name for name in axes if "mask" in name.lower()}
        fed = [i for i in infos if i.name not in (*cached, *masks) and len(axes[i.name]) > 1]
        if not (cached and fed):
            return
        past, new = next(iter(cached.values())), axes[fed[0].name][1]
        elsewhere = {symbol for name in axes.keys() - masks for symbol in axes[name]}
        totals = {axes[name][-1] for name in masks if axes[name]} - elsewhere - {""}
        totals |= {
            s for own in axes.values() for s in own if re.search("total|past.*[+]", s.lower())
        }
        total = next((dims[symbol] for symbol in totals if symbol in dims), None)
        length = _tensor_type(fed[0]).shape.dim[1].dim_value
        if new:
            room = _TOKENS if total is None else total - dims.get(past, max(total - _TOKENS, 0))
            length = dims.setdefault(new, max(room, 0))
        self._past = dims.setdefault(past, _TOKENS if total is None else max(total - length, 0))
        self._total = self._past + length
        for symbol in totals:
            dims.setdefault(symbol, self._total)

    def _cached_axis(self, name: str, symbols: list[str]) -> str:
        """The symbol of the axis along which new tokens are added to this input, if they are."""
        named = (symbol for symbol in symbols if re.fullmatch("[^+]*past[^+]*", symbol.lower()))
        for node, slot in self._readers[name] if len(symbols) > 2 else ():
            axis = _integer(node, "axis", 0)
            if (node.op_type, slot) == ("Concat", 0) and -len(symbols) < axis < len(symbols):
                return symbols[axis]
            if node.op_type.endswith("Attention") and slot > 2 and len(symbols) == 4:
                return "" if "mask" in name.lower() else symbols[2]
        return next(named, "")

    def _shape(self, info: ValueInfoProto) -> tuple[int, ...]:
        declared = _tensor_type(info)
        if not declared.elem_type or not (
            declared.HasField("shape") or info.type.HasField("sequence_type")
        ):
            raise OpdiffError(f"the input {info.name!r} declares no tensor's shape; give --inputs")
        shape, symbols = [], _symbols(info)
        for axis, (dim, symbol) in enumerate(zip(declared.shape.dim, symbols, strict=True)):
            if symbol:
                self._dims.setdefault(symbol, self._default(info.name, symbol, axis, len(symbols)))
            shape.append(self._dims[symbol] if symbol else dim.dim_value)
        check_size(f"the input {info.name!r}", shape)
        return tuple(shape)

    def _default(self, name: str, symbol: str, axis: int, rank: int) -> int:
        for node, slot in self._readers[name]:
            weights = self._shapes.get(node.input[-1 if len(node.input) < 2 else 1], ())
            if (node.op_type, slot, axis) == ("Conv", 0, 1) and len(weights) > 2:
                return weights[1] * _integer(node, "group", 1)
            if (node.op_type, slot, axis) == ("MatMul", 0, rank - 1) and len(weights) > 1:
                return weights[-2]
            if (node.op_type, slot, axis) == ("Gemm", 0, 1) and len(weights) == 2:
                return weights[_integer(node, "transB", 0)]
        if "batch" in symbol.lower() or (axis == 0 and rank > 1):
            return 1
        if "+" in symbol:  # such as "past_sequence_length + sequence_length"
            parts = [part.strip() for part in symbol.split("+")]
            return sum(int(p) if p.isdecimal() else self._dims.get(p, _TOKENS) for p in parts)
        is_image = rank >= 4 and any(node.op_type == "Conv" for node in nested(self._graph.node))
        return _PIXELS if is_image and axis >= 2 and "seq" not in symbol else _TOKENS

    def _inferred(self, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
        """Of computed values, which an input may index into. An unknown length counts as 1."""
        probe = ModelProto.FromString(self._model.SerializeToString())
        for info in probe.graph.input:
            if info.name in shapes and (code := info.type.tensor_type.elem_type):
                info.type.CopyFrom(helper.make_tensor_type_proto(code, shapes[info.name]))
        with contextlib.suppress(shape_inference.InferenceError, ValueError):
            probe = shape_inference.infer_shapes(probe)
        return {
            info.name: tuple(max(dim.dim_value, 1) for dim in info.type.tensor_type.shape.dim)
            for info in (*probe.graph.value_info, *probe.graph.output)
        }

    def _value(self, info: ValueInfoProto, shapes: Mapping[str, tuple[int, ...]]) -> Value:
        dtype, shape = dtype_of(_tensor_type(info).elem_type), shapes[info.name]
        if info.type.HasField("sequence_type"):
            return [self._tensor(info.name, dtype, shape, shapes) for _ in range(2)]
        return self._tensor(info.name, dtype, shape, shapes)

    def _tensor(
        self, name: str, dtype: DType, shape: tuple[int, ...], shapes: Mapping[str, tuple[int, ...]]
    ) -> Array:
        uses = list(self._uses(name))
        lengths = [
            self._indexed(node)
            for node, slot in uses
            if _INDEXING.fullmatch(node.op_type) and slot == 1
        ]
        lengths += [  # tokens and segments each have a table
            self._shapes.get(node.input[_TABLES[slot]], (1,))[0]
            for node, slot in uses
            if node.op_type.endswith("EmbedLayerNormalization") and slot in _TABLES
        ]
        numbers: Any
        if dtype == STRING:
            numbers = np.char.mod("word%d", self._rng.integers(0, 9, shape))
        elif "mask" in name.lower() and not lengths:
            numbers = np.ones(shape)
        elif dtype == np.bool_:
            numbers = self._rng.random(shape) < 0.75 if shape else np.array(True)
        elif lengths:
            numbers = self._rng.integers(0, max(min(lengths), 1), shape)
        elif is_integer(dtype):
            numbers = self._integers(name, dtype, shape, shapes)
        elif any((node.op_type, slot) in _NEEDS_POSITIVE for node, slot in uses) or _is_setting(
            shape
        ):
            numbers = self._rng.uniform(0.5, 1, shape)
        else:
            numbers = self._rng.standard_normal(shape, np.float32)
        return np.asarray(numbers).astype(dtype)

    def _integers(
        self, name: str, dtype: DType, shape: tuple[int, ...], shapes: Mapping[str, tuple[int, ...]]
    ) -> Array:
        sequences = [own[1] for own in shapes.values() if len(own) > 1]
        for node, slot in self._uses(name):
            if node.op_type == "GroupQueryAttention" and slot in (5, 6) and sequences:
                return np.full(shape, (self._total or min(sequences)) - (slot == 5))
        if re.search("len(gth)?s?($|_)", name.lower()) and sequences:
            return np.full(shape, min(sequences))
        if "position" in name.lower() and shape:
            return np.broadcast_to(self._past + np.arange(shape[-1]), shape)
        low, high = integer_range(dtype)
        if dtype.itemsize == 1:  # pixels, or quantized numbers
            return self._rng.integers(low, high + 1, shape)
        # Whatever else it counts or picks, these will mostly do.
        return self._rng.integers(1, 2 if re.search("id|ind", name.lower()) else 4, shape)

    def _uses(self, name: str) -> Iterator[tuple[NodeProto, int]]:
        """Of its numbers, through the nodes that only hand them on."""
        waiting, seen = [name], {name}
        while waiting:
            for node, slot in self._readers[waiting.pop()]:
                if slot or not _HANDS_ON.fullmatch(node.op_type):
                    yield node, slot
                elif node.output[0] not in seen:
                    seen.add(node.output[0])
                    waiting.append(node.output[0])

    def _indexed(self, node: NodeProto) -> int:
        """The length of the axis that a node's indices pick from."""
        data = node.input[0]
        makers = (
            n for n in self._graph.node if data in n.output and n.op_type == "DequantizeLinear"
        )
        shape = self._shapes.get(data) or next((self._shapes.get(n.input[0]) for n in makers), None)
        axis = _integer(node, "axis", int(node.op_type.endswith("Loss")))
        if not shape or not -len(shape) <= axis < len(shape):
            return 1
        return min(shape) if node.op_type.endswith("ND") else shape[axis]


def _tensor_type(info: ValueInfoProto) -> TypeProto.Tensor:
    declared = info.type
    declared = declared.optional_type.elem_type if declared.HasField("optional_type") else declared
    declared = declared.sequence_type.elem_type if declared.HasField("sequence_type") else declared
    return declared.tensor_type


def _symbols(info: ValueInfoProto) -> list[str]:
    """For each axis, what `--dim` calls it; "" for one whose length is fixed."""
    return [
        ""
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else dim.dim_param or f"{info.name}[{axis}]"
        for axis, dim in enumerate(_tensor_type(info).shape.dim)
    ]


def _is_setting(shape: tuple[int, ...]) -> bool:
    """So few numbers are mostly scales, which must be positive."""
    return len(shape) < 2 and sum(shape) < 4


def _integer(node: NodeProto, name: str, default: int) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), default)
