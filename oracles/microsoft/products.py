"""Products of floats, with what is fused before and after them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opdiff.core.errors import NoOracle
from opdiff.core.expectation import OneOf, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, require, traits
from opdiff.oracles.bounds import Approx, working_precision
from opdiff.oracles.elementary import maximum, minimum
from opdiff.oracles.microsoft.fused import FLOATS, REALS, WINDOWS, finished, named, operand
from opdiff.oracles.onnx.linear_algebra.matmul import check_addend, check_product, product_traits
from opdiff.oracles.onnx.sequence_models.recurrent_activations import PARAMETERS, Activation
from opdiff.oracles.onnx.windows.convolution import IMPLIES, conv_layouts, conv_traits, convolved
from opdiff.oracles.onnx.windows.layout import ODD_WINDOWS, Layout, cell_numbers
from opdiff.traits import Fact, compared, several

MATMUL, TRANSPOSE_MATMUL, GEMM, CONV = named(
    "FusedMatMul", "TransposeMatMul", "FusedGemm", "FusedConv"
)
_FLIPS = {"alpha": 1.0, "transA": 0, "transB": 0}

for _op, _more in ((MATMUL, {"transBatchA": 0, "transBatchB": 0}), (TRANSPOSE_MATMUL, {})):
    declare(
        _op, inputs={"A": FLOATS, "B": FLOATS}, outputs={"Y": FLOATS}, attributes=_FLIPS | _more
    )
declare(
    GEMM,
    inputs=dict.fromkeys(("A", "B", "C?"), REALS),
    outputs={"Y": REALS},
    attributes={**_FLIPS, "beta": 1.0, "activation": str}
    | {f"activation_{name}": float for name in ("alpha", "beta", "gamma")},
)
declare(
    CONV,
    inputs=dict.fromkeys(("X", "W", "B?", "Z?"), REALS),
    outputs={"Y": REALS},
    attributes={**WINDOWS, "auto_pad": "NOTSET", "group": 1}
    | {"activation": str, "activation_params": list[float]},
)


def flipped(x: Array, side: str, flips: dict[str, Any]) -> Array:
    """First the batch, which puts the first axis second to last, and then the last two axes."""
    if flips.get(f"transBatch{side}"):
        require(x.ndim >= 3, "only an operand with a batch can have that transposed")
        x = np.moveaxis(x, 0, -2)
    return x.swapaxes(-1, -2) if flips[f"trans{side}"] and x.ndim > 1 else x


def _scaled_product(ctx: Context, a: Array, b: Array, alpha: float) -> list[Approx]:
    """The factor may scale the sum, or either operand."""
    check_product(a, b)
    left, right = operand(ctx, a), operand(ctx, b)
    if alpha == 1:
        return [left @ right]
    product, factor = (left @ right).rounded_to(a.dtype), left.constant(alpha).rounded_to(a.dtype)
    forms = [(product * factor).unknown_where((alpha == 0) & product.special)]
    if not left.precision.first_look:
        scaled = ((side * factor).rounded_to(a.dtype) for side in (left, right))
        forms += [next(scaled) @ right, left @ next(scaled)]
    return forms


@oracle(MATMUL, TRANSPOSE_MATMUL, newest=1)
def fused_matmul(ctx: Context, a: Array, b: Array, *, alpha: float, **flips: int) -> Within:
    if flips.get("transBatchA") or flips.get("transBatchB"):
        require(a.ndim == b.ndim, "with a transposed batch, the operands must have one rank")
    y, *others = _scaled_product(ctx, flipped(a, "A", flips), flipped(b, "B", flips), alpha)
    return y.stored(a.dtype, allowed=tuple(others))


def _activated(y: Approx, name: str | None, parameters: Sequence[float]) -> Approx:
    if name == "Clip":
        require(len(parameters) == 2, "Clip needs its two limits")
        low, high = map(y.constant, parameters)
        return minimum(maximum(y, low), high).unknown_where(np.isnan(y.value))  # ruling max-nan
    if name and name not in PARAMETERS:
        raise NoOracle(f"no oracle for a fused {name}")
    if name:
        require(len(parameters) == len(PARAMETERS[name]), f"{name} has other parameters")
    return Activation(name, *parameters)(y, None) if name else y


@oracle(GEMM, newest=1)
def fused_gemm(ctx: Context, a: Array, b: Array, c: Any = None, **given: Any) -> Within:
    require(a.ndim == b.ndim == 2, "A and B must be matrices")
    a, b = flipped(a, "A", given), flipped(b, "B", given)
    forms = _scaled_product(ctx, a, b, given["alpha"])
    if c is not None:
        check_addend(c, forms[0].shape)
        bias = operand(ctx, c) * forms[0].constant(given["beta"])
        # Ruling gemm-zero-factor. And the products may be added to it one by one.
        bias = bias.unknown_where((given["beta"] == 0) & ~np.isfinite(c)).sum(
            np.asarray, len(b) + 1
        )
        forms = [form + bias for form in forms]
    keys = (f"activation_{name}" for name in ("alpha", "beta", "gamma"))
    function = given.get("activation"), [given[key] for key in keys if key in given]
    y, *others = (_activated(form.rounded_to(a.dtype), *function) for form in forms)
    return finished(y, a.dtype, *others)


@oracle(CONV, newest=1)
def fused_conv(
    ctx: Context,
    x: Array,
    w: Array,
    b: Array | None = None,
    z: Array | None = None,
    *,
    activation: str | None = None,
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> OneOf:
    precision = working_precision(ctx.profile, x.dtype)

    def output(layout: Layout) -> Within:
        cells = geometry["group"], cell_numbers(layout), precision
        y = convolved(x, w, b, *cells)
        if z is not None and z.shape == y.shape:  # ruling fused-sum
            added = operand(ctx, z).sum(np.asarray, w[:1].size + 2)
            y = y.rounded_to(x.dtype) + added
            # An infinite bias hides that the other terms may overflow before it is added.
            if b is not None and np.isinf(b).any():
                y = y.unknown_where((convolved(x, w, None, *cells) + added).overflow)
        return finished(_activated(y.rounded_to(x.dtype), activation, activation_params), x.dtype)

    layouts = conv_layouts(x, w, **geometry)
    shape = (len(x), len(w), *(axis.count for axis in layouts.accepted[0]))
    require(z is None or z.shape == shape, "Z must have the output's shape")
    return layouts.expect(output)


@traits(MATMUL, TRANSPOSE_MATMUL, GEMM, enabling=several("K"), replaces=compared("size"))
def fused_product_traits(step: Step, a: Array, b: Array, *_: Any, **given: Any) -> Iterator[Fact]:
    return product_traits(flipped(a, "A", given), flipped(b, "B", given))


@traits(CONV, implies=IMPLIES, enabling=several("filters"), edge=ODD_WINDOWS)
def fused_conv_traits(step: Step, x: Array, w: Array, *_: Any, **given: Any) -> Iterator[Fact]:
    geometry = {name: value for name, value in given.items() if not name.startswith("activation")}
    return conv_traits(step, x, w, **geometry)
