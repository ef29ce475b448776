"""When two variants look like one cause. It is for the reader, and explains no failure."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from opdiff.core.case import ANY, GRAPH
from opdiff.core.trait import (
    AN_OPERAND,
    OVERFLOW_ON_THE_WAY,
    READ_AGAIN,
    SUBNORMALS,
    Trait,
    Traits,
    has_mistake,
)
from opdiff.core.verdict import Symptom, Verdict
from opdiff.findings.finding import Variant, in_order
from opdiff.findings.same_bug import shares_an_optimizer, shows_as
from opdiff.operators.patterns import as_trait, matches
from opdiff.operators.registry import operator_of
from opdiff.traits.graph import is_structure
from opdiff.traits.implication import is_a_count, is_enabling
from opdiff.traits.measures import THRESHOLDS, of_any_operand

# What a trait says of a bug, the most telling first.
CAUSE, CONDITION, FEATURE, VALUES, DTYPE, SETTING = range(6)
_MISCOMPUTED = {Verdict.WRONG_VALUE, Verdict.WRONG_SHAPE, Verdict.REJECTED, Verdict.IMPRECISE}
_MOST_NEEDS = 8
SAME_ERROR = "the same error"
# Half of all cases have these, so two bugs that need them have nothing in common.
COMMONPLACE = {Trait(AN_OPERAND, "has", what) for what in ("negatives", "fractions", "zero")}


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
    if ANY not in (general.op, other.op) and general.op != other.op:
        return False
    if not shares_an_optimizer(general.symptom, other.symptom):
        return False
    if has_mistake([*general.trigger, *other.trigger]):
        return has_mistake({*general.trigger} & {*other.trigger})  # one missing check
    one, two = _plain_symptom(general), _plain_symptom(other)
    mine, theirs = outline(general), outline(other)
    if one.optimized != two.optimized or (general.op == GRAPH and one.error and one == two):
        return one == two
    # A bug that needs one type is not the cause of a failure with other needs and another type.
    types = {t for t in {*general.trigger} - {*general.conditions} if t.subject.endswith("dtype")}
    is_apart = mine.kind == VALUES and types and {*general.trigger}.isdisjoint(other.trigger)
    is_same = mine.kind == theirs.kind and _is_alike(mine.essence, theirs.essence) and not is_apart
    is_within = bool(mine.essence) and mine.essence <= theirs.traits and types <= set(other.trigger)
    is_within &= theirs.kind >= min(mine.kind, FEATURE)
    if shows_as(one, two, general.trigger) or shows_as(two, one, other.trigger):
        # Where even the plainest case fails so, nothing can tell a second bug from it.
        is_same |= not mine.essence and {*general.trigger} < {*other.trigger}
        return is_same or (is_within and (mine.kind != VALUES or theirs.kind == VALUES))
    operators = {trait.op for trait in theirs.traits}
    # One slip gives a wrong value, a wrong shape or an error, depending on the numbers.
    is_telling = len(mine.essence) > 1 or general.op == ANY
    is_specific = is_telling or any({t.op for t in mine.traits} & operators)
    is_elsewhere = mine.kind == FEATURE and one.where and two.where and one.where != two.where
    is_a_slip = {one.verdict, two.verdict} <= _MISCOMPUTED and (is_telling or not is_elsewhere)
    return mine.kind <= FEATURE and is_a_slip and (is_same or (is_within and is_specific))


def _is_alike(one: Traits, other: Traits) -> bool:
    """The same, or with much in common and only another value of one attribute."""
    differing = {trait._replace(value="") for trait in one ^ other}
    is_a_setting = len(one) == len(other) and [t.relation for t in differing] == ["="]
    return one == other or (is_a_setting and len(one & other) > 1)


def marks(variant: Variant, or_wider: bool = False) -> Iterator[tuple[object, ...]]:
    """Variants of any operators are one cause if they have one of these in common.

    With `or_wider`, also those of a cause that needs only some of what this variant does.
    """
    symptom, op = _plain_symptom(variant), variant.op
    if op == GRAPH or has_mistake(variant.trigger):
        return
    names = "|".join(re.escape(name.rpartition(".")[2]) for name in variant.ops or [op])
    error = re.sub(rf"\b({names})\b", "#", symptom.error)
    is_telling = len(re.findall(r"[A-Za-z]{2,}", error)) > 2  # unlike "KeyError: #"
    if symptom.verdict is Verdict.REJECTED and is_telling:
        yield SAME_ERROR, error, variant.stage, symptom.optimized
    # What cures them: taking away what they need beyond the plainest case of their operators.
    needs = {t for t in {*variant.trigger} - {*variant.conditions} if not is_enabling(op, t)}
    kind, essence, _ = outline(variant)
    is_by_features = kind <= FEATURE and not any(map(is_a_count, needs))
    cure = frozenset(map(of_any_operand, essence if is_by_features else needs))
    if is_by_features and len(cure) > 1 and symptom.verdict in _MISCOMPUTED:
        sizes = range(len(cure), 1 if or_wider else len(cure) - 1, -1)
        for part in (
            part for size in sizes for part in combinations(in_order(cure)[:_MOST_NEEDS], size)
        ):
            yield "the same slip", frozenset(part), symptom.optimized
    elif needs and cure - COMMONPLACE:
        yield "the same cure", cure, symptom.verdict, error, symptom.optimized


def _plain_symptom(variant: Variant) -> Symptom:
    """Only some versions of an operator end an error with a full stop."""
    return replace(
        variant.symptom, error=variant.symptom.error.removesuffix("."), optimizer="", makes_nan=None
    )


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
    if trait == SUBNORMALS:
        return trait, CAUSE
    if noun == "dtype":
        return Trait("dtype", "set"), DTYPE
    if relation in ("reaches", *THRESHOLDS) or (relation == "has" and isinstance(value, str)):
        return Trait(subject.strip("|"), "has"), VALUES
    if noun in ("version", "opset", "rank") or relation == "constant":
        return trait, SETTING
    if subject in ("epsilon", "momentum"):
        return Trait(subject, "set"), FEATURE
    if subject == "auto_pad":
        return trait._replace(value=str(value).partition("_")[0]), FEATURE
    if relation == ">=" or is_a_count(trait):
        return Trait("many elements"), FEATURE
    return Trait(subject, ">", 1) if relation == ">" else trait, FEATURE
