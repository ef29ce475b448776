"""Where near misses are registered, and what they share."""

from collections.abc import Callable

import numpy as np

from opdiff.strategies.graph.builder import Builder, Call, Misfit, Tensor
from opdiff.strategies.graph.rng import Rng

Miss = Callable[[Builder, Rng, Call], Call | None]
MISSES: dict[Miss, int] = {}

CLAMPED = ("starts", "ends")
CAST_TO = ("float32", "float16", "float64", "int32", "int64", "int8", "uint8", "bool")


def miss(weight: int) -> Callable[[Miss], Miss]:
    def register(change: Miss) -> Miss:
        MISSES[change] = weight
        return change

    return register


def some_operand(rng: Rng, call: Call, fits: Callable[[Tensor], object]) -> tuple[int, Tensor]:
    tensors = [(s, x) for s, x in enumerate(call.operands) if x and isinstance(x.value, np.ndarray)]
    if not (found := [(slot, x) for slot, x in tensors if fits(x)]):
        raise Misfit
    return rng.pick(found)
