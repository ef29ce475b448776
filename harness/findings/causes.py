"""When two variants look like one cause. It is for the reader, and explains no failure."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from opdiff.core.case import GRAPH
from opdiff.core.trait import OVERFLOW_ON_THE_WAY, READ_AGAIN, Trait, Traits
from opdiff.core.verdict import Symptom, Verdict
from opdiff.findings.finding import Variant
from opdiff.findings.same_bug import shares_an_optimizer, shows_as
from opdiff.operators.patterns import as_trait, matches
from opdiff.operators.registry import operator_of
from opdiff.traits.graph import is_structure
from opdiff.traits.implication import is_enabling

# What a trait says of a bug, the most telling first.
CAUSE, CONDITION, FEATURE, VALUES, DTYPE, SETTING = range(6)
_MISCOMPUTED = {Verdict.WRONG_VALUE, Verdict.WRONG_SHAPE, Verdict.REJECTED, Verdict.IMPRECISE}


class Outline(NamedTuple):
    """A trigger, without the details in which the variants of one bug differ."""

    kind: int  # of its most telling traits
    essence: Traits  # those
    traits: Traits  # and all of them

    @property
    def breadth(self) -> tuple[int, int]:
        return len(self.essence) * (self.kind <= FEATURE), len(self.traits)


def same_cause(general: Variant, other: Variant) -> bool:
    """Whether they look like one bug. `general` is the one with fewer needs."""
    if general.op != other.op or not shares_an_optimizer(general.symptom, other.symptom):
        return False
    one, two = _plain_symptom(general), _plain_symptom(other)
    mine, theirs = outline(general), outline(other)
    if one.optimized != two.optimized or (general.op == GRAPH and one.error and one == two):
        return one == two
    # A bug that needs one type is not the cause of a failure with other needs and another type.
    types = {t for t in {*general.trigger} - {*general.conditions} if t.subject.endswith("dtype")}
    is_apart = mine.kind == VALUES and types and {*general.trigger}.isdisjoint(other.trigger)
    is_same = (mine.kind, mine.essence) == (theirs.kind, theirs.essence) and not is_apart
    is_within = bool(mine.essence) and mine.essence <= theirs.traits and types <= set(other.trigger)
    is_within &= theirs.kind >= min(mine.kind, FEATURE)
    if shows_as(one, two, general.trigger) or shows_as(two, one, other.trigger):
        return is_same or (is_within and (mine.kind != VALUES or theirs.kind == VALUES))
    operators = {trait.op for trait in theirs.traits}
    # One slip gives a wrong value, a wrong shape or an error, depending on the numbers.
    is_specific = len(mine.essence) > 1 or any({t.op for t in mine.traits} & operators)
    is_elsewhere = mine.kind == FEATURE and one.where and two.where and one.where != two.where
    is_a_slip = {one.verdict, two.verdict} <= _MISCOMPUTED and not is_elsewhere
    return mine.kind <= FEATURE and is_a_slip and (is_same or (is_within and is_specific))


def _plain_symptom(variant: Variant) -> Symptom:
    """Only some versions of an operator end an error with a full stop."""
    return replace(variant.symptom, error=variant.symptom.error.removesuffix("."), optimizer="")


def outline(variant: Variant) -> Outline:
    return _outline(variant.op, frozenset(variant.trigger), frozenset(variant.conditions))


@lru_cache(maxsize=4096)
def _outline(op: str, trigger: Traits, conditions: Traits) -> Outline:
    if op == GRAPH:
        kinds = {trait: SETTING if is_structure(trait) else FEATURE for trait in trigger}
    else:
        needs = (trait for trait in trigger - conditions if not is_enabling(op, trait))
        kinds = dict(_classed(op, trait) for trait in needs)
        # A wrong default, or one version's own kernel.
        telling = (t for t in conditions if t.relation == "absent" or t[:2] == ("version", "="))
        kinds |= dict.fromkeys(telling, CONDITION)
    first = min(kinds.values(), default=SETTING)
    essence = (t for t, kind in kinds.items() if kind == first and (op == GRAPH or kind < SETTING))
    return Outline(first, frozenset(essence), frozenset(kinds))


def _classed(op: str, trait: Trait) -> tuple[Trait, int]:
    """A trait without its details, and its kind."""
    trait = next((as_trait(to) for like, to in operator_of(op).same if matches(like, trait)), trait)
    subject, relation, value, _ = trait
    noun = subject.rpartition(" ")[2]
    if trait in (OVERFLOW_ON_THE_WAY, READ_AGAIN, Trait("shared operand")):
        return OVERFLOW_ON_THE_WAY if trait == OVERFLOW_ON_THE_WAY else READ_AGAIN, CAUSE
    if noun == "dtype":
        return Trait("dtype", "set"), DTYPE
    if relation == "reaches" or (relation == "has" and isinstance(value, str)):
        return Trait(subject, "has"), VALUES
    if noun in ("version", "opset", "rank") or relation == "constant":
        return trait, SETTING
    if subject in ("epsilon", "momentum"):
        return Trait(subject, "set"), FEATURE
    if subject == "auto_pad":
        return trait._replace(value=str(value).partition("_")[0]), FEATURE
    if relation == ">=":
        return Trait("many elements"), FEATURE
    return Trait(subject, ">", 1) if relation == ">" else trait, FEATURE
