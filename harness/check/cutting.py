"""Cuts a fault out of a model, and reduces it to an ordinary finding."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from onnx import NodeProto

from opdiff.backends.worker.adapter import OFF, Optimization
from opdiff.check.model import name_of
from opdiff.core.case import NO_HISTORY
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.net import Net
from opdiff.core.nodes import nested, subgraphs
from opdiff.core.verdict import Verdict
from opdiff.findings.finding import GRAPH, Key, Known, Variant
from opdiff.judge.judge import Judgement, judge, judge_under
from opdiff.judge.kernels import examine_nodes, lone_failure
from opdiff.judge.question import GraphQuestion
from opdiff.judge.runner import Trials
from opdiff.oracles.trace import traced
from opdiff.shrink.reduce import Reducer
from opdiff.triage.evidence import make_variant
from opdiff.triage.explaining import Explainer
from opdiff.triage.history import HistorySearch, is_steady
from opdiff.triage.known import KnownFindings, LiveKnown
from opdiff.triage.reduced_trigger import trigger_of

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
    def __init__(self, trials: Trials, known: KnownFindings) -> None:
        self.trials, self.variants = trials, dict[Key, Variant]()
        self.uncut: list[str] = []  # failures that were seen, but have no reproducer
        # Only the user's own excuse a finding, so those are asked first.
        own = {path: finding for path, finding in known.items() if finding.is_own}
        self._known = [LiveKnown(own, trials), LiveKnown(known, trials)]
        self._explainer = Explainer(trials, self._known[-1])

    def cut(self, net: Net, only: Optimization | None = None) -> Cut | None:
        """None if these nodes are right after all. Raises NoOracle if that cannot be told."""
        first = self._judge(net, only).verdict
        # A random node leaves all of a loop's results open, but each node in it can be judged.
        is_open = first is Verdict.UNSPECIFIED and only == OFF and any(map(subgraphs, net.nodes))
        if not (first.is_finding or is_open):
            return None
        if net.nbytes > MOST_BYTES:
            self._note(first, net.nodes, "too large")
            raise NoOracle(f"it has over {MOST_BYTES >> 20:,} MiB of data")
        failure = self._narrowed(self._judge(replace(net, weights=None), only))
        if not failure.verdict.is_finding:
            self.note_unrepeated(first, net.nodes)
            return None
        nodes = list(failure.question.case.model.graph.node)
        is_graph = isinstance(failure.question, GraphQuestion)
        key = None if is_graph else self._explainer.explanation(failure, self.variants)
        if key not in self.variants:
            reducer = self._reducer(failure)
            if not (reduced := reducer.reduce(lambda smaller: self._earlier(smaller) is not None)):
                return None
            nodes = list(reducer.named.nodes) if is_graph else nodes
            key = self._earlier(reduced) or self._add(reduced, failure)
        assert key
        blame = self.variants[key].blame
        own = frozenset((node.op_type, *node.output) for node in nested(nodes))
        return Cut(key, failure.verdict, own, tuple(blame.optimizers if blame else ()))

    def note_unrepeated(self, verdict: Verdict, nodes: Sequence[NodeProto]) -> None:
        self._note(verdict, nodes, "flaky")

    def _note(self, verdict: Verdict, nodes: Sequence[NodeProto], why: str) -> None:
        if verdict.fails(strict=False):
            where = f"{'the nodes up to ' * (len(nodes) > 1)}{name_of(nodes[-1])}"
            self.uncut.append(f"{why}: {verdict} at {where}")

    def _judge(self, net: Net, only: Optimization | None) -> Judgement:
        trials = self.trials
        try:
            question = trials.ask(traced(net, trials.any_node))
        except InvalidCase as error:
            raise NoOracle(f"it cannot be run apart from the model: {error}") from None
        if only:
            return judge_under(only, question, trials.worker, trials.timeout)
        return judge(question, trials.worker, trials.timeout)

    def _narrowed(self, failure: Judgement) -> Judgement:
        """To the node that is wrong by itself, if there is one."""
        question, worker, timeout = failure.question, self.trials.worker, self.trials.timeout
        if not isinstance(question, GraphQuestion) or failure.verdict is Verdict.AGREE:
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

    def _add(self, reduced: Judgement, unreduced: Judgement) -> Key:
        reduced = self._reducer(reduced).with_made_up_values() or reduced
        key, known = self._known_behind(reduced, unreduced)
        trigger = sorted(key.trigger) if key else trigger_of(reduced, self.trials)
        if key or reduced.verdict is Verdict.HANG or is_steady(reduced, self.trials):
            variant = make_variant(reduced, self.trials, trigger)
        else:  # earlier cases would be other parts of the user's model
            history = HistorySearch(reduced, self.trials, lambda: False).shortest(
                with_earlier=False
            )
            variant = make_variant(reduced, self.trials, [], "flaky", history=history or NO_HISTORY)
        if key:
            variant.status, variant.known = "known", known
        self.variants.setdefault(key or variant.key, variant)
        return key or variant.key

    def _known_behind(
        self, reduced: Judgement, whole: Judgement
    ) -> tuple[Key | None, Known | None]:
        """A graph has too many traits to go by until it is reduced."""
        failures = [reduced] if isinstance(whole.question, GraphQuestion) else [reduced, whole]
        for known, failure in product(self._known, failures):
            keys = known.of(GRAPH) if isinstance(failure.question, GraphQuestion) else ()
            if key := Explainer(self.trials, known).explanation(failure, keys):
                return key, known.of(key.op)[key].known
        return None, None
