"""Near misses: small changes to any node of any motif, after which it may still look the same.

An optimizer that forgets to check one of these things rewrites a pattern that it should not. A
miss returns None where it does not apply, and one that makes the node invalid is dropped.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import AttributeProto

from opdiff.core.dtypes import float_info, integer_range, is_float, is_integer, onnx_code
from opdiff.core.net import INPUT, OVERRIDABLE
from opdiff.core.values import Array
from opdiff.strategies.graph.builder import Builder, Call, Misfit, Tensor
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
_BROADCASTING = re.compile(
    "Add|Sub|Mul|Div|Pow|Sum|Max|Min|Where|PRelu|MatMul|Gemm|Gather|Greater.*|Less.*|Equal"
    "|(Layer|RMS)Normalization"
)
_PASSED_THROUGH = ("Identity", "Transpose", "Reshape", "Cast", "Dropout", "Neg", "Relu")
_MODES = {"Pad": ("reflect", "edge", "wrap"), "Gelu": ("tanh",), "Resize": ("nearest", "linear")}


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


@_miss(14)
def swapped_operands(g: Builder, rng: Rng, call: Call) -> Call | None:
    slot, x = _some(rng, call, lambda x: True)
    other, y = _some(rng, call, lambda y: y is not x and y.dtype == x.dtype)
    return call.with_operand(slot, y).with_operand(other, x)


@_miss(22)
def another_constant(g: Builder, rng: Rng, call: Call) -> Call | None:
    slot, x = _some(rng, call, lambda x: x.is_constant and x.value.size)
    if (
        x.dtype == np.int64
        and x.rank == 1
        and g.schema(call.op).input(slot) is not g.schema(call.op).data
    ):
        rank = np.ndim(call.operands[0].value) if call.operands[0] else 0
        value = np.array(_other_list(rng, x.value.tolist(), rank), np.int64)
    elif is_float(x.dtype):
        value = _other_floats(rng, x.value)
        if call.op in ("Resize", "Upsample", "Range") and np.abs(value).max() > 16:
            return None  # these set the size of the result
    elif is_integer(x.dtype):
        low, high = integer_range(x.dtype)
        numbers = [0, 1, 2, 3, max(low, -1), *([low, high, high // 2] if high < 2**16 else [])]
        value = np.full_like(x.value, min(rng.pick(numbers), high))
    else:
        value = rng.values(x.shape, x.dtype)
    return call.with_operand(slot, g.leaf(value))


def _other_floats(rng: Rng, value: Array) -> Array:
    info, numbers = float_info(value.dtype), value.astype(np.float64)
    match rng.pick({"plain": 5, "nudged": 4, "scaled": 2, "one element": 2 * (value.size > 1)}):
        case "plain":
            numbers = np.full(value.shape, rng.pick((0, 1, -1, 2, 3, 4, 0.5, 0.25, 6)))
        case "nudged":  # as good as the same, to a check with a tolerance or in a narrower type
            tiny = rng.pick((float(info.smallest_normal) * 64, float(info.eps) ** 4, 1e-7))
            near = 1 + rng.pick((float(info.eps) * 1024, 1e-3))
            numbers = np.where(numbers == 0, tiny, numbers * near)
        case "scaled":
            numbers = numbers * rng.pick((-1, -1, 2, 0.5, 2**-20, 256))
        case _:
            numbers.flat[rng.below(value.size)] += rng.pick((1, -2))
    return np.asarray(numbers).astype(value.dtype)


def _other_list(rng: Rng, numbers: list[int], rank: int) -> list[int]:
    if not numbers:
        return [0]
    at = rng.below(len(numbers))
    number = numbers[at] if abs(numbers[at]) < 2**30 else 0
    if len(numbers) > 1 and rng.chance(25):
        return [numbers[i] for i in rng.permutation(len(numbers))]
    if rng.chance(8):
        return numbers[1:] if len(numbers) > 1 else [number - 1, *numbers]
    other_sign = number + rank if number < 0 else number - rank
    new = rng.pick((number + 1, number + 1, number - 1, number + 2, other_sign, 0, -1))
    return [*numbers[:at], new, *numbers[at + 1 :]]


@_miss(18)
def another_shape(g: Builder, rng: Rng, call: Call) -> Call | None:
    """Of a leaf that is broadcast."""
    if call.op.endswith("uantizeLinear") and len(call.operands) > 1:
        return _as_vectors(g, call)
    if not _BROADCASTING.fullmatch(call.op):
        return None
    first = call.operands[0]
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
    return call.with_operand(slot, g.leaf(np.resize(x.value, shape), x.source))


def _as_vectors(g: Builder, call: Call) -> Call | None:
    """One scale and zero point for a whole tensor may also be written with an axis."""
    data, *parameters = call.operands
    if any(x and (x.rank or not x.source) for x in parameters):
        return None
    return replace(
        call, operands=(data, *(x and g.leaf(x.value[None], x.source) for x in parameters))
    )


@_miss(10)
def another_source(g: Builder, rng: Rng, call: Call) -> Call | None:
    slot, x = _some(rng, call, lambda x: x.is_constant)
    source = rng.pick({INPUT: 5, OVERRIDABLE: 2, "a node": 3})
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
        new = onnx_code(np.dtype(rng.pick(("float32", "float16", "float64", "int32", "uint8"))))
    elif kind == AttributeProto.INT and old in (0, 1):
        new = 1 - old
    elif kind == AttributeProto.FLOAT:
        new = rng.pick((2.0, 0.5, 0.25, 1.0, *[0.0, -1.0] * (name != "epsilon")))
    elif name == "perm":
        new = rng.permutation(first.rank)
    elif kind == AttributeProto.INTS and old:
        new = _other_list(rng, list(old), first.rank)
    elif name in ("mode", "approximate") and call.op in _MODES:
        new = rng.pick(_MODES[call.op])
    attributes = {key: v for key, v in (call.attributes | {name: new}).items() if v is not None}
    return replace(call, attributes=attributes) if attributes != call.attributes else None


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
