"""Reduces a failing case that has no choices, by editing its model. The oracles keep it valid."""

from collections.abc import Callable, Iterable
from itertools import islice

import onnx

from opdiff.core._errors import InvalidCase, NoOracle
from opdiff.core._graph_traits import is_wiring
from opdiff.core._net import Net
from opdiff.core._verdict import Verdict
from opdiff.judge._judge import Judgement
from opdiff.judge._question import GraphQuestion, Question
from opdiff.oracles._trace import traced, traces_of
from opdiff.search._edit_nodes import CUTS, NODE_EDITS, Edit, Known, tidied
from opdiff.search._edit_shapes import SHAPE_EDITS
from opdiff.search._edit_values import VALUE_EDITS
from opdiff.search._trials import Trials

_MOST_TRIES = 1500
_MOST_HANGS = 24  # each of these costs a wait


class Reducer:
    def __init__(
        self,
        failure: Judgement,
        trials: Trials,
        off_limits: Callable[[Judgement], bool],
        out_of_time: Callable[[], bool],
    ) -> None:
        self._trials, self._off_limits, self._out_of_time = trials, off_limits, out_of_time
        self._profile, case = trials.worker.facts.profile, failure.question.case
        self._steps = [failure]  # each smaller than the last
        self._net: Net = Net.of(case)
        self._known: Known = traces_of(case, self._profile)
        self._seen: set[int] = set()
        self._hangs = 0

    @property
    def best(self) -> Judgement:
        return self._steps[-1]

    def reduce(self, is_explained: Callable[[Judgement], bool]) -> None:
        """Nodes go first. Fewer of them may show that a finding explains the failure after all."""
        while self._apply(NODE_EDITS):
            if is_explained(self.best):
                return
        while self._apply((*SHAPE_EDITS, *VALUE_EDITS)):
            if self._apply(NODE_EDITS) and is_explained(self.best):
                return
        self._try(tidied(self._net), is_cut=False)

    def confirmed(self) -> Judgement:
        """The smallest step that also fails under the widest bounds, which reducing does without."""
        for step in reversed(self._steps[1:]):
            if not step.comparison or not isinstance(step.question, GraphQuestion):
                return step
            if (again := self._trials.judge(step.question.thorough())).verdict.is_finding:
                return again
        return self._steps[0]

    def _spent(self) -> bool:
        return len(self._seen) > _MOST_TRIES or self._hangs > _MOST_HANGS or self._out_of_time()

    def _apply(self, edits: Iterable[Edit]) -> bool:
        before = self.best
        for edit in edits:
            tried, again = 0, True
            # After a success the edit starts afresh, and goes on from about where it was.
            while again and not self._spent():
                again = False
                for net in islice(edit(self._net, self._known), tried, None):
                    if self._spent() or (again := self._try(net, edit in CUTS)):
                        break
                    tried += 1
        return self.best is not before

    def _try(self, net: Net, is_cut: bool) -> bool:
        try:
            case = traced(net := net.pruned(), self._profile)
            question = self._trials.ask(case)
        except (InvalidCase, NoOracle):
            return False
        inputs = [getattr(v, "tobytes", v.__repr__)() for run in case.inputs for v in run]
        identity = hash((case.model.SerializeToString(), case.threads, *inputs))
        if identity in self._seen or not net.nodes or self._is_odder(question):
            return False
        self._seen.add(identity)
        hunting_hang = self.best.verdict is Verdict.HANG
        judgement = (self._trials.judge_briefly if hunting_hang else self._trials.judge)(question)
        self._hangs += judgement.verdict is Verdict.HANG
        if not self._fails_alike(judgement, is_cut) or not is_valid(case.model):
            return False
        is_single = not isinstance(self.best.question, GraphQuestion)
        if is_single and self._off_limits(judgement):
            return False
        self._steps.append(judgement)
        self._net, self._known = net, case.traces
        return True

    def _is_odder(self, question: Question) -> bool:
        """A graph that gains an oddity may have drifted to another bug of the same optimizer."""
        before = self.best.question
        if not isinstance(question, GraphQuestion) or not isinstance(before, GraphQuestion):
            return isinstance(question, GraphQuestion)
        gained = question.traits - before.traits
        return any(not is_wiring(t) and not t.endswith(("readers", "output")) for t in gained)

    def _fails_alike(self, judgement: Judgement, is_cut: bool) -> bool:
        old, new = self.best.symptom, judgement.symptom
        if not new.verdict.is_finding or new.optimized != old.optimized:
            return False
        # What lies after the fault may turn a wrong shape into an error, or the like.
        if is_cut and new.verdict in (Verdict.WRONG_SHAPE, Verdict.WRONG_TYPE, Verdict.WRONG_VALUE):
            return old.verdict not in (Verdict.CRASH, Verdict.HANG)
        milder = (new.verdict, old.verdict) == (Verdict.WRONG_VALUE, Verdict.IMPRECISE)
        return (milder or new.verdict is old.verdict) and new.error == old.error


def is_valid(model: onnx.ModelProto) -> bool:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True
