"""Matrix products."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opdiff.core.dtypes import DTYPES, bit_width, integer_range, is_float, is_integer
from opdiff.core.expectation import Expectation, Unspecified, Within, settled
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import Approx, exactly, working_precision
from opdiff.oracles.onnx.elementwise.exact import overflowed
from opdiff.oracles.onnx.quantization.requantize import accumulated, centred, requantized
from opdiff.oracles.onnx.quantization.saturation import saturation_traits
from opdiff.oracles.sums import is_whole
from opdiff.traits import (
    Fact,
    Pairs,
    Pattern,
    Trait,
    about,
    broadcast_traits,
    contents,
    count_traits,
    more,
    several,
    that,
)

Shape = tuple[int, ...]
_BLOCK = 2**19  # elements


def whole_sums(formula: Callable[..., Any], *operands: Array) -> Expectation:
    """Sums of products of integers. Ruling integer-overflow: wherever the result fits."""
    wrapped = np.asarray(formula(*operands), operands[0].dtype)
    numbers = [operand.astype(np.float64) for operand in operands]
    # Beyond this, float64 could not tell a result that fits from one that has wrapped.
    is_vast = formula(*map(np.abs, numbers)) > 2.0 ** (bit_width(wrapped.dtype) + 32)
    return settled(exactly(wrapped, is_vast | overflowed(wrapped, formula(*numbers))))


def _broadcast(*shapes: Shape) -> Shape | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def check_product(a: Array, b: Array) -> None:
    require(a.ndim and b.ndim, "a scalar is no matrix")
    fits = a.shape[-1] == b.shape[-min(b.ndim, 2)]
    fits &= _broadcast(a.shape[:-2], b.shape[:-2]) is not None
    require(fits, f"{list(a.shape)} cannot be multiplied by {list(b.shape)}")


def check_addend(c: Array, shape: Shape) -> None:
    require(_broadcast(c.shape, shape) == shape, f"C does not broadcast to {list(shape)}")


def _is_wide(b: Array) -> bool:
    return b.ndim == 2 and b.size > _BLOCK and b.shape[1] > 1


def by_columns(product: Callable[[slice], Any], b: Array) -> Within:
    """A block of columns at a time, since a real model's weights would not fit in float64."""
    step = max(_BLOCK // len(b), 1)
    parts: list[Within] = [product(slice(at, at + step)) for at in range(0, b.shape[1], step)]
    return Within.joined(lambda *blocks: np.concatenate(blocks, -1), *parts)


@oracle("MatMul", newest=13)
def matmul(ctx: Context, a: Array, b: Array) -> Expectation:
    check_product(a, b)
    if is_integer(a.dtype):
        return whole_sums(np.matmul, a, b)
    if _is_wide(b):
        return by_columns(lambda columns: matmul(ctx, a, b[:, columns]), b)
    precision = working_precision(ctx.profile, a.dtype)
    return (Approx.of(a, precision) @ Approx.of(b, precision)).stored(a.dtype)


def _transposed(a: Array, b: Array, attributes: dict[str, Any]) -> tuple[Array, Array]:
    return (
        a.swapaxes(-1, -2) if attributes["transA"] and a.ndim > 1 else a,
        b.T if attributes["transB"] else b,
    )


@oracle("Gemm", newest=29)
def gemm(
    ctx: Context, a: Array, b: Array, c: Any = None, *, alpha: float, beta: float, **flips: int
) -> Expectation:
    require(b.ndim == 2 and (a.ndim == 2 or ctx.version >= 29), "A or B has the wrong rank")
    a, b = _transposed(a, b, flips)
    check_product(a, b)
    shape, dtype = (*a.shape[:-1], b.shape[1]), a.dtype
    if c is None:
        c, beta = np.zeros((), dtype), 0.0
    check_addend(c, shape)
    if is_integer(dtype):
        low, high = integer_range(dtype)
        if not all(factor % 1 == 0 and low <= factor <= high for factor in (alpha, beta)):
            # Ruling gemm-integer-factors.
            return Unspecified("alpha or beta is not an integer of the operands' type")
        factors = (np.array(int(factor), dtype) for factor in (alpha, beta))
        return whole_sums(lambda a, b, c, p, q: p * (a @ b) + q * c, a, b, c, *factors)

    if _is_wide(b):
        full, plain = np.broadcast_to(c, shape), dict.fromkeys(flips, 0)
        return by_columns(
            lambda part: gemm(ctx, a, b[:, part], full[..., part], alpha=alpha, beta=beta, **plain),
            b,
        )
    precision = working_precision(ctx.profile, dtype)
    left, right = Approx.of(a, precision), Approx.of(b, precision)
    terms, is_alone = a.shape[-1], not beta or (beta == 1 and is_whole(c.astype(np.float64)))
    product, factor = left.dot(right, np.matmul, terms, is_alone), left.constant(alpha)
    forms = [product]
    if alpha != 1:
        forms = [product * factor]
    if alpha != 1 and not precision.first_look:
        forms += [(left * factor) @ right, left @ (right * factor)]
    if beta:
        bias = Approx.of(c, precision) * left.constant(beta)
        # The products may be added to it one by one.
        bias = bias.sum(np.asarray, terms + 1)
        forms = [form + bias for form in forms]
    # Ruling gemm-zero-factor: BLAS does not read what it multiplies by 0. Version 29 says so of C.
    unread = (alpha == 0) & product.special | (beta == 0 and ctx.version < 29) & ~np.isfinite(c)
    return forms[0].unknown_where(unread).stored(dtype, allowed=tuple(forms[1:]))


@oracle("GroupedMatMul", newest=29)
def grouped_matmul(
    ctx: Context, x: Array, weights: Array, groups: Array, bias: Any = None, *, transB: int
) -> Expectation:
    require((x.ndim, weights.ndim, groups.ndim) == (2, 3, 2), "the ranks must be 2, 3 and 2")
    weights = weights.swapaxes(1, 2) if transB else weights
    count, terms, width = weights.shape
    require(x.shape == (len(groups), terms), "input must have shape [M, K]")
    require(bias is None or bias.shape == (count, width), "bias must have shape [G, N]")
    require(((groups >= 0) & (groups < count)).all(), "a group index is out of range")
    if bias is not None:  # one more term, which may come anywhere in the sum
        x = np.concatenate([x, np.ones((len(x), 1), x.dtype)], axis=1)
        weights = np.concatenate([weights, bias[:, None]], axis=1)
    precision = working_precision(ctx.profile, x.dtype)
    every = Approx.of(x, precision) @ Approx.of(weights, precision)
    return every[groups, np.arange(len(x))[:, None]].stored(x.dtype)


def as_matrices(a: Array, b: Array) -> tuple[Array, Array, Shape]:
    """Both with two axes at least, and the shape of their product."""
    check_product(a, b)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])
    return np.atleast_2d(a), b if b.ndim > 1 else b[:, None], shape


def lined_up(parameter: Array | None, matrix: Array, summed: int) -> Any:
    """A scale or zero point of the whole matrix, or of each line along the `summed` axis."""
    if parameter is None or parameter.size == 1:
        return None if parameter is None else parameter.reshape(())
    if parameter.ndim == 1:
        parameter = np.expand_dims(parameter, summed)
    # Ruling per-column: QLinearMatMul's text calls the number of columns K.
    lines = list(matrix.shape)
    lines[summed] = 1
    # The text does not broadcast them over a batch, so a runtime may refuse that.
    require(list(parameter.shape) == lines, "a scale or zero point has the wrong shape")
    return parameter


# Ruling odd-quantization-axes.
_ODD_AXES = Unspecified("one scale or zero point for a whole operand must be a scalar")


def _has_odd_axes(operand: Array, summed: int, *parameters: Array | None) -> bool:
    """Whether one is a single number in several axes, though there are more rows or columns."""
    lines = tuple(1 if n == summed else operand.shape[n] for n in range(-operand.ndim, 0))
    return any(p is not None and p.size == 1 < p.ndim and p.shape != lines for p in parameters)


@oracle("MatMulInteger", newest=10)
def matmul_integer(
    ctx: Context, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Expectation:
    if _has_odd_axes(a, -1, a_zero) or _has_odd_axes(b, -2, b_zero):
        return _ODD_AXES
    a, b, shape = as_matrices(a, b)
    total = centred(a, lined_up(a_zero, a, -1)) @ centred(b, lined_up(b_zero, b, -2))
    return accumulated(total.reshape(shape))


@oracle("QLinearMatMul", newest=21)
def qlinear_matmul(ctx: Context, *inputs: Array) -> Expectation:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    if _has_odd_axes(a, -1, a_scale, a_zero) or _has_odd_axes(b, -2, b_scale, b_zero):
        return _ODD_AXES
    a, b, shape = as_matrices(a, b)
    require(y_scale.size == y_zero.size == 1, "y needs one scale and one zero point")
    precision = working_precision(ctx.profile, DTYPES["float32"])
    left = Approx(centred(a, lined_up(a_zero, a, -1)), 0.0, precision)
    right = Approx(centred(b, lined_up(b_zero, b, -2)), 0.0, precision)
    total = left @ right
    parts = np.broadcast_arrays(
        total.value,
        total.error if is_float(a.dtype) or is_float(b.dtype) else 0.0,
        lined_up(a_scale, a, -1),
        lined_up(b_scale, b, -2),
    )
    sums, error, *scales = (part.reshape(shape) for part in parts)
    output = y_scale.reshape(()), y_zero.reshape(())
    return requantized(ctx, sums, scales[0], scales[1], *output, error=error, ties_to_even=True)


def product_traits(a: Array, b: Array) -> Iterator[Fact]:
    yield from (f"{name} is a vector" for name, x in (("A", a), ("B", b)) if x.ndim == 1)
    a, b, shape = as_matrices(a, b)
    for name, length in zip("MKN", (*a.shape[-2:], b.shape[-1]), strict=True):
        yield from count_traits(name, length) if length != 1 else []
    yield from [Trait("output", "empty")] if 0 in shape else []
    if max(a.ndim, b.ndim) > 2:
        yield from (f"{name} is batched" for name, x in (("A", a), ("B", b)) if x.ndim > 2)
        yield from broadcast_traits(**{"A's batch": a.shape[:-2], "B's batch": b.shape[:-2]})
        count = np.prod(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
        yield from (
            [Trait("batch", ">", 1) if count else Trait("batch", "empty")] if count != 1 else []
        )


# The lengths M, K and N say these better.
_SIZES: Pattern = [about("size", "rank"), "several long axes", that("empty", "input", *"aAbBC")]
_BATCHES: Pattern = [about("batch", "A's batch", "B's batch"), "A is batched", "B is batched"]
_IMPLIES: Pairs = [
    ([Trait("M", "=", 0), Trait("N", "=", 0)], Trait("output", "empty")),
    (Trait("batch", "empty"), [Trait("output", "empty"), _BATCHES]),
    ([Trait("alpha", "<", 0), Trait("alpha", "=", 0)], Trait("alpha", "!=", 1)),
    ([Trait("beta", "<", 0), Trait("beta", "=", 0)], Trait("beta", "!=", 1)),
    ("two products may pass 16 bits", [contents(*"aAbB"), more(*"MKN"), _BATCHES, that("not 0")]),
    (
        "quantized per row",
        [
            about("M"),
            Trait("output", "empty"),
            "A is batched",
            "B is batched",
            that("lacks axes"),
            Trait("a_zero_point", "given"),
        ],
    ),
    (
        "quantized per column",
        [*several("N"), Trait("b_zero_point", "given"), Trait("a_zero_point", "omitted")],
    ),
]


@traits("MatMul", enabling=several("K"), replaces=_SIZES, implies=_IMPLIES)
def matmul_traits(step: Step, a: Array, b: Array) -> Iterator[Fact]:
    return product_traits(a, b)


_TINY: Pattern = ["tiny alpha", "tiny beta"]  # below the normal numbers of float16
_GEMM_IMPLIES: Pairs = [
    *_IMPLIES,
    ("A is batched", about("B's batch")),  # its B is one matrix for all of that
    *((f"tiny {name}", Trait(name, "!=", 1)) for name in ("alpha", "beta")),
]


@traits("Gemm", enabling=several(*"MKN"), replaces=_SIZES, implies=_GEMM_IMPLIES, edge=_TINY)
def gemm_traits(step: Step, a: Array, b: Array, c: Any = None, **attributes: Any) -> Iterator[Fact]:
    a, b = _transposed(a, b, attributes)
    yield from product_traits(a, b)
    yield from (Trait(name, "!=", 1) for name in ("alpha", "beta") if attributes[name] != 1)
    yield from (f"tiny {name}" for name in ("alpha", "beta") if 0 < abs(attributes[name]) < 2**-14)
    if c is not None:
        yield from broadcast_traits(C=c.shape, Y=(*a.shape[:-1], b.shape[1]))


@traits("GroupedMatMul")
def grouped_traits(step: Step, x: Array, weights: Array, groups: Array, *_: Any, **__: int) -> Any:
    lengths = {"M": len(x), "K": x.shape[1], "G": len(weights), "S": groups.shape[1]}
    return [trait for name, n in lengths.items() if n != 1 for trait in count_traits(name, n)]


@traits(
    "MatMulInteger",
    "QLinearMatMul",
    enabling=several("K"),
    replaces=[
        _SIZES,
        contents(*(f"{x}_{part}" for x in "aby" for part in ("scale", "zero_point"))),
        about("a_zero_point dtype", "b_zero_point dtype"),
        that("empty"),
    ],
    implies=_IMPLIES,
)
def quantized_traits(step: Step, *inputs: Any) -> Iterator[Fact]:
    if len(inputs) == 8:
        a, _, a_zero, b, _, b_zero = inputs[:6]
    else:
        a, b, a_zero, b_zero = (*inputs, None, None)[:4]
    yield from product_traits(a, b)
    yield from saturation_traits(a, b) if a.shape[-1] > 1 else []
    for name, zero, lines in (("a", a_zero, "row"), ("b", b_zero, "column")):
        if zero is not None and centred(zero, None).any():
            yield Trait(f"{name}_zero_point", "not 0")
        if zero is not None and (zero.size != 1 or zero.ndim > 1):
            yield f"quantized per {lines}"
