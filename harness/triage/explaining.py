"""Whether a finding explains a failure in a graph, which has no choices to undo."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

from opdiff.backends.worker.adapter import Optimization
from opdiff.backends.worker.onnxruntime.errors import unnamed
from opdiff.core.verdict import Verdict, family_of
from opdiff.findings.finding import GRAPH, Key
from opdiff.judge.blame import cures
from opdiff.judge.judge import Judgement
from opdiff.judge.question import GraphQuestion
from opdiff.judge.runner import Trials
from opdiff.traits.graph import is_structure, is_wiring, names_a_cause, operators_in
from opdiff.triage.known import LiveKnown
from opdiff.triage.matching import matching

# Of one optimizer's error, or one kernel's symptom. More would each cost a reduction, only to
# be shown as the same finding.
_ENOUGH_VARIANTS = 2
_LOOKS = 2  # at each oddity beside each finding
_FAILURES_TO_A_LOOK = 4


class Explainer:
    def __init__(self, trials: Trials, known: LiveKnown) -> None:
        self._trials, self._known = trials, known
        self._looks: Counter[tuple[Key, str]] = Counter()
        self._credit = 0

    def explanation(self, failure: Judgement, keys: Iterable[Key]) -> Key | None:
        """A finding with the failure's symptom and traits, whose optimizer must be the cause."""
        if not isinstance(failure.question, GraphQuestion):
            return self._of_kernel(failure, keys)
        alike = [key for key in keys if _could_cause(key, failure)]
        variants = Counter(key.symptom for key in alike if key.status == "new")
        candidates = [
            key
            for key in alike
            if key.trigger <= failure.question.traits
            or (_has_the_error(key, failure) and variants[key.symptom] >= _ENOUGH_VARIANTS)
        ]
        candidates.sort(key=lambda key: -len(key.trigger))
        candidates.sort(key=lambda key: replace(key.symptom, optimizer="") != failure.symptom)
        by_optimizer: dict[str, Key] = {}
        for key in candidates:
            by_optimizer.setdefault(key.symptom.optimizer, key)
        tries = [(name, key) for name, key in by_optimizer.items() if name]
        if len(tries) > 1:  # a large graph may well have two bugs in it
            tries.append(("+".join(name for name, _ in tries), tries[0][1]))
        sure = {k.symptom.optimizer for k in candidates if k.trigger <= failure.question.traits}
        for names, key in tries:
            # With only the error to go by, an earlier pass may have made what this one trips on.
            if self._is_cured(failure, self._without(names)) and (
                key.symptom.optimizer in sure
                or not self._is_cured(failure, self._without_those_before(names))
            ):
                return key
        return by_optimizer.get("")

    def persists_without(self, optimizers: str, failure: Judgement) -> bool:
        """Whether it fails just the same. Another symptom would be of a bug that it had hidden."""
        left = self._trials.judge(failure.question, self._without(optimizers))
        return left.symptom == failure.symptom

    def _without(self, optimizers: str) -> Optimization:
        families, names = set(map(family_of, optimizers.split("+"))), self._trials.worker.optimizers
        return Optimization("all", tuple(name for name in names if family_of(name) in families))

    def _without_those_before(self, optimizers: str) -> Optimization:
        """In the order that they are blamed in."""
        these, names = self._without(optimizers).without, self._trials.worker.optimizers
        return Optimization("all", tuple(takewhile(lambda name: name not in these, names)))

    def _is_cured(self, failure: Judgement, optimization: Optimization) -> bool:
        return cures(optimization, failure, self._trials.worker, self._trials.usual_wait)

    def doubts(self, key: Key, failure: Judgement) -> bool:
        """Whether to reduce a failure that a finding explains, in case it is another bug.

        One fusion may go wrong for many reasons, and an unreviewed trigger can miss the real one.
        """
        self._credit += 1
        oddities = {t for t in further_oddities(key, failure) if self._looks[key, t] < _LOOKS}
        is_vague = all(map(is_structure, key.trigger))
        if not oddities or not (is_vague or self._credit >= _FAILURES_TO_A_LOOK):
            return False
        self._credit -= _FAILURES_TO_A_LOOK * (not is_vague)
        self._looks.update((key, trait) for trait in oddities)
        return True

    def _of_kernel(self, failure: Judgement, keys: Iterable[Key]) -> Key | None:
        ops = {step.node.op_type for step in failure.question.evaluations[0].steps}
        known = (key for op in sorted(ops) for key in self._known.of(op))
        pool = [*known, *(key for key in keys if key.op in ops)]
        error = unnamed(failure.symptom.error)
        for text in dict.fromkeys(key.symptom.error for key in pool):
            symptom = replace(failure.symptom, error=text)
            if unnamed(text) == error and (own := matching(pool, symptom, failure.question)):
                return own[0]
        alike = [key for key in pool if key.status == "new" and key.symptom == failure.symptom]
        if len(alike) < _ENOUGH_VARIANTS:
            return None
        return min(alike, key=lambda key: len(key.trigger - failure.question.traits))


def further_oddities(key: Key, failure: Judgement) -> set[str]:
    """What is odd about a new finding's pattern in this failure, beyond its trigger."""
    if key.op != GRAPH or key.status != "new" or key.symptom.error:
        return set()
    ops = {op for trait in key.trigger for op in operators_in(trait)}
    odd = {trait for trait in failure.question.traits if trait.partition(": ")[0] in ops}
    odd = {trait for trait in odd - key.trigger if not is_wiring(trait)}
    if key.symptom.verdict is Verdict.WRONG_SHAPE is not failure.verdict:
        # It may come of a wrong shape further in, which cutting the graph short would show.
        types = sorted(trait for trait in failure.question.traits if trait.startswith("type "))
        odd.add(", ".join([failure.verdict, *types]))
    return odd


def _has_the_error(key: Key, failure: Judgement) -> bool:
    return bool(key.symptom.optimizer) and key.symptom.error == failure.symptom.error != ""


def _could_cause(key: Key, failure: Judgement) -> bool:
    if key.op != GRAPH or key.status == "flaky":
        return False
    theirs, symptom = key.symptom, failure.symptom
    # A wrong shape inside a graph can come out as any failure at its end.
    if theirs.verdict is Verdict.WRONG_SHAPE and theirs.optimizer and symptom.optimized:
        return symptom.verdict is not Verdict.CRASH
    # One unchecked condition gives each fused operator an error of its own.
    if (
        theirs.verdict is Verdict.REJECTED
        and theirs.optimizer
        and any(map(names_a_cause, key.trigger))
    ):
        return symptom.optimized and symptom.verdict is Verdict.REJECTED
    return theirs.error == symptom.error and replace(theirs, optimizer="").covers(symptom)
