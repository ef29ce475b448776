"""Predicates on random outputs. repro.py gets a copy of each, so they use only NumPy.

Each test rests on a bound that holds at every sample size, and fails a sound generator with a
chance of at most 2 * exp(-32), or 2.6e-14. A predicate makes at most five such tests, and a case
has at most two runs in each of two configurations: under 1e-12 in all.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opdiff.core.values import Array


def is_likely(count: Any, trials: Any, least: Any, most: Any) -> bool:
    """Counts of events whose mean chance is from `least` to `most`, by Chernoff's bound."""
    share = count / np.maximum(trials, 1)
    chance = np.clip(share, least, most)
    hits = np.where(count > 0, count * np.log(share / chance), 0)
    misses = np.where(count < trials, (trials - count) * np.log((1 - share) / (1 - chance)), 0)
    return bool(np.all(hits + misses <= 32 + np.log(max(hits.size, 1))))


def are_independent(events: Array, chance: Any, slack: float) -> bool:
    """Each event has its own chance, give or take `slack`, and none echoes an earlier one."""
    events, chance, n = events.ravel(), np.broadcast_to(chance, events.shape).ravel(), events.size
    # Events of like chance are counted together, so that errors either way do not cancel.
    band = (chance * 8).astype(int)
    trials, count, expected = (np.bincount(band, weights) for weights in (None, events, chance))
    mean = expected / np.maximum(trials, 1)
    # At each lag the products form a martingale, which the Azuma-Hoeffding bound holds near 0.
    spectrum = np.fft.rfft(events - chance, 2 << n.bit_length())
    echoes, pairs = np.fft.irfft(np.abs(spectrum) ** 2)[1:n], np.arange(n - 1, 0, -1)
    limit = np.sqrt(pairs * (32 + np.log(max(n, 1))) / 2) + pairs * slack
    return is_likely(count, trials, mean - slack, mean + slack) and all(np.abs(echoes) <= limit)


def is_sample(got: Mapping[int, Array], points: Array, least: Array, most: Array) -> bool:
    """A draw is at most points[i] with a chance from least[i] to most[i], and within their span."""
    y = got[0].astype(np.float64).ravel()
    if not np.all((points[0] <= y) & (y <= points[-1])):
        return False
    below = np.searchsorted(np.sort(y), points, "right")
    i, j = np.triu_indices(len(points), 1)
    # Rounding blurs each point by this much, which also caps the chance of any one value.
    blur, middle = np.max(most - least), len(points) // 2
    return (
        is_likely(below[j] - below[i], y.size, least[j] - most[i], most[j] - least[i])
        and is_likely(y.size - np.unique(y).size, y.size, 0, y.size * 2 * blur)
        and are_independent(y <= points[middle], 0.5, blur)
    )


def is_bernoulli(got: Mapping[int, Array], chance: Array, slack: float) -> bool:
    y = got[0].astype(np.float64)
    possible = ((y == 1) & (chance > 0)) | ((y == 0) & (chance < 1))
    return bool(possible.all()) and are_independent(y == 1, chance, slack)


def is_multinomial(got: Mapping[int, Array], logits: Array, slack: float) -> bool:
    y, powers = got[0], np.exp(logits - logits.max(1, keepdims=True))
    chance, (batch, classes) = powers / powers.sum(1, keepdims=True), logits.shape
    if np.any((y < 0) | (y >= classes)) or np.any(np.take_along_axis(logits, y, 1) == -np.inf):
        return False
    places = y + classes * np.arange(batch)[:, None]
    counts = np.bincount(places.ravel(), minlength=logits.size).reshape(batch, classes)
    # Each class, and all classes up to it: in each row, and in the whole batch.
    counts, chances = (np.hstack([table, table.cumsum(1)]) for table in (counts, chance))
    pooled = chances.sum(0) / max(batch, 1)
    likeliest = logits.argmax(1)[:, None]
    return (
        is_likely(counts, y.shape[1], chances - slack, chances + slack)
        and is_likely(counts.sum(0), y.size, pooled - slack, pooled + slack)
        and are_independent(y == likeliest, chance.max(1, keepdims=True), slack)
    )


def is_mask(got: Mapping[int, Array], ratio: float) -> bool:
    return are_independent(got[1], 1 - ratio, 2.0**-22)


def is_dropout(got: Mapping[int, Array], scaled: Array, bound: Array, ratio: float) -> bool:
    """Each element is dropped or within `bound` of `scaled`, as the mask says if there is one."""
    y = got[0].astype(np.float64)
    free = np.isinf(bound)
    kept = (np.abs(y - scaled) <= bound) | (y == scaled) | (np.isnan(y) & np.isnan(scaled)) | free
    dropped = (y == 0) | (np.isnan(y) & ~np.isfinite(scaled)) | free
    if 1 in got:
        return bool(np.all(np.where(got[1], kept, dropped)))
    # Where the output cannot tell which it was, it says nothing of the ratio.
    telling = np.isfinite(scaled) & (np.abs(scaled) > bound)
    return bool(np.all(kept | dropped)) and are_independent(kept[telling], 1 - ratio, 2.0**-22)
