"""Reduces a failing case that has no choices, by editing its model. The oracles keep it valid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

import onnx

from opdiff.backends.worker.adapter import ALL, OFF
from opdiff.backends.worker.onnxruntime.errors import unnamed
from opdiff.core.dtypes import DTYPES
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.net import Net
from opdiff.core.nodes import nested
from opdiff.core.verdict import Verdict
from opdiff.judge.judge import Judgement, reconsidered
from opdiff.judge.question import GLANCE, THOROUGH, USUAL, GraphQuestion, Question
from opdiff.judge.runner import Trials
from opdiff.oracles.trace import traced, traces_of
from opdiff.strategies.simpler.nodes import (
    CUTS,
    NODE_EDITS,
    Edit,
    Known,
    bypass,
    earlier_end,
    fillers,
    later_start,
    tidied,
)
from opdiff.strategies.simpler.shapes import SHAPE_EDITS
from opdiff.strategies.simpler.values import SETTING_EDITS, made_up_values, plainer_values
from opdiff.traits.graph import is_wiring

_MOST_TRIES = 1500
_MOST_HANGS = 24  # each of these costs a wait
_REWIRING = (earlier_end, later_start, bypass, fillers)
_VALUE_EDITS = (made_up_values, plainer_values)
_STEERING = {DTYPES[name] for name in ("int32", "int64", "bool")}  # indices, lengths, conditions


@dataclass(frozen=True)
class _Step:
    failure: Judgement
    net: Net
    known: Known


class Reducer:
    """Edits are tried in haste: in one configuration, and with a glance at a graph's bounds.

    Each round of them is then checked in full. After one that was wrong, haste is given up.
    """

    def __init__(
        self,
        failure: Judgement,
        trials: Trials,
        off_limits: Callable[[Judgement], bool],
        out_of_time: Callable[[], bool],
    ) -> None:
        self._trials, self._off_limits, self._out_of_time = trials, off_limits, out_of_time
        self._profile, case = failure.question.profile, failure.question.case
        # Each is smaller than the last.
        self._steps = [_Step(failure, Net.of(case).pruned(), traces_of(case, self._profile))]
        self._hasty = True
        self._seen: set[int] = set()
        self._stuck: dict[Edit, _Step] = {}  # where each edit last began
        self._sound: set[int] = set()  # wirings that node edits have made, and that then passed
        self._holds: Callable[[Judgement], bool] = lambda failure: True
        self._hangs = 0
        self._before_tidying: _Step | None = None

    @property
    def best(self) -> Judgement:
        return self._steps[-1].failure

    def reduce(self, is_explained: Callable[[Judgement], bool]) -> Judgement | None:
        """The smallest case that fails under the widest bounds; None if not even the first does.

        Nodes go first, and it stops once fewer of them show that a finding explains the failure.
        """
        stages = (NODE_EDITS, (*SHAPE_EDITS, *SETTING_EDITS), _VALUE_EDITS)
        while True:
            count = len(self._steps)
            # Node edits take the most tries, so each stage runs dry before they get another turn.
            for edits in stages:
                while self._round(edits):
                    if is_explained(self.best):
                        return self.best
            if len(self._steps) == count:
                break
        return self._finished()

    def insist(self, holds: Callable[[Judgement], bool]) -> None:
        """Goes back to the last case of which this holds, and from then on takes only such."""
        while len(self._steps) > 1 and not holds(self.best):
            self._steps.pop()
        self._holds, self._seen, self._stuck = holds, set(), {}

    def with_made_up_values(self) -> Judgement | None:
        """For a case whose values are a user's, and whose reduction may have run out of time."""
        self._round(_VALUE_EDITS)
        return self._finished()

    @property
    def named(self) -> Net:
        """The smallest net that has the first one's names."""
        return (self._before_tidying or self._steps[-1]).net

    def _finished(self) -> Judgement | None:
        self._before_tidying = self._steps[-1]
        self._seen.clear()
        self._try(tidied(self._steps[-1].net))
        sure = (reconsidered(step.failure, THOROUGH) for step in reversed(self._steps))
        return next((failure for failure in sure if failure.verdict.is_finding), None)

    def _round(self, edits: Sequence[Edit]) -> bool:
        count = len(self._steps)
        for edit in edits:
            if self._stuck.get(edit) is not (before := self._steps[-1]):
                self._apply(edit)
                self._stuck[edit] = before
        if self._hasty and len(self._steps) > count and self.best.verdict is not Verdict.HANG:
            checked = self._trials.judge(self.best.question.with_effort(USUAL))
            if checked.symptom != self.best.symptom:
                del self._steps[count:]
                self._hasty, self._seen, self._stuck, self._sound = False, set(), {}, set()
                return self._round(edits)
        return len(self._steps) > count

    def _spent(self) -> bool:
        return len(self._seen) > _MOST_TRIES or self._hangs > _MOST_HANGS or self._out_of_time()

    def _apply(self, edit: Edit) -> None:
        tried, again = 0, True
        # After a success the edit starts afresh, and goes on from about where it was.
        while again and not self._spent():
            again, step = False, self._steps[-1]
            for net in islice(edit(step.net, step.known), tried, None):
                if self._spent() or (again := self._try(net, edit)):
                    break
                tried += 1

    def _try(self, net: Net, edit: Edit | None = None) -> bool:
        net = net.pruned()
        # Optimizers match wiring, so plainer shapes and values seldom give it a second chance.
        wiring = _wiring(net) if edit in _REWIRING and self.best.symptom.optimized else None
        if wiring in self._sound:
            return False
        try:
            case = traced(net, self._profile)
            question = self._trials.ask(case)
        except (InvalidCase, NoOracle):
            return False
        inputs = [getattr(v, "tobytes", v.__repr__)() for run in case.inputs for v in run]
        identity = hash((case.model.SerializeToString(), case.threads, *inputs))
        if identity in self._seen or not net.nodes:
            return False
        self._seen.add(identity)
        judge = (
            self._trials.judge_briefly if self.best.verdict is Verdict.HANG else self._trials.judge
        )
        if self._hasty:
            judgement = judge(
                question.with_effort(GLANCE), ALL if self.best.symptom.optimized else OFF
            )
        else:
            judgement = judge(question)
        self._hangs += judgement.verdict is Verdict.HANG
        if wiring is not None and judgement.verdict is Verdict.AGREE:
            self._sound.add(wiring)
        if not self._fails_alike(judgement, edit in CUTS) or self._is_odder(question):
            return False
        if not is_valid(case.model) or not self._holds(judgement):
            return False
        is_single = not isinstance(self.best.question, GraphQuestion)
        if is_single and self._off_limits(judgement):
            return False
        self._steps.append(_Step(judgement, net, case.traces))
        return True

    def _is_odder(self, question: Question) -> bool:
        """A graph that gains an oddity may have drifted to another bug of the same optimizer."""
        before = self.best.question
        if not isinstance(question, GraphQuestion) or not isinstance(before, GraphQuestion):
            return isinstance(question, GraphQuestion)
        gained = question.traits - before.traits
        return any(
            not is_wiring(t) and not t.endswith(("readers", "output", "in a vector", "quantized"))
            for t in gained
        )

    def _fails_alike(self, judgement: Judgement, is_cut: bool) -> bool:
        old, new = self.best.symptom, judgement.symptom
        if not new.verdict.is_finding or new.optimized != old.optimized:
            return False
        # What lies after the fault may turn a wrong shape into an error, or the like.
        if is_cut and _may_derail(judgement):
            return old.verdict not in (Verdict.CRASH, Verdict.HANG)
        milder = (new.verdict, old.verdict) == (Verdict.WRONG_VALUE, Verdict.IMPRECISE)
        return (milder or new.verdict is old.verdict) and unnamed(new.error) == unnamed(old.error)


def _may_derail(failure: Judgement) -> bool:
    """Whether a later node could make another symptom of it. Wrong data only gives wrong data."""
    if failure.verdict is Verdict.WRONG_VALUE:
        return getattr(failure.got, "dtype", None) in _STEERING
    return failure.verdict in (Verdict.WRONG_SHAPE, Verdict.WRONG_TYPE)


def _wiring(net: Net) -> int:
    nodes = [(node.op_type, *node.input, "", *node.output) for node in nested(net.nodes)]
    return hash((*nodes, net.outputs, *((name, leaf.source) for name, leaf in net.leaves.items())))


def is_valid(model: onnx.ModelProto) -> bool:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True
