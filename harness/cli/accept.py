"""`opdiff accept`."""

import shlex
from pathlib import Path
from typing import Any

import tomlkit
from packaging.version import InvalidVersion, Version

from opdiff.core.errors import OpdiffError
from opdiff.core.files import read_text, rewrite, write_atomically
from opdiff.core.folder import read_case, read_history
from opdiff.findings import known_file
from opdiff.findings.known_file import KNOWN_FORMAT, KnownFinding, KnownVariant, read_known
from opdiff.reports.store import read_finding
from opdiff.settings import load_settings

_DEFAULT_FOLDER = Path("opdiff-known")


def run(path: Path, why: str, link: str, folder: Path | None, options: dict[str, Any]) -> int:
    if not why.strip():
        raise OpdiffError("--why is empty: say why this is a bug, from the specification")
    path = path.parent if path.is_file() else path
    stored = read_finding(path)
    others = [path / other for other in stored.others if (path / other).is_dir()]
    variants = [_variant(home) for home in (path, *others)]

    configured = load_settings(options).known
    folder = folder or (configured[0] if configured else _DEFAULT_FOLDER)
    target = folder / f"{Path(stored.id).name}.toml"
    known = KnownFinding(
        format=KNOWN_FORMAT,
        op=stored.variant.op,
        backend=stored.backend.name,
        provider=stored.backend.provider,
        releases=_from_release(stored.backend.version),
        why=why,
        link=link,
        variants=variants,
    )
    if target.exists():  # someone may have edited it, so it is added to and not replaced
        rewrite(target, _extended(target, known))
    else:
        write_atomically(target, known.to_toml().encode())
    print(f"wrote {target}")
    if folder not in configured:
        print(f"use it with --known {shlex.quote(str(folder))}, or as `known` in [tool.opdiff]")
    return 0


def _variant(folder: Path) -> KnownVariant:
    variant, history = read_finding(folder).variant, read_history(folder)
    if not variant.trigger:
        kind = "is flaky, with" if variant.status == "flaky" else "has"
        risk = f"accepting it would silence all of {variant.op}"
        raise OpdiffError(f"{folder}: {kind} no trigger, so {risk}")
    if history.before:
        raise OpdiffError(f"{folder}: is flaky, and a known finding cannot hold the earlier cases")
    case = read_case(folder, checked=False)
    return KnownVariant.of(variant.symptom, variant.trigger, case, history.tries)


def _from_release(version: str) -> list[str]:
    """Open-ended, since a release that fixes the bug is noticed by replaying it."""
    try:
        return [f">={Version(version).public}"]
    except InvalidVersion:
        return []


def _extended(path: Path, new: KnownFinding) -> str:
    """The file's text with what is new put in. Its comments and its layout stay."""
    old, document = read_known(path), tomlkit.parse(read_text(path))
    if (old.backend, old.provider) != (new.backend, new.provider):
        raise OpdiffError(f"{path}: already there for {old.backend}; choose another --known")
    seen = [(variant.symptom, set(variant.trigger)) for variant in old.variants]
    for variant, table in zip(new.variants, tomlkit.parse(new.to_toml())["variants"], strict=True):
        if (variant.symptom, set(variant.trigger)) not in seen:
            document["format"] = KNOWN_FORMAT  # which reads what the older ones wrote
            document["variants"].append(table)
    for text in new.releases if old.releases else ():
        if text not in old.releases:
            document["releases"].append(text)
    if new.why not in old.why:
        document["why"] = known_file.toml_text(f"{old.why}\n{new.why}")
    if new.link and not old.link:
        document["link"] = new.link
    return tomlkit.dumps(document)
