"""What a user asks of every case, and how far a case is from it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any, TypeVar

import numpy as np
from onnx import TensorProto, numpy_helper

from opdiff.core.dtypes import is_complex, is_float
from opdiff.core.errors import OpdiffError
from opdiff.core.expectation import example_of
from opdiff.core.values import Array, tensors_in, widened
from opdiff.operators import Step
from opdiff.strategies.features import (
    FEATURES,
    node_features,
    parse_features,
    tensor_features,
    with_dependents,
)
from opdiff.strategies.values import MIXED

T = TypeVar("T")
_NOT_FINITE = ("NaN", "infinity", "-infinity", MIXED)


@dataclass(frozen=True)
class Constraints:
    """The ranks and sides are those of a node's data: its first input with a choice of types."""

    without: frozenset[str] = frozenset()
    dims: tuple[int, float] = (0, math.inf)
    sides: tuple[int, float] = (0, math.inf)
    attributes: tuple[tuple[str, tuple[Any, ...]], ...] = ()  # each with the values it may have
    finite: bool = False

    @classmethod
    def of(
        cls,
        without: Iterable[str] = (),
        *,
        min_dims: int = 0,
        max_dims: int | None = None,
        min_side: int = 0,
        max_side: int | None = None,
        attributes: Mapping[str, object] | None = None,
        finite: bool = False,
    ) -> "Constraints":
        allowed = []
        for name, value in sorted((attributes or {}).items()):
            values = set(map(_plain, value if isinstance(value, Set) else [value]))
            allowed.append((name, tuple(sorted(values, key=repr))))
        return cls(
            with_dependents(parse_features([without] if isinstance(without, str) else without)),
            _span("dims", min_dims, max_dims),
            _span("side", min_side, max_side),
            tuple(allowed),
            finite,
        )

    def __str__(self) -> str:
        spans = {"a rank": self.dims, "sides": self.sides}
        parts = [
            f"{name} from {a} to {b}" for name, (a, b) in spans.items() if (a, b) != (0, math.inf)
        ]
        parts += (f"{name} {' or '.join(map(repr, values))}" for name, values in self.attributes)
        parts += ["finite values"] * self.finite + [f"no {name}" for name in sorted(self.without)]
        return "with " + ", ".join(parts)

    @cached_property
    def is_free(self) -> bool:
        return self == Constraints()

    @cached_property
    def limits_nodes(self) -> bool:
        """Whether it asks for more than how a model is written and run."""
        return self != Constraints(self.without - {"empty", "large"})

    @cached_property
    def allowed(self) -> dict[str, tuple[Any, ...]]:
        return dict(self.attributes)

    # These steer a generator's draws, so that most cases need no fitting afterwards.

    def narrowed(self, name: str, weights: Mapping[T, int]) -> Mapping[T, int]:
        """The options of a choice that lead to no forbidden case by themselves."""
        if name in self.allowed:
            kept = {o: w or 1 for o, w in weights.items() if _plain(o) in self.allowed[name]}
        else:
            kept = {o: w for o, w in weights.items() if not self.bars(name, o)}
        return kept or weights

    def bars(self, name: str, option: object) -> bool:
        return any(name.endswith(end) and option in values for end, values in self._barred)

    def length(self, drawn: int) -> int:
        least, most = max(self.sides[0], 1), max(self.sides[1], 1)
        return least + int((drawn - 1) % (most - least + 1))

    @cached_property
    def _barred(self) -> list[tuple[str, tuple[Any, ...]]]:
        names = self.without | ({"empty"} if self.sides[0] else set())
        barred = [(FEATURES[name].choice, FEATURES[name].values) for name in names]
        return barred + [(" special", _NOT_FINITE), (" sweep", (True,))] * self.finite

    def distance(self, step: Step) -> float:
        """0 if the node is as asked, and otherwise less the nearer it is."""
        gaps = [float(len(self.without & (tensor_features(step) | node_features([step.node]))))]
        slot = step.schema.data_slot
        for data in tensors_in(map(example_of, () if slot is None else step.inputs[slot:][:1])):
            gaps += [100 * _gap(data.ndim, self.dims)]
            gaps += (math.log1p(_gap(length, self.sides)) for length in data.shape)
        for name, values in self.attributes:
            if name in step.schema.attributes:
                own = _plain(step.attributes.get(name))
                gaps.append(min((_difference(own, value) for value in values), default=1))
        if self.finite:
            gaps += (not np.isfinite(widened(numbers)).all() for numbers in _floats_in(step))
        return sum(gaps)


UNCONSTRAINED = Constraints()


def _span(name: str, least: int, most: int | None) -> tuple[int, float]:
    if least < 0 or (most is not None and most < least):
        raise OpdiffError(f"min_{name}={least} and max_{name}={most} leave no {name}")
    return least, math.inf if most is None else most


def _gap(number: int, span: tuple[int, float]) -> float:
    return max(span[0] - number, number - span[1], 0)


def _plain(value: Any) -> Any:
    """An attribute's value in the one form that it is compared in."""
    if isinstance(value, list | tuple | np.ndarray):
        return tuple(map(_plain, value))
    return float(np.float32(value)) if isinstance(value, float | np.floating) else value


def _difference(own: Any, wanted: Any) -> float:
    if isinstance(wanted, tuple):
        own = own if isinstance(own, tuple) else ()
        return sum(_difference(*pair) for pair in zip_longest(own, wanted))
    if isinstance(own, int) and isinstance(wanted, int):
        return math.log1p(abs(own - wanted))
    return 0 if own == wanted else 10


def _floats_in(step: Step) -> Iterator[Array]:
    arrays = tensors_in(map(example_of, step.inputs))
    for value in step.attributes.values():
        if isinstance(value, TensorProto):
            arrays.append(numpy_helper.to_array(value))
        elif isinstance(value, float | list | np.ndarray):
            arrays.append(np.asarray(value))
    return (array for array in arrays if is_float(array.dtype) or is_complex(array.dtype))
