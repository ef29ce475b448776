"""Puts together what separate jobs or shards have found."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from opdiff.core.case import ANY
from opdiff.core.errors import OpdiffError, one_line
from opdiff.findings.finding import Key, Variant
from opdiff.findings.grouping import group
from opdiff.findings.report import Fault, GraphTally, Report, Tally

_MOST_FAULTS = 20


def add_variant(variants: dict[Key, Variant], new: Variant) -> None:
    """Of two with the same key, the smaller reproducer is kept."""
    old = variants.get(new.key)
    if old is None:
        variants[new.key] = new
        return
    kept = min(old, new, key=lambda variant: (variant.size, variant.evidence.model))
    kept.cases, kept.found_after = old.cases + new.cases, min(old.found_after, new.found_after)
    kept.untested, kept.carried = old.untested + new.untested, old.carried and new.carried
    kept.ops = sorted({*old.ops, *new.ops}) if kept.op == ANY else kept.ops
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
    parts = sorted(reports.values(), key=lambda part: (bool(part.plan.replayed), _shards_of(part)))
    first = parts[0]
    asked = {
        "ops": sorted({op for part in parts for op in part.plan.ops}),
        "named": sorted({op for part in parts for op in part.plan.named}),
        "strict": any(part.plan.strict for part in parts),
        "shard": (1, 1),
    }
    merged = Report(
        opdiff=first.opdiff,
        seed=first.seed,
        model=first.model,
        backend=first.backend,
        plan=first.plan.model_copy(update=asked),
        started=min(part.started for part in parts),
        seconds=max(part.seconds for part in parts),  # shards run side by side
        shards=[shard for part in parts for shard in _shards_of(part)],
        features=sorted({name for part in parts for name in part.features}),
        left_out=sorted({name for part in parts for name in part.left_out}),
        lost_support=sorted({lost for part in parts for lost in part.lost_support}),
        raised_timeout=max(part.raised_timeout for part in parts),
        stalls=sum(part.stalls for part in parts),
        unshrunk=sum(part.unshrunk for part in parts),
        missing_shards=_missing_shards(parts),
        has_unfinished_shard=any(part.was_cut_short for part in parts),
        not_done=list(dict.fromkeys(text for part in parts for text in part.not_done)),
    )
    variants: dict[Key, Variant] = {}
    for part in parts:
        merged.count_filters(part.judged_by_filter)
        # Replayed cases must not make up for an operator that no shard judged.
        is_counted = bool(part.plan.replayed) == bool(first.plan.replayed)
        for op, tally in part.operators.items() if is_counted else ():
            merged.operators.setdefault(op, Tally()).add(tally)
        if part.graphs:
            merged.graphs = merged.graphs or GraphTally()
            merged.graphs.add(part.graphs)
        for variant in (variant for finding in part.findings for variant in finding.variants):
            add_variant(variants, variant)
        for fault in part.faults:
            add_fault(merged.faults, fault)
    still_there = {variant.known.name for variant in variants.values() if variant.known}
    fixed = {entry.name: entry for part in parts for entry in part.fixed}
    merged.fixed = [entry for name, entry in fixed.items() if name not in still_there]
    merged.findings = group(variants.values(), merged.fixed)
    merged.finished = not (merged.has_unfinished_shard or merged.missing_shards)
    return merged


def _missing_shards(parts: Iterable[Report]) -> list[str]:
    """The parts may be of several runs, with other filters or seeds. Each must be whole."""
    runs: dict[tuple[str, int], Counter[int]] = defaultdict(Counter)
    for part in parts:
        filters = ", ".join(map(str, (*part.plan.ops, *part.plan.dtypes, *part.plan.opsets)))
        filters = "mistakes in " * part.plan.invalid + filters
        for _, index, count in _shards_of(part):
            runs[filters, count][index] += 1
    return [
        f"{index}/{count}" + f" of the run of {one_line(filters, 60)}" * (len(runs) > 1)
        for (filters, count), present in runs.items()
        for index in range(1, count + 1)
        if present[index] < max(present.values())
    ]


def _shards_of(report: Report) -> list[tuple[int, int, int]]:
    return report.shards or ([] if report.plan.replayed else [(report.seed, *report.plan.shard)])


def _check_mergeable(reports: Mapping[Path, Report]) -> None:
    first_path, first = min(reports.items(), key=lambda item: bool(item[1].plan.replayed))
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
        if plan.graphs != first.plan.graphs and not plan.replayed:
            raise OpdiffError(f"only one of {first_path} and {path} is a run of graphs")
        scopes = [tuple(plan.ops)] if plan.graphs else plan.ops
        for work in ((op, *shard) for op in scopes for shard in _shards_of(report)):
            filters = plan.invalid, *plan.dtypes, *plan.opsets, *plan.without
            other = seen.setdefault((work, *filters), path)
            if other != path:
                raise OpdiffError(f"{other} and {path} hold the same cases: same seed, same shard")
