"""Where near misses are registered, and what they share."""

from collections.abc import Callable
from functools import cache

import numpy as np

from opdiff.operators.schemas import Schema
from opdiff.strategies.graph.builder import Builder, Call, Misfit, Tensor
from opdiff.strategies.graph.rng import Rng

Miss = Callable[[Builder, Rng, Call], Call | None]
_WEIGHTS: dict[Miss, tuple[int, int]] = {}

CLAMPED = ("starts", "ends")
CAST_TO = ("float32", "float16", "float64", "int32", "int64", "int8", "uint8", "bool")


def miss(weight: int, per_attribute: int = 0) -> Callable[[Miss], Miss]:
    def register(change: Miss) -> Miss:
        _WEIGHTS[change] = weight, per_attribute
        return change

    return register


@cache
def misses_of(schema: Schema) -> dict[Miss, int]:
    """With their odds, which follow how much there is to change."""
    return {change: own + more * len(schema.attributes) for change, (own, more) in _WEIGHTS.items()}


def some_operand(rng: Rng, call: Call, fits: Callable[[Tensor], object]) -> tuple[int, Tensor]:
    tensors = [(s, x) for s, x in enumerate(call.operands) if x and isinstance(x.value, np.ndarray)]
    if not (found := [(slot, x) for slot, x in tensors if fits(x)]):
        raise Misfit
    return rng.pick(found)
