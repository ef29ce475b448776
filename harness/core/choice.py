"""One of the named choices that a generator builds a case from."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple


class Role(Enum):
    OPTION = auto()
    NUMBER = auto()
    SIZE = auto()  # the length of an axis
    AXES = auto()  # how many axes there are; choices named `name[i].…` belong to axis i
    OFFSET = auto()  # where a sweep starts; it moves up as the sweep is cut down
    SEED = auto()


class Choice(NamedTuple):
    value: Any
    options: Sequence[Any]
    role: Role

    @property
    def distance(self) -> int:
        """How far the value is from the simplest."""
        return self.options.index(self.value)
