"""Tests of graphs: does the backend still compute what the specification says, once optimized?"""

import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opdiff.core.case import GRAPH
from opdiff.core.errors import OpdiffError
from opdiff.diff_tests.checking import Checker, collected, stop_run, suite_settings
from opdiff.diff_tests.suite import Suite
from opdiff.strategies.graph.scope import GraphScope
from opdiff.strategies.search_strategies import graphs_of

_GRAPHS_TO_AN_EXAMPLE = 5


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    metafunc.parametrize("theme", collected(metafunc).themes)


@pytest.fixture
def scope(theme: str, suite: Suite) -> GraphScope:
    return suite.graph_scope(theme)


@pytest.fixture
def checker(request: pytest.FixtureRequest, theme: str, suite: Suite) -> Checker:
    try:
        return Checker(suite, GRAPH, f"graphs ({theme})", _GRAPHS_TO_AN_EXAMPLE)
    except OpdiffError as error:
        stop_run(request, error)


@suite_settings()
@given(data=st.data())
def test_graphs_agree(
    scope: GraphScope, suite: Suite, checker: Checker, data: st.DataObject
) -> None:
    salt = data.draw(st.binary(min_size=8, max_size=8))  # simple examples come up under every seed
    example, sampler = data.draw(graphs_of(scope)), suite.session.sampler
    # Those that it seeds are drawn where the backend has kernels.
    seed = zlib.crc32(salt + example.model.SerializeToString())
    checker.run(example, lambda n: sampler.draw_graph(scope, f"{seed}/{n}", one_run=False))
