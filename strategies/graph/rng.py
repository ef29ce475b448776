"""A graph's source of chance, and the shapes and values that it draws."""

import random
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from opdiff.core.dtypes import STRING, DType, integer_range, is_integer
from opdiff.core.values import Array
from opdiff.strategies.choices import odds
from opdiff.strategies.shapes import Shape

T = TypeVar("T")
_LENGTHS = odds({1: 18, 2: 34, 3: 26, 4: 14, 5: 3, 6: 1, 8: 3, 17: 1})
_MOST_ELEMENTS = 512
KINDS = {"small integers": 50, "quarters": 20, "ordinary": 30}


class Rng(random.Random):
    def __init__(self, seed: int | str) -> None:
        super().__init__(0)
        self.start(seed)
        # Sums and products of small integers are exact, so that nothing can hide in a bound.
        self.kind = self.pick(KINDS)

    def start(self, seed: int | str) -> None:
        self.seed(seed)
        self._seed_of_numbers = self.getrandbits(32)
        self._numbers: np.random.Generator | None = None

    @property
    def numbers(self) -> np.random.Generator:
        """Seeding it is dear, and many draw no values."""
        if self._numbers is None:
            self._numbers = np.random.Generator(np.random.SFC64(self._seed_of_numbers))
        return self._numbers

    def chance(self, percent: float) -> bool:
        return self.random() * 100 < percent

    def below(self, limit: int) -> int:
        return int(self.random() * limit)

    def pick(self, options: dict[T, int] | dict[T, float] | Sequence[T]) -> T:
        if not isinstance(options, dict):
            return options[int(self.random() * len(options))]
        ticket = self.random() * sum(options.values())
        for option, weight in options.items():
            if (ticket := ticket - weight) < 0:
                return option
        return option

    def permutation(self, count: int) -> list[int]:
        return self.sample(range(count), count)

    def length(self) -> int:
        return self.pick(_LENGTHS)

    def shape(self, rank: int, empty_percent: float = 0) -> Shape:
        """Often the same on every axis, since only then is a wrong axis still a valid one."""
        same = self.pick((2, 2, 3, 4)) if self.chance(30) else None
        lengths, room = [], _MOST_ELEMENTS
        for _ in range(rank):
            lengths.append(min(same or self.length(), room))
            room //= lengths[-1]
        if rank and self.chance(empty_percent):
            lengths[self.below(rank)] = 0
        return tuple(lengths)

    def values(self, shape: Shape, dtype: DType, *, positive: bool = False) -> Array:
        """Of moderate size, so that they stay meaningful through many nodes."""
        numbers: Any
        if is_integer(dtype):
            low, high = integer_range(dtype)
            low, high = max(low, -4), min(high, 4 if low else 8)
            numbers = self.numbers.integers(1 if positive else low, high + 1, shape)
        elif dtype == np.bool_:
            numbers = self.numbers.random(shape) < 0.5
        elif dtype == STRING:
            numbers = np.char.mod("s%d", self.numbers.integers(0, 9, shape))
        elif self.kind == "ordinary":
            numbers = self.numbers.standard_normal(shape)
            numbers = np.abs(numbers) + 0.25 if positive else numbers
        else:
            steps = 1 if self.kind == "small integers" else 4
            low = 1 if positive else -4 * steps
            numbers = np.floor(self.numbers.uniform(low, 4 * steps + 1, shape)) / steps
        return np.asarray(numbers).astype(dtype)


class Plain(Rng):
    """Never takes a chance, and picks the first option."""

    def chance(self, percent: float) -> bool:
        return False

    def random(self) -> float:
        return 0
