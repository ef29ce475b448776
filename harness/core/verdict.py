"""Verdicts, and the symptom that tells one kind of failure from another."""

import re
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, cached_property


class Verdict(StrEnum):
    """Listed worst first."""

    CRASH = "crash"
    HANG = "hang"
    WRONG_VALUE = "wrong-value"
    WRONG_SHAPE = "wrong-shape"
    WRONG_TYPE = "wrong-type"
    REJECTED = "rejected"
    IMPRECISE = "imprecise"
    DISPUTED = "disputed"
    AGREE = "agree"
    UNSPECIFIED = "unspecified"
    UNSUPPORTED = "unsupported"

    @cached_property
    def rank(self) -> int:
        return _RANKS[self]

    @cached_property
    def is_finding(self) -> bool:
        return self.rank < Verdict.AGREE.rank

    @cached_property
    def is_judged(self) -> bool:
        return self.rank <= Verdict.AGREE.rank

    def fails(self, strict: bool) -> bool:
        return self.is_finding if strict else self.rank < Verdict.IMPRECISE.rank


_RANKS = {verdict: rank for rank, verdict in enumerate(Verdict)}


@dataclass(frozen=True)
class Symptom:
    """How a case fails, with nothing in it that changes as the case shrinks."""

    verdict: Verdict
    where: str = ""  # which of the node's outputs is wrong, or what was overwritten
    error: str = ""
    optimized: bool = False  # only with the optimizer on
    optimizer: str = ""  # of a graph: those whose turning off cures it, with "+" between them

    def covers(self, other: "Symptom") -> bool:
        """Whether a bug with this symptom could show as the other one."""
        milder = (self.verdict, other.verdict) == (Verdict.WRONG_VALUE, Verdict.IMPRECISE)
        return (milder or self.verdict == other.verdict) and self._place == other._place

    @property
    def _place(self) -> tuple[object, ...]:
        return self.where, self.error, self.optimized, self.optimizer


@cache
def family_of(optimizer: str) -> str:
    """That of the first one named. onnxruntime runs some a second time, under a longer name."""
    return re.sub(r"(L[12]|_\w+ExecutionProvider)?(\+.*)?$", "", optimizer)
