"""Softmax, LogSoftmax and Hardmax."""

import numpy as np

from opdiff.core.dtypes import DType, float_info
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import RANKS, Shape

NO_SCALARS = {rank: weight for rank, weight in RANKS.items() if rank}


def logits(d: Draft, name: str, shape: Shape, *, proper: bool = False) -> None:
    """Adds an operand that is at times spread out, or masked as attention scores are.

    In a `proper` one, the softmax along the last axis is a distribution.
    """
    spread = d.choices.pick(f"{name} spread", {1: 80, 8: 10, 100: 10})
    mask = d.choices.pick(f"{name} mask", {None: 85, "-10000": 3, "lowest": 4, "-infinity": 8})
    # Padding on the left comes first in each row, before any maximum has been seen.
    leading = mask and shape and d.choices.flag(f"{name} mask leads", 45)

    def adjust(values: Array) -> Array:
        values = _times(values, spread, d.dtype)
        if mask and values.size:
            fill = float_info(d.dtype).min if mask == "lowest" else float(mask)
            if leading:
                values[..., : shape[-1] // 2] = fill
            else:
                values.flat[1::3] = fill
        if proper:
            values[~(values < np.inf)] = 0
            values[np.isneginf(values).all(-1), 0] = 0
        return values

    d.tensor(name, shape, adjust=adjust if proper or mask or spread != 1 else None)


def _times(values: Array, factor: int, dtype: DType) -> Array:
    """What would overflow is left as it is."""
    product = (values.astype(np.float64) * factor).astype(dtype)
    return np.where(np.isfinite(product), product, values)


@generator("Softmax", "LogSoftmax", "Hardmax")
def softmax(d: Draft) -> None:
    shape = d.shape("x", NO_SCALARS)
    default = min(d.schema.defaults["axis"], len(shape) - 1)
    d.set("axis", d.axis("axis", len(shape), negative=d.version >= 11, simplest=default))
    logits(d, "x", shape)
    d.output("y", len(shape))
