"""Puts together what separate jobs or shards have found."""

from opdiff.core._finding import Key, Variant
from opdiff.core._report import Fault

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
