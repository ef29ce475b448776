"""Which cases to run next."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from opdiff.campaign.unit import Unit, UnitResult
from opdiff.core.trait import Trait
from opdiff.findings.report import Plan, Progress

# An operator that keeps turning up news gets up to this many times the time of one that does not.
_MOST_FAVOUR = 4
_HALF_LIFE_SECONDS = 3
# One that the backend does not seem to have is tried again, but seldom.
_UNJUDGED_PRICE = 50


def block_size(examples: int | None) -> int:
    """Small enough to spread a small run over jobs and shards, yet independent of their number."""
    return 100 if examples is None else max(2, min(100, examples // 10))


@dataclass
class _Share:
    progress: Progress
    running: set[tuple[int, int]] = field(default_factory=set)
    traits: set[Trait] = field(default_factory=set)
    interest: float = 1  # 1 after news, fading to 0
    charged: float = 0  # seconds spent, less the favour


class Schedule:
    """Hands out an operator's blocks in order. Their content never depends on the schedule."""

    def __init__(self, plan: Plan, ops: Sequence[str], progress: dict[str, Progress]) -> None:
        self._plan = plan
        self._shares = {op: _Share(progress.setdefault(op, Progress())) for op in ops}
        self._offsets = {op: offset for offset, op in enumerate(sorted(ops))}

    def stop_of(self, block: int) -> int:
        examples, size = self._plan.examples, self._plan.block
        return size if examples is None else min(size, examples - block * size)

    def take(self) -> tuple[str, int, int] | None:
        """An operator, a block and a place in it; None if all that is left is running."""
        # Jobs spread over the operators, so that two seldom shrink the same bug at once.
        order = sorted(self._shares.items(), key=lambda s: s[1].charged + 0.2 * len(s[1].running))
        for op, share in order:
            if place := self._next_place(op, share):
                share.running.add(place)
                return op, *place
        return None

    def _next_place(self, op: str, share: _Share) -> tuple[int, int] | None:
        progress = share.progress
        for place in progress.unfinished:
            if place not in share.running and place[1] < self.stop_of(place[0]):
                return place
        index, count = self._plan.shard
        # Operators begin at different shards, so that a small run is spread too.
        offset = self._offsets[op]
        block = progress.next_block + (index - 1 - offset - progress.next_block) % count
        if self.stop_of(block) <= 0:
            return None
        progress.next_block = block + 1
        progress.unfinished.append((block, 0))
        return block, 0

    def record(self, unit: Unit, result: UnitResult, found: bool, unjudged: bool) -> None:
        share, place = self._shares[unit.scope.op], (unit.block, unit.start)
        seconds, traits = result.tally.seconds, result.traits
        share.running.remove(place)
        share.progress.unfinished.remove(place)
        if result.reached < self._plan.block:  # a resumed run may ask for more examples
            share.progress.unfinished.append((unit.block, result.reached))
        if unjudged and not found:
            share.charged += seconds * _UNJUDGED_PRICE
        share.charged += seconds / (1 + (_MOST_FAVOUR - 1) * share.interest)
        share.interest *= 0.5 ** (seconds / _HALF_LIFE_SECONDS)
        if found or not traits <= share.traits:
            share.interest = 1.0 if found else max(share.interest, 0.5)
        share.traits |= traits
