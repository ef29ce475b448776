"""Finds out whether a failure is its operator's at all, or lies in what all operators share."""

from opdiff.core.case import ANY
from opdiff.core.verdict import Verdict
from opdiff.findings.causes import COMMONPLACE
from opdiff.findings.finding import Variant, in_order
from opdiff.findings.same_bug import shows_as
from opdiff.judge.judge import Judgement
from opdiff.judge.runner import Runner
from opdiff.strategies.witnesses import transplanted
from opdiff.traits.implication import is_enabling
from opdiff.traits.measures import of_any_operand

# How many other operators must fail. Two kernels may well each give a wrong value, but they do
# not by chance raise the same error.
_ENOUGH = {Verdict.REJECTED: 1, Verdict.WRONG_TYPE: 1, Verdict.WRONG_VALUE: 2}
_MOST_PASSES = 3


def shared(variant: Variant, failure: Judgement, runner: Runner) -> Variant:
    """As a variant of any operator, if others fail just so with its trigger, and only with it."""
    origin, enough = failure.expected.case.origin, _ENOUGH.get(failure.verdict)
    trigger = {of_any_operand(t) for t in variant.trigger if t.subject != "version"}
    conditions = trigger.intersection(map(of_any_operand, variant.conditions))
    needs = {t for t in trigger - conditions if not is_enabling(variant.op, t)}
    if not (origin and enough and needs - COMMONPLACE):
        return variant
    failures = passes = 0
    for case, plain in transplanted(origin):
        if passes == _MOST_PASSES:
            break
        if not (expected := runner.expect(case)).has(trigger):
            continue
        other = runner.judge(expected)
        is_alike = shows_as(failure.symptom, other.symptom) and other.verdict is failure.verdict
        passes += other.verdict is Verdict.AGREE
        failures += is_alike and runner.judge(runner.expect(plain)).verdict is Verdict.AGREE
        if failures == enough:
            said = {
                "trigger": in_order(trigger - conditions) + in_order(conditions),
                "conditions": in_order(conditions),
            }
            return variant.model_copy(update={"op": ANY, "ops": [variant.op], **said})
    return variant
