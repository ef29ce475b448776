"""Distances between rows, inverses, and the cheapest path through a matrix of costs."""

import numpy as np

from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.oracles.microsoft.matrices import DISTANCES, INVERSE, WARPING
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.linear_algebra.determinant import square_matrices

_METRICS = {"sqeuclidean": 20, "euclidean": 20, "cityblock": 1, "chebyshev": 1, "cosine": 1}
_FORMS = {"dominant": 4, "rows shuffled": 6, "triangular": 2, "free": 3}
_SIDES = odds({1: 2, 2: 4, 3: 5, 4: 5, 5: 4, 6: 3, 9: 2, 14: 1})


@generator(DISTANCES)
def distances(d: Draft) -> None:
    rows, features = shape = d.shape("A", {2: 1}, simplest_rank=2, limit=2**13)
    others = d.length("rows of B", d.room_beside(rows, features))
    d.option("metric", _METRICS)
    a = d.tensor("A", shape)

    def near(b: Array) -> Array:
        """As a sample is to its nearest neighbour, or to itself."""
        return np.asarray(np.resize(a, b.shape) * d.rng().normal(1, gap or 0, b.shape))

    gap = d.choices.pick("B off A by", {None: 8, 0: 1, 1e-3: 1})
    d.tensor("B", (others, features), adjust=None if gap is None else near)
    d.output("C", 2)


@generator(INVERSE)
def inverse(d: Draft) -> None:
    d.output("Y", square_matrices(d, _FORMS) + 2)


@generator(WARPING)
def warping(d: Draft) -> None:
    shape = d.shape(
        "x",
        {2: 1},
        simplest_rank=2,
        usual=lambda _: _SIDES,
        limit=2**12,
        may_be_empty=lambda _: False,
    )
    shape = (1, *shape) if d.choices.flag("a batch of one", 30) else shape
    # In a large matrix of a few values, too many paths tie to list them.
    is_drawn = d.choices.flag("costs at random", 85 if np.prod(shape) > 50 else 25)
    d.tensor("x", shape, adjust=(lambda _: d.rng().standard_normal(shape)) if is_drawn else None)
    d.output("y", 2, np.dtype(np.int32))
