"""The cuttings that graphs are grown from, and the odds of each."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, combinations
from typing import NamedTuple

import numpy as np

from opdiff.campaign.scout import Seen
from opdiff.core.net import INITIALIZER
from opdiff.core.nodes import reads
from opdiff.operators import OpId
from opdiff.strategies.graph.cuttings import Cutting
from opdiff.strategies.graph.scope import MOST_WANTED

_WIRING_SHARE, _WIRING_SHARE_IF_FOCUSED = 0.3, 4  # beside 1 for a pass
_IF_NO_PATTERN = 0.05
_DOUBT = 1  # what was seen once may be chance, so each count starts from this


class Site(NamedTuple):
    cutting: Cutting
    marks: dict[Hashable, float]  # what its rewrite is, each with its share of the credit


def sites_of(seen: Seen, wanted: frozenset[str], *, is_fresh: bool) -> Iterator[Site]:
    """Nothing says which pass rewrote which part, so the parts of a graph share its passes."""
    pairs = list(combinations(sorted(seen.passes), 2))
    passes: dict[Hashable, float] = dict.fromkeys(seen.passes, 1.0)
    passes |= {pair: 0.5 / len(pairs) for pair in pairs}
    for cutting in seen.cuttings:
        marks = {mark: share / len(seen.cuttings) for mark, share in passes.items()}
        # Fresh ones are counted apart, or ever stranger mutants would crowd them out.
        own = _wiring(cutting, wanted), is_fresh
        marks[own] = _WIRING_SHARE_IF_FOCUSED if wanted else _WIRING_SHARE
        if focus := _focus(cutting, wanted) * (_IF_NO_PATTERN if _needs_no_pattern(cutting) else 1):
            yield Site(cutting, {mark: share * focus for mark, share in marks.items()})


def counted(sites: Iterable[Site]) -> Counter[Hashable]:
    return Counter(mark for site in sites for mark in site.marks)


def summed_odds(sites: Sequence[Site], counts: Counter[Hashable]) -> list[float]:
    """Each kind of rewrite shares its odds among its instances."""
    own = (sum(share / (counts[m] + _DOUBT) for m, share in s.marks.items()) for s in sites)
    return list(accumulate(own))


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
    return float(covered**power * own**3 * 0.85 ** len(cutting.net.nodes))
