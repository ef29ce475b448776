"""One test for each operator: does the backend compute it as the specification says?"""

import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opdiff.campaign.losses import lost_among, lost_at_a_glance
from opdiff.campaign.sampling import CASES_TO_A_LAYER, has_layers
from opdiff.core.case import Case
from opdiff.core.errors import OpdiffError
from opdiff.diff_tests.checking import Checker, collected, stop_run, suite_settings
from opdiff.diff_tests.suite import Suite
from opdiff.strategies.scope import Scope
from opdiff.strategies.search_strategies import cases_of

# The cases that an example seeds: the most when few operators are selected, and fewer as they get
# many, so that a run stays in minutes.
_MOST_SEEDED, _SEEDED_IN_ALL = 24, 500


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    metafunc.parametrize("op", list(collected(metafunc).scopes))


@pytest.fixture(scope="session")
def seeded(request: pytest.FixtureRequest) -> int:
    selected = sum(item.path.name == Path(__file__).name for item in request.session.items)
    return min(_MOST_SEEDED, _SEEDED_IN_ALL // selected)


@pytest.fixture
def scope(op: str, suite: Suite) -> Scope:
    return suite.scope(op)


@pytest.fixture
def checker(request: pytest.FixtureRequest, scope: Scope, suite: Suite, seeded: int) -> Checker:
    try:
        checker = Checker(suite, scope.op, scope.op, 1 + seeded)
        checker.lost += lost_at_a_glance(scope, suite.support, suite.session.runner)
    except OpdiffError as error:
        stop_run(request, error)
    return checker


@suite_settings()
@given(data=st.data())
def test_agrees(scope: Scope, suite: Suite, checker: Checker, data: st.DataObject) -> None:
    # Simple examples come up under every seed, so they cannot name the other cases by themselves.
    salt = data.draw(st.binary(min_size=8, max_size=8)).hex()
    example, sampler = data.draw(cases_of(scope)), suite.session.sampler
    assert example.origin
    name = f"{salt}/{example.origin.values}"

    def take_probes() -> None:
        for probe in sampler.failed_probes(scope):
            checker.check(probe)
        if scope.op in suite.support.operators and not checker.lost:
            cells = sampler.without_kernel(scope)
            checker.lost += lost_among(cells, scope, suite.support, suite.session.runner)

    def seeded_case(number: int) -> Case:
        own = f"{name}/{number}"
        is_layer = has_layers(scope) and not random.Random(own).randrange(CASES_TO_A_LAYER)
        return (sampler.draw_layer if is_layer else sampler.draw)(scope, own, {})

    checker.run(example, seeded_case, take_probes)
