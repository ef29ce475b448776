"""The trigger of a failure that was reduced by editing its model."""

import re
from collections import Counter

from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.net import INPUT, OVERRIDABLE, Net
from opdiff.core.nodes import copied, nested
from opdiff.judge.judge import Judgement
from opdiff.judge.question import GraphQuestion
from opdiff.judge.runner import Trials
from opdiff.oracles.trace import traced
from opdiff.strategies.scope import Scope
from opdiff.strategies.simpler.nodes import FILLERS, with_node
from opdiff.traits.graph import HAS_SUBGRAPH, operators_in
from opdiff.triage.trigger import ordinary_traits, strongest

_FED = (INPUT, OVERRIDABLE)
_SCAFFOLDING = ("If", "Loop", "Identity")  # any subgraph would do
# Reducing does not show that these matter.
_UNPROVEN = re.compile(r"(version|opset).*|.*rank[=<]\d+|.* absent")


def trigger_of(failure: Judgement, trials: Trials) -> list[str]:
    is_graph = isinstance(failure.question, GraphQuestion)
    return _graph_trigger(failure, trials) if is_graph else _kernel_trigger(failure)


def _graph_trigger(failure: Judgement, trials: Trials) -> list[str]:
    """Its wiring and its oddities, less those of the nodes for which any other would do."""
    traits, net = failure.question.traits, Net.of(failure.question.case)
    idle = {op for op in FILLERS if op in traits and _is_filler(op, net, failure, trials)}
    idle.update(_SCAFFOLDING if HAS_SUBGRAPH in traits else ())
    needs = {trait for trait in traits if idle.isdisjoint(operators_in(trait))} or set(traits)
    # That an operand is no constant goes without saying if the pattern makes it or shares it.
    nodes = list(nested(net.nodes))
    readers = Counter(name for node in nodes for name in node.input)
    fed = {n for n, leaf in net.leaves.items() if leaf.source in _FED and readers[n] == 1}
    odd = {node.op_type for node in nodes if not fed.isdisjoint(node.input[1:])}
    needs = {t for t in needs if not t.endswith("not constant") or operators_in(t)[0] in odd}
    mentioned = {op for trait in needs if not trait.isalnum() for op in operators_in(trait)}
    return sorted(needs - mentioned, key=lambda trait: (" -> " not in trait, trait))


def _is_filler(op: str, net: Net, failure: Judgement, trials: Trials) -> bool:
    for place, node in enumerate(net.nodes):
        if node.op_type == op:
            other = copied(node)
            other.op_type = "Sign" if op == "Abs" else "Abs"
            net = with_node(net, place, other)
    try:
        question = trials.ask(traced(net, failure.question.profile))
    except (InvalidCase, NoOracle):
        return True
    # It may matter only for the values that it makes.
    return trials.judge(question).verdict.is_finding or bool(failure.symptom.optimized)


def _kernel_trigger(failure: Judgement) -> list[str]:
    """What one node has beyond its operator's simplest case; if nothing, its version and type."""
    traits, step = failure.question.traits, failure.question.evaluations[0].steps[0]
    op = step.node.op_type
    ordinary = ordinary_traits(Scope(op), step.schema.version)
    needs = [trait for trait in traits - ordinary if not _UNPROVEN.fullmatch(trait)]
    return strongest(op, needs or [t for t in traits if t.startswith(("version=", "dtype="))])
