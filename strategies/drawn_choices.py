"""A generator's choices as one draw each, with flatter odds than its own."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, TypeVar

from opdiff.strategies.choices import Choices

T = TypeVar("T")
# A draw picks one of a list of tickets, and a likelier option has more of them.
_MOST_TICKETS = 5  # for the likeliest option, to one for the least likely
_RARE = 6  # options with no odds share about one ticket in this many
_STEPS = 4  # how many of its lowest values a number can always shrink to
_MOST_LISTED = 512
_SEEDS = range(4096)


class Draws:
    """Each shrinks to its first option. The odds are flatter, as a test has few examples."""

    def option(self, weights: Mapping[T, float]) -> T:
        return list(weights)[self.ticket(_tickets(tuple(weights.values())))]

    def seed(self) -> int:
        return self.ticket(_SEEDS)

    def ticket(self, tickets: Sequence[int]) -> int:
        raise NotImplementedError


class RandomDraws(Draws):
    """As Hypothesis's early examples are: many choices at their simplest, and the rest far out."""

    def __init__(self, rng: random.Random) -> None:
        self._rng, self._share = rng, rng.choice((0.3, 0.6, 1))

    def seed(self) -> int:
        return self._rng.choice(_SEEDS)

    def ticket(self, tickets: Sequence[int]) -> int:
        return self._rng.choice(tickets) if self._rng.random() < self._share else tickets[0]


class DrawnChoices(Choices):
    """Each named choice is one draw, which can reach the simplest options whatever their odds.

    The odds therefore need no shrinking, and all come from one seed. Hypothesis counts a case with
    fewer draws as simpler. So that it is right, the choices of the simplest case (`always`) are
    drawn even in a case that has no use for them.
    """

    def __init__(self, draws: Draws, given: Mapping[str, Any], always: Iterable[str] = ()) -> None:
        self._draws, self._to_come = draws, list(always)
        # Not the first draw: Hypothesis starts with examples that differ only in that one.
        biases = cache(lambda: random.Random(self._draws.seed()))
        super().__init__(given, lambda limit: biases().randrange(limit))

    def bias(self, weights: Mapping[T, int], name: str = "") -> T:
        return super().bias({option: math.isqrt(weight) for option, weight in weights.items()})

    def draw_option(self, weights: Mapping[T, int], name: str = "") -> T:
        self._skip_to(name)
        return self._draws.option(weights)

    def draw_flag(self, percent: int, name: str = "") -> bool:
        self._skip_to(name)
        return self._draws.ticket(_flag_tickets(percent)) == 1

    def draw_number(self, name: str, low: int, likely: Sequence[int]) -> int:
        if len(likely) > _MOST_LISTED:
            self._skip_to(name)
            return likely[self._draws.seed() * (len(likely) // len(_SEEDS) | 1) % len(likely)]
        lowest = dict.fromkeys(range(low, min(low + _STEPS, likely[-1])), 0)
        return self.draw_option(dict(sorted((lowest | Counter(likely)).items())), name)

    def _skip_to(self, name: str) -> None:
        while name in self._to_come and self._to_come.pop(0) != name:
            self._draws.ticket((0,))


@lru_cache(maxsize=4096)
def _tickets(weights: tuple[float, ...]) -> tuple[int, ...]:
    """The place of each option, repeated by the root of its weight.

    One with no weight has a ticket if it is simpler than some likely one, which may shrink to it.
    """
    last = max((place for place, weight in enumerate(weights) if weight), default=0)
    weights = (*weights[:last], weights[last] or 1)
    least = max(min(filter(None, weights)), max(weights) / _MOST_TICKETS**2)
    counts = [max(round(math.sqrt(w / least)), 1) if w else 0 for w in weights]
    scale = max(math.ceil(_RARE * counts.count(0) / sum(counts)), 1)
    return tuple(place for place, n in enumerate(counts) for _ in range(n * scale or 1))


def _flag_tickets(percent: int) -> tuple[int, ...]:
    """Its own odds, since a flag such as "is a scalar" leaves few models to choose from."""
    ones = min(math.ceil(percent / 5), 19)
    return (0,) * (20 - ones) + (1,) * ones
