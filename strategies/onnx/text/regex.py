"""RegexFullMatch: patterns from a small grammar, with texts that match them or nearly do."""

import numpy as np

from opdiff.operators import generator
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.text.strings import add_words

# Each with texts that it matches, and one that another dialect, or a careless reading, would.
_ATOMS = {
    "a": ("a", "a", "A"),
    "b": ("b", "b", "B"),
    ".": ("c", "中", "\n"),
    "é": ("é", "é", "É"),
    "😀": ("😀", "😀", "😁"),
    r"\.": (".", ".", "a"),
    r"\x41": ("A", "A", "a"),
    r"\n": ("\n", "\n", "n"),
    r"\d": ("0", "9", "\u0663"),
    r"\w": ("_", "Z", "é"),
    r"\s": (" ", "\t", "\v"),
    r"\W": ("-", "é", "a"),
    r"\S": ("a", "\v", " "),
    "[a-c]": ("a", "c", "d"),
    "[^a]": ("\n", "😀", "a"),
    r"[\d.-]": ("-", "7", "/"),
    "[à-ü]": ("é", "ü", "É"),
    "[[:alpha:]]": ("q", "Q", "é"),
    "(a|ab)": ("a", "ab", "b"),
    "(?:ab)": ("ab", "ab", "a"),
    "(b|)": ("", "b", "|"),
    "(?P<n>c)": ("c", "c", "n"),
    "(?i:a)": ("a", "A", "b"),
    "^": ("", "", "\n"),
    "$": ("", "", "\n"),
    r"\b": ("", "", " "),
    r"\B": ("", "", " "),
    r"\z": ("", "", "\n"),
}
# Each with the least and the most times that a text repeats the atom.
_REPEATS = {
    "": (1, 1),
    "*": (0, 3),
    "+": (1, 3),
    "?": (0, 1),
    "{2}": (2, 2),
    "{1,2}": (1, 2),
    "{2,}": (2, 3),
    "*?": (0, 2),
    "+?": (1, 17),
}


@generator("RegexFullMatch")
def regex_full_match(d: Draft) -> None:
    choose = d.choices
    shape = d.shape("x", limit=512)
    count = 0 if choose.flag("empty pattern", 2) else choose.integer("pieces", 1, 4)
    pieces = [
        (
            choose.pick(f"atom {i}", dict.fromkeys(_ATOMS, 1) | {"a": 3, ".": 3}),
            choose.pick(f"repeat {i}", dict.fromkeys(_REPEATS, 1) | {"": 8}),
        )
        for i in range(count)
    ]
    # Python takes a group's name only once.
    pattern = "".join(a.replace("<n>", f"<{'n' * (i + 1)}>") + r for i, (a, r) in enumerate(pieces))
    flags = choose.pick("flags", {"": 8, "(?i)": 1, "(?s)": 1})
    d.set("pattern", flags + pattern + choose.pick("alternative", {"": 8, "|b": 1, "|": 1}))

    rng = d.rng()

    def text(*, careless: bool = False, extra: int = 0) -> str:
        """A text that matches, or does but for one piece."""
        parts, odd = [], rng.integers(max(count, 1))
        for i, (atom, repeat) in enumerate(pieces):
            times = rng.choice(_REPEATS[repeat]) + extra * (i == odd)
            parts.append(_ATOMS[atom][2 if careless and i == odd else rng.integers(2)] * times)
        return "".join(parts)

    texts = [text(), text() + "x", "x" + text(), text(careless=True), text(extra=1)]
    texts += [text(extra=-1), text(), text() + "\n", text(careless=True), text(), "", "b"]
    add_words(d, shape, texts)
    d.output("y", len(shape), np.dtype(bool))
