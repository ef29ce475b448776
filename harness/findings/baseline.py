"""Holds a report against an earlier one: which failures are not new, and what support is lost."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from opdiff.core.trait import Traits
from opdiff.core.verdict import Verdict
from opdiff.findings.finding import Variant
from opdiff.findings.report import Lost, Report, Tally
from opdiff.findings.same_bug import covers
from opdiff.traits.implication import implies

Cell = Mapping[Verdict, int]  # the verdicts of one version and dtype
# More refusals than before are lost support if the same runtime had less than this chance of them.
_BY_CHANCE = 1e-6


def was_there(variant: Variant, report: Report, baseline: Report) -> bool:
    olds = (old for f in baseline.findings for old in f.variants if is_again(old, variant))
    return any(not (_draws_alike(baseline, report) and _has_spread(old, variant)) for old in olds)


def _has_spread(old: Variant, new: Variant) -> bool:
    """Whether a bug of one type or version now has others. It shrinks to the same case."""
    limits = {trait for trait in old.conditions if trait.subject in ("dtype", "version")}
    return new.status == "new" and not limits <= set(new.trigger)


def _draws_alike(old: Report, new: Report) -> bool:
    """Whether two runs drew the same kind of cases."""
    then, now = (
        (p.dtypes, p.opsets, p.without, p.graphs, bool(p.replayed)) for p in (old.plan, new.plan)
    )
    return then == now and bool(old.model) == bool(new.model)


def is_again(old: Variant, new: Variant) -> bool:
    """The words of an error are not compared, since releases reword them."""
    seen = replace(new.symptom, error=old.symptom.error)
    if new.status == "flaky":  # which configuration it strikes in is chance
        seen = replace(seen, optimized=old.symptom.optimized)
    is_no_steadier = old.status != "flaky" or new.status == "flaky"
    traits = {*new.traits, *new.trigger}

    def has(trigger: Traits) -> bool:
        return all(any(t == own or implies(new.op, own, t) for own in traits) for t in trigger)

    return old.op == new.op and is_no_steadier and covers(old.key, seen, has)


def lost_support(old: Report, new: Report) -> list[Lost]:
    # A graph that is unsupported does not say which of its nodes is, and a refusal shows no kernel.
    if new.graphs or old.plan.invalid or new.plan.invalid:
        return []
    ops, is_alike = filter(new.operators.get, old.operators), _draws_alike(old, new)
    return [x for op in ops for x in _lost_of(op, old.operators[op], new.operators[op], is_alike)]


def _lost_of(op: str, before: Tally, after: Tally, is_alike: bool) -> Iterator[Lost]:
    cells = {
        (version, dtype): (cell, after.grid.get(version, {}).get(dtype, {}))
        for version, row in before.grid.items()
        for dtype, cell in row.items()
        if _is_judged(cell) and (version, dtype) not in before.no_kernel
    }
    # A short run has too few cases in each cell to tell, so they are also taken together.
    is_worse = is_alike and _refuses_more(cells.values())
    lost: dict[tuple[int, bool], list[str]] = {}
    for (version, dtype), (then, now) in cells.items():
        is_gone = not _is_judged(now) and (version, dtype) in after.no_kernel
        is_more = (is_alike or not _is_judged(now)) and _refuses_more([(then, now)])
        if is_gone or is_more or (is_worse and _refused_share(now) > _refused_share(then)):
            lost.setdefault((version, _is_judged(now)), []).append(dtype)
    return (
        Lost(op, version, tuple(dtypes), in_part) for (version, in_part), dtypes in lost.items()
    )


def _is_judged(cell: Cell) -> bool:
    return any(verdict.is_judged for verdict in cell)


def _refused_share(cell: Cell) -> float:
    return cell.get(Verdict.UNSUPPORTED, 0) / (sum(cell.values()) or 1)


def _refuses_more(pairs: Iterable[tuple[Cell, Cell]]) -> bool:
    """By Fisher's exact test: the chance that so many of all the refusals fall in the later run."""
    runs = list(zip(*pairs, strict=True)) or [(), ()]
    then, now = (sum(sum(cell.values()) for cell in run) for run in runs)
    earlier, later = (sum(cell.get(Verdict.UNSUPPORTED, 0) for cell in run) for run in runs)
    refused = earlier + later
    counts = range(later, 1 + min(now, refused))
    ways = (_log_choose(now, n) + _log_choose(then, refused - n) for n in counts)
    return sum(math.exp(way - _log_choose(then + now, refused)) for way in ways) < _BY_CHANCE


def _log_choose(count: int, taken: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(taken + 1) - math.lgamma(count - taken + 1)
