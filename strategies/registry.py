"""Where generators are registered: the one list of the operators that opdiff tests."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from opdiff.core.dtypes import DType
from opdiff.core.errors import unknown_name
from opdiff.operators.registry import ORACLES
from opdiff.operators.schemas import opsets_by_version, schema_of
from opdiff.strategies.draft import Draft

Generate = Callable[[Draft], None]


@dataclass(frozen=True, eq=False)
class Generator:
    op: str
    domain: str
    generate: Generate
    left_out: Mapping[str, str]  # attributes that are never written, each with the reason
    takes: Callable[[int, DType], bool]  # false where ONNX's checker refuses what its schema lists

    @cached_property
    def versions(self) -> dict[int, tuple[int, ...]]:
        """The versions that have an oracle, each with its opsets. A newer onnx may know more."""
        oracle = ORACLES[self.domain, self.op]
        return {
            version: tuple(opset for opset in opsets if opset >= oracle.first_opset)
            for version, opsets in opsets_by_version(self.op, self.domain).items()
            if oracle.covers(self.op, version, self.domain)
            and not schema_of(self.op, version, self.domain).deprecated  # the checker refuses these
        }

    def dtypes(self, version: int) -> tuple[DType, ...]:
        listed = schema_of(self.op, version, self.domain).data.dtypes
        return tuple(dtype for dtype in listed if self.takes(version, dtype))


GENERATORS: dict[str, Generator] = {}


def generator(
    *ops: str,
    domain: str = "",
    left_out: Mapping[str, str] | None = None,
    takes: Callable[[int, DType], bool] = lambda version, dtype: True,
) -> Callable[[Generate], Generate]:
    def register(generate: Generate) -> Generate:
        for op in ops:
            GENERATORS[op] = Generator(op, domain, generate, left_out or {}, takes)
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
