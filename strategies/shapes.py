"""How every generator draws ranks, lengths and shapes."""

import math
from collections.abc import Callable, Mapping, Sequence

from opdiff.core.choice import Role
from opdiff.core.dtypes import STRING, DType
from opdiff.core.values import Array
from opdiff.strategies.choices import Choices, odds

Shape = tuple[int, ...]

MOST_ELEMENTS, MOST_IN_A_LAYER = 1 << 16, 1 << 24
LAYER = "layer"  # the choice that raises every limit on a case's size
SMALL = odds({1: 30, 2: 32, 3: 22, 4: 10, 5: 4, 6: 1, 7: 1})
# Tuned kernels change at these lengths, and go wrong in what is left over.
TILES = odds(
    {n + step: weight for n, weight in ((8, 6), (16, 6), (32, 4), (64, 2)) for step in range(-1, 4)}
    | {n + step: 2 for n in (12, 24, 40, 128, 256) for step in (-1, 0, 1)}
)
# Long enough to be split across threads.
HUGE = odds({511: 1, 1024: 1, 1031: 1, 4096: 1, 4099: 1, 16_385: 1, 40_001: 1})
# Coordinates so far outside an image that they pass int16, int32 and int64.
FAR = (4e4, 3e9, 2e19)
RANKS = {0: 5, 1: 22, 2: 27, 3: 22, 4: 13, 5: 6, 6: 3, 7: 2}
# With axes of "equal" length, a kernel that mixes them up still gives the right shape.
_SCALES = {"small": 59, "equal": 7, "tiled": 32, "huge": 2}
WITH_AXES = {rank: weight for rank, weight in RANKS.items() if rank}


class Unfit(Exception):
    """The operator cannot take the operand that its generator was handed."""


def room_beside(*lengths: int, limit: int = MOST_ELEMENTS) -> int:
    """How long another axis may be. An empty one makes no room, as a sister tensor may lack it."""
    return max(limit // math.prod(filter(None, lengths)), 1)


class Shapes:
    """The shapes of one node, which are all small, or else have a long axis or two."""

    def __init__(
        self, choices: Choices, dtype: DType, handed: Mapping[str, Array], small: bool
    ) -> None:
        self.choices = choices
        self.dtype = dtype
        self._handed = handed
        self.room = MOST_IN_A_LAYER // MOST_ELEMENTS if choices.asked(LAYER) else 1
        self._scale = "small" if small else choices.bias(_SCALES)
        self._equal: tuple[int, ...] = ()
        if self._scale == "equal":
            self._scale, self._equal = "small", (choices.bias({2: 4, 3: 4, 4: 2, 8: 1}),)

    def room_beside(self, *lengths: int, limit: int = MOST_ELEMENTS) -> int:
        """For a length that a layer may have far more of."""
        return room_beside(*lengths, limit=limit * self.room)

    def shape(
        self,
        name: str,
        ranks: Mapping[int, int] = RANKS,
        *,
        simplest_rank: int = 1,
        usual: Callable[[int], Sequence[int]] = lambda axis: SMALL,
        limit: int = MOST_ELEMENTS,
        most: int | None = None,
        empty_percent: int = 8,
        may_be_empty: Callable[[int], bool] = lambda axis: True,
    ) -> Shape:
        """A shape of at most `limit` elements, or that of the operand handed over as `name`.

        A layer may pass that. `most` is for a limit that even a layer must keep to.
        """
        if name in self._handed:
            shape = self._handed[name].shape
            if len(shape) not in ranks or any(
                n == 0 and not may_be_empty(i) for i, n in enumerate(shape)
            ):
                raise Unfit(name)
            return shape
        choose = self.choices
        rank = self.rank(name, ranks, simplest_rank)
        limit = limit * self.room if most is None else most
        limit = min(limit, 4096) if self.dtype == STRING else limit
        long_axes = self._long_axes(rank)
        empty = choose.sometimes(empty_percent)
        lengths = [1] * rank
        for axis in range(rank):
            likely = long_axes.get(axis) or self._equal or usual(axis)
            # Leave room for the long axes still to come.
            room = limit // 16 if long_axes and max(long_axes) > axis else limit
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
        likely = TILES if long and most >= TILES[0] else self._equal or usual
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
        style = choose.bias({"same": 35, "one element": 12, "mixed": 53})
        percent = {"same": 0, "one element": 100, "mixed": 40}[style]
        room = limit * self.room // math.prod(max(length, 1) for length in shape)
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
        axes = [self.choices.bias(last_first) for _ in range(1 + self.choices.sometimes(20))]
        return dict.fromkeys(axes, TILES if self._scale == "tiled" else HUGE)
