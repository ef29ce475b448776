"""The `Operator` record, and how oracles, generators and traits are registered in it."""

import importlib
import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import metadata
from typing import Any, TypeVar

from opdiff.core.dtypes import DType
from opdiff.core.errors import OpdiffError, one_line, unknown_name
from opdiff.operators.op_id import OpId
from opdiff.operators.patterns import Fact, Pairs, Pattern
from opdiff.operators.schemas import FIRST_COMMON_OPSET, NEWEST_OPSET, opsets_by_version, schema_of

Function = TypeVar("Function", bound=Callable[..., object])
_RELATIONS = ("enabling", "replaces", "edge", "implies", "same")
_BUILT_IN = ("opdiff.oracles.domains", "opdiff.strategies.domains")
# A runtime may expand another domain's operator into ONNX's own, which take bfloat16 from here on.
_BESIDE_OTHER_DOMAINS = 13


@dataclass(eq=False)
class Operator:
    """All that opdiff knows of an operator. The decorators below say what each part is."""

    id: OpId
    compute: Callable[..., Any] | None = None
    newest: int = 0
    first_opset: int = FIRST_COMMON_OPSET
    plumbing: bool = False
    generate: Callable[[Any], None] | None = None
    left_out: Mapping[str, str] = field(default_factory=dict)
    takes: Callable[[int, DType], bool] | None = None
    read_traits: Callable[..., Iterable[Fact]] | None = None
    enabling: Pattern = field(default_factory=list)
    replaces: Pattern = field(default_factory=list)
    edge: Pattern = field(default_factory=list)
    implies: Pairs = ()
    same: Sequence[tuple[Pattern, Fact]] = ()

    @cached_property
    def plugin(self) -> str:
        """The module that it comes from, unless it is opdiff's own."""
        modules = (part.__module__ for part in (self.compute, self.generate) if part)
        return next((module for module in modules if not module.startswith("opdiff.")), "")

    def covers(self, version: int) -> bool:
        """Whether its oracle knows this version."""
        is_old = not self.id.domain and opsets_by_version(self.id)[version][-1] < self.first_opset
        return version <= self.newest and not is_old

    @cached_property
    def versions(self) -> dict[int, tuple[int, ...]]:
        """The versions to generate, each with the default domain's opsets that it goes with."""
        beside = range(_BESIDE_OTHER_DOMAINS, NEWEST_OPSET + 1) if self.id.domain else None
        return {
            version: tuple(opset for opset in beside or opsets if opset >= self.first_opset)
            for version, opsets in opsets_by_version(self.id).items()
            # ONNX's checker refuses a deprecated one.
            if self.covers(version) and not schema_of(self.id, version).deprecated
        }

    def version_at(self, opset: int) -> int:
        """The newest version generated beside this opset of the default domain; 0 if none is."""
        return max((v for v, opsets in self.versions.items() if opset in opsets), default=0)

    def dtypes(self, version: int) -> tuple[DType, ...]:
        listed = schema_of(self.id, version).data.dtypes
        return tuple(dtype for dtype in listed if not self.takes or self.takes(version, dtype))


_OPERATORS: dict[str, Operator] = {}


def _registering(ops: Iterable[str], part: str, **more: object) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for op in map(OpId.parse, ops):
            operator = _OPERATORS.setdefault(op, Operator(op))
            if getattr(operator, part):
                raise OpdiffError(f"{op} is registered twice; is its domain missing?")
            vars(operator).update({part: function}, **more)
        return function

    return register


def oracle(
    *ops: str, newest: int, first_opset: int = FIRST_COMMON_OPSET, plumbing: bool = False
) -> Callable[[Function], Function]:
    """Registers the oracle of all versions from `first_opset` to the `newest` that was read.

    It is called with a Context, the inputs, and the attributes by keyword, and returns an
    expectation or a tuple of them. `plumbing` only hands values on, so they need not be exact.
    """
    return _registering(ops, "compute", newest=newest, first_opset=first_opset, plumbing=plumbing)


def generator(
    *ops: str,
    left_out: Mapping[str, str] | None = None,
    takes: Callable[[int, DType], bool] | None = None,
) -> Callable[[Function], Function]:
    """Registers a function that fills in a Draft.

    `left_out` has the attributes, inputs and outputs that are never written, each with the reason.
    `takes` is false for a version and type that the schema lists but ONNX's checker refuses.
    """
    return _registering(ops, "generate", left_out=left_out or {}, takes=takes)


def traits(*ops: str, like: str = "", **relations: Any) -> Callable[[Function], Function]:
    """Registers operators' own traits. Called like the oracle, with a Step for the Context.

    - `enabling` ones are needed by most bugs just so that there is something to get wrong;
    - `replaces` selects generic ones that these say better, which are then left out;
    - `edge` ones are met by no deployed model, so a bug that needs one ranks lower;
    - `implies` pairs traits with those that need no mention beside them;
    - `same` pairs traits with what they are read as when variants are grouped;
    - `like` names an operator to take all of these from.
    """
    if like:
        relations = {name: getattr(_OPERATORS[like], name) for name in _RELATIONS} | relations
    return _registering(ops, "read_traits", **relations)


@cache
def operators() -> dict[str, Operator]:
    """The built-in ones, those of installed plug-ins, and any that are registered later."""
    for module in _BUILT_IN:
        importlib.import_module(module)
    load_plugins(entry.module for entry in metadata.entry_points(group="opdiff.operators"))
    return _OPERATORS


def load_plugins(modules: Iterable[str]) -> None:
    for module in modules:
        sys.path += {os.getcwd()} - set(sys.path)  # as a user who has just written it expects
        try:
            importlib.import_module(module.removesuffix(".py"))
        except Exception as error:
            cause = one_line(f"{type(error).__name__}: {error}")
            raise OpdiffError(f"cannot load the plug-in {module!r}: {cause}") from None


def operator_of(op: str) -> Operator:
    """An empty record for one that opdiff does not know."""
    return operators().get(op) or Operator(OpId.parse(op))


def operator_names(domains: Collection[str] = ()) -> list[OpId]:
    """The operators that have a generator, of these domains or of all."""
    return sorted(op for op in _of_domains(domains) if operators()[op].generate)


def _of_domains(domains: Collection[str]) -> list[OpId]:
    return [o.id for o in operators().values() if not domains or o.id.domain_name in domains]


def parse_domain(name: str) -> str:
    known = {op.domain_name.lower(): op.domain_name for op in _of_domains(())}
    if (wanted := name.strip().lower()) not in known:
        raise unknown_name("domain", name, sorted(known.values()))
    return known[wanted]


def parse_operator(name: str, domains: Collection[str] = ()) -> OpId:
    """What a user means, in any case. A bare name is the default domain's, or the only one."""
    wanted, known = OpId.parse(name.strip().lower()), _of_domains(domains)
    found = [op for op in known if op.lower() == wanted]
    found = found or [op for op in known if op.name.lower() == wanted]
    if len(found) > 1:
        raise OpdiffError(f"{name!r} may be {' or '.join(found)}; give the domain too")
    if not found:
        raise unknown_name(f"{' or '.join(domains)} operator".lstrip(), name, sorted(known))
    return found[0]
