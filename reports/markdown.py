"""Markdown in which text from a model or a runtime stays text."""

import re

from opdiff.core.errors import one_line


def code(text: str) -> str:
    """An inline code span, which nothing in the text can close."""
    line = one_line(text, limit=2000)
    ticks = "`" * (_longest_run(line) + 1)
    return f"{ticks} {line} {ticks}" if "`" in line else f"`{line or ' '}`"


def block(text: str, language: str = "text") -> str:
    fence = "`" * max(_longest_run(text) + 1, 3)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _longest_run(text: str) -> int:
    return max(map(len, re.findall("``*", text)), default=0)  # far quicker than `+
