"""Runs a case on a backend, in each configuration, and gives the verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from opdiff.backends._client import Reply, Worker
from opdiff.backends._error_text import error_gist
from opdiff.core._case import Case
from opdiff.core._errors import one_line
from opdiff.core._expectation import PrecisionProfile, allows_refusal
from opdiff.core._values import Value
from opdiff.core._verdict import Symptom, Verdict
from opdiff.judge._compare import Comparison, compare_outputs
from opdiff.oracles._evaluate import evaluate, traits_of


class Question:
    """A case with what the specification says of it, before any runtime is asked."""

    def __init__(self, case: Case, profile: PrecisionProfile) -> None:
        self.case = case
        self.evaluations = [evaluate(case.model, inputs, profile) for inputs in case.inputs]

    @cached_property
    def traits(self) -> frozenset[str]:
        return traits_of(self.case, self.evaluations)


@dataclass(frozen=True, eq=False)
class Judgement:
    question: Question
    symptom: Symptom
    verdicts: Sequence[Verdict]  # one for each set of inputs
    message: str = ""  # the error, the limit, or why nothing could be judged
    run: int = 0
    output: int = 0
    got: Value = None
    comparison: Comparison | None = None

    @property
    def verdict(self) -> Verdict:
        return self.symptom.verdict


def judge(question: Question, worker: Worker, timeout: float) -> Judgement:
    """With optimizations off, and then on unless that has already shown something as bad."""
    reply = worker.run(question.case, False, timeout)
    plain = _judge_reply(question, reply, timeout)
    # A model with no kernel may still run once the optimizer has removed the node: no fault there.
    if not worker.facts.has_optimizer or reply.status != "ran" or plain.verdict.fails(False):
        return plain
    return _with_optimizer(plain, worker.run(question.case, True, timeout), timeout)


def judge_many(questions: Sequence[Question], worker: Worker, timeout: float) -> list[Judgement]:
    """The same verdicts, sooner. Those after a crash or a hang are left out."""
    configurations = (False, True) if worker.facts.has_optimizer else (False,)
    replies = worker.run_many([question.case for question in questions], configurations, timeout)
    judgements = []
    for question, (first, *second) in zip(questions, replies, strict=False):
        judgement = _judge_reply(question, first, timeout)
        if second and second[0] is not first and not judgement.verdict.fails(False):
            judgement = _with_optimizer(judgement, second[0], timeout)
        judgements.append(judgement)
    return judgements


def _with_optimizer(plain: Judgement, reply: Reply, timeout: float) -> Judgement:
    if reply.status == "unsupported":  # it has just run, so this is no limit
        reply = Reply("error", reply.detail or reply.cause)
    optimized = _judge_reply(plain.question, reply, timeout)
    if optimized.verdict.is_finding and optimized.verdict.rank < plain.verdict.rank:
        return replace(optimized, symptom=replace(optimized.symptom, optimized=True))
    return plain


def _judge_reply(question: Question, reply: Reply, timeout: float) -> Judgement:
    def whole(verdict: Verdict, message: str, where: str = "", error: str = "") -> Judgement:
        verdicts = [verdict] * len(question.evaluations)
        return Judgement(question, Symptom(verdict, where, error), verdicts, message)

    match reply.status:
        case "timeout":
            return whole(Verdict.HANG, f"no answer in {round(timeout, 1):g} s")
        case "crash":
            message = ": ".join(filter(None, (reply.cause, reply.detail)))
            return whole(Verdict.CRASH, message, error=reply.cause)
        case "unsupported":
            return whole(Verdict.UNSUPPORTED, one_line(reply.cause, limit=160))
        case "error":
            if any(allows_refusal(o) for e in question.evaluations for o in e.outputs):
                return whole(Verdict.UNSPECIFIED, "refused a model that may be invalid")
            return whole(Verdict.REJECTED, reply.cause, error=error_gist(reply.cause))

    # These two come first, since wrong values are often just their consequence.
    in_place = question.evaluations[0].updated_in_place
    if names := [name for name in reply.overwritten_inputs if name not in in_place]:
        message = f"the run changed the caller's input {names[0]}"
        return whole(Verdict.WRONG_VALUE, message, where="input overwritten")
    if reply.overwrote_output and not in_place:
        message = "a later run changed the outputs of an earlier one"
        return whole(Verdict.WRONG_VALUE, message, where="earlier output overwritten")
    runs = [_judge_run(question, run, outputs) for run, outputs in enumerate(reply.outputs)]
    worst = min(runs, key=lambda judgement: judgement.verdict.rank)
    return replace(worst, verdicts=[judgement.verdict for judgement in runs])


def _judge_run(question: Question, run: int, got: list[Value]) -> Judgement:
    evaluation = question.evaluations[run]
    if len(got) != len(evaluation.outputs):
        message = f"returned {len(got)} outputs, but the model has {len(evaluation.outputs)}"
        return Judgement(question, Symptom(Verdict.WRONG_TYPE, "output count"), (), message, run)
    results = compare_outputs(evaluation.outputs, got, evaluation.slots)
    output = min(range(len(results)), key=lambda index: results[index].verdict.rank)
    worst = results[output]
    where = f"output {evaluation.slots[output]}" if worst.verdict.is_finding else ""
    symptom = Symptom(worst.verdict, where)
    return Judgement(question, symptom, (), worst.note, run, output, got[output], worst)
