"""What is learnt of a backend before its first case: its pace, and which features work."""

import contextlib
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from opdiff.campaign.session import Session
from opdiff.core.case import ANY
from opdiff.core.errors import ends_the_run
from opdiff.core.verdict import Verdict
from opdiff.findings.finding import Variant
from opdiff.findings.report import Plan
from opdiff.findings.same_bug import covers
from opdiff.judge.expected import Expected
from opdiff.judge.judge import Judgement
from opdiff.judge.runner import Pace
from opdiff.strategies.constraints import Constraints
from opdiff.strategies.features import FEATURES, SYMBOLIC, UNNAMED, with_dependents
from opdiff.strategies.scope import PLAIN, Scope, Values
from opdiff.strategies.witnesses import WITNESSES
from opdiff.triage.evidence import make_variant
from opdiff.triage.history import is_steady
from opdiff.triage.trigger import Trigger

_MOST_WITNESSES, _FEW_WITNESSES = 24, 3
_USUAL_OPSET = 18
_PATIENCE = 3  # times the time limit, for a backend that has yet to answer anything
_LEAST_PATIENCE = 3  # seconds, however short the run


@dataclass
class Probed:
    pace: Pace = field(default_factory=Pace)
    working: list[str] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)
    variants: list[Variant] = field(default_factory=list)


class Prober:
    """A feature is tried on witnesses: operators whose plainest case the backend gets right."""

    def __init__(self, session: Session, plan: Plan) -> None:
        self._session, self._runner, self._plan = session, session.runner, plan
        self._deadline = time.monotonic() + (plan.seconds or math.inf) / 3
        ops = sorted(
            dict.fromkeys((*WITNESSES, *plan.ops)),
            key=lambda op: (op not in WITNESSES, op not in plan.ops),
        )
        scopes = (Scope(op, frozenset(plan.dtypes), frozenset(plan.opsets)) for op in ops)
        self._untried = (scope for scope in scopes if not scope.is_empty)
        self._found: list[tuple[Scope, Values]] = []
        self._silent: list[tuple[Scope, Values]] = []  # those that gave no answer, before any did
        self._probed = Probed()

    def run(self) -> Probed:
        """Against the clock, features that there is no time to probe simply stay in."""
        self._learn_pace()
        for feature in FEATURES:
            if feature != "large" and feature not in self._without and self._has_time:
                with _past_our_faults():
                    self._probe(feature)
        return self._probed

    @property
    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    @property
    def _without(self) -> frozenset[str]:
        return with_dependents({*self._plan.without, *self._probed.broken})

    def _learn_pace(self) -> None:
        """One kernel may hang. If none answers, the backend may just be slow, and is waited for."""
        runner, limit = self._runner, self._runner.timeout
        if next(self._witnesses(), None) or self._probed.pace.first or not self._silent:
            return
        affordable = max((self._plan.seconds or math.inf) / 2, _LEAST_PATIENCE)
        runner.timeout = min(_PATIENCE * limit, affordable)
        self._try_witness(*self._silent[0], wait=runner.timeout)
        runner.timeout = limit
        runner.keep_to(self._probed.pace)

    def _witnesses(self) -> Iterator[tuple[Scope, Values]]:
        yield from self._found[:]
        while self._has_time and (self._probed.pace.first or len(self._silent) < _FEW_WITNESSES):
            if not (scope := next(self._untried, None)):
                return
            if self._try_witness(scope, {**scope.signature_near(_USUAL_OPSET), **PLAIN}):
                yield self._found[-1]

    def _try_witness(self, scope: Scope, given: Values, wait: float = 0) -> bool:
        """Judges its plainest case. The first that is answered sets the pace."""
        runner, fixed = self._runner, _leaving_out(scope, {SYMBOLIC, UNNAMED, *self._plan.without})
        with _past_our_faults():
            if fixed.is_empty:
                return False
            plain = runner.expect(fixed.build(given))
            judgement, first = runner.judge(plain, wait=wait), runner.last_seconds
            if judgement.verdict is Verdict.HANG:
                self._silent.append((scope, given))
            elif judgement.verdict.is_judged and not (
                self._probed.pace.first or runner.worker.is_fresh
            ):
                again = runner.judge(plain, wait=runner.timeout)
                self._probed.pace = Pace(first, min(first, runner.last_seconds))
                runner.keep_to(self._probed.pace)
                judgement = min(judgement, again, key=lambda each: each.verdict.rank)
            self._report_alone([judgement])
            if judgement.verdict is Verdict.AGREE:
                self._found.append((scope, given))
                return True
        return False

    def _probe(self, feature: str) -> None:
        failures: list[Judgement] = []
        slow = 0  # tries that were unsupported, or took a whole wait
        for scope, given in islice(self._witnesses(), _MOST_WITNESSES):
            if not (probe := self._case_with(feature, scope, given)):
                continue
            if (judgement := self._runner.judge(probe)).verdict is Verdict.AGREE:
                self._probed.working.append(feature)
                self._report_alone(failures)
                return
            failures += [judgement] * judgement.verdict.is_finding
            slow += judgement.verdict in (Verdict.UNSUPPORTED, Verdict.HANG)
            if slow == _FEW_WITNESSES:
                break
        if slow and not failures:
            self._probed.unsupported.append(feature)
        elif len(failures) > 1 and (variant := self._variant(feature, failures)):
            self._probed.broken.append(feature)
            self._probed.variants.append(variant)
        else:
            self._report_alone(failures)

    def _case_with(self, feature: str, scope: Scope, given: Values) -> Expected | None:
        trait, ending, values = FEATURES[feature]
        other_form = {SYMBOLIC: {UNNAMED}, UNNAMED: {SYMBOLIC}}.get(feature, set())
        if (scope := _leaving_out(scope, self._without | other_form)).is_empty:
            return None
        origin = scope.build(given).origin
        assert origin
        names = [name for name in origin.choices if name.endswith(ending)]
        cases = (self._runner.expect(origin.changed({name: values[0]})) for name in names[::-1])
        return next((case for case in cases if case.has([trait])), None)

    def _variant(self, feature: str, failures: Sequence[Judgement]) -> Variant | None:
        """The one finding for a feature that every witness fails at, if the failure is steady."""
        runner, session = self._runner, self._session
        worst = min(failures, key=lambda f: (f.verdict.rank, f.expected.op not in self._plan.ops))
        ops = sorted({failure.expected.op for failure in failures})
        earlier = (*session.known.of(ANY).values(), *self._probed.variants)
        for variant in earlier:
            # An error may name the operator, and the witnesses differ from run to run.
            seen = replace(worst.symptom, error=variant.symptom.error)
            is_this = variant.known or seen == worst.symptom
            if is_this and covers(variant.key, seen, worst.expected.has):
                return variant.model_copy(update={"ops": ops})
        if worst.verdict is Verdict.HANG:
            worst = runner.judge(worst.expected, wait=runner.timeout)
        is_hang = worst.verdict is Verdict.HANG
        if not (is_hang or (worst.verdict.is_finding and is_steady(worst, runner))):
            return None
        variant = make_variant(worst, runner, Trigger(frozenset([FEATURES[feature].trait])))
        runner.worker.refresh()
        variant.op, variant.ops = ANY, [op for op in ops if op in self._plan.ops] or ops
        variant.evidence.notes.append(
            f"every operator that was tried with {feature} fails, so the other cases go without"
        )
        session.remember(variant)
        return variant

    def _report_alone(self, failures: Sequence[Judgement]) -> None:
        """A failure that is no feature's fault is its operator's. The cases will meet a hang."""
        for failure in failures:
            is_seen = failure.verdict.is_finding and failure.verdict is not Verdict.HANG
            if is_seen and failure.expected.op in self._plan.ops:
                self._probed.variants += self._session.check(failure).variants


@contextlib.contextmanager
def _past_our_faults() -> Iterator[None]:
    """A fault in an oracle or a generator is reported by the cases that meet it."""
    try:
        yield
    except Exception as error:
        if ends_the_run(error):
            raise


def _leaving_out(scope: Scope, features: Iterable[str]) -> Scope:
    return replace(scope, constraints=Constraints.of(features))
