"""What operators' own traits are written with."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from opdiff.core.trait import ALL_AXES, Trait
from opdiff.operators.patterns import Fact

# Each fact, and whether it is so.
Facts: TypeAlias = dict[Fact, Any]


def holding(facts: Mapping[Fact, object]) -> Iterator[Fact]:
    return (fact for fact, holds in facts.items() if holds)


def count_traits(name: str, count: int) -> list[Trait]:
    """How many of something there are."""
    return steps_above_one(name, count) or [Trait(name, "=", int(count))]


def steps_above_one(name: str, count: int) -> list[Trait]:
    """The steps are those at which tuned kernels change."""
    steps = [Trait(name, ">=", n) for n in (8, 16, 32, 64, 128, 256, 1024, 4096) if count >= n]
    return [Trait(name, "counts", int(count)), Trait(name, ">", 1), *steps] if count > 1 else []


def rank_traits(name: str, rank: int) -> list[Trait]:
    return [
        Trait(name, "=", rank),
        *(Trait(name, ">=" if rank >= n else "<", n) for n in range(1, 8)),
    ]


def broadcast_traits(**shapes: tuple[int, ...]) -> Iterator[Trait]:
    """How each named shape is stretched to fit the others."""
    full = np.broadcast_shapes(*shapes.values())
    for name, shape in shapes.items():
        if len(shape) < len(full):
            yield Trait(name, "lacks axes")
            is_an_operand = name.isidentifier()  # and not just its batch
            yield from [Trait(name, "lacks axes", ALL_AXES)] * (is_an_operand and not shape)
        if (1,) * (len(full) - len(shape)) + shape != full:
            yield Trait(name, "broadcast")
            if math.prod(shape) == 1:
                yield Trait(name, "broadcast", "from one element")
