"""Shrinks a failure: by simpler choices while its case has them, and by edits to its model."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from opdiff.backends.worker.adapter import ALL, OFF
from opdiff.core.case import Case, Origin
from opdiff.core.errors import InvalidCase, NoOracle, OracleFault
from opdiff.core.net import Net
from opdiff.core.nodes import nested
from opdiff.core.verdict import Verdict
from opdiff.judge.expected import Expected
from opdiff.judge.judge import Judgement
from opdiff.judge.runner import Clock, Runner
from opdiff.oracles.spread import GLANCE, THOROUGH, USUAL
from opdiff.oracles.trace import traced
from opdiff.oracles.validity import is_valid
from opdiff.shrink.drift import NO_LIMITS, Limits, has_drifted
from opdiff.strategies.simpler.choices import CHOICE_STAGES, SMALL_ENOUGH, complexity
from opdiff.strategies.simpler.nodes import NODE_EDITS, REWIRING, tidied
from opdiff.strategies.simpler.shapes import SHAPE_EDITS
from opdiff.strategies.simpler.values import SETTING_EDITS, VALUE_EDITS

Move = Callable[..., Iterator[Any]]
Test = Callable[[Judgement], bool]
_EDIT_STAGES = (NODE_EDITS, (*SHAPE_EDITS, *SETTING_EDITS), VALUE_EDITS)
_MOST_TRIES = 2000
_MOST_HANGS = 24  # each of these costs a wait


class _Step(NamedTuple):
    failure: Judgement
    net: Net | None  # once the case is being edited


class Shrinker:
    """Moves are tried in haste: in one configuration, and with a glance at a graph's bounds.

    Each round of them is then checked in full. If that fails, it is done again without haste.
    """

    def __init__(
        self, failure: Judgement, runner: Runner, out_of_time: Clock, limits: Limits = NO_LIMITS
    ) -> None:
        self._runner, self._out_of_time, self._limits = runner, out_of_time, limits
        self._steps = [_Step(failure, None)]  # each is smaller than the last
        self._hasty, self._hangs = True, 0
        self._seen: set[int] = set()
        self._stuck: dict[Move, Judgement] = {}  # where each move last began
        self._sound: set[int] = set()  # wirings that edits have made, and that then passed
        self.named: Net | None = None  # the result, before its values were given short names

    @property
    def best(self) -> Judgement:
        return self._steps[-1].failure

    @property
    def failures(self) -> list[Judgement]:
        """Each failure on the way, smallest first."""
        return [step.failure for step in reversed(self._steps)]

    def shrink(self, is_enough: Test = lambda _: False) -> Judgement | None:
        """The smallest case that fails under the widest bounds; None if not even the first does."""
        case = self.best.expected.case
        if case.origin:
            self._run(CHOICE_STAGES, is_enough)
        if self.best.expected.case.mistake:  # a blind edit could make it another mistake
            return self.best
        if not case.origin:
            return self.best if self._run(_EDIT_STAGES, is_enough) else self._finished()
        # A bug that hangs on random values may leave choices stuck at a large case.
        if self.best.expected.size[0] > 4 * SMALL_ENOUGH:
            self._run([SHAPE_EDITS], is_enough)
        return self.best

    def with_made_up_values(self) -> Judgement | None:
        """For a case whose values are a user's, and whose shrinking may have run out of time."""
        self._round(VALUE_EDITS)
        return self._finished()

    def _run(self, stages: Sequence[Sequence[Move]], is_enough: Test) -> bool:
        """Repeats the stages until none helps. Returns whether `is_enough` stopped it sooner."""
        count = 0
        while count < (count := len(self._steps)):
            for moves in stages:
                while self._round(moves):
                    if is_enough(self.best):
                        self.named = self._steps[-1].net
                        return True
        return False

    def _finished(self) -> Judgement | None:
        self.named = self._net()
        self._seen.clear()
        self._try(tidied(self.named))
        sure = (failure.reconsidered(THOROUGH) for failure in self.failures)
        return next((failure for failure in sure if failure.verdict.is_finding), None)

    def _round(self, moves: Sequence[Move]) -> bool:
        count = len(self._steps)
        for move in moves:
            if self._stuck.get(move) is not (before := self.best):
                by_choices = any(move in stage for stage in CHOICE_STAGES)
                for simpler in self._chosen(move) if by_choices else self._edited(move):
                    is_spent = len(self._seen) > _MOST_TRIES or self._hangs > _MOST_HANGS
                    if is_spent or self._out_of_time():
                        break
                    self._try(simpler, move)
                self._stuck[move] = before
        is_hasty = self._hasty and self.best.verdict is not Verdict.HANG
        is_unchecked = is_hasty and len(self._steps) > count
        if is_unchecked and self._runner.judge(self.best.expected).symptom != self.best.symptom:
            del self._steps[count:]
            self._hasty, self._seen, self._stuck, self._sound = False, set(), {}, set()
            return self._round(moves)
        return len(self._steps) > count

    def _origin(self) -> Origin:
        assert self.best.expected.case.origin
        return self.best.expected.case.origin

    def _net(self) -> Net:
        if not (net := self._steps[-1].net):
            self._steps[-1] = _Step(self.best, net := Net.of(self.best.expected.case).pruned())
        return net

    def _chosen(self, move: Move) -> Iterator[Case]:
        for values in move(self._origin):
            if self._is_new(frozenset(values.items())):
                case = self._origin().scope.build(values)
                if case.origin and complexity(case.origin) < complexity(self._origin()):
                    yield case

    def _edited(self, edit: Move) -> Iterator[Net]:
        """After a success the edit starts afresh, and goes on from about where it was."""
        tried, before = 0, None
        while before is not self.best:
            before = self.best
            for net in islice(edit(self._net(), before.expected.traces), tried, None):
                yield net.pruned()
                if self.best is not before:
                    break
                tried += 1

    def _is_new(self, identity: object) -> bool:
        count = len(self._seen)
        self._seen.add(hash(identity))
        return len(self._seen) > count

    def _try(self, simpler: Case | Net, move: Move | None = None) -> None:
        best, net = self.best, simpler if isinstance(simpler, Net) else None
        # Optimizers match wiring, so plainer shapes and values seldom give it a second chance.
        wiring = _wiring(net) if net and move in REWIRING and best.symptom.optimized else None
        if wiring in self._sound or not (expected := self._expect(simpler)):
            return
        if not self._is_new(_identity(expected.case)) or self._limits.avoids(best, expected):
            return
        only = (ALL if best.symptom.optimized else OFF) if self._hasty else None
        wait = self._runner.brief_wait * (best.verdict is Verdict.HANG)
        judgement = self._runner.judge(expected, only, wait=wait, effort=GLANCE if only else USUAL)
        self._hangs += judgement.verdict is Verdict.HANG
        if wiring is not None and judgement.verdict is Verdict.AGREE:
            self._sound.add(wiring)
        if has_drifted(best, judgement, move):
            return
        if (not net or is_valid(expected.case.model)) and not self._limits.rejects(judgement):
            self._steps.append(_Step(judgement, net))

    def _expect(self, simpler: Case | Net) -> Expected | None:
        if isinstance(simpler, Case):
            return self._runner.expect(simpler)
        try:
            case = traced(simpler, self._runner.profile, self.best.expected.stand_in)
            return self._runner.expect(case) if simpler.nodes else None
        except (InvalidCase, NoOracle, OracleFault):  # our own fault must not cost the finding
            return None


def _identity(case: Case) -> tuple[object, ...]:
    if case.origin:
        return tuple(case.origin.values.items())
    inputs = (getattr(value, "tobytes", value.__repr__)() for run in case.inputs for value in run)
    return case.model.SerializeToString(), case.threads, *inputs


def _wiring(net: Net) -> int:
    nodes = [(node.op_type, *node.input, "", *node.output) for node in nested(net.nodes)]
    return hash((*nodes, net.outputs, *((name, leaf.source) for name, leaf in net.leaves.items())))
