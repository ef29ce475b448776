"""Operators that repeat a tensor."""

import numpy as np

from opdiff.core.choice import Role
from opdiff.operators import generator
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import MOST_ELEMENTS, room_beside

_MANY_ONES = odds({1: 9, 2: 4, 3: 3, 4: 1, 5: 1})
_REPEATS = odds({1: 3, 2: 8, 3: 5, 4: 2, 5: 2, 7: 1})


@generator("Expand")
def expand(d: Draft) -> None:
    shape = d.shape("input", usual=lambda axis: _MANY_ONES)
    d.tensor("input", shape)
    choose, room = d.choices, room_beside(*shape, limit=2 * MOST_ELEMENTS)
    dims = []
    for axis, length in enumerate(shape):
        if length != 1:
            length = 1 if choose.flag(f"input[{axis}].1 in shape", 30) else length
        elif choose.flag(f"input[{axis}].stretched", 70):
            length = d.length(f"input[{axis}].repeats", room, _REPEATS, empty_percent=6)
            room //= max(length, 1)
        dims.append(length)
    if lacking := choose.integer("axes that shape lacks", 0, len(shape), (0,) * 12 + (1, 1, 2, 3)):
        dims = dims[lacking:]
    else:
        added = choose.integer("new", 0, 3, (0, 0, 0, 0, 1, 1, 2, 3), role=Role.AXES)
        for axis in range(added):
            dims.insert(0, d.length(f"new[{axis}]", room, _REPEATS, empty_percent=5))
            room //= max(dims[0], 1)
    d.fixed("shape", dims, np.int64)
    d.output("y", max(len(shape), len(dims)))


@generator("Tile")
def tile(d: Draft) -> None:
    shape = d.shape("input")
    d.tensor("input", shape)
    room = room_beside(*shape, limit=2 * MOST_ELEMENTS)
    # Runtimes copy whole blocks when only the leading axes are repeated.
    often = d.choices.bias({35: 1, 80: 1})
    repeats = []
    for axis in range(len(shape)):
        usual = _REPEATS if d.choices.sometimes(often) else (1,)
        repeats.append(d.length(f"input[{axis}].repeats", room, usual))
        room //= max(repeats[-1], 1)
    d.fixed("repeats", repeats, np.int64)
    d.output("y", len(shape))
