"""Edits that make a case's tensors smaller.

Which axes must stay equally long is not known, so sets of equally long ones are tried, and the
oracles refuse the wrong guesses.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice
from operator import itemgetter
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto

from opdiff.core.net import Leaf, Net
from opdiff.core.nodes import copied
from opdiff.core.values import Array
from opdiff.strategies.simpler.nodes import Edit, Known, with_leaves

Place = tuple[str, int]  # a leaf, and one of its axes
_MOST_SUBSETS = 40
_LONGEST_LIST = 8
# Attributes that may hold a tensor's length.
_LENGTHS = ("group", "num_groups", "kernel_shape", "split", "shape", "hidden_size", "num_outputs")


def mapped(leaf: Leaf, change: Callable[[Array], Any]) -> Leaf:
    values = (np.array(change(v)) if isinstance(v, np.ndarray) else v for v in leaf.values)
    return replace(leaf, values=tuple(values))


def tensors(net: Net) -> dict[str, Array]:
    values = ((name, leaf.value()) for name, leaf in net.leaves.items())
    return {name: value for name, value in values if isinstance(value, np.ndarray)}


def is_list(name: str, net: Net) -> bool:
    """Whether a leaf seems to hold lengths, axes or the like, and not data."""
    value = net.leaves[name].value()
    is_short = isinstance(value, np.ndarray) and value.ndim <= 1 and value.size <= _LONGEST_LIST
    if not is_short or value.dtype != np.int64:  # type: ignore[union-attr]
        return False
    return not any(node.input[:1] == [name] and node.op_type != "Concat" for node in net.nodes)


def shorter_axes(net: Net, known: Known) -> Iterator[Net]:
    data = {name: value for name, value in tensors(net).items() if not is_list(name, net)}
    for length in sorted(
        {n for value in data.values() for n in value.shape if n > 1}, reverse=True
    ):
        places = [
            (name, a) for name, v in data.items() for a, n in enumerate(v.shape) if n == length
        ]
        targets = [n for n in dict.fromkeys((1, 2, length // 2, 8, length - 1)) if 0 < n < length]
        for number, chosen in enumerate(_subsets(places, data)):
            for target in targets if number == 0 or len(chosen) == 1 else targets[:2]:
                cut = _cut(net, chosen, slice(target))
                yield from _with_lengths(cut, length, target)
                yield cut
            if len(chosen) == 1 or number == 0:  # the element that shows the bug may come late
                yield _cut(net, chosen, slice(length // 2, None))


def _subsets(places: list[Place], data: dict[str, Array]) -> list[Sequence[Place]]:
    """All of them; those that broadcasting would line up; and then any few."""
    lined_up: dict[int, list[Place]] = {}
    for name, axis in places:
        lined_up.setdefault(axis - data[name].ndim, []).append((name, axis))
    few = (chosen for count in (1, 2, 3, 4) for chosen in combinations(places[:10], count))
    subsets = dict.fromkeys([tuple(places), *map(tuple, lined_up.values()), *few])
    return list(islice(subsets, _MOST_SUBSETS))


def _cut(net: Net, places: Sequence[Place], part: slice) -> Net:
    leaves = dict(net.leaves)
    for name, axis in places:
        leaves[name] = mapped(leaves[name], itemgetter((slice(None),) * axis + (part,)))
    return replace(net, leaves=leaves)


def _with_lengths(net: Net, old: int, new: int) -> Iterator[Net]:
    """With the new length wherever a list or an attribute spells out the old one."""
    lists = {n: v for n, v in tensors(net).items() if is_list(n, net)}
    leaves = {
        n: mapped(net.leaves[n], lambda v: np.where(v == old, new, v))
        for n, v in lists.items()
        if old in v
    }
    nodes = tuple(_with_length(node, old, new) for node in net.nodes)
    if leaves or nodes != net.nodes:
        yield replace(with_leaves(net, leaves), nodes=nodes)
    # A shape's lengths may be the factors or the products of others.
    shapes = [x for n in net.nodes if n.op_type == "Reshape" for x in n.input[1:] if x in lists]
    for name in shapes[:2]:
        for at in (at for at, length in enumerate(lists[name]) if length > 1 and length % old == 0):
            shape = lists[name].copy()
            shape[at] = shape[at] // old * new
            yield with_leaves(net, {name: replace(net.leaves[name], values=(shape,))})


def _with_length(node: NodeProto, old: int, new: int) -> NodeProto:
    edited = copied(node)
    for attribute in (a for a in edited.attribute if a.name in _LENGTHS):
        if attribute.type == AttributeProto.INT and attribute.i == old:
            attribute.i = new
        elif attribute.type == AttributeProto.INTS:
            attribute.ints[:] = [new if n == old else n for n in attribute.ints]
    return edited


def fewer_axes(net: Net, known: Known) -> Iterator[Net]:
    """An axis of length 1 goes, from all the tensors of the highest rank or from one tensor."""
    data = {n: v for n, v in tensors(net).items() if not is_list(n, net)}
    rank = max((value.ndim for value in data.values()), default=0)
    for axis in range(rank):
        names = [name for name, v in data.items() if v.ndim == rank and v.shape[axis] == 1]
        if names:
            squeezed = with_leaves(net, {name: _squeezed(net.leaves[name], axis) for name in names})
            yield _without_axis(squeezed, axis, rank)
            yield squeezed
    for name, value in data.items():
        for axis in (axis for axis in {0, value.ndim - 1} if value.shape[axis:][:1] == (1,)):
            yield with_leaves(net, {name: _squeezed(net.leaves[name], axis)})


def _squeezed(leaf: Leaf, axis: int) -> Leaf:
    leaf = mapped(leaf, lambda value: value.take(0, axis) if value.shape[axis] else value)
    return replace(leaf, dims=(*leaf.dims[:axis], *leaf.dims[axis + 1 :]))


def _without_axis(net: Net, axis: int, rank: int) -> Net:
    """Follows the axis through each permutation, and takes it out of what counts axes."""
    nodes, leaves = [], dict(net.leaves)
    for node in map(copied, net.nodes):
        for attribute in node.attribute:
            if attribute.name == "perm" and len(attribute.ints) == rank:
                perm = list(attribute.ints)
                attribute.ints[:] = [p - (p > axis) for p in perm if p != axis]
                axis = perm.index(axis)
            elif attribute.name == "axis":
                attribute.i -= attribute.i > axis
            elif attribute.type == AttributeProto.INTS and attribute.ints:
                attribute.ints[:] = _list_without(attribute.name, list(attribute.ints), axis, rank)
        for name in (name for name in node.input if name in leaves and is_list(name, net)):
            role = "axes" if node.op_type.startswith(("Reduce", "Squeeze", "Unsqueeze")) else ""
            if np.ndim(value := net.leaves[name].value()):  # type: ignore[arg-type]
                numbers = _list_without(role, np.asarray(value).tolist(), axis, rank)
                leaves[name] = replace(leaves[name], values=(np.array(numbers, np.int64),))
        nodes.append(node)
    return replace(net, nodes=tuple(nodes), leaves=leaves)


def _list_without(role: str, numbers: list[int], axis: int, rank: int) -> list[int]:
    if role == "axes":
        return [n - (n > axis) for n in numbers if n != axis]
    # One entry or two for each axis, or for each spatial one.
    for each, first in ((rank, 0), (rank - 2, 2)):
        if each > 0 and len(numbers) in (each, 2 * each):
            return [n for at, n in enumerate(numbers) if at % each != axis - first]
    return numbers


def flatter_shapes(net: Net, known: Known) -> Iterator[Net]:
    """A Reshape gets a target of fewer axes, or a source."""
    for node in net.nodes:
        if node.op_type == "Reshape" and len(node.input) == 2 and node.input[1] in net.leaves:
            leaf = net.leaves[node.input[1]]
            shape = np.asarray(leaf.value()).tolist()
            for at in range(len(shape) - 1):
                merged = [*shape[:at], max(math.prod(shape[at : at + 2]), -1), *shape[at + 2 :]]
                yield with_leaves(
                    net, {node.input[1]: Leaf((np.array(merged, np.int64),), leaf.source)}
                )
        if node.op_type == "Reshape" and np.ndim(tensors(net).get(node.input[0], 0)) > 1:
            flat = replace(mapped(net.leaves[node.input[0]], np.ravel), dims=())
            yield with_leaves(net, {node.input[0]: flat})


SHAPE_EDITS: tuple[Edit, ...] = (shorter_axes, fewer_axes, flatter_shapes)
