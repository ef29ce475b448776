"""The cuttings that graphs are grown from, and the odds of each."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, combinations
from typing import NamedTuple

import numpy as np

from opdiff.campaign.scout import Seen
from opdiff.core.net import INITIALIZER
from opdiff.core.nodes import reads
from opdiff.core.values import Array
from opdiff.operators import OpId
from opdiff.strategies.graph.cuttings import Cutting
from opdiff.strategies.graph.scope import MOST_WANTED

_IF_NO_PATTERN = 0.05
_EACH_NODE = 0.85  # of the sites of one mark, the small ones are tried sooner
_DOUBT = 1  # what was seen once may be chance, so each count starts from this
_SHARES = (0.55, 0.1, 0.35)  # of the odds: for passes, for pairs of them, and for wirings


class Site(NamedTuple):
    cutting: Cutting
    marks: tuple[Sequence[Hashable], ...]  # what its rewrite is, in the order of `_SHARES`
    focus: float  # how well it fits what was asked for
    credit: float  # for its graph's passes, since nothing says which pass rewrote which part


def sites_of(seen: Seen, wanted: frozenset[str], *, is_fresh: bool) -> Iterator[Site]:
    passes = sorted(seen.passes)
    for cutting in seen.cuttings:
        # Fresh ones are counted apart, or ever stranger mutants would crowd them out.
        marks = passes, list(combinations(passes, 2)), [(_wiring(cutting, wanted), is_fresh)]
        if focus := _focus(cutting, wanted) * (_IF_NO_PATTERN if _needs_no_pattern(cutting) else 1):
            yield Site(cutting, marks, focus, 1 / len(seen.cuttings))


def counted(sites: Iterable[Site]) -> Counter[Hashable]:
    return Counter(mark for site in sites for marks in site.marks for mark in marks)


def summed_odds(sites: Sequence[Site], counts: Counter[Hashable]) -> list[float]:
    """Each kind of mark has a fixed share, or the many wirings would crowd out the few passes."""
    odds = np.zeros(len(sites))
    for kind, share in enumerate(_SHARES):
        own = _odds_by(kind, sites, counts)
        odds += share * own / (own.sum() or 1)
    return list(accumulate(odds))


def _odds_by(kind: int, sites: Sequence[Site], counts: Counter[Hashable]) -> Array:
    """A mark is worth as much as its best site, and the less, the commoner it is elsewhere."""
    bearers = defaultdict[Hashable, list[int]](list)
    for place, site in enumerate(sites):
        for mark in site.marks[kind]:
            bearers[mark].append(place)
    odds, worths = np.zeros(len(sites)), np.array([s.focus * s.credit for s in sites])
    weights = worths * [_EACH_NODE ** len(site.cutting.net.nodes) for site in sites]
    for mark, places in bearers.items():
        worth = worths[places].max() * len(places) / (counts[mark] + _DOUBT)
        odds[places] += worth * weights[places] / weights[places].sum()
    return odds


def _needs_no_pattern(cutting: Cutting) -> bool:
    """Any nodes on constants are folded, and any in float16 are cast, however they are wired."""
    leaves = cutting.net.leaves
    varying = {name for name, leaf in leaves.items() if leaf.source != INITIALIZER}
    for node in cutting.net.nodes:
        varying.update(node.output if varying.intersection(reads(node)) else ())
    is_half = any(getattr(leaf.value(), "dtype", None) == np.float16 for leaf in leaves.values())
    return is_half or varying.isdisjoint(cutting.core)


def _core_ops(cutting: Cutting) -> frozenset[str]:
    return frozenset(OpId.of(node) for node in cutting.net.nodes if cutting.is_core(node))


def _wiring(cutting: Cutting, wanted: frozenset[str]) -> Hashable:
    """The operators that were rewritten, and which reads which of those that were asked for."""
    core = filter(cutting.is_core, cutting.net.nodes)
    nodes = [(op, node) for node in core if (op := OpId.of(node)) in wanted]
    makers = {name: op for op, node in nodes for name in node.output if name}
    edges = ((makers[name], op) for op, node in nodes for name in node.input if name in makers)
    return _core_ops(cutting), frozenset(edges)


def _focus(cutting: Cutting, wanted: frozenset[str]) -> float:
    """Far higher where the operators that the user asked for, and no others, were rewritten."""
    if not wanted:
        return 1
    core = _core_ops(cutting)
    covered = (len(wanted & core) + 0.5 * len(wanted & cutting.ops - core)) / len(wanted)
    own = (len(wanted & core) + 0.1) / (len(core) + 0.1)
    # Each that is lacking costs alike, unless there are too many for one pattern.
    power = 2 * len(wanted) if len(wanted) <= MOST_WANTED else 2
    return float(covered**power * own**3)
