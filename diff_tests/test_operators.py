"""One test for each operator: does the backend compute it as the specification says?"""

from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis import strategies as st

from opdiff import _api
from opdiff._pytest_plugin import AFTER_CALL, PREFIX
from opdiff._settings import load_settings
from opdiff.core._errors import OpdiffError
from opdiff.core._verdict import Verdict
from opdiff.reports._text import fixed_line, summary_line, verdict_counts
from opdiff.search._grouping import group
from opdiff.strategies import cases
from opdiff.strategies._registry import operator_names
from opdiff.strategies._scope import GeneratedCase

# Drawing from Hypothesis costs more than judging, so each example also seeds some more cases: the
# most when few operators are selected, and fewer as they get many, so that a run stays in minutes.
_MOST_VARIANTS, _VARIANTS_IN_ALL = 24, 500
_PROFILE = settings()


@pytest.fixture(scope="session")
def terms(pytestconfig: pytest.Config) -> _api.Terms:
    options = vars(pytestconfig.option).items()
    try:
        chosen = load_settings(
            {k.removeprefix(PREFIX): v for k, v in options if k.startswith(PREFIX)}
        )
        known = None if chosen.no_known else tuple(chosen.known)
        terms = _api.Terms(chosen.backend_spec, chosen.timeout, known, chosen.strict)
        _api.session_for(terms)
    except OpdiffError as error:
        pytest.exit(f"opdiff: {error}", returncode=2)
    return terms


@pytest.fixture(scope="session")
def variants(request: pytest.FixtureRequest) -> int:
    selected = sum(item.path.name == Path(__file__).name for item in request.session.items)
    return min(_MOST_VARIANTS, _VARIANTS_IN_ALL // selected)


@pytest.fixture
def verdicts(request: pytest.FixtureRequest, op: str, terms: _api.Terms) -> Counter[Verdict]:
    """Counts over all of a test's examples, and says at its end what they amount to."""
    session, counts = _api.session_for(terms), Counter[Verdict]()
    try:
        known = group(variant for variant in session.known.of(op).values())
    except OpdiffError as error:
        pytest.exit(f"opdiff: {error}", returncode=2)
    fixed = [fixed_line(entry) for entry in session.known.fixed if entry.op == op]
    _api.remarks.update(dict.fromkeys([*map(summary_line, known), *fixed], 0))

    def conclude() -> None:
        _api.remarks[f"{op}: {verdict_counts(counts)}"] = 0
        if fixed and terms.strict:
            pytest.fail("\n".join(fixed), pytrace=False)
        if not any(verdict.is_judged for verdict in counts):
            pytest.skip(f"the backend supports no case of {op}")

    request.node.stash[AFTER_CALL] = conclude
    return counts


@pytest.mark.parametrize("op", operator_names())
@settings(
    deadline=None,  # each case has a time limit of its own
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    # opdiff has already shrunk the failure, and the example that seeded it would only mislead.
    phases=[phase for phase in _PROFILE.phases if phase not in (Phase.shrink, Phase.explain)],
    verbosity=Verbosity.quiet if _PROFILE.verbosity is Verbosity.normal else _PROFILE.verbosity,
    report_multiple_bugs=False,
)
@given(data=st.data())
def test_agrees(
    op: str, terms: _api.Terms, variants: int, verdicts: Counter[Verdict], data: st.DataObject
) -> None:
    example = data.draw(cases(op))
    assert isinstance(example, GeneratedCase)
    sampler = _api.session_for(terms).sampler
    for number in range(1 + variants):
        case = sampler.draw(example.scope, f"{example.values}/{number}", {}) if number else example
        verdict, failure = _api.check(case, terms)
        verdicts[verdict] += 1
        if failure:
            pytest.fail(failure, pytrace=False)
