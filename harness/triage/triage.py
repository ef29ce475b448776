"""Takes one cause after another out of a failure, until it passes or what is left is new."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

from onnx import NodeProto

from opdiff.backends.client import Stopped
from opdiff.backends.worker.adapter import OFF
from opdiff.core.case import GRAPH, History
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.net import Net
from opdiff.core.trait import Trait
from opdiff.core.verdict import Verdict
from opdiff.findings.finding import Key, Variant
from opdiff.judge.expected import Expected
from opdiff.judge.judge import Judgement
from opdiff.judge.kernels import WrongNode, examine_nodes, lone_failure
from opdiff.judge.runner import Runner
from opdiff.oracles.spread import CAREFUL, GLANCE, THOROUGH, USUAL
from opdiff.oracles.trace import traced
from opdiff.oracles.validity import is_valid
from opdiff.strategies.simpler.nodes import left_out
from opdiff.traits.graph import is_structure, is_wiring, operators_in
from opdiff.triage.cures import Cures, Match
from opdiff.triage.evidence import make_variant
from opdiff.triage.history import After, flaky_like, is_steady, runs_to_be_sure
from opdiff.triage.investigation import Investigation
from opdiff.triage.known import LiveKnown
from opdiff.triage.outcome import Outcome
from opdiff.triage.second_opinions import SecondOpinions
from opdiff.triage.trigger import Trigger

Left = Judgement | None  # what is left of a failure to explain
_LOOKS = 2  # how often to shrink anew for each unusual trait beside a finding
_FAILURES_TO_A_LOOK = 4  # shrinking is dear, so this many explained graphs earn one such look
_RUNS_BY_CHANCE = 6
MOST_OF_THE_TIME = 0.45  # of a timed run of graphs, for failures
_TIME_FOR_DOUBTS = (0.3, MOST_OF_THE_TIME)  # for a sharp trigger, and for a vague one
_NOT_VALID = "ONNX's checker refuses the graph"


class Unsettled(Stopped):
    """The run ended while a failure that matches no finding was being looked into."""


class Triage:
    """`keys` are the findings so far, of graphs and of any operator."""

    def __init__(self, runner: Runner, known: LiveKnown) -> None:
        self.runner, self.cures = runner, Cures(runner, known)
        self._opinions = SecondOpinions(runner)
        self._looks: Counter[tuple[Key, Trait]] = Counter()
        self._credit = 0  # explained graphs that have not yet paid for a look
        self._began, self._spent = time.monotonic(), 0.0  # on failures

    def judge_many(self, cases: Sequence[Expected], keys: list[Key]) -> list[Judgement]:
        """The first verdicts on as many of these as is quick; each then goes to `settle`."""
        hangs = self.cures.may_hang(cases[0].op, keys)
        safe = list(takewhile(lambda case: not any(case.has(k.trigger) for k in hangs), cases))
        return self.runner.judge_many(safe, GLANCE) if safe else [self.cures.judge(cases[0], keys)]

    def settle(self, judgement: Judgement, keys: list[Key]) -> Outcome:
        outcome = Outcome(judgement, keys)
        if not judgement.verdict.is_finding:
            return outcome
        began = time.monotonic()
        try:
            self._explain(self._second_look(judgement, outcome), outcome)
        except Stopped:
            verdict = outcome.judgement.verdict  # a hang is only suspected until it is reported
            has_failed = any(k.status != "known" and k.symptom.verdict is verdict for k in keys)
            is_failure = verdict.fails(strict=False) and verdict is not Verdict.HANG
            if is_failure and not (has_failed or self.cures.matching(judgement, keys)):
                raise Unsettled(verdict) from None
            raise
        finally:
            self._spent += time.monotonic() - began
        return outcome

    def has_spent(self, share: float) -> bool:
        """Whether failures have taken more than this share of a timed run."""
        return self.runner.is_hurried and self._spent > share * (time.monotonic() - self._began)

    def replay(
        self, expected: Expected, keys: list[Key], history: History, stored: Variant | None
    ) -> Outcome:
        """A user's case has the whole time limit and the widest bounds. Every node is judged."""
        runner = self.runner
        patient = After(runner, history) if history else runner
        failure = patient.judge(expected, wait=runner.timeout, effort=THOROUGH)
        if not runner.worker.is_fresh:  # it has neither crashed nor hung
            runner.allow_for(runner.last_seconds)
        outcome = Outcome(failure, keys, is_users=True, stored=stored)
        if history and failure.verdict.is_finding and not is_steady(failure, runner):
            match = self.cures.match(failure, keys)
            self._credit_to(match, outcome)
            if match.left:
                trigger = Trigger.of(stored)
                outcome.add(make_variant(failure, runner, trigger, "flaky", history=history))
        else:
            self._explain(failure, outcome)
        return outcome

    def _second_look(self, failure: Judgement, outcome: Outcome) -> Judgement | None:
        """Makes up for the haste of a batch. None if a flaky finding explains the failure."""
        expected, keys = failure.expected, outcome.earlier
        if failure.verdict is Verdict.IMPRECISE:
            failure = outcome.revise(failure.reconsidered(USUAL))
        # Most cases of a batch get no junk in the heap. With it, unwritten memory shows steadily.
        is_wrong = failure.verdict is Verdict.WRONG_VALUE and failure.comparison
        if is_wrong and not (expected.is_graph or self.cures.matching(failure, keys)):
            again = self.runner.judge(expected)
            failure = outcome.revise(again if again.verdict is failure.verdict else failure)
        if expected.case.mistake and failure.verdict is Verdict.CRASH:
            # What it read past the end of may have been the end of this process's memory alone.
            again = self.runner.judge(expected)
            failure = outcome.revise(again if again.verdict.is_finding else failure)
        if failure.symptom.optimized and not expected.is_graph:
            failure = outcome.revise(self._spared_by_chance(failure))
        key = flaky_like(failure, keys)
        tries = (self.cures.judge(expected, keys) for _ in range(runs_to_be_sure(failure)))
        if key and any(again.verdict is Verdict.AGREE for again in tries):
            outcome.keys.append(key)
            return None
        return failure

    def _spared_by_chance(self, failure: Judgement) -> Judgement:
        """A race or a random draw may pass in one configuration, and yet not need the other."""
        expected, runner = failure.expected, self.runner
        if not (expected.case.threads > 1 or expected.is_random):
            return failure
        runs = (runner.judge(expected, OFF) for _ in range(_RUNS_BY_CHANCE))
        if plain := next((run for run in runs if run.verdict is failure.verdict), None):
            return plain
        if all(runner.judge(expected).verdict.is_finding for _ in range(_RUNS_BY_CHANCE)):
            return failure
        is_rare = expected.is_random and failure.comparison
        return replace(failure, symptom=replace(failure.symptom, optimized=not is_rare))

    def _explain(self, failure: Judgement | None, outcome: Outcome) -> None:
        while failure and (failure := self._take_out_a_cause(failure, outcome)):
            if outcome.has_failed:
                return

    def _take_out_a_cause(self, failure: Judgement, outcome: Outcome) -> Left:
        verdict, is_graph = failure.verdict, failure.expected.is_graph
        is_plain = verdict.is_finding and not failure.symptom.optimized
        if is_graph and (is_plain or (outcome.is_users and verdict is not Verdict.UNSUPPORTED)):
            wrong, is_vouched_for = examine_nodes(failure, self.runner)
            if wrong:
                return self._without_nodes(wrong, failure, outcome)
            if is_vouched_for and failure.comparison and verdict.is_finding:
                failure = outcome.revise(failure.overruled(Verdict.AGREE))
        if (second := self._opinions.on(failure)) is not failure:
            if outcome.is_about(failure):
                outcome.judgement = replace(
                    second, verdicts=[second.verdict] * len(failure.verdicts)
                )
            failure = second
        if not failure.verdict.is_finding:
            return None
        match = self.cures.match(failure, outcome.so_far)
        doubted = None if match.left or outcome.is_users else self._doubted(match.keys[-1], failure)
        if match.left is not failure and not doubted:
            self._credit_to(match, outcome)
            return match.left
        is_refused = is_graph and failure.symptom.optimized and failure.symptom.error
        if is_refused and (alone := lone_failure(failure, self.runner)):
            return self._without_nodes([alone], failure, outcome)
        return self._investigate(failure, outcome, doubted)

    def _investigate(self, failure: Judgement, outcome: Outcome, doubted: Key | None) -> Left:
        whole = outcome.judgement.expected
        if whole.is_graph and not (outcome.is_users or is_valid(whole.case.model)):
            outcome.revise(outcome.judgement.overruled(Verdict.UNSPECIFIED, _NOT_VALID))
            return None
        if not (failure := outcome.revise(failure.reconsidered(CAREFUL))).verdict.is_finding:
            return None
        matches: list[Match] = []

        def is_explained(smaller: Judgement) -> bool:
            match = self.cures.match(smaller, outcome.so_far)
            if not (match.left or (doubted and _unusual_beside(match.keys[-1], smaller))):
                matches.append(match)
            return bool(matches)

        investigation = Investigation(failure, outcome, self.runner, self.cures)
        count, left = len(outcome.found), investigation.run(is_explained)
        if not matches:
            # Part of one fusion's pattern may be all of another's, which has the same fault.
            news = [key for key in list(outcome.found)[count:] if key.symptom.optimizer]
            has_strayed = news and not self.cures.is_cured_without(news, failure)
            return self._investigate(failure, outcome, None) if has_strayed else left
        self._credit_to(matches[0], outcome)
        is_cured = matches[0].keys[-1].symptom.optimizer  # `Cures.limits` tried that on the whole
        return None if is_cured else self._rest(failure, investigation.nodes, outcome)

    def _without_nodes(self, wrong: list[WrongNode], whole: Judgement, outcome: Outcome) -> Left:
        for _, failure in wrong:
            outcome.show(failure)
            self._explain(failure, outcome)
        return self._rest(whole, (node for node, _ in wrong), outcome)

    def _rest(self, whole: Judgement, nodes: Iterable[NodeProto], outcome: Outcome) -> Left:
        """The cure for a bug in some nodes of a graph is to feed it their right results."""
        expected, names = whole.expected, {name for node in nodes for name in node.output if name}
        if outcome.has_failed or not expected.is_graph:
            return None
        net = Net.of(expected.case)
        if not (rest := left_out(net, expected.traces, names)).nodes:
            return None
        with contextlib.suppress(InvalidCase, NoOracle):
            if len(rest.nodes) < len(net.pruned().nodes):
                case = traced(rest, expected.profile, expected.stand_in)
                if is_valid(case.model):
                    return self.cures.judge(self.runner.expect(case), outcome.so_far)
        outcome.untested.update(outcome.keys[-1:])
        return None

    def _credit_to(self, match: Match, outcome: Outcome) -> None:
        outcome.keys += match.keys
        outcome.untested.update([] if match.is_tested else match.keys[-1:])
        for key in match.keys:
            if (known := self.cures.known.of(key.op).get(key)) and key not in outcome.earlier:
                outcome.found[key] = known.model_copy()

    def _doubted(self, key: Key, failure: Judgement) -> Key | None:
        """Returns `key` if a failure that it explains should be shrunk all the same.

        One fusion may go wrong for many reasons, and a new finding's trigger may miss the real one.
        """
        self._credit += key.op == GRAPH
        unusual = {t for t in _unusual_beside(key, failure) if self._looks[key, t] < _LOOKS}
        is_vague = all(map(is_structure, key.trigger))
        is_earned = is_vague or self._credit >= _FAILURES_TO_A_LOOK
        if not (unusual and is_earned) or self.has_spent(_TIME_FOR_DOUBTS[is_vague]):
            return None
        self._credit -= _FAILURES_TO_A_LOOK * (not is_vague)
        self._looks.update((key, trait) for trait in unusual)
        return key


def _unusual_beside(key: Key, failure: Judgement) -> set[Trait]:
    """What is unusual about a new finding's pattern in this failure, beyond its trigger."""
    if key.op != GRAPH or key.status != "new":
        return set()
    if own := key.symptom.error:  # other words may be another check's
        return {Trait("error", "=", error)} if (error := failure.symptom.error) != own else set()
    ops, traits = operators_in(key.trigger), failure.expected.traits
    unusual = {trait for trait in traits - key.trigger if trait.op in ops and not is_wiring(trait)}
    if key.symptom.verdict is Verdict.WRONG_SHAPE is not failure.verdict:
        # It may come of a wrong shape further in, which cutting the graph short would show.
        types = sorted(str(trait.value) for trait in traits if trait.subject == "type")
        unusual.add(Trait(failure.verdict, "kind", " ".join(types)))
    return unusual
