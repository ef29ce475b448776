"""Operators that add or remove cells at the ends of axes."""

import math

import numpy as np
from onnx import TensorProto, helper

from opdiff.operators import generator
from opdiff.oracles.onnx.moving.arguments import zero_of
from opdiff.oracles.onnx.moving.padding import MODES_SINCE
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft, Operand
from opdiff.strategies.onnx.moving.arguments import set_list, some_axes
from opdiff.strategies.shapes import MOST_ELEMENTS, RANKS, WITH_AXES, room_beside

_LENGTHS = odds({1: 3, 2: 5, 3: 6, 4: 4, 5: 2, 6: 1, 7: 1})
_PADS = odds({0: 28, 1: 32, 2: 20, 3: 9, 4: 3, 5: 2, 7: 1, 8: 1, 9: 1, 17: 1, 33: 1, 130: 1})
_CROPS = odds({1: 12, 2: 4, 3: 2, 5: 1})


@generator("Pad")
def pad(d: Draft) -> None:
    shape = d.shape("data", RANKS | {0: 2}, usual=lambda axis: _LENGTHS, limit=MOST_ELEMENTS // 2)
    d.tensor("data", shape)
    choose, rank = d.choices, len(shape)
    modes = {mode: 2 for mode, since in MODES_SINCE.items() if since <= d.version}
    mode = d.option("mode", modes | {"constant": 3})
    listed = d.version >= 18 and choose.flag("axes given", 45)
    axes = some_axes(d, "data", range(rank), rank) if listed else list(range(rank))
    # The specification is in doubt about some pads, so most cases keep clear of them.
    daring = choose.flag("doubtful pads", 10)
    cropping, room = choose.bias({0: 3, 35: 2}), room_beside(*shape, limit=2 * MOST_ELEMENTS)
    pairs = {}
    for axis in sorted(axis % rank for axis in axes):
        length = max(shape[axis], 1)
        most = length * (room - 1) // 2
        pairs[axis] = _pair(d, f"data[{axis}]", shape[axis], most, mode, cropping, daring)
        room = room * length // (length + sum(max(cells, 0) for cells in pairs[axis]))
    set_list(d, "pads", [pairs[axis % rank][side] for side in (0, 1) for axis in axes])

    lacks_zero = bool(zero_of(d.dtype).astype(bool))
    if d.has("value"):
        d.number("value", 7, -2.5, 0.1, -math.inf)
    elif d.given("constant_value", 95 if lacks_zero else 70 if mode == "constant" else 15):
        d.tensor("constant_value", ())
    if listed and d.index_dtype("axes", 3) == np.int32:
        # Always an input, since ONNX's shape inference cannot read a constant of this type.
        declared = helper.make_tensor_type_proto(TensorProto.INT32, [len(axes)])
        d.operands.append(Operand("axes", np.array(axes, np.int32), "fixed", declared))
    elif listed:
        d.fixed("axes", axes, np.int64)
    d.output("y", rank)


def _pair(
    d: Draft, name: str, length: int, most: int, mode: str, cropping: int, daring: bool
) -> list[int]:
    """The cells added at each end of one axis."""
    choose = d.choices
    untouched = choose.sometimes(25)  # runtimes merge such axes with their neighbours
    crops = range(length, length + 3) if choose.sometimes(50 if daring else 10) else _CROPS
    added, removed = [0, 0], [0, 0]
    for side, end in enumerate(("begin", "end")):
        if choose.flag(f"{name}.{end} cropped", 0 if untouched else cropping):
            removed[side] = choose.integer(f"{name}.{end} crop", 1, 2 * length + 9, crops)
        else:
            added[side] = choose.integer(f"{name}.{end}", 0, most, (0,) if untouched else _PADS)
    allowed = length + (sum(added) if daring else 0)
    removed[0] = min(removed[0], allowed)
    removed[1] = min(removed[1], allowed - removed[0])
    kept = length - sum(removed)
    if not daring and (mode == "reflect" or (mode != "constant" and not kept)):
        added = [min(cells, max(kept - 1, 0)) for cells in added]
    return [more - fewer for more, fewer in zip(added, removed, strict=True)]


@generator("CenterCropPad")
def center_crop_pad(d: Draft) -> None:
    shape = d.shape("data", WITH_AXES, usual=lambda axis: _LENGTHS)
    d.tensor("data", shape)
    choose, rank = d.choices, len(shape)
    axes = list(range(rank))
    if choose.flag("axes given", 55):
        axes = some_axes(d, "data", axes, rank)
        d.set("axes", axes)
    room, lengths = room_beside(*shape, limit=2 * MOST_ELEMENTS), {}
    for axis in sorted(axis % rank for axis in axes):
        old = max(shape[axis], 1)
        if choose.flag(f"data[{axis}].cropped", 45):
            change = -choose.integer(f"data[{axis}].crop", 0, shape[axis], usually=(1, old - 1))
        else:
            change = choose.integer(f"data[{axis}].pad", 0, old * (room - 1), _PADS)
            room = room * old // (old + change)
        lengths[axis] = shape[axis] + change
    d.fixed("shape", [lengths[axis % rank] for axis in axes], d.index_dtype("shape", 1))
    d.output("y", rank)
