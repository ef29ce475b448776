"""Operators on strings, and n-gram counts."""

import math
from collections.abc import Sequence
from itertools import accumulate, product
from typing import Any

import numpy as np

from opdiff.core.dtypes import STRING
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import SMALL, Shape

_ROW = odds({1: 2, 2: 3, 3: 4, 4: 4, 5: 4, 6: 3, 7: 3, 10: 3})


def add_words(d: Draft, shape: Shape, words: Sequence[Any]) -> None:
    x = _arranged(d, shape, words)
    d.tensor("x", shape, adjust=lambda _: x)


def _arranged(d: Draft, shape: Shape, words: Sequence[Any]) -> Array:
    """These words, in turn or at random."""
    size = math.prod(shape)
    if d.choices.flag("x shuffled", 60):
        order = d.rng().integers(0, len(words), size)
    else:
        order = (np.arange(size) + d.choices.integer("first word", 0, len(words) - 1)) % len(words)
    return np.array(words, d.dtype)[order].reshape(shape)


@generator("StringConcat")
def string_concat(d: Draft) -> None:
    shape = d.shape("x", limit=1024)
    other = d.broadcast("y", "x", shape, both_ways=True, limit=4096)
    shapes = (other, shape) if d.choices.flag("swapped", 35) else (shape, other)
    d.tensor("x", shapes[0])
    d.tensor("y", shapes[1])
    d.output("z", max(len(shape), len(other)))


@generator("StringSplit")
def string_split(d: Draft) -> None:
    choose = d.choices
    shape = d.shape("x", limit=256)
    delimiters = {"": 14, ",": 4, " ": 2, "--": 3, "aba": 2, "é": 1, "。": 1, ".": 1, "\n": 1}
    delimiter = choose.pick("delimiter", delimiters)
    d.set("delimiter", delimiter, "")
    if choose.flag("maxsplit given", 45):
        d.set("maxsplit", choose.pick("maxsplit", {1: 6, 0: 4, 2: 4, 5: 1, 2**63 - 1: 1}))
    gap = delimiter or choose.pick("space", {" ": 16, "\t": 2, "\n": 2, "\r": 1, "\u3000": 1})
    # Parts of the delimiter, and letters that share bytes with it or with Latin-1's spaces.
    pieces = {"a": 4, "": 4, "bc": 2, gap[:-1] or "b": 1, " ": 1, "èà…": 1, "long" * 5: 1}
    options = list(pieces)
    texts = []
    for text in range(choose.integer("texts", 1, 3)):
        count = choose.integer(f"text {text} pieces", 1, 5)
        # By number, so that a choice keeps its meaning when the delimiter changes.
        numbers = dict(enumerate(pieces.values()))
        parts = (options[choose.pick(f"text {text} piece {i}", numbers)] for i in range(count))
        texts.append(gap.join(parts))
    add_words(d, shape, texts)
    d.output("y", len(shape) + 1)
    d.output("z", len(shape), np.dtype(np.int64))


@generator("StringNormalizer")
def string_normalizer(d: Draft) -> None:
    choose = d.choices
    shape = d.shape("x", {1: 1}, usual=lambda axis: _ROW, limit=300, empty_percent=4)
    d.option("is_case_sensitive", {1: 1, 0: 1})
    d.option("case_change_action", {"NONE": 1, "LOWER": 1, "UPPER": 1})
    # The default needs en_US, which many machines lack.
    if locale := choose.pick("locale", {"C.UTF-8": 60, "": 5, "C": 8, "en_US.UTF-8": 1}):
        d.set("locale", locale)
    vocabulary = {"Ab": 5, "ab": 4, "AB": 3, "abc": 3, "": 2, "Zz @[`{ 1": 2, "Long word " * 3: 1}
    vocabulary |= dict.fromkeys(("Éé", "éé", "Да", "Straße", "ΟΔΟΣ", "中😀"), choose.sometimes(40))
    words = [choose.pick(f"word {i}", vocabulary) for i in range(choose.integer("words", 1, 4))]
    vocabulary |= dict.fromkeys(words, 12)
    stopwords = [
        choose.pick(f"stopword {i}", vocabulary) for i in range(choose.integer("stopwords", 0, 3))
    ]
    if not choose.flag("stopwords may repeat", 10):
        stopwords = list({word.lower(): word for word in stopwords}.values())
    if stopwords:
        d.set("stopwords", stopwords)
    if one_row := choose.flag("one row", 35):  # whose 1 the checker must be able to see
        d.fixed("x", _arranged(d, (1, *shape), words), known_shape=True)
    else:
        add_words(d, shape, words)
    d.output("y", 1 + one_row)


@generator("TfIdfVectorizer")
def tf_idf_vectorizer(d: Draft) -> None:
    choose = d.choices
    shape = d.shape("x", {1: 2, 2: 3}, usual=lambda axis: (SMALL + _ROW, _ROW)[axis], limit=1024)
    tokens: Sequence[Any] = (1, 2, 3, 4)
    if d.dtype == STRING:
        tokens = ("", "é中", "a a", "A") if choose.flag("odd tokens", 25) else tuple("abcd")
    elif choose.flag("odd tokens", 25):
        tokens = (0, -1, 2**32 if d.dtype == np.int64 else -(2**31), 2**31 - 1)
    tokens = tokens[: choose.integer("tokens", 1, 4, (1, 2, 2, 2, 3, 3, 4))]

    longest = choose.integer("longest", 1, 4, (1, 2, 2, 2, 3, 3, 4))
    groups = []
    for n in range(1, longest + 1):
        every = list(product(tokens, repeat=n))
        count = choose.integer(f"{n}-grams", n == longest, 9, (0, 1, 2, 2, 3, 4, 4, 9))
        groups.append([every[i] for i in sorted(d.rng().permutation(len(every))[:count])])
    pool = [token for group in groups for gram in group for token in gram]
    d.set("pool_strings" if d.dtype == STRING else "pool_int64s", pool)
    d.set("ngram_counts", [0, *accumulate(n * len(g) for n, g in enumerate(groups[:-1], 1))])
    indexes = np.arange(sum(map(len, groups)))
    order = choose.pick("indexes", {"in order": 5, "reversed": 2, "rotated": 2, "with gaps": 1})
    orders = {
        "reversed": indexes[::-1],
        "rotated": np.roll(indexes, 1),
        "with gaps": indexes * 2 + 1,
    }
    d.set("ngram_indexes", orders.get(order, indexes).tolist())

    most = max(longest + choose.pick("max_gram_length", {0: 24, -1: 5, 1: 1}), 1)
    d.set("min_gram_length", choose.integer("min_gram_length", 1, most, (1, 1, 1, 2, 2, 3, 4)))
    d.set("max_gram_length", most)
    d.set("max_skip_count", choose.pick("max_skip_count", {0: 4, 1: 3, 2: 2, 5: 1, 40: 1}))
    d.set("mode", choose.pick("mode", {"TF": 1, "IDF": 1, "TFIDF": 1}))
    if choose.flag("weights given", 60):
        step = choose.pick("weights", {1.0: 2, 0.1: 2, -1.0: 1})
        d.set("weights", (2 + step * indexes).tolist())
    add_words(d, shape, tokens)
    d.output("y", len(shape), np.dtype(np.float32))
