"""Makes a variant of a failure that no finding explains: shrinks it, and makes sure of it."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from onnx import NodeProto

from opdiff.backends.client import Stopped
from opdiff.core.case import ANY, Case, History
from opdiff.core.trait import THREADED
from opdiff.core.verdict import Verdict
from opdiff.findings.same_bug import shows_as
from opdiff.judge.judge import Judgement
from opdiff.judge.kernels import lone_failure
from opdiff.judge.runner import ALWAYS_QUICK, Runner, allowance_for
from opdiff.shrink.shrinker import Shrinker
from opdiff.strategies.simpler.alike import most_alike
from opdiff.strategies.simpler.choices import unsimple
from opdiff.traits.implication import is_a_count
from opdiff.triage.cures import Cures
from opdiff.triage.evidence import make_variant
from opdiff.triage.history import After, HistorySearch, Insistent, flaky_like, is_steady
from opdiff.triage.outcome import Outcome
from opdiff.triage.sharing import shared
from opdiff.triage.thresholds import with_size_thresholds, with_value_thresholds
from opdiff.triage.trigger import Trigger, find_trigger, shared_by, without_luck

TOO_SLOW = "too large for this backend to finish in time"
SHRINKING_SECONDS = 20  # for a user's case, which may be of any size
_ALIKE_RUNS, _STEPS_BACK = 24, 3
_RACE = History(tries=50)


class Investigation:
    def __init__(self, failure: Judgement, outcome: Outcome, runner: Runner, cures: Cures) -> None:
        self._failure, self._outcome, self._runner = failure, outcome, runner
        self._steady_runner = runner
        self._limits = cures.limits(failure, outcome.so_far)
        self._deadline = time.monotonic() + (SHRINKING_SECONDS if outcome.is_users else math.inf)
        self.nodes: list[NodeProto] = []  # those left of it, if shrinking showed an old bug

    def run(self, is_explained: Callable[[Judgement], bool]) -> Judgement | None:
        """Returns another judgement of the case, if what seemed a hang was none."""
        failure, outcome = self._failure, self._outcome
        if self._needs_threads(failure):
            self._runner = Insistent(self._runner)
        runner, stored = self._runner, outcome.stored
        if stored and stored.op in (ANY, failure.expected.op) and outcome.is_about(failure):
            variant = make_variant(failure, runner, Trigger.of(stored))
            outcome.add(variant.model_copy(update={"op": stored.op, "ops": stored.ops}))
            return None
        is_suspected = failure.verdict is Verdict.HANG and not self._has_waited
        if is_suspected and runner.may_be_slow(failure.expected):
            return outcome.revise(self._without_haste())
        if is_suspected:
            again = runner.judge(failure.expected)
            if again.verdict is not Verdict.HANG and runner.last_seconds < runner.brief_wait:
                return None if self._report_flaky() else outcome.revise(again)
        elif failure.expected.case.origin and not is_steady(failure, runner):
            self._report_flaky()
            return None
        shrinker = Shrinker(failure, runner, self._out_of_time, self._limits)
        if not (shrunk := shrinker.shrink(is_explained)):
            return outcome.revise(failure.overruled(Verdict.AGREE))
        self.nodes = list(shrinker.named.nodes if shrinker.named else ())
        # Under the widest bounds it may be a milder failure. And memory that a kernel leaves
        # unwritten shows only beside certain nodes.
        if is_explained(shrunk):
            return None
        alone = lone_failure(shrunk, runner) if shrunk.expected.is_graph else None
        if alone and is_explained(alone.failure):
            return None
        try:
            found = self._with_trigger(shrunk, shrinker)
            self._note_lead(shrinker)
            found = with_value_thresholds(*found, runner, self._out_of_time)
            return self._report(*found, shrinker.failures[1:-1][:_STEPS_BACK])
        finally:
            runner.worker.refresh()

    def _note_lead(self, shrinker: Shrinker) -> None:
        origins = (failure.expected.case.origin for failure in shrinker.failures)
        origin = next(filter(None, origins), None)
        if origin and self._failure.verdict is not Verdict.HANG:  # each would cost a wait
            self._outcome.leads.append({name: origin.values[name] for name in unsimple(origin)})

    @property
    def _has_waited(self) -> bool:
        """A user's case has had the whole time limit already."""
        return self._outcome.is_users and self._outcome.is_about(self._failure)

    def _without_haste(self) -> Judgement:
        """For a large case of an operator that proved slow. A hang will show in small ones too."""
        late, runner = self._failure, self._runner
        is_dear = runner.is_hurried or allowance_for(late.expected.case)
        again = late if is_dear else runner.judge(late.expected, wait=runner.timeout)
        return (
            late.overruled(Verdict.UNSUPPORTED, TOO_SLOW)
            if again.verdict is Verdict.HANG
            else again
        )

    def _out_of_time(self) -> bool:
        return self._runner.out_of_time() or time.monotonic() > self._deadline

    def _trigger(self, failure: Judgement) -> Trigger:
        return find_trigger(failure, self._runner, self._out_of_time, self._limits)

    def _with_trigger(self, shrunk: Judgement, shrinker: Shrinker) -> tuple[Judgement, Trigger]:
        """Only a generated case can show which of a node's traits matter."""
        if generated := next((f for f in shrinker.failures if f.expected.case.origin), None):
            first, trigger = with_size_thresholds(
                generated, self._trigger(generated), self._runner, self._out_of_time
            )
            trigger = _with_shared_counts(trigger, shrinker.failures)
            edited = shrinker.failures[: shrinker.failures.index(generated)]
            fitting = (f for f in (*edited, first) if f.expected.has(trigger.traits))
            return min(fitting, key=lambda f: f.expected.size, default=first), trigger
        if alike := self._generated_alike(shrunk):
            shrinker = Shrinker(alike, self._runner, self._out_of_time, self._limits)
            small, trigger = self._with_trigger(shrinker.shrink() or alike, shrinker)
            is_same_bug = shrunk.expected.has(trigger.traits)
            if is_same_bug and small.symptom == shrunk.symptom and not self._out_of_time():
                return small, trigger
        return shrunk, shared_by(self._trigger(shrunk), [self._failure], shrunk.expected.op)

    def _generated_alike(self, failure: Judgement) -> Judgement | None:
        expected, runner = failure.expected, self._runner
        is_plain = not (expected.is_graph or expected.case.mistake or failure.symptom.optimized)
        if not is_plain or failure.verdict is Verdict.HANG:
            return None

        def lacking(case: Case) -> float:
            if case.origin and max(case.origin.sizes) > ALWAYS_QUICK:
                return math.inf
            return len(expected.traits - runner.expect(case, quick=True).traits)

        alike = map(runner.expect, most_alike(expected.steps[0], lacking))
        unexplained = islice((e for e in alike if not self._limits.avoids(failure, e)), _ALIKE_RUNS)
        judgements = (runner.judge(other, wait=runner.brief_wait) for other in unexplained)
        return next((other for other in judgements if other.symptom == failure.symptom), None)

    def _report(
        self, shrunk: Judgement, trigger: Trigger, larger: list[Judgement]
    ) -> Judgement | None:
        """A race may be too rare in the smallest case, and steady in a `larger` one."""
        failure, outcome, runner = self._failure, self._outcome, self._runner
        found = (key for key in outcome.earlier if key.status != "known")
        if runner.out_of_time() and any(shows_as(key.symptom, failure.symptom) for key in found):
            raise Stopped  # half shrunk, it would pass for a second bug
        sure: Judgement | None
        if failure.verdict is Verdict.HANG:
            sure = self._long_awaited(shrunk)
            if sure.verdict is not Verdict.HANG:
                return outcome.revise(sure)
        elif not (
            sure := next((f for f in (shrunk, *larger, failure) if is_steady(f, runner)), None)
        ):
            self._report_flaky()
            return None
        is_apt = sure.expected.has(trigger.traits)
        trigger = without_luck(trigger if is_apt else self._trigger(sure), sure)
        if runner is not self._steady_runner and not is_steady(sure, self._steady_runner):
            outcome.add(make_variant(sure, runner, trigger, "flaky", history=_RACE))
            return None
        variant = make_variant(sure, runner, trigger)
        outcome.add(shared(variant, sure, runner))
        return None

    def _long_awaited(self, shrunk: Judgement) -> Judgement:
        """A hang is shrunk on short waits, so that only one case has to sit out the time limit."""
        suspect, runner = self._failure, self._runner
        runner.worker.refresh()
        settled = runner.judge(shrunk.expected, wait=runner.longest_wait())
        if settled.verdict is Verdict.HANG or self._has_waited:
            return settled if settled.verdict is Verdict.HANG else suspect
        if shrunk.expected.case is suspect.expected.case:
            return settled
        # If a smaller case is slow but ends, a large one's long wait is no sign of a bug.
        is_large = suspect.expected.size[1] > ALWAYS_QUICK
        is_slow = is_large and runner.last_seconds > runner.brief_wait / 2
        if not (is_slow and runner.is_hurried):
            settled = runner.judge(suspect.expected, wait=runner.longest_wait())
            if not (is_slow and settled.verdict is Verdict.HANG):
                return settled
        return suspect.overruled(Verdict.UNSUPPORTED, TOO_SLOW)

    def _report_flaky(self) -> bool:
        """Returns whether it is a finding. Only a hang that does not come back is let go."""
        failure, outcome, runner = self._failure, self._outcome, self._runner
        if key := flaky_like(failure, outcome.so_far):
            outcome.keys.append(key)
            return True
        search, trigger = HistorySearch(failure, runner), Trigger()
        history = search.shortest()
        if failure.verdict is Verdict.HANG:
            patient = After(runner, history, Verdict.HANG) if history else None
            again = patient and patient.judge(failure.expected, wait=runner.longest_wait())
            if not again or again.verdict is not Verdict.HANG:
                outcome.stalled = True
                return False
            failure = again
        elif history:
            shrinker = Shrinker(failure, search.after(history), search.is_spent)
            failure = shrinker.shrink() or failure
            # A trigger decides what may be accepted, so there is none unless it is sure.
            if failure.expected.case.origin or failure.expected.is_graph:
                trigger = find_trigger(failure, search.after(history), search.is_spent)
            trigger = Trigger() if search.is_spent() else Trigger(trigger.traits)
        if not trigger.traits and history and isinstance(runner, Insistent):
            trigger = Trigger(frozenset([THREADED]))
        told = history or search.best_guess()
        variant = make_variant(failure, runner, trigger, "flaky", history=told)
        if not history:
            variant.seen_once = True
            variant.evidence.notes.append("it was seen once, and nothing tried has repeated it")
        outcome.add(variant)
        return True

    def _needs_threads(self, failure: Judgement) -> bool:
        if failure.expected.case.threads == 1 or failure.verdict is Verdict.HANG:
            return False
        alone = self._runner.expect(replace(failure.expected.case, threads=1))
        return self._runner.judge(alone).verdict.rank > failure.verdict.rank


def _with_shared_counts(trigger: Trigger, failures: list[Judgement]) -> Trigger:
    """Where a failure needs a product of lengths, shrinking may put all of it into any one."""
    counts = set(filter(is_a_count, trigger.traits))
    shared = {t for t in counts if all(failure.expected.has([t]) for failure in failures)}
    return trigger._replace(traits=trigger.traits - (counts - shared)) if shared else trigger
