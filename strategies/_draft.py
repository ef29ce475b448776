"""The node that a generator is building, and the pieces that all generators share."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
from onnx import TypeProto, numpy_helper

from opdiff.core._dtypes import DTYPES, STRING, DType, dtype_name
from opdiff.core._schemas import Schema
from opdiff.core._values import Array
from opdiff.strategies._choices import Choices, Role, odds
from opdiff.strategies._sweeps import sweep, sweep_grids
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
_SWEEP_PART = 8192
_PLACE_ODDS = dict.fromkeys(PLACES, 1)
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


# Simplest first, with their odds. Every other type has odds of 1.
_COMMON_DTYPES = {"float32": 6, "float64": 2, "float16": 2, "int32": 2, "int64": 2}


def dtype_odds(dtypes: Iterable[DType]) -> dict[str, int]:
    names = set(map(dtype_name, dtypes))
    common = {name: weight for name, weight in _COMMON_DTYPES.items() if name in names}
    return common | dict.fromkeys(sorted(names - set(common)), 1)


class Unfit(Exception):
    """The operator cannot take the operand that its generator was handed."""


@cache
def _special_odds(dtype: DType, edgy: bool) -> dict[str | None, int]:
    edges = list(specials(dtype))
    weights: dict[str | None, int] = {None: len(edges)}
    return weights | dict.fromkeys(edges, int(edgy)) | {MIXED: len(edges) // 2 * edgy}


@dataclass(frozen=True, eq=False)
class Operand:
    name: str
    value: Any  # an array, unless its type is declared
    # "any" values would do; only some ("restricted"); or just these, as for indices ("fixed").
    freedom: str = "any"
    declared: TypeProto | None = None  # for what must be an input, such as a sequence
    known_shape: bool = False  # never declared with symbolic lengths
    captured: bool = False  # read by the node's subgraph, and not one of its inputs

    @property
    def size(self) -> int:
        tensors = self.value if isinstance(self.value, list) else [self.value]
        return sum(tensor.size for tensor in tensors if tensor is not None)


@dataclass(frozen=True)
class Result:
    name: str
    dtype: DType
    rank: int
    declared: TypeProto | None = None  # for a sequence or an optional
    omittable: bool = True  # false for an optional output that must come with another


class Draft:
    """A generator calls these methods in the order of the operator's inputs and outputs."""

    def __init__(
        self,
        op: str,
        choices: Choices,
        schema: Schema,
        dtype: DType,
        allowed: Callable[[Sequence[DType]], Sequence[DType]],
        handed: Mapping[str, Array],
    ) -> None:
        self.op = op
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
        if isinstance(value, np.ndarray):
            self.attributes[name] = numpy_helper.from_array(value)
        elif value != default or self.choices.flag(f"{name} explicit", 25):
            self.attributes[name] = value

    def number(self, name: str, *others: float, default: float | None = None) -> float:
        """Chooses a float attribute: its default, or one of the others, simplest first."""
        default = self.schema.defaults.get(name, default)
        values = dict.fromkeys((float(np.float32(other)) for other in others), 2)
        first = {} if default is None else {float(np.float32(default)): len(others) + 1}
        value = self.choices.pick(name, first | {v: w for v, w in values.items() if v not in first})
        self.set(name, value, next(iter(first), None))
        return value

    def axis(self, name: str, rank: int, *, negative: bool = True, simplest: int = 0) -> int:
        """One of `rank` axes, at times counted from the back. `simplest` may be negative."""
        if not rank:
            return 0
        axis = (simplest + self.choices.integer(name, 0, rank - 1) * (-1) ** (simplest < 0)) % rank
        flipped = negative and self.choices.flag(f"{name} flipped", 40)
        return int(axis - rank * (negative and flipped != (simplest < 0)))

    def axes(
        self, name: str, of: str, among: Sequence[int], rank: int, *, negative: bool = True
    ) -> list[int]:
        """Some of these axes of the shape called `of`, perhaps none, in any order and sign."""
        choose = self.choices
        percent = choose.mood({45: 6, 20: 2, 100: 1})
        axes = [axis for axis in among if choose.flag(f"{of}[{axis}].in {name}", percent)]
        if negative:
            percent = choose.mood({0: 5, 50: 3, 100: 2})
            axes = [a - rank * choose.flag(f"{of}[{a}].negative in {name}", percent) for a in axes]
        if len(axes) > 1:
            turn = choose.integer(f"{name} rotated", 0, len(axes) - 1, (0, 0, 0, 1, 2, 3))
            axes = (axes[turn:] + axes[:turn])[:: -1 if choose.flag(f"{name} reversed", 25) else 1]
        return axes

    def given(self, name: str, percent: int = 50) -> bool:
        """Whether the optional input that comes next is there. If not, it is skipped."""
        exists = len(self.operands) < len(self.schema.inputs)
        if exists and self.choices.flag(f"{name} given", percent):
            return True
        self.skip()
        return False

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

    def length(
        self, name: str, most: int, usual: Sequence[int] = SMALL, *, empty_percent: int = 3
    ) -> int:
        """A length that no shape so far decides, such as the number of filters."""
        long = self._scale != "small" and self.choices.sometimes(30)
        likely = TILES if long and most >= TILES[0] else usual
        length = self.choices.integer(f"{name}.size", 1, max(most, 1), likely, role=Role.SIZE)
        return 0 if empty_percent and self.choices.flag(f"{name}.empty", empty_percent) else length

    def broadcast(
        self,
        name: str,
        of: str,
        shape: Shape,
        *,
        both_ways: bool = False,
        limit: int = MOST_ELEMENTS,
    ) -> Shape:
        """A shape that broadcasts to the one called `of`, or `both_ways` may stretch that too."""
        choose = self.choices
        style = choose.mood({"same": 35, "one element": 12, "mixed": 53})
        percent = {"same": 0, "one element": 100, "mixed": 40}[style]
        room = limit // math.prod(max(length, 1) for length in shape)
        lengths = []
        for axis, length in enumerate(shape):
            if length != 1:
                length = 1 if choose.flag(f"{of}[{axis}].1 in {name}", percent) else length
            elif both_ways and choose.flag(f"{of}[{axis}].longer in {name}", percent % 100):
                length = self.length(f"{of}[{axis}].{name}", room)
                room //= max(length, 1)
            lengths.append(length)
        lacking = range(len(shape) + 1) if style != "same" and choose.sometimes(50) else (0,)
        if dropped := choose.integer(f"axes that {name} lacks", 0, len(shape), lacking):
            return tuple(lengths[dropped:])
        more = (0, 0, 0, 1, 1, 2) if style == "mixed" else (0,)
        for axis in range(
            both_ways and choose.integer(name + " extra", 0, min(2, 7 - len(shape)), more)
        ):
            lengths.insert(0, self.length(f"{name} extra[{axis}]", room))
            room //= max(lengths[0], 1)
        return tuple(lengths)

    def _long_axes(self, rank: int) -> dict[int, Sequence[int]]:
        if self._scale == "small" or not rank:
            return {}
        last_first = {rank - 1: rank} | dict.fromkeys(range(rank - 1), 2)
        axes = [self.choices.mood(last_first) for _ in range(1 + self.choices.sometimes(20))]
        return dict.fromkeys(axes, TILES if self._scale == "tiled" else HUGE)

    def other_dtype(self, name: str, slot: int, percent: int = 25) -> DType:
        """The type of an input that may, but usually does not, differ from the operator's."""
        others = [d for d in self._allowed(self.schema.inputs[slot].dtypes) if d != self.dtype]
        weights = {self.dtype: (100 - percent) * max(len(others), 1)} | dict.fromkeys(
            others, percent
        )
        return self.choices.pick(f"{name} dtype", weights)

    def any_dtype(self, name: str, dtypes: Iterable[DType]) -> DType:
        """A type that has nothing to do with the operator's, such as the target of a cast."""
        return DTYPES[self.choices.pick(f"{name} dtype", dtype_odds(dtypes))]

    def index_dtype(self, name: str, slot: int) -> DType:
        """int64, or at times int32 where the input takes that too."""
        either = np.dtype(np.int32) in self.schema.input(slot).dtypes
        return np.dtype(np.int32 if either and self.choices.flag(f"int32 {name}", 35) else np.int64)

    def tensor(
        self,
        name: str,
        shape: Shape,
        dtype: DType | None = None,
        *,
        nonnegative: bool = False,
        adjust: Callable[[Array], Array] | None = None,
    ) -> Array:
        """Adds an operand of free values. `adjust` brings them into the operator's domain."""
        dtype = self.dtype if dtype is None else dtype
        if name in self._handed:
            value = self._handed[name]
            if (value.shape, value.dtype) != (shape, dtype) or (nonnegative and (value < 0).any()):
                raise Unfit(name)
            self.fixed(name, value)
            return value
        value = self.values(name, shape, dtype, nonnegative=nonnegative)
        if adjust:
            value = np.asarray(adjust(value)).astype(dtype)
        self.operands.append(Operand(name, value, "restricted" if nonnegative or adjust else "any"))
        return value

    def values(self, name: str, shape: Shape, dtype: DType, *, nonnegative: bool = False) -> Array:
        """Free values by a recipe of named choices, without making them an operand."""
        choose = self.choices
        kind = choose.pick(f"{name} values", self._theme)
        special = choose.pick(f"{name} special", _special_odds(dtype, self._edgy))
        place = choose.pick(f"{name} place", _PLACE_ODDS) if special else PLACES[0]
        start = self._seed % 8 + sum(o.size for o in self.operands if o and o.freedom != "fixed")
        return fill(Recipe(kind, special, place, start, nonnegative), dtype, shape, self.rng())

    def elements(self, name: str, *grids: DType, sweep_percent: int = 8) -> Shape:
        """Adds an elementwise operand of any shape, which at times sweeps the values of a type.

        That is its own if it has 16 bits or fewer, and else one of `grids`, or a 16-bit type.
        """
        choose, options = self.choices, sweep_grids(self.dtype, grids)
        if name in self._handed or not options or not choose.flag(f"{name} sweep", sweep_percent):
            shape = self.shape(name)
            self.tensor(name, shape)
            return shape
        grid = choose.pick(f"{name} grid", dict.fromkeys(options, 1))
        values = sweep(self.dtype, grid)
        size = choose.integer(
            f"{name}[0].size", 1, MOST_ELEMENTS, (min(values.size, _SWEEP_PART),), role=Role.SIZE
        )
        parts = range(0, values.size, _SWEEP_PART)
        first = choose.integer(f"{name} first", 0, values.size - 1, parts, role=Role.OFFSET)
        self.operands.append(
            Operand(name, values.take(np.arange(first, first + size), mode="wrap"))
        )
        return (size,)

    def fixed(self, name: str, value: Any, dtype: Any = None, *, known_shape: bool = False) -> None:
        """Adds an operand whose values the generator has worked out."""
        self.operands.append(
            Operand(name, np.asarray(value, dtype), "fixed", known_shape=known_shape)
        )

    def skip(self) -> None:
        """Leaves out an optional input that others follow."""
        self.operands.append(None)

    def output(
        self, name: str, rank: int, dtype: DType | None = None, *, omittable: bool = True
    ) -> None:
        dtype = self.dtype if dtype is None else dtype
        self.results.append(Result(name, dtype, rank, omittable=omittable))

    def skip_output(self) -> None:
        """Leaves out an optional output that others follow."""
        self.output("", 0)

    def rng(self) -> np.random.Generator:
        """Random numbers for the next operand alone, good until the next call of any kind."""
        return seeded((self._seed << 8) + len(self.operands))
