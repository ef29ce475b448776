"""`opdiff bisect`."""

import json
import sys
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import tomlkit

from opdiff.backends.client import Worker
from opdiff.backends.releases import parse_release
from opdiff.backends.spec import ONNXRUNTIME
from opdiff.core.errors import OpdiffError, one_line
from opdiff.core.files import read_text, rewrite
from opdiff.core.folder import read_case, read_history
from opdiff.findings.known_file import KNOWN_FORMAT, read_known
from opdiff.judge.runner import Runner
from opdiff.reports.layout import FINDING_FILE
from opdiff.reports.store import folders_in, read_finding
from opdiff.settings import load_settings
from opdiff.triage.bisect import Outcome, Reproducer, Timeline, bisect
from opdiff.triage.known import known_files

_PLAIN = {"backend": ONNXRUNTIME, "python": None, "transform": None}


def run(
    paths: list[Path], names: list[str], write: bool, as_json: bool, options: dict[str, Any]
) -> int:
    settings = load_settings(options).model_copy(update=_PLAIN)
    releases = {parse_release(name) for text in names for name in text.replace(",", " ").split()}
    timelines = [timeline for path in paths for timeline in _timelines(path)]
    if write and not all(timeline.name.lower().endswith(".toml") for timeline in timelines):
        raise OpdiffError("--write is for known findings; `opdiff accept` makes one of a finding")

    def start(release: object) -> Runner:
        print(f"trying onnxruntime {release}", file=sys.stderr)
        own = replace(settings.backend_spec, name=f"{ONNXRUNTIME}=={release}")
        return Runner(Worker(own), settings.timeout)

    bisect(timelines, sorted(releases), start)
    if as_json:
        print(json.dumps({"format": 1, "bugs": list(map(_as_data, timelines))}, indent=1))
    for timeline in timelines:
        if not as_json:
            _print(timeline)
        if write and timeline.spans():
            _write(timeline)
    if all(o is Outcome.UNJUDGED for timeline in timelines for o in timeline.outcomes.values()):
        raise OpdiffError("none of these releases can run it")
    return 0


def _write(timeline: Timeline) -> None:
    """A variant gets its own range if some release runs it and lacks the bug that others show."""
    document = tomlkit.parse(read_text(Path(timeline.name)))  # which keeps its comments
    document["releases"] = timeline.ranges()
    for table, own in zip(document["variants"], timeline.parts(), strict=True):
        differs = any(
            o is not Outcome.UNJUDGED and o is not timeline.outcomes[r] is Outcome.HAS
            for r, o in own.outcomes.items()
        )
        if differs and own.spans() and not own.reproducers[0].intermittent:
            table["releases"] = own.ranges()
            document["format"] = KNOWN_FORMAT
        else:
            table.pop("releases", None)
    rewrite(Path(timeline.name), tomlkit.dumps(document))


def _timelines(path: Path) -> list[Timeline]:
    is_known = path.suffix.lower() == ".toml" or (path.is_dir() and not any(path.rglob("*.onnx")))
    if is_known and (files := known_files(path)):
        return [_of_known(file) for file in files]
    return [_of_folder(folder) for folder in folders_in(path)]


def _of_known(path: Path) -> Timeline:
    known = read_known(path)
    if known.backend.lower() != ONNXRUNTIME:
        raise OpdiffError(f"{path}: is of {known.backend}, but only onnxruntime has releases")
    reproducers = [
        Reproducer(v.case(), v.symptom, v.intermittent and not v.history, v.history)
        for v in known.variants
    ]
    return Timeline(str(path), reproducers)


def _of_folder(folder: Path) -> Timeline:
    symptom = read_finding(folder).variant.symptom if (folder / FINDING_FILE).is_file() else None
    case = read_case(folder, checked=symptom is None)
    return Timeline(str(folder), [Reproducer(case, symptom, history=read_history(folder))])


def _as_data(timeline: Timeline) -> dict[str, object]:
    releases = {str(release): outcome for release, outcome in sorted(timeline.outcomes.items())}
    texts = ([release and str(release) for release in span] for span in timeline.spans())
    spans = [{"first": first, "last": last, "gone_in": after} for first, last, after in texts]
    return {"path": timeline.name, "releases": releases, "spans": spans}


def _print(timeline: Timeline) -> None:
    print(one_line(timeline.name, 2000))
    for outcome, run in groupby(sorted(timeline.outcomes), timeline.outcomes.__getitem__):
        print(f"  {outcome}: {', '.join(map(str, run))}")
    for first, last, after in timeline.spans():
        end = f"last in {last}, gone in {after}" if after else f"still there in {last}"
        print(f"  first in {first}, {end}")
    if not timeline.spans():
        print("  no release that was tried has it")
