"""Stretches of a model that are short enough to judge closely, and hold any pattern whole."""

from collections.abc import Iterator, Sequence

from onnx import NodeProto

from opdiff.check.state import State
from opdiff.core.nodes import reads

NODES = 40
_LEAST_NODES, _MOST_ELEMENTS = 12, 2**22


def clustered(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """The same nodes in a valid order, with each as near before its first reader as can be."""
    makers = {name: place for place, node in enumerate(nodes) for name in node.output}
    sources = [[makers[name] for name in reads(node) if name in makers] for node in nodes]
    depths: list[int] = []
    for own in sources:
        depths.append(1 + max((depths[source] for source in own), default=0))
    read = {source for own in sources for source in own}
    waiting = [(place, False) for place in reversed(range(len(nodes))) if place not in read]
    order, seen = [], set()
    while waiting:
        place, is_ready = waiting.pop()
        if is_ready:
            order.append(nodes[place])
        elif place not in seen:
            seen.add(place)
            waiting.append((place, True))
            waiting += ((own, False) for own in sorted(sources[place], key=depths.__getitem__))
    return order


def windows(nodes: Sequence[NodeProto], state: State) -> Iterator[Sequence[NodeProto]]:
    """Each shares half of its nodes with the next."""
    start = 0
    while start < len(nodes):
        stop, size = start, 0
        while stop < min(len(nodes), start + (NODES if size < _MOST_ELEMENTS else _LEAST_NODES)):
            size += sum(getattr(state.values.get(name), "size", 0) for name in nodes[stop].output)
            stop += 1
        yield nodes[start:stop]
        start = stop if stop == len(nodes) else (start + stop) // 2
