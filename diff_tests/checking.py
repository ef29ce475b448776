"""What the tests of operators and of graphs share."""

from collections.abc import Callable
from typing import NoReturn

import pytest
from hypothesis import HealthCheck, Phase, Verbosity, settings

from opdiff import api, pytest_record
from opdiff.core.case import GRAPH, Case
from opdiff.core.errors import OpdiffError
from opdiff.findings.gate import WRONG, gate
from opdiff.findings.grouping import group
from opdiff.judge.judge import Judgement
from opdiff.reports.text import fixed_line, summary_line

Check = Callable[[Case | Judgement], None]


def suite_settings() -> settings:
    """A function, since conftest.py may be imported before Hypothesis has loaded its profile."""
    profile = settings()
    return settings(
        deadline=None,  # each case has a time limit of its own
        suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
        # opdiff has already shrunk the failure, and the example that seeded it would only mislead.
        phases=[phase for phase in profile.phases if phase not in (Phase.shrink, Phase.explain)],
        verbosity=Verbosity.quiet if profile.verbosity is Verbosity.normal else profile.verbosity,
        report_multiple_bugs=False,
    )


def stop_run(request: pytest.FixtureRequest, error: OpdiffError) -> NoReturn:
    """Not by `pytest.exit`, whose message is lost under xdist."""
    request.session.shouldstop = f"opdiff: {error}"
    raise pytest.fail.Exception(f"opdiff: {error}", pytrace=False) from None


def checker(
    request: pytest.FixtureRequest, chosen: api.SessionSettings, op: str, title: str
) -> Check:
    """Fails on a new finding."""
    try:
        _begin_test(chosen, op, title)
    except OpdiffError as error:
        stop_run(request, error)

    failure = None

    def check(case: Case | Judgement) -> None:
        nonlocal failure
        # Hypothesis runs a failing example once more, and a flaky failure must show then too.
        if failure := failure or api.check(case, chosen)[1]:
            pytest.fail(failure, pytrace=False)

    return check


def _begin_test(chosen: api.SessionSettings, op: str, title: str) -> None:
    """Replays the known findings that a test of the suite may meet."""
    session = api.session_for(chosen)
    known = group(session.known.of(op).values())
    report = pytest_record.empty_report(session.runner.worker.record(), chosen.strict)
    report.fixed = [entry for entry in session.known.fixed if entry.op == op]
    # Those of graphs are too many to list before they are met.
    lines = [*map(summary_line, known if op != GRAPH else ()), *map(fixed_line, report.fixed)]
    pytest_record.current.remarks.update(dict.fromkeys(lines, 0))
    pytest_record.current.title = title
    pytest_record.current.failures = [
        reason.text for reason in gate(report).reasons if reason.status == WRONG
    ]
