"""Where generators are registered: the one list of the operators that opdiff tests."""

from collections.abc import Callable
from dataclasses import dataclass

from opdiff.core._dtypes import DType
from opdiff.core._errors import unknown_name
from opdiff.core._schemas import opsets_by_version, schema_of
from opdiff.oracles._registry import ORACLES
from opdiff.strategies._draft import Draft

Generate = Callable[[Draft], None]


@dataclass(frozen=True)
class Generator:
    op: str
    domain: str
    generate: Generate

    @property
    def versions(self) -> dict[int, tuple[int, ...]]:
        """The versions that have an oracle, each with its opsets. A newer onnx may know more."""
        newest = ORACLES[self.domain, self.op].newest
        known = opsets_by_version(self.op, self.domain)
        return {version: opsets for version, opsets in known.items() if version <= newest}

    def dtypes(self, version: int) -> tuple[DType, ...]:
        """The types of the first input."""
        return schema_of(self.op, version, self.domain).inputs[0].dtypes


GENERATORS: dict[str, Generator] = {}


def generator(op: str, *, domain: str = "") -> Callable[[Generate], Generate]:
    def register(generate: Generate) -> Generate:
        GENERATORS[op] = Generator(op, domain, generate)
        return generate

    return register


def operator_names() -> list[str]:
    return sorted(GENERATORS)


def parse_operator(name: str) -> str:
    """The operator that a user means, in any case."""
    for op in GENERATORS:
        if op.lower() == name.strip().lower():
            return op
    raise unknown_name("operator", name, operator_names())
