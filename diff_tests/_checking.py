"""What the tests of operators and of graphs share."""

from collections import Counter
from collections.abc import Callable

import pytest
from hypothesis import HealthCheck, Phase, Verbosity, settings

from opdiff import _api
from opdiff._pytest_plugin import AFTER_CALL
from opdiff.core._case import Case
from opdiff.core._errors import OpdiffError
from opdiff.core._finding import GRAPH
from opdiff.core._verdict import Verdict
from opdiff.reports._text import fixed_line, summary_line, verdict_counts
from opdiff.search._grouping import group

Check = Callable[[Case], None]
_PROFILE = settings()
SETTINGS = settings(
    deadline=None,  # each case has a time limit of its own
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    # opdiff has already shrunk the failure, and the example that seeded it would only mislead.
    phases=[phase for phase in _PROFILE.phases if phase not in (Phase.shrink, Phase.explain)],
    verbosity=Verbosity.quiet if _PROFILE.verbosity is Verbosity.normal else _PROFILE.verbosity,
    report_multiple_bugs=False,
)


def checker(request: pytest.FixtureRequest, terms: _api.Terms, op: str, title: str) -> Check:
    """Fails on a new finding, and says at the test's end what all of its cases amount to."""
    session, counts = _api.session_for(terms), Counter[Verdict]()
    try:
        known = group(session.known.of(op).values())
    except OpdiffError as error:
        pytest.exit(f"opdiff: {error}", returncode=2)
    fixed = [fixed_line(entry) for entry in session.known.fixed if entry.op == op]
    # Those of graphs are too many to list before they are met.
    _api.remarks.update(
        dict.fromkeys([*map(summary_line, known if op != GRAPH else ()), *fixed], 0)
    )

    def check(case: Case) -> None:
        verdict, failure = _api.check(case, terms)
        counts[verdict] += 1
        if failure:
            pytest.fail(failure, pytrace=False)

    def conclude() -> None:
        _api.remarks[f"{title}: {verdict_counts(counts)}"] = 0
        if fixed and terms.strict:
            pytest.fail("\n".join(fixed), pytrace=False)
        if not any(verdict.is_judged for verdict in counts):
            pytest.skip(f"the backend supports no case of {title}")

    request.node.stash[AFTER_CALL] = conclude
    return check
