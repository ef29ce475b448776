"""The gate: the one place that decides whether a run passes, and says why not."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from opdiff.core.errors import one_line
from opdiff.findings.baseline import lost_support, was_there
from opdiff.findings.finding import Finding, Variant
from opdiff.findings.report import ModelCheck, Report, Tally
from opdiff.operators import OpId

PASSED, WRONG, NOT_DONE = 0, 1, 2
UNFINISHED = "the run did not finish"


@dataclass(frozen=True)
class Reason:
    status: int
    about: str  # an operator, or else "run" or "model"
    text: str
    finding: Finding | None = None
    detail: str = ""


@dataclass(frozen=True)
class Decision:
    reasons: list[Reason]

    @property
    def status(self) -> int:
        """What is wrong comes before what was not done."""
        return min((reason.status for reason in self.reasons), default=PASSED)

    @property
    def failing(self) -> list[Finding]:
        return [reason.finding for reason in self.reasons if reason.finding]

    @property
    def others(self) -> list[Reason]:
        """The reasons that are no finding."""
        return [reason for reason in self.reasons if not reason.finding]

    def fails(self, finding: Finding) -> bool:
        return any(reason.finding is finding for reason in self.reasons)


def gate(report: Report, baseline: Report | None = None) -> Decision:
    """Accepted are the findings that the report marks as known, and all that `baseline` has."""
    return Decision([*_wrong(report, baseline), *_not_done(report)])


def _wrong(report: Report, baseline: Report | None) -> Iterator[Reason]:
    strict = report.plan.strict

    def fails(variant: Variant) -> bool:
        # That opdiff knows a bug makes nobody's model right.
        is_known = variant.known and (variant.known.own or not report.model)
        is_accepted = is_known or (baseline and was_there(variant, report, baseline))
        return variant.symptom.verdict.fails(strict) and not is_accepted

    for finding in report.findings:
        if failing := list(filter(fails, finding.variants)):
            status = NOT_DONE if all(variant.carried for variant in failing) else WRONG
            text = finding.id + ": this open finding could not be judged" * (status == NOT_DONE)
            yield Reason(status, failing[0].op, text, finding)
    if model := report.model:
        apart = [*model.stored_wrong, *(model.comparison.failures if model.comparison else ())]
        problems = dict.fromkeys([*model.unexplained, *apart, *(model.notes if strict else ())])
        old = baseline.model if baseline else None
        accepted = [*old.unexplained, *old.notes] if old else []
        yield from (Reason(WRONG, "model", text) for text in problems if text not in accepted)
    for fixed in report.fixed if strict else ():
        yield Reason(WRONG, fixed.op, f"the known finding {fixed.name} no longer reproduces")
    for lost in dict.fromkeys(
        [*report.lost_support, *(lost_support(baseline, report) if baseline else ())]
    ):
        yield Reason(WRONG, lost.op, f"lost support: {lost}")


def _not_done(report: Report) -> Iterator[Reason]:
    for fault in report.faults:
        culprit = f"the plug-in {fault.plugin}" if fault.plugin else "opdiff itself"
        text = f"fault in {culprit}, on {fault.op}: {fault.error} (see the report)"
        yield Reason(NOT_DONE, fault.op, text, detail=fault.traceback)
    if report.missing_shards:
        yield Reason(NOT_DONE, "run", f"the report lacks shard {', '.join(report.missing_shards)}")
    yield from (Reason(NOT_DONE, "run", text) for text in report.not_done)
    if report.unshrunk:  # a baseline may accept the findings that they waited behind
        text = f"no time was left to look into {report.unshrunk:,} of the failures; run for longer"
        yield Reason(NOT_DONE, "run", text)
    if report.was_cut_short:
        yield Reason(NOT_DONE, "run", UNFINISHED)
    elif report.model:
        yield from (Reason(NOT_DONE, "model", text) for text in _model_gaps(report, report.model))
    elif not report.plan.replayed:  # `replay` has a line in `not_done` for each such path
        yield from _unjudged(report)


def _model_gaps(report: Report, model: ModelCheck) -> Iterator[str]:
    count = sum(len(group.nodes) for group in model.passed_over if group.is_gap)
    advice = " (only --partial allows that)"
    yield from dict.fromkeys(model.comparison.not_done if model.comparison else ())
    if not report.totals.judged:
        yield f"no node of {model.path} could be judged on {report.backend}"
    elif report.plan.partial:
        return
    elif count:
        yield f"{count:,} of {report.totals.cases:,} nodes could not be judged{advice}"
    else:
        yield from (text + advice for text in dict.fromkeys(model.not_run))


def _unjudged(report: Report) -> Iterator[Reason]:
    """The run as a whole, or else each operator, type and opset that was asked for by name."""
    plan = report.plan
    # A shard may be dealt no case of an operator. The merged report answers for those.
    is_shard = plan.shard[1] > 1
    is_idle = is_shard and not any(progress.next_block for progress in report.progress.values())
    if not report.totals.judged:
        if not (is_idle or report.faults):
            text = f"no case could be judged on {report.backend}: {_why(report.tallies)}"
            yield Reason(NOT_DONE, "run", text)
        return
    filters = "--invalid, " * plan.invalid + "--dtype, --opset or --without"
    for op in plan.named:
        tally = report.operators.get(op, Tally())
        if op not in plan.ops:
            text = f"no case of {op} was judged: {filters} leaves none"
            yield Reason(NOT_DONE, op, text)
        elif not tally.judged and (tally.cases or not is_shard):
            yield Reason(NOT_DONE, op, f"no case of {op} could be judged: {_why([tally])}")
    for domain in () if is_shard else plan.domains:
        own = [t for op, t in report.operators.items() if OpId.parse(op).domain_name == domain]
        if not any(tally.judged for tally in own):
            yield Reason(NOT_DONE, "run", f"no case of {domain} could be judged: {_why(own)}")
    for name, count in report.judged_by_filter.items():
        if not (count or is_shard):
            yield Reason(NOT_DONE, "run", f"no case of {name} could be judged")


def _why(tallies: Iterable[Tally]) -> str:
    """The commonest reason for a case's not being judged."""
    counts = sum((Counter(own) for t in tallies for own in t.reasons.values()), Counter[str]())
    return one_line(counts.most_common(1)[0][0]) if counts else "none ran"
