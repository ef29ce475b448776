"""Where oracles, and the traits particular to an operator, are registered."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from onnx import GraphProto

from opdiff.core._errors import InvalidCase
from opdiff.core._expectation import Expectation, PrecisionProfile

Function = TypeVar("Function", bound=Callable[..., object])


@dataclass(frozen=True)
class Context:
    """What an oracle may need besides the node's inputs and attributes."""

    version: int
    wanted: tuple[bool, ...]  # one for each output of the node; False for one named ""
    profile: PrecisionProfile
    run_graph: Callable[[GraphProto, Sequence[Expectation]], list[Expectation]]
    allow_overwrite: Callable[[int], None]  # the specification updates this input in place


@dataclass(frozen=True)
class Oracle:
    compute: Callable[..., Expectation | tuple[Expectation, ...]]
    newest: int
    plumbing: bool


ORACLES: dict[tuple[str, str], Oracle] = {}
TRAITS: dict[tuple[str, str], Callable[..., Iterable[str]]] = {}


def oracle(
    op: str, *, newest: int, domain: str = "", plumbing: bool = False
) -> Callable[[Function], Function]:
    """Registers the oracle of all versions of an operator up to the `newest` it was written from.

    It is called with a Context, the inputs, and the attributes by keyword, and returns an
    expectation or a tuple of them. `plumbing` only hands values on, so they need not be exact.
    """

    def register(compute: Function) -> Function:
        ORACLES[domain, op] = Oracle(compute, newest, plumbing)  # type: ignore[arg-type]
        return compute

    return register


def traits(op: str, *, domain: str = "") -> Callable[[Function], Function]:
    """Registers an operator's own traits. Called like its oracle, with a Step for the Context."""

    def register(read: Function) -> Function:
        TRAITS[domain, op] = read  # type: ignore[assignment]
        return read

    return register


def require(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidCase(problem)
