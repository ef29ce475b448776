"""Distances between rows, inverses, and the cheapest path through a matrix of costs."""

import math
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from opdiff.core.errors import NoOracle
from opdiff.core.expectation import Expectation, OneOf, Unspecified, Within, example_of
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, require, traits
from opdiff.oracles import sums
from opdiff.oracles.bounds import Approx, Precision, exactly, precision_of, working_precision
from opdiff.oracles.microsoft.fused import FLOAT32, INT32, REALS, named, operand
from opdiff.oracles.onnx.linear_algebra.determinant import det_traits
from opdiff.traits import Fact, Facts, Pattern, compared, count_traits, holding, several

DISTANCES, INVERSE, WARPING = named("CDist", "Inverse", "DynamicTimeWarping")
_WIDE = ("float32", "float64")
_OTHER_METRICS = """braycurtis canberra correlation dice hamming jaccard jensenshannon kulsinski
mahalanobis matching minkowski rogerstanimoto russellrao seuclidean sokalmichener sokalsneath
wminkowski yule"""
_MOST_PATHS = 256
_SIZES: Pattern = [compared("size"), "several long axes"]

declare(
    DISTANCES,
    inputs={"A": _WIDE, "B": _WIDE},
    outputs={"C": _WIDE},
    attributes={"metric": "sqeuclidean"},
)
declare(INVERSE, inputs={"X": REALS}, outputs={"Y": REALS})
declare(WARPING, inputs={"input": FLOAT32}, outputs={"output": INT32})


def _total(x: Approx) -> Approx:
    return x.sum(lambda array: array.sum(-1), x.shape[-1])


def _squares(x: Approx) -> Approx:
    return _total(x * x)


def _root(x: Approx) -> Approx:
    """Of what cannot be negative, so that it is bounded near 0 too."""
    near_zero = Approx(np.sqrt(x.value), 2 * np.sqrt(x.error), x.precision, x.overflow)
    return x.sqrt().where(x.error < x.size, near_zero)


def _chebyshev(a: Approx, b: Approx) -> Approx:
    gaps = abs(a - b)
    error = np.where(np.isnan(gaps.value), np.inf, gaps.error)  # ruling max-nan
    return Approx(gaps.value.max(-1, initial=0), error.max(-1, initial=0), gaps.precision)


def _cosine(a: Approx, b: Approx) -> Approx:
    y = a.constant(1) - _total(a * b) / (_squares(a).sqrt() * _squares(b).sqrt())
    return y.unknown_where(y.overflow | ~np.isfinite(y.value))


_METRICS: dict[str, Callable[[Approx, Approx], Approx]] = {
    "sqeuclidean": lambda a, b: _squares(a - b),
    "euclidean": lambda a, b: _root(_squares(a - b)),
    "cityblock": lambda a, b: _total(abs(a - b)),
    "chebyshev": _chebyshev,
    "cosine": _cosine,
}


@oracle(DISTANCES, newest=1)
def distances(ctx: Context, a: Array, b: Array, *, metric: str) -> Within:
    """Ruling distance-metrics."""
    require(a.ndim == b.ndim == 2 and a.shape[1] == b.shape[1], "needs rows of one length")
    if metric in _OTHER_METRICS.split():
        raise NoOracle(f"no oracle for the {metric} distance")
    require(metric in _METRICS, f"there is no metric {metric}")
    left, right = operand(ctx, a[:, None]), operand(ctx, b[None])
    y = _METRICS[metric](left, right)
    if not metric.endswith("euclidean"):
        return y.stored(a.dtype)
    # As |a|² + |b|² - 2a·b it is one matrix product, which cancels for rows that are close.
    products = (operand(ctx, a) @ operand(ctx, b.T)) * y.constant(2)
    expanded = _squares(left) + _squares(right) - products
    expanded.value = y.value ** (2 if metric == "euclidean" else 1)
    return y.stored(a.dtype, unstable=(_root(expanded) if metric == "euclidean" else expanded,))


@oracle(INVERSE, newest=1)
def inverse(ctx: Context, x: Array) -> Within:
    """Elimination with pivoting gives each column of the inverse of a matrix close to x.

    The factoring and the two substitutions each move x by a rounding for each of its rows.
    """
    require(x.ndim >= 2 and x.shape[-1] == x.shape[-2], "needs square matrices")
    if not x.size:
        return exactly(x)
    y, is_open = _inverted(x, working_precision(ctx.profile, x.dtype))
    # Ruling near-singular. Elimination in a narrower type than the working one is imprecise.
    narrow, may_fail = _inverted(x, precision_of(x.dtype))
    narrow.overflow = may_fail
    return y.unknown_where(is_open).stored(x.dtype, unstable=(narrow.unknown_where(may_fail),))


def _inverted(x: Array, precision: Precision) -> tuple[Approx, Array]:
    """With the matrices for which a pivot may be 0, or overflow."""
    order, is_finite = x.shape[-1], np.isfinite(x).all((-1, -2), keepdims=True)
    matrices = np.where(is_finite, x.astype(np.float64), 0)
    # A power of two brings each near 1, so that the oracle's own norms stay in range.
    exponents = np.frexp(np.abs(matrices).max((-1, -2), keepdims=True))[1]
    matrices = np.ldexp(matrices, -exponents)
    singular = np.linalg.svd(matrices, compute_uv=False)[..., None]
    largest, least = singular[..., :1, :], singular[..., -1:, :]
    moved = 3 * order * (precision.unit * largest + np.ldexp(precision.underflow, -exponents))
    is_open = ~(2 * moved < least)
    value = np.linalg.inv(np.where(is_open, np.eye(order), matrices))
    rows, columns = (np.linalg.norm(value, axis=axis, keepdims=True) for axis in (-1, -2))
    error = np.ldexp(rows * columns * moved / (1 - moved / least), -exponents)
    error = np.where(is_open, np.inf, error + order * precision.underflow * largest / least)
    # Pivots grow, and a substitution multiplies the result by them.
    reach = order * np.maximum(np.ldexp(largest, exponents), np.ldexp(1 / least, -exponents))
    return Approx(np.ldexp(value, -exponents), error, precision), is_open | (
        reach > precision.largest
    )


def _cheapest(costs: Array) -> list[list[float]]:
    """Of a path to each cell, behind a first row and column that only lead to the corner."""
    table = [[0.0] + [math.inf] * costs.shape[1]]
    for own in costs.tolist():
        above, row = table[-1], [math.inf]
        for column, cost in enumerate(own):
            row.append(cost + min(above[column], above[column + 1], row[column]))
        table.append(row)
    return table


def _paths(costs: Array, budget: float) -> Iterator[Array]:
    """Those that cost no more than this, each followed back from its end."""
    table, cells = _cheapest(costs), costs.tolist()
    open_paths = [(0.0, [(len(cells) - 1, len(cells[0]) - 1)])]
    while open_paths:
        spent, path = open_paths.pop()
        row, column = path[-1]
        if not row and not column:
            yield np.array(path[::-1], np.int32).T
        spent += cells[row][column]
        for r, c in ((row, column - 1), (row - 1, column), (row - 1, column - 1)):
            if min(r, c) >= 0 and spent + table[r + 1][c + 1] <= budget:
                open_paths.append((spent, [*path, (r, c)]))


@oracle(WARPING, newest=1)
def warping(ctx: Context, x: Array) -> Expectation:
    """Ruling cheapest-path: any that the rounding of its sum could make the cheapest."""
    require(x.ndim in (2, 3) and x.shape[:-2] in ((), (1,)), "needs one matrix")
    require(x.size, "an empty matrix has no path")
    costs, precision = (
        x.reshape(x.shape[-2:]).astype(np.float64),
        working_precision(ctx.profile, x.dtype),
    )
    sizes = np.where(costs == np.inf, 0, np.abs(costs))
    reach = sizes.max() * sum(costs.shape)
    if not reach < precision.largest:
        return Unspecified("a cost is NaN or -inf, or a sum may overflow")
    is_exact = reach <= precision.whole and sums.is_whole(sizes)
    slack = sizes * (not is_exact) * sums.compounded(sum(costs.shape) * precision.unit)
    if (budget := _cheapest(costs + slack)[-1][-1]) == math.inf:
        return Unspecified("every path costs infinity")
    paths = list(islice(_paths(costs - slack, budget), _MOST_PATHS + 1))
    if len(paths) > _MOST_PATHS:
        return Unspecified(f"over {_MOST_PATHS} paths tie")
    return OneOf(list(map(exactly, sorted(paths, key=lambda path: costs[*path].sum()))))


@traits(INVERSE, like="Det", edge=["the inverse overflows"])
def inverse_traits(step: Step, x: Array) -> Iterator[Fact]:
    yield from det_traits(step, x)
    y = example_of(step.outputs[0])
    yield from ["the inverse overflows"] if isinstance(y, np.ndarray) and np.isinf(y).any() else []


@traits(DISTANCES, enabling=several("features"), replaces=_SIZES)
def distance_traits(step: Step, a: Array, b: Array, *, metric: str) -> Iterator[Fact]:
    for name, count in (("rows of A", len(a)), ("rows of B", len(b)), ("features", a.shape[1])):
        yield from count_traits(name, count) if count != 1 else []
    left, right = (np.nan_to_num(x.astype(np.float64)).clip(-1e150, 1e150) for x in (a, b))
    squares = (left**2).sum(1)[:, None] + (right**2).sum(1)
    facts: Facts = {
        "rows are close": (8 * left @ right.T > squares).any(),
        "not a Euclidean metric": not metric.endswith("euclidean"),
    }
    yield from holding(facts)


@traits(WARPING, enabling=several("rows", "columns"), replaces=_SIZES)
def warping_traits(step: Step, x: Array) -> Iterator[Fact]:
    rows, columns = x.shape[-2:]
    yield from (*count_traits("rows", rows), *count_traits("columns", columns))
    table = np.array(_cheapest(x.reshape(rows, columns))).astype(x.dtype)
    ways = np.sort([table[1:-1, 1:-1], table[1:-1, 2:], table[2:, 1:-1]], 0)
    facts: Facts = {"two ways to a cell tie": np.isclose(ways[0], ways[1], 1e-5, 0).any()}
    yield from holding(facts)
