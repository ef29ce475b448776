"""Where a fused 8-bit product may saturate."""

from collections.abc import Iterator

import numpy as np

from opdiff.core.dtypes import is_integer
from opdiff.core.values import Array
from opdiff.traits import Fact


def saturation_traits(x: Array, w: Array) -> Iterator[Fact]:
    """x86's 8-bit multiply-add clips the sum of two neighbouring products to 16 bits.

    It takes x unsigned and w signed, before their zero points are taken off.
    """
    if x.size and w.size and is_integer(x.dtype) and w.dtype == np.int8:
        largest = int(x.max()) + 128 * (x.dtype == np.int8)
        if 2 * largest * max(int(w.max()), -int(w.min())) > 32767:
            yield "two products may pass 16 bits"
