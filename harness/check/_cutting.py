"""Cuts a fault out of a model, and reduces it to an ordinary finding."""

import time
from dataclasses import dataclass, replace

from onnx import NodeProto

from opdiff.backends._worker.adapter import Optimization
from opdiff.check._model import name_of
from opdiff.core._errors import InvalidCase, NoOracle, OpdiffError
from opdiff.core._finding import GRAPH, Key, Variant
from opdiff.core._net import Net
from opdiff.core._nodes import nested
from opdiff.core._verdict import Verdict
from opdiff.judge._judge import Judgement, judge, judge_under
from opdiff.judge._kernels import examine_nodes, lone_failure
from opdiff.judge._question import GraphQuestion
from opdiff.oracles._trace import traced
from opdiff.search._evidence import make_variant
from opdiff.search._explaining import Explainer
from opdiff.search._known import LiveKnown
from opdiff.search._reduce import Reducer
from opdiff.search._reduced_trigger import trigger_of
from opdiff.search._trials import Trials

_REDUCING_SECONDS = 20
MOST_BYTES = 1 << 30  # a reproducer is one file


@dataclass(frozen=True)
class Cut:
    key: Key
    verdict: Verdict
    nodes: frozenset[tuple[str, ...]]  # the operator and outputs of each that is at fault
    optimizers: tuple[str, ...]

    def holds(self, node: NodeProto) -> bool:
        return (node.op_type, *node.output) in self.nodes


class Cutter:
    def __init__(self, trials: Trials, known: LiveKnown) -> None:
        self.trials, self.variants = trials, dict[Key, Variant]()
        self._known, self._explainer = known, Explainer(trials, known)

    def cut(self, net: Net, only: Optimization | None = None) -> Cut | None:
        """None if these nodes are right after all. Raises NoOracle if that cannot be told."""
        if not self._judge(net, only).verdict.is_finding:
            return None
        if net.nbytes > MOST_BYTES:
            raise OpdiffError(f"{name_of(net.nodes[-1])} is wrong, but too large to be cut out")
        failure = self._narrowed(self._judge(replace(net, weights=None), only))
        if not failure.verdict.is_finding:
            return None
        nodes = list(failure.question.case.model.graph.node)
        is_graph = isinstance(failure.question, GraphQuestion)
        key = None if is_graph else self._explainer.explanation(failure, self.variants)
        if key not in self.variants:
            reducer = self._reducer(failure)
            if not (reduced := reducer.reduce(lambda smaller: self._earlier(smaller) is not None)):
                return None
            nodes = list(reducer.named.nodes) if is_graph else nodes
            key = self._earlier(reduced) or self._add(reduced, key)
        assert key
        blame = self.variants[key].blame
        own = frozenset((node.op_type, *node.output) for node in nested(nodes))
        return Cut(key, failure.verdict, own, tuple(blame.optimizers if blame else ()))

    def _judge(self, net: Net, only: Optimization | None) -> Judgement:
        trials = self.trials
        try:
            question = trials.ask(traced(net, trials.worker.facts.profile))
        except InvalidCase as error:
            raise NoOracle(f"it cannot be run apart from the model: {error}") from None
        if only:
            return judge_under(only, question, trials.worker, trials.timeout)
        return judge(question, trials.worker, trials.timeout)

    def _narrowed(self, failure: Judgement) -> Judgement:
        """To the node that is wrong by itself, if there is one."""
        question, worker, timeout = failure.question, self.trials.worker, self.trials.timeout
        if not isinstance(question, GraphQuestion) or not failure.verdict.is_finding:
            return failure
        if not failure.symptom.optimized:
            return examine_nodes(question, worker, timeout).culprit or failure
        return (failure.symptom.error and lone_failure(failure, worker, timeout)) or failure

    def _reducer(self, failure: Judgement) -> Reducer:
        deadline = time.monotonic() + _REDUCING_SECONDS
        return Reducer(failure, self.trials, lambda _: False, lambda: time.monotonic() > deadline)

    def _earlier(self, failure: Judgement) -> Key | None:
        key = self._explainer.explanation(failure, self.variants)
        return key if key in self.variants else None

    def _add(self, reduced: Judgement, key: Key | None) -> Key:
        reduced = self._reducer(reduced).with_made_up_values() or reduced
        is_graph = isinstance(reduced.question, GraphQuestion)
        key = self._explainer.explanation(reduced, self._known.of(GRAPH) if is_graph else ()) or key
        trigger = sorted(key.trigger) if key else trigger_of(reduced, self.trials)
        variant = make_variant(reduced, self.trials, trigger)
        if key:
            variant.status, variant.known = "known", self._known.of(key.op)[key].known
        self.variants.setdefault(key or variant.key, variant)
        return key or variant.key
