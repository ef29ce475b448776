"""What a runtime's optimizer makes of a model."""

from collections import Counter

from onnx import ModelProto

from opdiff.backends.client import Worker
from opdiff.backends.worker.adapter import ALL, OFF
from opdiff.core.nodes import nested


def rewrites(model: ModelProto, worker: Worker, timeout: float) -> list[str] | None:
    """In a few words each; none if the graph is left alone, and None if the runtime does not say.

    What it does even with optimizations off, such as casting float16, is not counted.
    """
    before = model if worker.spec.transform else worker.rewritten(model, OFF, timeout)
    after = before and worker.rewritten(model, ALL, timeout)
    if before is None or after is None:
        return None
    old, new = (Counter(_kinds(saved)) for saved in (before, after))
    found = [*(f"makes {op}" for op in new - old), *(f"removes {op}" for op in old - new)]
    return found or ["moves nodes"] * (_results(before, model) != _results(after, model))


def _kinds(model: ModelProto) -> list[str]:
    return [n.op_type + f" ({n.domain})" * bool(n.domain) for n in nested(model.graph.node)]


def _results(saved: ModelProto, original: ModelProto) -> set[tuple[str, ...]]:
    """The nodes that a runtime inserts are left out, as they get new names each time."""
    names = {name for node in nested(original.graph.node) for name in node.output}
    return {(n.op_type, *n.output) for n in nested(saved.graph.node) if names.issuperset(n.output)}
