"""Cutting tensors apart and joining them."""

import numpy as np

from opdiff.core.choice import Role
from opdiff.core.dtypes import DType, integer_range
from opdiff.operators import generator
from opdiff.oracles.onnx.moving.arguments import replaced
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.moving.arguments import EXTREMES, set_list, some_axes
from opdiff.strategies.shapes import MOST_ELEMENTS, RANKS, WITH_AXES

# Steps and cuts need more room than most operators do.
_LENGTHS = odds({1: 3, 2: 4, 3: 5, 4: 4, 5: 3, 6: 2, 7: 1, 9: 1})
_STEPS = {
    1: 40,
    -1: 24,
    2: 14,
    -2: 10,
    3: 5,
    -3: 4,
    8: 1,
    -8: 1,
    **dict.fromkeys(EXTREMES.values(), 1),
}
_PARTS = odds({1: 8, 2: 40, 3: 25, 4: 10, 5: 4, 6: 2, 8: 1, 9: 2, 17: 1, 33: 1})


@generator("Slice")
def slice_(d: Draft) -> None:
    shape = d.shape("data", RANKS | {0: 1}, usual=lambda axis: _LENGTHS)
    d.tensor("data", shape)
    choose, rank = d.choices, len(shape)
    dtype = np.dtype(np.int64) if d.has("starts") else d.index_dtype("starts", 1)
    listed = choose.flag("axes given", 65)
    stepped = d.version >= 10 and choose.flag("steps given", 70)
    if listed:
        axes = some_axes(d, "data", range(rank), rank, negative=d.version >= 11)
    else:
        axes = list(
            range(rank - choose.integer("axes left out", 0, max(rank - 1, 0), (0, 0, 1, 2)))
        )
    cuts = [_cut(d, f"data[{axis % rank}]", shape[axis], stepped, dtype) for axis in axes]
    starts, ends, steps = ([cut[part] for cut in cuts] for part in range(3))
    set_list(d, "starts", starts, dtype)
    set_list(d, "ends", ends, dtype)
    set_list(d, "axes", axes if listed else None, dtype)
    set_list(d, "steps", steps if stepped else None, dtype)
    d.output("y", rank)


def _cut(d: Draft, name: str, length: int, stepped: bool, dtype: DType) -> list[int]:
    """The start, end and step on one axis. The simplest takes it all."""
    choose = d.choices
    step = choose.pick(f"{name}.step", _STEPS) if stepped else 1
    most = length if choose.sometimes(8) else length // 2
    skipped = choose.integer(f"{name}.skipped", 0, length, usually=(0, most))
    dropped = choose.integer(
        f"{name}.dropped", 0, length, usually=(0, max(most - skipped, 0) + most // 2)
    )
    if step > 0:
        start = _written(d, f"{name}.start", skipped, length, "lowest")
        end = _written(d, f"{name}.end", length - dropped, length, "highest")
    else:
        start = _written(d, f"{name}.start", length - 1 - skipped, length, "highest")
        end = _written(d, f"{name}.end", dropped - 1, length, "lowest")
    low, high = integer_range(dtype)
    return [min(max(value, low), high) for value in (start, end, step)]


def _written(d: Draft, name: str, place: int, length: int, outward: str) -> int:
    """A place from -1 to `length`, or one off the axis: most often toward the `outward` end."""
    forms = {
        "plain": place if place >= 0 else -length - 1,
        "negative": place - length if place < length else place,
        "past": length + 2,
        "before": -length - 2,
        **EXTREMES,
    }
    near = "past" if outward == "highest" else "before"
    likely = {"plain": 45, "negative": 30, near: 8, outward: 14, f"int32 {outward}": 3}
    weights = dict.fromkeys(forms, 1) | {"highest": 3, "lowest": 3} | likely
    return forms[d.choices.pick(f"{name} form", weights)]


@generator("Concat")
def concat(d: Draft) -> None:
    shape = d.shape("x0", WITH_AXES, limit=MOST_ELEMENTS // 2, empty_percent=12)
    d.tensor("x0", shape)
    choose = d.choices
    axis = d.axis("axis", len(shape), negative=d.version >= 11)
    d.set("axis", axis)
    axis %= len(shape)
    room = d.room_beside(*replaced(shape, axis), limit=2 * MOST_ELEMENTS) - shape[axis]
    count = choose.integer("parts", 1, 40, _PARTS, role=Role.AXES)
    differing = choose.bias({0: 1, 75: 3})
    for part in range(1, count):
        length = shape[axis]
        if choose.flag(f"parts[{part}].own length", differing):
            length = d.length(f"parts[{part}]", room // 2, empty_percent=15)
        length = min(length, room)
        room -= length
        d.tensor(f"x{part}", replaced(shape, axis, length))
    d.output("y", len(shape))


@generator("Split")
def split(d: Draft) -> None:
    shape = d.shape("data", WITH_AXES, usual=lambda axis: _LENGTHS, empty_percent=12)
    d.tensor("data", shape)
    choose = d.choices
    axis = d.axis("axis", len(shape), negative=d.version >= 11)
    d.set("axis", axis)
    total = shape[axis]
    count = choose.integer("parts", 1, 40, _PARTS, role=Role.AXES)
    if choose.flag("split given", 50):
        lengths = []
        for part in range(count - 1):
            fair = -(-total // (count - part))
            usually = (fair, fair) if choose.sometimes(40) else (0, min(2 * fair, total))
            lengths.append(choose.integer(f"parts[{part}].length", 0, total, usually=usually))
            total -= lengths[-1]
        set_list(d, "split", [*lengths, total])
    elif d.has("num_outputs"):
        # Equal parts may leave less than nothing for the last, which has no specified result.
        if not choose.flag("any number of parts", 8):
            count = max(n for n in range(1, count + 1) if -(-total // n) * (n - 1) <= total)
        d.set("num_outputs", count)
    else:
        count = max(n for n in range(1, count + 1) if total % n == 0)
    for part in range(count):
        d.output(f"y{part}", len(shape))
