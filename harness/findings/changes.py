"""What changed from one report to another."""

from dataclasses import dataclass
from itertools import product

from opdiff.core.case import ANY, GRAPH
from opdiff.core.trait import has_mistake
from opdiff.findings.baseline import is_again, lost_support, was_there
from opdiff.findings.causes import same_cause
from opdiff.findings.finding import Finding, Variant
from opdiff.findings.report import Lost, Report, Tally


@dataclass(frozen=True)
class Changes:
    new: list[Finding]  # each with only those of its variants that are new
    fixed: list[Finding]
    shared: list[Finding]
    not_tried: list[Finding]  # gone, but the later run did not test where it was
    lost_support: list[Lost]

    @property
    def findings(self) -> dict[str, list[Finding]]:
        return {name: getattr(self, name) for name in ("new", "fixed", "shared", "not_tried")}


def changes_between(old: Report, new: Report) -> Changes:
    news = {f.id: [v for v in f.variants if not _is_old(v, new, old)] for f in new.findings}
    gone = [f for f in old.findings if not any(_same(f, later) for later in new.findings)]
    fixed_names = {entry.name for entry in new.fixed}

    def was_retried(finding: Finding) -> bool:
        head = finding.variants[0]
        if head.known and head.known.name in fixed_names:
            return True
        if has_mistake(head.trigger) != new.plan.invalid:
            return False
        if head.op == ANY:
            return bool(new.features) and new.plan.without == old.plan.without
        if head.op == GRAPH:
            judged = (new.operators.get(op, Tally()).judged for op in head.ops)
            return bool(new.graphs) and all(judged)
        grids = {op: tally.grid for op, tally in new.operators.items()}
        cells = (grids.get(v.op, {}).get(v.version, {}).get(v.dtype, {}) for v in finding.variants)
        return any(verdict.is_judged for cell in cells for verdict in cell)

    return Changes(
        new=[f.model_copy(update={"variants": news[f.id]}) for f in new.findings if news[f.id]],
        fixed=[finding for finding in gone if was_retried(finding)],
        shared=[finding for finding in new.findings if not news[finding.id]],
        not_tried=[finding for finding in gone if not was_retried(finding)],
        lost_support=lost_support(old, new),
    )


def _is_old(variant: Variant, new: Report, old: Report) -> bool:
    names = (v.known.name for finding in old.findings for v in finding.variants if v.known)
    return bool(variant.known and variant.known.name in names) or was_there(variant, new, old)


def _same(one: Finding, other: Finding) -> bool:
    """Two runs may meet one bug by different variants, and so give it different ids."""
    if one.id == other.id:
        return True
    heads = one.variants[0], other.variants[0]
    if one.known and other.known:
        return not one.known.keys().isdisjoint(other.known)
    # One whose cases now fail in another way is not fixed.
    return any(
        is_again(a, b) or is_again(b, a) or (a.op, a.key.trigger) == (b.op, b.key.trigger)
        for a, b in product(one.variants, other.variants)
    ) or any(same_cause(*pair) for pair in (heads, heads[::-1]))
