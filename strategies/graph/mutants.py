"""A graph that is a cutting with a few changes."""

import contextlib
from dataclasses import replace

import numpy as np
from onnx import NodeProto

from opdiff.core.dtypes import PrecisionProfile
from opdiff.core.errors import OracleFault
from opdiff.operators import OpId
from opdiff.operators.step import data_type
from opdiff.strategies.graph.builder import Misfit, Supports, schema_at
from opdiff.strategies.graph.cuttings import Cutting, lay
from opdiff.strategies.graph.growth import grow
from opdiff.strategies.graph.rng import Rng
from opdiff.strategies.graph.scope import MOST_WANTED, GraphScope
from opdiff.strategies.graph.sketch import Sketch
from opdiff.strategies.graph.variations import VARIATIONS, other_type, refilled

_CHANGES = {"node": 59, "whole": 28, "opset": 5, "more": 4, "way": 2, "habit": 2}
_FEW_CHANGES, _MANY_CHANGES = {1: 64, 2: 28, 3: 8}, {1: 20, 2: 28, 3: 26, 4: 16, 5: 10}


def mutant(
    scope: GraphScope,
    parent: Cutting,
    rng: Rng,
    profile: PrecisionProfile,
    supports: Supports,
    least: int = 1,
) -> Sketch | None:
    """The cutting with at least so many changes. None if those that were drawn do not fit."""
    changes = [rng.pick(_CHANGES) for _ in range(least - 1 + rng.pick(_change_counts(parent)))]
    variations = [rng.pick(VARIATIONS) for change in changes if change == "whole"]
    opset = parent.net.opsets[""]
    if other_type in variations and rng.chance(50):  # later versions take more types
        odds = scope.opset_odds(parent.ops)
        opset = rng.pick({n: w if n > opset else w / 100 for n, w in odds.items()})
    elif "opset" in changes or opset not in scope.opset_odds(()):
        odds = scope.opset_odds(parent.ops)
        opset = rng.pick(odds if rng.chance(50) else {n: min(w, 1) for n, w in odds.items()})
    places = {n: _room(parent, node) for n, node in enumerate(parent.net.nodes)}
    missed = [rng.pick(places) for change in changes if change == "node"]
    wanted = scope.ops if len(scope.ops) <= MOST_WANTED else frozenset()
    g = Sketch(rng, opset, profile, supports, wanted, scope.constraints)
    # A blind change may pass any of an oracle's limits.
    with np.errstate(all="ignore"), contextlib.suppress(Misfit, OracleFault):
        net = refilled(parent.net, rng) if rng.chance(50) else parent.net
        for variation in variations:
            net = variation(net, rng)
        if "habit" in changes:
            g.take_up_a_habit()
        way = g.pick(scope.way_odds(g) | {"plain": 0}) if "way" in changes else "plain"
        scope.insist(g, way, lambda: lay(g, replace(parent, net=net), missed))
        g.habit = None
        for _ in range(changes.count("more") + (len(g.nodes) < 2)):
            _add_to(scope, g, parent)
        return g if _holds(scope, g) else None
    return None


def _attribute_count(parent: Cutting, node: NodeProto) -> int:
    schema = schema_at(OpId.of(node), parent.net.opsets[""])
    return len(schema.attributes) if schema else 0


def _change_counts(parent: Cutting) -> dict[int, int]:
    """A pattern outlives several changes of attributes, but seldom two of its wiring."""
    counts = [_attribute_count(parent, node) for node in parent.net.nodes if parent.is_core(node)]
    return _MANY_CHANGES if sum(counts) >= len(counts) else _FEW_CHANGES


def _room(parent: Cutting, node: NodeProto) -> int:
    """Attributes and constants can change in many ways that leave a pattern as it is."""
    constants = sum(name in parent.net.leaves for name in node.input[:3])
    room = 1 + _attribute_count(parent, node) + 2 * constants
    return room * (3 if parent.is_core(node) else 1)


def _add_to(scope: GraphScope, g: Sketch, parent: Cutting) -> None:
    if g.chance(30):
        scope.add(g, "repeated", g.close)
    else:
        grow(g, g.pick(sorted(parent.ops)) if g.chance(30) else scope.operator(g))


def _holds(scope: GraphScope, g: Sketch) -> bool:
    steps = g.trace.steps
    has_type = not scope.dtypes or not scope.dtypes.isdisjoint(map(data_type, steps))
    has_op = not scope.ops or not scope.ops.isdisjoint(step.op for step in steps)
    return len(g.nodes) > 1 and has_op and has_type
