"""The trigger of a failure that was reduced by editing its model."""

import re

from opdiff.core._errors import InvalidCase, NoOracle
from opdiff.core._graph_traits import operators_in
from opdiff.core._net import Net
from opdiff.core._nodes import copied
from opdiff.judge._judge import Judgement
from opdiff.oracles._trace import traced
from opdiff.search._edit_nodes import FILLERS, with_node
from opdiff.search._trials import Trials
from opdiff.search._trigger import ordinary_traits, strongest
from opdiff.strategies._scope import Scope

# Reducing does not show that these matter.
_UNPROVEN = re.compile(r"(version|opset).*|.*rank[=<]\d+|.* absent")


def graph_trigger(failure: Judgement, trials: Trials) -> list[str]:
    """Its wiring and its oddities, less those of the nodes for which any other would do."""
    traits = failure.question.traits
    idle = {op for op in FILLERS if op in traits and _is_filler(op, failure, trials)}
    needs = {trait for trait in traits if idle.isdisjoint(operators_in(trait))} or set(traits)
    mentioned = {op for trait in needs if not trait.isalnum() for op in operators_in(trait)}
    slots = (trait.partition(" -> ")[2].partition(".") for trait in needs)
    mentioned.update(f"{op}: {operand} not constant" for op, _, operand in slots)
    return sorted(needs - mentioned, key=lambda trait: (" -> " not in trait, trait))


def _is_filler(op: str, failure: Judgement, trials: Trials) -> bool:
    net = Net.of(failure.question.case)
    for place, node in enumerate(net.nodes):
        if node.op_type == op:
            other = copied(node)
            other.op_type = "Sign" if op == "Abs" else "Abs"
            net = with_node(net, place, other)
    try:
        question = trials.ask(traced(net, trials.worker.facts.profile))
    except (InvalidCase, NoOracle):
        return True
    # It may matter only for the values that it makes.
    return trials.judge(question).verdict.is_finding or bool(failure.symptom.optimized)


def kernel_trigger(failure: Judgement) -> list[str]:
    """What one node has beyond its operator's simplest case; if nothing, its version and type."""
    traits, step = failure.question.traits, failure.question.evaluations[0].steps[0]
    op = step.node.op_type
    ordinary = ordinary_traits(Scope(op), step.schema.version)
    needs = [trait for trait in traits - ordinary if not _UNPROVEN.fullmatch(trait)]
    return strongest(op, needs or [t for t in traits if t.startswith(("version=", "dtype="))])
