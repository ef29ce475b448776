"""MaxUnpool and Col2Im, which put the contents of windows back into an image."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff.core.dtypes import STRING, integer_range, is_complex, is_integer
from opdiff.core.expectation import OneOf, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import Approx, exactly, working_precision
from opdiff.oracles.onnx.windows.layout import Layout, spatial_axes, window_numbers
from opdiff.traits import Fact, Trait, about, rank_traits, several


def _unpooled_shape(x: Array, geometry: dict[str, Any]) -> tuple[int, ...]:
    axes = spatial_axes(x.shape[2:], **geometry)
    return (*x.shape[:2], *(a.stride * (a.size - 1) + a.kernel - a.before - a.after for a in axes))


@oracle("MaxUnpool", newest=22)
def max_unpool(
    ctx: Context, x: Array, indices: Array, output_shape: Array | None = None, **geometry: Any
) -> Within:
    shape = _unpooled_shape(x, geometry)
    if output_shape is not None:
        require(output_shape.shape == (x.ndim,), f"output_shape must have {x.ndim} elements")
        shape = tuple(output_shape.tolist())
    require(min(shape) >= 0, "the output has a negative length")
    require(indices.shape == x.shape, "the indices must have the shape of the input")
    require(((indices >= 0) & (indices < math.prod(shape))).all(), "an index is out of range")
    y, contested = np.zeros(shape, x.dtype), np.zeros(shape, bool)
    y.put(indices, x)
    # Ruling unpool-duplicates: nothing says which of several values an element keeps.
    bits = f"u{x.itemsize}"
    contested.put(indices[y.take(indices).view(bits) != x.view(bits)], True)
    return exactly(y, unspecified=contested)


def _blocks(image: Array, block: Array, geometry: dict[str, Any]) -> Layout:
    require(image.ndim == block.ndim == 1, "image_shape and block_shape must have rank 1")
    require((image >= 0).all(), "image_shape has a negative length")
    axes = spatial_axes(image.tolist(), block.tolist(), **geometry)
    require(min(axis.slack for axis in axes) >= 0, "a block is longer than the padded image")
    return tuple(replace(axis, count=axis.fitting(ceil=False)) for axis in axes)


@oracle("Col2Im", newest=18)
def col2im(ctx: Context, x: Array, image: Array, block: Array, **geometry: Any) -> OneOf:
    layout = _blocks(image, block, geometry)
    cells, blocks = math.prod(block.tolist()), math.prod(axis.count for axis in layout)
    fits = x.ndim == 3 and x.shape[1] % cells == 0 and x.shape[2] == blocks
    require(fits, f"the input must have shape [N, C * {cells}, {blocks}]")
    numbers = window_numbers(layout)
    terms, cell = (numbers >= 0).sum(0), np.arange(cells).reshape(cells, *[1] * len(layout))

    def total(array: Array, zero: Any = 0) -> Array:
        columns = array.reshape(len(x), x.shape[1] // cells, cells, blocks)
        return np.asarray(np.where(numbers < 0, zero, columns[:, :, cell, numbers]).sum(2))

    def rounded(part: Array) -> Within:
        values = Approx.of(part, working_precision(ctx.profile, part.dtype))
        return values.sum(total, terms).stored(part.dtype)

    if x.dtype == STRING:
        # Ruling unordered-types: strings have no sum, so only one that stands alone is specified.
        y = exactly(total(x, ""), unspecified=terms != 1)
    elif x.dtype == np.bool_:
        y = exactly(total(x) > 0)
    elif is_integer(x.dtype):
        # Ruling integer-overflow.
        (low, high), sums = integer_range(x.dtype), total(x.astype(object))
        overflows = (sums < low) | (sums > high)
        y = exactly(np.where(overflows, 0, sums).astype(x.dtype), unspecified=overflows)
    elif is_complex(x.dtype):
        y = Within.complex(rounded(x.real), rounded(x.imag), x.dtype)
    else:
        y = rounded(x)
    # Ruling col2im-1d: the text is for "N-D" images, but also asks for at least two axes.
    return OneOf([y], may_refuse=len(layout) == 1)


@traits("MaxUnpool", edge="output_shape shorter than implied")
def max_unpool_traits(
    step: Step, x: Array, indices: Array, output_shape: Array | None = None, **geometry: Any
) -> Iterator[Fact]:
    yield from (
        Trait(name, ">", 1)
        for name, n in zip(("batch", "channels"), x.shape[:2], strict=True)
        if n > 1
    )
    if np.unique(indices).size < indices.size:
        yield "duplicate indices"
    if output_shape is not None:
        differences = output_shape - _unpooled_shape(x, geometry)
        yield from ["output_shape longer than implied"] if differences.max() > 0 else []
        yield from ["output_shape shorter than implied"] if differences.min() < 0 else []


@traits(
    "Col2Im", replaces=about("rank"), implies=[("blocks overlap", several("kernel_shape", "size"))]
)
def col2im_traits(
    step: Step, x: Array, image: Array, block: Array, **geometry: Any
) -> Iterator[Fact]:
    layout = _blocks(image, block, geometry)
    yield from rank_traits("image rank", len(layout))
    counts = {"batch": len(x), "channels": x.shape[1] // block.prod(), "kernel_shape": block.max()}
    yield from (Trait(name, ">", 1) for name, n in counts.items() if n > 1)
    if any(
        ((a.covering() >= 0) & (a.covering() < a.count)).sum(1).max(initial=0) > 1 for a in layout
    ):
        yield "blocks overlap"
