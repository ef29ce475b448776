"""The node that a generator is building: its attributes, operands and results."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from onnx import TypeProto, numpy_helper

from opdiff.core.choice import Role
from opdiff.core.dtypes import DTYPES, STRING, DType, dtype_name
from opdiff.core.values import Array
from opdiff.operators.schemas import Schema
from opdiff.strategies.choices import Choices
from opdiff.strategies.shapes import MOST_ELEMENTS, Shape, Shapes, Unfit
from opdiff.strategies.sweeps import sweep, sweep_grids
from opdiff.strategies.values import KINDS, MIXED, PLACES, Recipe, fill, seeded, specials

T = TypeVar("T")
_SWEEP_PART = 8192
_BLENDING = ("Col2Im", "GridSample", "Resize", "Upsample")
# A running maximum or sum starts from the first element, and may never get over it.
_PLACE_ODDS = dict.fromkeys(PLACES, 1) | {"first": 2}
_MIXED_PLACE_ODDS = _PLACE_ODDS | {"first": 1, "all": 3, "scattered": 3}

# Odds of each of KINDS but the last, which is for layers. A node's operands lean the same way, so
# that small integers stay exact.
_THEMES = {
    (90, 0, 4, 4, 1, 1, 0, 0, 0, 0, 0, 0): 9,
    (30, 70, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0): 5,  # weights as they are before training
    (4, 0, 0, 0, 0, 0, 76, 0, 0, 0, 20, 0): 20,
    (2, 0, 0, 2, 0, 0, 4, 87, 0, 0, 0, 5): 32,
    (0, 0, 0, 0, 10, 5, 0, 25, 20, 40, 0, 0): 15,
    (10, 2, 11, 11, 11, 11, 11, 11, 11, 11, 0, 0): 19,
}
_KIND_ODDS = {theme: dict(zip(KINDS, (*theme, 0), strict=True)) for theme in _THEMES}


# Simplest first, with their odds. Every other type has odds of 1.
_COMMON_DTYPES = {"float32": 6, "float64": 2, "float16": 2, "int32": 2, "int64": 2}


def dtype_odds(dtypes: Iterable[DType]) -> dict[str, int]:
    names = set(map(dtype_name, dtypes))
    common = {name: weight for name, weight in _COMMON_DTYPES.items() if name in names}
    return common | dict.fromkeys(sorted(names - set(common)), 1)


@cache
def _special_odds(dtype: DType, edgy: bool, moves: bool) -> dict[str | None, int]:
    edges = list(specials(dtype))
    weights: dict[str | None, int] = {None: len(edges)}
    mixed = 2 * len(edges) if moves else len(edges) // 2
    odds = {edge: edgy * (2 if edge.endswith("infinity") else 1) for edge in edges}
    return weights | odds | {MIXED: mixed * edgy}


@dataclass(eq=False, slots=True)
class Operand:
    name: str
    value: Any  # an array, unless its type is declared
    # "any" values would do; only some ("restricted"); or just these, as for indices ("fixed").
    freedom: str = "any"
    declared: TypeProto | None = None  # for what must be an input, such as a sequence
    known_shape: bool = False  # never declared with symbolic lengths
    is_weight: bool | None = None  # whether a real model has it as a constant, if that is known
    captured: bool = False  # read by the node's subgraph, and not one of its inputs

    @property
    def size(self) -> int:
        if isinstance(self.value, np.ndarray):
            return self.value.size
        if isinstance(self.value, dict):
            return len(self.value)
        tensors = self.value if isinstance(self.value, list) else [self.value]
        return sum(tensor.size for tensor in tensors if tensor is not None)


class Result(NamedTuple):
    name: str
    dtype: DType
    rank: int
    declared: TypeProto | None = None  # for a sequence or an optional
    omittable: bool = True  # false for an optional output that must come with another


class Draft(Shapes):
    """A generator calls these methods in the order of the operator's inputs and outputs."""

    def __init__(
        self,
        op: str,
        choices: Choices,
        schema: Schema,
        dtype: DType,
        allowed: Callable[[Sequence[DType]], Sequence[DType]],
        handed: Mapping[str, Array],
        small: bool,
    ) -> None:
        self.op = op
        self.schema = schema
        self.version = schema.version
        self.attributes: dict[str, Any] = {}
        self.operands: list[Operand | None] = []
        self.results: list[Result] = []
        self.fixed_output_count = False  # omitted outputs must keep their slots
        self.mistake = ""  # once one has been made in it
        self._allowed = allowed
        self._seed = choices.integer("seed", 0, 2**24, role=Role.SEED)
        self._theme = _KIND_ODDS[choices.bias(_THEMES)]
        # What takes strings mostly moves its data, so one edge value does not swamp the others.
        self._moves = not small and STRING in schema.data.dtype_set and op not in _BLENDING
        self._edgy = choices.sometimes(45 if self._moves else 22)
        super().__init__(choices, dtype, handed, small)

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
        asked = self.choices.constraints.allowed.get(name, ()) if self.choices.constraints else ()
        others += tuple(value for value in asked if isinstance(value, int | float))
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
        percent = choose.bias({45: 6, 20: 2, 100: 1})
        axes = [axis for axis in among if choose.flag(f"{of}[{axis}].in {name}", percent)]
        if negative:
            percent = choose.bias({0: 5, 50: 3, 100: 2})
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
        special = choose.pick(f"{name} special", _special_odds(dtype, self._edgy, self._moves))
        places = _MIXED_PLACE_ODDS if special == MIXED else _PLACE_ODDS
        place = choose.pick(f"{name} place", places) if special else PLACES[0]
        start = self._seed % 8 + sum(o.size for o in self.operands if o and o.freedom != "fixed")
        return fill(Recipe(kind, special, place, start, nonnegative), dtype, shape, self.rng)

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

    def mark_weights(self, count: int = 1) -> None:
        """The last operands are a model's weights: mostly constants, and of a known shape."""
        for operand in filter(None, self.operands[-count:]):
            operand.is_weight = operand.known_shape = True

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
