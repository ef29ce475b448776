"""NonMaxSuppression."""

import math

import numpy as np

from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import Shape

_FEW = odds({1: 5, 2: 3, 3: 1})
_BOXES = odds({1: 1, 2: 4, 3: 4, 4: 4, 5: 3, 6: 3, 10: 2, 17: 1})
_LIMITS = {100: 10, 1: 2, 2: 4, 3: 3, 0: 1, 2**31: 1, 2**32 + 1: 1, 2**63 - 1: 2}
_THRESHOLDS = {0.5: 8, 0.25: 4, 0.0: 2, 1.0: 1, 0.75: 1, 0.1: 2, 0.3: 2, 1 / 3: 1}


@generator("NonMaxSuppression")
def non_max_suppression(d: Draft) -> None:
    choose = d.choices
    batch, classes = (d.length(name, 3, _FEW, empty_percent=2) for name in ("batch", "classes"))
    count = d.length("boxes", 131 // max(batch, 1), _BOXES)
    centred = d.option("center_point_box", {0: 3, 1: 2})
    d.fixed("boxes", _boxes(d, (batch, count, 2), centred), np.float32)
    scores = _scores(d, (batch, classes, count))
    d.fixed("scores", scores, np.float32)

    shape = (1,) * choose.flag("scalars of rank 1", 50)
    # Without a limit nothing is selected, so the simplest case has one.
    if choose.flag("no limit", 4):
        d.skip()
    else:
        d.fixed("limit", np.full(shape, choose.pick("limit", _LIMITS)), np.int64)
    if d.given("iou_threshold", 85):
        d.fixed("iou_threshold", np.full(shape, choose.pick("iou", _THRESHOLDS)), np.float32)
    if d.given("score_threshold"):
        middle = np.sort(scores, None)[scores.size // 2] if scores.size else 0
        places = {"zero": 0, "between": middle + 2**-12, "at a score": middle, "-inf": -math.inf}
        place = choose.pick("score_threshold", dict(zip(places, (3, 6, 2, 1), strict=True)))
        d.fixed("score_threshold", np.full(shape, places[place]), np.float32)
    d.output("selected", 2, np.dtype(np.int64))


def _boxes(d: Draft, shape: Shape, centred: int) -> Array:
    choose = d.choices
    kind = choose.pick("boxes", {"in a row": 2, "same": 1, "on a grid": 8, "random": 8})
    zoom = choose.pick("zoom", {1: 12, 1 / 64: 2, 100: 2, 2**-16: 1})
    shift = choose.pick("shift", {0: 6, -3: 3, 1000: 1})
    flat = choose.flag("boxes of no area", 12)
    swapped = not centred and choose.flag("corners swapped", 35)
    rng, room = d.rng(), 1 + math.sqrt(shape[1])
    low, sides = rng.uniform(0, room, shape), rng.uniform(1, 4, shape)
    if kind == "on a grid":
        low, sides = np.floor(low), np.round(sides)
    elif kind != "random":  # neighbours in the row have an IoU of 1/2
        low = np.zeros(shape) + np.arange(shape[1])[:, None] * [0, kind == "in a row"]
        sides = np.full(shape, [1, 3])
    if flat:
        sides = sides * (rng.random(shape) < 0.6)
    low, sides = (low + shift) * zoom, sides * zoom
    if centred:
        return np.concatenate([low + sides / 2, sides], -1)
    turned = (rng.random(shape) < 0.5) * swapped
    return np.concatenate([low + sides * turned, low + sides * (1 - turned)], -1)


def _scores(d: Draft, shape: Shape) -> Array:
    """Distinct but for a tie or so, since each one multiplies the results that are right."""
    choose = d.choices
    order = choose.pick("scores", {"falling": 1, "rising": 1, "shuffled": 8})
    ranks = np.arange(math.prod(shape), 0, -1.0)
    ranks = {"falling": ranks, "rising": ranks[::-1], "shuffled": d.rng().permutation(ranks)}[order]
    scores = (ranks - (ranks.size // 2 + 1) * choose.flag("negative scores", 25)) / 8
    edges = {None: 40, "tie": 6, "infinity": 1, "-infinity": 1}
    if (edge := choose.pick("last score", edges)) and scores.size:
        scores[-1] = scores[-2:][0] if edge == "tie" else float(edge)
    return np.reshape(scores, shape)
