"""Learns which passes of the optimizer fire on a graph, and on which of its nodes."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from onnx import ModelProto, NodeProto

from opdiff.backends.messages import Passes
from opdiff.backends.worker.adapter import Optimization
from opdiff.core.case import Case
from opdiff.core.net import Net
from opdiff.findings.finding import Variant
from opdiff.judge.blame import guilty
from opdiff.judge.runner import Runner
from opdiff.oracles.trace import traces_of
from opdiff.strategies.graph.cuttings import Cutting, connected, cut

_LEAST_WAIT = 5  # so that a busy machine does not change what is learnt
# Unnamed rules are looked for in the first few rewrites of each set of operators, and then seldom.
_FIRST_TRIALS, _LATER_TRIALS, _OPS_OF_A_RULE = 2, 20, 3


class Seen(NamedTuple):
    passes: frozenset[str]
    cuttings: list[Cutting]


class Scout:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._wait = runner, max(_LEAST_WAIT, runner.usual_wait)
        self.counts: Counter[str] = Counter()  # of graphs, for each pass: 0 if it has not fired
        self._listed, self._has_fired = set[str](), set[str]()
        self._trials: Counter[frozenset[str]] = Counter()

    def look(self, case: Case) -> Seen | None:
        """None if the backend does not load it. If that hides its rewrites, any part will do."""
        worker, net = self._runner.worker, Net.of(case)
        if not (told := worker.passes(case.model, self._wait)):
            return None
        fired = {name for name, did in told.fired.items() if did}
        if set(told.fired.values()) == {False}:
            changed = []
        elif told.model and worker.shows_rewrites:
            kept = set(map(_identity, ModelProto.FromString(told.model).graph.node))
            changed = [node for node in net.nodes if _identity(node) not in kept]
        else:
            changed = list(net.nodes[len(case.model.SerializeToString()) % len(net.nodes) :][:3])
        found = fired | self._rules(case, told, changed)
        self._listed.update(told.fired)
        self._has_fired |= found
        self.counts.update({name: int(name in found) for name in told.fired})
        trace = traces_of(case, self._runner.profile)[0]
        cuttings = (cut(net, trace, core) for core in connected(changed))
        return Seen(frozenset(fired), [cutting for cutting in cuttings if cutting])

    def note_blame(self, variants: Iterable[Variant]) -> None:
        """A graph that fails is not looked at, but the passes at fault have fired on it."""
        blamed = {name for each in variants if each.blame for name in each.blame.optimizers}
        self.counts.update(blamed & self._listed)

    def _rules(self, case: Case, told: Passes, changed: list[NodeProto]) -> set[str]:
        """A log does not name these. Each is looked for, by turning it off, until it has fired."""
        unsure = (name for name, did in told.fired.items() if did is None)
        unseen = [name for name in unsure if name not in self._has_fired]
        if not unseen:
            return set()
        kinds = [frozenset(node.op_type for node in part) for part in connected(changed)]
        self._trials.update(kinds := [kind for kind in kinds if len(kind) <= _OPS_OF_A_RULE])
        counts = (self._trials[kind] for kind in kinds)
        if not any(count <= _FIRST_TRIALS or not count % _LATER_TRIALS for count in counts):
            return set()
        # Another pass might do a rule's work in its place.
        others = [name for name, did in told.fired.items() if did is not None]

        def made(without: tuple[str, ...]) -> object:
            how = Optimization("all", (*others, *without))
            model = self._runner.worker.rewritten(case.model, how, self._wait)
            return model and Counter(node.op_type for node in model.graph.node)

        usual = made(())
        return set(guilty(unseen, lambda without: made(without) != usual))


def _identity(node: NodeProto) -> tuple[str, ...]:
    return node.op_type, *node.output
