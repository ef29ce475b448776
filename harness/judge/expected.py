"""A case with what the specification says of it, before any runtime is asked."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cache, cached_property

from opdiff.backends.error_text import error_gist
from opdiff.core.case import GRAPH, Case
from opdiff.core.dtypes import PrecisionProfile
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.expectation import (
    Satisfies,
    Unspecified,
    allows_refusal,
    example_of,
    is_all_open,
    may_overflow,
)
from opdiff.core.nodes import nested, working_nodes
from opdiff.core.trait import BEYOND_32_BITS, OVERFLOW_ON_THE_WAY, Trait, Traits
from opdiff.core.values import tensors_in
from opdiff.operators import OpId, Step
from opdiff.oracles.evaluate import StandIn, Trace
from opdiff.oracles.graph_traits import graph_traits
from opdiff.oracles.spread import CAREFUL, GLANCE, THOROUGH, USUAL, Spread, framed
from opdiff.oracles.trace import traces_of
from opdiff.oracles.validity import is_tolerated
from opdiff.traits.measures import Measures
from opdiff.traits.node import node_traits

_EFFORTS = (1, GLANCE, 3, 5, USUAL, CAREFUL, THOROUGH)


class Expected:
    """`outputs` has cheap bounds, which can pass a result. Only those of `widened` can fail one.

    A graph's cheap bounds allow for each output's last node alone. With `quick`, a generated node's
    leave out the other forms and readings of its formula.
    """

    def __init__(
        self,
        case: Case,
        profile: PrecisionProfile,
        stand_in: StandIn | None = None,
        quick: bool = False,
    ) -> None:
        self.case, self.profile = case, profile
        self._is_quick = quick and case.origin is not None
        self.traces = traces_of(case, _quick(profile) if self._is_quick else profile, stand_in)
        self.op = _subject(case, self.traces)
        self.is_graph = self.op == GRAPH
        names = [info.name for info in case.model.graph.output]
        try:
            self.outputs = [[trace.values[name] for name in names] for trace in self.traces]
        except KeyError as name:
            raise InvalidCase(f"nothing makes the output {name}") from None
        if self.is_graph:
            self.outputs = [list(map(framed, run)) for run in self.outputs]
            self._spreads = [Spread(case.model, trace) for trace in self.traces]

    def in_full(self) -> "Expected":
        """With the traits and bounds that `quick` leaves out."""
        return self._full if self._is_quick else self

    @cached_property
    def _full(self) -> "Expected":
        return Expected(self.case, self.profile)

    def widened(self, effort: int) -> Iterator["Expected"]:
        """The same with ever wider bounds, up to those that this effort gives."""
        if (full := self.in_full()) is not self:
            yield full
        for samples in _EFFORTS[: _EFFORTS.index(effort) + 1] if full.is_graph else ():
            wider = copy(full)
            wider.outputs = [spread.outputs(samples) for spread in full._spreads]
            yield wider

    @property
    def no_oracle(self) -> str:
        """Why some node has none, if the runtime itself stands in for it."""
        return next((trace.no_oracle for trace in self.traces if trace.no_oracle), "")

    @cached_property
    def broken_rule(self) -> str:
        """Why the runtime must refuse a mistaken case. Empty if its result is only open."""
        results = (trace.invalid.outputs[0] for trace in self.traces if trace.invalid)
        return next((result.reason for result in results if isinstance(result, Unspecified)), "")

    @property
    def stand_in(self) -> StandIn | None:
        return next((trace.stand_in for trace in self.traces if trace.stand_in), None)

    @cached_property
    def steps(self) -> list[Step]:
        """The oracle's calls in all runs: for the operator under test, or each node of a graph."""
        steps = (step for trace in self.traces for step in trace.steps)
        return [s for s in steps if (s.op != "Constant" if self.is_graph else s.op == self.op)]

    @cached_property
    def slots(self) -> list[int | None]:
        """Which output of the operator under test each of the model's is. None for another's."""
        slots: dict[int, int] = {}
        for step in () if self.is_graph else self.steps:
            for slot, result in enumerate(step.outputs):
                slots.setdefault(id(result), 0 if step.schema.output(slot).variadic else slot)
        return [slots.get(id(o), 0 if isinstance(o, Satisfies) else None) for o in self.outputs[0]]

    @cached_property
    def measures(self) -> Measures:
        if self.case.mistake:  # the other traits are those of valid nodes
            what = Trait(_rule_gist(self.broken_rule or _left_open(self.traces)), "mistake")
            is_far = self.case.mistake.endswith(BEYOND_32_BITS.subject)
            return Measures([what, BEYOND_32_BITS] if is_far else [what], ())
        if self.is_graph:
            return Measures(graph_traits(self.case, self.steps), ())
        steps = [s if s.inside else replace(s, graph=self.case.model.graph) for s in self.steps]
        found = {trait for step in steps for trait in node_traits(self.case, step)}
        overflows = any(may_overflow(result) for step in steps for result in step.outputs)
        return Measures(found | {OVERFLOW_ON_THE_WAY} if overflows else found, self.steps)

    @property
    def traits(self) -> Traits:
        return self.measures.listed

    def has(self, trigger: Iterable[Trait]) -> bool:
        return all(map(self.measures.holds, trigger))

    def has_any(self, traits: Iterable[Trait]) -> bool:
        return any(map(self.measures.holds, traits))

    @property
    def size(self) -> tuple[int, int]:
        """The elements in the largest operand or output, and in all of them."""
        operands = [value for step in self.steps for value in step.inputs]
        sizes = [t.size for t in tensors_in([*operands, *map(example_of, self.outputs[0])])]
        return max(sizes, default=0), sum(sizes)

    @property
    def may_be_refused(self) -> bool:
        if self.broken_rule or any(map(is_tolerated, self.steps)):
            return True
        if not self.is_graph:
            return any(allows_refusal(output) for run in self.outputs for output in run)
        results = [result for step in self.steps for result in step.outputs]
        return any(map(allows_refusal, results)) or any(map(is_all_open, results))

    @property
    def is_random(self) -> bool:
        return any(isinstance(output, Satisfies) for output in self.outputs[0])

    def gist(self, error: str) -> str:
        """The error without what is particular to the case, a graph's names included."""
        nodes = nested(self.case.model.graph.node if self.is_graph else ())
        # A single letter would be met all over the message.
        names = {n for node in nodes for n in (*node.input, *node.output) if len(n) > 1}
        pattern = rf"(?<![^\W_])({'|'.join(map(re.escape, names))})(?![^\W_])\w*"
        return error_gist(re.sub(pattern, "#", error[:4000]) if names else error)


def as_mistaken(case: Case, profile: PrecisionProfile) -> Case:
    """A stored case with its mistake named, if the specification bars it or leaves it open."""
    if case.mistake:
        return case
    try:
        with suppress(InvalidCase):  # the node around a mistake may find that it is never met
            traces_of(case, profile)
        traces = traces_of(replace(case, mistake="?"), profile)
    except NoOracle:
        return case
    return replace(case, mistake=_rule_gist(_left_open(traces)))


def _left_open(traces: Sequence[Trace]) -> str:
    results = (result for trace in traces for step in trace.steps for result in step.outputs)
    return next((result.reason for result in results if isinstance(result, Unspecified)), "")


def _rule_gist(reason: str) -> str:
    """Several changes to a case break one rule, which one check in the runtime would catch."""
    return error_gist(re.sub(r"^[\w.]+(-\d+ |: )", "", reason))


@cache
def _quick(profile: PrecisionProfile) -> PrecisionProfile:
    return replace(profile, first_look=True)


def _subject(case: Case, traces: Sequence[Trace]) -> str:
    """A graph named after an operator tests that one, if its other nodes round nothing."""
    if invalid := next((trace.invalid for trace in traces if trace.invalid), None):
        return invalid.op
    if any(trace.is_chained or trace.no_oracle for trace in traces):
        return GRAPH
    name = case.model.graph.name
    if named := next((step.op for step in traces[0].steps if step.op == name), None):
        return named
    nodes = working_nodes(case.model) or case.model.graph.node[:1]
    is_run = len(nodes) == 1 and any(step.op == OpId.of(nodes[0]) for step in traces[0].steps)
    return OpId.of(nodes[0]) if is_run else GRAPH
