"""`opdiff ops`."""

import json
import sys
import textwrap
from typing import Any

from opdiff.core.dtypes import dtype_name
from opdiff.operators.registry import Operator, operator_names, operator_of
from opdiff.operators.schemas import opsets_by_version
from opdiff.settings import load_settings
from opdiff.strategies.coverage import uncovered_note


def run(as_json: bool, options: dict[str, Any]) -> int:
    load_settings(options)
    coverage = {op: _coverage(operator_of(op)) for op in operator_names()}
    if note := uncovered_note():
        print(f"opdiff: {note}", file=sys.stderr)
    if as_json:
        print(json.dumps(coverage, indent=1))
        return 0
    for op, covered in coverage.items():
        print(op)
        for heading in ("versions", "dtypes", "not_covered"):
            if items := ", ".join(map(str, covered[heading])):
                label = f"  {heading.replace('_', ' '):12}"
                print(textwrap.fill(items, 100, initial_indent=label, subsequent_indent=" " * 14))
    return 0


def _coverage(operator: Operator) -> dict[str, list[int] | list[str] | dict[int, list[str]]]:
    by_version = {v: list(map(dtype_name, operator.dtypes(v))) for v in operator.versions}
    in_onnx = opsets_by_version(operator.id)
    return {
        "versions": list(by_version),
        "dtypes": sorted({name for names in by_version.values() for name in names}),
        "dtypes_by_version": by_version,
        "not_covered": [version for version in in_onnx if version not in by_version],
    }
