"""Lets the optimizer lead the search: bugs lie where a pattern still matches, and should not.

A block of graphs has generations. The first is drawn afresh, and the later ones are mostly mutants
of what the optimizer rewrote in the earlier. So a graph depends on nothing but its name and the
backend, and any job can work out what another has left.
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import accumulate, combinations

from opdiff.campaign.sampling import Sampler
from opdiff.campaign.scout import Scout, Seen
from opdiff.core.case import Case
from opdiff.core.verdict import Verdict
from opdiff.judge.judge import Judgement
from opdiff.judge.runner import Runner
from opdiff.operators import OpId
from opdiff.oracles.spread import GLANCE
from opdiff.strategies.graph.cuttings import Cutting
from opdiff.strategies.graph.rng import Rng
from opdiff.strategies.graph.scope import GraphScope

GENERATION = 20
_LAST_GENERATION = 3 * GENERATION  # begins here, fills the block, and has no offspring
_FRESH_PERCENT, _FRESH_PERCENT_IF_FOCUSED = 8, 22  # of a later generation
_SURVEYED_BLOCKS = 6  # whose first generations show what is rare
_KEPT_BLOCKS = 4
_TRIES = 6

Marks = dict[Hashable, float]  # what a rewrite is, each with its share of the credit


@dataclass
class _Block:
    cases: dict[int, Case] = field(default_factory=dict)
    seen: dict[int, Seen | None] = field(default_factory=dict)
    sites: dict[int, list[tuple[Cutting, Marks]]] = field(default_factory=dict)  # by generation
    parents: dict[int, tuple[list[Cutting], list[float]]] = field(default_factory=dict)


class Breeder:
    def __init__(self, runner: Runner, sampler: Sampler) -> None:
        self._runner, self._sampler, self.scout = runner, sampler, Scout(runner)
        self._blocks: dict[str, _Block] = {}
        self._surveys: dict[str, Counter[Hashable]] = {}

    def draw(self, scope: GraphScope, block: str, place: int, one_run: bool = False) -> Case:
        """A block's name ends in its number."""
        name, rng = f"{block}/{place}", Rng(f"{block}/{place}/parent")
        is_fresh = rng.chance(_FRESH_PERCENT_IF_FOCUSED if scope.ops else _FRESH_PERCENT)
        generation = min(place, _LAST_GENERATION) // GENERATION
        cuttings, odds = ([], []) if is_fresh else self._parents(scope, block, generation)
        parents = rng.choices(cuttings, cum_weights=odds, k=_TRIES) if cuttings else []
        # A second run takes a place too, which must not be one of the next generation.
        one_run |= (place + 1) % GENERATION == 0
        case = self._sampler.draw_graph(scope, name, one_run, parents)
        self._block(block).cases[place] = case
        return case

    def note(self, block: str, place: int, first: Judgement) -> None:
        """Saves running a graph again to learn whether it may be a parent."""
        own = self._block(block)
        if own.cases.get(place) is first.expected.case and place < _LAST_GENERATION:
            self._look(own, place, first)

    def _block(self, name: str) -> _Block:
        self._blocks[name] = self._blocks.pop(name, _Block())
        if len(self._blocks) > _KEPT_BLOCKS:
            del self._blocks[next(iter(self._blocks))]
        return self._blocks[name]

    def _parents(
        self, scope: GraphScope, block: str, generation: int
    ) -> tuple[list[Cutting], list[float]]:
        """With their odds, summed up. Each kind of rewrite shares its odds among its instances."""
        if generation not in (own := self._block(block)).parents:
            sites = [site for n in range(generation) for site in self._sites(scope, block, n)]
            counts = Counter(mark for _, marks in sites for mark in marks)
            series, _, number = block.rpartition("/")
            for n in range(min(int(number), _SURVEYED_BLOCKS) if sites else 0):
                counts.update(self._survey(scope, f"{series}/{n}"))
            odds = (
                sum(share / counts[mark] for mark, share in marks.items()) * _focus(scope, cutting)
                for cutting, marks in sites
            )
            own.parents[generation] = [cutting for cutting, _ in sites], list(accumulate(odds))
            self._blocks[block] = own  # a survey may have pushed it out
        return own.parents[generation]

    def _survey(self, scope: GraphScope, block: str) -> Counter[Hashable]:
        if block not in self._surveys:
            self._sites(scope, block, 0)
        return self._surveys[block]

    def _sites(self, scope: GraphScope, block: str, generation: int) -> list[tuple[Cutting, Marks]]:
        if generation not in (own := self._block(block)).sites:
            place, sites = generation * GENERATION, list[tuple[Cutting, Marks]]()
            while place < (generation + 1) * GENERATION:
                case = own.cases[place] = own.cases.get(place) or self.draw(scope, block, place)
                if seen := self._look(own, place):
                    sites += (s for s in _marked(seen) if _focus(scope, s[0]))
                place += len(case.inputs)
            own.sites[generation] = sites
            if not generation and int(block.rpartition("/")[2]) < _SURVEYED_BLOCKS:
                self._surveys[block] = Counter(mark for _, marks in sites for mark in marks)
        return own.sites[generation]

    def _look(self, block: _Block, place: int, first: Judgement | None = None) -> Seen | None:
        """Only at a graph that agrees: the mutants of one that fails would show the same bug."""
        if place not in block.seen:
            case, runner = block.cases[place], self._runner
            first = first or runner.judge(runner.expect(case, quick=True), effort=GLANCE)
            block.seen[place] = self.scout.look(case) if first.verdict is Verdict.AGREE else None
        return block.seen[place]


def _marked(seen: Seen) -> list[tuple[Cutting, Marks]]:
    """Nothing says which pass rewrote which part, so the parts of a graph share its passes."""
    pairs = list(combinations(sorted(seen.passes), 2))
    common: Marks = {name: 1 / len(seen.cuttings) for name in seen.passes if seen.cuttings}
    common |= {pair: 0.5 / len(pairs) / len(seen.cuttings) for pair in pairs if seen.cuttings}
    return [(cutting, common | {_core_ops(cutting): 0.5}) for cutting in seen.cuttings]


def _core_ops(cutting: Cutting) -> frozenset[str]:
    return frozenset(OpId.of(node) for node in cutting.net.nodes if cutting.is_core(node))


def _focus(scope: GraphScope, cutting: Cutting) -> float:
    """Far higher where the operators that the user asked for meet, and are what was rewritten."""
    if not scope.ops:
        return 1
    core = _core_ops(cutting)
    own = (len(scope.ops & core) + 0.1) / (len(core) + 0.1)
    return len(scope.ops & cutting.ops) ** 3 * own**2
