"""Shows variants that look like one bug as one finding. It never decides what is explained."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable

from opdiff.core.verdict import family_of
from opdiff.findings.finding import Finding, Variant
from opdiff.findings.grouping_rules import outline, same_bug

_STATUS_ORDER = ("new", "flaky", "known")


def group(variants: Iterable[Variant]) -> list[Finding]:
    """Findings, new ones first and then worst first. The order of `variants` does not matter."""
    groups: list[list[Variant]] = []
    kinds: dict[tuple[str, ...], list[list[Variant]]] = defaultdict(list)
    for variant in sorted(variants, key=lambda v: (outline(v).breadth, _simplicity(v))):
        kin = kinds[(variant.op, variant.known.name) if variant.known else (variant.status,)]
        home = next((group for group in kin if variant.known or same_bug(group[0], variant)), None)
        if home is None:
            groups.append([variant])
            kin.append(groups[-1])
        else:
            home.append(variant)

    findings: dict[str, Finding] = {}
    latest: dict[str, str] = {}  # given to those that would have had the same identity
    for members in groups:
        # A known finding's variants stay in the order that its reviewer gave them.
        members.sort(key=(lambda v: v.order) if members[0].known else _simplicity)
        head = members[0]
        first = _identity(head, outline(head).essence)
        identity = latest.get(first, first)
        while identity in findings:
            identity = _identity(head, [identity])
        latest[first] = identity
        findings[identity] = Finding(
            id=identity,
            ops=head.ops or [head.op],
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
    """A finding is shown by its plainest variant among those that fail a run, if any does."""
    symptom = variant.symptom
    return (
        not symptom.verdict.fails(strict=False),
        variant.evidence.partly_unspecified,
        len(variant.evidence.nodes) if variant.ops else 0,
        max(variant.size[0], 4),
        outline(variant).breadth,
        symptom.verdict.rank,
        variant.size,
        variant.trigger,
        repr(symptom),
    )


def _identity(head: Variant, traits: Iterable[str]) -> str:
    symptom = head.symptom
    facts = [
        "" if outline(head).names_the_cause else symptom.where,
        symptom.error,
        symptom.optimized,
        head.status == "flaky",
        sorted(traits),
    ]
    digest = hashlib.sha256(repr(facts).encode()).hexdigest()[:6]
    return f"{(family_of(symptom.optimizer) or head.op).lower()}-{symptom.verdict}-{digest}"
