"""The wrong result that a finding was accepted with."""

import math
from typing import Self

from pydantic import BaseModel, ConfigDict

from opdiff.core.verdict import Verdict
from opdiff.findings.finding import Evidence

_MOST_VALUES = 32
_ROUNDING = 2e-3  # of the largest value: two units in the last place of float16


class Got(BaseModel):
    model_config = ConfigDict(extra="forbid")

    type: str
    start: int = 0  # the place of the first of `values`, in row-major order
    values: list[str] = []

    @classmethod
    def of(cls, verdict: Verdict, evidence: Evidence) -> Self | None:
        """None where there is no result, or where it differs from run to run or from CPU to CPU."""
        got = next((shown for shown in evidence.results if shown.name.startswith("got")), None)
        if not got or evidence.varies or not verdict.fails(strict=False):
            return None
        if not (cells := evidence.cells):
            return cls(type=got.type)
        first = cells.differs.index(True) if len(cells.got) > _MOST_VALUES else 0
        return cls(
            type=got.type, start=cells.start + first, values=cells.got[first:][:_MOST_VALUES]
        )

    def is_like(self, other: "Got | None") -> bool:
        """Whether they are the same but for rounding."""
        if not other or (self.type, self.start) != (other.type, other.start):
            return False
        if self.values == other.values or not self.type.startswith(("float", "bfloat")):
            return self.values == other.values
        try:
            pairs = [(float(a), float(b)) for a, b in zip(self.values, other.values, strict=True)]
        except ValueError:
            return False
        slack = _ROUNDING * max((abs(a) for a, _ in pairs if math.isfinite(a)), default=0)
        return all(abs(a - b) <= slack or str(a) == str(b) for a, b in pairs)
