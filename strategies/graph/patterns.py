"""Cuts a model into the patterns that graphs like it are grown from, at small sizes."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, product

import numpy as np
from onnx import NodeProto

from opdiff.core.dtypes import PrecisionProfile
from opdiff.core.net import INITIALIZER, INPUT, Leaf, Net
from opdiff.core.nodes import copied, subgraphs
from opdiff.core.values import Array
from opdiff.operators import OpId
from opdiff.operators.registry import operator_of
from opdiff.strategies.constraints import UNCONSTRAINED
from opdiff.strategies.graph.builder import Misfit, anything
from opdiff.strategies.graph.cuttings import Cutting, lay
from opdiff.strategies.graph.rng import Rng
from opdiff.strategies.graph.sketch import Sketch
from opdiff.strategies.like.examples import Slot

Slots = Mapping[str, Slot]
_SIZES = (2, 4, 10, 40)  # of a pattern, in nodes
_MOST_TRIED = 600
_SHORT = 8  # such a length stays, as it may be a kernel's
_NEW_LENGTHS = (2, 4, 3, 5)


def patterns_in(
    operands: Iterable[tuple[NodeProto, Sequence[Slot | None]]], opsets: Mapping[str, int]
) -> tuple[Cutting, ...]:
    """Each node with those that lead to it. Of patterns that are wired alike, only the first."""
    nodes, slots = list[NodeProto](), dict[str, Slot]()
    for node, own in operands:
        given = {name: slot for name, slot in zip(node.input, own, strict=True) if name}
        is_known = operator_of(OpId.of(node)).generate and not subgraphs(node)
        if is_known and given and all(given.values()):
            nodes.append(node)
            slots |= {name: slot for name, slot in given.items() if slot}
    makers = {name: place for place, node in enumerate(nodes) for name in node.output}
    distinct: dict[object, list[NodeProto]] = {}
    for size, last in product(_SIZES, range(len(nodes))):
        if len(part := [nodes[n] for n in sorted(_leading_to(last, size, nodes, makers))]) > 1:
            distinct.setdefault(_wiring(part), part)
    parts = list(distinct.values())[:: 1 + len(distinct) // _MOST_TRIED]
    return tuple(filter(None, (_small(part, slots, opsets) for part in parts)))


def _leading_to(
    last: int, size: int, nodes: Sequence[NodeProto], makers: Mapping[str, int]
) -> list[int]:
    found = [last]
    for place in found:  # which grows meanwhile, the nearest first
        sources = dict.fromkeys(makers[name] for name in nodes[place].input if name in makers)
        found += [source for source in sources if source not in found][: size - len(found)]
    return found


def _wiring(nodes: Sequence[NodeProto]) -> object:
    places = {name: place for place, node in enumerate(nodes) for name in node.output}
    return tuple((n.op_type, repr(n.attribute), *map(places.get, n.input)) for n in nodes)


def _small(nodes: list[NodeProto], slots: Slots, opsets: Mapping[str, int]) -> Cutting | None:
    """The oracles are asked which of the shorter lengths fit."""
    made = frozenset(name for node in nodes for name in node.output if name)
    read = {name: slots[name] for node in nodes for name in node.input if name}
    given = {name: slot for name, slot in read.items() if name not in made}
    for lengths in _shorter_lengths(read.values()):
        rng = Rng(0)
        leaves = {name: _leaf(rng, slot, lengths) for name, slot in given.items()}
        net = Net(opsets, tuple(_with_lengths(node, lengths) for node in nodes), leaves, ())
        g = Sketch(rng, opsets[""], PrecisionProfile(), anything, frozenset(), UNCONSTRAINED)
        with contextlib.suppress(Misfit), np.errstate(all="ignore"):
            lay(g, cutting := Cutting(net, made))
            return cutting
    return None


def _shorter_lengths(slots: Iterable[Slot]) -> Iterator[dict[int, int]]:
    """First such that a product of lengths stays one, as heads times their width must."""
    shapes = [slot.shape for slot in slots]
    lengths = sorted({length for shape in shapes for length in shape if length > 1})
    runs = [shape[a:b] for shape in shapes for a, b in combinations(range(len(shape) + 1), 2)]
    for keeps_products in (True, False):
        new = {length: length for length in lengths if length <= _SHORT}
        for count, length in enumerate(n for n in lengths if n > _SHORT):
            factors = [
                math.prod(new.get(n, 1) for n in run)
                for run in runs
                if math.prod(run) == length > max(run)
            ]
            multiples = [new[a] * n for a, n in product(new, (2, 3)) if _SHORT < a == length / n]
            related = (factors or multiples) if keeps_products else []
            new[length] = next(iter(related), _NEW_LENGTHS[count % 4] + 2 * (not keeps_products))
        yield new


def _leaf(rng: Rng, slot: Slot, lengths: Mapping[int, int]) -> Leaf:
    shape = tuple(lengths.get(length, length) for length in slot.shape)
    value: Array
    if slot.kept is None and slot.span:
        value = np.asarray(rng.numbers.integers(0, 2, shape)).clip(*slot.span).astype(slot.dtype)
    elif slot.kept is None:
        value = rng.values(shape, slot.dtype, positive=slot.is_positive)
    elif slot.span:
        numbers = [lengths.get(number, number) for number in slot.kept.ravel().tolist()]
        value = np.array(numbers, slot.dtype).reshape(shape)
    else:
        value = slot.kept
    return Leaf((value,), INITIALIZER if slot.is_constant else INPUT)


def _with_lengths(node: NodeProto, lengths: Mapping[int, int]) -> NodeProto:
    copy = copied(node)
    for attribute in copy.attribute:
        if attribute.name in ("group", "hidden_size"):
            attribute.i = lengths.get(attribute.i, attribute.i)
    return copy
