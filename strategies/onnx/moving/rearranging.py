"""Operators that put the same elements in another order."""

import numpy as np

from opdiff.operators import generator
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.moving.arguments import MATRICES
from opdiff.strategies.shapes import MOST_ELEMENTS, SMALL

# Tuned kernels transpose square tiles, so two axes must be long at once.
_TILED = odds({1: 2, 2: 2, 3: 2, 4: 2, 5: 2, 7: 1, 8: 3, 9: 3, 15: 1, 16: 2, 17: 3, 33: 2, 65: 1})
_SELDOM_ONE = odds({1: 3, 2: 7, 3: 6, 4: 2, 5: 1})
_BLOCKS = odds({1: 2, 2: 10, 3: 6, 4: 3, 5: 1, 8: 1})


@generator("Transpose")
def transpose(d: Draft) -> None:
    lengths = _TILED if d.choices.sometimes(30) else _SELDOM_ONE
    shape = d.shape("data", {0: 3, 1: 4} | MATRICES, usual=lambda axis: lengths)
    d.tensor("data", shape)
    if d.choices.flag("perm given", 85):
        perm: list[int] = []
        for axis in range(len(shape)):
            usually = (0, 0) if axis > 1 and d.choices.sometimes(25) else None
            perm.insert(
                axis - d.choices.integer(f"data[{axis}].passes", 0, axis, usually=usually), axis
            )
        d.set("perm", perm)
    d.output("y", len(shape))


@generator("DepthToSpace", "SpaceToDepth")
def blocks(d: Draft) -> None:
    size = d.choices.integer("blocksize", 1, 8, _BLOCKS)
    d.set("blocksize", size)
    d.option("mode", {"DCR": 1, "CRD": 1})
    # Counted in blocks.
    n, c, h, w = d.shape("blocks", {4: 1}, simplest_rank=4, limit=MOST_ELEMENTS // size**2)
    to_space = d.op == "DepthToSpace"
    d.tensor("input", (n, c * size**2, h, w) if to_space else (n, c, h * size, w * size))
    d.output("y", 4)


@generator("ReverseSequence")
def reverse_sequence(d: Draft) -> None:
    shape = d.shape(
        "input", MATRICES, simplest_rank=2, usual=lambda axis: _SELDOM_ONE if axis < 2 else SMALL
    )
    d.tensor("input", shape)
    time_axis = d.option("time_axis", {0: 1, 1: 1})
    d.set("batch_axis", 1 - time_axis)
    batch, longest = shape[1 - time_axis], shape[time_axis]
    shortest = 0 if d.choices.flag("empty sequences", 25) else min(longest, 1)
    spread = longest - shortest + 1
    left_alone = np.full(batch, d.choices.integer("steps left alone", 0, spread - 1))
    match d.choices.pick("lengths", {"equal": 2, "falling": 1, "random": 5}):
        case "falling":
            left_alone = (left_alone + np.arange(batch)) % spread
        case "random":
            left_alone = d.rng().integers(spread, size=batch)
    d.fixed("sequence_lens", longest - left_alone, np.int64)
    d.output("y", len(shape))
