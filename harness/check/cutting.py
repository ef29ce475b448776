"""Cuts a fault out of a model, and shrinks it to an ordinary finding."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from onnx import NodeProto

from opdiff.backends.worker.adapter import ALL, OFF, Optimization
from opdiff.check.model import name_of
from opdiff.core.case import NO_HISTORY
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.net import Net
from opdiff.core.nodes import nested, subgraphs
from opdiff.core.verdict import Verdict
from opdiff.findings.finding import Key, Variant
from opdiff.judge.blame import blame
from opdiff.judge.judge import Judgement
from opdiff.judge.kernels import examine_nodes, lone_failure
from opdiff.judge.runner import Runner
from opdiff.oracles.spread import CAREFUL
from opdiff.oracles.trace import traced
from opdiff.shrink.drift import NO_LIMITS, Limits
from opdiff.shrink.shrinker import Shrinker
from opdiff.triage.cures import Cures
from opdiff.triage.evidence import make_variant
from opdiff.triage.history import HistorySearch, is_steady
from opdiff.triage.investigation import SHRINKING_SECONDS
from opdiff.triage.known import KnownFindings, LiveKnown
from opdiff.triage.trigger import Trigger, find_trigger, shared_by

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
    def __init__(self, runner: Runner, known: Callable[[], KnownFindings]) -> None:
        self.runner, self.variants = runner, dict[Key, Variant]()
        self.uncut: list[str] = []  # failures that were seen, but have no reproducer
        self._load_known, self._found = known, Cures(runner, LiveKnown({}, runner))

    @cached_property
    def _known(self) -> list[Cures]:
        """Only the user's own excuse a finding, so those are asked first."""
        known = self._load_known()
        own = {path: finding for path, finding in known.items() if finding.is_own}
        return [Cures(self.runner, LiveKnown(each, self.runner)) for each in (own, known)]

    def cut(self, net: Net, only: Optimization | None = None) -> Cut | None:
        """None if these nodes are right after all. Raises NoOracle if that cannot be told."""
        first = self._judge(net, only).reconsidered(CAREFUL).verdict
        # A random node leaves all of a loop's results open, but each node in it can be judged.
        is_open = first is Verdict.UNSPECIFIED and only == OFF and any(map(subgraphs, net.nodes))
        if not (first.is_finding or is_open):
            return None
        if net.nbytes > MOST_BYTES:
            self.note_uncut(first, net.nodes, "too large")
            raise NoOracle(f"it has over {MOST_BYTES >> 20:,} MiB of data")
        failure = self._narrowed(self._judge(replace(net, weights=None), only))
        if not failure.verdict.is_finding:
            self.note_uncut(first, net.nodes)
            return None
        nodes, is_graph = list(failure.expected.case.model.graph.node), failure.expected.is_graph
        if is_graph or not (key := self._earlier(failure)):
            shrinker = self._shrinker(failure, self._limits(failure))
            if not (shrunk := shrinker.shrink(lambda smaller: self._earlier(smaller) is not None)):
                return None
            nodes = list(shrinker.named.nodes) if is_graph and shrinker.named else nodes
            key = self._earlier(shrunk) or self._add(shrunk, failure)
        blamed = self.variants[key].blame
        own = frozenset((node.op_type, *node.output) for node in nested(nodes))
        return Cut(key, failure.verdict, own, tuple(blamed.optimizers if blamed else ()))

    def note_uncut(self, verdict: Verdict, nodes: Sequence[NodeProto], why: str = "flaky") -> None:
        if verdict.fails(strict=False):
            where = f"{'the nodes up to ' * (len(nodes) > 1)}{name_of(nodes[-1])}"
            self.uncut.append(f"{why}: {verdict} at {where}")

    def _judge(self, net: Net, only: Optimization | None) -> Judgement:
        runner = self.runner
        try:
            expected = runner.expect(traced(net, runner.profile, runner.stand_in))
        except InvalidCase as error:
            raise NoOracle(f"it cannot be run apart from the model: {error}") from None
        return runner.judge(expected, only, wait=runner.timeout)

    def _narrowed(self, failure: Judgement) -> Judgement:
        """The failure of a node that is wrong by itself, if there is one."""
        if not failure.expected.is_graph or failure.verdict is Verdict.AGREE:
            return failure
        if not failure.symptom.optimized:
            wrong, _ = examine_nodes(failure, self.runner)
            return wrong[0].failure if wrong else failure
        alone = lone_failure(failure, self.runner) if failure.symptom.error else None
        return alone.failure if alone else failure

    def _limits(self, failure: Judgement) -> Limits:
        """An edit can make a pattern that the model lacks, with a bug of its own."""
        runner = self.runner
        if not (failure.symptom.optimized and failure.expected.is_graph):
            return NO_LIMITS

        def kernels(own: Judgement) -> set[str]:
            model = runner.worker.rewritten(own.expected.case.model, ALL, runner.timeout)
            given = {node.op_type for node in nested(own.expected.case.model.graph.node)}
            return {node.op_type for node in nested(model.graph.node if model else ())} - given

        def rejects(simpler: Judgement) -> bool:
            """If it has a known bug's trigger or a fused kernel anew, or needs another cure."""
            triggers = (key.trigger for key in self._known[-1].matching(simpler, []))
            if not (all(map(failure.expected.has, triggers)) and kernels(simpler) <= added):
                return True
            left = runner.judge(simpler.expected, Optimization("all", cure)) if cure else None
            return left is not None and left.symptom == simpler.symptom

        added, cure = kernels(failure), tuple(blame(failure, runner).optimizers)
        return Limits(rejects=rejects)

    def _shrinker(self, failure: Judgement, limits: Limits = NO_LIMITS) -> Shrinker:
        deadline = time.monotonic() + SHRINKING_SECONDS
        return Shrinker(failure, self.runner, lambda: time.monotonic() > deadline, limits)

    def _earlier(self, failure: Judgement) -> Key | None:
        match = self._found.match(failure, list(self.variants))
        return None if match.left else match.keys[0]

    def _add(self, shrunk: Judgement, whole: Judgement) -> Key:
        runner = self.runner
        shrunk = self._shrinker(shrunk).with_made_up_values() or shrunk
        known, is_tested = self._known_behind(shrunk, whole)
        trigger = Trigger.of(known)
        if not known:
            trigger = find_trigger(shrunk, runner, runner.out_of_time)
            trigger = shared_by(trigger, [whole], shrunk.expected.op)
        if known or shrunk.verdict is Verdict.HANG or is_steady(shrunk, runner):
            variant = make_variant(shrunk, runner, trigger)
        else:  # earlier cases would be other parts of the user's model
            history = HistorySearch(shrunk, runner).shortest(with_earlier=False) or NO_HISTORY
            variant = make_variant(shrunk, runner, Trigger(), "flaky", history=history)
        if known:
            variant.status, variant.known = "known", known.known
            variant.untested = int(not is_tested)
        self.variants.setdefault(key := (known or variant).key, variant)
        return key

    def _known_behind(self, shrunk: Judgement, whole: Judgement) -> tuple[Variant | None, bool]:
        """The known finding that explains a failure, if any, and whether its cure was tested."""
        failures = (
            [shrunk] if whole.expected.is_graph else [shrunk, whole]
        )  # a graph matches too much
        for cures, failure in product(self._known, failures):
            if not (match := cures.match(failure, [])).left:
                return cures.known.of(match.keys[0].op)[match.keys[0]], match.is_tested
        return None, True
