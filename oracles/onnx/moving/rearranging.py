"""Operators that put the same elements in another order."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.traits import Fact, Trait, compared, more, several, steps_above_one


@oracle("Transpose", newest=25)
def transpose(ctx: Context, data: Array, *, perm: Sequence[int] | None = None) -> Array:
    require(perm is None or sorted(perm) == list(range(data.ndim)), "perm must hold each axis once")
    return data.transpose(perm)


@traits(
    "Transpose",
    enabling="elements move",
    replaces=more("perm"),
    implies=[
        ("elements move", ["several long axes", *several("size"), Trait("rank", ">=", 2)]),
        (more("short side"), "elements move"),
    ],
)
def transpose_traits(
    step: Step, data: Array, *, perm: Sequence[int] | None = None
) -> Iterator[Fact]:
    perm = range(data.ndim)[::-1] if perm is None else perm
    long = [axis for axis in perm if data.shape[axis] > 1]
    if data.size and long != sorted(long):
        yield "elements move"
        if long[-1] == max(long):
            yield "whole rows move"
        yield from steps_above_one("short side", sorted(data.shape)[-2])[1:]
    if any(perm[source] != axis for axis, source in enumerate(perm)):
        yield "perm is not its own inverse"


def _check_blocks(data: Array, blocksize: int, mode: str) -> None:
    require(data.ndim == 4, "the input must have rank 4")
    require(blocksize > 0, "blocksize must be positive")
    require(mode in ("DCR", "CRD"), f"no mode {mode!r}")


@oracle("DepthToSpace", newest=28)
def depth_to_space(ctx: Context, data: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    _check_blocks(data, blocksize, mode)
    (n, channels, h, w), b = data.shape, blocksize
    c, left = divmod(channels, b * b)
    require(not left, "the channels are no multiple of blocksize squared")
    if mode == "DCR":
        blocks = data.reshape(n, b, b, c, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = data.reshape(n, c, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(n, c, h * b, w * b)


@oracle("SpaceToDepth", newest=28)
def space_to_depth(ctx: Context, data: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    _check_blocks(data, blocksize, mode)
    (n, c, height, width), b = data.shape, blocksize
    require(height % b == width % b == 0, "the height or width is no multiple of blocksize")
    h, w = height // b, width // b
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return data.reshape(n, c, h, b, w, b).transpose(order).reshape(n, c * b * b, h, w)


_BLOCKS = ("blocksize", "block rows", "block columns")


@traits(
    "DepthToSpace",
    "SpaceToDepth",
    enabling=several(*_BLOCKS),
    replaces="several long axes",
    implies=[(more(*_BLOCKS), several("size"))],
)
def block_traits(step: Step, data: Array, *, blocksize: int, **attributes: Any) -> Iterator[Fact]:
    to_space = step.op == "DepthToSpace"
    block = (1, blocksize**2, 1, 1) if to_space else (1, 1, blocksize, blocksize)
    names = ("batch", "channels", "block rows", "block columns")
    for name, length, unit in zip(names, data.shape, block, strict=True):
        yield from steps_above_one(name, length // unit)
    if blocksize > 2:
        yield Trait("blocksize", ">", 2)


@oracle("ReverseSequence", newest=28)
def reverse_sequence(
    ctx: Context, data: Array, lengths: Array, *, batch_axis: int, time_axis: int
) -> Array:
    require(data.ndim >= 2, "the input must have rank 2 or more")
    require({batch_axis, time_axis} == {0, 1}, "batch_axis and time_axis must be 0 and 1")
    batch, times = data.shape[batch_axis], np.arange(data.shape[time_axis])[:, None]
    require(lengths.shape == (batch,), "sequence_lens needs one entry for each sequence")
    require(((lengths >= 0) & (lengths <= len(times))).all(), "a length is out of range")
    sources = np.where(times < lengths, lengths - 1 - times, times)
    return data.swapaxes(0, time_axis)[sources, np.arange(batch)].swapaxes(0, time_axis)


@traits(
    "ReverseSequence",
    enabling=several("sequence length", "inner size"),
    replaces=compared("batch_axis"),
    implies=[
        (more("sequence length", "inner size"), several("size")),
        ("lengths differ", several("batch")),
        (Trait("sequence length", "=", 0), "sequence shorter than the axis"),
    ],
)
def sequence_traits(
    step: Step, data: Array, lengths: Array, *, batch_axis: int, time_axis: int
) -> Iterator[Fact]:
    yield from steps_above_one("batch", len(lengths))
    yield from steps_above_one("sequence length", lengths.max(initial=0))
    yield from steps_above_one("inner size", math.prod(data.shape[2:]))
    if (lengths == 0).any():
        yield Trait("sequence length", "=", 0)
    if (lengths < data.shape[time_axis]).any():
        yield "sequence shorter than the axis"
    if len(np.unique(lengths)) > 1:
        yield "lengths differ"
