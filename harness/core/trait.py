"""A trait: one fact about a case. A finding's trigger is made of them."""

from typing import Literal, NamedTuple, TypeAlias

Relation: TypeAlias = Literal[
    "holds",  # the subject names a fact, such as "tie"
    "=",
    "!=",
    "<",
    ">",
    ">=",
    "kind",  # the subject is of the kind that the value names
    # Of an attribute.
    "set",
    "absent",
    "in use",
    # Of an input or an output.
    "given",
    "no",
    "omitted",  # named "", which not every runtime reads as not given
    "wanted",
    "constant",
    "not constant",
    "broadcast",
    "lacks axes",
    # Of what a tensor or a list holds.
    "has",
    "reaches",  # some magnitude is at least the value
    "empty",
    "negative",
    "extreme",
    "not 0",
    # Of how a graph is wired.
    "node",
    "reads",  # the operand that is the subject comes from the operator that is the value
]


class Trait(NamedTuple):
    """Known findings store these, so each keeps its meaning once released.

    A case has every comparison that is true of it (size > 1 as well as size >= 8), so that a
    trigger is matched by inclusion.
    """

    subject: str
    relation: Relation = "holds"
    value: int | float | str = ""
    op: str = ""  # in a graph, the operator that it is about

    @property
    def order(self) -> tuple[object, ...]:
        """For sorting. A graph's wiring comes first."""
        return self.relation != "reads", self.op, self.subject, self.relation, str(self.value)

    def fields(self) -> dict[str, int | float | str]:
        """As it is stored."""
        return {k: v for k, v in self._asdict().items() if v != self._field_defaults.get(k, "")}


Traits: TypeAlias = frozenset[Trait]

OVERFLOW_ON_THE_WAY = Trait("an intermediate may overflow")
THREADED = Trait("threads", ">", 1)
# What it takes to notice that a kernel has written over an operand.
READ_AGAIN = Trait("an operand is read again")
