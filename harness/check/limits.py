"""What a model may ask for. Past these it is refused before anything is computed."""

from collections.abc import Iterable
from functools import cache

from onnx import ModelProto, NodeProto

from opdiff.core.errors import OpdiffError
from opdiff.core.nodes import subgraphs

MOST_DEPTH = 24
_MOST_NODES = 200_000
TOO_DEEP = f"subgraphs and functions are nested deeper than the limit of {MOST_DEPTH}"


def check_nesting(model: ModelProto) -> None:
    """Counts the nodes as if every function were written out, without doing so."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    @cache
    def in_function(key: tuple[str, str, str], depth: int) -> int:
        return count(functions[key].node, depth)

    def count(nodes: Iterable[NodeProto], depth: int) -> int:
        if depth > MOST_DEPTH:
            raise OpdiffError(f"{TOO_DEEP}, or a function calls itself")
        total = 0
        for node in nodes:
            key = node.domain, node.op_type, node.overload
            total += in_function(key, depth + 1) if key in functions else 1
            total += sum(count(body.node, depth + 1) for body in subgraphs(node))
        return total

    if (total := count(model.graph.node, 0)) > _MOST_NODES:
        raise OpdiffError(f"it has {total:,} nodes, and the limit is {_MOST_NODES:,}")
