"""Reads what format 1 stored otherwise: traits as words, and optimizers by their full names."""

import re
from functools import lru_cache
from typing import Any

from opdiff.core.trait import ALL_AXES, Trait

_OP = r"(?:[a-z_]\w*\.)*[A-Z]\w*"
_KINDS = "to|from|type|inside|activation|kept axis|casts"
# Each is a relation, or None if the group of that name gives it, and the words for it.
_FORMS: list[tuple[Any, str]] = [
    ("holds", "(?P<subject>empty set|constant first)"),
    ("node", f"(?P<op>{_OP})"),
    ("reads", rf"(?P<value>{_OP}) -> (?P<op>{_OP})(\.(?P<subject>\w+))?"),
    ("reaches", r"(?P<subject>.+) has magnitude>=(?P<value>2\^\d+)"),
    ("has", "(?P<subject>[^=]+?) has (?P<value>.+)"),
    (None, "(?P<subject>[^=]+?)(?P<relation>!=|>=|[<>=])(?P<value>.*)"),
    (None, r"(?P<subject>\w+) (?P<relation>set|absent|in use|given|omitted|wanted|not 0)"),
    (None, r"(?P<subject>\w+) (?P<relation>not constant)"),
    (None, "(?P<subject>.+) (?P<relation>lacks axes|broadcast)( (?P<value>from one element))?"),
    (None, r"(?P<relation>constant) (?P<subject>\w+)( (?P<value>from a node|also an input))?"),
    (None, r"(?P<relation>no|empty|negative|extreme) (?P<subject>\w+)"),
    ("kind", f"(?P<subject>{_KINDS}) (?P<value>.+)"),
    ("holds", "(?P<subject>.*)"),
]


@lru_cache(maxsize=4096)
def trait_in(words: str) -> Trait:
    """Pasted text brings other spaces with it, so any will do."""
    words, op = " ".join(words.split()), ""
    if about := re.fullmatch(f"({_OP}): (.+)", words):
        op, words = about.groups()
    if scalar := re.fullmatch(r"(\w+) is a scalar", words):
        return Trait(scalar[1], "lacks axes", ALL_AXES, op)
    relation, match = next((r, m) for r, form in _FORMS if (m := re.fullmatch(form, words)))
    parts = {name: text.strip() for name, text in match.groupdict().items() if text}
    kind: Any = relation or parts["relation"]
    value = _number(parts.get("value", ""))
    return Trait(parts.get("subject", ""), kind, value, parts.get("op", op))


def _number(text: str) -> int | float | str:
    if number := re.fullmatch(r"(2\^)?(-?\d{1,19})", text):
        return 2 ** min(int(number[2]), 64) if number[1] else int(number[2])
    return float(text) if re.fullmatch(r"\d+\.\d+", text) else text


def families_in(optimizers: str) -> str:
    """Only onnxruntime had optimizers, and it runs some again under a longer name."""
    names = (re.sub(r"(L[12]|_\w+ExecutionProvider)$", "", name) for name in optimizers.split("+"))
    return "+".join(dict.fromkeys(names))
