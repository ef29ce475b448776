"""TfIdfVectorizer."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from opdiff.core.dtypes import STRING
from opdiff.core.expectation import Expectation, Unspecified
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import Approx, working_precision
from opdiff.traits import Fact, Facts, Trait, holding, more, that


@oracle("TfIdfVectorizer", newest=9)
def tf_idf_vectorizer(
    ctx: Context,
    x: Array,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int] | None = None,
    pool_strings: list[str] | None = None,
    weights: list[float] | None = None,
) -> Expectation:
    require(x.ndim in (1, 2), "X must have rank 1 or 2")
    require(mode in ("TF", "IDF", "TFIDF"), "mode must be TF, IDF or TFIDF")
    require(1 <= min_gram_length <= max_gram_length, "the n-gram lengths are out of order")
    require(max_skip_count >= 0, "max_skip_count must not be negative")
    pool: list[Any] = (pool_strings if x.dtype == STRING else pool_int64s) or []
    require(pool and not (pool_strings and pool_int64s), "needs one pool, of the type of X")
    grams = []
    for n, (start, stop) in enumerate(pairwise([*ngram_counts, len(pool)]), 1):
        is_inside = 0 <= start <= stop <= len(pool)
        require(is_inside and (stop - start) % n == 0, "ngram_counts does not fit the pool")
        grams += [tuple(pool[first : first + n]) for first in range(start, stop, n)]
    weights = weights or [1.0] * len(grams)
    fits = len(grams) == len(ngram_indexes) == len(weights) and min(ngram_indexes, default=-1) >= 0
    require(fits, "each n-gram needs one index and one weight")
    if len(set(ngram_indexes)) < len(grams):
        return Unspecified("two n-grams have one place in the output")

    lengths = range(min_gram_length, min(max_gram_length, len(ngram_counts)) + 1)
    rows = np.atleast_2d(x).tolist()
    counts = np.zeros((len(rows), max(ngram_indexes) + 1), np.float32)
    for place, row in zip(counts, rows, strict=True):
        found = Counter(_ngrams(row, lengths, max_skip_count))
        place[ngram_indexes] = [found[gram] for gram in grams]
    counts = counts if x.ndim == 2 else counts[0]
    if mode == "TF":
        return counts
    counts = np.minimum(counts, 1) if mode == "IDF" else counts
    factors = np.zeros(counts.shape[-1], np.float32)
    factors[ngram_indexes] = weights
    precision = working_precision(ctx.profile, counts.dtype)
    # The weight may be added once each time that the n-gram is found, and then errs alike.
    weighed = Approx.of(factors, precision)
    return weighed.sum(lambda each: each * counts, counts + 1, at_worst=True).stored(counts.dtype)


def _ngrams(row: list[Any], lengths: range, most_skipped: int) -> Iterator[tuple[Any, ...]]:
    """All the gaps of one n-gram are equal. A 1-gram has none, so it counts once."""
    for n in lengths:
        for stride in range(1, 2 + min(most_skipped, len(row)) * (n > 1)):
            yield from zip(*(row[i * stride :] for i in range(n)), strict=False)


@traits(
    "TfIdfVectorizer",
    replaces=[
        more("ngram_counts", "ngram_indexes", "pool_int64s"),
        *(that(how, "pool_int64s", "pool_strings") for how in ("set", "absent")),
        Trait("X", "has", "zero"),
        Trait("X", "has", "negatives"),
    ],
    edge="max_gram_length beyond the pool",
)
def tf_idf_vectorizer_traits(step: Step, x: Array, **attributes: Any) -> Iterator[Fact]:
    indexes, starts = attributes["ngram_indexes"], attributes["ngram_counts"]
    pool = attributes.get("pool_strings") or attributes["pool_int64s"]
    facts: Facts = {
        "weighted": attributes["mode"] != "TF" and "weights" in attributes,
        "indexes out of pool order": indexes != list(range(len(indexes))),
        "gaps in the output": max(indexes) >= len(indexes),
        "a length with no n-grams": len({*starts, len(pool)}) <= len(starts),
        "max_gram_length beyond the pool": attributes["max_gram_length"] > len(starts),
        "max_gram_length within the pool": attributes["max_gram_length"] < len(starts),
        "row shorter than max_gram_length": x.shape[-1] < attributes["max_gram_length"],
    }
    yield from holding(facts)
