"""Where the kernel of a convolution, or of an operator like one, goes on each spatial axis."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opdiff.oracles.onnx.windows.layout import SAME, Axis
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import Shape

AUTO_PADS = {"NOTSET": 64, "SAME_UPPER": 14, "SAME_LOWER": 14, "VALID": 8}
_BATCHES = odds({1: 6, 2: 3, 3: 1})
_FEW = odds({1: 10, 2: 9, 3: 6, 4: 5, 5: 1, 6: 3, 9: 1})
# Whole blocks of 4, 8 or 16 channels bring in the blocked layouts, and the rest their remainders.
_BLOCKS = odds({3: 2, 4: 2, 8: 8, 12: 2, 16: 12, 17: 1, 20: 1, 24: 2, 32: 5, 40: 1, 48: 1, 64: 2})
_LENGTHS = odds({1: 6, 2: 8, 3: 10, 4: 10, 5: 9, 6: 6, 7: 5, 8: 3, 9: 2, 10: 1, 11: 1, 14: 1})
_LAYER_LENGTHS = odds({1: 1, 2: 1, 3: 3, 4: 3, 5: 3, 6: 2, 7: 3, 8: 3, 9: 2, 14: 1, 16: 1})
_KERNELS = odds({1: 20, 2: 32, 3: 30, 4: 7, 5: 6, 6: 1, 7: 2, 9: 1, 17: 1})
_STEPS = odds({1: 32, 2: 42, 3: 18, 4: 5, 5: 2, 8: 1})
_PADS = odds({0: 36, 1: 38, 2: 16, 3: 6, 4: 3, 8: 1})


@dataclass(frozen=True)
class Leaning:
    """The numbers that a case tends to draw from. No `kernels` means the whole axis."""

    channels: Sequence[int]
    kernels: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[int]
    pads_past_kernel: bool = True
    layer: bool = False


def lean(d: Draft) -> Leaning:
    bias, sometimes = d.choices.bias, d.choices.sometimes
    if sometimes(35):
        # A layer of a real network, for which tuned runtimes have kernels of their own.
        kernel, dilation = bias({1: 5, 3: 9, 5: 3, 7: 1, 2: 1}), bias({1: 7, 2: 1})
        pads = bias({(kernel // 2 * dilation,): 5, (0,): 2, (0, 1): 2})
        channels = _BLOCKS if sometimes(80) else _FEW
        return Leaning(channels, (kernel,), (bias({1: 3, 2: 2}),), (dilation,), pads, layer=True)
    return Leaning(
        channels=_BLOCKS if sometimes(25) else _FEW,
        kernels=bias({_KERNELS: 80, (1,): 10, (): 10}),
        strides=_STEPS if sometimes(55) else (1,),
        dilations=_STEPS if sometimes(40) else (1,),
        pads=_PADS if sometimes(60) else (0,),
    )


def image(
    d: Draft,
    leaning: Leaning,
    ranks: dict[int, int],
    limit: int,
    may_be_empty: Callable[[int], bool] = lambda axis: True,
    name: str = "x",
    simplest_rank: int = 3,
) -> Shape:
    """A shape with a batch, channels and spatial axes."""
    lengths = _LAYER_LENGTHS if leaning.layer else _LENGTHS
    return d.shape(
        name,
        {rank: n * (3 if leaning.layer and rank == 4 else 1) for rank, n in ranks.items()},
        simplest_rank=simplest_rank,
        usual=lambda axis: (_BATCHES, leaning.channels)[axis] if axis < 2 else lengths,
        limit=limit,
        empty_percent=4,
        may_be_empty=may_be_empty,
    )


def sliding(
    d: Draft,
    shape: Shape,
    leaning: Leaning,
    auto_pad: str,
    work: int,
    *,
    of: str = "x",
    overlong: bool = True,
) -> list[Axis]:
    """Windows over a shape, whose padded size times the kernel's cells is about `work` at most."""
    choose, room, axes = d.choices, d.room_beside(*shape, limit=work), []
    for i, size in enumerate(shape[2:], start=2):
        name, before, after = f"{of}[{i}]", 0, 0
        if auto_pad == "NOTSET":
            most = min(8, (room - 1) * max(size, 1) // 2)
            before = choose.integer(f"{name}.before", 0, most, leaning.pads)
            after = choose.integer(f"{name}.after", 0, most, leaning.pads)
        longest = before + size + after
        room = max(room * max(size, 1) // max(longest, 1), 1)
        stride = choose.integer(f"{name}.stride", 1, 16, leaning.strides)
        if auto_pad in SAME:
            longest += 6
        elif overlong and choose.flag(f"{name}.overlong", 1):
            longest += stride  # one more and the formula's length is negative
        longest = max(longest, 1)
        kernel = choose.integer(f"{name}.kernel", 1, min(longest, room), leaning.kernels or (size,))
        room //= kernel
        widest = (longest - 1) // (kernel - 1) if kernel > 1 else 3
        dilation = choose.integer(f"{name}.dilation", 1, widest, leaning.dilations)
        slack = before + size + after - (kernel - 1) * dilation - 1
        count = -(-size // stride) if auto_pad in SAME else slack // stride + 1
        axes.append(Axis(size, kernel, stride, dilation, before, after, count))
    return axes


def spreading(d: Draft, shape: Shape, leaning: Leaning, work: int, *, pads: bool) -> list[Axis]:
    """Windows over an output, one for each element of "x". `pads` cut into it, but leave a cell."""
    choose, room, axes = d.choices, d.room_beside(*shape, limit=work), []
    for i, count in enumerate(shape[2:], start=2):
        name, dilation, before, after = f"x[{i}]", 1, 0, 0
        stride = choose.integer(f"{name}.stride", 1, min(16, room), leaning.strides)
        # The output grows with the kernel, and so does the work for each of its elements.
        most = min(32, math.isqrt(room // stride))
        kernel = choose.integer(f"{name}.kernel", 1, most, leaning.kernels or (stride,))
        if d.has("dilations"):
            dilation = choose.integer(f"{name}.dilation", 1, most // kernel, leaning.dilations)
        size = stride * (count - 1) + (kernel - 1) * dilation + 1
        room = max(room * count // (max(size, stride * count) * kernel), 1)
        if pads:
            likely = [n for n in leaning.pads if n < kernel or leaning.pads_past_kernel]
            before = choose.integer(f"{name}.before", 0, min(8, size - 1), likely)
            after = choose.integer(f"{name}.after", 0, min(8, size - 1 - before), likely)
        axes.append(Axis(size - before - after, kernel, stride, dilation, before, after, count))
    return axes


def set_windows(d: Draft, axes: list[Axis], *, pads: bool = True) -> None:
    ones = [1] * len(axes)
    d.set("strides", [axis.stride for axis in axes], default=ones)
    if d.has("dilations"):
        d.set("dilations", [axis.dilation for axis in axes], default=ones)
    if pads:
        sides = [axis.before for axis in axes] + [axis.after for axis in axes]
        d.set("pads", sides, default=[0] * len(sides))
