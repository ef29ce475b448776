"""Running sums, products and log-sum-exps along an axis."""

from opdiff.operators import generator
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.reductions.reduce import folded_shape, in_range
from opdiff.strategies.shapes import WITH_AXES


@generator("CumSum", "CumProd")
def cumulative(d: Draft) -> None:
    shape = folded_shape(d, "x", WITH_AXES)
    axis = d.axis("axis", len(shape))
    d.option("exclusive", {0: 1, 1: 1})
    d.option("reverse", {0: 1, 1: 1})
    d.tensor("x", shape, adjust=in_range(d, shape[axis]))
    d.fixed("axis", axis, d.index_dtype("axis", 1))
    d.output("y", len(shape))


@generator("LogCumSumExp")
def log_cum_sum_exp(d: Draft) -> None:
    shape = folded_shape(d, "x", WITH_AXES)
    d.set("axis", d.axis("axis", len(shape)))
    d.tensor("x", shape)
    d.output("y", len(shape))
