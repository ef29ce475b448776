"""How a grown graph is written as a model: its outputs, its declared shapes, and its runs."""

import contextlib
from dataclasses import replace

import numpy as np

from opdiff.core._errors import InvalidCase, NoOracle
from opdiff.core._expectation import PrecisionProfile
from opdiff.core._net import (
    ALL_SHAPES,
    CONSTANT,
    INITIALIZER,
    INPUT,
    OUTPUT_SHAPES,
    RANKS_ONLY,
    Leaf,
    Net,
)
from opdiff.core._nodes import reads
from opdiff.oracles._trace import TracedCase, traced
from opdiff.strategies._graphs._builder import MOST_NODES, all_of_use
from opdiff.strategies._graphs._sketch import Sketch


def finished(g: Sketch, profile: PrecisionProfile, one_run: bool) -> TracedCase:
    read = {name for node in g.nodes for name in reads(node)}
    outputs = []
    for node in g.nodes:
        loose = [name for name in node.output if name and name not in read]
        is_used = not read.isdisjoint(node.output)
        kept = [name for name in loose if g.chance(60)]
        outputs += kept or ([] if is_used else loose[:1])
    outputs += [name for name in dict.fromkeys(g.tapped) if name in read & g.trace.values.keys()]
    net = g.net(outputs)
    for name in net.leaves.keys() - read:
        del g.trace.values[name]
    leaves = {name: leaf for name, leaf in net.leaves.items() if name in read}
    if g.chance(12):
        leaves = _as_nodes(g, leaves)
    is_symbolic = g.chance(20)
    if is_symbolic:
        leaves = _symbolic(g, leaves)
    shapes = g.pick({RANKS_ONLY: 60, OUTPUT_SHAPES: 28, ALL_SHAPES: 12})
    net = replace(net, leaves=leaves, declares=RANKS_ONLY if is_symbolic else shapes)
    if g.chance(25 if is_symbolic else 2) and not one_run:
        with contextlib.suppress(InvalidCase, NoOracle):
            case = traced(_with_second_run(g, net), profile, g.trace)
            if all(all_of_use(step.outputs) for step in case.traces[-1].steps):
                return case
    return traced(net, profile, g.trace)


def _as_nodes(g: Sketch, leaves: dict[str, Leaf]) -> dict[str, Leaf]:
    takes = g.schema("Constant").outputs[0].dtypes
    names = [
        n for n, leaf in leaves.items() if leaf.source == INITIALIZER and g.leaves[n].dtype in takes
    ]
    return leaves | {n: replace(leaves[n], source=CONSTANT) for n in names[: MOST_NODES - g.size]}


def _symbolic(g: Sketch, leaves: dict[str, Leaf]) -> dict[str, Leaf]:
    """Axes of one name must be equally long, so they are named for their length."""
    axes, named = g.pick((1, 2, 9)), g.chance(70)
    changed = {}
    for name, leaf in leaves.items():
        if leaf.source == INPUT and name not in g.types:
            shape = g.leaves[name].shape[:axes]
            changed[name] = replace(leaf, dims=tuple(f"n{length}" * named for length in shape))
    return leaves | changed


def _with_second_run(g: Sketch, net: Net) -> Net:
    """New values, and one symbolic length longer."""
    free = {
        n: leaf for n, leaf in net.leaves.items() if leaf.source == INPUT and g.leaves[n].is_free
    }
    lengths = [n for name, leaf in free.items() for n in g.leaves[name].shape[: len(leaf.dims)]]
    longer = g.pick(lengths) if lengths else None
    leaves = dict(net.leaves)
    for name, leaf in leaves.items():
        x = g.leaves[name]
        if name in free:
            shape = [n + (n == longer and axis < len(leaf.dims)) for axis, n in enumerate(x.shape)]
            leaves[name] = replace(leaf, values=(x.value, g.dice.values(tuple(shape), x.dtype)))
        elif leaf.dims and longer in np.shape(x.value):
            leaves[name] = replace(leaf, dims=())
    return replace(net, leaves=leaves, declares=RANKS_ONLY)
