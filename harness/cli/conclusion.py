"""How a command that the gate decides ends."""

import sys

from opdiff.core.errors import one_line
from opdiff.findings.gate import NOT_DONE, UNFINISHED, WRONG, Decision


def conclude(decision: Decision) -> int:
    """The command has shown what is wrong. This adds what was not done."""
    for reason in decision.reasons:
        is_beside_the_point = reason.text == UNFINISHED and decision.status == WRONG
        if reason.status == NOT_DONE and not is_beside_the_point:
            warn(reason.text)
    return decision.status


def warn(text: object) -> None:
    print(f"opdiff: {one_line(text, limit=2000)}", file=sys.stderr)
