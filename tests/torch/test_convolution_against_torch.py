"""The convolutions, pools and their inverses against PyTorch, on generated cases."""

import math

import numpy as np
import pytest
import torch
from helpers import steps_and_results
from torch.nn import functional

from opdiff.core.expectation import example_of
from opdiff.judge.compare import compare


def named(name, x):
    return getattr(functional, f"{name}{x.ndim - 2}d")


def steps(x, given):
    ones = [1] * (x.ndim - 2)
    return given.get("strides", ones), given.get("dilations", ones)


def sides(x, kernel, given):
    """The pads before and after each axis; None if the kernel is longer than they allow."""
    rank, (strides, dilations) = len(kernel), steps(x, given)
    pads = given.get("pads", [0] * 2 * rank)
    pairs = list(zip(pads[:rank], pads[rank:], strict=True))
    for i, (n, k, s, d) in enumerate(zip(x.shape[2:], kernel, strides, dilations, strict=True)):
        if given.get("auto_pad", "").startswith("SAME"):
            total = max((math.ceil(n / s) - 1) * s + (k - 1) * d + 1 - n, 0)
            pairs[i] = (total // 2, total - total // 2)[
                :: 1 if "UPPER" in given["auto_pad"] else -1
            ]
        if (k - 1) * d >= n + sum(pairs[i]):
            return None
    return pairs


def pad(x, pairs, value=0):
    return functional.pad(x, [side for pair in reversed(pairs) for side in pair], value=value)


def conv(x, w, b=None, **given):
    if pairs := sides(x, w.shape[2:], given):
        strides, dilations = steps(x, given)
        return named("conv", x)(pad(x, pairs), w, b, strides, 0, dilations, given["group"])
    return None


def conv_transpose(x, w, b=None, *, auto_pad, group, **given):
    rank, (strides, dilations) = x.ndim - 2, steps(x, given)
    extra = given.get("output_padding", 0)
    y = named("conv_transpose", x)(x, w, b, strides, 0, extra, group, dilations)
    pads, sizes = given.get("pads", [0] * 2 * rank), given.get("output_shape")
    if auto_pad.startswith("SAME"):
        sizes = sizes or [n * s for n, s in zip(x.shape[2:], strides, strict=True)]
    cuts = list(zip(pads[:rank], pads[rank:], strict=True))
    if sizes:
        totals = [n - size for n, size in zip(y.shape[2:], sizes, strict=True)]
        if min(totals) < 0:
            return None
        cuts = [(t // 2, t - t // 2)[:: 1 if auto_pad == "SAME_UPPER" else -1] for t in totals]
    return pad(y, [(-before, -after) for before, after in cuts])


def max_pool(x, *, kernel_shape, ceil_mode=0, storage_order=0, **given):
    pairs, (strides, dilations) = sides(x, kernel_shape, given), steps(x, given)
    ceil = bool(ceil_mode) and given["auto_pad"] == "NOTSET"
    if not pairs:
        return None
    before, pool = [pair[0] for pair in pairs], named("max_pool", x)
    if any(b != a or 2 * b > k for (b, a), k in zip(pairs, kernel_shape, strict=True)):
        padded = pad(x, pairs, -math.inf)
        return None if ceil else pool(padded, kernel_shape, strides, 0, dilations)
    y, indices = pool(x, kernel_shape, strides, before, dilations, ceil, return_indices=True)
    if storage_order:
        places = np.unravel_index(indices.numpy(), x.shape[2:]) if y.isfinite().all() else None
        if places is None:
            return y
        indices = torch.tensor(np.ravel_multi_index(places, x.shape[2:], order="F"))
    return y, indices + channel_starts(x)


def channel_starts(x):
    """PyTorch counts positions within a channel, and ONNX within the tensor."""
    starts = torch.arange(x.shape[0] * x.shape[1]) * math.prod(x.shape[2:])
    return starts.reshape(*x.shape[:2], *[1] * (x.ndim - 2))


def lp_pool(x, *, p, kernel_shape, ceil_mode=0, **given):
    if ceil_mode:
        return None
    ones = torch.ones(x.shape[1], 1, *kernel_shape, dtype=x.dtype)
    sums = conv(x.abs() ** p, ones, group=x.shape[1], **given)
    return None if sums is None else sums ** (1 / p)


def max_unpool(x, indices, shape=None, *, kernel_shape, **given):
    rank, (strides, _) = x.ndim - 2, steps(x, given)
    pads = given.get("pads", [0] * 2 * rank)
    geometry = zip(x.shape[2:], strides, kernel_shape, pads, pads[rank:], strict=False)
    implied = [(n - 1) * s + k - before - after for n, s, k, before, after in geometry]
    shape = [*x.shape[:2], *implied] if shape is None else shape.tolist()
    # Its one-axis form takes any size of output.
    own = (indices - channel_starts(torch.empty(shape))).flatten(2).unsqueeze(-1)
    y = torch._C._nn.max_unpool2d(x.flatten(2).unsqueeze(-1), own, [math.prod(shape[2:]), 1])
    return y.reshape(shape)


def col2im(x, image, block, **given):
    image, block, rank = image.tolist(), block.tolist(), len(image)
    empty = torch.empty(0, 0, *image)
    (strides, dilations), pairs = steps(empty, given), sides(empty, block, given)
    padded = [n + sum(pair) for n, pair in zip(image, pairs, strict=True)]
    if rank == 2:
        y = functional.fold(x, padded, block, dilations, 0, strides)
    elif rank > 3 or not x.isfinite().all():
        return None
    else:
        # A transposed convolution in which each row of a block has a kernel with a single 1.
        cells, geometry = math.prod(block), zip(padded, block, dilations, strides, strict=True)
        counts, left = zip(
            *(divmod(n - (k - 1) * d - 1, s) for n, k, d, s in geometry), strict=True
        )
        rows = x.reshape(-1, cells, *(count + 1 for count in counts))
        kernels = torch.eye(cells, dtype=x.dtype).reshape(cells, 1, *block)
        y = named("conv_transpose", rows)(rows, kernels, None, strides, 0, left, 1, dilations)
    return pad(y.reshape(len(x), -1, *padded), [(-before, -after) for before, after in pairs])


def deform_conv(x, w, offset, b=None, mask=None, *, group, offset_group, **given):
    """One grid_sample for each cell of the kernel, then a pointwise convolution."""
    rank, (strides, dilations) = x.ndim - 2, steps(x, given)
    pairs, counts = sides(x, w.shape[2:], given), offset.shape[2:]
    if not pairs or not x.isfinite().all() or not offset.abs().max() < 1e6:
        return None
    planes = x.reshape(len(x) * offset_group, -1, *x.shape[2:])
    moves = offset.reshape(len(planes), -1, rank, *counts)
    windows = torch.meshgrid(*map(torch.arange, counts), indexing="ij")
    samples = []
    for n, cell in enumerate(np.ndindex(*w.shape[2:])):
        places = [
            windows[i] * strides[i] - pairs[i][0] + cell[i] * dilations[i] + moves[:, n, i]
            for i in range(rank)
        ]
        grid = [(2 * place + 1) / size - 1 for place, size in zip(places, x.shape[2:], strict=True)]
        grid, source = torch.stack(grid[::-1], -1), planes
        if rank == 1:
            grid, source = functional.pad(grid, (0, 1)).unsqueeze(1), planes.unsqueeze(2)
        sample = functional.grid_sample(source, grid, align_corners=False)
        sample = sample.reshape(*planes.shape[:2], *counts)
        if mask is not None:
            sample = sample * mask.reshape(len(planes), -1, *counts)[:, n : n + 1]
        samples.append(sample.reshape(*x.shape[:2], *counts))
    columns = torch.stack(samples, 2).flatten(1, 2)
    return named("conv", x)(columns, w.reshape(len(w), -1, *[1] * rank), b, groups=group)


def causal_conv(x, w, b=None, past=None, *, activation, dilation=1):
    held = (w.shape[2] - 1) * dilation
    joined = functional.pad(x, (held, 0)) if past is None else torch.cat([past, x], 2)
    y = functional.conv1d(joined, w, b, dilation=dilation, groups=len(w))
    return y if activation == "none" else functional.silu(y), joined[..., x.shape[2] :]


def conv_integer(x, w, x_zero=None, w_zero=None, **given):
    x = x if x_zero is None else x - x_zero
    w = w if w_zero is None else w - w_zero.reshape(-1, *[1] * (w.ndim - 1))
    return conv(x, w, **given)


def qlinear_conv(x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, b=None, **given):
    if (sums := conv_integer(x, w, x_zero, w_zero, b=b, **given)) is None:
        return None
    return (sums * x_scale * w_scale.reshape(-1, *[1] * (w.ndim - 2)) / y_scale).round() + y_zero


def over_space(reduce):
    return lambda x, **given: reduce(x, *given.values(), dim=[*range(2, x.ndim)], keepdim=True)


TORCH = {
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "MaxPool": max_pool,
    "LpPool": lp_pool,
    "GlobalAveragePool": over_space(torch.mean),
    "GlobalMaxPool": over_space(torch.amax),
    "GlobalLpPool": over_space(torch.linalg.vector_norm),
    "MaxUnpool": max_unpool,
    "Col2Im": col2im,
    "DeformConv": deform_conv,
    "CausalConvWithState": causal_conv,
    "ConvInteger": conv_integer,
    "QLinearConv": qlinear_conv,
}


def operand(value):
    if value is None:
        return None
    return torch.tensor(value if value.dtype == np.int64 else value.astype(np.float64))


@pytest.mark.parametrize("op", TORCH)
def test_operator(op):
    """PyTorch computes in float64 here, and its result is rounded to the output's type."""
    agreed, quantized = 0, op in ("ConvInteger", "QLinearConv")
    for case, step, results in steps_and_results(op, 200, () if quantized else ("float32",)):
        inputs = list(map(operand, step.inputs))
        if inputs[0].ndim > 5 or any(value is not None and not value.numel() for value in inputs):
            continue
        outputs = TORCH[op](*inputs, **step.attributes)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        verdicts = set()
        for slot, y in enumerate(outputs):
            if y is not None and slot in results:
                dtype = example_of(results[slot]).dtype
                y = y.clamp(np.iinfo(dtype).min, np.iinfo(dtype).max) if quantized else y
                with np.errstate(over="ignore"):
                    verdicts.add(compare(results[slot], y.numpy().astype(dtype)).verdict)
        assert verdicts <= {"agree", "unspecified"}, case
        agreed += verdicts == {"agree"}
    print(op, agreed)
    assert agreed >= 100
