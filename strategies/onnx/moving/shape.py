"""Operators that read a tensor's shape, or change it and nothing else."""

import math

import numpy as np

from opdiff.core.choice import Role
from opdiff.operators import generator
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.moving.arguments import EXTREMES, set_list, some_axes
from opdiff.strategies.shapes import RANKS, SMALL, Shape


@generator("Reshape")
def reshape(d: Draft) -> None:
    old = d.shape("data", empty_percent=25)  # allowzero only matters for these
    d.tensor("data", old)
    allowzero = d.option("allowzero", {0: 3, 1: 2})
    size = math.prod(old)
    scalar = size == 1 and d.choices.flag("to scalar", 25)
    rank = 0 if scalar else d.choices.integer("new", 1, 7, odds(RANKS), role=Role.AXES)

    # Axes written as 0, which copies the old length.
    copying = 50 if d.choices.sometimes(40) else 0
    copied = {
        axis: old[axis]
        for axis in range(0 if allowzero else min(rank, len(old)))
        if d.choices.flag(f"new[{axis}].copied", copying)
    }
    if len(copied) == rank and rank and math.prod(copied.values()) != size:
        del copied[rank - 1]
    free = [axis for axis in range(rank) if axis not in copied]
    dims = dict.fromkeys(copied, 0)
    if size:
        dims |= _factors(d, free, size // math.prod(copied.values()))
    else:
        dims |= {axis: d.choices.integer(f"new[{axis}].length", 1, 9, SMALL) for axis in free}
    dims |= _markers(d, free, size, tuple(copied.values()), bool(allowzero))

    shape = [dims[axis] for axis in range(rank)]
    if d.has("shape"):
        d.set("shape", shape)
        d.set("consumed_inputs", [0], default=[0])
    else:
        d.fixed("shape", np.array(shape, np.int64))
    d.output("y", rank)


def _factors(d: Draft, axes: list[int], size: int) -> dict[int, int]:
    """Lengths for these axes that multiply to `size`."""
    lengths = {}
    for axis in axes[:-1]:
        low = [n for n in range(1, math.isqrt(size) + 1) if size % n == 0]
        divisors = sorted({*low, *(size // n for n in low)})
        lengths[axis] = d.choices.pick(f"new[{axis}].factor", dict.fromkeys(divisors, 1))
        size //= lengths[axis]
    return lengths | dict.fromkeys(axes[-1:], size)


def _markers(
    d: Draft, free: list[int], size: int, copied: Shape, allowzero: bool
) -> dict[int, int]:
    """Writes one length as -1, or one or more as the 0 that an empty tensor needs."""
    if not free:
        return {}
    # Beside a copied 0, the specification gives -1 no value.
    inferred = d.choices.flag("inferred", 8 if 0 in copied else 45)
    needs_zero = size == 0 and 0 not in copied
    if not inferred and not needs_zero:
        return {}
    axis = free[d.choices.integer("marked axis", 0, len(free) - 1)]
    if inferred or not allowzero:
        return {axis: -1}
    # With a second 0 the result stays empty, and so valid, where the first is taken for a copy.
    return {n: 0 for n in free if n == axis or d.choices.flag(f"new[{n}].zero", 35)}


@generator("Shape")
def shape_of(d: Draft) -> None:
    shape = d.shape("data", empty_percent=15, limit=4096)
    d.tensor("data", shape)
    for name in ("start", "end"):
        if d.has(name) and d.choices.flag(f"{name} given", 65):
            bound = d.choices.integer(name, 0, len(shape) + 2)
            forms = {"plain": bound, "negative": -bound - 1} | EXTREMES
            weights = dict.fromkeys(forms, 1) | {"plain": 16, "negative": 16}
            d.set(name, forms[d.choices.pick(f"{name} form", weights)])
    d.output("y", 1, np.dtype(np.int64))


@generator("Size")
def size_of(d: Draft) -> None:
    d.tensor("data", d.shape("data", empty_percent=15))
    d.output("y", 0, np.dtype(np.int64))


@generator("Flatten")
def flatten(d: Draft) -> None:
    shape = d.shape("data", empty_percent=15)
    d.tensor("data", shape)
    rank = len(shape)
    axis = (1 + d.choices.integer("axis", 0, rank)) % (rank + 1)  # the default is the simplest
    negative = d.version >= 11 and axis < rank and d.choices.flag("axis flipped", 40)
    d.set("axis", axis - rank * negative)
    d.output("y", 2)


@generator("Squeeze")
def squeeze(d: Draft) -> None:
    lengths = odds({1: 6, 2: 2, 3: 2, 4: 1})
    shape = d.shape("data", usual=lambda axis: lengths, empty_percent=12)
    d.tensor("data", shape)
    axes = [axis for axis, length in enumerate(shape) if length == 1]
    if d.choices.flag("axes given", 75 if axes else 10):
        axes = some_axes(d, "data", axes, len(shape), negative=d.version >= 11)
        set_list(d, "axes", axes)
    d.output("y", len(shape) - len(axes))


@generator("Unsqueeze")
def unsqueeze(d: Draft) -> None:
    shape = d.shape("data", empty_percent=12)
    d.tensor("data", shape)
    choose = d.choices
    count = choose.integer("new", 1, 4, odds({1: 5, 2: 4, 3: 2, 4: 1}), role=Role.AXES)
    count = 0 if choose.flag("no axes", 3) else count
    rank = len(shape) + count
    free, axes = list(range(rank)), []
    for n in range(count):
        axis = free.pop(choose.integer(f"new[{n}].place", 0, len(free) - 1))
        axes.append(axis - rank * (d.version >= 11 and choose.flag(f"new[{n}].negative", 35)))
    set_list(d, "axes", axes)
    d.output("y", rank)
