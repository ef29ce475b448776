"""Matrix products."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from opdiff.core.dtypes import DTYPES, DType, integer_range, is_integer
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft, dtype_odds
from opdiff.strategies.onnx.quantization.requantize import (
    codes,
    output_scale,
    scale,
    typical_sum,
    zero_point,
)
from opdiff.strategies.shapes import SMALL, TILES, Shape

_RANKS = {1: 12, 2: 40, 3: 24, 4: 16, 5: 5, 6: 2, 7: 1}
# Kernels take a few rows at a time, and cut the other two axes into panels of 128 to 512.
_LONG = tuple(sorted(TILES + odds({1: 25, 2: 8, 3: 6, 4: 6, 5: 6, 6: 6, 300: 6, 385: 3, 515: 4})))
_MOST_PRODUCTS = 1 << 22


def left_shape(d: Draft, name: str, ranks: Mapping[int, int]) -> tuple[Shape, bool]:
    """The shape of the first operand, and whether all three lengths are to be long."""
    rank = d.choices.bias({0: 70, 2: 20, 3: 10 * (3 in ranks)})
    if not rank:
        return d.shape(name, ranks, simplest_rank=2, empty_percent=12), False
    shape = d.shape(
        name,
        {each: int(each == rank) for each in ranks},
        simplest_rank=2,
        usual=lambda axis: _LONG if axis >= rank - 2 else SMALL,
        empty_percent=4,
    )
    return shape, True


def column_count(d: Draft, long: bool, batch: Shape, rows: int, terms: int) -> int:
    most = min(
        d.room_beside(*batch, max(rows, terms // 2)),
        d.room_beside(*batch, rows, terms, limit=_MOST_PRODUCTS),
    )
    return d.length("N", most, _LONG if long else SMALL)


def product_shapes(d: Draft, name: str) -> tuple[Shape, Shape, int]:
    """Those of a product's operands, and the rank of its result."""
    a, long = left_shape(d, name, _RANKS)
    if d.choices.flag("vector on the right", 10):
        return a, a[-1:], len(a) - 1
    rows, terms = (1, *a)[-2:]
    batch: Shape = ()
    if d.choices.flag("batch on the right", 65 if len(a) > 2 else 15):
        limit = d.room_beside(rows, terms)
        batch = d.broadcast("right", name, a[:-2], both_ways=True, limit=limit)[-5:]
    full = np.broadcast_shapes(a[:-2], batch)
    columns = column_count(d, long, full, rows, terms)
    return a, (*batch, terms, columns), len(full) + min(len(a), 2)


def _within(most: int) -> Callable[[Array], Array]:
    def scaled_down(x: Array) -> Array:
        largest = max(int(x.max(initial=0)), -int(x.min(initial=0)))
        return x // min(largest // most + 1, integer_range(x.dtype)[1]) if largest > most else x

    return scaled_down


def factors(d: Draft, terms: int, shapes: Mapping[str, Shape]) -> None:
    """Adds the operands of sums of products. Integers are mostly scaled so that those fit."""
    tame = is_integer(d.dtype) and not d.choices.flag("may overflow", 4)
    room = integer_range(d.dtype)[1] // max(terms, 1) if tame else 0
    for later, (name, shape) in enumerate(shapes.items(), 1 - len(shapes)):
        adjust = _within(max(room >> -3 * later, 1)) if tame else None
        value = d.tensor(name, shape, adjust=adjust)
        if tame:
            room //= max(int(value.max(initial=1)), -int(value.min(initial=0)))


@generator("MatMul")
def matmul(d: Draft) -> None:
    a, b, rank = product_shapes(d, "A")
    factors(d, a[-1], {"A": a, "B": b})
    d.output("Y", rank)


@generator("Gemm")
def gemm(d: Draft) -> None:
    a, long = left_shape(d, "A", _RANKS if d.version >= 29 else {2: 1})
    flip_a, flip_b = (d.option(name, {0: 11, 1: 8, 2: 1}) for name in ("transA", "transB"))
    *lead, terms = (*a[:-2], a[-1], a[-2]) if flip_a and len(a) > 1 else a
    columns = column_count(d, long, (), math.prod(max(n, 1) for n in lead), terms)
    others = [2.0, 0.0, 3.0]
    if not is_integer(d.dtype):
        others += [-1.0, 0.5, 0.35, 1e-8]
    elif integer_range(d.dtype)[0]:
        others += [-1.0]
    d.number("alpha", *others)
    d.number("beta", *others)
    factors(d, 8 * terms, {"A": a, "B": (columns, terms) if flip_b else (terms, columns)})
    if d.version < 11 or d.given("C", 75):
        adjust = _within(integer_range(d.dtype)[1] // 8) if is_integer(d.dtype) else None
        d.tensor("C", d.broadcast("C", "Y", (*lead, columns)), adjust=adjust)
    d.output("Y", len(a))


@generator("GroupedMatMul")
def grouped_matmul(d: Draft) -> None:
    (rows, terms), long = left_shape(d, "input", {2: 1})
    groups = d.length("G", min(d.room_beside(rows, terms), 40), empty_percent=0)
    picks = d.length("S", min(d.room_beside(rows), 9))
    columns = column_count(d, long, (max(groups, picks),), rows, terms)
    flipped = d.option("transB", {0: 11, 1: 8, 2: 1})
    d.tensor("input", (rows, terms))
    d.tensor("weights", (groups, columns, terms) if flipped else (groups, terms, columns))
    indices = {
        "rising": np.arange(rows * picks).reshape(rows, picks) % groups,
        "last": np.full((rows, picks), groups - 1),
        "any": d.rng().integers(groups, size=(rows, picks)),
    }[d.choices.pick("group order", {"rising": 1, "last": 1, "any": 6})]
    d.fixed("group_indices", indices, d.index_dtype("group_indices", 2))
    if d.given("bias"):
        d.tensor("bias", (groups, columns))
    d.output("output", 3)


def _parameter_shape(d: Draft, name: str, shape: Shape, summed: int) -> Shape:
    """Of an operand's scale and zero point: one in all, or one for each row or column."""
    each = 4 if summed == -1 else 40
    style = d.choices.pick(f"{name} granularity", {"scalar": 45, "one element": 15, "each": each})
    if style != "each" or len(shape) == 1:
        return (1,) * (style == "one element")
    if len(shape) == 2:
        return (shape[-3 - summed],)
    return (*shape[:-1], 1) if summed == -1 else (*shape[:-2], 1, shape[-1])


def _code_dtype(d: Draft, name: str, slot: int) -> DType:
    """Usually the operator's own type, or else the other 8-bit integer."""
    weights = {n: 40 if "int" in n else 1 for n in dtype_odds(d.schema.inputs[slot].dtypes)}
    if d.op == "QLinearMatMul":  # unsigned weights are rare, and so are kernels for them
        weights["uint8"] = 40 if d.dtype == np.uint8 else 5
    return DTYPES[d.choices.pick(f"{name} dtype", {d.dtype.name: 0} | weights)]


@generator("MatMulInteger")
def matmul_integer(d: Draft) -> None:
    a, b, rank = product_shapes(d, "A")
    b_dtype = _code_dtype(d, "B", 1)
    codes(d, "A", a, d.dtype)
    codes(d, "B", b, b_dtype)
    for name, shape, dtype, summed in (("a", a, d.dtype, -1), ("b", b, b_dtype, -2)):
        if d.given(f"{name}_zero_point", 65):
            zero_point(d, f"{name}_zero_point", _parameter_shape(d, name, shape, summed), dtype)
    d.output("Y", rank, DTYPES["int32"])


@generator("QLinearMatMul")
def qlinear_matmul(d: Draft) -> None:
    a, b, rank = product_shapes(d, "a")
    real = DTYPES["float32"]
    if d.choices.flag("scales of any type", 25):
        real = d.any_dtype("scale", d.schema.inputs[1].dtypes)
    y_dtype = d.dtype if not d.choices.flag("y of its own type", 10) else _code_dtype(d, "y", 7)
    operands = []
    for name, shape, dtype, summed in (("a", a, d.dtype, -1), ("b", b, _code_dtype(d, "b", 3), -2)):
        each = _parameter_shape(d, name, shape, summed)
        values = codes(d, name, shape, dtype)
        scales = scale(
            d, f"{name}_scale", each, real, 2.0 ** -d.choices.pick(f"{name} finer", {0: 1, 6: 1})
        )
        operands.append((values, scales, zero_point(d, f"{name}_zero_point", each, dtype)))
    one = (1,) * d.choices.flag("y_scale of one element", 20)
    output_scale(d, "y_scale", real, typical_sum(a[-1], *operands), one)
    zero_point(d, "y_zero_point", one, y_dtype)
    d.output("y", rank, y_dtype)
