"""Verdicts that one case cannot settle, so that the runtime is asked others."""

import contextlib
import random
from collections.abc import Iterator

from opdiff.core.case import Case
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.net import Net
from opdiff.core.verdict import Verdict
from opdiff.judge.judge import Judgement
from opdiff.judge.runner import Runner
from opdiff.operators.step import data_type
from opdiff.oracles.trace import traced
from opdiff.strategies.scope import PLAIN, Scope, Values
from opdiff.strategies.simpler.thinning import thinned
from opdiff.strategies.values import KINDS, PLACES

_CASES_WITH_NAN = 120
_ALWAYS_DROPS = "the text is silent on NaN, and the runtime always passes over it"


class SecondOpinions:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._keeps_nan = runner, dict[tuple[str, int, str], bool]()

    def on(self, failure: Judgement) -> Judgement:
        """The failure itself, its acquittal, or that of a sharper case."""
        comparison = failure.comparison
        if not comparison or failure.expected.is_graph:
            return failure
        if comparison.drops_nan and not (comparison.keeps_nan or self._ever_keeps_nan(failure)):
            return failure.overruled(Verdict.UNSPECIFIED, _ALWAYS_DROPS)
        if comparison.is_of_long_sum and failure.verdict is Verdict.IMPRECISE:
            judged = (self._runner.judge(self._runner.expect(c)) for c in self._sharper(failure))
            return next((each for each in judged if each.verdict is Verdict.WRONG_VALUE), failure)
        return failure

    def _sharper(self, failure: Judgement) -> Iterator[Case]:
        """A long sum may be unlucky, or done in too few digits. With few terms luck has no say."""
        case = failure.expected.case
        if origin := case.origin:
            names = [name for name, value in origin.values.items() if value in KINDS]
            ordinary = dict.fromkeys(names, "ordinary")
            yield from (origin.changed(ordinary | {name: "sparse"}) for name in names[:2])
            return
        for net in thinned(Net.of(case)):
            with contextlib.suppress(InvalidCase, NoOracle):
                yield traced(net, self._runner.profile)

    def _ever_keeps_nan(self, failure: Judgement) -> bool:
        step, runner = failure.expected.steps[0], self._runner
        if (key := (step.op, step.schema.version, data_type(step))) not in self._keeps_nan:
            given = {"version": key[1], "dtype": key[2], "opset": step.opset, **PLAIN}
            cases = (_with_nan(Scope(step.op), given, seed) for seed in range(_CASES_WITH_NAN))
            results = (runner.judge(runner.expect(case)).comparison for case in cases)
            self._keeps_nan[key] = any(result and result.keeps_nan for result in results)
        return self._keeps_nan[key]


def _with_nan(scope: Scope, given: Values, seed: int) -> Case:
    rng = random.Random(seed)
    origin = scope.build(given, rng.randrange).origin
    assert origin
    origin = origin.without({name for name in origin.choices if name.endswith(" sweep")}).origin
    assert origin
    name = rng.choice([n for n in origin.choices if n.endswith(" special") and " own " not in n])
    return origin.changed({name: "NaN", name.replace("special", "place"): rng.choice(PLACES)})
