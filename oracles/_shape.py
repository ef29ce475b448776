"""Operators that change a tensor's shape and nothing else."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opdiff.core._expectation import Expectation, Unspecified
from opdiff.core._step import Step
from opdiff.core._traits import rank_traits
from opdiff.core._values import Array
from opdiff.oracles._registry import Context, oracle, require, traits


@oracle("Reshape", newest=25, first_opset=1)
def reshape(
    ctx: Context,
    data: Array,
    shape: Array | Sequence[int] | None = None,
    *,
    allowzero: int = 0,
    consumed_inputs: object = None,
) -> Expectation:
    if shape is None:
        return Unspecified("version 1 gives no default for shape")
    require(np.ndim(shape) == 1, "shape must have rank 1")
    dims = [int(dim) for dim in shape]
    require(dims.count(-1) <= 1 and min(dims, default=0) >= -1, "at most one length can be -1")
    if not allowzero:
        require(0 not in dims[data.ndim :], "a 0 has no input axis to copy")
        dims = [data.shape[axis] if dim == 0 else dim for axis, dim in enumerate(dims)]
    if -1 in dims:
        known = -math.prod(dims)
        require(known or not allowzero, "allowzero forbids 0 together with -1")
        if not known and not data.size:
            # Ruling ambiguous-length.
            return Unspecified("any length would do for -1 beside an empty axis")
        dims[dims.index(-1)] = data.size // (known or 1)
    require(math.prod(dims) == data.size, f"{list(data.shape)} cannot become {dims}")
    return data.reshape(dims)


@traits("Reshape", replaces="negative shape|empty shape")
def reshape_traits(step: Step, data: Array, shape: Any = None, **attributes: Any) -> Iterator[str]:
    dims = [] if shape is None else list(shape)
    yield from rank_traits("new rank", len(dims))
    yield from (f"shape has {marker}" for marker in (0, -1) if marker in dims)
