"""Whole graphs, narrowed to some operators, dtypes and opsets."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from opdiff.core.case import GRAPH
from opdiff.core.dtypes import DTYPES, DType, PrecisionProfile, dtype_name
from opdiff.core.errors import unknown_name
from opdiff.operators.registry import operator_names, operator_of
from opdiff.operators.schemas import NEWEST_OPSET, is_declared, schema_of
from opdiff.strategies.constraints import UNCONSTRAINED, Constraints
from opdiff.strategies.features import with_dependents
from opdiff.strategies.graph.builder import MOST_NODES, Misfit, Supports, anything
from opdiff.strategies.graph.cuttings import Cutting
from opdiff.strategies.graph.growth import fold, grow, nest, repeat
from opdiff.strategies.graph.motifs import COMMON, MOTIFS, MOVED, Motif
from opdiff.strategies.graph.rng import Rng
from opdiff.strategies.graph.sketch import Sketch
from opdiff.strategies.scope import Scope, scopes

# Optimizers list the versions that they know, so each opset is a case of its own.
_OPSETS = dict.fromkeys(range(7, NEWEST_OPSET + 1), 1.0)
_OPSETS |= {11: 5, 12: 3, 13: 14, 14: 7, 15: 4, 16: 2, 17: 10, 18: 12, 19: 7, 20: 4, 21: 12, 23: 3}
_SIZES = {(2, 4): 25, (5, 8): 25, (9, 16): 30, (17, MOST_NODES): 20}
# A few operators have few patterns, which small graphs try sooner.
_FOCUSED_SIZES = {(2, 2): 58, (3, 5): 30, (6, 12): 10, (13, MOST_NODES): 2}
MOST_WANTED = 8
_WAYS = {"plain": 84, "If": 3, "Loop": 2, "constant": 6, "repeated": 7}  # to add a piece
_MISSES = {0.0: 18, 0.7: 32, 1.3: 38, 2.5: 12}  # in a motif, on average


@dataclass(frozen=True)
class GraphScope:
    ops: frozenset[str] = frozenset()  # each graph has one or more of these; empty for any
    dtypes: frozenset[str] = frozenset()
    opsets: frozenset[int] = frozenset()
    constraints: Constraints = UNCONSTRAINED
    like: tuple[Cutting, ...] = field(default=(), compare=False)  # of a model, in place of motifs
    op = GRAPH

    @classmethod
    def of(
        cls,
        ops: Iterable[str],
        dtypes: Iterable[str],
        opsets: Iterable[int],
        constraints: Constraints = UNCONSTRAINED,
    ) -> "GraphScope":
        """Raises OpdiffError for an unknown name, or if the filters leave nothing."""
        ops = list(ops)
        # An attribute binds only the operators that have it.
        found = scopes(
            ops, dtypes, opsets, replace(constraints, attributes=()) if ops else UNCONSTRAINED
        )
        named = (
            {
                name
                for op in operator_names()
                for v in operator_of(op).versions
                for name in schema_of(op, v).attributes
            }
            if constraints.attributes
            else set()
        )
        if unknown := constraints.allowed.keys() - named:
            raise unknown_name("attribute", min(unknown), sorted(named))
        wanted = frozenset(scope.op for scope in found if ops)
        return cls(wanted, found[0].dtypes, found[0].opsets, constraints)

    def without(self, features: Iterable[str]) -> "GraphScope":
        """Leaves these out too, but for any that none of its operators can do without."""
        own = [Scope(op).without(features).constraints.without for op in self.ops]
        without = with_dependents(self.constraints.without.union(*own or [frozenset(features)]))
        return replace(self, constraints=replace(self.constraints, without=without))

    @cached_property
    def _pool(self) -> list[str]:
        return [
            *COMMON * 39,
            *(op for op in operator_names() if not (op.domain or is_declared(op))),
        ]

    @cached_property
    def _motif_odds(self) -> dict[frozenset[str], dict[Motif, float]]:
        return {}

    def sketch(
        self,
        seed: int | str,
        profile: PrecisionProfile,
        supports: Supports | None = None,
    ) -> Sketch:
        """A graph that depends on nothing but these arguments."""
        rng = Rng(seed)
        wanted = self._some_ops(rng)
        size = rng.randint(*rng.pick(_FOCUSED_SIZES if wanted else _SIZES))
        for attempt in range(100):
            # A backend that lacks the operators still has to be asked, so that the report says so.
            allowed = supports if supports and attempt < 2 else anything
            first = rng.pick(self._motifs(frozenset(wanted))) if rng.chance(92) else None
            opset = self._opset(rng, wanted, allowed, first)
            g = Sketch(rng, opset, profile, allowed, frozenset(wanted), self.constraints)
            with np.errstate(all="ignore"):
                self._fill(g, size, first)
            if len(g.nodes) > 1 and (not wanted or len(g.missing()) < len(wanted)):
                return g
        raise AssertionError(f"no graph of {wanted} could be built")

    def _some_ops(self, rng: Rng) -> list[str]:
        """Of many, a few; or those of one motif, since they may be the list of a large pattern."""
        if len(self.ops) <= MOST_WANTED:
            return sorted(self.ops)
        motif = rng.pick(self._motifs(self.ops))
        shared = sorted(self.ops & {*motif.ops, *motif.maybe})
        is_most = 2 * len(shared) > len(self.ops)
        few = rng.sample(sorted(self.ops), rng.pick((1, 2, 3)))
        return shared if is_most and rng.chance(60) else few

    def opset_odds(self, wanted: Iterable[str]) -> dict[int, float]:
        odds = {opset: _OPSETS.get(opset, 1.0) for opset in sorted(self.opsets)} or dict(_OPSETS)
        for op in wanted:
            odds = {o: w if operator_of(op).version_at(o) else w / 1000 for o, w in odds.items()}
        return odds

    def way_odds(self, g: Sketch) -> dict[str, int]:
        ways = _WAYS | {"repeated": _WAYS["repeated"] * bool(g.made)}
        ways = {way: 0 if self.constraints.bars("inside", way) else w for way, w in ways.items()}
        return {way: weight * (15 if way in g.wanted else 1) for way, weight in ways.items()}

    def part_odds(self, wanted: frozenset[str]) -> dict[str | Motif, float]:
        """Of single operators and of motifs, which between them are about as likely."""
        ops = Counter(sorted(wanted) or self._pool)
        motifs = sorted(self._motifs(wanted).items(), key=lambda item: item[0].nodes)
        scale = ops.total() / sum(weight for _, weight in motifs)
        return dict([*ops.items(), *((motif, weight * scale) for motif, weight in motifs)])

    def _opset(self, rng: Rng, wanted: list[str], supports: Supports, first: Motif | None) -> int:
        apt = first.opsets if first else ()
        # A motif that is fused only in some opsets spells out what those lack.
        needed = [op for op in wanted if not (first and apt and op in first.maybe)]
        odds = {n: odds * (30 if n in apt else 1) for n, odds in self.opset_odds(needed).items()}
        opsets = (rng.pick(odds) for _ in range(20))
        return next((o for o in opsets if supports("Add", o, DTYPES["float32"])), rng.pick(odds))

    def _fill(self, g: Sketch, size: int, first: Motif | None) -> None:
        if first:
            g.most_nodes = max(g.most_nodes, first.nodes + 4)
            self.add(g, g.pick(self.way_odds(g)), lambda: self.piece(g, first))
        for _ in range(size + 6):
            if len(g.nodes) > 1 and g.size >= size:
                break
            self.add(g, g.pick(self.way_odds(g)), lambda: self._any_piece(g, size))
        self.add_wanted(g)

    def add(self, g: Sketch, way: str, piece: Callable[[], None]) -> None:
        with contextlib.suppress(Misfit):
            self.insist(g, way, piece)

    def insist(self, g: Sketch, way: str, piece: Callable[[], None]) -> None:
        """As `add`, but raises Misfit."""
        if way == "repeated":
            repeat(g)
        elif way == "constant":
            fold(g, piece)
        elif way == "plain" or g.opset < 11:  # earlier Ifs and Loops leave shapes unclear
            piece()
        else:
            nest(g, piece, way)

    def add_wanted(self, g: Sketch) -> None:
        for op in g.rng.sample(g.missing(), len(g.missing())):
            if len(g.missing()) == len(g.wanted) or g.chance(70):
                grow(g, op, insist=len(g.missing()) == len(g.wanted))

    def _any_piece(self, g: Sketch, size: int) -> None:
        g.miss_percent = 0
        if g.made and g.chance(55):
            grow(g, self.operator(g))
            return
        motif = g.pick(self._motifs(g.wanted))
        if g.chance(8) or (g.made and g.size + motif.nodes > min(size + 6, MOST_NODES)):
            g.dtype = self._dtype(g, MOVED, ())
            grow(g, self.operator(g))
        else:
            self.piece(g, motif)

    def piece(self, g: Sketch, part: str | Motif) -> None:
        """A single node, or a motif."""
        g.miss_percent = 0
        if isinstance(part, str):
            g.dtype = self._dtype(g, MOVED, ())
            grow(g, part)
            return
        g.dtype = self._dtype(g, part.dtypes, part.ops)
        g.miss_percent = min(100 * g.pick(_MISSES) / part.nodes, 70)
        g.is_enclosed = g.chance(part.enclosed)
        g.take_up_a_habit()
        with contextlib.suppress(Misfit):  # what there is of it by then stays
            part.draw(g)
        g.miss_percent, g.habit, count = 0, None, len(g.nodes)
        if g.chance(40 if g.is_enclosed else 15):
            grow(g, g.pick(g.missing()) if g.missing() else self.operator(g))
        if g.is_enclosed and len(g.nodes) == count:
            g.close()
        g.is_enclosed = False

    def operator(self, g: Sketch) -> str:
        return g.one_of(sorted(g.wanted)) if g.wanted and g.chance(90) else g.pick(self._pool)

    def _motifs(self, wanted: frozenset[str]) -> dict[Motif, float]:
        if wanted not in self._motif_odds:
            if len(self._motif_odds) > 1000:
                self._motif_odds.clear()
            self._motif_odds[wanted] = {motif: motif.odds(wanted) for motif in MOTIFS}
        return self._motif_odds[wanted]

    def _dtype(self, g: Sketch, odds: dict[str, int], ops: Iterable[str]) -> DType:
        """Often that of the last value, so that the pieces join up."""
        if self.dtypes:
            odds = {name: odds.get(name, 1) for name in sorted(self.dtypes)}
        last = dtype_name(g.made[-1].dtype) if g.made else None
        names = [last] if last and last in odds and g.chance(85) else []
        for name in (*names, *(g.pick(odds) for _ in range(3))):
            dtype = DTYPES[name]
            with contextlib.suppress(Misfit):
                if all(_takes(g, op, dtype) for op in ops):
                    return dtype
        return DTYPES[next(iter(odds))]


def _takes(g: Sketch, op: str, dtype: DType) -> bool:
    """An operator that never takes such numbers as its data must have another role."""
    takes = g.schema(op).data.dtypes
    return DTYPES["float32"] not in takes or (dtype in takes and g.supports(op, g.opset, dtype))
