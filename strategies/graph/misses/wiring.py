"""Near misses in where a node's operands come from."""

from dataclasses import replace
from typing import Any

import numpy as np

from opdiff.core.dtypes import onnx_code
from opdiff.core.net import INITIALIZER, INPUT, OVERRIDABLE
from opdiff.oracles.graph_traits import COMMUTATIVE
from opdiff.strategies.graph.builder import Builder, Call, Misfit, Tensor
from opdiff.strategies.graph.misses.registry import miss, some_operand
from opdiff.strategies.graph.rng import Rng
from opdiff.strategies.graph.single_nodes import drawn_call

_PASSED_THROUGH = ("Identity", "Transpose", "Reshape", "Cast", "Dropout", "Neg", "Relu")


@miss(9)
def swapped_operands(g: Builder, rng: Rng, call: Call) -> Call | None:
    slot, x = some_operand(rng, call, lambda x: True)
    other, y = some_operand(rng, call, lambda y: y is not x and y.dtype == x.dtype)
    return call.with_operand(slot, y).with_operand(other, x)


@miss(1)
def commuted(g: Builder, rng: Rng, call: Call) -> Call | None:
    return replace(call, operands=call.operands[::-1]) if call.op in COMMUTATIVE else None


@miss(17)
def another_source(g: Builder, rng: Rng, call: Call) -> Call | None:
    slot, x = some_operand(rng, call, lambda x: x.is_constant or (x.source and rng.chance(50)))
    source = rng.pick({INPUT: 5, OVERRIDABLE: 2, "a node": 3}) if x.is_constant else INITIALIZER
    if source != "a node":
        return call.with_operand(slot, g.leaf(x.value, source, is_free=x.is_free))
    return call.with_operand(slot, _passed_through(g, rng, x, ("Identity", "Cast", "Reshape")))


@miss(6)
def another_operand(g: Builder, rng: Rng, call: Call) -> Call | None:
    """A look-alike in place of the value that the pattern wants, or one operand twice."""
    slot, x = some_operand(rng, call, lambda x: not x.is_constant or len(call.operands) == 2)
    if rng.chance(35):
        return call.with_operand(
            slot, some_operand(rng, call, lambda y: y is not x and y.dtype == x.dtype)[1]
        )
    alike = [y for y in g.made if y is not x and (y.shape, y.dtype) == (x.shape, x.dtype)]
    if alike and rng.chance(60):
        return call.with_operand(slot, rng.pick(alike))
    return call.with_operand(slot, g.leaf(rng.values(x.shape, x.dtype), INPUT, is_free=True))


@miss(10)
def node_in_between(g: Builder, rng: Rng, call: Call) -> Call | None:
    """Or before the pattern. Often it is of an operator that the user asked for."""
    slot, x = some_operand(rng, call, lambda x: not x.is_constant)
    if not (g.wanted and rng.chance(60)):
        return call.with_operand(slot, _passed_through(g, rng, x, _PASSED_THROUGH))
    missing = sorted(g.wanted - {call.op, *(step.op for step in g.trace.steps)})
    (made, *_) = g.place(drawn_call(g, rng, rng.pick(missing or sorted(g.wanted)), x, {}))
    return call.with_operand(slot, made) if isinstance(made.value, np.ndarray) else None


def _passed_through(g: Builder, rng: Rng, x: Tensor, ops: tuple[str, ...]) -> Tensor:
    op = rng.pick(ops)
    arguments: dict[str, dict[str, Any]] = {
        "Transpose": {"perm": rng.permutation(x.rank) or None},
        "Reshape": {"shape": list(x.shape)},
        "Cast": {"to": onnx_code(x.dtype)},
    }
    return g.place(g.call(op, x, **arguments.get(op, {})))[0]


def _is_seldom_inner(rng: Rng, x: Tensor) -> bool:
    """A new node inside a pattern mostly keeps it from matching."""
    return bool(x.maker) and rng.chance(20)


@miss(10)
def of_unknown_shape(g: Builder, rng: Rng, call: Call) -> Call | None:
    """Shape inference cannot tell an operand's lengths, and mostly not its rank either."""
    slot, x = some_operand(rng, call, lambda x: x.source == INPUT or _is_seldom_inner(rng, x))
    shape = g.leaf(np.array(x.shape, np.int64), INPUT)
    shape.dims = ("",) if rng.chance(75) else ()
    return call.with_operand(slot, g.place(g.call("Reshape", x, shape))[0])


@miss(6)
def from_a_later_output(g: Builder, rng: Rng, call: Call) -> Call | None:
    """A rewrite that moves an edge may take it to begin at its node's first output."""
    slot, x = some_operand(rng, call, lambda x: x.is_free or _is_seldom_inner(rng, x))
    if not (x.rank and x.value.size):
        return None
    count = rng.pick((2, 3, 3, 4))
    others = [rng.values(x.shape, x.dtype) for _ in range(count - 1)]
    if x.maker:
        (whole,) = g.place(g.call("Concat", *others, x, axis=0))
    else:
        whole = g.leaf(np.concatenate([*others, x.value]), INPUT, is_free=True)
    said = count if "num_outputs" in g.schema("Split").attributes else None
    parts = g.place(g.call("Split", whole, outputs=count, num_outputs=said))
    return call.with_operand(slot, parts[-1])


@miss(9)
def producer_in_another_slot(g: Builder, rng: Rng, call: Call) -> Call | None:
    """The operator that the pattern wants before the data comes before another input."""
    slot, x = some_operand(rng, call, lambda x: x.maker)
    other, y = some_operand(rng, call, lambda y: y.source)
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
