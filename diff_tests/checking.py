"""What the tests of operators and of graphs share."""

import math
from collections.abc import Callable, Iterable
from itertools import count
from typing import NoReturn

import pytest
from hypothesis import HealthCheck, Phase, Verbosity, settings

from opdiff import api, pytest_record
from opdiff.core.case import ANY, GRAPH, Case
from opdiff.core.errors import OpdiffError
from opdiff.diff_tests.suite import Suite, suite_of
from opdiff.findings.finding import Key, Variant
from opdiff.findings.gate import WRONG, gate
from opdiff.findings.grouping import group
from opdiff.findings.report import Lost
from opdiff.judge.judge import Judgement
from opdiff.reports.text import caveat_lines, fixed_line, lost_lines, summary_line

# `--opdiff-examples` and `--hypothesis-seed`, which conftest.py puts here before the tests are
# imported.
asked_for: dict[str, int] = {}


def suite_settings() -> settings:
    """A function, since conftest.py may be imported before Hypothesis has loaded its profile."""
    profile = settings()
    return settings(
        max_examples=min(profile.max_examples, math.ceil(asked_for.get("cases", 1e9) / 4)),
        # The profile for CI would pass over a seed.
        derandomize=profile.derandomize and "seed" not in asked_for,
        deadline=None,  # each case has a time limit of its own
        suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
        # opdiff has already shrunk the failure, and the example that seeded it would only mislead.
        phases=[phase for phase in profile.phases if phase not in (Phase.shrink, Phase.explain)],
        verbosity=Verbosity.quiet if profile.verbosity is Verbosity.normal else profile.verbosity,
        report_multiple_bugs=False,
    )


def collected(metafunc: pytest.Metafunc) -> Suite:
    try:
        return suite_of(metafunc.config)
    except OpdiffError as error:
        raise pytest.Collector.CollectError(f"opdiff: {error}") from None


def stop_run(request: pytest.FixtureRequest, error: OpdiffError) -> NoReturn:
    """Not by `pytest.exit`, whose message is lost under xdist."""
    request.session.shouldstop = f"opdiff: {error}"
    raise pytest.fail.Exception(f"opdiff: {error}", pytrace=False) from None


class Checker:
    """The cases of one test, and all that they find."""

    def __init__(self, suite: Suite, op: str, title: str, to_an_example: int) -> None:
        """Drawing from Hypothesis costs more than judging, so each example seeds more cases."""
        self._suite, self._found, self._failure = suite, dict[Key, Variant](), ""
        examples = suite_settings().max_examples
        self._left = suite.settings.examples or examples * to_an_example
        self._to_an_example = math.ceil(self._left / examples)
        self.lost: list[Lost] = []
        pytest_record.current.title = title
        self._begin(op)

    def _begin(self, op: str) -> None:
        """Replays the known findings that it may meet. The first test answers for the features."""
        suite, session, record = self._suite, self._suite.session, pytest_record.current
        report = pytest_record.empty_report(session.runner.worker.record(), suite.chosen.strict)
        report.plan.without, report.left_out = suite.settings.without, suite.probed.broken
        if not suite.has_begun:
            suite.has_begun = True
            self._note(api.failing(suite.probed.variants, suite.chosen))
            self.lost += (
                Lost(name) for name in suite.probed.unsupported if name in suite.support.features
            )
            session.known.of(ANY)
            self._note(
                api.failing(session.behind_changes(session.known.changed[ANY]), suite.chosen)
            )
        known = group(session.known.of(op).values())
        self._note(api.failing(session.behind_changes(session.known.changed[op]), suite.chosen))
        report.fixed = [entry for entry in session.known.fixed if entry.op in (op, ANY)]
        # Those of graphs are too many to list before they are met.
        lines = [*map(summary_line, known if op != GRAPH else ()), *map(fixed_line, report.fixed)]
        record.remarks.update(dict.fromkeys([*lines, *caveat_lines(report)], 0))
        self._reasons = [reason.text for reason in gate(report).reasons if reason.status == WRONG]

    def _note(self, variants: Iterable[Variant]) -> None:
        self._found |= {variant.key: variant for variant in variants}

    def check(self, case: Case | Judgement) -> None:
        self._note(api.check(case, self._suite.chosen)[1])

    def run(
        self, example: Case, seeded: Callable[[int], Case], after: Callable[[], None] = lambda: None
    ) -> None:
        """Hypothesis stops at an example that fails, so that one seeds all the cases left."""
        for number in count():
            has_failed = self._found or self.lost or self._reasons
            if (
                self._failure
                or not self._left
                or (number == self._to_an_example and not has_failed)
            ):
                break
            self._left -= 1
            self.check(seeded(number) if number else example)
            after()
        # Hypothesis runs a failing example once more, and a flaky failure must show then too.
        if failure := self._failure or self._text():
            self._failure = failure
            pytest.fail(failure, pytrace=False)

    def _text(self) -> str:
        texts = api.failure_texts(self._found.values(), self._suite.chosen)
        heading = [f"{len(texts)} findings"] if len(texts) > 1 else []
        losses = (f"lost support: {line}" for line in lost_lines(sorted(set(self.lost))))
        return "\n\n".join([*heading, *texts, *losses, *self._reasons])
