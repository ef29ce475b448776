"""Near misses in a node's operator, attributes, and optional inputs and outputs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import AttributeProto

from opdiff.core.dtypes import onnx_code
from opdiff.core.net import INPUT
from opdiff.strategies.graph.builder import Builder, Call
from opdiff.strategies.graph.misses.registry import CAST_TO, CLAMPED, miss, some_operand
from opdiff.strategies.graph.other_values import other_list, other_order
from opdiff.strategies.graph.rng import Rng
from opdiff.strategies.graph.single_nodes import drawn_call, options_of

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
_DRAWS, _LARGEST_COUNT = 4, 1024


@miss(6, per_attribute=12)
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
        call = _along(g, rng, call, old or 0, new)
    elif name in ("to", "stash_type", "output_dtype"):
        new = onnx_code(np.dtype(rng.pick(CAST_TO)))
    elif kind == AttributeProto.INT and old in (0, 1):
        new = 1 - old
    elif kind == AttributeProto.INT and old and abs(old) < _LARGEST_COUNT and rng.chance(60):
        new = rng.pick((old + 1, old - 1, old // 2, 2 * old, 8 * old, 32 * old))
    elif kind == AttributeProto.STRING and (options := options_of(call.op, schema.version, name)):
        new = rng.pick([option for option in options if option != old] or options)
    elif kind == AttributeProto.FLOAT:
        new = rng.pick((2.0, 0.5, 0.25, 1.0, *((-1e-3,) if name == "epsilon" else (0.0, -1.0))))
    elif name == "perm" or (name == "axes" and not old and rng.chance(50)):
        new = other_order(rng, list(old or range(first.rank)))
    elif kind == AttributeProto.INTS and old:
        new = other_list(rng, list(old), first.rank, is_clamped=name in CLAMPED) or None
    else:
        return _from_its_generator(g, rng, call, lambda other: _with_attribute(call, other, name))
    attributes = {key: v for key, v in (call.attributes | {name: new}).items() if v is not None}
    return replace(call, attributes=attributes) if attributes != call.attributes else None


def _along(g: Builder, rng: Rng, call: Call, old: int, new: int) -> Call:
    """Constants that have a number for each place on the old axis get one for the new."""
    shape = call.operands[0].shape if call.operands[0] else ()
    if not all(-len(shape) <= axis < len(shape) for axis in (old, new)):
        return call
    for slot, x in enumerate(call.operands):
        if slot and x and x.is_constant and x.shape == (shape[old],) and x.dtype != np.int64:
            call = call.with_operand(slot, g.leaf(np.resize(x.value, shape[new])))
    return call


@miss(14)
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
    data = g.data_of(call)
    if not (data and isinstance(data.value, np.ndarray)):
        return None
    others = (drawn_call(g, rng, call.op, data, {}) for _ in range(_DRAWS))
    return next(filter(None, map(take, others)), None)


def _with_attribute(call: Call, other: Call, name: str) -> Call | None:
    value = other.attributes.get(name)
    is_other = isinstance(value, str | int | list | tuple) and value != call.attributes.get(name)
    return replace(call, attributes=call.attributes | {name: value}) if is_other else None


@miss(5, per_attribute=3)
def redrawn(g: Builder, rng: Rng, call: Call) -> Call | None:
    """Any node of this operator, on the values that other nodes make for it."""

    def take(other: Call) -> Call:
        for slot, (x, y) in enumerate(zip(call.operands, other.operands, strict=False)):
            other = other.with_operand(slot, x) if x and y and x.maker else other
        return other

    return _from_its_generator(g, rng, call, take)


@miss(8)
def optional_input_added(g: Builder, rng: Rng, call: Call) -> Call | None:
    schema, given = g.schema(call.op), dict(enumerate(call.operands))
    if schema.inputs and schema.inputs[-1].variadic:
        _, x = some_operand(rng, call, lambda x: True)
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


@miss(5)
def other_optional_outputs(g: Builder, rng: Rng, call: Call) -> Call | None:
    formals = g.schema(call.op).outputs
    if not any(formal.optional for formal in formals[1:]):
        return None
    wanted = [not formal.optional or rng.chance(60) for formal in formals[1:]]
    return replace(call, outputs=(*call.outputs[:1], *wanted))


@miss(15)
def other_count_of_outputs(g: Builder, rng: Rng, call: Call) -> Call | None:
    """Where that alone says how the data is divided."""
    if call.op != "Split":
        return None
    count = rng.pick([n for n in (1, 2, 3, 4) if n != len(call.outputs)])
    attributes = {"axis": call.attributes.get("axis", 0)}
    attributes |= {"num_outputs": count} if "num_outputs" in g.schema(call.op).attributes else {}
    return Call(call.op, call.operands[:1], attributes, (True,) * count)


@miss(5)
def sibling_operator(g: Builder, rng: Rng, call: Call) -> Call | None:
    others = [op for group in _SIBLINGS if call.op in group for op in group if op != call.op]
    return replace(call, op=rng.pick(others)) if others else None


@miss(8)
def optional_input_dropped(g: Builder, rng: Rng, call: Call) -> Call | None:
    slots = [
        slot for slot, x in enumerate(call.operands) if x and g.schema(call.op).input(slot).optional
    ]
    return call.with_operand(rng.pick(slots), None) if slots else None


@miss(7)
def omitted_by_name(g: Builder, rng: Rng, call: Call) -> Call | None:
    """An optimizer may count a node's inputs, and not look whether the last ones are there."""
    formals = g.schema(call.op).inputs
    slots = [slot for slot, formal in enumerate(formals) if formal.optional]
    if not slots or formals[-1].variadic:
        return None
    return replace(call.with_operand(rng.pick((slots[-1], *slots)), None), is_padded=True)
