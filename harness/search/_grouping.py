"""Shows variants that look like one bug as one finding. It never decides what is explained."""

import hashlib
import re
from collections.abc import Iterable

from opdiff.core._finding import Finding, Variant

_STATUS_ORDER = ("new", "flaky", "known")
# Traits in which the variants of one bug differ, and the kind of difference that each is.
_INCIDENTAL = {
    "dtype": re.compile(r"(\w+ )?dtype=.*"),
    "version": re.compile(r"(version|opset)[<=>].*"),
    "rank": re.compile(r"(\w+ )?rank[<=>].*"),
    "constant": re.compile(r"constant .*"),
    "values": re.compile(r"\w+ has (?!0$|-1$).*"),
}


def _kind(trait: str) -> str | None:
    return next((kind for kind, pattern in _INCIDENTAL.items() if pattern.fullmatch(trait)), None)


def _needs(variant: Variant) -> frozenset[str]:
    needs = set(variant.trigger) - set(variant.conditions) or set(variant.trigger)
    return frozenset(re.sub("_(UPPER|LOWER)$", "", trait) for trait in needs)


def _essence(variant: Variant) -> frozenset[str]:
    """What is left of a trigger without its incidental traits; failing that, their kinds."""
    needs = _needs(variant)
    essential = frozenset(trait for trait in needs if not _kind(trait))
    return essential or frozenset(str(_kind(trait)) for trait in needs)


def same_bug(one: Variant, other: Variant) -> bool:
    if one.op != other.op or not (
        one.symptom.covers(other.symptom) or other.symptom.covers(one.symptom)
    ):
        return False
    mine, theirs = _needs(one), _needs(other)
    nested = bool(mine and theirs) and (mine <= theirs or theirs <= mine)
    return nested or _essence(one) == _essence(other)


def _belongs(variant: Variant, group: list[Variant]) -> bool:
    if variant.status != group[0].status:
        return False
    if variant.known and group[0].known:
        return (variant.op, variant.known.name) == (group[0].op, group[0].known.name)
    return any(same_bug(variant, member) for member in group)


def group(variants: Iterable[Variant]) -> list[Finding]:
    """Findings, new ones first and then worst first. The order of `variants` does not matter."""
    groups: list[list[Variant]] = []
    for variant in sorted(variants, key=lambda v: (len(_needs(v)), _simplicity(v))):
        home = next((group for group in groups if _belongs(variant, group)), None)
        if home is None:
            groups.append([variant])
        else:
            home.append(variant)

    findings: dict[str, Finding] = {}
    for members in groups:
        general = members[0]
        # A known finding's variants stay in the order that its reviewer gave them.
        members.sort(key=(lambda v: v.order) if general.known else _simplicity)
        head = members[0]
        identity = _identity(head, _essence(head if head.known else general))
        while identity in findings:
            identity = _identity(head, [identity])
        findings[identity] = Finding(
            id=identity,
            ops=[head.op],
            verdict=head.symptom.verdict,
            status=head.status,
            trigger=head.trigger,
            path=f"findings/{identity}",
            cases=sum(member.cases for member in members),
            variants=members,
        )
    return sorted(
        findings.values(), key=lambda f: (_STATUS_ORDER.index(f.status), f.verdict.rank, f.id)
    )


def _simplicity(variant: Variant) -> tuple[object, ...]:
    symptom = variant.symptom
    return symptom.verdict.rank, variant.size, len(variant.trigger), variant.trigger, repr(symptom)


def _identity(head: Variant, essence: Iterable[str]) -> str:
    symptom = head.symptom
    facts = [
        symptom.where,
        symptom.error,
        symptom.optimized,
        head.status == "flaky",
        sorted(essence),
    ]
    digest = hashlib.sha256(repr(facts).encode()).hexdigest()[:6]
    return f"{head.op.lower()}-{symptom.verdict}-{digest}"
