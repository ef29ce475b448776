"""Axes and lists of integers, as the operators that move data take them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import RANKS

MATRICES = {rank: weight for rank, weight in RANKS.items() if rank > 1}
# Values that overflow when added to, negated, or narrowed to 32 bits.
EXTREMES = {
    "highest": 2**63 - 1,
    "lowest": -(2**63),
    "int32 highest": 2**31 - 1,
    "int32 lowest": -(2**31),
    "2^32": 2**32,
}


def set_list(d: Draft, name: str, values: Sequence[int] | None, dtype: Any = np.int64) -> None:
    """Writes a list as the attribute or the next input that this version takes. None omits it."""
    if values is None:
        d.skip()
    elif d.has(name):
        d.set(name, list(values))
    else:
        d.fixed(name, values, dtype)


def some_axes(
    d: Draft, of: str, among: Sequence[int], rank: int, *, negative: bool = True
) -> list[int]:
    """Like `Draft.axes`, but seldom none."""
    if not among or d.choices.flag("no axes", 3):
        return []
    if axes := d.axes("axes", of, among, rank, negative=negative):
        return axes
    axis = among[d.choices.integer("only axis", 0, len(among) - 1)]
    return [axis - rank * (negative and d.choices.flag("only axis flipped", 40))]
