"""Where oracles, and the traits particular to an operator, are registered."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from onnx import GraphProto

from opdiff.core.errors import InvalidCase
from opdiff.core.expectation import Expectation, PrecisionProfile
from opdiff.operators.schemas import FIRST_COMMON_OPSET, opsets_by_version

Function = TypeVar("Function", bound=Callable[..., object])


@dataclass(slots=True)
class Context:
    """What an oracle may need besides the node's inputs and attributes."""

    op: str
    version: int
    wanted: tuple[bool, ...]  # one for each output of the node; False for one named ""
    profile: PrecisionProfile
    run_graph: Callable[[GraphProto, Sequence[Expectation]], list[Expectation]]
    allow_overwrite: Callable[[int], None]  # the specification updates this input in place
    known: Callable[[Expectation], Any]  # the value of a subgraph's result, or else NoOracle


@dataclass(frozen=True)
class Oracle:
    compute: Callable[..., Expectation | tuple[Expectation, ...]]
    newest: int
    first_opset: int
    plumbing: bool

    def covers(self, op: str, version: int, domain: str = "") -> bool:
        last_opset = opsets_by_version(op, domain)[version][-1]
        return version <= self.newest and last_opset >= self.first_opset


@dataclass(frozen=True)
class OwnTraits:
    """An operator's own traits, and what the search should know of them, as patterns."""

    read: Callable[..., Iterable[str]] = lambda *inputs, **attributes: ()
    enabling: str = ""
    replaces: str = ""
    implies: Mapping[str, str] = field(default_factory=dict)
    same: Mapping[str, str] = field(default_factory=dict)


ORACLES: dict[tuple[str, str], Oracle] = {}
TRAITS: dict[str, OwnTraits] = {}
_NO_TRAITS = OwnTraits()


def oracle(
    *ops: str,
    newest: int,
    first_opset: int = FIRST_COMMON_OPSET,
    domain: str = "",
    plumbing: bool = False,
) -> Callable[[Function], Function]:
    """Registers the oracle of all versions from `first_opset` to the `newest` that was read.

    It is called with a Context, the inputs, and the attributes by keyword, and returns an
    expectation or a tuple of them. `plumbing` only hands values on, so they need not be exact.
    """

    def register(compute: Function) -> Function:
        for op in ops:
            ORACLES[domain, op] = Oracle(compute, newest, first_opset, plumbing)  # type: ignore[arg-type]
        return compute

    return register


def traits(
    *ops: str,
    enabling: str = "",
    replaces: str = "",
    implies: Mapping[str, str] | None = None,
    same: Mapping[str, str] | None = None,
) -> Callable[[Function], Function]:
    """Registers operators' own traits. Called like the oracle, with a Step for the Context.

    The rest are regular expressions over whole traits:
    - `enabling` ones are needed by most bugs just so that there is something to get wrong;
    - `replaces` names generic ones that these say better, which are then left out;
    - `implies` maps a trait to those that need no mention beside it;
    - `same` maps a part of a trait to what it is read as when variants are grouped.
    """

    def register(read: Function) -> Function:
        for op in ops:
            TRAITS[op] = OwnTraits(read, enabling, replaces, implies or {}, same or {})  # type: ignore[arg-type]
        return read

    return register


def own_traits(op: str) -> OwnTraits:
    return TRAITS.get(op, _NO_TRAITS)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidCase(problem)
