"""Works out which traits of a shrunk case the failure needs."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from opdiff.core.case import GRAPH, Case, Origin
from opdiff.core.choice import Role
from opdiff.core.dtypes import PrecisionProfile
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.net import INPUT, OVERRIDABLE, Net
from opdiff.core.nodes import nested
from opdiff.core.trait import ALL_AXES, OVERFLOW_ON_THE_WAY, SUBNORMALS, Trait, Traits
from opdiff.core.verdict import Verdict
from opdiff.findings.finding import Variant
from opdiff.findings.same_bug import shows_as
from opdiff.judge.expected import Expected
from opdiff.judge.judge import Judgement
from opdiff.judge.runner import ALWAYS_QUICK, Clock, Runner
from opdiff.operators import OpId
from opdiff.operators.patterns import having, matches
from opdiff.oracles.trace import traced
from opdiff.shrink.drift import NO_LIMITS, Limits
from opdiff.strategies.scope import SIGNATURE, Scope
from opdiff.strategies.simpler.nodes import FILLERS, other_filler
from opdiff.strategies.values import KINDS
from opdiff.traits.graph import (
    ALSO_AN_OUTPUT,
    HAS_SUBGRAPH,
    IN_A_SUBGRAPH,
    INNER_OUTPUT,
    operators_in,
)
from opdiff.traits.implication import is_a_count, is_declared, strongest
from opdiff.traits.node import data_operands
from opdiff.traits.values import USUAL_CONTENTS

_BEARS_ON_CONDITIONS = re.compile(r"version|dtype|.* (rank|explicit|given)")
# Choices to vary. Not values or wiring, which remove no trait, nor emptiness, which always passes.
_BEARS_ON_TRAITS = re.compile(r"(?!(.* (values|special|source|duplicates)|.*\.empty|opset)$).*")
_RELIABLE = ("version", "rank", "dtype")
_SCAFFOLDING = {"If", "Loop", "Identity"}  # any subgraph would do
_NESTING = {Trait(IN_A_SUBGRAPH, op=op) for op in ("If", "Loop")}  # but not one level alone


class Trigger(NamedTuple):
    traits: Traits = frozenset()
    conditions: Traits = frozenset()  # those of them that the operator's simplest case has too
    other_versions: tuple[int, ...] = ()  # in which the same case fails in the same way

    @classmethod
    def of(cls, variant: Variant | None) -> "Trigger":
        return cls(frozenset(variant.trigger), frozenset(variant.conditions)) if variant else cls()


def shared_by(trigger: Trigger, failures: Iterable[Judgement], op: str) -> Trigger:
    """For a case that edits have shrunk. What a larger failure lacked, the edits have brought."""
    alike = [failure.expected for failure in failures if failure.expected.op == op != GRAPH]
    kept = frozenset(t for t in trigger.traits if all(each.has([t]) for each in alike))
    return trigger._replace(traits=kept, conditions=trigger.conditions & kept) if kept else trigger


def without_luck(trigger: Trigger, failure: Judgement) -> Trigger:
    """A long sum that is a little off needs its length. Which values bring that out is chance."""
    is_of_a_sum = failure.comparison and failure.comparison.is_of_long_sum
    counts = frozenset(filter(is_a_count, trigger.traits))
    if not (is_of_a_sum and counts and failure.verdict is Verdict.IMPRECISE):
        return trigger
    return trigger if OVERFLOW_ON_THE_WAY in trigger.traits else Trigger(counts)


def simplest_like(expected: Expected, unfiltered: bool = False) -> Expected | None:
    """The simplest case of its operator and version. A graph has none."""
    if expected.is_graph:
        return None
    origin = None if unfiltered else expected.case.origin
    scope: Any = origin.scope if origin else Scope(expected.op)
    return _simplest(scope, expected.steps[0].schema.version)


@cache
def _simplest(scope: Scope, version: int) -> Expected | None:
    return (
        None if scope.is_empty else Expected(scope.build({"version": version}), PrecisionProfile())
    )


def find_trigger(
    failure: Judgement, runner: Runner, out_of_time: Clock, limits: Limits = NO_LIMITS
) -> Trigger:
    """What the case has beyond the operator's simplest one, and which of the rest it needs too.

    The second kind, conditions, are the traits without which no neighbour fails: a bug in one
    version, in float32 alone, or in an attribute's default. Only a generated case has neighbours.
    """
    if failure.expected.case.mistake:
        return Trigger(failure.expected.traits)
    if failure.expected.is_graph:
        return Trigger(_pattern(failure, runner))
    op, origin, traits = failure.expected.op, failure.expected.case.origin, failure.expected.traits
    # A user's filters stay in the trigger, since nothing outside them was tried.
    simplest = simplest_like(failure.expected, unfiltered=True)
    unusual = traits - simplest.traits if simplest else traits
    if origin and origin.choices["dtype"].distance:  # in int2, even 1 is the highest value
        typed = runner.expect(origin.without(origin.choices.keys() - {*SIGNATURE})).traits
        unusual -= {trait for trait in typed if trait.relation in ("has", "reaches")}
    needs = {trait for trait in unusual if _is_proven(trait, bool(origin))}
    # Of one moderate operand, the level at which it begins says more.
    if failure.symptom.makes_nan and len([*data_operands(failure.expected.steps[0])]) == 1:
        needs -= {OVERFLOW_ON_THE_WAY}
    if origin and failure.expected.size[0] > ALWAYS_QUICK:
        needs -= _counted_up(failure, origin, runner)
    if OVERFLOW_ON_THE_WAY in needs:  # which says it better than the values that led there
        needs = {trait for trait in needs if trait.relation not in ("has", "reaches")}
    elif SUBNORMALS in needs:
        needs = {t for t in needs if not matches(having(*USUAL_CONTENTS, "subnormals"), t)}
    if not origin:
        signature = (t for t in traits if t.subject in ("version", "dtype") and t.relation == "=")
        return Trigger(strongest(op, needs or signature))

    by_products = set(filter(_is_a_by_product, needs))
    essential = {t for t in needs - by_products if not any(is_declared(op, n, t) for n in needs)}
    passed_without, failed_without, defaults = set[Trait](), set[Trait](), set[Trait]()
    versions, is_hang = set[int](), failure.verdict is Verdict.HANG
    # If shrinking left some trait, only reliable conditions are added, so fewer choices matter.
    names = _BEARS_ON_CONDITIONS if needs and not by_products else _BEARS_ON_TRAITS
    for name, case in _neighbours(origin, re.compile("version") if is_hang else names):
        if out_of_time():
            break
        lost = traits - (neighbour := runner.expect(case)).traits
        if not lost or lost & essential or limits.avoids(failure, neighbour):
            continue
        judgement = runner.judge(neighbour, wait=runner.brief_wait * is_hang)
        if judgement.verdict is Verdict.AGREE and not lost & needs:
            # Another version may force other changes, which prove nothing.
            passed_without |= {t for t in lost if name != "version" or t.subject == "version"}
            if name.endswith(" explicit"):  # the same model, but for a default spelt out
                defaults |= lost
        elif shows_as(failure.symptom, judgement.symptom):
            failed_without |= lost
            versions.add(neighbour.steps[0].schema.version)

    found = {t for t in passed_without - failed_without if t.relation != "absent"} | defaults
    found = found if found or needs else passed_without - failed_without
    # A tiny case's neighbour can pass by luck, so the vaguer conditions are a last resort.
    reliable = {t for t in found if t.subject in _RELIABLE or t.relation in ("absent", "no")}
    conditions = strongest(op, reliable if needs or reliable else found)
    exact = (t for t in conditions if t.subject.endswith("rank") and t.relation == "=")
    shown = strongest(op, [*(needs - failed_without), *exact])
    others = tuple(sorted(versions - {origin.values["version"]}))
    return Trigger(shown | conditions, conditions, others)


def _is_a_by_product(trait: Trait) -> bool:
    """Shrinking makes these by itself, so they stay only if the failure goes with them."""
    return trait == Trait("pads asymmetric") or trait[1:3] == ("lacks axes", ALL_AXES)


def _counted_up(failure: Judgement, origin: Origin, runner: Runner) -> set[Trait]:
    """What the simplest values, 1, 2, 3 and so on, bring about just by being many."""
    counting = (name for name, value in origin.values.items() if value == KINDS[0])
    small = runner.judge(runner.expect(origin.changed(dict.fromkeys(counting, "small integers"))))
    lost = failure.expected.traits - small.expected.traits
    return set(lost if small.verdict is failure.verdict else ())


def _is_proven(trait: Trait, by_choices: bool) -> bool:
    """Whether shrinking would have removed it. It cannot remove a version or an absence."""
    if trait.subject.endswith("rank"):
        return trait.relation == ">=" or (by_choices and trait.relation == "<")
    is_kept = trait.subject == "version" or (trait.subject == "opset" and not by_choices)
    return trait.relation != "absent" and not is_kept


def _neighbours(origin: Origin, names: re.Pattern[str]) -> Iterator[tuple[str, Case]]:
    for name, choice in origin.choices.items():
        label = f"{name} rank" if choice.role is Role.AXES else name
        if choice.role is not Role.SEED and names.fullmatch(label):
            options = choice.options[choice.distance :][:3]
            for value in choice.options if choice.role is Role.OPTION else options:
                yield from [(name, origin.changed({name: value}))] if value != choice.value else []


def _pattern(failure: Judgement, runner: Runner) -> Traits:
    """A graph's traits, less those of the nodes for which any other would do."""
    traits, net = failure.expected.traits, Net.of(failure.expected.case)
    idle = {op for op in operators_in(traits) & {*FILLERS} if _is_filler(op, net, failure, runner)}
    idle |= _SCAFFOLDING if HAS_SUBGRAPH in traits else set()
    needs = {trait for trait in traits if idle.isdisjoint(operators_in([trait]))} or set(traits)
    needs |= traits & _NESTING
    # That an operand is no constant goes without saying if the pattern makes it or shares it.
    nodes = list(nested(net.nodes))
    readers = Counter(name for node in nodes for name in node.input)
    inputs = (name for name, leaf in net.leaves.items() if leaf.source in (INPUT, OVERRIDABLE))
    fed = {name for name in inputs if readers[name] == 1}
    unusual = {OpId.of(node) for node in nodes if not fed.isdisjoint(node.input[1:])}
    needs = {trait for trait in needs if trait.relation != "not constant" or trait.op in unusual}
    needs -= {INNER_OUTPUT for trait in needs if trait.subject == ALSO_AN_OUTPUT}
    mentioned = operators_in(trait for trait in needs if trait.relation != "node")
    return frozenset(t for t in needs if t.relation != "node" or t.op not in mentioned)


def _is_filler(op: str, net: Net, failure: Judgement, runner: Runner) -> bool:
    if failure.symptom.optimized:  # it may matter only for the values that it makes
        return True
    try:
        other = traced(other_filler(net, op), runner.profile, failure.expected.stand_in)
    except (InvalidCase, NoOracle):
        return True
    return runner.judge(runner.expect(other)).verdict.is_finding
