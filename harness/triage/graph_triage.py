"""Decides what is behind a graph's failure: a kernel, a rewrite that was found before, or news."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from opdiff.backends.client import Stopped
from opdiff.core.case import History
from opdiff.core.verdict import Symptom, Verdict
from opdiff.findings.finding import GRAPH, Key, Status, Variant
from opdiff.judge.judge import Judgement, reconsidered
from opdiff.judge.kernels import examine_nodes, lone_failure, same
from opdiff.judge.question import CAREFUL, GLANCE, THOROUGH, USUAL, GraphQuestion, Question
from opdiff.judge.runner import Trials
from opdiff.shrink.reduce import Reducer, is_valid
from opdiff.triage.base_triage import BaseTriage, Outcome
from opdiff.triage.evidence import make_variant
from opdiff.triage.explaining import Explainer, further_oddities
from opdiff.triage.history import After, is_steady
from opdiff.triage.known import LiveKnown
from opdiff.triage.matching import has_failed, matching
from opdiff.triage.reduced_trigger import trigger_of
from opdiff.triage.twins import TwinTriage


class GraphTriage(BaseTriage):
    """Of cases that have no choices to change. `keys` may be of graphs and of any operator."""

    def __init__(self, trials: Trials, known: LiveKnown) -> None:
        super().__init__(trials)
        self._known, self._explainer = known, Explainer(trials, known)
        self._twins = TwinTriage(trials)
        self._twins.seconds_left = lambda: self.seconds_left()

    def judge_many(self, questions: Sequence[Question], keys: list[Key]) -> list[Judgement]:
        glances = [question.with_effort(GLANCE) for question in questions]
        return super().judge_many(glances, [key for key in keys if key.op == GRAPH])

    def identify(self, question: Question, history: History) -> Outcome:
        """For a stored case: every node is judged, and a failure is blamed but not reduced."""
        question = question.with_effort(THOROUGH)
        outcome = Outcome(After(self.trials, history).judge_fully(question))
        failure = outcome.judgement
        is_flaky = history and failure.verdict.is_finding and not is_steady(failure, self.trials)
        if not is_flaky:
            self.trials.worker.refresh()
            failure = self._culprit(outcome, self.trials.timeout)
            failure = self._lone_refusal(failure) or failure
        if failure.verdict.is_finding:
            outcome.judgement = replace(failure, verdicts=outcome.judgement.verdicts)
            is_graph = isinstance(failure.question, GraphQuestion)
            key = self._explainer.explanation(failure, self._known.of(GRAPH) if is_graph else ())
            trigger = sorted(key.trigger) if key else []
            status: Status = "flaky" if is_flaky else "new"
            variant = make_variant(failure, self.trials, trigger, status, history=history)
            if key:
                variant.status, variant.known = "known", self._known.of(key.op)[key].known
            outcome.add(variant)
        return outcome

    def _explain(self, outcome: Outcome, keys: list[Key]) -> None:
        failure = outcome.judgement = outcome.judgement.in_full()
        if failure.verdict is Verdict.HANG and not matching(
            keys, failure.symptom, failure.question
        ):
            self.trials.worker.refresh()
            again = self.trials.judge_within(failure.question, self.seconds_left())
            if self._ended_quickly(again) and self._report_flaky(failure, keys, outcome):
                return
            failure = outcome.judgement = again
        if failure.verdict is Verdict.IMPRECISE:
            failure = reconsidered(failure, USUAL)
            if not failure.verdict.is_finding:  # the other configuration may yet be wrong
                failure = self.trials.judge(failure.question)
            outcome.judgement = failure
        if failure.verdict.is_finding and not failure.symptom.optimized:
            failure = self._culprit(outcome, self.trials.usual_wait)
        if not failure.verdict.is_finding:
            return
        key = self._explainer.explanation(failure, keys)
        if key is None and (alone := self._lone_refusal(failure)):
            failure, key = alone, self._explainer.explanation(alone, keys)
        if key is None or self._explainer.doubts(key, failure):
            confirmed = self._confirmed(failure, outcome)
            key = self.investigate(confirmed, keys, outcome, doubted=key) if confirmed else None
        if key and key not in keys and not outcome.new:
            outcome.new = self._known.of(key.op)[key].model_copy()
        outcome.keys += [key] if key else []

    def _culprit(self, outcome: Outcome, wait: float) -> Judgement:
        """The failure of a node that is wrong by itself, if there is one; else the graph's."""
        judgement, question = outcome.judgement, outcome.judgement.question
        if not isinstance(question, GraphQuestion) or judgement.verdict is Verdict.UNSUPPORTED:
            return judgement
        examined = examine_nodes(question, self.trials.worker, wait)
        if culprit := examined.culprit:
            is_milder = (
                judgement.symptom.optimized and judgement.verdict.rank < culprit.verdict.rank
            )
            return judgement if is_milder else culprit
        vouched = examined.vouched and examined.vouched[judgement.run][judgement.output]
        if judgement.comparison and vouched is not None and same(vouched, judgement.got):
            # Each node kept within its bound on the way to this very result.
            outcome.judgement = _overruled(judgement, Verdict.AGREE, "")
        return outcome.judgement

    def _lone_refusal(self, failure: Judgement) -> Judgement | None:
        symptom = failure.symptom
        if symptom.optimized and symptom.error and isinstance(failure.question, GraphQuestion):
            return lone_failure(failure, self.trials.worker, self.trials.usual_wait)
        return None

    def _confirmed(self, failure: Judgement, outcome: Outcome) -> Judgement | None:
        """The failure under wider bounds, if its model is valid and it is still one."""
        if not is_valid(failure.question.case.model):
            reason = "ONNX's checker refuses the graph"
            outcome.judgement = _overruled(outcome.judgement, Verdict.UNSPECIFIED, reason)
            return None
        if not (again := reconsidered(failure, CAREFUL)).verdict.is_finding:
            outcome.judgement = _overruled(outcome.judgement, again.verdict, again.message)
            return None
        return replace(again, question=again.question.with_effort(USUAL))

    def investigate(
        self, failure: Judgement, keys: list[Key], outcome: Outcome, doubted: Key | None = None
    ) -> Key | None:
        """Reduces a failure until a finding explains it, or else makes it the outcome's new one."""
        explained: list[Key] = []

        def is_explained(smaller: Judgement) -> bool:
            key = self._explainer.explanation(smaller, keys)
            if key and not (doubted and further_oddities(key, smaller)):
                explained.append(key)
            return bool(explained)

        def off_limits(smaller: Judgement) -> bool:
            return self._explainer.explanation(smaller, keys) is not None

        def reduce() -> Judgement | None:
            explained.clear()
            reduced = reducer.reduce(is_explained)
            if reduced and not explained:
                is_explained(reduced)  # under the widest bounds it may be a milder failure
            return reduced

        reducer = Reducer(failure, self.trials, off_limits, self.out_of_time)
        reduced = reduce()
        # A part of one fusion's pattern may be the whole of another's, with a bug of its own.
        if explained and (names := explained[0].symptom.optimizer) and failure.symptom.optimized:
            persists = partial(self._explainer.persists_without, names)
            if persists(failure):
                reducer.insist(persists)
                reduced = reduce()
        if explained:
            return explained[0]
        if reduced is None:
            outcome.judgement = _overruled(outcome.judgement, Verdict.AGREE, "")
            return None
        # Memory that a kernel leaves unwritten shows only beside certain nodes.
        is_graph = isinstance(reduced.question, GraphQuestion)
        alone = is_graph and lone_failure(reduced, self.trials.worker, self.trials.usual_wait)
        if alone and (key := self._explainer.explanation(alone, keys)):
            return key
        if self.out_of_time() and has_failed(keys, failure.verdict):
            raise Stopped  # half reduced, it would pass for a second bug
        try:
            twin = None if is_graph else self._twin(reduced, keys)
            outcome.new = twin or self._variant(reduced, failure)
            if not outcome.new:
                self._report_flaky(failure, keys, outcome)
                return None
        finally:
            self.trials.worker.refresh()
        return outcome.new.key

    def _is_steady(self, failure: Judgement) -> bool:
        """A hang has just sat out its time limit in a fresh process."""
        return failure.verdict is Verdict.HANG or is_steady(failure, self.trials)

    def _shrunk(
        self, failure: Judgement, trials: Trials, out_of_time: Callable[[], bool]
    ) -> tuple[Judgement, list[str]]:
        reduced = Reducer(failure, trials, lambda _: False, out_of_time).reduce(lambda _: False)
        # Reducing does not show which traits of a single node matter.
        is_sure = reduced and isinstance(reduced.question, GraphQuestion) and not out_of_time()
        return reduced or failure, trigger_of(reduced, trials) if reduced and is_sure else []

    def _twin(self, reduced: Judgement, keys: list[Key]) -> Variant | None:
        op = reduced.question.evaluations[0].steps[0].node.op_type
        return self._twins.twin_of(reduced, [*self._known.of(op), *(k for k in keys if k.op == op)])

    def _variant(self, reduced: Judgement, failure: Judgement) -> Variant | None:
        if reduced.verdict is Verdict.HANG and reduced is not failure:
            reduced = self.trials.judge_within(reduced.question, self.seconds_left())
        for candidate in (c for c in (reduced, failure) if c.verdict.is_finding):
            if self._is_steady(candidate):
                return make_variant(candidate, self.trials, trigger_of(candidate, self.trials))
        return None


def _overruled(judgement: Judgement, verdict: Verdict, reason: str) -> Judgement:
    return Judgement(
        judgement.question, Symptom(verdict), [verdict] * len(judgement.verdicts), reason
    )
