"""The near misses that change no value, and so can be made in a finished graph at little cost."""

from dataclasses import replace

import numpy as np

from opdiff.core.expectation import example_of
from opdiff.core.net import INITIALIZER, INPUT, OVERRIDABLE, Net
from opdiff.core.nodes import copied
from opdiff.oracles.evaluate import Trace
from opdiff.strategies.graph.rng import Rng

_NODES_TO_A_CHANGE = 4  # about one in each motif


def respelled(net: Net, trace: Trace, rng: Rng) -> tuple[Net, Trace]:
    """Here and there with operands swapped, a constant fed, an input fixed, or a value returned."""
    nodes, leaves, outputs = list(net.nodes), dict(net.leaves), list(net.outputs)
    steps = list(trace.steps)
    for place in rng.sample(range(len(nodes)), 1 + len(nodes) // _NODES_TO_A_CHANGE):
        node = nodes[place]
        tensors = [
            name
            for name in node.input
            if isinstance(example_of(trace.values.get(name)), np.ndarray) and name not in net.types
        ]
        if node.op_type in ("Add", "Mul") and rng.chance(50):
            nodes[place] = copied(node)
            nodes[place].input.reverse()
            at = next(at for at, step in enumerate(steps) if step.node is node)
            steps[at] = replace(steps[at], node=nodes[place], inputs=steps[at].inputs[::-1])
        elif tensors and (name := rng.pick(tensors)) in leaves:
            is_fed = leaves[name].source == INPUT
            source = INITIALIZER if is_fed else rng.pick({INPUT: 6, OVERRIDABLE: 1})
            leaves[name] = replace(leaves[name], source=source)
        elif tensors and name not in outputs:
            outputs.append(name)
    net = replace(net, nodes=tuple(nodes), leaves=leaves, outputs=tuple(outputs))
    return net, replace(trace, steps=steps)
