"""What changed from one report to another."""

from dataclasses import dataclass
from itertools import product

from opdiff.core._finding import GRAPH, Finding
from opdiff.core._report import Report, Tally
from opdiff.core._verdict import Verdict
from opdiff.search._grouping_rules import same_bug

# Support counts as lost if so many refusals in a row had less than this chance before.
_BY_CHANCE = 1e-4


@dataclass(frozen=True)
class Changes:
    new: list[Finding]
    fixed: list[Finding]
    shared: list[Finding]
    not_tried: list[Finding]  # gone, but the later run did not test where it was
    lost_support: list[tuple[str, int, list[str]]]

    @property
    def findings(self) -> dict[str, list[Finding]]:
        return {
            "new": self.new,
            "fixed": self.fixed,
            "shared": self.shared,
            "not_tried": self.not_tried,
        }


def changes_between(old: Report, new: Report) -> Changes:
    shared = [f for f in new.findings if any(_same(f, earlier) for earlier in old.findings)]
    gone = [f for f in old.findings if not any(_same(f, later) for later in new.findings)]
    fixed_names = {entry.name for entry in new.fixed}

    def was_retried(finding: Finding) -> bool:
        head = finding.variants[0]
        if head.known and head.known.name in fixed_names:
            return True
        if head.op == GRAPH:
            return bool(new.graphs) and all(
                new.operators.get(op, Tally()).judged for op in head.ops
            )
        tally = new.operators.get(head.op, Tally())
        cells = (tally.grid.get(v.version, {}).get(v.dtype, {}) for v in finding.variants)
        return any(verdict.is_judged for cell in cells for verdict in cell)

    return Changes(
        new=[finding for finding in new.findings if finding not in shared],
        fixed=[finding for finding in gone if was_retried(finding)],
        shared=shared,
        not_tried=[finding for finding in gone if not was_retried(finding)],
        lost_support=[
            (op, version, dtypes)
            for op, tally in old.operators.items()
            # A graph that is unsupported does not say which of its nodes is.
            if op in new.operators and not new.graphs
            for version, row in tally.grid.items()
            if (dtypes := [d for d in row if _lost(row[d], new.operators[op], version, d)])
        ],
    )


def _same(one: Finding, other: Finding) -> bool:
    """Two runs may meet one bug by different variants, and so give it different ids."""
    if one.id == other.id:
        return True
    heads = one.variants[0], other.variants[0]
    if heads[0].known and heads[1].known:
        return heads[0].known.name == heads[1].known.name
    pairs = product(one.variants, other.variants)
    if any((a.op, a.symptom, a.trigger) == (b.op, b.symptom, b.trigger) for a, b in pairs):
        return True
    return any(same_bug(heads[0], v) for v in other.variants) or any(
        same_bug(heads[1], v) for v in one.variants
    )


def _lost(before: dict[Verdict, int], now: Tally, version: int, dtype: str) -> bool:
    after = now.grid.get(version, {}).get(dtype, {})
    if not any(v.is_judged for v in before) or set(after) - {Verdict.UNSUPPORTED}:
        return False
    share_refused = (before.get(Verdict.UNSUPPORTED, 0) + 1) / (sum(before.values()) + 2)
    refusals = after.get(Verdict.UNSUPPORTED, 0)
    return (version, dtype) in now.no_kernel or share_refused**refusals < _BY_CHANCE
