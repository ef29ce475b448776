"""Ways to grow a graph that are not motifs: one more node, a repeated one, or a subgraph."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, helper
from onnx.numpy_helper import from_array

from opdiff.core.dtypes import DTYPES, onnx_code
from opdiff.core.expectation import Expectation, Unspecified, example_of
from opdiff.core.net import INITIALIZER, INPUT
from opdiff.core.nodes import needed, renamed
from opdiff.strategies.graph.builder import Call, Misfit, Tensor, all_of_use
from opdiff.strategies.graph.single_nodes import drawn_call
from opdiff.strategies.graph.sketch import Sketch


def grow(g: Sketch, op: str, *, insist: bool = False) -> None:
    """Adds a node on a value of the graph. One that is insisted on may take new inputs instead."""
    recent = g.made[-6:] or [g.input(g.shape(g.pick((1, 2, 2, 3, 4))))]
    try:
        recent = [x for x in recent if x.dtype in g.schema(op).data.dtypes]
    except Misfit:
        return
    for attempt in range(min(len(recent) + 1, 3) if recent else 0):
        x = recent[-1] if not attempt and g.chance(75) else g.pick(recent)
        with contextlib.suppress(Misfit):
            g.place(_sharing(g, drawn_call(g, g.rng, op, x, {})), _is_lively(g, x))
            return
    for attempt in range(40 if insist else 1):
        with contextlib.suppress(Misfit):
            dtype = g.dtype if attempt < 4 else g.pick(g.schema(op).data.dtypes)
            call = drawn_call(g, g.rng, op, dtype, {})
            g.place(call, _is_specified if attempt > 20 else None)
            return


def _sharing(g: Sketch, call: Call) -> Call:
    """Puts other values of the graph, or new inputs, in place of some free constants."""
    for slot, x in enumerate(call.operands):
        if x and x.is_free and x.is_constant and g.chance(50):
            alike = [y for y in g.made if (y.shape, y.dtype) == (x.shape, x.dtype)]
            if alike or g.chance(30):
                other = g.pick(alike) if alike else g.leaf(x.value, INPUT, is_free=True)
                call = call.with_operand(slot, other)
    return call


def _is_lively(g: Sketch, x: Tensor) -> Callable[[list[Expectation]], bool]:
    """A result that is all one value, or empty, would hide whatever went wrong before it."""

    def is_dull(value: object) -> bool:
        if not isinstance(value, np.ndarray) or value.size == 1:
            return False
        return not value.size or bool((value == value.flat[0]).all())

    tolerant = g.chance(8)
    return lambda results: (
        all_of_use(results)
        and (tolerant or not is_dull(example_of(results[0])) or is_dull(x.value))
    )


def _is_specified(results: Sequence[Expectation]) -> bool:
    return not any(isinstance(result, Unspecified) for result in results)


def repeat(g: Sketch) -> None:
    """The same node again, or nearly: optimizers merge what they take to be equal."""
    x = g.pick(g.made[-4:]) if g.made else None
    if not x or not x.maker or any(isinstance(v, GraphProto) for v in x.maker.attributes.values()):
        raise Misfit
    copies = [
        o and (g.leaf(o.value) if o.is_constant and g.chance(60) else o) for o in x.maker.operands
    ]
    g.miss_percent = 70
    again, *_ = g.add(replace(x.maker, operands=tuple(copies)))
    g.miss_percent = 0
    if not isinstance(again.value, np.ndarray):
        return
    try:
        g(g.pick(("Sub", "Add", "Max")), x, again)
    except Misfit:  # they differ in shape, or are no numbers
        g.close(x)
        g.close(again)


def fold(g: Sketch, piece: Callable[[], None]) -> None:
    """A piece that depends on no input, which the graph then uses."""
    made, leaves, g.made = g.made, set(g.leaves), []
    try:
        piece()
    finally:
        g.made = made + g.made
        for name in g.leaves.keys() - leaves - g.types.keys():
            g.leaves[name].source = INITIALIZER
    if g.made:
        g.miss_percent = 0
        y = g.made[-1]
        x = g.input(y.shape, y.dtype)
        if y.dtype in g.schema("Add").data.dtypes:
            g(g.pick(("Add", "Mul", "Sub")), x, y)
        elif y.rank:
            g("Concat", x, y, axis=0)


def nest(g: Sketch, piece: Callable[[], None], op: str) -> None:
    """A piece as the body of an If or a Loop. It reads the values of the graph around it."""
    count, known = len(g.nodes), len(g.made)
    piece()
    if len(g.made) == known or any(n in g.types for node in g.nodes[count:] for n in node.output):
        return
    result = g.made[-1]
    nodes, live = needed(g.take_back(count), [result.name])
    body = helper.make_graph(nodes, g.new_name("body"), [], [_ranked(result.name, result)])
    outer = [x for x in (*g.leaves.values(), *g.made) if x.name in live]
    if g.chance(40):
        _keep_constants_inside(g, body, [x for x in outer if x.is_constant])
    g.miss_percent = 0
    g.place(_if(g, body, result) if op == "If" else _loop(g, body, result, outer))


def _keep_constants_inside(g: Sketch, body: GraphProto, constants: list[Tensor]) -> None:
    names = {x.name: g.new_name("c") for x in constants}
    body.initializer.extend(from_array(x.value, names[x.name]) for x in constants)
    _rename_in(body, names)


def _rename_in(body: GraphProto, names: dict[str, str]) -> None:
    nodes = [renamed(node, lambda name: names.get(name, name)) for node in body.node]
    del body.node[:]
    body.node.extend(nodes)


def _ranked(name: str, like: Tensor) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx_code(like.dtype), [None] * like.rank)


def _if(g: Sketch, taken: GraphProto, result: Tensor) -> Call:
    name, other = g.new_name("t"), g.weight(*result.shape, dtype=result.dtype)
    node = NodeProto(op_type="Identity", input=[other.name], output=[name])
    spare = helper.make_graph([node], g.new_name("body"), [], [_ranked(name, result)])
    holds = g.chance(50)
    condition = g.leaf(np.array(holds), g.pick((INPUT, INITIALIZER)))
    then, otherwise = (taken, spare) if holds else (spare, taken)
    return g.call("If", condition, then_branch=then, else_branch=otherwise)


def _loop(g: Sketch, body: GraphProto, result: Tensor, outer: list[Tensor]) -> Call:
    """The result is carried to the next trip if it can be, and else stacked."""
    trip, going, still = (g.new_name("t") for _ in range(3))
    scalars = {trip: DTYPES["int64"], going: DTYPES["bool"], still: DTYPES["bool"]}
    infos = [helper.make_tensor_value_info(n, onnx_code(d), []) for n, d in scalars.items()]
    body.input.extend(infos[:2])
    body.output.insert(0, infos[2])
    body.node.append(NodeProto(op_type="Identity", input=[going], output=[still]))
    carried = [
        x
        for x in outer
        if x.name not in g.types
        and not x.is_constant
        and (x.shape, x.dtype) == (result.shape, result.dtype)
    ][:1]
    for x in carried:
        body.input.append(_ranked(g.new_name("t"), x))
        _rename_in(body, {x.name: body.input[-1].name})
    return g.call("Loop", np.array(g.pick((1, 2, 2, 3)), np.int64), None, *carried, body=body)
