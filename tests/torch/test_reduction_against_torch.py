"""Reductions, cumulative operators and those that order elements, against PyTorch."""

import numpy as np
import pytest
import torch
from helpers import steps_and_results

from opdiff.judge.compare import compare_outputs

FLOATS = ("float32", "float64")


def product(x, dims, keep):
    for dim in sorted(dims, reverse=True):
        x = x.prod(dim, keep)
    return x


REDUCTIONS = {
    "ReduceSum": torch.sum,
    "ReduceMean": torch.mean,
    "ReduceMax": torch.amax,
    "ReduceMin": torch.amin,
    "ReduceProd": product,
    "ReduceL1": lambda x, dims, keep: x.abs().sum(dims, keep),
    "ReduceL2": lambda x, dims, keep: torch.linalg.vector_norm(x, 2, dims, keep),
    "ReduceSumSquare": lambda x, dims, keep: x.square().sum(dims, keep),
    "ReduceLogSum": lambda x, dims, keep: x.sum(dims, keep).log(),
    "ReduceLogSumExp": torch.logsumexp,
}


def reduce(op, x, axes=None, *, keepdims, noop_with_empty_axes=0):
    if op in ("ReduceMax", "ReduceMin") and not x.numel():
        return None
    dims = [] if axes is None else [int(axis) % x.ndim for axis in axes]
    dims = dims or ([] if noop_with_empty_axes else list(range(x.ndim)))
    if not dims:  # to PyTorch that would mean all of them
        return REDUCTIONS[op](x[None], [0], False)
    return REDUCTIONS[op](x, dims, bool(keepdims))


def cumulative(op, x, axis, exclusive=0, reverse=0):
    axis = int(axis)
    x = x.flip(axis) if reverse else x
    if exclusive and x.numel():
        first = torch.full_like(x.narrow(axis, 0, 1), op == "CumProd")
        x = torch.cat([first, x], axis).narrow(axis, 0, x.shape[axis])
    y = getattr(torch, op.lower())(x, axis)
    return y.flip(axis) if reverse else y


def arg_extreme(op, x, axis, keepdims, select_last_index=0):
    index = getattr(torch, op.lower())(
        x.flip(axis) if select_last_index else x, axis, bool(keepdims)
    )
    return x.shape[axis] - 1 - index if select_last_index else index


def top_k(op, x, k, axis, largest=1, **_):
    ordered = x.sort(dim=axis, descending=bool(largest), stable=True)
    return tuple(part.narrow(axis, 0, int(k)) for part in ordered)


def unique(op, x, sorted, axis=None):
    if not sorted or not x.numel():
        return None
    y, inverse, counts = torch.unique(x, True, True, True, axis)
    inverse = inverse.flatten()
    first = torch.full_like(counts, len(inverse))
    return y, first.scatter_reduce(0, inverse, torch.arange(len(inverse)), "amin"), inverse, counts


@pytest.mark.parametrize(
    ("op", "compute", "dtypes"),
    [
        *((op, reduce, FLOATS) for op in REDUCTIONS),
        *((op, reduce, ("int64",)) for op in ("ReduceSum", "ReduceProd", "ReduceSumSquare")),
        ("CumSum", cumulative, (*FLOATS, "int64")),
        ("CumProd", cumulative, (*FLOATS, "int64")),
        ("LogCumSumExp", cumulative, FLOATS),
        ("ArgMax", arg_extreme, (*FLOATS, "int64")),
        ("ArgMin", arg_extreme, (*FLOATS, "int64")),
        ("TopK", top_k, (*FLOATS, "int64")),
        ("Unique", unique, (*FLOATS, "int64")),
    ],
)
def test_generated_cases(op, compute, dtypes):
    agreed = 0
    for case, step, results in steps_and_results(op, 300, dtypes):
        inputs = [torch.tensor(value) for value in step.inputs if value is not None]
        if (outputs := compute(op, *inputs, **step.attributes)) is None:
            continue
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        got = [np.asarray(outputs[slot]) for slot in results]
        verdicts = {c.verdict for c in compare_outputs(list(results.values()), got, list(results))}
        assert verdicts <= {"agree", "unspecified", "imprecise"}, case
        agreed += verdicts == {"agree"}
    assert agreed > (100 if op == "Unique" else 240)
