"""One test for each operator: does the backend compute it as the specification says?"""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opdiff import api
from opdiff.diff_tests.checking import SETTINGS, Check, checker
from opdiff.strategies import cases
from opdiff.strategies.registry import operator_names
from opdiff.strategies.scope import GeneratedCase

# Drawing from Hypothesis costs more than judging, so each example also seeds some more cases: the
# most when few operators are selected, and fewer as they get many, so that a run stays in minutes.
_MOST_VARIANTS, _VARIANTS_IN_ALL = 24, 500


@pytest.fixture(scope="session")
def variants(request: pytest.FixtureRequest) -> int:
    selected = sum(item.path.name == Path(__file__).name for item in request.session.items)
    return min(_MOST_VARIANTS, _VARIANTS_IN_ALL // selected)


@pytest.fixture
def check(request: pytest.FixtureRequest, op: str, terms: api.Terms) -> Check:
    return checker(request, terms, op, op)


@pytest.mark.parametrize("op", operator_names())
@SETTINGS
@given(data=st.data())
def test_agrees(
    op: str, terms: api.Terms, variants: int, check: Check, data: st.DataObject
) -> None:
    example = data.draw(cases(op))
    assert isinstance(example, GeneratedCase)
    check(example)
    sampler = api.session_for(terms).sampler
    for number in range(1, 1 + variants):
        check(sampler.draw(example.scope, f"{example.values}/{number}", {}))
    for probe in sampler.failed_probes(example.scope):
        check(probe)
