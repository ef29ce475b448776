"""Lets the optimizer lead the search: bugs lie where a pattern still matches, and should not.

A block of graphs has generations. The first is drawn afresh, and the later ones are mostly mutants
of what the optimizer rewrote in the earlier. So where graphs are counted, each depends on nothing
but its name and the backend, and any job can work out what another has left. Otherwise a
job breeds from all that it has seen of late.
"""

from collections import Counter, deque
from collections.abc import Hashable
from dataclasses import dataclass, field

from opdiff.campaign.sampling import Sampler
from opdiff.campaign.scout import Scout
from opdiff.campaign.stock import Site, counted, sites_of, summed_odds
from opdiff.core.case import Case
from opdiff.core.verdict import Verdict
from opdiff.judge.judge import Judgement
from opdiff.judge.runner import Runner
from opdiff.oracles.spread import GLANCE
from opdiff.strategies.graph.cuttings import Cutting
from opdiff.strategies.graph.rng import Rng
from opdiff.strategies.graph.scope import GraphScope

GENERATION = 20
_LAST_GENERATION = 3 * GENERATION  # begins here, fills the block, and has no offspring
_FRESH_PERCENT = 8  # of a later generation
_SURVEYED_BLOCKS = 6  # whose first generations show what is rare
_KEPT_BLOCKS, _KEPT_SITES = 4, 1500
_TRIES = 6


@dataclass
class _Block:
    cases: dict[int, Case] = field(default_factory=dict)
    mutants: set[int] = field(default_factory=set)
    sites: dict[int, list[Site]] = field(default_factory=dict)  # by place
    parents: dict[int, tuple[list[Cutting], list[float]]] = field(default_factory=dict)


class Breeder:
    def __init__(self, runner: Runner, sampler: Sampler) -> None:
        self._runner, self._sampler, self.scout = runner, sampler, Scout(runner)
        self.is_counted = True
        self._blocks: dict[str, _Block] = {}
        self._surveys: dict[str, Counter[Hashable]] = {}
        self._recent: deque[Site] = deque(maxlen=_KEPT_SITES)

    def draw(self, scope: GraphScope, block: str, place: int, one_run: bool = False) -> Case:
        """A block's name ends in its number."""
        name, rng = f"{block}/{place}", Rng(f"{block}/{place}/parent")
        generation = min(place, _LAST_GENERATION) // GENERATION
        is_fresh = rng.chance(_FRESH_PERCENT) or not generation
        cuttings, odds = ([], []) if is_fresh else self._parents(scope, block, generation)
        parents = rng.choices(cuttings, cum_weights=odds, k=_TRIES) if cuttings else []
        # A second run takes a place too, which must not be one of the next generation.
        one_run |= (place + 1) % GENERATION == 0
        case = self._sampler.draw_graph(scope, name, one_run, parents)
        own = self._block(block)
        own.cases[place] = case
        own.mutants.update([place] if parents else [])
        return case

    def note(self, scope: GraphScope, block: str, place: int, first: Judgement) -> None:
        """Learns from a graph's verdict whether it may be a parent."""
        own = self._block(block)
        if own.cases.get(place) is first.expected.case and place < _LAST_GENERATION:
            self._look(scope, own, place, first)

    def _block(self, name: str) -> _Block:
        self._blocks[name] = self._blocks.pop(name, _Block())
        if len(self._blocks) > _KEPT_BLOCKS:
            del self._blocks[next(iter(self._blocks))]
        return self._blocks[name]

    def _parents(
        self, scope: GraphScope, block: str, generation: int
    ) -> tuple[list[Cutting], list[float]]:
        """With their odds, summed up."""
        if generation not in (own := self._block(block)).parents:
            if not self.is_counted:
                counts = counted(sites := list(self._recent))
            else:
                counts = counted(sites := self._sites(scope, block, generation))
                series, _, number = block.rpartition("/")
                for n in range(min(int(number), _SURVEYED_BLOCKS) if sites else 0):
                    counts.update(self._survey(scope, f"{series}/{n}"))
            own.parents[generation] = [s.cutting for s in sites], summed_odds(sites, counts)
            self._blocks[block] = own  # a survey may have pushed it out
        return own.parents[generation]

    def _survey(self, scope: GraphScope, block: str) -> Counter[Hashable]:
        if block not in self._surveys:
            self._sites(scope, block, 1)
        return self._surveys[block]

    def _sites(self, scope: GraphScope, block: str, generations: int) -> list[Site]:
        """Of a block's first generations, whichever job has run them."""
        own, place, sites = self._block(block), 0, list[Site]()
        while place < generations * GENERATION:
            case = own.cases[place] = own.cases.get(place) or self.draw(scope, block, place)
            sites += self._look(scope, own, place)
            place += len(case.inputs)
        if generations == 1 and int(block.rpartition("/")[2]) < _SURVEYED_BLOCKS:
            self._surveys[block] = counted(sites)
        return sites

    def _look(
        self, scope: GraphScope, block: _Block, place: int, first: Judgement | None = None
    ) -> list[Site]:
        """Only at a graph that agrees: the mutants of one that fails would show the same bug."""
        if place not in block.sites:
            case, runner = block.cases[place], self._runner
            first = first or runner.judge(runner.expect(case, quick=True), effort=GLANCE)
            seen = self.scout.look(case) if first.verdict is Verdict.AGREE else None
            is_fresh = place not in block.mutants
            block.sites[place] = list(sites_of(seen, scope.ops, is_fresh=is_fresh) if seen else ())
            self._recent += block.sites[place]
        return block.sites[place]
