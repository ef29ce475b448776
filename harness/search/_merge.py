"""Puts together what separate jobs or shards have found."""

from collections.abc import Mapping
from pathlib import Path

from opdiff.core._errors import OpdiffError
from opdiff.core._finding import Key, Variant
from opdiff.core._report import Fault, GraphTally, Report, Tally
from opdiff.search._grouping import group

_MOST_FAULTS = 20


def add_variant(variants: dict[Key, Variant], new: Variant) -> None:
    """Of two with the same key, the smaller reproducer is kept."""
    old = variants.get(new.key)
    if old is None:
        variants[new.key] = new
        return
    kept = min(old, new, key=lambda variant: (variant.size, variant.evidence.model))
    kept.cases, kept.found_after = old.cases + new.cases, min(old.found_after, new.found_after)
    variants[new.key] = kept


def add_fault(faults: list[Fault], new: Fault) -> None:
    same = next((f for f in faults if (f.op, f.error) == (new.op, new.error)), None)
    if same or len(faults) >= _MOST_FAULTS:
        (same or faults[-1]).cases += new.cases
    else:
        faults.append(new)


def merge(reports: Mapping[Path, Report]) -> Report:
    """One report, as if one run had done the work of all of them."""
    _check_mergeable(reports)
    parts = sorted(reports.values(), key=_shards_of)
    first = parts[0]
    merged = Report(
        opdiff=first.opdiff,
        seed=first.seed,
        model=first.model,
        backend=first.backend,
        plan=first.plan.model_copy(
            update={
                "ops": sorted({op for part in parts for op in part.plan.ops}),
                "strict": any(part.plan.strict for part in parts),
                "shard": (1, 1),
            }
        ),
        started=min(part.started for part in parts),
        seconds=max(part.seconds for part in parts),  # shards run side by side
        shards=[shard for part in parts for shard in _shards_of(part)],
    )
    variants: dict[Key, Variant] = {}
    for part in parts:
        for op, tally in part.operators.items():
            merged.operators.setdefault(op, Tally()).add(tally)
        if part.graphs:
            merged.graphs = merged.graphs or GraphTally()
            merged.graphs.add(part.graphs)
        for variant in (variant for finding in part.findings for variant in finding.variants):
            add_variant(variants, variant)
        for fault in part.faults:
            add_fault(merged.faults, fault)
    merged.findings = group(variants.values())
    still_there = {variant.known.name for variant in variants.values() if variant.known}
    fixed = {entry.name: entry for part in parts for entry in part.fixed}
    merged.fixed = [entry for name, entry in fixed.items() if name not in still_there]
    merged.finished = all(part.finished for part in parts) and not missing_shards(merged)
    return merged


def missing_shards(report: Report) -> list[str]:
    present = {(index, count) for _, index, count in _shards_of(report)}
    counts = sorted({count for _, count in present})
    return [f"{i}/{n}" for n in counts for i in range(1, n + 1) if (i, n) not in present]


def _shards_of(report: Report) -> list[tuple[int, int, int]]:
    return report.shards or [(report.seed, *report.plan.shard)]


def _check_mergeable(reports: Mapping[Path, Report]) -> None:
    first_path, first = next(iter(reports.items()))
    seen: dict[object, Path] = {}
    for path, report in reports.items():
        tested = [(str(b), b.provider, b.options) for b in (report.backend, first.backend)]
        if tested[0] != tested[1]:
            raise OpdiffError(
                f"{first_path} tested {first.backend} {first.backend.provider} but {path} tested "
                f"{report.backend} {report.backend.provider}; use `opdiff compare` for those"
            )
        plan = report.plan
        if report.model and len(reports) > 1:
            raise OpdiffError(f"{path} is the check of a model, which is no shard of a run")
        if plan.graphs != first.plan.graphs:
            raise OpdiffError(f"only one of {first_path} and {path} is a run of graphs")
        scopes = [tuple(plan.ops)] if plan.graphs else plan.ops
        for work in ((op, *shard) for op in scopes for shard in _shards_of(report)):
            other = seen.setdefault((work, *plan.dtypes, *plan.opsets), path)
            if other != path:
                raise OpdiffError(f"{other} and {path} hold the same cases: same seed, same shard")
