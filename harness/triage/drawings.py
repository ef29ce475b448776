"""A failing graph as boxes and arrows, before the runtime's optimizer and after it."""

from onnx import ModelProto

from opdiff.backends.client import Worker
from opdiff.backends.worker.adapter import Optimization
from opdiff.core.case import fed_inputs
from opdiff.core.nodes import nested, reads
from opdiff.core.verdict import Verdict
from opdiff.findings.finding import Box
from opdiff.judge.judge import Judgement

_MOST_NODES = 60


def drawings(failure: Judgement, worker: Worker, timeout: float) -> tuple[list[Box], list[Box]]:
    model, optimized = failure.expected.case.model, failure.symptom.optimized
    is_worth_it = optimized or worker.spec.transform or failure.expected.is_graph
    if not is_worth_it or len(model.graph.node) > _MOST_NODES:
        return [], []
    after = None
    if worker.shows_rewrites and failure.verdict is not Verdict.HANG:
        after = worker.rewritten(model, Optimization("all" if optimized else "off"), timeout)
    return _boxes(model), _boxes(after) if after and len(after.graph.node) <= _MOST_NODES else []


def _boxes(model: ModelProto) -> list[Box]:
    """Constants are named in the box that reads them, and get none of their own."""
    graph = model.graph
    boxes = [Box(label=info.name, kind="input") for info in fed_inputs(graph)]
    makers = {box.label: place for place, box in enumerate(boxes)}
    for node in graph.node:
        if node.op_type != "Constant":
            inner = [inner.op_type for inner in nested([node])][1:]
            label = node.op_type + (f" [{', '.join(inner)}]" if inner else "")
            detail = f"{', '.join(node.output)} = {node.domain}{'.' * bool(node.domain)}"
            detail += f"{node.op_type}({', '.join(node.input)})"
            sources = dict.fromkeys(makers[name] for name in reads(node) if name in makers)
            makers |= dict.fromkeys(node.output, len(boxes))
            boxes.append(Box(label=label, detail=detail, reads=list(sources)))
    for info in graph.output:
        source = [makers[info.name]] if info.name in makers else []
        boxes.append(Box(label=info.name, kind="output", reads=source))
    return boxes
