"""Draws a layer: an operator's own generator, with a family's sizes and a real model's habits.

A layer is thus a case like any other, and shrinks to the small ones.
"""

import random
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

from opdiff.core.case import Case
from opdiff.core.choice import Role
from opdiff.core.net import CONSTANT, INITIALIZER, INPUT
from opdiff.operators.schemas import schema_of
from opdiff.strategies.choices import Choices
from opdiff.strategies.scope import Scope, Values
from opdiff.strategies.shapes import LAYER, MOST_IN_A_LAYER

T = TypeVar("T")
# A layer whose cost is outside these is drawn so many times less often.
_SLIGHT, _DEAR = 2**18, 2**21
_NEVER = (" lowest rank", ".empty", ".overlong", " sweep", " swept", "empty index", "on the right")
# Whole numbers show a lost term, and sparse rows a lost digit, however long the sum.
_KINDS = (
    {"ordinary": 1},
    {"ordinary": 1},
    {"varied rows": 1},
    {"small integers": 1},
    {"ordinary": 1, "sparse": 1},
    {"ordinary": 3, "offset": 2, "ties": 2, "sparse": 1, "wide": 1, "ones": 1},
)
_WEIGHTS = {INPUT: 3, INITIALIZER: 16, CONSTANT: 1}


class Layer(NamedTuple):
    """In the names of `choices`, "{x}" stands for the generator's first shape."""

    choices: dict[str, Any]
    cost: int  # in elements of a weight matrix, which is the cheapest to judge


Family = Callable[[random.Random], Layer]


def layer_case(scope: Scope, family: Family, given: Values, rng: random.Random) -> Case:
    layer = family(rng)
    while layer.cost > MOST_IN_A_LAYER or rng.random() > _odds(layer.cost):
        layer = family(rng)
    first = _first_shape(scope.op)
    sizes = {name.format(x=first): value for name, value in layer.choices.items()}
    attributes = set(schema_of(scope.op, given["version"]).attributes)
    return scope.build_from(_LayerChoices({**sizes, LAYER: True, **given}, attributes, rng))


def _odds(cost: int) -> float:
    return min(cost / _SLIGHT, _DEAR / cost)


@cache
def _first_shape(op: str) -> str:
    origin = Scope(op).build({}).origin
    assert origin
    return next(name for name, choice in origin.choices.items() if choice.role is Role.AXES)


class _LayerChoices(Choices):
    def __init__(self, given: Values, attributes: set[str], rng: random.Random) -> None:
        super().__init__(given, rng.randrange)
        # In the other half, they keep their own odds, and so meet in rare combinations.
        self._defaults = attributes if rng.random() < 0.5 else set()
        self._kinds, self._is_edgy = rng.choice(_KINDS), rng.random() < 0.4

    def draw_option(self, weights: Mapping[T, int], name: str = "") -> T:
        odds: Mapping[Any, int] = weights
        if name.endswith(" values") and "sparse" in weights:
            odds = self._kinds
            if "varied rows" in odds:  # only the data has them
                self._kinds = _KINDS[0]
        elif name.endswith(" source"):
            is_first = not any(made.endswith(" source") for made in self.made)
            odds = {INPUT: 1} if is_first else _WEIGHTS
        elif name in self._defaults or (name.endswith(" special") and not self._is_edgy):
            odds = {}
        return self.bias({option: odds.get(option, 0) for option in weights})

    def draw_flag(self, percent: int, name: str = "") -> bool:
        return not name.endswith(_NEVER) and self.sometimes(percent)
