"""Generators as Hypothesis strategies."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, TypedDict, Unpack

from opdiff.core.case import Case
from opdiff.strategies.constraints import Constraints
from opdiff.strategies.drawn_choices import DrawnChoices
from opdiff.strategies.graph.scope import GraphScope
from opdiff.strategies.scope import Scope, scopes

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy


class Asked(TypedDict, total=False):
    """Ranks and sides are those of a node's data, its first input with a choice of types."""

    min_dims: int
    max_dims: int | None
    min_side: int
    max_side: int | None
    attributes: Mapping[str, object] | None  # a value for each, or a set of values
    finite: bool  # no NaN or infinity in any operand or attribute
    without: Iterable[str]  # features, as for `--without`


def cases(
    op: str,
    *,
    dtypes: Iterable[str] | None = None,
    opsets: Iterable[int] | None = None,
    **constraints: Unpack[Asked],
) -> "SearchStrategy[Case]":
    """Valid cases of one operator, which shrink towards its simplest case.

    `dtypes` limits the type of the operator's data, by names such as "float32", and `opsets` the
    opset of the model. Raises OpdiffError for an unknown name, or if no case is left.
    """
    (scope,) = scopes([op], _listed(dtypes), opsets or (), Constraints.of(**constraints))
    return cases_of(scope)


def cases_of(scope: Scope) -> "SearchStrategy[Case]":
    from hypothesis import strategies as st  # slow to import, and a campaign does without it

    from opdiff.strategies.hypothesis_draws import HypothesisDraws

    simplest = scope.build({}).origin
    assert simplest

    @st.composite
    def generated(draw: st.DrawFn) -> Case:
        return scope.build_from(DrawnChoices(HypothesisDraws(draw), {}, simplest.choices))

    return generated()


def graphs(
    ops: Iterable[str] | None = None,
    *,
    dtypes: Iterable[str] | None = None,
    opsets: Iterable[int] | None = None,
    **constraints: Unpack[Asked],
) -> "SearchStrategy[Case]":
    """Valid graphs of 2 to 30 nodes, full of the patterns that optimizers rewrite, or nearly.

    Each has at least one of `ops`, and most have them all. The other arguments, and the errors,
    are those of `cases`. The constraints hold for each node.
    """
    return graphs_of(
        GraphScope.of(_listed(ops), _listed(dtypes), opsets or (), Constraints.of(**constraints))
    )


def graphs_of(scope: GraphScope) -> "SearchStrategy[Case]":
    from hypothesis import strategies as st

    from opdiff.strategies.graph.drawn_graph import drawn_graph

    return st.composite(drawn_graph)(scope)


def _listed(names: Iterable[str] | None) -> Iterable[str]:
    return [names] if isinstance(names, str) else names or ()
