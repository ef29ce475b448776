"""Near misses of a whole cutting, which keep its nodes in step with each other."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from opdiff.core.dtypes import DTYPES, STRING, DType, float_info, is_float, onnx_code
from opdiff.core.net import INPUT, Net
from opdiff.core.nodes import copied, renamed, subgraphs
from opdiff.core.values import Array, widened
from opdiff.strategies.graph.other_values import edge_data, other_constant
from opdiff.strategies.graph.rng import Rng

Variation = Callable[[Net, Rng], Net]
_NUMBERS = {"float32": 6, "float64": 8, "float16": 8, "int32": 4, "int64": 4, "int8": 1, "uint8": 1}
_OTHERS = {"bool": 1, "string": 1, "bfloat16": 1, "uint32": 1, "int16": 1}
_CODES = {"int8": 4, "uint8": 4, "int16": 1, "uint16": 1, "int4": 1, "uint4": 1, "int32": 1}
_CODES |= {"float8_e4m3fn": 1, "float8_e5m2": 1}
_TYPE_ATTRIBUTES = ("to", "output_dtype")


def _values(net: Net) -> dict[str, Any]:
    return {name: leaf.value() for name, leaf in net.leaves.items()}


def _with_values(net: Net, values: dict[str, Array]) -> Net:
    changed = {name: replace(net.leaves[name], values=(v,)) for name, v in values.items()}
    return replace(net, leaves={**net.leaves, **changed})


def _data(net: Net) -> dict[str, Any]:
    """What is fed, but for what may be a shape or an index."""
    fed = {name: v for name, v in _values(net).items() if net.leaves[name].source == INPUT}
    return {name: v for name, v in fed.items() if v.dtype != np.int64} or fed


def _refilled(rng: Rng, like: Array, shape: tuple[int, ...]) -> Array:
    if not like.size:
        return rng.values(shape, like.dtype)
    if like.size < 2 or not is_float(like.dtype):
        return np.resize(like, shape)
    return rng.values(shape, like.dtype, positive=bool((widened(like) > 0).all()))


def refilled(net: Net, rng: Rng) -> Net:
    """Hardly a near miss: other data and weights of the same kind."""
    many = {name: v for name, v in _values(net).items() if v.size > 4 and is_float(v.dtype)}
    return _with_values(net, {name: _refilled(rng, v, v.shape) for name, v in many.items()})


def other_data(net: Net, rng: Rng) -> Net:
    data = _data(net)
    names = [name for name in data if len(data) == 1 or rng.chance(60)]
    return _with_values(net, {name: edge_data(rng, data[name]) for name in names})


def other_number(net: Net, rng: Rng) -> Net:
    """In place of all the constants that are equal, as the scales of a pair of quantizers are."""
    fixed = {n: v for n, v in _values(net).items() if net.leaves[n].source != INPUT and v.size}
    if not (numbers := [v for v in fixed.values() if v.dtype not in (np.int64, STRING)]):
        return net
    old = rng.pick([v for v in numbers if is_float(v.dtype)] * 2 + numbers)
    new = other_constant(rng, old, ())
    equal = (n for n, v in fixed.items() if v.dtype == old.dtype and np.array_equal(v, old))
    return _with_values(net, dict.fromkeys(equal, new))


def other_type(net: Net, rng: Rng) -> Net:
    """Everywhere that one type is used, or from some node on."""
    first = rng.below(len(net.nodes)) if rng.chance(30) else 0
    earlier = {name for node in net.nodes[:first] for name in node.input}
    values = {name: v for name, v in _values(net).items() if name not in earlier}
    usable = [v.dtype for v in values.values() if v.dtype.name in (*_NUMBERS, *_CODES)]
    if not usable:
        return net
    old: DType = rng.pick([dtype for dtype in usable if dtype != np.int64] or usable)
    is_code = old.name in _CODES and old.itemsize < 4
    new = DTYPES[rng.pick(_CODES if is_code else _NUMBERS | _OTHERS)]
    nodes = list(map(copied, net.nodes))
    for attribute in (each for node in nodes[first:] for each in node.attribute):
        if attribute.name in _TYPE_ATTRIBUTES and attribute.i == onnx_code(old):
            attribute.i = onnx_code(new)
    numbers = {name: np.asarray(widened(v)) for name, v in values.items() if v.dtype == old}
    if is_code and is_float(new):  # quantizers give 8-bit floats no other zero point
        zeros = {name for node in nodes for name in node.input[2:3]}
        numbers = {name: np.zeros_like(v) if name in zeros else v for name, v in numbers.items()}
    cast = {n: (v.astype(str) if new == STRING else v).astype(new) for n, v in numbers.items()}
    return replace(_with_values(net, cast), nodes=tuple(nodes))


def other_magnitude(net: Net, rng: Rng) -> Net:
    """A very small or large number, with data to match. Alone it would overflow, or not matter."""
    data = {name: v for name, v in _data(net).items() if is_float(v.dtype)}
    numbers = {n: v for n, v in _values(net).items() if v.size == 1 and is_float(v.dtype)}
    if not (data and (names := sorted(numbers.keys() - data.keys()))):
        return net
    chosen, scaled = rng.pick(names), rng.pick(sorted(data))
    # An optimizer may keep any number as a float32.
    info = float_info(numbers[chosen].dtype)
    narrow = min(info, np.finfo(np.float32), key=lambda each: each.bits)
    least, most = float(narrow.smallest_normal), float(narrow.max)
    size = rng.pick(
        (least / 16, least / 16, most / 256, *[least**1.5, most**1.5] * (info.bits > 32))
    )
    factor = size ** rng.pick((1, 0.5))
    changed = {chosen: np.full_like(numbers[chosen], size)}
    changed[scaled] = np.asarray(widened(data[scaled]) * factor).astype(data[scaled].dtype)
    return _with_values(net, changed)


def cast_on_the_way(net: Net, rng: Rng) -> Net:
    """Fusions look through casts: of an input, there and back, or of all from some node on."""
    data = {name: v for name, v in _data(net).items() if v.dtype.name in _NUMBERS}
    if not data or any(list(subgraphs(node)) for node in net.nodes):
        return net
    old = data[fed := rng.pick(sorted(data))].dtype
    new = DTYPES[rng.pick(_NUMBERS | {old.name: 0})]
    first = rng.below(len(net.nodes))
    before, after = net.nodes[:first], net.nodes[first:]
    made = {name for node in before for name in node.output} | data.keys()
    crossing = sorted(made & {name for node in after for name in node.input} - {""})
    if not crossing or rng.chance(25):
        net = _with_values(net, {fed: widened(data[fed]).astype(new)})
        return replace(net, nodes=_after_casts(net.nodes, [fed], old))
    if rng.chance(40):
        (own, *rest), name = after, rng.pick(sorted(made & set(after[0].input)) or crossing)
        return replace(net, nodes=(*before, *_after_casts([own], [name], new, old), *rest))
    earlier = made | {name for node in before for name in node.input}
    later = {n: v for n, v in _values(net).items() if n not in earlier and v.dtype == old}
    net = _with_values(net, {name: widened(v).astype(new) for name, v in later.items()})
    return replace(net, nodes=(*before, *_after_casts(after, crossing, new)))


def _after_casts(
    nodes: Sequence[NodeProto], names: Sequence[str], *dtypes: DType
) -> tuple[NodeProto, ...]:
    """The nodes, reading these values cast to each type in turn."""
    casts, last = [], {name: name for name in names}
    for name, dtype in product(names, dtypes):
        source, last[name] = last[name], f"{last[name]} as {dtype.name}"
        casts.append(helper.make_node("Cast", [source], [last[name]], to=onnx_code(dtype)))
    return (*casts, *(renamed(node, lambda name: last.get(name, name)) for node in nodes))


def other_length(net: Net, rng: Rng, new: int | None = None) -> Net:
    """On one axis of the data or of the weights, or wherever that length is."""
    data, values = _data(net), _values(net)
    if rng.chance(35):
        data = data | {name: v for name, v in values.items() if v.dtype != np.int64}
    if not (places := [(name, axis) for name, v in data.items() for axis in range(v.ndim)]):
        return net
    chosen, axis = rng.pick(places)
    old = data[chosen].shape[axis]
    if new is None:
        new = rng.pick({1: 6, 2: 2, 3: 2, 8: 2, 16: 1} | {old + 1: 3, 2 * old: 1} | {old: 0})
    if old < 2 or rng.chance(50):
        shape = (*data[chosen].shape[:axis], new, *data[chosen].shape[axis + 1 :])
        alike = [n for n, v in data.items() if v.shape == data[chosen].shape and rng.chance(70)]
        return _with_values(net, {n: _refilled(rng, data[n], shape) for n in (chosen, *alike)})
    changed = {}
    for name, v in values.items():
        if v.dtype == np.int64 and v.ndim == 1 and name not in data:
            changed[name] = np.where(v == old, new, v)
        elif old in v.shape:
            changed[name] = _refilled(rng, v, tuple(new if n == old else n for n in v.shape))
    return _with_values(net, changed)


def equal_lengths(net: Net, rng: Rng) -> Net:
    """Then a wrong axis, or operands in the wrong order, still fit."""
    values, data = _values(net), _data(net)
    lengths = sorted({n for v in data.values() for n in v.shape if n > 1})
    new, changed = rng.pick([n for n in lengths if n < 9] or (2,)), {}
    for name, v in values.items():
        shape = tuple(new if n in lengths or (n == 1 and name in data) else n for n in v.shape)
        if shape != v.shape and (name in data or v.dtype != np.int64):
            changed[name] = _refilled(rng, v, shape)
    return _with_values(net, changed)


def other_rank(net: Net, rng: Rng) -> Net:
    data, more = _data(net), rng.pick(((), (), (1,), (2,)))
    shapes = {name: (*more, *v.shape[not more :]) for name, v in data.items()}
    names = [name for name in data if len(data) == 1 or rng.chance(65)]
    return _with_values(net, {name: _refilled(rng, data[name], shapes[name]) for name in names})


VARIATIONS: dict[Variation, int] = {
    other_data: 3,
    other_number: 5,
    other_magnitude: 2,
    other_type: 9,
    cast_on_the_way: 5,
    other_length: 4,
    partial(other_length, new=0): 3,
    equal_lengths: 4,
    other_rank: 3,
}
