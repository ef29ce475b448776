"""A trait: one fact about a case. A finding's trigger is made of them."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

_Comparison = Literal["=", "!=", "<", ">", ">="]
_OfAnAttribute = Literal["set", "absent", "in use"]
# An "omitted" operand is named "", which not every runtime reads as not given.
_OfAnOperand = Literal["given", "no", "omitted", "wanted", "constant", "not constant"]
_OfAShape = Literal["broadcast", "lacks axes", "empty"]
# A tensor "reaches" a value if some element's magnitude is at least that.
_OfElements = Literal["has", "reaches", "negative", "extreme", "not 0"]
# With "reads", the operand that is the subject comes from the operator that is the value.
_OfAGraph = Literal["node", "reads"]
# Thresholds, which some element passes. The subject "|X|" is the magnitudes in X other than 0.
_OfValues = Literal["above", "at least", "below", "at most"]
# With "holds" the subject names a fact, such as "tie", and with "mistake" what the case gets wrong.
# With "kind" the value names its kind.
# What something "counts" is never in a trigger, but a threshold there is held against it.
Relation: TypeAlias = Literal[
    "holds",
    "mistake",
    "kind",
    "counts",
    _Comparison,
    _OfAnAttribute,
    _OfAnOperand,
    _OfAShape,
    _OfElements,
    _OfAGraph,
    _OfValues,
]


class Trait(NamedTuple):
    """Known findings store these, so each keeps its meaning once released.

    A case has every usual comparison that is true of it (size > 1 as well as size >= 8).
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

# As a subject, it stands for whichever operand has the trait.
AN_OPERAND = "an operand"
UNNAMED_DIMENSIONS = Trait("unnamed dimensions")
OVERFLOW_ON_THE_WAY = Trait("an intermediate may overflow")
SUBNORMALS = Trait("subnormal numbers")  # in an operand or a result
THREADED = Trait("threads", ">", 1)
# What it takes to notice that a kernel has written over an operand.
READ_AGAIN = Trait("an operand is read again")
BEYOND_32_BITS = Trait("beyond 32 bits")  # of a mistaken number
ALL_AXES = "all"  # what a scalar lacks, where it is broadcast


def has_mistake(traits: Iterable[Trait]) -> bool:
    return any(trait.relation == "mistake" for trait in traits)
