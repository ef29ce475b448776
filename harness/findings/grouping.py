"""Shows variants that look like one bug as one finding. It never decides what is explained."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import astuple

from opdiff.core.case import ANY, GRAPH
from opdiff.core.verdict import Verdict
from opdiff.findings.causes import FEATURE, SAME_ERROR, marks, outline, same_cause
from opdiff.findings.finding import Finding, Variant, digest
from opdiff.findings.impact import IMPACTS
from opdiff.findings.report import Fixed


def group(variants: Iterable[Variant], fixed: Iterable[Fixed] = ()) -> list[Finding]:
    """Findings, in the order that they matter in. The order of `variants` does not matter."""
    variants = list(variants)
    # An accepted finding's file is named by its id, which another bug must then not get.
    accepted = {v.known.name for v in variants if v.known} | {each.name for each in fixed}
    findings: dict[str, Finding] = {}
    taken: Counter[str] = Counter()  # by others that would have had the same identity
    for members in _across_operators(_by_operator(variants)):
        # A known finding's variants stay in the order that its reviewer gave them.
        members.sort(key=lambda v: (v.op, v.known.name, v.order) if v.known else _simplicity(v))
        head = members[0]
        identity = first = _identity(head, 0)
        while identity in findings or (identity in accepted and not head.known):
            taken[first] += 1
            identity = _identity(head, taken[first])
        ops = dict.fromkeys(op for member in members for op in member.ops or [member.op])
        findings[identity] = Finding(
            id=identity,
            ops=head.ops if head.op == GRAPH else sorted(ops),
            verdict=head.symptom.verdict,
            status=head.status,
            path=f"findings/{identity}",
            cases=sum(member.cases for member in members),
            variants=members,
        )
    return sorted(findings.values(), key=_rank)


def _rank(finding: Finding) -> tuple[object, ...]:
    is_known, impact = finding.status == "known", IMPACTS.index(finding.impact)
    return is_known, impact, finding.verdict.rank, -len(finding.ops), finding.id


def _by_operator(variants: Iterable[Variant]) -> list[list[Variant]]:
    """The most general groups come first, and in each the most general variant."""
    groups: list[list[Variant]] = []
    kinds: dict[tuple[str, ...], list[list[Variant]]] = defaultdict(list)
    for variant in sorted(variants, key=lambda v: (outline(v).breadth, _simplicity(v))):
        name = variant.known.name if variant.known else ""
        kin = [kinds[op, variant.status, name] for op in _operators(variant)]
        homes = (group for own in kin for group in own if name or same_cause(group[0], variant))
        if (home := next(homes, None)) is None:
            groups.append(home := [])
            for own in kin:
                own.append(home)
        home.append(variant)
    return groups


def _operators(variant: Variant) -> list[str]:
    return [variant.op, *variant.ops] if variant.op == ANY else [variant.op]


def _across_operators(groups: list[list[Variant]]) -> list[list[Variant]]:
    """Only a cause's first group lends it marks, or one likeness would lead to the next."""
    causes: list[list[Variant]] = []
    marked: dict[object, list[list[Variant]]] = defaultdict(list)
    for members in groups:
        head = members[0]
        # What one operator's variants need has been compared more closely already.
        homes = (
            cause
            for mark in _marks(members, or_wider=True)
            for cause in marked[head.status, mark]
            if mark[0] == SAME_ERROR
            or head.op == ANY
            or all(other.op != head.op for other in cause)
        )
        if home := next(homes, None):
            home += members
        else:
            causes.append(members)
            for mark in _marks(members):
                marked[head.status, mark].append(members)
    return causes


def _marks(members: list[Variant], or_wider: bool = False) -> list[tuple[object, ...]]:
    """An error says little of a bug that also gives wrong results: it is what comes of those."""
    only_errors = all(variant.symptom.verdict is Verdict.REJECTED for variant in members)
    found = dict.fromkeys(mark for variant in members for mark in marks(variant, or_wider))
    kept = (mark for mark in found if only_errors or mark[0] != SAME_ERROR)
    return sorted(kept, key=lambda mark: mark[0] == SAME_ERROR)


def _simplicity(variant: Variant) -> tuple[object, ...]:
    """A finding is shown by its plainest variant among those that fail a run, if any does."""
    symptom = variant.symptom
    return (
        not symptom.verdict.fails(strict=False),
        variant.op != ANY,
        IMPACTS.index(variant.impact),
        variant.evidence.partly_unspecified,
        len(variant.evidence.nodes) if variant.op == GRAPH else 0,
        max(variant.size[0], 4),
        outline(variant).breadth,
        symptom.verdict.rank,
        variant.size,
        variant.op,
        [trait.order for trait in variant.trigger],
        list(map(str, astuple(symptom))),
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
