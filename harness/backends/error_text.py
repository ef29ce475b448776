"""Reduces a runtime's error to the words that stay the same from case to case."""

import re

from opdiff.core.errors import one_line

# onnxruntime wraps an error once for each node around it, in a class that differs by release.
_WRAPPING = re.compile(
    r"^.*(Status Message:|inferencing failed:|\) , Error|\[ONNXRuntimeError\] : \d+ : \w+ :)",
    re.DOTALL,
)
_CPP_FUNCTION = re.compile(
    r"\.(cc|cpp|h):\d+ [^()]*::[^()]*(\([^()]*\))+(::<lambda\([^()]*\)>)*( const)?"
    r"( \[with [^\]]*\])?"
)
_PARTICULARS = re.compile(
    r"""
      \S*[/\\]\S+\.\w+(:\d+)?        # a source file
    | (?<!\w)'[^']*'(\ \(\w+\))?     # a quoted name, and the operator of that node
    | "[^"]*"
    | \b(b?float|u?int|complex)\d+\w* | \b(float|double|bool)\b
    | (?<==)N\d+onnxruntime\w+       # a mangled type
    | 0x[0-9a-f]+
    | -?\d+(\.\d+)?(e[-+]?\d+)?
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NAME = re.compile(r"\b([Nn]ode|arg|input parameter|Missing Input:) (\([^()]*\)|(?<=: )\S+)")
_LIST = re.compile(r"[\[({][\s#,?]*[\])}]|#([\s,x]+#)+")


def error_gist(message: str) -> str:
    """An error without the paths, names, types, numbers and shapes of the case at hand."""
    text = _CPP_FUNCTION.sub(r".\1", _WRAPPING.sub("", message[:4000]))
    text = _LIST.sub("#", _LIST.sub("#", _PARTICULARS.sub("#", text)))
    return one_line(text.lstrip("# "), limit=200)


def unnamed(gist: str) -> str:
    """Also without the names of nodes and values, which the same bug may meet under others."""
    return _NAME.sub(r"\1 #", gist)
