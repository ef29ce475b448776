"""Det."""

from collections.abc import Iterator

import numpy as np

from opdiff.core.expectation import Expectation
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import Approx, working_precision
from opdiff.traits import Fact, Trait, about, count_traits


@oracle("Det", newest=22)
def det(ctx: Context, x: Array) -> Expectation:
    """Elimination with pivoting gives the exact determinant of a matrix close to x.

    That moves each singular value a little, and the determinant is their product.
    """
    require(x.ndim >= 2 and x.shape[-1] == x.shape[-2], "needs square matrices")
    order, precision = x.shape[-1], working_precision(ctx.profile, x.dtype)
    if order <= 1:
        return Approx.of(x.prod((-1, -2), np.float64).astype(x.dtype), precision).stored(x.dtype)
    # Ruling det-infinity: the result then depends on the method.
    finite = np.asarray(np.isfinite(x).all((-1, -2)))
    matrices = np.where(finite[..., None, None], x.astype(np.float64), 0)
    singular = np.linalg.svd(matrices, compute_uv=False)
    moved = singular + order * (2 * precision.unit * singular[..., :1] + precision.underflow)
    value, most = np.linalg.det(matrices), moved.prod(-1)
    # Some libraries, NumPy among them, add up the logarithms of the pivots.
    roundings = order + np.abs(np.log(moved)).sum(-1)
    reach = np.maximum(moved, 1).prod(-1)  # of a product of some of the pivots
    error = most - singular.prod(-1) + 2 * roundings * precision.unit * most
    error = error + order * precision.underflow * reach
    result = Approx(value, error, precision, reach > precision.largest)
    # A small matrix may be expanded into its n! terms, which can cancel far more.
    terms = np.abs(matrices).sum(-1).prod(-1)
    expanded = Approx(value, 3 * order * precision.unit * terms, precision)
    return result.unknown_where(~finite).stored(x.dtype, unstable=(expanded,) * (order <= 4))


@traits("Det", replaces=[about("size"), "several long axes"])
def det_traits(step: Step, x: Array) -> Iterator[Fact]:
    yield from count_traits("order", x.shape[-1]) if x.shape[-1] != 1 else []
    yield from [Trait("batch", ">", 1)] if np.prod(x.shape[:-2]) > 1 else []
