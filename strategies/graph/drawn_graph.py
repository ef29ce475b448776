"""A graph from draws that Hypothesis can vary and shrink: its pieces, and which nodes stay."""

import contextlib
from collections.abc import Mapping
from functools import partial
from typing import TypeVar

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from opdiff.core.case import Case
from opdiff.core.dtypes import PrecisionProfile
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.net import Net
from opdiff.core.nodes import nested, subgraphs
from opdiff.operators import OpId
from opdiff.oracles.trace import traced, traces_of
from opdiff.oracles.validity import is_valid
from opdiff.strategies.drawn_choices import Draws
from opdiff.strategies.graph.builder import MOST_NODES, anything
from opdiff.strategies.graph.finish import conformed, finished
from opdiff.strategies.graph.rng import KINDS, Plain, Rng
from opdiff.strategies.graph.scope import GraphScope
from opdiff.strategies.graph.sketch import Sketch
from opdiff.strategies.hypothesis_draws import HypothesisDraws
from opdiff.strategies.simpler.nodes import left_out

T = TypeVar("T")
_PROFILE = PrecisionProfile()
_MOST_PIECES, _MOST_FILLERS = 12, 20
_STAYS = (0, *[1] * 60)  # a node that goes cuts a pattern in two


def drawn_graph(draw: st.DrawFn, scope: GraphScope) -> Case:
    """The details of each piece come from a seed of its own."""
    choose, odds = HypothesisDraws(draw), scope.opset_odds(scope.ops)
    opset = choose.option(dict(sorted(_likely(odds).items(), key=lambda item: -item[1])))
    g = Sketch(Rng(0), opset, _PROFILE, anything, scope.ops, scope.constraints)
    g.rng.kind, parts = choose.option(KINDS), _likely(scope.part_odds(scope.ops))
    with np.errstate(all="ignore"):
        for n in range(_MOST_PIECES):
            is_open = g.size < MOST_NODES - 4
            if n and not (is_open and choose.option({False: 1, True: 4 if scope.ops else 16})):
                break
            way, part = choose.option(_likely(scope.way_odds(g))), choose.option(parts)
            g.rng.start(choose.seed())
            scope.add(g, way, partial(scope.piece, g, part))
        scope.add_wanted(g)
        for _ in range(_MOST_FILLERS):
            if len(g.nodes) < 2:
                scope.add(g, "plain", partial(scope.piece, g, next(iter(parts))))
    assume(len(g.nodes) > 1 and (not scope.ops or len(g.missing()) < len(scope.ops)))
    is_varied = choose.option({False: 1, True: 9})
    case = finished(g, Rng(choose.seed()) if is_varied else Plain(0), one_run=False)
    case = conformed(_thinned(choose, case, scope), g)
    assume(is_valid(case.model))  # ONNX's shape inference is at times the one that is wrong
    return case


def _likely(odds: Mapping[T, float]) -> dict[T, float]:
    return {option: weight for option, weight in odds.items() if weight}


def _thinned(choose: Draws, case: Case, scope: GraphScope) -> Case:
    """Seldom in a fresh example, but it is how Hypothesis gets at a node inside a motif."""
    net = Net.of(case)
    # A body draws for each of its nodes, so that nothing shifts when Hypothesis takes it out.
    counts = [
        max(sum(n.op_type != "Identity" for n in nested([node])) - bool(subgraphs(node)), 1)
        for node in net.nodes
    ]
    stays = [max([choose.ticket(_STAYS) for _ in range(count)]) for count in counts]
    going = [node for node, does in zip(net.nodes, stays, strict=True) if not does]
    if not going:
        return case
    going.sort(key=lambda node: len(list(nested([node]))))  # the first stay if too few are left
    wanted = [n for n in net.nodes if not scope.ops.isdisjoint(map(OpId.of, nested([n])))]
    if wanted and all(node in going for node in wanted):
        going.remove(wanted[0])
    names = {
        name for node in going[max(2 - len(net.nodes) + len(going), 0) :] for name in node.output
    }
    with contextlib.suppress(InvalidCase, NoOracle):  # a sequence has no type to be fed as
        return traced(left_out(net, traces_of(case, _PROFILE), names - {""}), _PROFILE)
    return case
