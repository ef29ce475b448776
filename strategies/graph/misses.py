"""Near misses: small changes to any node of any motif, after which it may still look the same.

An optimizer that forgets to check one of these things rewrites a pattern that it should not. A
miss returns None where it does not apply, and one that makes the node invalid is dropped.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import AttributeProto

from opdiff.core.dtypes import is_float, is_integer, onnx_code
from opdiff.core.net import INITIALIZER, INPUT, OVERRIDABLE
from opdiff.oracles.graph_traits import COMMUTATIVE
from opdiff.strategies.graph.builder import Builder, Call, Misfit, Tensor
from opdiff.strategies.graph.other_values import other_constant, other_list, other_order
from opdiff.strategies.graph.rng import Rng
from opdiff.strategies.graph.single_nodes import drawn_call

Miss = Callable[[Builder, Rng, Call], Call | None]
MISSES: dict[Miss, int] = {}

_SIBLINGS = [
    group.split()
    for group in (
        "Add Sub Sum",
        "Mul Div",
        "Max Min",
        "Relu LeakyRelu Abs Clip",
        "Sigmoid Tanh Erf HardSigmoid",
        "Sqrt Reciprocal Abs",
        "Softmax LogSoftmax",
        "ReduceMean ReduceSum ReduceMax ReduceL1",
        "MaxPool AveragePool LpPool",
        "MatMul Gemm",
        "Gather GatherElements",
        "LayerNormalization RMSNormalization",
    )
]
_DRAWS = 4
_CLAMPED = ("starts", "ends")
_PASSED_THROUGH = ("Identity", "Transpose", "Reshape", "Cast", "Dropout", "Neg", "Relu")
_CAST_TO = ("float32", "float16", "float64", "int32", "int64", "int8", "uint8", "bool")


def _miss(weight: int) -> Callable[[Miss], Miss]:
    def register(miss: Miss) -> Miss:
        MISSES[miss] = weight
        return miss

    return register


def _some(rng: Rng, call: Call, fits: Callable[[Tensor], object]) -> tuple[int, Tensor]:
    tensors = [(s, x) for s, x in enumerate(call.operands) if x and isinstance(x.value, np.ndarray)]
    if not (found := [(slot, x) for slot, x in tensors if fits(x)]):
        raise Misfit
    return rng.pick(found)


@_miss(9)
def swapped_operands(g: Builder, rng: Rng, call: Call) -> Call | None:
    slot, x = _some(rng, call, lambda x: True)
    other, y = _some(rng, call, lambda y: y is not x and y.dtype == x.dtype)
    return call.with_operand(slot, y).with_operand(other, x)


@_miss(1)
def commuted(g: Builder, rng: Rng, call: Call) -> Call | None:
    return replace(call, operands=call.operands[::-1]) if call.op in COMMUTATIVE else None


@_miss(24)
def another_constant(g: Builder, rng: Rng, call: Call) -> Call | None:
    slot, x = _some(rng, call, lambda x: x.is_constant and x.value.size)
    schema = g.schema(call.op)
    if x.dtype.name in ("int64", "int32") and x.rank == 1 and schema.input(slot) is not schema.data:
        rank = np.ndim(call.operands[0].value) if call.operands[0] else 0
        is_clamped = schema.input(slot).name in _CLAMPED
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


@_miss(5)
def another_type(g: Builder, rng: Rng, call: Call) -> Call | None:
    """Of operands that need not have the data's, such as an exponent or indices."""
    schema = g.schema(call.op)
    slot, x = _some(rng, call, lambda x: x.source and x.dtype.name in _CAST_TO)
    formal = schema.input(slot)
    dtypes = [dtype for dtype in formal.dtypes if dtype.name in _CAST_TO and dtype != x.dtype]
    if formal.shared_type == schema.data.shared_type or not dtypes:
        return None
    dtype, kind = rng.pick(dtypes), formal.shared_type
    for other, y in enumerate(call.operands):
        is_alike = y and isinstance(y.value, np.ndarray) and y.dtype == x.dtype
        if y and y.source and is_alike and schema.input(other).shared_type == kind:
            call = call.with_operand(other, g.leaf(np.asarray(y.value).astype(dtype), y.source))
    return call


@_miss(5)
def numbers_as_vectors(g: Builder, rng: Rng, call: Call) -> Call | None:
    """And the other way round."""
    _, first = _some(rng, call, lambda x: x.is_constant and x.rank < 2 and _is_number(x))
    for slot, x in enumerate(call.operands):
        if x and x.is_constant and _is_number(x) and x.rank == first.rank:
            call = call.with_operand(slot, g.leaf(x.value.reshape(() if x.rank else (1,))))
    return call


@_miss(18)
def another_shape(g: Builder, rng: Rng, call: Call) -> Call | None:
    """Of a leaf, as it might be broadcast to another operand."""
    first = call.operands[0] if call.operands else None
    slot, x = _some(rng, call, lambda x: x.is_constant or (x.source and x is not first))
    _, data = _some(rng, call, lambda y: y is not x)
    own, full = x.shape, data.shape
    axis = rng.below(len(full) or 1)
    shape = rng.pick(
        {
            (1,) * rng.pick((1, 1, 2)) + own: 3,
            (1,) * (len(full) + 1 - len(own)) + own: 4,
            (*own, 1): 2,
            own[1:]: 2,
            (): 1,
            (1,): 2,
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


@_miss(17)
def another_source(g: Builder, rng: Rng, call: Call) -> Call | None:
    slot, x = _some(rng, call, lambda x: x.is_constant or (x.source and rng.chance(50)))
    source = rng.pick({INPUT: 5, OVERRIDABLE: 2, "a node": 3}) if x.is_constant else INITIALIZER
    if source != "a node":
        return call.with_operand(slot, g.leaf(x.value, source, is_free=x.is_free))
    return call.with_operand(slot, _passed_through(g, rng, x, ("Identity", "Cast", "Reshape")))


@_miss(20)
def another_attribute(g: Builder, rng: Rng, call: Call) -> Call | None:
    schema, first = g.schema(call.op), call.operands[0] if call.operands else None
    names = sorted(schema.attributes.keys() - {"num_outputs", "num_scan_inputs", "training_mode"})
    if not names or not first or not isinstance(first.value, np.ndarray):
        return None
    name = rng.pick(names)
    old: Any = call.attributes.get(name, schema.defaults.get(name))
    new: Any = None
    kind = schema.attributes[name]
    if name in call.attributes and rng.chance(15):
        pass
    elif name == "axis":
        new = rng.randrange(-first.rank, first.rank + 1)
    elif name in ("to", "stash_type", "output_dtype"):
        new = onnx_code(np.dtype(rng.pick(_CAST_TO)))
    elif kind == AttributeProto.INT and old in (0, 1):
        new = 1 - old
    elif kind == AttributeProto.FLOAT:
        new = rng.pick((2.0, 0.5, 0.25, 1.0, *[0.0, -1.0] * (name != "epsilon")))
    elif name == "perm" or (name == "axes" and not old and rng.chance(50)):
        new = other_order(rng, list(old or range(first.rank)))
    elif kind == AttributeProto.INTS and old:
        new = other_list(rng, list(old), first.rank, is_clamped=name in _CLAMPED) or None
    else:
        return _from_its_generator(g, rng, call, lambda other: _with_attribute(call, other, name))
    attributes = {key: v for key, v in (call.attributes | {name: new}).items() if v is not None}
    return replace(call, attributes=attributes) if attributes != call.attributes else None


@_miss(14)
def other_axes(g: Builder, rng: Rng, call: Call) -> Call | None:
    """The lists that have a number for each axis, with their axes named in another way."""
    schema, first = g.schema(call.op), call.operands[0] if call.operands else None
    if not (first and ("axes" in schema.attributes or "axes" in schema.slots)):
        return None
    lists = {
        slot: x.value
        for slot, x in enumerate(call.operands)
        if slot and x and x.is_constant and x.rank == 1 and x.value.size
    }
    given = lists.pop(schema.slots.get("axes", 0), call.attributes.get("axes"))
    if not lists:
        return None
    count = min(first.rank, *map(len, lists.values()))
    axes = [int(axis) for axis in (range(count) if given is None else given)]
    if not axes or any(len(numbers) % len(axes) for numbers in lists.values()):
        return None
    kept = list(range(len(axes)))
    kept = kept[rng.below(len(kept)) :] if rng.chance(40) else kept
    kept = other_order(rng, kept) if rng.chance(70) else kept
    for slot, numbers in lists.items():
        call = call.with_operand(slot, g.leaf(numbers.reshape(-1, len(axes))[:, kept].ravel()))
    shift = first.rank * rng.chance(25)
    axes = [axes[at] - shift * (axes[at] >= 0) for at in kept]
    if "axes" in schema.attributes:
        return replace(call, attributes=call.attributes | {"axes": axes})
    return call.with_operand(schema.slots["axes"], g.leaf(np.array(axes, np.int64)))


def _from_its_generator(
    g: Builder, rng: Rng, call: Call, take: Callable[[Call], Call | None]
) -> Call | None:
    """Only an operator's own generator knows all the values that its parts may have."""
    slot = g.schema(call.op).data_slot
    data = call.operands[slot] if slot is not None and slot < len(call.operands) else None
    if not (data and isinstance(data.value, np.ndarray)):
        return None
    others = (drawn_call(g, rng, call.op, data, {}) for _ in range(_DRAWS))
    return next(filter(None, map(take, others)), None)


def _with_attribute(call: Call, other: Call, name: str) -> Call | None:
    value = other.attributes.get(name)
    is_other = isinstance(value, str | int | list | tuple) and value != call.attributes.get(name)
    return replace(call, attributes=call.attributes | {name: value}) if is_other else None


@_miss(8)
def redrawn(g: Builder, rng: Rng, call: Call) -> Call | None:
    """Any node of this operator, on the values that other nodes make for it."""

    def take(other: Call) -> Call:
        for slot, (x, y) in enumerate(zip(call.operands, other.operands, strict=False)):
            other = other.with_operand(slot, x) if x and y and x.maker else other
        return other

    return _from_its_generator(g, rng, call, take)


@_miss(8)
def optional_input_added(g: Builder, rng: Rng, call: Call) -> Call | None:
    schema, given = g.schema(call.op), dict(enumerate(call.operands))
    if schema.inputs and schema.inputs[-1].variadic:
        _, x = _some(rng, call, lambda x: True)
        more = x if rng.chance(30) else g.leaf(rng.values(x.shape, x.dtype), INPUT, is_free=True)
        return replace(call, operands=rng.pick(((*call.operands, more), (more, *call.operands))))
    slots = [n for n, formal in enumerate(schema.inputs) if formal.optional and not given.get(n)]
    if not slots:
        return None
    slot = rng.pick(slots)

    def take(other: Call) -> Call | None:
        x = dict(enumerate(other.operands)).get(slot)
        return call.with_operand(slot, x) if x else None

    return _from_its_generator(g, rng, call, take)


@_miss(5)
def other_optional_outputs(g: Builder, rng: Rng, call: Call) -> Call | None:
    formals = g.schema(call.op).outputs
    if not any(formal.optional for formal in formals[1:]):
        return None
    wanted = [not formal.optional or rng.chance(60) for formal in formals[1:]]
    return replace(call, outputs=(*call.outputs[:1], *wanted))


@_miss(5)
def sibling_operator(g: Builder, rng: Rng, call: Call) -> Call | None:
    others = [op for group in _SIBLINGS if call.op in group for op in group if op != call.op]
    return replace(call, op=rng.pick(others)) if others else None


@_miss(8)
def optional_input_dropped(g: Builder, rng: Rng, call: Call) -> Call | None:
    slots = [
        slot for slot, x in enumerate(call.operands) if x and g.schema(call.op).input(slot).optional
    ]
    return call.with_operand(rng.pick(slots), None) if slots else None


@_miss(6)
def another_operand(g: Builder, rng: Rng, call: Call) -> Call | None:
    """A look-alike in place of the value that the pattern wants, or one operand twice."""
    slot, x = _some(rng, call, lambda x: not x.is_constant or len(call.operands) == 2)
    if rng.chance(35):
        return call.with_operand(
            slot, _some(rng, call, lambda y: y is not x and y.dtype == x.dtype)[1]
        )
    alike = [y for y in g.made if y is not x and (y.shape, y.dtype) == (x.shape, x.dtype)]
    if alike and rng.chance(60):
        return call.with_operand(slot, rng.pick(alike))
    return call.with_operand(slot, g.leaf(rng.values(x.shape, x.dtype), INPUT, is_free=True))


@_miss(7)
def node_in_between(g: Builder, rng: Rng, call: Call) -> Call | None:
    slot, x = _some(rng, call, lambda x: x.maker)
    return call.with_operand(slot, _passed_through(g, rng, x, _PASSED_THROUGH))


def _passed_through(g: Builder, rng: Rng, x: Tensor, ops: tuple[str, ...]) -> Tensor:
    op = rng.pick(ops)
    arguments: dict[str, dict[str, Any]] = {
        "Transpose": {"perm": rng.permutation(x.rank) or None},
        "Reshape": {"shape": list(x.shape)},
        "Cast": {"to": onnx_code(x.dtype)},
    }
    return g.place(g.call(op, x, **arguments.get(op, {})))[0]


@_miss(9)
def producer_in_another_slot(g: Builder, rng: Rng, call: Call) -> Call | None:
    """The operator that the pattern wants before the data comes before another input."""
    slot, x = _some(rng, call, lambda x: x.maker)
    other, y = _some(rng, call, lambda y: y.source)
    assert x.maker
    count = len(g.nodes)
    for _ in range(8):
        shape = rng.pick((y.shape, y.shape, y.shape[::-1], (1, *y.shape)))
        source = g.leaf(y.value.reshape(shape), INPUT)
        try:
            (made, *_) = g.place(drawn_call(g, rng, x.maker.op, source, {}))
        except Misfit:
            continue
        if isinstance(made.value, np.ndarray) and (made.shape, made.dtype) == (y.shape, y.dtype):
            data = g.leaf(rng.values(x.shape, x.dtype), INPUT) if rng.chance(70) else x
            return call.with_operand(other, made).with_operand(slot, data)
        g.take_back(count)
    return None


# Exporters write all of a pattern in one way, which one near miss at a time would seldom reach.
HABITS: dict[Miss | None, int] = {None: 72, commuted: 16, numbers_as_vectors: 12}
