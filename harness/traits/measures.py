"""The traits that a case does not list: any threshold, and what holds of whichever operand."""

import math
import operator
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from opdiff.core.trait import AN_OPERAND, Trait, Traits
from opdiff.core.values import widened
from opdiff.operators.step import Step
from opdiff.traits.node import data_operands, formal_input

THRESHOLDS = {
    "above": operator.gt,
    "at least": operator.ge,
    "below": operator.lt,
    "at most": operator.le,
}
_OF_AN_OPERAND = {"constant", "omitted", "has", "reaches", *THRESHOLDS}


def of_any_operand(trait: Trait) -> Trait:
    """The same without the operand's name, which differs from operator to operator."""
    if trait.relation not in _OF_AN_OPERAND or trait.subject == "output":
        return trait
    return trait._replace(subject=f"|{AN_OPERAND}|" if trait.subject[:1] == "|" else AN_OPERAND)


class Measures:
    def __init__(self, facts: Iterable[Trait], steps: Sequence[Step]) -> None:
        self._steps, self.counts, listed = steps, dict[str, float](), []
        for fact in facts:
            if fact.relation == "counts":
                self.counts[fact.subject] = max(float(fact.value), self.counts.get(fact.subject, 0))
            else:
                listed.append(fact)
        self.listed: Traits = frozenset(listed)

    def holds(self, trait: Trait) -> bool:
        subject, relation, value, _ = trait
        if trait in self.listed:
            return True
        if relation in THRESHOLDS and not isinstance(value, str):
            return any(THRESHOLDS[relation](end, value) for end in self._ends.get(subject, ()))
        if relation in (">", ">=") and isinstance(value, int):
            return self.counts.get(subject, -math.inf) >= value + (relation == ">")
        return subject == AN_OPERAND and trait in map(of_any_operand, self.listed)

    @cached_property
    def _ends(self) -> dict[str, list[float]]:
        """The least and the greatest element of each operand, and of its magnitudes."""
        ends: dict[str, list[float]] = {}
        for step in self._steps:
            for slot, tensor in data_operands(step):
                numbers = widened(tensor)[~np.isnan(widened(tensor))]
                sizes = np.abs(numbers[numbers != 0], dtype=float)
                for name in (formal_input(step, slot).name, AN_OPERAND):
                    for subject, own in ((name, numbers), (f"|{name}|", sizes)):
                        found = [own.min().item(), own.max().item()] if own.size else []
                        ends.setdefault(subject, []).extend(found)
        return ends
