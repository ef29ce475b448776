"""Draws that Hypothesis makes, and can vary and shrink one by one."""

from collections.abc import Sequence
from functools import lru_cache

from hypothesis import strategies as st

from opdiff.strategies.drawn_choices import Draws


class HypothesisDraws(Draws):
    def __init__(self, draw: st.DrawFn) -> None:
        self._draw, self._count = draw, 0

    def ticket(self, tickets: Sequence[int]) -> int:
        self._count += 1
        drawn = self._draw(_tagged(tickets, self._count))
        return drawn if isinstance(drawn, int) else tickets[-1]


@lru_cache(maxsize=4096)
def _tagged(tickets: Sequence[int], number: int) -> st.SearchStrategy[object]:
    """Picks a ticket. The last one is a dummy strategy, which gives each draw a label of its own.

    Hypothesis makes most new examples by copying one draw over another with the same label, and
    that would mostly give the same model again.
    """
    tag = st.tuples(*(st.tuples() if bit == "1" else st.none() for bit in f"{number:b}"))
    return st.sampled_from([*(tickets[:-1] or tickets), tag])
