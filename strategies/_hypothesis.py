"""Generators as Hypothesis strategies."""

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

from opdiff.core._case import Case
from opdiff.strategies._scope import scopes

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

    (scope,) = scopes([op], [dtypes] if isinstance(dtypes, str) else dtypes or (), opsets or ())
    below = cache(lambda limit: st.integers(0, limit - 1))

    @st.composite
    def generated(draw: st.DrawFn) -> Case:
        return scope.build({}, lambda limit: int(draw(below(limit))))

    return generated()
