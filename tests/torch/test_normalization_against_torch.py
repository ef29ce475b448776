"""Softmaxes, normalizations and losses against PyTorch, on generated cases."""

import numpy as np
import pytest
import torch
from helpers import steps_and_results
from torch.nn import functional

from opdiff.judge.compare import compare

CASES = 150


def softmax(step, x, axis):
    def hardmax(rows, dim):
        return torch.zeros_like(rows).scatter(dim, rows.argmax(dim, keepdim=True), 1)

    function = {"Softmax": torch.softmax, "LogSoftmax": torch.log_softmax, "Hardmax": hardmax}
    rows, dim = (x, axis) if step.schema.version >= 13 else (x.flatten(axis), -1)
    return [function[step.node.op_type](rows, dim).reshape(x.shape)]


def layer(step, x, scale, bias=None, *, axis, epsilon, stash_type):
    if stash_type != 1:
        return []
    y, mean, inverse = torch.native_layer_norm(x, x.shape[axis:], None, None, epsilon)
    return [y * scale + (0 if bias is None else bias), mean.float(), inverse.float()]


def rms(step, x, scale, axis, epsilon, stash_type):
    x = x.double() if stash_type == 11 else x
    return [functional.rms_norm(x, x.shape[axis:], None, epsilon).to(scale.dtype) * scale]


def instance(step, x, scale, bias, epsilon):
    return [torch.instance_norm(x, scale, bias, None, None, True, 0, epsilon, False)]


def group(step, x, scale, bias, num_groups, epsilon, stash_type):
    operands = (value.double() if stash_type == 11 else value for value in (x, scale, bias))
    wide, scale, bias = operands
    return [torch.group_norm(wide, num_groups, scale, bias, epsilon).to(x.dtype)]


def mean_variance(step, x, axes, epsilon=1e-9):
    deviation, mean = torch.std_mean(x, axes or None, correction=0, keepdim=True)
    return [(x - mean) / (deviation + epsilon)]


def lp(step, x, axis, p):
    least = torch.finfo(x.dtype).tiny * torch.finfo(x.dtype).eps
    return [functional.normalize(x, p, axis, least)]


def lrn(step, x, size, alpha, beta, bias):
    # PyTorch puts the extra channel of an even window before the centre, and ONNX after it.
    return [functional.local_response_norm(x.flip(1), size, alpha, beta, bias).flip(1)]


def loss(step, x, labels, weights=None, *, reduction, ignore_index=-100):
    plain = step.node.op_type == "NegativeLogLikelihoodLoss"
    function = functional.nll_loss if plain else functional.cross_entropy
    y = function(x, labels.long(), weights, ignore_index=ignore_index, reduction=reduction)
    return [y, x.log_softmax(1)]


TORCH = {
    "Softmax": softmax,
    "LogSoftmax": softmax,
    "Hardmax": softmax,
    "LayerNormalization": layer,
    "RMSNormalization": rms,
    "InstanceNormalization": instance,
    "GroupNormalization": group,
    "MeanVarianceNormalization": mean_variance,
    "LpNormalization": lp,
    "LRN": lrn,
    "NegativeLogLikelihoodLoss": loss,
    "SoftmaxCrossEntropyLoss": loss,
}


@pytest.mark.parametrize("op", TORCH)
def test_pytorch_agrees(op):
    agreed = 0
    for case, step, results in steps_and_results(op, CASES):
        if not step.inputs[0].size:
            continue
        operands = [torch.tensor(value) for value in step.inputs if value is not None]
        for slot, y in enumerate(TORCH[op](step, *operands, **step.attributes)):
            if slot in results:
                verdict = compare(results[slot], np.asarray(y)).verdict
                assert verdict in ("agree", "unspecified", "imprecise"), (case, slot)
                agreed += verdict == "agree"
    print(op, agreed)
    assert agreed > 0.75 * CASES
