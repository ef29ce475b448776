"""Turns findings into known-finding files."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import tomlkit

from opdiff.core.backend_record import BackendRecord
from opdiff.core.case import ANY, GRAPH
from opdiff.core.errors import OpdiffError
from opdiff.core.folder import read_case, read_history
from opdiff.findings.finding import Variant
from opdiff.findings.got import Got
from opdiff.findings.known_file import (
    KNOWN_FORMAT,
    KnownFinding,
    KnownVariant,
    StoredCase,
    from_release,
    toml_text,
)
from opdiff.operators.registry import operators

UNREVIEWED = "Accepted as it was found, and not yet reviewed."


class Accepted(NamedTuple):
    """A finding, and the folder of each variant that is to be accepted."""

    id: str
    backend: BackendRecord
    variants: dict[Path, Variant]


def known_findings(finding: Accepted, why: str, link: str) -> Iterator[tuple[str, KnownFinding]]:
    """One for each operator, with its name, so that each can be reported as fixed alone."""
    ops = dict.fromkeys(variant.op for variant in finding.variants.values())
    backend, stem = finding.backend, Path(finding.id).name
    for op in ops:
        if op not in (GRAPH, ANY, *operators()):
            raise OpdiffError(f"{finding.id}: {op} is not opdiff's own; name its --plugin")
        own = [_stored(folder, v) for folder, v in finding.variants.items() if v.op == op]
        is_named = len(ops) == 1 or stem.startswith(f"{op.lower()}-")
        known = KnownFinding(
            format=KNOWN_FORMAT,
            op=op,
            backend=backend.name,
            provider=backend.provider,
            releases=from_release(backend.version),
            cpu_features=backend.cpu.marks if backend.cpu else [],
            why=why,
            link=link,
            variants=own,
        )
        yield stem if is_named else f"{stem}-{op.lower()}", known


def _stored(folder: Path, variant: Variant) -> KnownVariant:
    history, evidence = read_history(folder), variant.evidence
    symptom = vars(variant.symptom) | ({"makes_nan": None} if evidence.varies else {})
    is_flaky = variant.status == "flaky"
    return KnownVariant.of(
        read_case(folder, checked=False),
        **symptom,
        got=None if is_flaky else Got.of(variant.symptom.verdict, evidence),
        trigger=variant.trigger,
        whole_operator=not variant.trigger,
        intermittent=is_flaky,
        tries=history.tries,
        before=list(map(StoredCase.of, history.before)),
    )


def extended(text: str, old: KnownFinding, new: KnownFinding) -> str:
    """A file's text with what is new put in. Its comments and its layout stay."""
    document = tomlkit.parse(text)
    seen = {_identity(variant): place for place, variant in enumerate(old.variants)}
    for variant, table in zip(new.variants, tomlkit.parse(new.to_toml())["variants"], strict=True):
        if (place := seen.get(_identity(variant))) is None:
            document["variants"].append(table)
        elif (was := old.variants[place].got) and not was.is_like(variant.got):
            document["variants"][place] = table  # it goes wrong in another way now
        else:
            continue
        document["format"] = KNOWN_FORMAT  # which reads what the older ones wrote
    for text in new.releases if old.releases else ():
        if text not in old.releases:
            document["releases"].append(text)
    if new.why not in old.why and new.why != UNREVIEWED:
        document["why"] = toml_text(new.why if old.why == UNREVIEWED else f"{old.why}\n{new.why}")
    if new.link and not old.link:
        document["link"] = new.link
    return tomlkit.dumps(document)


def _identity(variant: KnownVariant) -> object:
    return replace(variant.symptom, makes_nan=bool(variant.makes_nan)), frozenset(variant.trigger)
