"""NonMaxSuppression."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.expectation import Expectation, OneOf, Unspecified
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import exactly, precision_of
from opdiff.traits import (
    Fact,
    Facts,
    Trait,
    about,
    compared,
    contents,
    count_traits,
    holding,
    more,
    several,
    that,
)

_MOST_READINGS = 64
_UNIT = precision_of(np.dtype(np.float32)).unit
_ROUNDINGS_IN_A_RATIO = 16
_LARGEST_EDGE, _LEAST_SIDE = 2.0**60, 2.0**-60  # float32 holds the areas between these


@oracle("NonMaxSuppression", newest=11)
def non_max_suppression(
    ctx: Context, boxes: Array, scores: Array, *options: Array | None, center_point_box: int
) -> Expectation:
    require(center_point_box in (0, 1), "center_point_box must be 0 or 1")
    require(boxes.ndim == scores.ndim == 3, "boxes and scores must have rank 3")
    require(boxes.shape == (len(scores), scores.shape[2], 4), "boxes do not fit scores")
    limit, threshold, least_score = _options(*options)
    require(0 <= threshold <= 1, "iou_threshold must be from 0 to 1")
    if not (limit and scores.size):
        return np.zeros((0, 3), np.int64)
    low, high, error = _edges(boxes, center_point_box)
    sides = high - low
    sound = (np.abs(boxes) < _LARGEST_EDGE).all() and ((sides == 0) | (sides > _LEAST_SIDE)).all()
    if limit < 0 or not sound or np.isnan(scores).any() or math.isnan(least_score):
        # Ruling unsound-boxes.
        return Unspecified("a negative limit, a score of NaN, or a box that has no area in float32")

    groups, readings = [], 1
    for batch, classes in enumerate(scores):
        surely, maybe = _overlaps(low[batch], high[batch], error[batch], threshold)
        for label, row in enumerate(classes):
            # Only scores less than the threshold are removed.
            ranked = [i for i in np.argsort(-row, kind="stable").tolist() if row[i] >= least_score]
            ways = _selections(ranked, row.tolist(), surely, maybe, limit)
            found = list(itertools.islice(ways, _MOST_READINGS + 1))
            if (readings := readings * len(found)) > _MOST_READINGS:
                return Unspecified("ties allow more results than are worth listing")
            groups.append([[(batch, label, box) for box in way] for way in found])
    # Ruling selection-order: by batch, class and falling score, as in the node tests.
    results = (list(itertools.chain(*parts)) for parts in itertools.product(*groups))
    return OneOf([exactly(np.array(rows, np.int64).reshape(-1, 3)) for rows in results])


def _options(*options: Array | None) -> list[Any]:
    require(all(o is None or o.size == 1 for o in options), "limits and thresholds are scalars")
    pairs = itertools.zip_longest(options, (0, 0.0, -math.inf))
    return [default if given is None else given.item() for given, default in pairs]


def _edges(boxes: Array, centred: int) -> tuple[Array, Array, Array]:
    """The low and high edges on both axes, and the error in working them out."""
    first, second = np.split(boxes.astype(np.float64), 2, -1)
    if not centred:
        return np.minimum(first, second), np.maximum(first, second), np.zeros(first.shape)
    low, high = first - second / 2, first + second / 2
    exact = (low == low.astype(np.float32)) & (high == high.astype(np.float32))
    return low, high, np.where(exact, 0, _UNIT * (np.abs(first) + second))


def _overlaps(low: Array, high: Array, error: Array, threshold: float) -> tuple[Array, Array]:
    """Which pairs of boxes surely have an IoU over the threshold, and which may."""
    shared = np.minimum(high[:, None], high) - np.maximum(low[:, None], low)
    slack = 2 * np.maximum(error[:, None], error)

    def ratio(side: int) -> Array:
        both = np.maximum(shared + side * slack, 0).prod(-1)
        areas = np.maximum(high - low - 2 * side * error, 0).prod(-1)
        union = np.maximum(areas[:, None] + areas - both, both)
        return np.asarray(np.where(both > 0, both / union, 0))  # a box of no area overlaps nothing

    least, most = ratio(-1), ratio(1)
    # On a coarse grid the areas are exact, and so is a ratio that equals the threshold.
    coarse = ((low * 8 % 1 == 0) & (high * 8 % 1 == 0) & (high - low < 256)).all(-1)
    equal = coarse[:, None] & coarse & (most == threshold)
    rounding = _ROUNDINGS_IN_A_RATIO * _UNIT
    return least * (1 - rounding) > threshold, (most * (1 + rounding) > threshold) & ~equal


def _selections(
    ranked: list[int], scores: list[float], surely: Array, maybe: Array, limit: int
) -> Iterator[list[int]]:
    """Rulings equal-scores and near-step: any of the best may be next; a close call is open."""
    # Each entry: the boxes selected, those still to be looked at, and those in doubt.
    stack: list[tuple[list[int], list[int], frozenset[int]]] = [([], ranked, frozenset())]
    while stack:
        selected, left, doubtful = stack.pop()
        if not left or len(selected) == limit:
            yield selected
            continue
        for box in [box for box in reversed(left) if scores[box] == scores[left[0]]]:
            others = [other for other in left if other != box]
            if box in doubtful:
                stack.append((selected, others, doubtful))
            gone, unsure = surely[box].tolist(), np.flatnonzero(maybe[box]).tolist()
            stack.append(
                ([*selected, box], [o for o in others if not gone[o]], doubtful.union(unsure))
            )


@traits(
    "NonMaxSuppression",
    enabling=[that("given"), that("omitted"), more("iou_threshold"), *several("boxes")],
    implies=[
        (
            ["score at the threshold", "score under the threshold"],
            [Trait("score_threshold", "given"), about("iou_threshold")],
        )
    ],
    replaces=[
        compared("rank", "size"),
        "several long axes",
        Trait("boxes", "has", "zero"),
        Trait("boxes", "has", "magnitude<0.01"),
        contents("iou_threshold", "score_threshold"),
    ],
    edge="box of no area",
)
def suppression_traits(
    step: Step, boxes: Array, scores: Array, *options: Array | None, center_point_box: int
) -> Iterator[Fact]:
    limit, threshold, least_score = _options(*options)
    low, high, error = _edges(boxes, center_point_box)
    count, ranked = scores.shape[2], np.sort(scores)
    others = ~np.eye(count, dtype=bool)

    def overlapping(threshold: float) -> int:
        each = zip(low, high, error, strict=True)
        return sum(int((_overlaps(*edges, threshold)[0] & others).sum()) for edges in each)

    over = overlapping(threshold)
    facts: Facts = {
        Trait("batch", ">", 1): len(scores) > 1,
        Trait("classes", ">", 1): scores.shape[1] > 1,
        "limit under the boxes": 0 < limit < count,
        Trait("limit", "=", 0): limit == 0,
        "scalars of rank 1": any(option is not None and option.ndim for option in options),
        Trait("iou_threshold", ">", 0): threshold > 0,
        "boxes overlap": over > 0,
        "IoU at the threshold": threshold > 0 and overlapping(threshold * 0.9999) > over,
        "score at the threshold": (scores == least_score).any(),
        "score under the threshold": (scores < least_score).any(),
        "equal scores": (ranked[..., 1:] == ranked[..., :-1]).any(),
        "box of no area": (low == high).any(),
        "corners swapped": not center_point_box and (boxes[..., :2] > boxes[..., 2:]).any(),
    }
    yield from holding(facts)
    yield from count_traits("boxes", count)
