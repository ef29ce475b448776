"""The same case with few terms in each sum, where rounding leaves an error no room to hide."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from opdiff.core.dtypes import is_float
from opdiff.core.net import Net
from opdiff.core.values import Array
from opdiff.strategies.simpler.nodes import with_leaves
from opdiff.strategies.simpler.shapes import mapped, tensors
from opdiff.strategies.values import sparse

_LEAST_ELEMENTS = 64


def thinned(net: Net) -> Iterator[Net]:
    """With one long operand after another made up anew, and mostly zero."""

    def thin(like: Array, seed: int) -> Array:
        return sparse(like.shape, np.random.default_rng(seed)).astype(like.dtype)

    for name, value in tensors(net).items():
        for seed in range(2) if is_float(value.dtype) and value.size > _LEAST_ELEMENTS else ():
            yield with_leaves(net, {name: mapped(net.leaves[name], partial(thin, seed=seed))})
