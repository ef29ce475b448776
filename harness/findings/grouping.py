"""Shows variants that look like one bug as one finding. It never decides what is explained."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import astuple

from opdiff.findings.causes import FEATURE, outline, same_cause
from opdiff.findings.finding import Finding, Variant, digest

_STATUS_ORDER = ("new", "flaky", "known")


def group(variants: Iterable[Variant]) -> list[Finding]:
    """Findings, new ones first and then worst first. The order of `variants` does not matter."""
    groups: list[list[Variant]] = []
    kinds: dict[tuple[str, ...], list[list[Variant]]] = defaultdict(list)
    for variant in sorted(variants, key=lambda v: (outline(v).breadth, _simplicity(v))):
        kin = kinds[(variant.op, variant.known.name) if variant.known else (variant.status,)]
        homes = (group for group in kin if variant.known or same_cause(group[0], variant))
        if (home := next(homes, None)) is None:
            groups.append(home := [])
            kin.append(home)
        home.append(variant)

    findings: dict[str, Finding] = {}
    taken: Counter[str] = Counter()  # by others that would have had the same identity
    for members in groups:
        # A known finding's variants stay in the order that its reviewer gave them.
        members.sort(key=(lambda v: v.order) if members[0].known else _simplicity)
        head = members[0]
        identity = first = _identity(head, 0)
        while identity in findings:
            taken[first] += 1
            identity = _identity(head, taken[first])
        findings[identity] = Finding(
            id=identity,
            ops=head.ops or [head.op],
            verdict=head.symptom.verdict,
            status=head.status,
            path=f"findings/{identity}",
            cases=sum(member.cases for member in members),
            variants=members,
        )
    status = _STATUS_ORDER.index
    return sorted(findings.values(), key=lambda f: (status(f.status), f.verdict.rank, f.id))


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
        [trait.order for trait in variant.trigger],
        astuple(symptom),
    )


def _identity(head: Variant, repeat: int) -> str:
    """A finding's id, from what is most likely to be the same when the bug is found again."""
    symptom, (kind, essence, traits) = head.symptom, outline(head)
    facts = {
        "where": symptom.where if kind >= FEATURE else "",
        "error": symptom.error,
        "optimized": symptom.optimized,
        "flaky": head.status == "flaky",
        "repeat": repeat,
    }
    subject = symptom.optimizer.partition("+")[0] or head.op
    return f"{subject.lower()}-{symptom.verdict}-{digest(facts, essence or traits)[:6]}"
