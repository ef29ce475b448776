"""Cutting text into tokens, and keeping a decoder from repeating them."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opdiff.core.dtypes import STRING
from opdiff.core.errors import NoOracle
from opdiff.core.expectation import Expectation, OneOf, Unspecified
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, require, traits
from opdiff.oracles.bounds import exactly
from opdiff.oracles.microsoft.fused import FLOAT32, INT64, named
from opdiff.oracles.onnx.text.regex import compiled, has_anchor
from opdiff.traits import Fact, Facts, Trait, about, compared, contents, count_traits, holding

TOKENIZER, REPEAT_BLOCK = named("Tokenizer", "NGramRepeatBlock")
_REQUIRED = {"mark": int, "mincharnum": int, "pad_value": str}
_Patterns = Sequence[re.Pattern[str]]

declare(
    TOKENIZER,
    inputs={"X": ("string",)},
    outputs={"Y": ("string",)},
    attributes={**_REQUIRED, "separators": list[str], "tokenexp": str},
    required=_REQUIRED,
)
declare(
    REPEAT_BLOCK,
    inputs={"input_ids": INT64, "scores": FLOAT32},
    outputs={"scores_out": FLOAT32},
    attributes={"ngram_size": int},
    required=["ngram_size"],
)


def _longest(patterns: _Patterns, text: str, start: int) -> int:
    """Where the longest match from here ends. Python's own is the first, which may be shorter."""
    live = [pattern for pattern in patterns if pattern.match(text, start)]
    ends = range(len(text), start, -1) if live else ()
    return next((end for end in ends if any(p.fullmatch(text, start, end) for p in live)), start)


def _first(patterns: _Patterns, text: str, start: int) -> int:
    return next((found.end() for p in patterns if (found := p.match(text, start))), start)


def _spans(
    patterns: _Patterns, text: str, end_of: Callable[..., int], least: int = 1
) -> Iterator[tuple[int, int]]:
    """The matches from left to right. One of fewer than `least` characters is none."""
    start = 0
    while start < len(text):
        if (end := end_of(patterns, text, start)) - start >= least:
            yield start, end
        start = end if end - start >= least else start + 1


def _matched(patterns: _Patterns, least: int, text: str) -> list[str]:
    return [text[start:end] for start, end in _spans(patterns, text, _longest, least)]


def _separated(rounds: Sequence[_Patterns], end_of: Callable[..., int], text: str) -> list[str]:
    if not rounds:
        return [text]
    cuts = [0, *(place for span in _spans(rounds[0], text, end_of) for place in span), len(text)]
    pieces = (text[start:end] for start, end in zip(cuts[::2], cuts[1::2], strict=True))
    return [token for piece in pieces for token in _separated(rounds[1:], end_of, piece)]


def _is_by_character(given: dict[str, Any]) -> bool:
    return given.get("separators") == [""] or given.get("tokenexp") == "."


@oracle(TOKENIZER, newest=1)
def tokenizer(
    ctx: Context, x: Array, *, mark: int, mincharnum: int, pad_value: str, **given: Any
) -> Expectation:
    require(x.ndim in (1, 2), "X must have rank 1 or 2")
    require(len(given) == 1 and all(given.values()), "needs either separators or tokenexp")
    if mincharnum < 1:
        return Unspecified("the text does not say which empty tokens there are")
    if not x.shape[-1]:
        return x
    texts, sources = set(x.flat), given.get("separators") or [given["tokenexp"]]
    if any(map(has_anchor, sources)):
        raise NoOracle("no oracle for an anchor in what is left of a text")
    patterns = [compiled(source, texts) for source in sources]
    # Ruling token-overlap.
    ways: list[Callable[[str], list[str]]]
    if _is_by_character(given):
        ways = [list]
    elif "tokenexp" in given:
        ways = [partial(_matched, patterns, least) for least in sorted({1, mincharnum})]
    elif any(pattern.fullmatch("") for pattern in patterns):
        return Unspecified("a separator may be empty")
    else:
        orders = [[pattern] for pattern in patterns], [patterns]
        ways = [partial(_separated, *way) for way in product(orders, (_longest, _first))]
    readings = []
    for way in ways:
        tokens = {text: [t for t in way(text) if len(t) >= mincharnum] for text in texts}
        marked = {text: ["\x02", *own, "\x03"] for text, own in tokens.items()}
        # Ruling no-tokens.
        for rows in (marked, tokens)[not mark : 1 if mark and any(tokens.values()) else 2]:
            readings += [rows] * (rows not in readings)
    return OneOf([exactly(_table(x, rows, pad_value)) for rows in readings])


def _table(x: Array, rows: dict[str, list[str]], pad: str) -> Array:
    width = max(map(len, rows.values()), default=0)
    cells = [rows[text] + [pad] * (width - len(rows[text])) for text in x.flat]
    return np.array(cells, STRING).reshape(*x.shape, width)


def _repeats(ids: Array, size: int) -> tuple[Array, Array]:
    """The sample and the last token of each n-gram that begins as its sample ends."""
    if size > ids.shape[1]:
        return np.zeros(0, int), np.zeros(0, int)
    grams = sliding_window_view(ids, size, 1)
    samples, places = np.nonzero((grams[..., :-1] == grams[:, -1:, 1:]).all(2))
    return samples, grams[samples, places, -1]


@oracle(REPEAT_BLOCK, newest=1)
def repeat_block(ctx: Context, ids: Array, scores: Array, *, ngram_size: int) -> Array:
    require(ngram_size > 0, "ngram_size must be positive")
    require(ids.ndim == scores.ndim == 2 and len(ids) == len(scores), "the batches differ")
    samples, tokens = _repeats(ids, ngram_size)
    require(((tokens >= 0) & (tokens < scores.shape[1])).all(), "a token has no score")
    blocked = scores.copy()
    blocked[samples, tokens] = -np.inf
    return blocked


@traits(TOKENIZER, replaces=[about("separators", "pad_value"), compared("tokenexp", "mincharnum")])
def tokenizer_traits(step: Step, x: Array, **given: Any) -> Iterator[Fact]:
    by_character, separators = _is_by_character(given), given.get("separators", ())
    yield "by character" if by_character else "by separators" if separators else "by tokenexp"
    sources = separators or [given["tokenexp"]]
    facts: Facts = {
        Trait("mincharnum", ">", 1): given["mincharnum"] > 1,
        "no rows": x.shape[-1] and not x.size,
        "several separators": len(separators) > 1,
        "non-ASCII pattern": not "".join(sources).isascii(),
        "alternation in pattern": "|" in "".join(sources),
        "pattern matches nothing": not by_character
        and any(compiled(source, ()).fullmatch("") for source in sources),
    }
    yield from holding(facts)


@traits(REPEAT_BLOCK, enabling=["blocks a token"], replaces=contents("input_ids"))
def repeat_block_traits(step: Step, ids: Array, _: Array, *, ngram_size: int) -> Iterator[Fact]:
    yield from count_traits("batch", len(ids))
    facts: Facts = {
        "blocks a token": _repeats(ids, ngram_size)[0].size,
        Trait("sequence", "empty"): not ids.shape[1],
        "no whole n-gram": ngram_size > ids.shape[1],
    }
    yield from holding(facts)
