"""Judges the model as the runtime would run it: whole, and optimized.

Errors add up over a long model, so its outputs have wide bounds. Short windows have narrow ones,
and find the rewrite at fault. The outputs are judged last, for what only the whole model shows.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from onnx import NodeProto

from opdiff.backends.client import Reply
from opdiff.backends.worker.adapter import ALL, OFF, Optimization
from opdiff.check import windows
from opdiff.check.cutting import MOST_BYTES, Cut, Cutter
from opdiff.check.ledger import Ledger
from opdiff.check.state import State
from opdiff.core.case import Case
from opdiff.core.errors import InvalidCase, NoOracle, one_line
from opdiff.core.net import Net
from opdiff.core.nodes import needed, reads
from opdiff.core.values import Feeds, Value
from opdiff.core.verdict import Verdict
from opdiff.findings.report import ModelCheck
from opdiff.judge.blame import guilty
from opdiff.judge.expected import Expected
from opdiff.judge.judge import judge
from opdiff.judge.kernels import same
from opdiff.oracles.conversions import quantizations_around
from opdiff.oracles.spread import CAREFUL, GLANCE, USUAL
from opdiff.oracles.trace import traced

Test = Callable[[Reply], bool]
_MOST_FAULTS_IN_A_WINDOW = 4


class RewritePass:
    def __init__(
        self, state: State, cutter: Cutter, ledger: Ledger, record: ModelCheck, timeout: float
    ) -> None:
        self._state, self._cutter, self._ledger, self._record = state, cutter, ledger, record
        self._worker, self._timeout, self._whole = cutter.runner.worker, timeout, state.whole()
        self._outputs = [info.name for info in self._whole.model.graph.output]
        self._nodes = windows.clustered([n for n in state.done if n.op_type != "Constant"])
        self._readers = Counter(name for node in state.done for name in reads(node))
        self._highest = ALL if self._worker.facts.levels else OFF
        self._blamed: tuple[str, ...] = ()
        self._skipped: list[Cut] = []  # so that the next window does not find them again
        self._cones: dict[tuple[object, ...], Expected] = {}

    def run(self, tick: Callable[[int, int], None]) -> tuple[Feeds, Feeds]:
        """Returns the outputs with optimizations off and on, none where it did not run."""
        plain = self._run(OFF)
        if plain.status != "ran":
            self._explain_refusal(plain)
            return {}, {}
        optimized = plain if self._highest == OFF else self._run(ALL)
        if optimized.status != "ran" or self._differing(optimized) or self._differing(plain):
            stretches = list(windows.windows(self._nodes, self._state))
            for number, window in enumerate(stretches):
                tick(number, len(stretches))
                self._judge_window(window, optimized)
        self._judge_outputs(OFF, plain)
        if self._highest == ALL:
            rest = Optimization("all", self._blamed)
            self._judge_outputs(rest, self._run(rest) if self._blamed else optimized)
        outputs = self._named(plain)
        return outputs, outputs if optimized is plain else self._named(optimized)

    def _named(self, reply: Reply) -> Feeds:
        return dict(zip(self._outputs, next(iter(reply.outputs), ()), strict=False))

    def verdict_from_inputs(self, got: Feeds) -> Verdict:
        return self._verdict(needed(self._state.done, got)[0], got, CAREFUL)

    def _run(self, optimization: Optimization) -> Reply:
        return self._worker.run(self._whole, optimization, self._timeout)

    def _explain_refusal(self, reply: Reply) -> None:
        model, cause = self._state.model, one_line(reply.cause)
        if reply.status != "timeout" and not self._ledger.places and (problem := model.objection()):
            raise model.invalid(problem)
        is_whole = self._state.values.keys() >= set(self._outputs) and not self._state.refused
        is_crash = reply.status == "crash" and not reply.is_over_memory
        problem = f"the runtime does not run the model as a whole: {cause}"
        if any(key.symptom.verdict.fails(strict=False) for key in self._ledger.places):
            self._record.unjudged.append(problem)
        elif reply.status == "error" and is_whole:
            self._report(f"each node runs, but the model is refused: {cause}", OFF, lambda _: False)
        elif is_crash:
            self._report(f"the model ends the process: {cause}", OFF, lambda _: False)
        else:
            self._record.not_run.append(problem)

    def _differing(self, reply: Reply) -> dict[str, Value]:
        """The outputs that are not just what the judged nodes led to."""
        got = zip(self._outputs, [*reply.outputs[0], *[None] * len(self._outputs)], strict=False)
        return {name: value for name, value in got if not same(value, self._state.values.get(name))}

    def _part(self, nodes: Sequence[NodeProto]) -> Net:
        """Its outputs are what the rest of the model reads, so that it is fused as it is there."""
        inside = Counter(name for node in nodes for name in reads(node))
        made = (name for node in nodes for name in node.output if name)
        outputs = [n for n in made if self._readers[n] > inside[n] or n in self._outputs]
        return self._state.part(nodes, outputs).pruned()

    def _judge_window(self, window: Sequence[NodeProto], optimized: Reply) -> None:
        state, skipped = self._state, self._skipped
        for _ in range(_MOST_FAULTS_IN_A_WINDOW):
            sound = (node for node in window if not state.is_apart(node))
            nodes = [node for node in sound if not any(cut.holds(node) for cut in skipped)]
            around = quantizations_around(nodes, (n for n in self._nodes if not state.is_apart(n)))
            taken = set(map(id, (*nodes, *around)))
            nodes = [node for node in self._nodes if id(node) in taken]
            net, cut = self._part(nodes), None
            with contextlib.suppress(NoOracle, InvalidCase):  # the outputs are judged all the same
                cut = None if not net.nodes or self._is_unchanged(net) else self._cutter.cut(net)
            if cut is None:
                return
            # In a window a rewrite may apply that does not in the model, or changes nothing there.
            rest = Optimization("all", cut.optimizers)
            if not cut.optimizers or not _is_alike(self._run(rest), optimized):
                self._blame(cut, nodes)
            else:
                skipped.append(cut)

    def _is_unchanged(self, net: Net) -> bool:
        values = self._state.values
        case = Case(net.model([values]), net.inputs, weights=net.weights)
        reply = self._worker.run(case, self._highest, self._timeout)
        return _is_alike(reply, Reply("ran", outputs=[[values[name] for name in net.outputs]]))

    def _blame(self, cut: Cut, nodes: Sequence[NodeProto]) -> None:
        at_fault = list(filter(cut.holds, nodes)) or list(nodes[-1:])
        self._ledger.blame(cut, at_fault)
        self._blamed = tuple(dict.fromkeys((*self._blamed, *cut.optimizers)))
        if not cut.optimizers:  # it cannot be turned off, so nothing after it can be judged
            self._state.set_apart(at_fault)
        self._skipped.append(cut)

    def _judge_outputs(self, optimization: Optimization, reply: Reply) -> None:
        setting = "with optimizations on, " * (optimization != OFF)
        if reply.status == "timeout" or reply.is_over_memory:
            self._record.not_run.append(f"{setting}the model passes --timeout or --memory")
        elif reply.status != "ran":
            problem = f"{setting}the model is refused: {one_line(reply.detail or reply.cause)}"
            self._report(problem, optimization, lambda again: again.status == "ran")
        else:
            doubtful = self._doubtful(reply)
            beyond = [name for name in doubtful if self._is_beyond_judging(name)]
            if beyond:
                reason = "depends on a node that is wrong, random or not judged"
                self._record.unjudged.append(f"{setting}the output {_listed(beyond)} {reason}")
            if rest := {name: value for name, value in doubtful.items() if name not in beyond}:
                self._judge_from_inputs(rest, optimization, f"{setting}the output {_listed(rest)}")

    def _is_beyond_judging(self, name: str) -> bool:
        _, sources = needed(self._state.done, [name])
        return name not in self._state.values or not self._state.apart.isdisjoint(sources)

    def _judge_from_inputs(self, got: Feeds, optimization: Optimization, subject: str) -> None:
        def is_cured(again: Reply) -> bool:
            own = {name: value for name, value in self._named(again).items() if name in got}
            return again.status == "ran" and not self._verdict(nodes, own, USUAL).is_finding

        nodes, _ = needed(self._state.done, got)
        if (verdict := self.verdict_from_inputs(got)).is_finding:
            is_mild = not verdict.fails(strict=False)
            self._report(f"{subject} is {verdict}", optimization, is_cured, is_mild)
        elif not verdict.is_judged:
            reason = "may be anything, once the errors of its nodes are added up"
            self._record.unjudged.append(f"{subject} {reason}")

    def _doubtful(self, reply: Reply) -> dict[str, Value]:
        """The outputs that the errors of their last few nodes do not account for."""
        sound = [node for node in self._nodes if not self._state.is_apart(node)]

        def is_doubtful(output: tuple[str, Value]) -> bool:
            last = needed(sound, output[:1])[0][-windows.NODES :]
            return self._verdict(last, dict([output]), GLANCE) is not Verdict.AGREE

        return dict(filter(is_doubtful, self._differing(reply).items()))

    def _verdict(self, nodes: Sequence[NodeProto], got: dict[str, Value], effort: int) -> Verdict:
        key, runner = (len(nodes), *got), self._cutter.runner
        if not nodes:
            return Verdict.UNSPECIFIED
        try:
            if key not in self._cones:
                case = traced(self._state.part(nodes, got), runner.profile, runner.stand_in)
                self._cones = {key: runner.expect(case)}
        except (InvalidCase, NoOracle):
            return Verdict.UNSPECIFIED
        reply = Reply("ran", outputs=[list(got.values())])
        return judge(self._cones[key], reply, effort=effort).verdict

    def _report(
        self, problem: str, how: Optimization, is_cured: Test, is_mild: bool = False
    ) -> None:
        """A failure of the whole model that no window has shown."""
        if self._ledger.places and self._skipped and not self._blamed:
            return  # a fault has been found, which cannot be turned off
        nodes = [node for node in self._nodes if not self._state.is_apart(node)]
        for net in (self._part(nodes), self._state.with_symbols(self._part(nodes))):
            with contextlib.suppress(NoOracle):
                if net.nodes and net.nbytes <= MOST_BYTES and (cut := self._cutter.cut(net)):
                    self._blame(cut, nodes)
                    return
        if how != OFF:

            def cures(without: tuple[str, ...]) -> bool:
                return is_cured(self._run(Optimization("all", (*self._blamed, *without))))

            names = guilty(list(self._worker.optimizers), cures)
            problem += f"; workaround: {self._worker.workaround(names, 'off')}"
        (self._record.notes if is_mild else self._record.unexplained).append(problem)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def _is_alike(one: Reply, other: Reply) -> bool:
    mine, theirs = ([value for run in r.outputs for value in run] for r in (one, other))
    is_same = len(mine) == len(theirs) and all(map(same, mine, theirs))
    return is_same and (one.status, one.cause) == (other.status, other.cause)
