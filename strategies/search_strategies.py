"""Generators as Hypothesis strategies."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from opdiff.core.case import Case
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

    from opdiff.strategies.drawn_choices import DrawnChoices

    (scope,) = scopes([op], _listed(dtypes), opsets or ())
    simplest = scope.build({}).origin
    assert simplest

    @st.composite
    def generated(draw: st.DrawFn) -> Case:
        return scope.build_from(DrawnChoices(draw, simplest.choices))

    return generated()


def graphs(
    ops: Iterable[str] | None = None,
    *,
    dtypes: Iterable[str] | None = None,
    opsets: Iterable[int] | None = None,
) -> "SearchStrategy[Case]":
    """Valid graphs of 2 to 30 nodes, full of the patterns that optimizers rewrite, or nearly.

    Each has at least one of `ops`, and most have them all. The other arguments, and the errors,
    are those of `cases`.
    """
    from hypothesis import strategies as st

    from opdiff.strategies.graph.drawn_graph import drawn_graph

    return st.composite(drawn_graph)(GraphScope.of(_listed(ops), _listed(dtypes), opsets or ()))


def _listed(names: Iterable[str] | None) -> Iterable[str]:
    return [names] if isinstance(names, str) else names or ()
