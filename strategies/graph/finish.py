"""How a grown graph is written as a model: its outputs, its declared shapes, and its runs."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from opdiff.core.case import Case
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.net import (
    ALL_SHAPES,
    CONSTANT,
    INITIALIZER,
    INPUT,
    OUTPUT_SHAPES,
    RANKS_ONLY,
    Leaf,
    Net,
)
from opdiff.core.nodes import reads
from opdiff.oracles.trace import traced, traces_of
from opdiff.strategies.features import SYMBOLIC, UNNAMED, features_of, redeclare
from opdiff.strategies.graph.builder import Tensor, all_of_use
from opdiff.strategies.graph.rng import Rng
from opdiff.strategies.graph.sketch import Sketch


def finished(g: Sketch, rng: Rng, *, one_run: bool) -> Case:
    _read_side_results(g, rng)
    return conformed(_written(g, rng, one_run), g)


def _read_side_results(g: Sketch, rng: Rng) -> None:
    """Of nodes with several. Most rewrites keep away from one that makes an output of the graph."""
    read = {name for node in g.nodes for name in reads(node)}
    several = (node for node in g.nodes if len(node.output) > 1 and rng.chance(50))
    loose = {name for node in several for name in node.output} - read
    for x in [x for x in g.made if x.name in loose and isinstance(x.value, np.ndarray)]:
        if rng.chance(75):
            g.close(x)


def conformed(case: Case, g: Sketch) -> Case:
    """Written and run without the features that are left out. Its nodes have none of them."""
    without = g.constraints.without
    if barred := without and without & features_of(case):
        net, leaves = Net.of(case), {}
        for name, leaf in net.leaves.items():
            source = INPUT if g.constraints.bars(" source", leaf.source) else leaf.source
            values = leaf.values[:1] if barred & {"reruns", "resized-reruns"} else leaf.values
            leaves[name] = replace(leaf, values=values, source=source)
        case = traced(replace(net, leaves=leaves), g.profile)
        if without & {SYMBOLIC, UNNAMED}:
            redeclare(case, without, traces_of(case, g.profile))
        # An output's shape may change with the values.
        if len(case.inputs) > 1 and without & features_of(case):
            return conformed(replace(case, inputs=case.inputs[:1]), g)
    return case


def _written(g: Sketch, rng: Rng, one_run: bool) -> Case:
    read = {name for node in g.nodes for name in reads(node)}
    outputs = []
    for node in g.nodes:
        loose = [name for name in node.output if name and name not in read]
        is_used = not read.isdisjoint(node.output)
        kept = [name for name in loose if rng.chance(60)]
        outputs += kept or ([] if is_used else loose[:1])
    outputs += [name for name in dict.fromkeys(g.tapped) if name in read & g.trace.values.keys()]
    net = g.net(outputs, read)
    values = {n: v for n, v in g.trace.values.items() if n in read or n not in g.leaves}
    trace = replace(g.trace, values=values)
    leaves = _as_nodes(g, net.leaves) if rng.chance(12) else net.leaves
    is_symbolic = rng.chance(g.symbolic_percent)
    leaves = _symbolic(g, rng, leaves) if is_symbolic else leaves
    shapes = rng.pick({RANKS_ONLY: 60, OUTPUT_SHAPES: 28, ALL_SHAPES: 12})
    net = replace(net, leaves=leaves, declares=RANKS_ONLY if is_symbolic else shapes)
    if rng.chance(25 if is_symbolic else 2) and not one_run:
        with contextlib.suppress(InvalidCase, NoOracle):
            case = traced(_with_second_run(g.leaves, rng, net), g.profile, first=trace)
            steps = traces_of(case, g.profile)[-1].steps
            if all(all_of_use(s.outputs) and not g.constraints.distance(s) for s in steps):
                return case
    return traced(net, g.profile, first=trace)


def _as_nodes(g: Sketch, leaves: Mapping[str, Leaf]) -> dict[str, Leaf]:
    takes = g.schema("Constant").outputs[0].dtypes
    names = [
        n for n, leaf in leaves.items() if leaf.source == INITIALIZER and g.leaves[n].dtype in takes
    ]
    room = g.most_nodes - g.size
    return {**leaves, **{name: replace(leaves[name], source=CONSTANT) for name in names[:room]}}


def _symbolic(g: Sketch, rng: Rng, leaves: Mapping[str, Leaf]) -> dict[str, Leaf]:
    """Axes of one name must be equally long, so they are named for their length."""
    axes, named = rng.pick((1, 2, 9)), rng.chance(70)
    changed = dict(leaves)
    for name, leaf in leaves.items():
        if leaf.source == INPUT and name not in g.types:
            shape = g.leaves[name].shape[:axes]
            changed[name] = replace(leaf, dims=tuple(f"n{length}" * named for length in shape))
    return changed


def _with_second_run(drawn: Mapping[str, Tensor], rng: Rng, net: Net) -> Net:
    """New values, and one symbolic length longer."""
    free = {n: leaf for n, leaf in net.leaves.items() if leaf.source == INPUT and drawn[n].is_free}
    lengths = [n for name, leaf in free.items() for n in drawn[name].shape[: len(leaf.dims)]]
    longer = rng.pick(lengths) if lengths else None
    leaves = dict(net.leaves)
    for name, leaf in leaves.items():
        x = drawn[name]
        if name in free:
            shape = [n + (n == longer and axis < len(leaf.dims)) for axis, n in enumerate(x.shape)]
            leaves[name] = replace(leaf, values=(x.value, rng.values(tuple(shape), x.dtype)))
        elif leaf.dims and longer in np.shape(x.value):
            leaves[name] = replace(leaf, dims=())
    return replace(net, leaves=leaves, declares=RANKS_ONLY)
