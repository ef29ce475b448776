"""What the specification allows an output to be."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from opdiff.core.values import Array, Value


@dataclass(eq=False, slots=True)
class Within:
    """Each element lies within its bound of `value`.

    A bound of 0 asks for that very element, sign of zero included, and an infinite bound leaves
    the element unspecified. `loose` is the error that rounding, overflow or cancellation in an
    algebraically right formula could cause: past the bound but within that, a result is imprecise.
    `also` holds other right values, for elements that sit on a step or have several readings:
    each element may be near any of them, by the same bound.
    """

    value: Array
    bound: Array
    loose: Array | None = None
    also: Sequence[Array] = ()
    in_range: bool = False  # no intermediate overflows, so an infinite `loose` is cancellation

    def __post_init__(self) -> None:
        # NumPy gives a scalar where rank 0 is meant.
        self.value, bound = np.asarray(self.value), np.asarray(self.bound)
        self.bound = bound
        if bound.shape != self.value.shape:
            self.bound = np.empty(self.value.shape, bound.dtype)
            self.bound[...] = bound


@dataclass(frozen=True, eq=False)
class OneOf:
    """Any of several readings of the specification; the first is the one shown.

    `disputed` readings go against its text but agree with ONNX's own shape inference or tests.
    `may_refuse` is for a model that one reading makes invalid.
    """

    accepted: Sequence[Within]
    disputed: Sequence[Within] = ()
    may_refuse: bool = False


@dataclass(frozen=True, eq=False)
class Satisfies:
    """Has the type and shape of `example`, and `holds(got, **facts)` is true.

    `got` has the node's outputs by slot, less those that the model does not return. repro.py gets
    a copy of the source of `holds` and of the functions that it calls. They may use `np` and
    `math`, but no other global.
    """

    description: str
    holds: Callable[..., bool]
    example: Array
    facts: Mapping[str, Array | float | str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Unspecified:
    """Nothing can be said of the output, not even its shape."""

    reason: str


Inexact: TypeAlias = Within | OneOf | Satisfies | Unspecified
# A plain value is exact.
Expectation: TypeAlias = Value | Inexact


def example_of(expectation: Expectation) -> Value:
    """One right value, or None where there is none."""
    match expectation:
        case Within():
            return expectation.value
        case OneOf():
            return expectation.accepted[0].value
        case Satisfies():
            return expectation.example
        case Unspecified():
            return None
        case _:
            return expectation


def settled(expectation: Expectation) -> Expectation:
    """The plain value, if no other is right."""
    if isinstance(expectation, OneOf) and len(expectation.accepted) == 1:
        only = expectation.accepted[0]
        return expectation if expectation.disputed or expectation.may_refuse else settled(only)
    if isinstance(expectation, Within) and not expectation.also and not expectation.bound.any():
        return expectation.value
    return expectation


def unspecified_elements(expectation: Expectation) -> Array | None:
    """Which elements of `example_of` are only placeholders; None if none is."""
    first = expectation.accepted[0] if isinstance(expectation, OneOf) else expectation
    if isinstance(first, Within) and (free := np.isinf(first.bound)).any():
        return np.asarray(free)
    return None


def allows_refusal(expectation: Expectation) -> bool:
    if isinstance(expectation, OneOf):
        return expectation.may_refuse
    return isinstance(expectation, Unspecified)


def may_overflow(result: Expectation) -> bool:
    """Whether a right formula could overflow on the way to some element."""
    first = result.accepted[0] if isinstance(result, OneOf) else result
    if not isinstance(first, Within) or first.loose is None or first.in_range:
        return False
    return bool((np.isinf(first.loose) & np.isfinite(first.bound)).any())


def is_all_open(result: Expectation) -> bool:
    """Whether no element is specified, as after quantizing with a scale of 0."""
    free = unspecified_elements(result)
    return free is not None and bool(free.all())
