"""`opdiff bisect`."""

import json
import sys
from itertools import groupby
from pathlib import Path
from typing import Any

import tomlkit

from opdiff._settings import load_settings
from opdiff.backends._releases import parse_release
from opdiff.backends._spec import ONNXRUNTIME
from opdiff.core._errors import OpdiffError, one_line
from opdiff.core._files import read_text, rewrite
from opdiff.core._folder import read_case
from opdiff.reports._layout import FINDING_FILE
from opdiff.reports._store import folders_in, read_finding
from opdiff.search._bisect import History, Outcome, Reproducer, bisect
from opdiff.search._known import known_files
from opdiff.search._known_file import read_known


def run(
    paths: list[Path], names: list[str], write: bool, as_json: bool, options: dict[str, Any]
) -> int:
    settings = load_settings(options)
    spec = settings.model_copy(update={"backend": ONNXRUNTIME, "python": None, "transform": None})
    releases = {parse_release(name) for text in names for name in text.replace(",", " ").split()}
    histories = [history for path in paths for history in _histories(path)]
    if write and not all(history.name.lower().endswith(".toml") for history in histories):
        raise OpdiffError("--write is for known findings; `opdiff accept` makes one of a finding")

    def progress(release: object) -> None:
        print(f"trying onnxruntime {release}", file=sys.stderr)

    bisect(histories, sorted(releases), spec.backend_spec, settings.timeout, progress)
    if as_json:
        print(json.dumps({"format": 1, "bugs": list(map(_as_data, histories))}, indent=1))
    for history in histories:
        if not as_json:
            _print(history)
        if write and history.spans():
            document = tomlkit.parse(read_text(Path(history.name)))  # which keeps its comments
            document["releases"] = history.ranges()
            rewrite(Path(history.name), tomlkit.dumps(document))
    if all(o is Outcome.UNJUDGED for history in histories for o in history.outcomes.values()):
        raise OpdiffError("none of these releases can run it")
    return 0


def _histories(path: Path) -> list[History]:
    is_known = path.suffix.lower() == ".toml" or (path.is_dir() and not any(path.rglob("*.onnx")))
    if is_known and (files := known_files(path)):
        return [_of_known(file) for file in files]
    return [_of_folder(folder) for folder in folders_in(path)]


def _of_known(path: Path) -> History:
    known = read_known(path)
    if known.backend.lower() != ONNXRUNTIME:
        raise OpdiffError(
            f"{path}: is of {known.backend}, and only onnxruntime has releases by name"
        )
    return History(
        str(path), [Reproducer(v.case(), v.symptom, v.intermittent) for v in known.variants]
    )


def _of_folder(folder: Path) -> History:
    symptom = read_finding(folder).variant.symptom if (folder / FINDING_FILE).is_file() else None
    return History(str(folder), [Reproducer(read_case(folder), symptom)])


def _as_data(history: History) -> dict[str, object]:
    return {
        "path": history.name,
        "releases": {
            str(release): outcome for release, outcome in sorted(history.outcomes.items())
        },
        "spans": [
            {"first": str(first), "last": str(last), "gone_in": after and str(after)}
            for first, last, after in history.spans()
        ],
    }


def _print(history: History) -> None:
    print(one_line(history.name, 2000))
    for outcome, run in groupby(sorted(history.outcomes), history.outcomes.__getitem__):
        print(f"  {outcome}: {', '.join(map(str, run))}")
    for first, last, after in history.spans():
        end = f"last in {last}, gone in {after}" if after else f"still there in {last}"
        print(f"  first in {first}, {end}")
    if not history.spans():
        print("  no release that was tried has it")
