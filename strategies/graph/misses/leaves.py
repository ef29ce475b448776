"""Near misses in the values, types and shapes of a node's constants and inputs."""

import numpy as np

from opdiff.core.dtypes import is_float, is_integer
from opdiff.strategies.graph.builder import Builder, Call, Tensor
from opdiff.strategies.graph.misses.registry import CAST_TO, CLAMPED, miss, some_operand
from opdiff.strategies.graph.other_values import other_constant, other_list
from opdiff.strategies.graph.rng import Rng


@miss(24)
def another_constant(g: Builder, rng: Rng, call: Call) -> Call | None:
    slot, x = some_operand(rng, call, lambda x: x.is_constant and x.value.size)
    schema = g.schema(call.op)
    if x.dtype.name in ("int64", "int32") and x.rank == 1 and schema.input(slot) is not schema.data:
        rank = np.ndim(call.operands[0].value) if call.operands[0] else 0
        is_clamped = schema.input(slot).name in CLAMPED
        numbers = other_list(rng, x.value.tolist(), rank, is_clamped=is_clamped)
        value = np.array(numbers, np.int64).astype(x.dtype)
    else:
        others = (y for y in call.operands if y and y is not x and y.is_constant)
        beside = [float(y.value.flat[0]) for y in others if _is_number(y) and y.dtype == x.dtype]
        value = other_constant(rng, x.value, beside)
    return call.with_operand(slot, g.leaf(value))


def _is_number(x: Tensor) -> bool:
    is_one = isinstance(x.value, np.ndarray) and x.value.size == 1
    return is_one and (is_float(x.dtype) or is_integer(x.dtype))


@miss(5)
def another_type(g: Builder, rng: Rng, call: Call) -> Call | None:
    """Of operands that need not have the data's, such as an exponent or indices."""
    schema = g.schema(call.op)
    slot, x = some_operand(rng, call, lambda x: x.source and x.dtype.name in CAST_TO)
    formal = schema.input(slot)
    dtypes = [dtype for dtype in formal.dtypes if dtype.name in CAST_TO and dtype != x.dtype]
    if formal.shared_type == schema.data.shared_type or not dtypes:
        return None
    dtype, kind = rng.pick(dtypes), formal.shared_type
    for other, y in enumerate(call.operands):
        is_alike = y and isinstance(y.value, np.ndarray) and y.dtype == x.dtype
        if y and y.source and is_alike and schema.input(other).shared_type == kind:
            call = call.with_operand(other, g.leaf(np.asarray(y.value).astype(dtype), y.source))
    return call


@miss(5)
def numbers_as_vectors(g: Builder, rng: Rng, call: Call) -> Call | None:
    """And the other way round."""
    _, first = some_operand(rng, call, lambda x: x.is_constant and x.rank < 2 and _is_number(x))
    for slot, x in enumerate(call.operands):
        if x and x.is_constant and _is_number(x) and x.rank == first.rank:
            call = call.with_operand(slot, g.leaf(x.value.reshape(() if x.rank else (1,))))
    return call


@miss(18)
def another_shape(g: Builder, rng: Rng, call: Call) -> Call | None:
    """Of a leaf, as it might be broadcast to another operand."""
    first = call.operands[0] if call.operands else None
    slot, x = some_operand(rng, call, lambda x: x.is_constant or (x.source and x is not first))
    _, data = some_operand(rng, call, lambda y: y is not x)
    own, full = x.shape, data.shape
    axis = rng.below(len(full) or 1)
    shapes = [y.shape for y in g.leaves.values() if isinstance(y.value, np.ndarray) and y.rank]
    ends, highest = [shape[-1] for shape in shapes], max(map(len, (full, *shapes)))
    shape = rng.pick(
        {
            (1,) * rng.pick((1, 1, 2)) + own: 3,
            (1,) * (highest + 1 - len(own)) + own: 5,
            (*own, 1): 2,
            own[1:]: 2,
            (): 1,
            (1,): 2,
            (rng.pick([n for n in ends if n > 1] or (2, 3)),): 5,
            full: 2,
            full[axis:]: 2,
            (*full[axis : axis + 1], *[1] * (len(full) - axis - 1)): 3,
            tuple(rng.pick((2, 3)) if length == 1 else 1 for length in full): 2,
            (2, *[1] * len(full)): 1,
            (0,): 2,
        }
    )
    if shape == own or not x.value.size:
        return None
    value = np.resize(x.value, shape)
    if value.size > x.value.size and rng.chance(60):  # copies would hide a wrong axis
        value = rng.values(shape, x.dtype, positive=_is_positive(x))
    return call.with_operand(slot, g.leaf(value, x.source))


def _is_positive(x: Tensor) -> bool:
    return is_float(x.dtype) and bool((x.value > 0).all())
