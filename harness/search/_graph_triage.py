"""Decides what is behind a graph's failure: a kernel, a rewrite that was found before, or news."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from opdiff.backends._client import Stopped
from opdiff.backends._worker.adapter import Optimization
from opdiff.core._finding import GRAPH, Key, Variant
from opdiff.core._verdict import Symptom, Verdict
from opdiff.judge._blame import cures
from opdiff.judge._judge import Judgement
from opdiff.judge._kernels import examine_nodes, same
from opdiff.judge._question import GraphQuestion, Question
from opdiff.search._evidence import make_variant
from opdiff.search._reduce import Reducer, is_valid
from opdiff.search._reduced_trigger import graph_trigger, kernel_trigger
from opdiff.search._triage import BaseTriage, Outcome, matching


class GraphTriage(BaseTriage):
    """Of cases that have no choices to change. `keys` are those of all their operators too."""

    def judge_many(self, questions: Sequence[Question], keys: list[Key]) -> list[Judgement]:
        return super().judge_many(questions, [key for key in keys if key.op == GRAPH])

    def identify(self, question: Question, keys: list[Key]) -> Outcome:
        """For a stored case: every node is judged, and a failure is blamed but not reduced."""
        self.trials.worker.refresh()
        outcome = Outcome(self.trials.judge_fully(question.thorough()))
        failure = self._culprit(outcome, self.trials.timeout)
        if failure.verdict.is_finding:
            outcome.judgement = replace(failure, verdicts=outcome.judgement.verdicts)
            key = self._explanation(failure, keys)
            outcome.new = None if key else make_variant(failure, self.trials, [])
            outcome.keys = [key] if key else [outcome.new.key] if outcome.new else []
        return outcome

    def _explain(self, outcome: Outcome, keys: list[Key]) -> None:
        failure = outcome.judgement
        if failure.verdict is Verdict.HANG and not matching(
            keys, failure.symptom, failure.question
        ):
            self.trials.worker.refresh()
            outcome.judgement = self.trials.judge_within(failure.question, self.seconds_left())
        if not outcome.judgement.symptom.optimized:
            failure = self._culprit(outcome, self.trials.usual_wait)
        if not failure.verdict.is_finding or not outcome.judgement.verdict.is_finding:
            return
        key = self._explanation(failure, keys)
        if key is None and (confirmed := self._confirmed(failure, outcome)):
            key, outcome.new = self.investigate(confirmed, keys)
        outcome.keys += [key] if key else []

    def _culprit(self, outcome: Outcome, wait: float) -> Judgement:
        """The failure of a node that is wrong by itself, if there is one; else the graph's verdict."""
        judgement, question = outcome.judgement, outcome.judgement.question
        if not isinstance(question, GraphQuestion) or judgement.verdict is Verdict.UNSUPPORTED:
            return judgement
        examined = examine_nodes(question, self.trials.worker, wait)
        culprit = examined.culprit
        if culprit and not (
            judgement.symptom.optimized and judgement.verdict.rank < culprit.verdict.rank
        ):
            return culprit
        if examined.vouched and judgement.comparison and judgement.verdict.is_finding:
            if same(examined.vouched[judgement.run][judgement.output], judgement.got):
                # Each node kept within its bound on the way to this very result.
                outcome.judgement = _overruled(judgement, Verdict.AGREE, "")
        return outcome.judgement

    def _explanation(self, failure: Judgement, keys: Iterable[Key]) -> Key | None:
        """A finding with the failure's symptom and traits, whose optimizer must be the cause."""
        question = failure.question
        if not isinstance(question, GraphQuestion):
            ops = {step.node.op_type for step in question.evaluations[0].steps}
            own = matching((key for key in keys if key.op in ops), failure.symptom, question)
            return own[0] if own else None
        candidates = [key for key in keys if _could_cause(key, failure)]
        candidates.sort(key=lambda key: (key.symptom.verdict != failure.verdict, -len(key.trigger)))
        by_optimizer = {key.symptom.optimizer: key for key in reversed(candidates)}
        tries = [(name, key) for name, key in reversed(by_optimizer.items()) if name]
        if len(tries) > 1:  # a large graph may well have two bugs in it
            tries.append(("+".join(name for name, _ in tries), tries[0][1]))
        for names, key in tries:
            without = Optimization("all", tuple(names.split("+")))
            if cures(without, failure, self.trials.worker, self.trials.usual_wait):
                return key
        return by_optimizer.get("")

    def _confirmed(self, failure: Judgement, outcome: Outcome) -> Judgement | None:
        """The failure under the widest bounds, if its model is valid and it is still one."""
        if not is_valid(failure.question.case.model):
            reason = "ONNX's checker refuses the graph"
            outcome.judgement = _overruled(outcome.judgement, Verdict.UNSPECIFIED, reason)
            return None
        if not failure.comparison or not isinstance(failure.question, GraphQuestion):
            return failure
        again = self.trials.judge(failure.question.thorough())
        if again.verdict.is_finding or not self._passes_now(failure):
            outcome.judgement = again
            return again if again.verdict.is_finding else None
        return failure

    def _passes_now(self, failure: Judgement) -> bool:
        """Whether it is the runtime that has changed its answer, and not we our bounds."""
        return not self.trials.judge(failure.question).verdict.is_finding

    def investigate(self, failure: Judgement, keys: list[Key]) -> tuple[Key, Variant | None]:
        """Reduces a failure until a finding explains it, or else makes it a new one."""
        explained: list[Key] = []

        def is_explained(smaller: Judgement) -> bool:
            explained.extend(filter(None, [self._explanation(smaller, keys)]))
            return bool(explained)

        reduced = Reducer(failure, self.trials, self._off_limits(keys), self.out_of_time)
        reduced.reduce(is_explained)
        if explained:
            return explained[0], None
        if self.out_of_time() and any(
            key.symptom.verdict is failure.verdict for key in keys if key.status != "known"
        ):
            raise Stopped  # half reduced, it would pass for a second bug
        try:
            variant = self._variant(reduced.confirmed(), failure)
        finally:
            self.trials.worker.refresh()
        return variant.key, variant

    def _variant(self, reduced: Judgement, failure: Judgement) -> Variant:
        repeated = next(
            (f for f in (reduced, failure) if f.verdict is Verdict.HANG or self._repeats(f)), None
        )
        if repeated is None:
            return make_variant(failure, self.trials, [], "flaky", history=self._history)
        is_graph = isinstance(repeated.question, GraphQuestion)
        trigger = graph_trigger(repeated, self.trials) if is_graph else kernel_trigger(repeated)
        return make_variant(repeated, self.trials, trigger)

    def _off_limits(self, keys: list[Key]) -> Callable[[Judgement], bool]:
        """A smaller case of one operator that a finding explains has drifted to that bug."""
        return lambda smaller: self._explanation(smaller, keys) is not None


def _could_cause(key: Key, failure: Judgement) -> bool:
    theirs, symptom = replace(key.symptom, optimizer=""), failure.symptom
    # A wrong shape inside a graph can come out as any failure at its end.
    spoils = (
        theirs.verdict is Verdict.WRONG_SHAPE and bool(key.symptom.optimizer) and symptom.optimized
    )
    is_alike = theirs.covers(symptom) or (spoils and symptom.verdict is not Verdict.CRASH)
    is_live = key.op == GRAPH and key.status != "flaky"
    return is_live and is_alike and key.trigger <= failure.question.traits


def _overruled(judgement: Judgement, verdict: Verdict, reason: str) -> Judgement:
    return Judgement(
        judgement.question, Symptom(verdict), [verdict] * len(judgement.verdicts), reason
    )
