"""What the specification allows an output to be."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from opdiff.core.dtypes import DType
from opdiff.core.values import Array, Value
from opdiff.core.verdict import IMPRECISE_MULTIPLE


class Overflow(NamedTuple):
    """Where an intermediate may overflow, so that NaN, infinity, 0 or `value` is imprecise.

    It is no excuse if ordinary inputs bring it about, and a sound formula avoids it.
    """

    where: Array
    value: Array
    is_excuse: bool = True


@dataclass(eq=False, slots=True)
class Within:
    """Each element lies within its bound of `value`.

    A bound of 0 asks for that very element, sign of zero included, and an infinite bound leaves
    the element unspecified. Past the bound a result is imprecise, and not yet wrong, within
    `multiple` times it or within `loose`: the error that an algebraically right formula could have.
    `also` holds other right values, for elements that sit on a step or have several readings:
    each element may be near any of them, by the same bound.
    """

    value: Array
    bound: Array
    loose: Array | None = None
    also: Sequence[Array] = ()
    _: KW_ONLY
    multiple: float = IMPRECISE_MULTIPLE
    overflow: Overflow | None = None
    # Where `value` follows from a NaN that a runtime may pass over, so long as it always does.
    by_nan: Array | None = None

    def __post_init__(self) -> None:
        # NumPy gives a scalar where rank 0 is meant.
        self.value, bound = np.asarray(self.value), np.asarray(self.bound)
        self.bound = bound
        if bound.shape != self.value.shape:
            self.bound = np.empty(self.value.shape, bound.dtype)
            self.bound[...] = bound

    @staticmethod
    def joined(join: Callable[..., Array], *parts: "Within") -> "Within":
        """Results of `Approx.stored`, reshaped or concatenated."""
        value, bound, loose = (
            join(*(getattr(part, name) for part in parts)) for name in ("value", "bound", "loose")
        )
        whole = Within(value, bound, loose, multiple=min(part.multiple for part in parts))
        if any(part.overflow for part in parts):
            own = [(p.overflow or (np.zeros(p.value.shape, bool), p.value))[:2] for p in parts]
            whole.overflow = Overflow(
                join(*(each[0] for each in own)), join(*(each[1] for each in own))
            )
        return whole

    @staticmethod
    def complex(real: "Within", imaginary: "Within", dtype: DType) -> "Within":
        """Of two results of `Approx.stored`."""
        whole = Within.joined(np.maximum, real, imaginary)
        whole.value = np.stack([real.value, imaginary.value], -1).view(dtype)[..., 0]
        whole.overflow = whole.overflow and Overflow(whole.overflow.where, 0 * whole.value)
        return whole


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


def unexcused_overflow(where: Array) -> Overflow:
    return Overflow(np.asarray(where), np.zeros(np.shape(where)), is_excuse=False)


def may_overflow(result: Expectation) -> bool:
    """Whether a right formula could overflow on the way to some element."""
    if isinstance(result, OneOf):
        return any(map(may_overflow, result.accepted))
    if not isinstance(result, Within) or result.overflow is None:
        return False
    return bool((result.overflow.where & np.isfinite(result.bound)).any())


def is_all_open(result: Expectation) -> bool:
    """Whether no element is specified, as after quantizing with a scale of 0."""
    free = unspecified_elements(result)
    return free is not None and bool(free.all())


class UpToZeros(list[Value]):
    """An exact sequence, but for the signs of its zeros."""
