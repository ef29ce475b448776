"""Which traits go without saying beside others."""

import math
from collections.abc import Iterable

from opdiff.core.trait import READ_AGAIN, UNNAMED_DIMENSIONS, Trait
from opdiff.operators.patterns import Pairs, Pattern, having, matches, more, several, that
from opdiff.operators.registry import operator_of
from opdiff.traits.measures import THRESHOLDS

_IMPLIED: Pairs = [
    (
        ["several long axes", more("batch", "channels", "cells")],
        [*several("size"), Trait("rank", ">=", 2)],
    ),
    (more("runs"), "second run"),
    ("shared operand", READ_AGAIN),
    (UNNAMED_DIMENSIONS, "symbolic dimensions"),
    (that("=", "auto_pad"), Trait("auto_pad", "=", "SAME")),
    (having("subnormals", "magnitude<0.01"), having("fractions")),
    (having("negative zero"), having("zero")),
    (having("subnormals"), having("magnitude<0.01")),
    (having("near-overflow", "the lowest value", "the highest value"), that("reaches")),
    (having("the lowest value"), having("negatives")),
]
HANDFUL = 4
_COUNTS = ("size", "batch", "channels", "cells", "kernel_shape")
_UPWARD = ("above", "at least")
_ENABLING: Pattern = [that(">", *_COUNTS), "several long axes", that("set"), that("wanted")]


def is_a_count(trait: Trait) -> bool:
    """Whether it asks for more than a handful of something."""
    is_of_size = trait.subject.rpartition(" ")[2] not in ("version", "opset", "rank")
    return (
        is_of_size
        and trait.relation in (">", ">=")
        and isinstance(trait.value, int)
        and trait.value >= HANDFUL
    )


def is_enabling(op: str, trait: Trait) -> bool:
    """Whether most bugs need it just so that there is something to get wrong."""
    is_a_number = trait.subject in ("epsilon", "momentum")  # which a kernel may well ignore
    is_telling = is_a_number or (is_a_count(trait) and trait.relation == ">")
    return not is_telling and matches([_ENABLING, operator_of(op).enabling], trait)


def strongest(op: str, traits: Iterable[Trait]) -> frozenset[Trait]:
    """Those that no other among them implies."""
    pool = set(traits)
    return frozenset(t for t in pool if not any(implies(op, other, t) for other in pool - {t}))


def is_declared(op: str, trait: Trait, other: Trait) -> bool:
    """Whether the operator says that one of its traits implies another."""
    return trait != other and _is_paired(operator_of(op).implies, trait, other)


def implies(op: str, trait: Trait, other: Trait) -> bool:
    if _is_paired(_IMPLIED, trait, other) or is_declared(op, trait, other):
        return True
    if trait.subject != other.subject:
        return False
    if other.relation == "set":
        return trait.relation in ("=", "!=", "<", ">", ">=")
    if (trait.relation, other.relation) == ("absent", "=") or other == trait._replace(value=""):
        return True
    if other.relation in THRESHOLDS and trait.relation in THRESHOLDS:
        is_same_side = (trait.relation in _UPWARD) == (other.relation in _UPWARD)
        return trait == other or (
            is_same_side and THRESHOLDS[other.relation](trait.value, other.value)
        )
    mine, theirs = _span(trait), _span(other)
    is_comparable = (trait.relation == "reaches") == (other.relation == "reaches")
    return bool(is_comparable and mine and theirs and theirs[0] <= mine[0] and mine[1] <= theirs[1])


def _is_paired(pairs: Pairs, trait: Trait, other: Trait) -> bool:
    return any(matches(strong, trait) and matches(weak, other) for strong, weak in pairs)


def _span(trait: Trait) -> tuple[float, float] | None:
    """The whole numbers that a comparison allows."""
    if not isinstance(number := trait.value, int):
        return None
    low = {"=": number, ">=": number, "reaches": number, ">": number + 1, "<": -math.inf}
    high = {"=": number, "<": number - 1}.get(trait.relation, math.inf)
    return (low[trait.relation], high) if trait.relation in low else None
