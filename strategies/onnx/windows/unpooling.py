"""MaxUnpool and Col2Im."""

import math
from dataclasses import replace

import numpy as np

from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.windows.layout import image, lean, set_windows, sliding, spreading
from opdiff.strategies.shapes import MOST_ELEMENTS


@generator("MaxUnpool")
def max_unpool(d: Draft) -> None:
    leaning, choose = lean(d), d.choices
    shape = image(d, leaning, {3: 30, 4: 50, 5: 19, 6: 1}, 1 << 13, lambda axis: axis < 2)
    leaning = replace(leaning, pads_past_kernel=choose.sometimes(5))  # as pools seldom have
    axes = spreading(d, shape, leaning, 2 * MOST_ELEMENTS, pads=True)
    d.set("kernel_shape", [axis.kernel for axis in axes])
    set_windows(d, axes)
    sizes = [axis.size for axis in axes]
    if explicit := choose.flag("output_shape given", 45):
        # What a pool leaves over at the end, or what its last window overhangs with ceil_mode.
        overhang = choose.sometimes(15)
        for i, axis in enumerate(axes, start=2):
            most = min(axis.stride, axis.size) - 1
            sizes[i - 2] -= choose.integer(f"x[{i}].cut", 0, most, usually=(0, most * overhang))
            sizes[i - 2] += choose.integer(f"x[{i}].added", 0, axis.stride, usually=(0, most))

    # Each index names a cell of its own window, as a pool's would.
    rng, scattered = d.rng(), choose.flag("any cell", 85)
    batch, channel, *windows = np.indices(shape)
    indices = batch * shape[1] + channel
    for axis, size, window in zip(axes, sizes, windows, strict=True):
        cell = rng.integers(axis.kernel, size=shape) * scattered
        indices = indices * size + np.clip(window * axis.stride - axis.before + cell, 0, size - 1)

    def pooled(values: Array) -> Array:
        """Windows that share their maximum's cell share its value."""
        _, first, which = np.unique(indices, return_index=True, return_inverse=True)
        return values.ravel()[first[which]].reshape(shape)

    d.tensor("x", shape, adjust=None if choose.flag("duplicates differ", 8) else pooled)
    d.fixed("indices", indices, np.int64)
    if explicit:
        d.fixed("output_shape", [*shape[:2], *sizes], np.int64)
    d.output("y", len(shape))


@generator("Col2Im")
def col2im(d: Draft) -> None:
    leaning = lean(d)
    ranks = {3: 16, 4: 52, 5: 25, 6: 5, 7: 2}
    work = 1 << 12 if d.dtype.kind in "Oiu" else 1 << 16
    shape = image(d, leaning, ranks, work // 4, lambda axis: axis < 2, "image", simplest_rank=4)
    axes = sliding(d, shape, leaning, "NOTSET", work, of="image", overlong=False)
    set_windows(d, axes)
    block = [axis.kernel for axis in axes]
    d.tensor("x", (shape[0], shape[1] * math.prod(block), math.prod(a.count for a in axes)))
    d.fixed("image_shape", shape[2:], np.int64)
    d.fixed("block_shape", block, np.int64)
    d.output("y", len(shape))
