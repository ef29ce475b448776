"""The node that a generator is building, and the pieces that all generators share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from opdiff.core._dtypes import STRING, DType
from opdiff.core._schemas import Schema
from opdiff.core._values import Array
from opdiff.strategies._choices import Choices, Role, odds
from opdiff.strategies._values import KINDS, MIXED, PLACES, Recipe, fill, seeded, specials

T = TypeVar("T")
Shape = tuple[int, ...]

MOST_ELEMENTS = 1 << 16
SMALL = odds({1: 30, 2: 32, 3: 22, 4: 10, 5: 4, 6: 1, 7: 1})
# Tuned kernels change at these lengths, and go wrong in what is left over.
TILES = odds(
    {n + step: weight for n, weight in ((8, 6), (16, 6), (32, 4), (64, 2)) for step in range(-1, 4)}
    | {n + step: 2 for n in (12, 24, 40, 128, 256) for step in (-1, 0, 1)}
)
# Long enough to be split across threads.
HUGE = odds({511: 1, 1024: 1, 1031: 1, 4096: 1, 4099: 1, 16_385: 1, 40_001: 1})
RANKS = {0: 5, 1: 22, 2: 27, 3: 22, 4: 13, 5: 6, 6: 3, 7: 2}

# Odds of each of KINDS. A node's operands lean the same way, so that small integers stay exact.
_THEMES = {
    (90, 0, 4, 4, 1, 1, 0, 0, 0, 0): 9,
    (30, 70, 0, 0, 0, 0, 0, 0, 0, 0): 5,  # weights as they are before training
    (4, 0, 0, 0, 0, 0, 96, 0, 0, 0): 20,
    (2, 0, 0, 2, 0, 0, 4, 92, 0, 0): 32,
    (0, 0, 0, 0, 10, 5, 0, 25, 20, 40): 15,
    (10, 2, 11, 11, 11, 11, 11, 11, 11, 11): 19,
}


class Unfit(Exception):
    """The operator cannot take the operand that its generator was handed."""


@dataclass(frozen=True, eq=False)
class Operand:
    name: str
    value: Array
    # "any" values would do; "nonnegative" ones; or just these, as for indices ("fixed").
    freedom: str = "any"


@dataclass(frozen=True)
class Result:
    name: str
    dtype: DType
    rank: int


class Draft:
    """A generator calls these methods in the order of the operator's inputs and outputs."""

    def __init__(
        self,
        choices: Choices,
        schema: Schema,
        dtype: DType,
        allowed: Callable[[Sequence[DType]], Sequence[DType]],
        handed: Mapping[str, Array],
    ) -> None:
        self.choices = choices
        self.schema = schema
        self.version = schema.version
        self.dtype = dtype
        self.attributes: dict[str, Any] = {}
        self.operands: list[Operand | None] = []
        self.results: list[Result] = []
        self.fixed_output_count = False  # omitted outputs must keep their slots
        self._allowed = allowed
        self._handed = handed
        self._seed = choices.integer("seed", 0, 2**24, role=Role.SEED)
        self._theme = dict(zip(KINDS, choices.mood(_THEMES), strict=True))
        self._edgy = choices.sometimes(22)
        self._scale = choices.mood({"small": 66, "tiled": 32, "huge": 2})

    def has(self, attribute: str) -> bool:
        return attribute in self.schema.attributes

    def set(self, name: str, value: Any, default: Any = None) -> None:
        """Sets an attribute. One that has its default is usually left out."""
        default = self.schema.defaults.get(name, default)
        if value != default or self.choices.flag(f"{name} explicit", 25):
            self.attributes[name] = value

    def option(self, name: str, weights: Mapping[T, int]) -> T:
        """Chooses an attribute, whose default comes first. A version without it has the default."""
        if not self.has(name):
            return next(iter(weights))
        value = self.choices.pick(name, weights)
        self.set(name, value)
        return value

    def shape(
        self,
        name: str,
        ranks: Mapping[int, int] = RANKS,
        *,
        simplest_rank: int = 1,
        usual: Callable[[int], Sequence[int]] = lambda axis: SMALL,
        limit: int = MOST_ELEMENTS,
        empty_percent: int = 8,
        may_be_empty: Callable[[int], bool] = lambda axis: True,
    ) -> Shape:
        """A shape of at most `limit` elements, or that of the operand handed over as `name`."""
        if name in self._handed:
            shape = self._handed[name].shape
            if len(shape) not in ranks or any(
                n == 0 and not may_be_empty(i) for i, n in enumerate(shape)
            ):
                raise Unfit(name)
            return shape
        choose = self.choices
        rank = self.rank(name, ranks, simplest_rank)
        limit = min(limit, 4096) if self.dtype == STRING else limit
        long_axes = self._long_axes(rank)
        empty = choose.sometimes(empty_percent)
        lengths = [1] * rank
        for axis in range(rank):
            likely = long_axes.get(axis) or usual(axis)
            # Leave room for the long axes still to come.
            room = limit // 16 if any(later > axis for later in long_axes) else limit
            length = choose.integer(
                f"{name}[{axis}].size", 1, limit, likely, usually=(1, room), role=Role.SIZE
            )
            limit //= length
            gone = may_be_empty(axis) and choose.flag(f"{name}[{axis}].empty", 40 if empty else 0)
            lengths[axis] = 0 if gone else length
        return tuple(lengths)

    def rank(self, name: str, ranks: Mapping[int, int], simplest: int = 1) -> int:
        """A rank, by these odds. One below the simplest, such as a scalar's, is an edge case."""
        lowest = min(ranks)
        if lowest < simplest:
            percent = round(100 * ranks[lowest] / sum(ranks.values()))
            if self.choices.flag(f"{name} lowest rank", percent):
                return lowest
            lowest += 1
        return self.choices.integer(name, lowest, max(ranks), odds(ranks), role=Role.AXES)

    def _long_axes(self, rank: int) -> dict[int, Sequence[int]]:
        if self._scale == "small" or not rank:
            return {}
        last_first = {rank - 1: rank} | dict.fromkeys(range(rank - 1), 2)
        axes = [self.choices.mood(last_first) for _ in range(1 + self.choices.sometimes(20))]
        return dict.fromkeys(axes, TILES if self._scale == "tiled" else HUGE)

    def other_dtype(self, name: str, slot: int, percent: int = 25) -> DType:
        """The type of an input that may, but usually does not, differ from the first one's."""
        others = [d for d in self._allowed(self.schema.inputs[slot].dtypes) if d != self.dtype]
        weights = {self.dtype: (100 - percent) * max(len(others), 1)} | dict.fromkeys(
            others, percent
        )
        return self.choices.pick(f"{name} dtype", weights)

    def tensor(
        self, name: str, shape: Shape, dtype: DType | None = None, *, nonnegative: bool = False
    ) -> None:
        """Adds an operand of free values."""
        dtype = self.dtype if dtype is None else dtype
        if name in self._handed:
            value = self._handed[name]
            if (value.shape, value.dtype) != (shape, dtype) or (nonnegative and (value < 0).any()):
                raise Unfit(name)
            self.fixed(name, value)
            return
        choose, edges = self.choices, list(specials(dtype))
        weights: dict[str | None, int] = {None: len(edges)}
        weights |= {edge: int(self._edgy) for edge in edges}
        weights[MIXED] = len(edges) // 2 * self._edgy
        kind = choose.pick(f"{name} values", self._theme)
        special = choose.pick(f"{name} special", weights)
        place = choose.pick(f"{name} place", dict.fromkeys(PLACES, 1)) if special else PLACES[0]
        start = self._seed % 8 + sum(
            o.value.size for o in self.operands if o and o.freedom != "fixed"
        )
        value = fill(Recipe(kind, special, place, start, nonnegative), dtype, shape, self.rng())
        self.operands.append(Operand(name, value, "nonnegative" if nonnegative else "any"))

    def fixed(self, name: str, value: Array) -> None:
        """Adds an operand whose values the generator has worked out."""
        self.operands.append(Operand(name, value, "fixed"))

    def skip(self) -> None:
        """Leaves out an optional input that others follow."""
        self.operands.append(None)

    def output(self, name: str, rank: int, dtype: DType | None = None) -> None:
        self.results.append(Result(name, self.dtype if dtype is None else dtype, rank))

    def rng(self) -> np.random.Generator:
        """Random numbers for the next operand alone, so that changing one leaves the rest."""
        return seeded((self._seed << 8) + len(self.operands))
