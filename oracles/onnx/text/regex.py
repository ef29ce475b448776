"""RegexFullMatch: the part of RE2's syntax that translates into Python's with the same meaning."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from opdiff.core.errors import NoOracle
from opdiff.core.expectation import Unspecified
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, traits
from opdiff.traits import Fact, Facts, Trait, compared, holding

# RE2's classes are ASCII, and its \s has no vertical tab.
_CLASSES = {
    "d": "0-9",
    "w": "0-9A-Za-z_",
    "s": r"\t\n\f\r ",
    "digit": "0-9",
    "alpha": "A-Za-z",
    "alnum": "0-9A-Za-z",
    "lower": "a-z",
    "upper": "A-Z",
    "space": r"\t\n\v\f\r ",
}
_ANCHORS = {"^": r"\A", r"\A": r"\A", "$": r"\Z", r"\z": r"\Z", r"\b": r"(?a:\b)"}
_ANCHORS[r"\B"] = r"(?!(?a:\b))"

_ESCAPE = r"\\[!-/:-@\[-`{-~aftnrv]|\\x[0-7][0-9a-fA-F]"
_MEMBER = rf"(?:{_ESCAPE}|[^\\\[\]-])"
_ITEM = re.compile(
    rf"\\(?P<perl>[dwsDWS])|\[:(?P<posix>digit|alpha|alnum|lower|upper|space):\]"
    rf"|{_MEMBER}(?:-{_MEMBER})?|-(?=\])"
)
_TOKEN = re.compile(
    rf"(?P<anchor>[$^]|\\[AzbB])|(?P<perl_class>\\[dwsDWS])|(?P<set>\[\^?(?:{_ITEM.pattern})+\])"
    r"|(?P<repeat>(?:[*+?]|\{(?:0|[1-9]\d?)(?:,(?:0|[1-9]\d?)?)?\})\??(?![*+?{]))"
    r"|(?P<flag>\A\(\?[is]+\))|(?P<group>\((?:\?[is]*:|\?P<[a-z]+>|(?!\?))|\))"
    rf"|(?P<alternation>\|)|(?P<dot>\.)|(?P<escape>{_ESCAPE})|(?P<literal>[^\\\[*+?({{])"
    r"|(?P<unknown>(?s:.))"
)
# Beyond Latin-1, Python folds some letters, such as the dotless i, that RE2 does not.
_LAST_FOLDED = "\xff"


def _one_character(text: str) -> str:
    """A set or a class. Each item stands alone, since a negated one cannot be written in a set."""
    negated, options = text.startswith("[^"), []
    for item in _ITEM.finditer(text, text.startswith("[") + negated):
        name = item["perl"] or item["posix"]
        members = "^" * name.isupper() + _CLASSES[name.lower()] if name else item[0]
        options.append(f"[\\{members}]" if item[0][0] == "^" else f"[{members}]")
    return f"(?:(?{'!' if negated else '='}{'|'.join(options)})(?s:.))"


def _translated(token: re.Match[str]) -> str:
    match token.lastgroup:
        case "unknown":
            raise NoOracle(f"no oracle for the RE2 syntax at {token.string[token.start() :]!r}")
        case "anchor":
            return f"(?:{_ANCHORS[token[0]]})"
        case "set" | "perl_class":
            return _one_character(token[0])
        case _:
            return token[0]


def has_anchor(pattern: str) -> bool:
    return any(token.lastgroup == "anchor" for token in _TOKEN.finditer(pattern))


def compiled(pattern: str, texts: Iterable[str]) -> re.Pattern[str]:
    """Raises NoOracle unless it means the same in Python, on these texts."""
    letters = set(pattern).union(*texts) if re.search(r"\(\?s?i", pattern) else set()
    if any(letter > _LAST_FOLDED and letter.lower() != letter.upper() for letter in letters):
        raise NoOracle("no oracle for RE2's case folding beyond Latin-1")
    try:
        return re.compile(_TOKEN.sub(_translated, pattern))
    except re.error as error:
        raise NoOracle(f"no oracle for this pattern: {error.msg}") from None


@oracle("RegexFullMatch", newest=20)
def regex_full_match(ctx: Context, x: Array, *, pattern: str | None = None) -> Array | Unspecified:
    if pattern is None:
        return Unspecified("there is no pattern, and it has no default")
    texts = set(x.flat)
    matching = set(filter(compiled(pattern, texts).fullmatch, texts))
    return np.array([text in matching for text in x.flat], bool).reshape(x.shape)


@traits("RegexFullMatch", replaces=compared("pattern"))
def regex_full_match_traits(step: Step, x: Array, pattern: str = "") -> Iterator[Fact]:
    kinds = {str(token.lastgroup) for token in _TOKEN.finditer(pattern)} - {"literal"}
    yield from (f"{kind.replace('_', ' ')} in pattern" for kind in kinds)
    facts: Facts = {
        Trait("pattern", "empty"): not pattern,
        "non-ASCII pattern": not pattern.isascii(),
        "newline in text": any("\n" in text for text in x.flat),
    }
    yield from holding(facts)
