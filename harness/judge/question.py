"""A case with what the specification says of it, before any runtime is asked."""

import contextlib
import re
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import cache, cached_property
from typing import Self

from opdiff.backends.error_text import error_gist
from opdiff.backends.worker.onnxruntime.errors import unnamed
from opdiff.core.case import Case
from opdiff.core.errors import NoOracle
from opdiff.core.expectation import (
    Expectation,
    PrecisionProfile,
    allows_refusal,
    unspecified_elements,
)
from opdiff.core.nodes import nested, working_nodes
from opdiff.oracles.evaluate import Evaluation, evaluate, subject_of, traits_of
from opdiff.oracles.spread import Spread, framed
from opdiff.oracles.trace import Trace, TracedCase, traces_of
from opdiff.traits.graph import graph_traits

# Samples of a graph's spread: enough to suspect a result, to count it, to spend time on it, and
# to report it. One passes most.
GLANCE, USUAL, CAREFUL, THOROUGH = 2, 8, 24, 96
_EFFORTS = (1, GLANCE, USUAL, CAREFUL, THOROUGH)


class Question:
    """Of one operator."""

    no_oracle = ""  # why some node has none, if the runtime itself stands in for it

    def __init__(self, case: Case, profile: PrecisionProfile) -> None:
        self.case, self.profile = case, profile
        filed = case.traces[0].values if isinstance(case, TracedCase) and case.folder else {}
        self.evaluations = [evaluate(case.model, run, profile, filed=filed) for run in case.inputs]

    @cached_property
    def traits(self) -> frozenset[str]:
        return traits_of(self.case, self.evaluations)

    @property
    def may_be_refused(self) -> bool:
        return any(allows_refusal(output) for e in self.evaluations for output in e.outputs)

    def place_of(self, output: int) -> str:
        return f"output {self.evaluations[0].slots[output]}"

    def wider(self) -> Iterator[Self]:
        """The same question with ever wider bounds, if its own are too narrow to fail a result."""
        return iter(())

    def with_effort(self, samples: int) -> Self:
        """The same question, widened so far before a result fails."""
        return self

    def gist(self, error: str) -> str:
        return error_gist(error)

    def in_full(self) -> "Question":
        """The question that a failure is to be held against, and reported with."""
        return self


class FirstLook(Question):
    """Its bounds may be too narrow. They pass most results, for a part of the cost."""

    def __init__(self, case: Case, profile: PrecisionProfile) -> None:
        super().__init__(case, _for_first_look(profile))
        self.profile = profile

    @cached_property
    def _full(self) -> Question:
        return Question(self.case, self.profile)

    def in_full(self) -> Question:
        return self._full


@cache
def _for_first_look(profile: PrecisionProfile) -> PrecisionProfile:
    return replace(profile, first_look=True)


class GraphQuestion(Question):
    """Of several nodes. Its first bounds are those of each output's last node alone."""

    def __init__(self, case: Case, profile: PrecisionProfile) -> None:
        self.case, self.traces = case, traces_of(case, profile)
        self.no_oracle = next(filter(None, (trace.no_oracle for trace in self.traces)), "")
        if self.no_oracle and isinstance(case, TracedCase):
            profile = case.profile
        # A graph that needs no stand-in must not be reduced to one that does.
        self.profile = profile if self.no_oracle else replace(profile, stand_in=None)
        self._spreads = [Spread(case.model, trace, self.profile) for trace in self.traces]
        self._effort = USUAL
        names = [info.name for info in case.model.graph.output]
        self.evaluations = [
            _evaluation(trace, [framed(trace.values[name]) for name in names])
            for trace in self.traces
        ]

    @cached_property
    def traits(self) -> frozenset[str]:
        return graph_traits(self.case, [step for trace in self.traces for step in trace.steps])

    @property
    def may_be_refused(self) -> bool:
        steps = (step for trace in self.traces for step in trace.steps)
        results = [output for step in steps for output in step.outputs]
        return any(map(allows_refusal, results)) or any(map(_is_all_open, results))

    def place_of(self, output: int) -> str:
        return ""

    def wider(self) -> Iterator[Self]:
        for samples in _EFFORTS[: _EFFORTS.index(self._effort) + 1]:
            widened, runs = copy(self), zip(self.traces, self._spreads, strict=True)
            widened.evaluations = [_evaluation(t, spread.outputs(samples)) for t, spread in runs]
            yield widened

    def with_effort(self, samples: int) -> Self:
        question = copy(self)
        question._effort = samples
        return question

    def gist(self, error: str) -> str:
        """Without the names of values, or those that the runtime has made from them."""
        nodes = nested(self.case.model.graph.node)
        # A single letter would be met all over the message.
        names = {n for node in nodes for n in (*node.input, *node.output) if len(n) > 1}
        pattern = rf"(?<![^\W_])({'|'.join(map(re.escape, names))})(?![^\W_])\w*"
        return unnamed(error_gist(re.sub(pattern, "#", error[:4000]) if names else error))


def _is_all_open(result: Expectation) -> bool:
    """As after quantizing with a scale of 0, which a fused kernel may well refuse."""
    free = unspecified_elements(result)
    return free is not None and bool(free.all())


def _evaluation(trace: Trace, outputs: list[Expectation]) -> Evaluation:
    return Evaluation(outputs, [0] * len(outputs), trace.steps, trace.updated_in_place)


def ask(case: Case, profile: PrecisionProfile, *, first_look: bool = False) -> Question:
    if subject_of(case.model) or len(working_nodes(case.model)) < 2:
        with contextlib.suppress(NoOracle):  # its scaffolding may round, or its name be chance
            return (FirstLook if first_look else Question)(case, profile)
    return GraphQuestion(case, profile)
