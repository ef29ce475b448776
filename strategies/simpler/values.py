"""Edits that make a case's types, attributes and values plainer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import AttributeProto, NodeProto

from opdiff.core.dtypes import (
    DTYPES,
    STRING,
    DType,
    integer_range,
    is_float,
    is_integer,
    onnx_code,
)
from opdiff.core.net import INITIALIZER, INPUT, Leaf, Net
from opdiff.core.nodes import copied, reads
from opdiff.core.values import Array, widened
from opdiff.oracles.graph_traits import COMMUTATIVE, OVER_LAST_AXIS
from opdiff.strategies.simpler.nodes import Edit, Known, values_of, with_leaves, with_node
from opdiff.strategies.simpler.shapes import is_list, mapped, tensors

_FLOAT32 = DTYPES["float32"]
_PLAIN_NUMBERS = (2.0, 1.0, 0.0, 4.0, 0.5, -1.0)
_MOST_ROUNDED = 4096
_CODES = {"DequantizeLinear": 0, "QuantizeLinear": 1}  # whether they are the input or the output
_NAMES_A_TYPE = ("to", "output_dtype", "dtype")


def plainer_types(net: Net, known: Known) -> Iterator[Net]:
    data = (value.dtype for name, value in tensors(net).items() if not is_list(name, net))
    for old in dict.fromkeys(dtype for dtype in data if dtype != STRING):
        plainer = [_FLOAT32, DTYPES["uint8"], DTYPES["int32"]][: 1 + 2 * is_integer(old)]
        for new in plainer[: plainer.index(old)] if old in plainer else plainer:
            yield retyped(net, old, new)


def retyped(net: Net, old: DType, new: DType) -> Net:
    names = [n for n, value in tensors(net).items() if value.dtype == old and not is_list(n, net)]
    leaves = {name: mapped(net.leaves[name], partial(_as, dtype=new)) for name in names}
    return replace(with_leaves(net, leaves), nodes=tuple(_retyped(n, old, new) for n in net.nodes))


def _as(value: Array, dtype: DType) -> Array:
    numbers = widened(value)
    if dtype == np.uint8 and value.dtype == np.int8:  # the same codes, about another centre
        numbers = numbers + 128
    with np.errstate(all="ignore"):
        return np.asarray(numbers).real.astype(dtype)


def _retyped(node: NodeProto, old: DType, new: DType) -> NodeProto:
    edited = copied(node)
    for attribute in edited.attribute:
        if attribute.name in _NAMES_A_TYPE and attribute.i == onnx_code(old):
            attribute.i = onnx_code(new)
    return edited


def plainer_attributes(net: Net, known: Known) -> Iterator[Net]:
    for place, node in enumerate(net.nodes):
        rank = getattr(values_of(node.input[0], known)[0], "ndim", 0) if node.input else 0
        for index, attribute in enumerate(node.attribute):
            if attribute.type == AttributeProto.GRAPH:
                continue
            edited = copied(node)
            del edited.attribute[index]
            yield with_node(net, place, edited)
            for plainer in _plainer_attribute(node.op_type, attribute, rank):
                edited = copied(node)
                edited.attribute[index].CopyFrom(plainer)
                yield with_node(net, place, edited)


def _plainer_attribute(op: str, old: AttributeProto, rank: int) -> Iterator[AttributeProto]:
    name, kind = old.name, old.type
    if kind == AttributeProto.INTS and name != "perm":
        for numbers in _plainer_lists(op, name, list(old.ints), rank):
            yield AttributeProto(name=name, type=kind, ints=numbers)
    elif name == "axis":
        for (axis,) in _plainer_lists(op, "axes", [old.i], rank):
            yield AttributeProto(name=name, type=kind, i=axis)
    elif name == "to" and old.i != onnx_code(_FLOAT32):
        yield AttributeProto(name=name, type=kind, i=onnx_code(_FLOAT32))
    elif kind == AttributeProto.FLOAT and old.f != _PLAIN_NUMBERS[0]:
        yield AttributeProto(name=name, type=kind, f=_PLAIN_NUMBERS[0])


def _plainer_lists(op: str, name: str, numbers: list[int], rank: int) -> Iterator[list[int]]:
    if name == "axes" and OVER_LAST_AXIS.fullmatch(op):
        yield from [[-1]] if numbers != [-1] else []
    elif name == "axes":
        yield from [[n % rank for n in numbers]] if rank and min(numbers, default=0) < 0 else []
    else:
        for at, number in enumerate(numbers):
            for plainer in (n for n in (0, 1, 2) if n < number or number < 0):
                yield [*numbers[:at], plainer, *numbers[at + 1 :]]


def plainer_inputs(net: Net, known: Known) -> Iterator[Net]:
    for place, node in enumerate(net.nodes):
        last = len(node.input) - 1
        for slot in (n for n in range(last, 0, -1) if node.input[n] or n == last):
            edited = copied(node)
            edited.input[slot] = ""
            while edited.input and not edited.input[-1]:
                edited.input.pop()
            yield with_node(net, place, edited)
        fixed = [name in net.leaves and net.leaves[name].source != INPUT for name in node.input]
        made = [name not in net.leaves for name in node.input]
        if node.op_type in COMMUTATIVE and (fixed == [True, False] or made == [False, True]):
            edited = copied(node)
            edited.input.reverse()
            yield with_node(net, place, edited)
        if len(node.output) > 1 and not any(node.output[-1] in reads(n) for n in net.nodes):
            edited = copied(node)
            if edited.output.pop() not in net.outputs:
                yield with_node(net, place, edited)


def spelled_out(net: Net, known: Known) -> Iterator[Net]:
    """A zero point that was left out is given, and a shape gets its very lengths."""
    for place, node in enumerate(net.nodes):
        if node.op_type in _CODES and len(node.input) == 2:
            codes = values_of((node.input[0], node.output[0])[_CODES[node.op_type]], known)[0]
            scale, edited = values_of(node.input[1], known)[0], copied(node)
            edited.input.append(name := node.output[0] + "_zero")
            zero = Leaf((np.zeros(np.shape(scale), np.asarray(codes).dtype),), INITIALIZER)  # type: ignore[arg-type]
            yield with_leaves(with_node(net, place, edited), {name: zero})
        if node.op_type in ("Reshape", "Expand") and (name := node.input[-1]) in net.leaves:
            shape = np.array(np.shape(values_of(node.output[0], known)[0]), np.int64)  # type: ignore[arg-type]
            yield with_leaves(net, {name: Leaf((shape,), net.leaves[name].source)})


def plainer_sources(net: Net, known: Known) -> Iterator[Net]:
    """In a graph, a node's first operand is best an input, and the others initializers."""
    # Where the order is free, the data is what another node has made, wherever it stands.
    led = (n for n in net.nodes if n.op_type not in COMMUTATIVE or net.leaves.keys() >= {*n.input})
    first = {node.input[0] for node in led if node.input}
    for name in tensors(net):
        leaf = net.leaves[name]
        best = INPUT if name in first or len(net.nodes) == 1 else INITIALIZER
        sources = [best, *[INITIALIZER] * (leaf.source != INPUT)]
        for source in sources[: sources.index(leaf.source)] if leaf.source in sources else sources:
            yield with_leaves(net, {name: Leaf(leaf.values[:1], source)})


def made_up_values(net: Net, known: Known) -> Iterator[Net]:
    """All of the data at once, which saves a try for each tensor where the values do not matter."""
    data = {n: v for n, v in tensors(net).items() if v.size > 1 and not is_list(n, net)}
    if len(data) > 1:
        yield with_leaves(net, {n: mapped(net.leaves[n], lambda v: next(made_up(v))) for n in data})
    for name, leaf in net.leaves.items():
        if isinstance(items := leaf.value(), list):
            values = [next(made_up(item)) for item in items]
            yield with_leaves(net, {name: replace(leaf, values=(values,))})


def plainer_values(net: Net, known: Known) -> Iterator[Net]:
    for name, value in tensors(net).items():
        leaf = net.leaves[name]
        reader = next((node for node in net.nodes if name in reads(node)), NodeProto())
        if reader.op_type == "Reshape" and name == reader.input[-1]:
            continue
        if is_list(name, net) and value.ndim:
            role = "axes" if OVER_LAST_AXIS.fullmatch(reader.op_type) else ""
            lists = _plainer_lists(reader.op_type, role, value.tolist(), 0)
            yield from (
                with_leaves(net, {name: replace(leaf, values=(np.array(n, np.int64),))})
                for n in lists
            )
            continue
        for plainer in _plainer_values(value):
            if plainer.tobytes() == value.tobytes():
                break
            yield with_leaves(net, {name: replace(leaf, values=(plainer, *leaf.values[1:]))})


def _plainer_values(value: Array) -> Iterator[Array]:
    """Plainest first."""
    yield from made_up(value)
    if is_float(value.dtype) and value.size <= _MOST_ROUNDED:
        numbers = np.where(np.isnan(widened(value)), np.nan, widened(value))  # none that signals
        yield _as(np.round(numbers), value.dtype)
        for digits in (1, 2):
            short = [float(f"{number:.{digits}g}") for number in numbers.flat]
            yield _as(np.reshape(short, value.shape), value.dtype)


def made_up(like: Array) -> Iterator[Array]:
    """Values that owe nothing to the given ones, plainest first."""
    counting = np.arange(like.size).reshape(like.shape) % 9 + 1
    if like.dtype == STRING:
        yield np.char.mod("s%d", counting).astype(object)
        return
    options = [
        counting,
        -counting,
        counting * (-1) ** counting,
        counting - 1,
        counting * 0 + 1,
        counting * 0,
    ]
    if like.size == 1:
        options = [np.full(like.shape, number) for number in _PLAIN_NUMBERS]
    low = integer_range(like.dtype)[0] if is_integer(like.dtype) else -9
    for numbers in options:
        if is_float(like.dtype) or (np.all(numbers >= low) and np.all(numbers % 1 == 0)):
            yield _as(np.asarray(numbers), like.dtype)
    # For bugs that need fractions, or the whole range of a narrow type.
    waves = np.sin(1.7 * np.arange(1, like.size + 1)).reshape(like.shape)
    if is_float(like.dtype):
        for numbers in (np.round(waves, 2), np.round(np.abs(waves) + 0.1, 2) / 64):
            yield _as(np.asarray(numbers), like.dtype)
    elif is_integer(like.dtype) and like.dtype.itemsize == 1:
        low, high = integer_range(like.dtype)
        for numbers in (waves * 0 + high, waves * 0 + low, low + (high - low) * (waves + 1) / 2):
            yield np.asarray(np.round(numbers)).astype(like.dtype)


def is_made_up(value: Array) -> bool:
    """Whether it could have come from anywhere."""
    return not value.size or any(np.array_equal(value, other) for other in made_up(value))


SETTING_EDITS: tuple[Edit, ...] = (
    plainer_types,
    plainer_attributes,
    plainer_inputs,
    spelled_out,
    plainer_sources,
)
VALUE_EDITS: tuple[Edit, ...] = (made_up_values, plainer_values)
