"""`opdiff ops`."""

import json
import sys
import textwrap
from typing import Any

from opdiff.operators.registry import operator_names, operator_of
from opdiff.settings import load_settings
from opdiff.strategies.coverage import coverage_of, uncovered_note


def run(as_json: bool, options: dict[str, Any]) -> int:
    domains = load_settings(options).domain
    coverage = {op: coverage_of(operator_of(op)) for op in operator_names(domains)}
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
