"""Runs a case on a backend, in each configuration, and gives the verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from opdiff.backends.client import Reply, Worker
from opdiff.backends.worker.adapter import ALL, OFF, Optimization
from opdiff.core.case import Case
from opdiff.core.errors import one_line
from opdiff.core.values import Value
from opdiff.core.verdict import Symptom, Verdict
from opdiff.judge.compare import Comparison, compare_outputs
from opdiff.judge.question import Question

# The verdicts that wider bounds could overturn.
_BY_BOUNDS = (Verdict.WRONG_VALUE, Verdict.IMPRECISE, Verdict.DISPUTED)


@dataclass(eq=False, slots=True)
class Judgement:
    question: Question
    symptom: Symptom
    verdicts: Sequence[Verdict]  # one for each set of inputs
    message: str = ""  # the error, the limit, or why nothing could be judged
    run: int = 0
    output: int = 0
    got: Value = None
    comparison: Comparison | None = None
    reply: Reply | None = None

    @property
    def verdict(self) -> Verdict:
        return self.symptom.verdict

    def in_full(self) -> "Judgement":
        """With all the traits and bounds that a first look leaves out."""
        full = self.question.in_full()
        return self if full is self.question else replace(self, question=full)


def judge(question: Question, worker: Worker, timeout: float) -> Judgement:
    """With optimizations off, and then on unless that has already shown something as bad."""
    return _judge_both(
        question, worker.run_many([(question.case, _both(worker))], timeout)[0], timeout
    )


def judge_many(questions: Sequence[Question], worker: Worker, timeout: float) -> list[Judgement]:
    """Sooner than one by one. Those after a crash or a hang are left out."""
    replies = worker.run_many([(question.case, _both(worker)) for question in questions], timeout)
    return [_judge_both(*pair, timeout) for pair in zip(questions, replies, strict=False)]


def run_unjudged(cases: Sequence[Case], worker: Worker, timeout: float) -> None:
    """As `judge` would run them, for the state that they leave in the process."""
    while cases:
        cases = cases[len(worker.run_many([(case, _both(worker)) for case in cases], timeout)) :]


def _both(worker: Worker) -> tuple[Optimization, ...]:
    return (OFF, ALL) if worker.facts.levels else (OFF,)


def _judge_both(question: Question, replies: Sequence[Reply], timeout: float) -> Judgement:
    judgement = _judge_as_asked(question, replies, timeout)
    is_by_bounds = judgement.verdict in _BY_BOUNDS and judgement.comparison
    if is_by_bounds and (full := question.in_full()) is not question:
        return _judge_as_asked(full, replies, timeout)
    return judgement


def _judge_as_asked(question: Question, replies: Sequence[Reply], timeout: float) -> Judgement:
    first, *second = replies
    judgement = _judge_plain(question, first, timeout)
    # A model with no kernel may still run once the optimizer has removed the node: no fault there.
    is_open = first.status == "ran" and not judgement.verdict.fails(strict=False)
    if is_open and second and second[0] is not first:
        optimized = _judge_optimized(question, second[0], timeout)
        if optimized.verdict.is_finding and optimized.verdict.rank < judgement.verdict.rank:
            return optimized
    return judgement


def judge_under(
    optimization: Optimization, question: Question, worker: Worker, timeout: float
) -> Judgement:
    """In one configuration. Any but OFF is for a model that runs unoptimized."""
    reply = worker.run(question.case, optimization, timeout)
    return (_judge_plain if optimization == OFF else _judge_optimized)(question, reply, timeout)


def reconsidered(failure: Judgement, effort: int) -> Judgement:
    """The same reply, held against bounds that more effort has gone into."""
    if not (failure.comparison and failure.reply):
        return failure
    judge = _judge_optimized if failure.symptom.optimized else _judge_widely
    return judge(failure.question.with_effort(effort), failure.reply, 0)


def judge_reply(question: Question, reply: Reply) -> Judgement:
    """For outputs that came from a run of some other model."""
    return _judge_widely(question, reply, 0)


def _judge_plain(question: Question, reply: Reply, timeout: float) -> Judgement:
    # With no oracle, a model may be invalid or slow by rights. It may still not end the process.
    if question.no_oracle and (reply.status in ("error", "timeout") or reply.is_over_memory):
        reply = Reply("unsupported", question.no_oracle)
    return _judge_widely(question, reply, timeout)


def _judge_optimized(question: Question, reply: Reply, timeout: float) -> Judgement:
    if reply.status == "unsupported":  # it has just run, so this is no limit
        reply = Reply("error", reply.detail or reply.cause, past=reply.past)
    judgement = _judge_widely(question, reply, timeout)
    return replace(judgement, symptom=replace(judgement.symptom, optimized=True))


def _judge_widely(question: Question, reply: Reply, timeout: float) -> Judgement:
    """Wider bounds cost more, so they are worked out only while the narrower ones are missed."""
    judgement = _judge_reply(question, reply, timeout)
    if judgement.verdict is Verdict.AGREE:
        return judgement
    wider = question.wider()
    while judgement.comparison and judgement.verdict.is_finding and (widened := next(wider, None)):
        judgement = _judge_reply(widened, reply, timeout)
    return judgement


def _judge_reply(question: Question, reply: Reply, timeout: float) -> Judgement:
    def whole(verdict: Verdict, message: str, where: str = "", error: str = "") -> Judgement:
        verdicts = [verdict] * len(question.evaluations)
        return Judgement(question, Symptom(verdict, where, error), verdicts, message, reply=reply)

    match reply.status:
        case "timeout":
            return whole(Verdict.HANG, f"no answer in {round(timeout, 1):g} s")
        case "crash":
            message = ": ".join(filter(None, (reply.cause, reply.detail)))
            return whole(Verdict.CRASH, message, error=reply.cause)
        case "unsupported":
            return whole(Verdict.UNSUPPORTED, one_line(reply.cause, limit=160))
        case "error":
            if question.may_be_refused:
                return whole(Verdict.UNSPECIFIED, "refused a model that may be invalid")
            return whole(Verdict.REJECTED, reply.cause, error=question.gist(reply.cause))

    # These two come first, since wrong values are often just their consequence.
    in_place = question.evaluations[0].updated_in_place
    if names := [name for name in reply.overwritten_inputs if name not in in_place]:
        message = f"the run changed the caller's input {names[0]}"
        return whole(Verdict.WRONG_VALUE, message, where="input overwritten")
    if reply.overwrote_output and not in_place:
        message = "a later run changed the outputs of an earlier one"
        return whole(Verdict.WRONG_VALUE, message, where="earlier output overwritten")
    runs = [_judge_run(question, run, reply) for run in range(len(reply.outputs))]
    if len(runs) == 1:
        return runs[0]
    worst = min(runs, key=lambda judgement: judgement.verdict.rank)
    return replace(worst, verdicts=[judgement.verdict for judgement in runs])


def _judge_run(question: Question, run: int, reply: Reply) -> Judgement:
    evaluation, got = question.evaluations[run], reply.outputs[run]
    if len(got) != len(evaluation.outputs):
        message = f"returned {len(got)} outputs, but the model has {len(evaluation.outputs)}"
        symptom = Symptom(Verdict.WRONG_TYPE, "output count")
        return Judgement(question, symptom, [symptom.verdict], message, run, reply=reply)
    results = compare_outputs(evaluation.outputs, got, evaluation.slots)
    ranks = [result.verdict.rank for result in results]
    worst = results[output := ranks.index(min(ranks))]
    symptom = Symptom(worst.verdict, question.place_of(output) if worst.verdict.is_finding else "")
    verdicts = [worst.verdict]
    return Judgement(
        question, symptom, verdicts, worst.note, run, output, got[output], worst, reply
    )
