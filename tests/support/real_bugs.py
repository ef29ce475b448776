"""Small models that some release of onnxruntime gets wrong, with their model-labelled results."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from onnx import parser

from opdiff import Case
from opdiff.findings.known_file import StoredTensor

FOLDER = Path(__file__).parent.parent / "real_bugs"
GRAPHS, MISTAKEN = FOLDER / "graphs", FOLDER / "mistaken"


@dataclass(eq=False)
class RealBug:
    name: str
    ops: list
    case: Case
    expected: list
    fails_on: list  # releases
    passes_on: list
    signs: list  # traits that any case of this bug has, and that tell it from the operator's others
    ruling: str  # for a disputed case: the ruling's name
    verdict: str  # what onnxruntime's result counts as, if it is disputed or the signs cannot tell


def real_bugs(folder=FOLDER):
    return [_read(path) for path in sorted(folder.glob("*.toml"))]


def _read(path):
    data = tomllib.loads(path.read_text())
    inputs, expected = (
        [StoredTensor(**t).array() for t in data.get(k, [])] for k in ("inputs", "expected")
    )
    return RealBug(
        path.stem,
        data.get("ops") or [data["op"]],
        Case(parser.parse_model(data["model"]), (tuple(inputs),), mistake=data.get("mistake", "")),
        expected,
        data.get("fails_on", []),
        data.get("passes_on", []),
        data.get("signs", []),
        data.get("ruling", ""),
        data.get("verdict", ""),
    )
