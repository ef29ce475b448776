"""ScatterElements where onnxruntime cannot run it: version 29, and reductions of float16."""

from collections import Counter

import torch
from helpers import expected, sample

from opdiff.judge.compare import compare

REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


def torch_scatter(data, indices, updates, axis, reduction):
    indices = indices.long() % max(data.shape[axis], 1)
    if reduction == "none":
        return data.scatter(axis, indices, updates)
    # PyTorch lets the sum wrap, although a mean always fits.
    wide = torch.int64 if (reduction, data.dtype) == ("mean", torch.int32) else data.dtype
    reduced = data.to(wide).scatter_reduce(axis, indices, updates.to(wide), REDUCTIONS[reduction])
    return reduced.to(data.dtype)


def test_scatter_elements():
    agreed = Counter()
    for case in sample("ScatterElements", 800, ("float16", "float32", "int32"), (29,)):
        step = expected(case).steps[0]
        got = torch_scatter(*map(torch.tensor, step.inputs), **step.attributes)
        verdict = compare(step.outputs[0], got.numpy()).verdict
        assert verdict in ("agree", "unspecified", "imprecise"), case
        agreed[step.attributes["reduction"]] += verdict == "agree"
    assert len(agreed) == 6
    assert min(agreed.values()) > 90, agreed
