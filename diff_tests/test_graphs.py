"""Tests of graphs: does the backend still compute what the specification says, once optimized?"""

from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opdiff import api
from opdiff.diff_tests.checking import SETTINGS, Check, checker
from opdiff.findings.finding import GRAPH
from opdiff.strategies.graph.scope import GraphScope

_THEMES = {
    "any": "",
    "images": "Conv",
    "products": "MatMul Gemm",
    "tokens": "ReduceMean Pow Sqrt",
    "quantized": "QuantizeLinear DequantizeLinear",
    "layouts": "Transpose",
}
_GRAPHS_TO_AN_EXAMPLE = 4


@cache
def _scope(theme: str) -> GraphScope:
    return GraphScope.of(_THEMES[theme].split(), (), ())


@pytest.fixture
def check(request: pytest.FixtureRequest, theme: str, terms: api.Terms) -> Check:
    return checker(request, terms, GRAPH, f"graphs ({theme})")


@pytest.mark.parametrize("theme", _THEMES)
@SETTINGS
@given(seed=st.integers(0, 2**32))
def test_graphs_agree(theme: str, terms: api.Terms, check: Check, seed: int) -> None:
    # Not from `graphs()`, which cannot know what the backend has kernels for.
    sampler = api.session_for(terms).sampler
    for place in range(_GRAPHS_TO_AN_EXAMPLE):
        check(sampler.draw_graph(_scope(theme), f"{seed}/{theme}", place, one_run=False))
