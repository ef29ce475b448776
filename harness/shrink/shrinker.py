"""Shrinks a failure, keeping its symptom, until no choice can be made simpler."""

from collections.abc import Callable

from opdiff.core.expectation import unspecified_elements
from opdiff.core.verdict import Verdict
from opdiff.judge.judge import Judgement
from opdiff.judge.question import Question
from opdiff.judge.runner import Trials
from opdiff.strategies.choices import Role
from opdiff.strategies.scope import GeneratedCase
from opdiff.strategies.simpler.choices import QUICK_MOVES, SLOW_MOVES, Move, Values, unsimple

_MOST_TRIES = 2500
_MOST_HANGS = 24  # each of these costs a wait
# Below this many elements, a plainer case is worth more than a smaller one.
_SMALL_ENOUGH = 4


def generated(judgement: Judgement) -> GeneratedCase:
    case = judgement.question.case
    assert isinstance(case, GeneratedCase)
    return case


def _complexity(case: GeneratedCase) -> tuple[object, ...]:
    distances = [c.distance for c in case.choices.values() if c.role is not Role.SEED]
    return (
        max(*case.sizes, _SMALL_ENOUGH),
        sum(map(bool, distances)),
        sum(case.sizes),
        sum(distances),
        distances,
        len(unsimple(case, Role.SEED)),
    )


def _is_vague(failure: Judgement) -> bool:
    """Whether the output that a reader would be shown is partly unspecified."""
    shown = failure.question.evaluations[failure.run].outputs[failure.output]
    return unspecified_elements(shown) is not None


class Shrinker:
    """`off_limits` keeps it from drifting to a bug that has been found already."""

    def __init__(
        self,
        failure: Judgement,
        trials: Trials,
        off_limits: Callable[[Question], bool],
        out_of_time: Callable[[], bool],
    ) -> None:
        self.best = failure
        self._trials, self._off_limits, self._out_of_time = trials, off_limits, out_of_time
        self._hunting_hang = failure.verdict is Verdict.HANG
        self._complexity = _complexity(generated(failure))
        self._seen: set[frozenset[tuple[str, object]]] = set()
        self._hangs = 0

    def shrink(self) -> Judgement:
        while not self._spent():
            # All the quick moves run in each round; a slow one only when those are stuck.
            if not any([self._apply(move) for move in QUICK_MOVES]) and not any(  # noqa: C419
                self._apply(move) for move in SLOW_MOVES
            ):
                break
        return self.best

    def _spent(self) -> bool:
        return len(self._seen) > _MOST_TRIES or self._hangs > _MOST_HANGS or self._out_of_time()

    def _apply(self, move: Move) -> bool:
        before = self.best
        for values in move(lambda: generated(self.best)):
            if self._spent():
                break
            self._try(values)
        return self.best is not before

    def _try(self, values: Values) -> None:
        asked = frozenset(values.items())
        if asked in self._seen:
            return
        case = generated(self.best).scope.build(values)
        built = frozenset(case.values.items())
        complexity = _complexity(case)
        repeated = built in self._seen
        self._seen |= {asked, built}
        if repeated or complexity >= self._complexity:
            return
        question = self._trials.ask(case)
        if self._off_limits(question):
            return
        judge = self._trials.judge_briefly if self._hunting_hang else self._trials.judge
        judgement = judge(question)
        self._hangs += judgement.verdict is Verdict.HANG
        # An imprecise result may turn out to be a wrong one. A reader cannot check by hand what
        # the specification leaves open.
        if judgement.symptom.covers(self.best.symptom) and _is_vague(judgement) <= _is_vague(
            self.best
        ):
            self.best, self._complexity = judgement, complexity
