"""The verdict on what a backend replied."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from opdiff.backends.client import Reply
from opdiff.backends.past import Past
from opdiff.core.dtypes import is_float
from opdiff.core.errors import one_line
from opdiff.core.values import Value, widened
from opdiff.core.verdict import Symptom, Verdict
from opdiff.judge.compare import Comparison, compare_outputs
from opdiff.judge.expected import Expected
from opdiff.oracles.spread import USUAL
from opdiff.traits.node import data_operands

_AGREE = Symptom(Verdict.AGREE)
_MODERATE = 1e6


@dataclass(eq=False, slots=True)
class Judgement:
    expected: Expected
    symptom: Symptom
    verdicts: Sequence[Verdict]  # one for each set of inputs
    message: str = ""  # the error, the limit, or why nothing could be judged
    run: int = 0
    output: int = 0
    got: Value = None
    comparison: Comparison | None = None
    right: tuple[str, ...] = ()  # the outputs that pass, as a symptom would name them
    replies: tuple[Reply | None, Reply | None] = None, None  # with optimizations off, and on

    @property
    def verdict(self) -> Verdict:
        return self.symptom.verdict

    @property
    def stage(self) -> str:
        """Where its error was raised, if the backend says."""
        return next((reply.stage for reply in self.replies if reply and reply.stage), "")

    @property
    def past(self) -> Past | None:
        """What its process had run before it."""
        return next((reply.past for reply in self.replies if reply), None)

    def reconsidered(self, effort: int) -> "Judgement":
        """The same replies, held against bounds that this much effort has gone into."""
        is_open = self.comparison and self.expected.is_graph
        return judge(self.expected, *self.replies, effort=effort) if is_open else self

    def overruled(self, verdict: Verdict, reason: str = "") -> "Judgement":
        return Judgement(self.expected, Symptom(verdict), [verdict] * len(self.verdicts), reason)


def judge(
    expected: Expected, plain: Reply | None, optimized: Reply | None = None, *, effort: int = USUAL
) -> Judgement:
    """The worse of the two replies. With no `plain` one, the model is known to run unoptimized."""
    judgement = None
    if plain:
        # With no oracle, a model may be invalid or slow by rights. But it may not end the process.
        is_refused = plain.status in ("error", "timeout") or plain.is_over_memory
        is_excused = is_refused and bool(expected.no_oracle)
        reply = Reply("unsupported", expected.no_oracle) if is_excused else plain
        judgement = _judge_widely(expected, reply, effort)
    has_failed = judgement and judgement.verdict.fails(strict=False)
    if optimized and optimized is not plain and not has_failed:
        is_refused = optimized.status == "unsupported"  # it has just run, so this is no limit
        reply = Reply("error", optimized.detail or optimized.cause) if is_refused else optimized
        second = _judge_widely(expected, reply, effort)
        if not judgement or second.verdict.rank < min(judgement.verdict.rank, Verdict.AGREE.rank):
            judgement = replace(second, symptom=replace(second.symptom, optimized=True))
    assert judgement
    judgement.replies = plain, optimized
    if judgement.verdict.is_finding:
        judgement.expected = judgement.expected.in_full()
    return judgement


def _judge_widely(expected: Expected, reply: Reply, effort: int) -> Judgement:
    """Wider bounds cost more, so they are worked out only while the narrower ones are missed."""
    judgement, wider = _judge_reply(expected, reply), expected.widened(effort)
    while judgement.comparison and judgement.verdict.is_finding and (widened := next(wider, None)):
        judgement = _judge_reply(widened, reply)
    return judgement


def _judge_reply(expected: Expected, reply: Reply) -> Judgement:
    def whole(verdict: Verdict, message: str, where: str = "", error: str = "") -> Judgement:
        verdicts = [verdict] * len(expected.outputs)
        return Judgement(expected, Symptom(verdict, where, error), verdicts, message)

    match reply.status:
        case "timeout":
            return whole(Verdict.HANG, reply.cause)
        case "crash":
            message = ": ".join(filter(None, (reply.cause, reply.detail)))
            return whole(Verdict.CRASH, message, error=reply.cause)
        case "unsupported":
            return whole(Verdict.UNSUPPORTED, one_line(reply.cause, limit=160))
        case "error":
            if expected.may_be_refused and expected.case.mistake:
                return whole(Verdict.AGREE, "refused")
            if expected.may_be_refused:
                return whole(Verdict.UNSPECIFIED, "refused a model that may be invalid")
            return whole(Verdict.REJECTED, reply.cause, error=expected.gist(reply.cause))

    if expected.broken_rule:
        returned = whole(Verdict.NOT_REFUSED, f"must be refused: {expected.broken_rule}")
        return replace(returned, got=next(iter(reply.outputs[0]), None))
    # These two come first, since wrong values are often just their consequence.
    in_place = expected.traces[0].updated_in_place
    if names := [name for name in reply.overwritten_inputs if name not in in_place]:
        message = f"the run changed the caller's input {names[0]}"
        return whole(Verdict.WRONG_VALUE, message, where="input overwritten")
    if reply.overwrote_output and not in_place:
        message = "a later run changed the outputs of an earlier one"
        return whole(Verdict.WRONG_VALUE, message, where="earlier output overwritten")
    runs = [_judge_run(expected, run, got) for run, got in enumerate(reply.outputs)]
    if len(runs) == 1:
        return runs[0]
    worst = min(runs, key=lambda judgement: judgement.verdict.rank)
    return replace(worst, verdicts=[judgement.verdict for judgement in runs])


def _judge_run(expected: Expected, run: int, got: list[Value]) -> Judgement:
    if len(got) != len(outputs := expected.outputs[run]):
        message = f"returned {len(got)} outputs, but the model has {len(outputs)}"
        symptom = Symptom(Verdict.WRONG_TYPE, "output count")
        return Judgement(expected, symptom, [symptom.verdict], message, run)
    results = compare_outputs(outputs, got, expected.slots)
    ranks = [result.verdict.rank for result in results]
    worst, symptom = results[output := ranks.index(min(ranks))], _AGREE
    right: tuple[str, ...] = ()
    if worst.verdict is not Verdict.AGREE:
        has_place = worst.verdict.is_finding and not expected.is_graph
        places = [f"output {slot or 0}" for slot in expected.slots]
        symptom = Symptom(worst.verdict, places[output] if has_place else "")
        right = tuple(compress(places, (result.verdict is Verdict.AGREE for result in results)))
        if has_place and worst.verdict is Verdict.WRONG_VALUE:
            symptom = replace(symptom, makes_nan=_makes_nan(expected, worst, got[output]))
    verdicts = [worst.verdict]
    note = worst.note
    return Judgement(expected, symptom, verdicts, note, run, output, got[output], worst, right)


def _makes_nan(expected: Expected, wrong: Comparison, got: Value) -> bool:
    """Where a number is due. From wilder inputs, any slip may end in NaN or infinity."""
    if wrong.differs is None or not (isinstance(got, np.ndarray) and is_float(got.dtype)):
        return False
    operands = (widened(x) for step in expected.steps for _, x in data_operands(step))
    is_due = wrong.differs & np.isfinite(widened(np.asarray(wrong.expected)))
    is_spoilt = not np.isfinite(widened(got)[is_due]).all()
    return is_spoilt and all((np.abs(x, dtype=float) <= _MODERATE).all() for x in operands)
