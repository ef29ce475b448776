"""What a motif is written on. Any node that it asks for may come out as a near miss."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from opdiff.core.dtypes import DTYPES, DType, PrecisionProfile
from opdiff.core.net import INITIALIZER, INPUT
from opdiff.strategies.constraints import Constraints
from opdiff.strategies.graph.builder import Builder, Call, Misfit, Supports, Tensor
from opdiff.strategies.graph.misses import HABITS, Miss, misses_of, numbers_as_vectors
from opdiff.strategies.graph.rng import Rng
from opdiff.strategies.graph.single_nodes import drawn_call, has_lawful_ranks
from opdiff.strategies.shapes import Shape

ANY_RANK = {0: 4, 1: 16, 2: 34, 3: 27, 4: 16, 5: 3}
# Nodes that can stand before a pattern without spoiling its values.
_LEAD_INS = ("Neg", "Neg", "Abs", "Relu", "Floor")
_TRIES = 4


class Sketch(Builder):
    def __init__(
        self,
        rng: Rng,
        opset: int,
        profile: PrecisionProfile,
        supports: Supports,
        wanted: frozenset[str],
        constraints: Constraints,
    ) -> None:
        super().__init__(opset, profile, supports, wanted, constraints)
        self.rng = rng
        self.chance, self.pick = rng.chance, rng.pick
        self.dtype: DType = DTYPES["float32"]  # of the motif in hand
        self.miss_percent = 0.0  # for each node; 200 is two of them
        self.habit: Miss | None = None  # for most nodes of the motif in hand
        self.is_enclosed = False  # whether the motif in hand must keep off the graph's inputs
        self.symbolic_percent = 20  # the odds that it is written with symbolic dimensions
        self.tapped: list[str] = []  # values that are outputs although a node reads them
        self._planned: Call | None = None  # a node whose data is yet to be made

    def add(self, call: Call) -> list[Tensor]:
        if not has_lawful_ranks(self, call):  # after a near miss further up
            raise Misfit
        count, usual = len(self.nodes), self._by_habit(call)
        whole, rest = divmod(int(self.miss_percent), 100)
        misses = whole + self.chance(rest)
        for _ in range(_TRIES if misses else 0):
            with contextlib.suppress(Misfit):
                return self.place(reduce(lambda last, _: self._missed(last), range(misses), usual))
            if len(self.nodes) > count:
                self.take_back(count)
            misses = max(misses - self.chance(50), 1)
        with contextlib.suppress(Misfit):
            return self.place(usual)
        if usual is call:
            raise Misfit
        return self.place(call)

    def _missed(self, call: Call) -> Call:
        """With one near miss more, if any of a few applies."""
        if self.chance(10) and self._tap(call):
            return call
        count, odds = len(self.nodes), misses_of(self.schema(call.op))
        for _ in range(3 * _TRIES):
            with contextlib.suppress(Misfit):
                missed = self.pick(odds)(self, self.rng, call)
                if missed and has_lawful_ranks(self, missed):
                    return missed
            if len(self.nodes) > count:
                self.take_back(count)
        return call

    def take_up_a_habit(self) -> None:
        self.habit = self.pick(HABITS)

    def _by_habit(self, call: Call) -> Call:
        with contextlib.suppress(Misfit):
            if self.habit and self.chance(65):
                changed = self.habit(self, self.rng, call)
                return changed if changed and has_lawful_ranks(self, changed) else call
        return call

    def _tap(self, call: Call) -> bool:
        """The near miss that changes no node: something else needs a value inside the pattern."""
        inner = [x for x in call.operands if x and x.maker and isinstance(x.value, np.ndarray)]
        if not inner:
            return False
        x = self.pick(inner)
        if self.chance(50):
            self.tapped.append(x.name)
            return True
        with contextlib.suppress(Misfit):
            self.place(self.call(self.pick(("Neg", "Identity", "Abs", "Shape")), x))
        return True

    def missing(self) -> list[str]:
        return sorted(self.wanted - {step.op for step in self.trace.steps})

    def one_of(self, ops: str | Sequence[str]) -> str:
        """An operator, by far most likely one that the user asked for."""
        names = ops.split() if isinstance(ops, str) else ops
        if not self.wanted:
            return self.pick(names)
        missing = self.missing()
        return self.pick(
            {op: 60 if op in missing else 20 if op in self.wanted else 1 for op in names}
        )

    def wants(self, op: str, percent: float) -> bool:
        """Whether to add an operator that a motif can do without."""
        return self.chance(
            max(percent, 75) if op in self.wanted else percent / (1 + 2 * bool(self.wanted))
        )

    def data(self, ranks: dict[int, int] = ANY_RANK, empty_percent: float = 4) -> Tensor:
        """What a pattern starts from: a recent value if one fits, or else a new input."""
        ranks = ANY_RANK if self.chance(6) else ranks
        if self.habit is numbers_as_vectors and 0 in ranks and self.chance(25):
            ranks = {0: 1}  # the only data beside which a vector of one is not as good as a number
        recent = [x for x in self.made[-4:] if x.dtype == self.dtype and 0 < x.value.size <= 512]
        if recent and self.chance(80):
            x = recent[-1] if self.chance(70) else self.pick(recent)
            if x.rank in ranks:
                return x
            if (rank := self.pick(ranks)) and self.chance(60):
                return self.place(self.call("Reshape", x, self.factors(x.value.size, rank)))[0]
        return self.input(self.shape(self.pick(ranks), empty_percent))

    def shape(self, rank: int, empty_percent: float = 0) -> Shape:
        """Of about this rank, within the constraints."""
        least, most = self.constraints.dims
        drawn = self.rng.shape(int(min(max(rank, least), most)), empty_percent)
        return tuple(length and self.constraints.length(length) for length in drawn)

    def factors(self, size: int, rank: int) -> list[int]:
        """Lengths that multiply to `size`."""
        lengths = []
        for _ in range(rank - 1):
            lengths.append(self.pick([n for n in range(1, 9) if size % n == 0]))
            size //= lengths[-1]
        return self.rng.sample([*lengths, size], rank) if rank else []

    def input(self, shape: Shape, dtype: DType | None = None, *, positive: bool = False) -> Tensor:
        """At times behind another node."""
        values = self.rng.values(shape, dtype or self.dtype, positive=positive)
        x = self.leaf(values, INPUT, is_free=not positive)
        op = self.one_of(_LEAD_INS)
        if not positive and (self.is_enclosed or self.wants(op, 12)):
            with contextlib.suppress(Misfit):
                return self.place(self.call(op, x))[0]
        return x

    def close(self, x: Tensor | None = None) -> None:
        """Keeps a value from being an output: by default, the last."""
        for op in (self.one_of(_LEAD_INS[:3]), "Identity") if self.made else ():
            with contextlib.suppress(Misfit):
                self.place(self.call(op, x or self.made[-1]))
                return

    def weight(self, *shape: int, dtype: DType | None = None, positive: bool = False) -> Tensor:
        values = self.rng.values(shape, dtype or self.dtype, positive=positive)
        return self.leaf(values, INITIALIZER, is_free=not positive)

    def either(self, shape: Shape, constant_percent: float = 50) -> Tensor:
        """A weight or an input."""
        return self.weight(*shape) if self.chance(constant_percent) else self.input(shape)

    def shape_for(self, op: str, ranks: dict[int, int]) -> Shape:
        """Of data for this operator. Some take few shapes, so often its node is drawn first."""
        with contextlib.suppress(Misfit):
            if self.chance(40) and self.dtype in self.schema(op).data.dtypes:
                self._planned = drawn_call(self, self.rng, op, self.dtype, {})
                data = self.data_of(self._planned)
                if data and data.name not in self.types:
                    return data.shape
                self._planned = None
        return self.shape(self.pick(ranks), 1)

    def _as_planned(self, op: str, x: Tensor) -> Call | None:
        call, self._planned = self._planned, None
        data = call and call.op == op and self.data_of(call)
        if not (call and data and (np.shape(data.value), data.dtype) == (x.shape, x.dtype)):
            return None
        return replace(call, operands=tuple(x if y is data else y for y in call.operands))

    def drawn(
        self,
        op: str,
        x: Tensor,
        dress: Callable[[Call], Call] | None = None,
        **choices: Any,
    ) -> Tensor:
        """A node from the operator's own generator, with `x` as its data."""
        count = len(self.nodes)
        for _ in range(_TRIES):
            try:
                call = self._as_planned(op, x) or drawn_call(self, self.rng, op, x, choices)
                result = self.add(dress(call) if dress else call)[0]
                if isinstance(result.value, np.ndarray):
                    return result
            except Misfit:
                pass
            self.take_back(count)
        raise Misfit
