"""Tests of graphs: does the backend still compute what the specification says, once optimized?"""

import zlib
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opdiff import api
from opdiff.core.case import GRAPH
from opdiff.diff_tests.checking import Check, checker, suite_settings
from opdiff.strategies import graphs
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
def check(request: pytest.FixtureRequest, theme: str, chosen: api.SessionSettings) -> Check:
    return checker(request, chosen, GRAPH, f"graphs ({theme})")


@pytest.mark.parametrize("theme", _THEMES)
@suite_settings()
@given(data=st.data())
def test_graphs_agree(
    theme: str, chosen: api.SessionSettings, check: Check, data: st.DataObject
) -> None:
    check(example := data.draw(graphs(_THEMES[theme].split())))
    # It seeds some more, which are drawn where the backend has kernels.
    seed, sampler = zlib.crc32(example.model.SerializeToString()), api.session_for(chosen).sampler
    for place in range(_GRAPHS_TO_AN_EXAMPLE):
        check(sampler.draw_graph(_scope(theme), f"{seed}/{theme}", place, one_run=False))
