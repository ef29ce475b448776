"""The wrong result that a finding was accepted with."""

import math
from typing import Self

from pydantic import BaseModel, ConfigDict

from opdiff.core.verdict import Verdict
from opdiff.findings.finding import Evidence

MOST_VALUES = 32
FACTORS = (33, 4097)  # by which the data is magnified; odd, so that a half stays a fraction
_ROUNDING = 2e-3  # of the largest value: two units in the last place of float16


class Got(BaseModel):
    model_config = ConfigDict(extra="forbid")

    type: str
    start: int = 0  # the place of the first of `values`, in row-major order
    values: list[str] = []
    magnified: list[list[str]] = []  # for each factor; empty where the result passes

    @classmethod
    def of(cls, verdict: Verdict, evidence: Evidence) -> Self | None:
        """None where there is no result, or where it differs from run to run or from CPU to CPU."""
        got = next((shown for shown in evidence.results if shown.name.startswith("got")), None)
        if not got or evidence.varies or not verdict.fails(strict=False):
            return None
        if not (cells := evidence.cells):
            return cls(type=got.type)
        first = cells.differs.index(True) if len(cells.got) > MOST_VALUES else 0
        values, start = cells.got[first:][:MOST_VALUES], cells.start + first
        return cls(type=got.type, start=start, values=values, magnified=evidence.magnified)

    def is_like(self, other: "Got | None") -> bool:
        """Whether they are the same but for rounding."""
        if not other or (self.type, self.start) != (other.type, other.start):
            return False
        return self._are_alike(self.values, other.values) and not self.worse_at(other.magnified)

    def worse_at(self, magnified: list[list[str]]) -> list[int]:
        """The places of the factors at which it now goes wrong, and not as it did."""
        pairs = enumerate(zip(self.magnified, magnified, strict=False))
        return [place for place, (was, now) in pairs if now and not self._are_alike(was, now)]

    def _are_alike(self, was: list[str], now: list[str]) -> bool:
        if was == now or not self.type.startswith(("float", "bfloat")):
            return was == now
        try:
            pairs = [(float(a), float(b)) for a, b in zip(was, now, strict=True)]
        except ValueError:
            return False
        slack = _ROUNDING * max((abs(a) for a, _ in pairs if math.isfinite(a)), default=0)
        return all(abs(a - b) <= slack or str(a) == str(b) for a, b in pairs)
