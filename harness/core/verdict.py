"""Verdicts, and the symptom that tells one kind of failure from another."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Literal

from pydantic import BaseModel

# An error up to this many times its bound is imprecise, not wrong. A long sum gets fewer.
IMPRECISE_MULTIPLE = 16


class Verdict(StrEnum):
    """Listed worst first."""

    CRASH = "crash"
    HANG = "hang"
    WRONG_VALUE = "wrong-value"
    WRONG_SHAPE = "wrong-shape"
    WRONG_TYPE = "wrong-type"
    NOT_REFUSED = "not-refused"
    REJECTED = "rejected"
    IMPRECISE = "imprecise"
    DISPUTED = "disputed"
    AGREE = "agree"
    UNSPECIFIED = "unspecified"
    UNSUPPORTED = "unsupported"

    @cached_property
    def rank(self) -> int:
        return list(Verdict).index(self)

    @cached_property
    def is_finding(self) -> bool:
        return self.rank < Verdict.AGREE.rank

    @cached_property
    def is_judged(self) -> bool:
        return self.rank <= Verdict.AGREE.rank

    def fails(self, strict: bool) -> bool:
        return self.is_finding if strict else self.rank < Verdict.IMPRECISE.rank


@dataclass(frozen=True)
class Symptom:
    """How a case fails, with nothing in it that changes as the case shrinks."""

    verdict: Verdict
    where: str = ""  # which of the node's outputs is wrong, or what was overwritten
    error: str = ""
    optimized: bool = False  # only with the optimizer on
    optimizer: str = ""  # of a graph: the families whose turning off cures it, joined by "+"
    # Whether a node's wrong value is NaN or infinite, from moderate inputs. None if not recorded.
    makes_nan: bool | None = None

    @property
    def is_of_an_output(self) -> bool:
        return self.where.removeprefix("output ").isdigit()


class Blame(BaseModel):
    """What is at fault: one kernel, the optimizer, or else the graph as a whole."""

    on: Literal["kernel", "optimizer", "graph", "transform"]
    level: str = ""  # the lowest level of optimization that shows it
    optimizers: list[str] = []  # turning these off cures it
    workaround: str = ""


# What an unchecked mistake comes to. Which of them it is depends on what lies beside the memory.
UNCHECKED = (Verdict.CRASH, Verdict.HANG, Verdict.NOT_REFUSED)
