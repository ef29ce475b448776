"""Which cases to run next."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opdiff.campaign.sampling import CASES_TO_A_LAYER
from opdiff.campaign.unit import Kind, Series, Unit, UnitResult
from opdiff.core.trait import Trait
from opdiff.core.verdict import Verdict
from opdiff.findings.report import Plan, Progress
from opdiff.triage.investigation import TOO_SLOW

# An operator that keeps turning up news gets up to this many times the time of one that does not.
_MOST_FAVOUR = 4
_HALF_LIFE_SECONDS = 3
# Where there are many bugs there are more, so each new variant earns one more share for good.
_MOST_EARNED = 8
# One that the backend does not seem to have is tried again, but seldom.
_UNJUDGED_PRICE = 50
_TOO_SLOW_PRICE = 8
_SHARE_OF_TIME = {Kind.LAYERS: 0.29, Kind.NEAR: 0.3}  # while there are usual cases left
_BLOCKS_IF_FOCUSED = 0.08  # a few operators have few blocks, and many small patterns
# One cause shows in several ways, some of them only where lengths happen to match.
_CASES_NEAR_A_LEAD, _CASES_NEAR_WHEN_COUNTED = 300, 40


def block_size(examples: int | None) -> int:
    """Small enough to spread a small run over jobs and shards, yet independent of their number."""
    return 100 if examples is None else max(2, min(100, examples // 10))


class Turn(NamedTuple):
    series: Series
    block: int
    start: int
    stop: int


@dataclass
class _Share:
    series: Series
    examples: int | None
    progress: Progress = field(default_factory=Progress)
    # This run does every `step`th block.
    first: int = 0
    step: int = 1
    running: set[tuple[int, int]] = field(default_factory=set)
    traits: set[Trait] = field(default_factory=set)
    interest: float = 1  # 1 after news, fading to 0
    charged: float = 0  # seconds spent, less the favour


class Schedule:
    """Hands out each series' blocks in order. Their content never depends on the schedule."""

    def __init__(self, plan: Plan, series: Sequence[Series], progress: dict[str, Progress]) -> None:
        self._plan, self._shares = plan, dict[str, _Share]()
        self._spent: dict[Kind, float] = defaultdict(float)
        self._variants: Counter[str] = Counter()  # new ones, by operator
        index, count = plan.shard
        # Operators begin at different shards, so that a small run is spread too.
        offsets = {op: offset for offset, op in enumerate(sorted({each.op for each in series}))}
        layered = {each.op for each in series if each.kind is Kind.LAYERS}
        for each in series:
            own = progress.setdefault(each.name, Progress())
            examples = plan.examples
            if examples and each.op in layered:
                layers = examples // CASES_TO_A_LAYER
                examples = layers if each.kind is Kind.LAYERS else examples - layers
            self._shares[each.name] = _Share(
                each, examples, own, index - 1 - offsets[each.op], count
            )

    def take(self) -> Turn | None:
        """None if all that is left is running."""
        for share in sorted(self._shares.values(), key=self._order()):
            if place := self._next_place(share):
                share.running.add(place)
                return Turn(share.series, *place, self._stop_of(share, place[0]))
        return None

    def _order(self) -> Callable[[_Share], tuple[int, float]]:
        """With no clock to share out, each operator's turns come in an order that a seed fixes."""
        total, is_timed = sum(self._spent.values()), self._plan.seconds is not None
        ranks = {Kind.USUAL: 1, Kind.LAYERS: 2, Kind.NEAR: 3}
        for kind, part in _SHARE_OF_TIME.items():
            if is_timed:
                part = _BLOCKS_IF_FOCUSED if self._plan.graphs and self._plan.ops else part
                ranks[kind] = 0 if self._spent[kind] < part * total else 2

        def order(share: _Share) -> tuple[int, float]:
            """Jobs spread over the operators, so that two seldom shrink the same bug at once."""
            kind = share.series.kind
            charged = share.charged if is_timed or kind is not Kind.NEAR else 0
            return ranks[kind], charged + 0.2 * len(share.running)

        return order

    def _stop_of(self, share: _Share, block: int) -> int:
        size = self._plan.block
        return size if share.examples is None else min(size, share.examples - block * size)

    def _next_place(self, share: _Share) -> tuple[int, int] | None:
        progress = share.progress
        for place in progress.unfinished:
            if place not in share.running and place[1] < self._stop_of(share, place[0]):
                return place
        block = progress.next_block + (share.first - progress.next_block) % share.step
        if self._stop_of(share, block) <= 0:
            return None
        progress.next_block = block + 1
        progress.unfinished.append((block, 0))
        return block, 0

    def record(self, unit: Unit, result: UnitResult, found: bool, unjudged: bool) -> None:
        share, place = self._shares[unit.series.name], (unit.block, unit.start)
        seconds, traits = result.tally.seconds, result.traits
        # Layers that the backend is too slow for must not use up all of their share.
        is_in_vain = unit.series.kind is Kind.LAYERS and TOO_SLOW in result.tally.reasons.get(
            Verdict.UNSUPPORTED, ()
        )
        self._spent[unit.series.kind] += seconds * (_TOO_SLOW_PRICE if is_in_vain else 1)
        share.progress.seconds += seconds
        share.running.remove(place)
        share.progress.unfinished.remove(place)
        if result.reached < self._plan.block:  # a resumed run may ask for more examples
            share.progress.unfinished.append((unit.block, result.reached))
        if unjudged and not found:
            share.charged += seconds * _UNJUDGED_PRICE
        self._variants[unit.series.op] += found
        earned = min(self._variants[unit.series.op], _MOST_EARNED)
        favour = 1 + (_MOST_FAVOUR - 1) * share.interest + earned
        share.charged += seconds / favour / share.series.weight
        share.interest *= 0.5 ** (seconds / _HALF_LIFE_SECONDS)
        if found or not traits <= share.traits:
            share.interest = 1.0 if found else max(share.interest, 0.5)
        share.traits |= traits
        examples = self._plan.examples
        count = min(_CASES_NEAR_WHEN_COUNTED, examples) if examples else _CASES_NEAR_A_LEAD
        for lead in result.leads if found else ():
            near = Series(f"{unit.series.op} near {lead}", unit.series.op, Kind.NEAR, lead=lead)
            self._shares.setdefault(near.name, _Share(near, count))
