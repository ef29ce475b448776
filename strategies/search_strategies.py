"""Generators as Hypothesis strategies."""

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

from opdiff.core.case import Case
from opdiff.core.expectation import PrecisionProfile
from opdiff.strategies.graph.builder import MOST_NODES
from opdiff.strategies.graph.finish import finished
from opdiff.strategies.graph.scope import GraphScope
from opdiff.strategies.scope import scopes

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy


def cases(
    op: str, *, dtypes: Iterable[str] | None = None, opsets: Iterable[int] | None = None
) -> "SearchStrategy[Case]":
    """Valid cases of one operator, which shrink towards its simplest case.

    `dtypes` limits the type of the operator's data, by names such as "float32", and `opsets` the
    opset of the model. Raises OpdiffError for an unknown name, or if no case is left.
    """
    from hypothesis import strategies as st  # slow to import, and a campaign does without it

    (scope,) = scopes([op], _listed(dtypes), opsets or ())
    below = cache(lambda limit: st.integers(0, limit - 1))

    @st.composite
    def generated(draw: st.DrawFn) -> Case:
        return scope.build({}, lambda limit: int(draw(below(limit))))

    return generated()


def graphs(
    ops: Iterable[str] | None = None,
    *,
    dtypes: Iterable[str] | None = None,
    opsets: Iterable[int] | None = None,
) -> "SearchStrategy[Case]":
    """Valid graphs of 2 to 30 nodes, full of the patterns that optimizers rewrite, or nearly.

    Each has at least one of `ops`, and most have them all. The other arguments, and the errors,
    are those of `cases`. Hypothesis shrinks a graph only by ending it sooner; `assert_agrees`
    reduces a failing one to the fewest nodes.
    """
    from hypothesis import strategies as st

    scope = GraphScope.of(_listed(ops), _listed(dtypes), opsets or ())

    def graph(size: int, seed: int, respell: bool) -> Case:
        sketch = scope.sketch(f"{seed}/graph", PrecisionProfile(), size=size)
        return finished(sketch, sketch.rng, one_run=False, respell=respell)

    return st.builds(graph, st.integers(2, MOST_NODES), st.integers(0, 2**32), st.booleans())


def _listed(names: Iterable[str] | None) -> Iterable[str]:
    return [names] if isinstance(names, str) else names or ()
