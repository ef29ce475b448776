"""The oracles against PyTorch, on generated cases. Run by `tox -e torch`."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import steps_and_results
from torch.nn import functional

from opdiff.judge.compare import compare


def torch_pool(x, kernel_shape, auto_pad, ceil_mode=0, count_include_pad=0, **given):
    """PyTorch's own pooling where it has the attributes, and its convolution for the rest."""
    rank = len(kernel_shape)
    strides, dilations = (given.get(name, [1] * rank) for name in ("strides", "dilations"))
    pads = given.get("pads", [0] * 2 * rank)
    before, after = pads[:rank], pads[rank:]
    extents = [(k - 1) * d + 1 for k, d in zip(kernel_shape, dilations, strict=True)]
    if auto_pad != "NOTSET":
        ceil_mode = 0  # ruling valid-ceil
    if auto_pad.startswith("SAME"):
        geometry = zip(x.shape[2:], strides, extents, strict=True)
        totals = [max((math.ceil(n / s) - 1) * s + e - n, 0) for n, s, e in geometry]
        before = [t // 2 if auto_pad == "SAME_UPPER" else t - t // 2 for t in totals]
        after = [t - b for t, b in zip(totals, before, strict=True)]
    if any(e > n + b + a for e, n, b, a in zip(extents, x.shape[2:], before, after, strict=True)):
        return None, None
    fits = all(2 * b <= k <= n for b, k, n in zip(before, kernel_shape, x.shape[2:], strict=True))
    if before == after and fits and extents == kernel_shape:
        pool = getattr(functional, f"avg_pool{rank}d")
        y = pool(x, kernel_shape, strides, before, bool(ceil_mode), bool(count_include_pad))
        return y, "pooling with ceil_mode" if ceil_mode else "pooling"
    if ceil_mode or not x.isfinite().all() or x.abs().max() > 1e30:
        return None, None

    def total(values, fill):
        sides = [side for pair in reversed(list(zip(before, after, strict=True))) for side in pair]
        flat = functional.pad(values.double(), sides, value=fill).flatten(0, 1).unsqueeze(1)
        weights = torch.ones(1, 1, *kernel_shape, dtype=torch.float64)
        sums = getattr(functional, f"conv{rank}d")(flat, weights, None, strides, 0, dilations)
        return sums.reshape(*x.shape[:2], *sums.shape[2:])

    return (total(x, 0) / total(torch.ones_like(x), count_include_pad)).to(x.dtype), "convolution"


def test_pooling():
    agreed = Counter()
    for case, step, results in steps_and_results("AveragePool"):
        if step.inputs[0].size:
            y, how = torch_pool(torch.tensor(step.inputs[0]), **step.attributes)
            if y is not None:
                verdict = compare(results[0], y.numpy()).verdict
                assert verdict in ("agree", "unspecified", "imprecise"), case
                agreed[how] += verdict == "agree"
    print(agreed)
    assert len(agreed) == 3
    assert min(agreed.values()) > 200


@pytest.mark.parametrize("training", [False, True])
def test_batch_normalization(training):
    agreed = 0
    for case, step, results in steps_and_results("BatchNormalization"):
        x, scale, bias, mean, var = (torch.tensor(value) for value in step.inputs)
        given = step.attributes
        if (len(step.node.output) > 1) != training or len({v.dtype for v in step.inputs}) > 1:
            continue
        # PyTorch has no statistics for each cell, and refuses the rest of these.
        count = x.numel() // max(mean.numel(), 1)
        if not given.get("spatial", 1) or count < 1 + training or not given["epsilon"]:
            continue
        momentum, flat = given["momentum"], x if x.ndim > 1 else x[:, None]
        batch_var = torch.zeros_like(var) if training else var
        y = functional.batch_norm(
            flat, mean, var, scale, bias, training, 1 - momentum, given["epsilon"]
        )
        got = {0: y.reshape(x.shape), 1: mean}
        if training:
            # Ruling running-variance: PyTorch divides by N - 1, where ONNX divides by N.
            functional.batch_norm(flat, torch.zeros_like(mean), batch_var, None, None, True, 1.0)
            old = torch.tensor(step.inputs[4]).double()
            new = batch_var.double() * ((count - 1) / count)
            got[2] = (old * momentum + new * (1 - momentum)).to(var.dtype)
        for slot in got.keys() & results.keys():
            verdict = compare(results[slot], np.asarray(got[slot])).verdict
            assert verdict in ("agree", "unspecified", "imprecise"), (case, slot)
            agreed += verdict == "agree"
    print(agreed)
    assert agreed > 1000
