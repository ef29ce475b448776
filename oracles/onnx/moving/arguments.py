"""Axes and lists of integers, as the operators that move data read them."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from opdiff.core.dtypes import STRING, DType
from opdiff.core.values import Array
from opdiff.operators import presume, require
from opdiff.traits import Fact, Trait, steps_above_one

# An attribute in older versions, and an input in newer ones.
Integers: TypeAlias = Array | Sequence[int]

AROUND_AXIS = ("outer size", "axis length", "inner size")


def integers(name: str, values: Integers) -> list[int]:
    """As Python's integers, which never wrap."""
    require(np.ndim(values) == 1, f"{name} must have rank 1")
    return [int(value) for value in values]


def one_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"rank {rank} has no axis {axis}")
    return axis % rank


def distinct_axes(axes: Integers | None, rank: int) -> list[int]:
    """Counted from the front, in the order given. None stands for all."""
    if axes is None:
        return list(range(rank))
    found = [one_axis(axis, rank) for axis in integers("axes", axes)]
    presume(len(set(found)) == len(found), "an axis is repeated")
    return found


def replaced(shape: Sequence[int], axis: int, *lengths: int) -> tuple[int, ...]:
    """The shape with these lengths in place of one axis."""
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def zero_of(dtype: DType) -> Array:
    return np.array("", object) if dtype == STRING else np.zeros((), dtype)


def axis_traits(shape: Sequence[int], axis: int) -> Iterator[Fact]:
    """Kernels see a tensor as outer size x axis length x inner size."""
    axis %= len(shape)
    yield from steps_above_one("outer size", math.prod(shape[:axis]))
    yield from (
        steps_above_one("axis length", shape[axis])
        if shape[axis]
        else [Trait("axis length", "=", 0)]
    )
    yield from steps_above_one("inner size", math.prod(shape[axis + 1 :]))


def order_traits(axes: Sequence[int]) -> list[Fact]:
    return ["axes out of order"] if list(axes) != sorted(axes) else []
