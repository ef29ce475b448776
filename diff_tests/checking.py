"""What the tests of operators and of graphs share."""

from collections.abc import Callable
from typing import NoReturn

import pytest
from hypothesis import HealthCheck, Phase, Verbosity, settings

from opdiff import api
from opdiff.core.case import Case
from opdiff.core.errors import OpdiffError
from opdiff.judge.judge import Judgement

Check = Callable[[Case | Judgement], None]
_PROFILE = settings()
SETTINGS = settings(
    deadline=None,  # each case has a time limit of its own
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    # opdiff has already shrunk the failure, and the example that seeded it would only mislead.
    phases=[phase for phase in _PROFILE.phases if phase not in (Phase.shrink, Phase.explain)],
    verbosity=Verbosity.quiet if _PROFILE.verbosity is Verbosity.normal else _PROFILE.verbosity,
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
        api.begin_test(chosen, op, title)
    except OpdiffError as error:
        stop_run(request, error)

    failure = None

    def check(case: Case | Judgement) -> None:
        nonlocal failure
        # Hypothesis runs a failing example once more, and a flaky failure must show then too.
        if failure := failure or api.check(case, chosen)[1]:
            pytest.fail(failure, pytrace=False)

    return check
