"""One test for each operator: does the backend compute it as the specification says?"""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opdiff import api
from opdiff.core.errors import OpdiffError
from opdiff.diff_tests.checking import Check, checker, suite_settings
from opdiff.operators.registry import operator_names
from opdiff.pytest_plugin import options_of
from opdiff.settings import load_settings
from opdiff.strategies import cases
from opdiff.strategies.scope import Scope

# Drawing from Hypothesis costs more than judging, so each example also seeds some more cases: the
# most when few operators are selected, and fewer as they get many, so that a run stays in minutes.
_MOST_VARIANTS, _VARIANTS_IN_ALL = 24, 500


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    try:
        load_settings(options_of(metafunc.config))  # which loads the plug-ins
    except OpdiffError as error:
        raise pytest.Collector.CollectError(f"opdiff: {error}") from None
    metafunc.parametrize("op", list(map(str, operator_names())))


@pytest.fixture(scope="session")
def variants(request: pytest.FixtureRequest) -> int:
    selected = sum(item.path.name == Path(__file__).name for item in request.session.items)
    return min(_MOST_VARIANTS, _VARIANTS_IN_ALL // selected)


@pytest.fixture
def check(request: pytest.FixtureRequest, op: str, chosen: api.SessionSettings) -> Check:
    return checker(request, chosen, op, op)


@suite_settings()
@given(data=st.data())
def test_agrees(
    op: str, chosen: api.SessionSettings, variants: int, check: Check, data: st.DataObject
) -> None:
    example = data.draw(cases(op))
    assert example.origin
    check(example)
    sampler = api.session_for(chosen).sampler
    for number in range(1, 1 + variants):
        check(sampler.draw(Scope(op), f"{example.origin.values}/{number}", {}))
    for probe in sampler.failed_probes(Scope(op)):
        check(probe)
