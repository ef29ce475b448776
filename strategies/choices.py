"""Named choices, from which a generator builds its case.

A choice has a name, a list of options with the simplest first, and a meaning that does not
depend on the other choices. Any set of values therefore gives a valid case, which lets the
search change one choice and get a neighbour.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeVar

from opdiff.core.choice import Choice, Role
from opdiff.strategies.constraints import Constraints

T = TypeVar("T")
# Returns an integer from 0 up to, but not including, its argument. 0 is the simplest.
Source = Callable[[int], int]


# A case makes dozens of these, and the tuple's own constructor takes half as long.
_choice: Callable[[tuple[Any, Sequence[Any], Role]], Choice] = partial(tuple.__new__, Choice)
_OPTION = Role.OPTION


def odds(weights: Mapping[int, int]) -> tuple[int, ...]:
    """Numbers in order, each repeated by its weight, for `Choices.integer` to draw from."""
    return _odds(tuple(weights.items()))


@cache
def _odds(weights: tuple[tuple[int, int], ...]) -> tuple[int, ...]:
    return tuple(number for number, weight in sorted(weights) for _ in range(weight))


class Choices:
    """Takes each choice from `given`, or else from `source`, or else the simplest."""

    def __init__(self, given: Mapping[str, Any], source: Source | None = None) -> None:
        self.made: dict[str, Choice] = {}
        self._given = given
        self._source = source
        self.constraints: Constraints | None = None

    def pick(self, name: str, weights: Mapping[T, int]) -> T:
        if self.constraints:
            weights = self.constraints.narrowed(name, weights)
        options = list(weights)
        if name not in self._given:
            value = self.draw_option(weights, name)
        elif (value := self._given[name]) not in weights:
            value = options[0]
        self.made[name] = _choice((value, options, _OPTION))
        return value

    def flag(self, name: str, percent: int) -> bool:
        value = self._given[name] is True if name in self._given else self.draw_flag(percent, name)
        if value and self.constraints and self.constraints.bars(name, True):
            value = False
        self.made[name] = _choice((value, (False, True), _OPTION))
        return value

    def asked(self, name: str) -> bool:
        """A flag that is never drawn, but only given."""
        return name in self._given and self.flag(name, 0)

    def integer(
        self,
        name: str,
        low: int,
        high: int,
        likely: Sequence[int] | None = None,
        *,
        usually: tuple[int, int] | None = None,
        role: Role = Role.NUMBER,
    ) -> int:
        """Any number from `low` to `high`, drawn from those of `likely` that are `usually` met."""
        value = low
        if name in self._given:
            value = self._given[name]
        elif self._source:
            least, most = usually or (low, high)
            likely = range(low, high + 1) if likely is None else likely
            start = bisect_left(likely, least if least > low else low)
            stop = bisect_right(likely, most if most < high else high)
            value = self.draw_number(name, low, likely[start:stop] or (least,))
        if self.constraints and role is Role.SIZE and name not in self._given:
            value = self.constraints.length(value)
        if not low <= value <= high:
            value = max(low, min(high, value))
        self.made[name] = _choice((value, range(low, high + 1), role))
        return value

    def bias(self, weights: Mapping[T, int], name: str = "") -> T:
        """A draw that only sways the odds of later choices, so it is not itself recorded."""
        first = next(iter(weights))
        if not self._source or (total := sum(weights.values())) == weights[first]:
            return first
        ticket = self._source(total)
        for option in weights:
            ticket -= weights[option]
            if ticket < 0:
                return option
        raise AssertionError("the ticket is below the total")

    def sometimes(self, percent: int, name: str = "") -> bool:
        return bool(percent and self._source and self._source(100) >= 100 - percent)

    # A named choice that is not given is drawn by one of these three.

    draw_option, draw_flag = bias, sometimes

    def draw_number(self, name: str, low: int, likely: Sequence[int]) -> int:
        assert self._source
        return likely[0 if likely[0] == likely[-1] else self._source(len(likely))]
