"""What a graph's traits say of it."""

from collections.abc import Iterable

from opdiff.core.trait import Trait
from opdiff.operators.patterns import Pattern

HAS_SUBGRAPH, EMPTY_TENSOR = Trait("has a subgraph"), Trait("tensor", "empty")
SEVERAL_READERS, ALSO_AN_OUTPUT = "several readers", "also an output"
INNER_OUTPUT = Trait("a value that is read is also an output")  # whichever node makes it
IN_A_SUBGRAPH, READ_IN_A_SUBGRAPH = "in a subgraph", "read in a subgraph"
# What no exporter or quantizer writes.
ODD_IN_A_GRAPH: Pattern = [
    "scale not positive",
    "tiny scale",
    "constant nearly 0",
    "constant nearly 1",
    "moves nothing",
    "mixed types",
    "bias in other units",
    "bounds cross",
    "huge constant",
    "tiny constant",
]


def is_wiring(trait: Trait) -> bool:
    return trait.relation in ("node", "reads", "not constant")


def is_structure(trait: Trait) -> bool:
    """Whether it says how a pattern is put together, rather than what is unusual about it."""
    is_part = trait.relation in ("node", "reads")
    is_a_place = trait.subject in (SEVERAL_READERS, IN_A_SUBGRAPH, READ_IN_A_SUBGRAPH)
    return is_part or is_a_place or trait == HAS_SUBGRAPH


def names_a_cause(trait: Trait) -> bool:
    """Whether it is something unusual about one node, which an optimizer may fail to check."""
    return bool(trait.op) and not is_structure(trait)


def operators_in(traits: Iterable[Trait]) -> set[str]:
    return {op for t in traits for op in (t.op, str(t.value) * (t.relation == "reads")) if op}
