"""The predicates of the random operators hold for PyTorch's samples."""

import numpy as np
import pytest
import torch
from helpers import steps_and_results

from opdiff.core.expectation import Satisfies
from opdiff.judge.compare import compare

CASES = 200
DTYPES = ("float32", "float64", "float16", "bfloat16")


def tensor(array):
    return torch.tensor(array.astype(np.float64)).to(getattr(torch, array.dtype.name))


def draw(op, inputs, example, **given):
    """PyTorch's outputs, by slot."""
    if op.startswith("RandomUniform"):
        return [tensor(example).uniform_(given["low"], given["high"])]
    if op.startswith("RandomNormal"):
        return [tensor(example).normal_(given["mean"], given["scale"])]
    x = tensor(inputs[0])
    if op == "Bernoulli":
        return [torch.bernoulli(x)]
    if op == "Multinomial":
        return [torch.multinomial(x.softmax(1), given["sample_size"], replacement=True)]
    ratio = 0.5 if inputs[1] is None else float(inputs[1])
    y, mask = torch.native_dropout(x if x.itemsize > 2 else x.float(), ratio, True)
    return [y.to(x.dtype), mask]


@pytest.mark.parametrize(
    "op",
    [
        "RandomUniform",
        "RandomUniformLike",
        "RandomNormal",
        "RandomNormalLike",
        "Bernoulli",
        "Multinomial",
        "Dropout",
    ],
)
def test_pytorch_samples_satisfy_the_predicate(op):
    torch.manual_seed(0)
    agreed = 0
    for case, step, results in steps_and_results(op, CASES, DTYPES):
        first = next(iter(results.values()))
        if not isinstance(first, Satisfies) or not first.example.size:
            continue
        drawn = draw(op, step.inputs, first.example, **step.attributes)
        got = {
            slot: drawn[slot].double().numpy().astype(results[slot].example.dtype)
            for slot in results
        }
        for slot, result in results.items():
            assert compare(result, got[slot], got).verdict == "agree", (case, slot)
        agreed += 1
    print(op, agreed)
    assert agreed > CASES / 4
