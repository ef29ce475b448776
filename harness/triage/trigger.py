"""Works out which traits of a shrunk case the failure needs."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from opdiff.core.expectation import PrecisionProfile
from opdiff.core.verdict import Verdict
from opdiff.judge.judge import Judgement
from opdiff.judge.question import Question
from opdiff.judge.runner import Trials
from opdiff.operators.registry import own_traits
from opdiff.shrink.shrinker import generated
from opdiff.strategies.choices import Role
from opdiff.strategies.scope import GeneratedCase, Scope
from opdiff.traits.node import OVERFLOW_ON_THE_WAY, READ_AGAIN

_COMPARISON = re.compile(r"(.+?)(>=|>|<|=)(?:2\^)?(\d+)")
# Shrinking does not show that these matter: a case has some version, and lacks many attributes.
_UNPROVEN = re.compile(r"version.*|.*rank=\d+|.* absent")
# Shrinking makes these by itself, so they stay only if the failure goes with them.
_BY_PRODUCTS = {"pads asymmetric"}
_RELIABLE = re.compile(r"(version|rank)[<=>].*|dtype=.*|.* absent|no \w+")
_BEARS_ON_CONDITIONS = re.compile(r"version|dtype|.* (rank|explicit|given)")
# Values and wiring only ever add traits, and with an empty axis anything passes.
_BEARS_ON_TRAITS = re.compile(r"(?!(.* (values|special|source|duplicates)|.*\.empty|opset)$).*")
# Implications that do not show in the wording.
_IMPLIED = [
    (re.compile(trait), re.compile(implied))
    for trait, implied in (
        (r"several long axes", r"size>1|rank>=2"),
        (r"(batch|channels|cells)>.*", r"size>1|rank>=2"),
        (r"shared operand", READ_AGAIN),
        (r".* has (subnormals|magnitude<0.01)", r".* has fractions"),
        (r".* has negative zero", r".* has zero"),
        (r".* has subnormals", r".* has magnitude<0.01"),
        (r".* has (near-overflow|the \w+ value)", r".* has magnitude>=.*"),
        (r".* has the lowest value", r".* has negatives"),
    )
]


@dataclass(frozen=True)
class Trigger:
    needs: list[str]
    conditions: list[str]
    other_versions: list[int]  # in which the same case fails in the same way


@cache
def ordinary_traits(scope: Scope, version: int) -> frozenset[str]:
    """The traits of the simplest case of this version."""
    return Question(scope.build({"version": version}), PrecisionProfile()).traits


def find_trigger(
    failure: Judgement,
    trials: Trials,
    off_limits: Callable[[Question], bool],
    out_of_time: Callable[[], bool],
) -> Trigger:
    """What the case has beyond the operator's simplest one, and which of the rest it needs too.

    The second kind, conditions, are the traits without which no neighbour fails: a bug in one
    version, in float32 alone, or in an attribute's default.
    """
    case, traits = generated(failure), failure.question.traits
    op = case.scope.op
    # A user's filters stay in the trigger, since nothing outside them was tried.
    ordinary = ordinary_traits(Scope(op), case.values["version"])
    needs = {trait for trait in traits - ordinary if not _UNPROVEN.fullmatch(trait)}
    if OVERFLOW_ON_THE_WAY in needs:  # which says it better than the values that led there
        needs = {trait for trait in needs if " has " not in trait}
    essential = {t for t in needs - _BY_PRODUCTS if not any(_declared(op, n, t) for n in needs)}

    passed_without, failed_without, defaults = set[str](), set[str](), set[str]()
    versions = set()
    hang = failure.verdict is Verdict.HANG
    # Beside a need only the reliable conditions are kept, and few choices bear on those.
    names = _BEARS_ON_CONDITIONS if needs and not needs & _BY_PRODUCTS else _BEARS_ON_TRAITS
    for name, neighbour in _neighbours(case, re.compile("version") if hang else names):
        if out_of_time():
            break
        question = trials.ask(neighbour)
        lost = traits - question.traits
        if not lost or lost & essential or off_limits(question):
            continue
        judgement = trials.judge_briefly(question) if hang else trials.judge(question)
        if judgement.verdict is Verdict.AGREE and not lost & needs:
            # Another version may force other changes, which prove nothing.
            passed_without |= {t for t in lost if name != "version" or t.startswith("version")}
            if name.endswith(" explicit"):  # the same model, but for a default spelt out
                defaults |= lost
        elif failure.symptom.covers(judgement.symptom):
            failed_without |= lost
            versions.add(neighbour.values["version"])

    conditions = {
        t for t in passed_without - failed_without if not t.endswith(" absent")
    } | defaults
    # A tiny case's neighbour can pass by luck, so the vaguer conditions are a last resort.
    reliable = set(filter(_RELIABLE.fullmatch, conditions))
    needed = strongest(op, reliable if needs or reliable else conditions)
    exact = [trait for trait in needed if "rank=" in trait]
    needs -= failed_without
    shown = [trait for trait in strongest(op, [*needs, *exact]) if trait not in exact]
    return Trigger(shown, needed, sorted(versions - {case.values["version"]}))


def _neighbours(case: GeneratedCase, names: re.Pattern[str]) -> Iterator[tuple[str, GeneratedCase]]:
    for name, choice in case.choices.items():
        label = f"{name} rank" if choice.role is Role.AXES else name
        if choice.role is Role.SEED or not names.fullmatch(label):
            continue
        options = (
            choice.options if choice.role is Role.OPTION else choice.options[choice.distance :][:3]
        )
        yield from ((name, case.changed({name: v})) for v in options if v != choice.value)


def strongest(op: str, traits: Iterable[str]) -> list[str]:
    """The traits that no other one among them implies, in order."""
    pool = set(traits)
    return sorted(
        t for t in pool if not any(_implies(o, t) or _declared(op, o, t) for o in pool - {t})
    )


def _declared(op: str, trait: str, other: str) -> bool:
    """Whether the operator says that one of its traits implies another."""
    pairs = own_traits(op).implies.items()
    return trait != other and any(
        re.fullmatch(a, trait) and re.fullmatch(b, other) for a, b in pairs
    )


def _implies(trait: str, other: str) -> bool:
    if trait.startswith((other + " ", other + "_")):
        return True
    if any(a.fullmatch(trait) and b.fullmatch(other) for a, b in _IMPLIED):
        return True
    if other.endswith(" set"):
        return bool(re.match(re.escape(other.removesuffix(" set")) + "[<=>]", trait))
    if trait.endswith(" absent") and other.startswith(trait.removesuffix(" absent") + "="):
        return True
    mine, theirs = _COMPARISON.fullmatch(trait), _COMPARISON.fullmatch(other)
    if not mine or not theirs or mine[1] != theirs[1]:
        return False
    (low, high), (other_low, other_high) = _span(mine), _span(theirs)
    return other_low <= low and high <= other_high


def _span(comparison: re.Match[str]) -> tuple[float, float]:
    number, infinity = int(comparison[3]), float("inf")
    return {
        ">=": (number, infinity),
        ">": (number + 1, infinity),
        "<": (-infinity, number - 1),
        "=": (number, number),
    }[comparison[2]]
