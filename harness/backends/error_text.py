"""Reduces a runtime's error to the words that stay the same from case to case."""

import re

from opdiff.backends.worker.onnxruntime.errors import unnamed, unwrapped
from opdiff.core.errors import one_line

_PARTICULARS = re.compile(
    r"""
      \S*[/\\]\S+\.\w+(:\d+)?        # a source file
    | (?<!\w)'[^']*'(\ \(\w+\))?     # a quoted name, and the operator of that node
    | "[^"]*"
    | \b(b?float|u?int|complex)\d+\w* | \b(float|double|bool)\b
    | 0x[0-9a-f]+
    | -?\d+(\.\d+)?(e[-+]?\d+)?
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LIST = re.compile(r"[\[({][\s#,?]*[\])}]|#([\s,x]+#)+")


def error_gist(message: str) -> str:
    """An error without the paths, names, types, numbers and shapes of the case at hand."""
    text = unwrapped(message[:4000])  # for any backend, since many are built on onnxruntime
    text = _LIST.sub("#", _LIST.sub("#", _PARTICULARS.sub("#", text)))
    return unnamed(one_line(text.lstrip("# "), limit=200))
