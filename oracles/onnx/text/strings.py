"""Operators on strings."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from opdiff.core.errors import NoOracle
from opdiff.core.expectation import Expectation, OneOf, Unspecified
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import exactly
from opdiff.traits import Fact, Facts, Trait, broadcast_traits, compared, holding


def _any_of(readings: Iterable[Array], *, may_refuse: bool = False) -> OneOf:
    distinct = {(reading.shape, *reading.flat): reading for reading in readings}
    return OneOf([exactly(reading) for reading in distinct.values()], may_refuse=may_refuse)


@oracle("StringConcat", newest=20)
def string_concat(ctx: Context, x: Array, y: Array) -> Array:
    pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
    require(all(a == b or 1 in (a, b) for a, b in pairs), "the shapes do not broadcast")
    return np.asarray(x + y, object)


@traits("StringConcat")
def string_concat_traits(step: Step, x: Array, y: Array) -> Iterator[Fact]:
    return broadcast_traits(X=x.shape, Y=y.shape)


@oracle("StringSplit", newest=20)
def string_split(
    ctx: Context, x: Array, *, delimiter: str = "", maxsplit: int | None = None
) -> tuple[Expectation, ...]:
    if maxsplit is not None and maxsplit < 0:
        return (Unspecified("a negative number of splits"),) * 2
    texts, most = x.ravel().tolist(), -1 if maxsplit is None else maxsplit
    if delimiter:
        # Ruling split-empty: "" is one empty substring, or none.
        split = [text.split(delimiter, most) for text in texts]
        readings = [split, [[] if parts == [""] else parts for parts in split]]
    else:
        # Rulings whitespace and split-suffix.
        options = product((re.UNICODE, re.ASCII), (r"\A\s+|\s+\Z", r"\A\s+"))
        readings = [[_words(text, most, *option) for text in texts] for option in options]

    def padded(split: list[list[str]]) -> Array:
        width = max(map(len, split), default=0)
        rows = [parts + [""] * (width - len(parts)) for parts in split]
        return np.array(rows, object).reshape(*x.shape, width)

    counts = (np.array(list(map(len, split)), np.int64).reshape(x.shape) for split in readings)
    return _any_of(map(padded, readings)), _any_of(counts)


def _words(text: str, most: int, flags: int, ends: str) -> list[str]:
    text = re.sub(ends, "", text, flags=flags)
    parts = re.split(r"\s+", text, maxsplit=max(most, 0), flags=flags) if most else [text]
    return [part for part in parts if part]


@traits(
    "StringSplit",
    replaces=[
        compared("delimiter"),
        *(Trait("maxsplit", "=", n) for n in (*range(1, 10), 2**63 - 1)),
    ],
)
def string_split_traits(
    step: Step, x: Array, delimiter: str = "", maxsplit: int | None = None
) -> Iterator[Fact]:
    yield "split on a delimiter" if delimiter else "split on whitespace"
    if len(delimiter.encode()) > 1:
        yield "delimiter of several bytes"
    gap = re.escape(delimiter) or r"\s"
    patterns = {
        "leading separator": rf"\A{gap}",
        "trailing separator": rf"{gap}\Z",
        "consecutive separators": gap * 2,
        "only separators": rf"\A({gap})+\Z",
    }
    if not delimiter:
        patterns["whitespace other than spaces"] = r"[^\S ]"
    for fact, pattern in patterns.items():
        if any(map(re.compile(pattern).search, x.flat)):
            yield fact
    most = max((len(text.split(delimiter or None)) for text in x.flat), default=0)
    if maxsplit is not None and most > maxsplit + 1:
        yield "maxsplit reached"


_Change = Callable[[str], str]


def _by_letter(change: _Change, highest: str) -> _Change:
    """Changes only the letters up to `highest` that stay one letter."""
    return lambda text: "".join(
        change(letter) if letter <= highest and len(change(letter)) == 1 else letter
        for letter in text
    )


@oracle("StringNormalizer", newest=10)
def string_normalizer(
    ctx: Context,
    x: Array,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> OneOf:
    require(x.ndim and x.shape[:-1] in ((), (1,)), "X must have shape [C] or [1, C]")
    require(case_change_action in ("NONE", "LOWER", "UPPER"), "unknown case_change_action")
    if locale.startswith(("tr", "az", "lt")):
        raise NoOracle(f"no oracle for the letters of {locale}")
    # Ruling letter-case: ß may become SS or stay, and a locale without UTF-8 may know ASCII only.
    alphabets = ["\U0010ffff", "z"] if locale and "utf" not in locale.lower() else ["\U0010ffff"]
    cases: list[tuple[_Change, _Change]] = [(str.lower, str.upper)]
    cases += [(_by_letter(str.lower, last), _by_letter(str.upper, last)) for last in alphabets]

    readings = [x] if not x.size else []  # Ruling no-words: none was dropped, or all were.
    for lower, upper in cases[: 1 if "".join([*x.flat, *stopwords]).isascii() else None]:
        change = {"NONE": str, "LOWER": lower, "UPPER": upper}[case_change_action]
        for fold in [str] if is_case_sensitive else [lower, upper]:
            dropped = set(map(fold, stopwords))
            results = {word: change(word) for word in set(x.flat) if fold(word) not in dropped}
            kept = [results[word] for word in x.flat if word in results] or [""]
            readings.append(np.array(kept, object).reshape(*x.shape[:-1], -1))
    # Ruling locale: names other than C's are "environment dependent".
    return _any_of(readings, may_refuse=not x.size or locale.split(".")[0] not in ("", "C"))


@traits("StringNormalizer")
def string_normalizer_traits(step: Step, x: Array, **attributes: Any) -> Iterator[Fact]:
    fold = str if attributes["is_case_sensitive"] else str.lower
    stopwords = [fold(word) for word in attributes.get("stopwords", ())]
    dropped = [fold(word) in stopwords for word in x.flat]
    facts: Facts = {
        "a word dropped": any(dropped),
        "all words dropped": any(dropped) and all(dropped),
        "repeated stopword": len(set(stopwords)) < len(stopwords),
        Trait("stopword", "empty"): "" in stopwords,
        "non-ASCII stopword": not "".join(stopwords).isascii(),
    }
    yield from holding(facts)
