"""When two variants look like one bug. It is for the reader, and explains no failure."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from opdiff.core.verdict import Symptom, Verdict, family_of
from opdiff.findings.finding import GRAPH, Variant
from opdiff.operators.registry import own_traits
from opdiff.traits.graph import EMPTY_TENSOR, is_structure, names_a_cause, operators_in
from opdiff.traits.node import OVERFLOW_ON_THE_WAY, READ_AGAIN

Traits = frozenset[str]

# Traits that most bugs need just so that there is something to get wrong.
_ENABLING = re.compile(
    r"(size|batch|channels|cells|kernel_shape)>[12]"
    r"|several long axes|(?!epsilon|momentum)\w+ set|\w+ wanted"
)
_SYNONYMS = (
    (re.compile(r"_(UPPER|LOWER)$"), ""),
    (re.compile(r"^(\w+)>[012]$"), r"\1>1"),
    (re.compile(r"^(?!opset|version|.*rank|.* has ).*>=\d+$"), "many elements"),
    (re.compile(r"^(epsilon|momentum)=[01]$"), r"\1 set"),
    (re.compile(r"^shared operand$"), READ_AGAIN),
)
# Traits in which the variants of one bug differ.
_DTYPE = re.compile(r"(\w+ )?dtype=.*")
_VALUES = re.compile(r"(?!shape )\w+ has .*")
_SETTING = re.compile(r"(version|opset|(\w+ )?rank)[<=>].*|constant .*")
# The two ways to ask for padding.
_PADDING = re.compile(r"pads.*|auto_pad=SAME")
# Conditions that all but name the bug: a wrong default, or one version's own kernel.
_CULPRIT = re.compile(r".* absent|version=\d+")
# Traits that are themselves the cause, whatever else it takes to get there.
_CAUSES = {OVERFLOW_ON_THE_WAY, READ_AGAIN}
_OFF_VALUES = {Verdict.WRONG_VALUE, Verdict.IMPRECISE}
# One slip in handling an attribute gives any of these, depending on the numbers.
_MISCOMPUTED = {Verdict.WRONG_VALUE, Verdict.WRONG_SHAPE, Verdict.REJECTED, Verdict.IMPRECISE}
# Every pattern of a pass for quantized graphs has these.
_QUANTIZERS = {"QuantizeLinear", "DequantizeLinear"}
# A full stop that only some versions of an operator write, or names that the runtime has made up.
_ERROR_ENDING = re.compile(r"\.$|(?<=does not exist:).*")


@dataclass(frozen=True)
class Outline:
    """A trigger, sorted by what each trait says about the bug."""

    features: Traits
    dtypes: Traits
    values: Traits
    settings: Traits
    culprits: Traits

    @property
    def breadth(self) -> tuple[int, int]:
        return len(self.features), len(self.dtypes | self.values | self.settings)

    @property
    def names_the_cause(self) -> bool:
        """If so, which output shows the bug is chance."""
        return bool(self.culprits or self.features & _CAUSES)

    @property
    def essence(self) -> Traits:
        """What is most likely to be the same when the bug is found again."""
        operands = frozenset(trait.split()[0] + " values" for trait in self.values)
        return self.culprits or self.features or self.dtypes or operands or self.settings


def outline(variant: Variant) -> Outline:
    return _outline(variant.op, tuple(variant.trigger), tuple(variant.conditions))


@lru_cache(maxsize=4096)
def _outline(op: str, trigger: tuple[str, ...], conditions: tuple[str, ...]) -> Outline:
    if op == GRAPH:
        wiring = frozenset(filter(is_structure, trigger))
        none = frozenset[str]()
        return Outline(frozenset(trigger) - wiring, none, none, wiring, none)

    def having(pattern: re.Pattern[str], traits: Traits) -> Traits:
        return frozenset(filter(pattern.fullmatch, traits))

    own = own_traits(op)
    needs = frozenset(
        _plain(trait, own.same)
        for trait in trigger
        if trait not in conditions
        and not (_ENABLING.fullmatch(trait) or re.fullmatch(own.enabling, trait))
    )
    dtypes, values, settings = (having(pattern, needs) for pattern in (_DTYPE, _VALUES, _SETTING))
    features = needs - dtypes - values - settings
    if causes := needs & _CAUSES:
        return Outline(frozenset([min(causes)]), *[frozenset[str]()] * 4)
    return Outline(features, dtypes, values, settings, having(_CULPRIT, frozenset(conditions)))


def _plain(trait: str, own: Mapping[str, str]) -> str:
    for text, replacement in own.items():
        trait = re.sub(text, replacement, trait)
    for pattern, replacement in _SYNONYMS:
        trait = pattern.sub(replacement, trait)
    return trait


def same_bug(general: Variant, other: Variant) -> bool:
    """`general` has a trigger no longer than that of `other`."""
    one, two, mine, theirs = general.symptom, other.symptom, outline(general), outline(other)
    if general.op != other.op or one.optimized != two.optimized:
        return False
    if general.op == GRAPH:
        return _same_rewrite(one, two, mine, theirs)
    if mine.features == theirs.features and mine.features & _CAUSES:
        return {one.verdict, two.verdict} <= _OFF_VALUES or one == two  # in whichever output
    if one.covers(two) or two.covers(one):
        return _alike(mine, theirs)
    # Different symptoms need better evidence: the same culprit, or a telling set of features.
    if not {one.verdict, two.verdict} <= _MISCOMPUTED:
        return False
    if one.error and two.error and mine.features != theirs.features:
        return False  # two checks refuse two things, even in one version's kernel
    if mine.culprits or theirs.culprits:
        return mine.culprits == theirs.culprits
    if one.where and two.where and one.where != two.where:
        return False
    if len(mine.features) > 1:
        return mine.features <= theirs.features
    return bool(mine.features) and mine.features == theirs.features


def _same_rewrite(one: Symptom, two: Symptom, mine: Outline, theirs: Outline) -> bool:
    """For graphs, whose `settings` are their wiring."""
    if family_of(one.optimizer) != family_of(two.optimizer):
        return False
    if (one.verdict is Verdict.CRASH) != (two.verdict is Verdict.CRASH):
        return False
    wired_alike = mine.settings <= theirs.settings or theirs.settings <= mine.settings
    ops = [{op for trait in o.settings for op in operators_in(trait)} for o in (mine, theirs)]
    has_oddities = mine.features <= theirs.features
    if has_oddities and EMPTY_TENSOR in mine.features and ops[0] & ops[1] - _QUANTIZERS:
        return True  # how a pattern fails on it depends on the other lengths
    same_cause = has_oddities and any(map(names_a_cause, mine.features))
    if one.error and two.error:
        # One unchecked condition gives each fused operator an error of its own.
        return same_cause or _ERROR_ENDING.sub("", one.error) == _ERROR_ENDING.sub("", two.error)
    if one.error or two.error:  # with another pattern, it takes the very same oddities
        return same_cause and (wired_alike or mine.features == theirs.features)
    # A pattern may be spelt in several ways, but one oddity of it is one bug.
    wired_alike |= bool(mine.features) and mine.features == theirs.features and ops[0] == ops[1]
    return same_cause or (wired_alike and has_oddities and (one.covers(two) or two.covers(one)))


def _alike(mine: Outline, theirs: Outline) -> bool:
    if mine.culprits or theirs.culprits:
        return mine.culprits == theirs.culprits
    if mine.features:
        unpadded = [
            frozenset(t for t in o.features if not _PADDING.fullmatch(t)) for o in (mine, theirs)
        ]
        # A bug that needs one type is not the cause of a failure with more features and another.
        nested = mine.features < theirs.features and mine.dtypes <= theirs.dtypes
        padded_otherwise = bool(unpadded[0]) and unpadded[0] == unpadded[1]
        return mine.features == theirs.features or nested or padded_otherwise
    # With no feature to go by, the types and the values are the bug.
    if mine.values:
        operands = [{trait.split()[0] for trait in o.values} for o in (mine, theirs)]
        same_operand = mine.dtypes == theirs.dtypes and bool(operands[0] & operands[1])
        return same_operand or (mine.values == theirs.values and not theirs.features)
    if mine.dtypes:
        other_type = bool(theirs.dtypes) and not theirs.features and not theirs.values
        return mine.dtypes <= theirs.dtypes or other_type
    return not (theirs.features or theirs.dtypes or theirs.values)
