"""Edits that leave a case with fewer nodes, outputs or runs. They know no operator's meaning."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import replace

import numpy as np
from onnx import GraphProto, NodeProto
from onnx.numpy_helper import to_array

from opdiff.core.expectation import example_of
from opdiff.core.net import INITIALIZER, INPUT, RANKS_ONLY, Leaf, Net
from opdiff.core.nodes import copied, given_names, needed, nested, reads, renamed, subgraphs
from opdiff.core.values import Value
from opdiff.oracles.evaluate import Trace
from opdiff.oracles.functions import function_body

Known = Sequence[Trace]  # of each run of the net in hand
Edit = Callable[[Net, Known], Iterator[Net]]
# A bug that needs some node beside it gets one of these, which are easy to follow by hand.
FILLERS = ("Neg", "Abs")
_BYPASS_DEPTH = 3


def values_of(name: str, known: Known) -> tuple[Value, ...]:
    return tuple(example_of(trace.values.get(name)) for trace in known)


def with_node(net: Net, place: int, *nodes: NodeProto) -> Net:
    return replace(net, nodes=(*net.nodes[:place], *nodes, *net.nodes[place + 1 :]))


def with_leaves(net: Net, leaves: Mapping[str, Leaf]) -> Net:
    return replace(net, leaves={**net.leaves, **leaves})


def plainer_session(net: Net, known: Known) -> Iterator[Net]:
    for run in range(net.runs if net.runs > 1 else 0):
        yield with_leaves(
            net, {n: replace(x, values=(x.value(run),)) for n, x in net.leaves.items()}
        )
    if any(leaf.dims for leaf in net.leaves.values()):
        yield with_leaves(net, {n: replace(x, dims=()) for n, x in net.leaves.items()})
    if net.threads > 1:
        yield replace(net, threads=1)
    if net.declares != RANKS_ONLY:
        yield replace(net, declares=RANKS_ONLY)


def fewer_outputs(net: Net, known: Known) -> Iterator[Net]:
    if len(net.outputs) > 1:
        yield from (replace(net, outputs=(name,)) for name in net.outputs)
    if len(net.outputs) > 2:
        yield from (
            replace(net, outputs=tuple(n for n in net.outputs if n != name)) for name in net.outputs
        )


def earlier_end(net: Net, known: Known) -> Iterator[Net]:
    """A value on the way becomes the only output, or takes the place of one."""
    for place in _halves_first(len(net.nodes) - 1):
        yield replace(net, outputs=tuple(filter(None, net.nodes[place].output)))
    for node in net.nodes if len(net.outputs) > 1 else ():
        inner = [name for name in reads(node) if name not in net.leaves]
        if inner and set(node.output) & set(net.outputs):
            kept = [name for name in net.outputs if name not in node.output]
            yield replace(net, outputs=tuple(dict.fromkeys([*kept, *inner])))


def _halves_first(count: int) -> list[int]:
    """All places, in the order in which bisection would meet them."""
    return sorted(range(count), key=lambda place: -((place + 1) & -(place + 1)))


def later_start(net: Net, known: Known) -> Iterator[Net]:
    """A node's results become inputs, or constants if that is all that they came from."""
    for place in reversed(range(len(net.nodes))):
        node = net.nodes[place]
        if set(node.output) & set(net.outputs):
            continue
        _, sources = needed(net.nodes[: place + 1], node.output)
        is_fed = any(net.leaves[name].source == INPUT for name in sources & net.leaves.keys())
        for source in (INPUT, INITIALIZER) if is_fed else (INITIALIZER, INPUT):
            leaves = {
                name: Leaf(values_of(name, known), source) for name in filter(None, node.output)
            }
            if source == INPUT or _are_constants(leaves):
                yield with_leaves(with_node(net, place), leaves)


def _are_constants(leaves: Mapping[str, Leaf]) -> bool:
    return all(len(x.values) == 1 and isinstance(x.values[0], np.ndarray) for x in leaves.values())


def bypass(net: Net, known: Known) -> Iterator[Net]:
    """Those that read a node's result read what it came from instead."""
    makers = {name: node for node in net.nodes for name in node.output}
    for place, node in enumerate(net.nodes):
        name, dtype = node.output[0], getattr(values_of(node.output[0], known)[0], "dtype", None)
        sources, frontier = [], reads(node)
        for _ in range(_BYPASS_DEPTH):
            sources += frontier
            frontier = [reads(makers[n])[0] for n in frontier if n in makers and reads(makers[n])]
        alike = [n for n in sources if getattr(values_of(n, known)[0], "dtype", None) == dtype]
        for source in list(dict.fromkeys(alike))[:3]:
            if name not in net.outputs or not (source in net.leaves or source in net.outputs):
                yield with_node(net, place).renamed({name: source})


def merged_twins(net: Net, known: Known) -> Iterator[Net]:
    """Of two like nodes one goes, since an optimizer may merge them before it does anything."""
    firsts: dict[tuple[str, ...], NodeProto] = {}
    for place, node in enumerate(net.nodes):
        first = firsts.setdefault((node.op_type, *node.input), node)
        if first is not node and len(node.output) == 1 and node.output[0] not in net.outputs:
            yield with_node(net, place).renamed({node.output[0]: first.output[0]})


def inline(net: Net, known: Known) -> Iterator[Net]:
    """A branch, one trip of a loop, or a function's body stands in place of the node."""
    functions = {(f.domain, f.name): f for f in net.functions}
    for place, node in enumerate(net.nodes):
        if function := functions.get((node.domain, node.op_type)):
            given = dict(zip(function.input, node.input, strict=False))
            named = dict.fromkeys(function.input, "") | given
            inlined = _inlined(net, place, function_body(function, node), named, 0)
            yield from _without_idle_functions(inlined)
            yield inlined
        for body in subgraphs(node) if node.op_type in ("If", "Loop") else ():
            names = [info.name for info in body.input]
            counters = zip(names, (np.array(0, np.int64), np.array(True)), strict=False)
            start = with_leaves(
                net, {name: Leaf((value,), INITIALIZER) for name, value in counters}
            )
            given = dict(zip(names, [*names[:2], *node.input[2:]], strict=False))
            yield _inlined(start, place, body, given, skipped=node.op_type == "Loop")
    yield from _without_idle_functions(net)


def _without_idle_functions(net: Net) -> Iterator[Net]:
    called = {(node.domain, node.op_type) for node in nested(net.nodes)}
    if net.functions and called.isdisjoint((f.domain, f.name) for f in net.functions):
        opsets = {d: v for d, v in net.opsets.items() if d not in {f.domain for f in net.functions}}
        yield replace(net, functions=(), opsets=opsets)


def _inlined(net: Net, place: int, body: GraphProto, given: dict[str, str], skipped: int) -> Net:
    outputs, prefix = net.nodes[place].output, net.nodes[place].output[0] + "_"
    local = [*(t.name for t in body.initializer), *(n for node in body.node for n in node.output)]
    results = dict(zip((info.name for info in body.output[skipped:]), outputs, strict=False))
    names = {name: prefix + name for name in local} | results | given
    leaves = {names[t.name]: Leaf((to_array(t),), INITIALIZER) for t in body.initializer}
    nodes = (renamed(node, lambda name: names.get(name, name)) for node in body.node)
    return with_leaves(with_node(net, place, *nodes), leaves)


def smaller_bodies(net: Net, known: Known) -> Iterator[Net]:
    """Bypasses a node inside a subgraph that has to stay."""
    for place, node in enumerate(net.nodes):
        for index, body in enumerate(subgraphs(node)):
            returned = {info.name for info in body.output}
            for position, inner in enumerate(body.node):
                if not inner.input or len(inner.output) != 1:
                    continue
                edited, source, result = copied(node), inner.input[0], inner.output[0]
                nodes = subgraphs(edited)[index].node
                if inner.op_type != "Identity":
                    nodes[position].CopyFrom(_unary("Identity", source, result))
                    yield with_node(net, place, edited)
                elif result not in returned:
                    del nodes[position]
                    yield with_node(net, place, edited).renamed({result: source})


def _unary(op: str, source: str, result: str) -> NodeProto:
    return NodeProto(op_type=op, input=[source], output=[result])


def fillers(net: Net, known: Known) -> Iterator[Net]:
    """A node that only has to be there becomes the plainest one."""
    for place, node in enumerate(net.nodes if len(net.nodes) > 1 else ()):
        if node.op_type in FILLERS:
            continue
        for name in (name for name in reads(node) if name not in net.leaves):
            yield with_node(net, place, _unary(_filler(name, known), name, node.output[0]))
        if node.output[0] not in net.outputs:
            name, op = node.output[0] + "_", _filler(node.output[0], known)
            values = values_of(node.output[0], known)
            if all(isinstance(v, np.ndarray) and v.dtype.kind in "fiu" for v in values):
                leaf = Leaf(tuple(np.asarray(-v if op == "Neg" else v) for v in values))  # type: ignore[operator]
                yield with_leaves(
                    with_node(net, place, _unary(op, name, node.output[0])), {name: leaf}
                )


def _filler(name: str, known: Known) -> str:
    value = values_of(name, known)[0]
    return "Abs" if isinstance(value, np.ndarray) and value.dtype.kind == "u" else "Neg"


def other_filler(net: Net, op: str) -> Net:
    """With another plain operator in place of this one."""
    for place, node in enumerate(net.nodes):
        if node.op_type == op:
            other = _unary("Sign" if op == "Abs" else "Abs", node.input[0], node.output[0])
            net = with_node(net, place, other)
    return net


def left_out(net: Net, known: Known, names: Set[str]) -> Net:
    """Without the nodes that make these values. Their results are fed, their operands returned."""
    is_out = [any(not names.isdisjoint(n.output) for n in nested([node])) for node in net.nodes]
    out, kept = (
        [n for n, flag in zip(net.nodes, is_out, strict=True) if flag is each]
        for each in (True, False)
    )
    leaves = {name: Leaf(values_of(name, known)) for node in out for name in node.output if name}
    made = {name for node in kept for name in node.output}
    loose = (*net.outputs, *(name for node in out for name in reads(node)))
    outputs = tuple(dict.fromkeys(name for name in loose if name in made))
    return replace(with_leaves(net, leaves), nodes=tuple(kept), outputs=outputs).pruned()


def tidied(net: Net) -> Net:
    """With short names that say nothing of where it came from."""
    counts = dict.fromkeys("xcty", 0)
    names: dict[str, str] = {}
    nodes = list(nested(net.nodes))
    inner = [name for node in nodes for body in subgraphs(node) for name in given_names(body)]
    for name in (*net.leaves, *inner, *(name for node in nodes for name in node.output)):
        leaf = net.leaves.get(name)
        given = "x" if leaf and leaf.source == INPUT else "c"
        kind = "y" if name in net.outputs else given if leaf else "t"
        if name and name not in names:
            counts[kind] += 1
            names[name] = f"{kind}{counts[kind]}"
    names = {old: new[0] if counts[new[0]] == 1 else new for old, new in names.items()}
    tidy = net.renamed(names)
    for node in nested(tidy.nodes):
        for field in ("name", "doc_string", "metadata_props"):
            node.ClearField(field)
        for body in subgraphs(node):
            body.name, body.doc_string = "body", ""
    symbols = list(dict.fromkeys(d for leaf in tidy.leaves.values() for d in leaf.dims if d))
    dims = {n: tuple(d and f"n{symbols.index(d)}" for d in x.dims) for n, x in tidy.leaves.items()}
    leaves = {name: replace(leaf, dims=dims[name]) for name, leaf in tidy.leaves.items()}
    return replace(tidy, leaves=leaves)


CUTS: tuple[Edit, ...] = (fewer_outputs, earlier_end)
NODE_EDITS: tuple[Edit, ...] = (
    *CUTS,
    later_start,
    plainer_session,
    inline,
    merged_twins,
    bypass,
    smaller_bodies,
    fillers,
)
REWIRING: tuple[Edit, ...] = (earlier_end, later_start, bypass, fillers)
