"""Convolutions and pools in other layouts, on codes, or with a state."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff.core.expectation import OneOf, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, require, traits
from opdiff.oracles.microsoft.fused import (
    BYTES,
    FLOAT32,
    HALVES,
    INT32,
    INT64,
    OTHER_BYTES,
    REALS,
    WINDOWS,
    channels_first,
    channels_last,
    moved,
    named,
    padded,
    refuse_unread,
    require_shape,
    spans_of,
)
from opdiff.oracles.microsoft.quantized import PARAMETERS, coded, coded_input, parameters_of, real
from opdiff.oracles.onnx.quantization.quantized_conv import qlinear_conv, quantized_conv_traits
from opdiff.oracles.onnx.windows import conv_transpose, convolution, pooling
from opdiff.oracles.onnx.windows.layout import Layout, window_layouts
from opdiff.traits import Fact, count_traits

CONV, TRANSPOSED, MAX_POOL, AVERAGE_POOL = named(
    "QLinearConv", "ConvTransposeWithDynamicPads", "NhwcMaxPool", "QLinearAveragePool"
)
CAUSAL, PACKED_CAUSAL = named("CausalConvWithState", "VarlenCausalConvWithState")
_POOL_VERSION = 12  # of ONNX's pools, which these were copied from
_PLACED = {**WINDOWS, "auto_pad": "NOTSET"}
_THIRD_BYTES = (*BYTES, BYTES[0])
_MOST_SLOTS = 8  # of a window of states, or of tokens that are captured
# The attributes that only CUDA has, with their defaults.
_EXTENDED = {"state_update_capacity": 0, "state_channels_last": -1, "state_length": 0}
_EXTENDED |= {"input_channel_offset": 0, "input_channels": 0}
CUDA_ONLY = (*_EXTENDED, "state_update")

declare(
    CONV,
    inputs={"x": BYTES, "x_scale": FLOAT32, "x_zero_point": BYTES}
    | {"w": OTHER_BYTES, "w_scale": FLOAT32, "w_zero_point": OTHER_BYTES}
    | {"y_scale": FLOAT32, "y_zero_point": _THIRD_BYTES, "B?": INT32},
    outputs={"y": _THIRD_BYTES},
    attributes={**_PLACED, "group": 1, "channels_last": 0},
)
declare(
    TRANSPOSED,
    inputs={"X": REALS, "W": REALS, "Pads?": INT64, "B?": REALS},
    outputs={"Y": REALS},
    attributes={name: kind for name, kind in _PLACED.items() if name != "pads"}
    | {"group": 1, "output_padding": list[int]},
)
declare(
    MAX_POOL,
    inputs={"x": BYTES},
    outputs={"y": BYTES},
    attributes={**_PLACED, "ceil_mode": 0},
    required=["kernel_shape"],
)
declare(
    AVERAGE_POOL,
    inputs=coded_input("X") | parameters_of("Y"),
    outputs={"Y": BYTES},
    attributes={name: kind for name, kind in _PLACED.items() if name != "dilations"}
    | {"ceil_mode": 0, "count_include_pad": 0, "channels_last": 0},
    required=["kernel_shape"],
)
declare(
    CAUSAL,
    inputs=dict.fromkeys(("input", "weight", "bias?", "past_state?"), HALVES),
    outputs=dict.fromkeys(("output", "present_state", "state_update?"), HALVES),
    attributes={"activation": "none", "dilation": 1, "ndim": 1, "channels_last": 0}
    | {"state_window": 0, **_EXTENDED},
)
declare(
    PACKED_CAUSAL,
    inputs={"input": HALVES, "weight": HALVES, "cumulative_sequence_length": INT32}
    | {"bias?": HALVES, "initial_state": HALVES, "capture_count?": INT32}
    | {"kernel_delta?": HALVES, "previous_mask?": HALVES},
    outputs=dict.fromkeys(("output", "final_state", "state_update?"), HALVES),
    attributes={"activation": "none", "dilation": 1, "state_update_capacity": 0}
    | {"delta_offset": 0, "group_size": 1},
)


def _as_onnx_has_it(op: str, x: Array, given: dict[str, Any]) -> tuple[Array, Any]:
    """The input with its channels first, and the way back. Takes the layout out of `given`."""
    is_last = given.pop("channels_last", op == MAX_POOL)
    return (channels_first(x), channels_last) if is_last else (x, np.asarray)


@oracle(CONV, newest=1)
def conv(ctx: Context, x: Array, *rest: Any, **given: Any) -> Any:
    x, back = _as_onnx_has_it(ctx.op, x, given)
    return moved(qlinear_conv(ctx, x, *rest, **given), back)


@oracle(MAX_POOL, newest=1)
def max_pool(ctx: Context, x: Array, **given: Any) -> Any:
    x, back = _as_onnx_has_it(ctx.op, x, given)
    return moved(pooling.max_pool(replace(ctx, version=_POOL_VERSION), x, **given)[0], back)


@oracle(AVERAGE_POOL, newest=1)
def average_pool(ctx: Context, x: Array, *rest: Any, count_include_pad: int, **given: Any) -> Any:
    (x, back), (scale, zero, y_scale, y_zero) = _as_onnx_has_it(ctx.op, x, given), padded(rest, 4)
    values = real(ctx, x, scale, zero)

    def average(layout: Layout) -> Within:
        return coded(ctx, pooling.averaged(values, layout, count_include_pad), y_scale, y_zero, x)

    return moved(window_layouts(x.shape[2:], _POOL_VERSION, **given).expect(average), back)


def _with_pads(x: Array, pads: Array | None, given: dict[str, Any]) -> dict[str, Any]:
    require_shape("Pads", pads, (2 * x.ndim - 4,))
    # Zeros say no more than none do, and so may go with auto_pad.
    return given if pads is None or not pads.any() else given | {"pads": pads.tolist()}


@oracle(TRANSPOSED, newest=1)
def transposed(ctx: Context, x: Array, w: Array, *rest: Any, **given: Any) -> OneOf:
    pads, bias = padded(rest, 2)
    geometry = _with_pads(x, pads, given)
    return conv_transpose.conv_transpose(replace(ctx, version=11), x, w, bias, **geometry)


@oracle(CAUSAL, newest=1)
def causal(ctx: Context, x: Array, w: Array, *rest: Any, **given: Any) -> tuple[Any, ...]:
    refuse_unread(ctx, **{name: given[name] != usual for name, usual in _EXTENDED.items()})
    require(1 <= given["ndim"] <= 3, "ndim must be 1, 2 or 3")
    refuse_unread(ctx, several_spatial_axes=given["ndim"] > 1, state_update=any(ctx.wanted[2:]))
    (bias, past), window, shape = padded(rest, 2), given["state_window"], x.shape
    require(0 <= window <= _MOST_SLOTS, "state_window is out of range")
    if window and past is not None:
        require(past.ndim and len(past) == window, "past_state must hold the window's states")
        past = past[-1]

    def planar(array: Array) -> Array:
        if not given["channels_last"]:
            return array
        require(array.ndim >= 3 and array.shape[2:] == shape[2:], "the channels do not fit")
        return array.reshape(*array.shape[:2], np.prod(shape[2:])).swapaxes(1, 2)

    def back(array: Array) -> Array:
        if not given["channels_last"]:
            return array
        return array.swapaxes(1, 2).reshape(len(array), array.shape[2], *shape[2:])

    x, past = planar(x), None if past is None else planar(past)
    settings = {name: given[name] for name in ("activation", "dilation")}
    y, state = convolution.causal_conv_with_state(ctx, x, w, bias, past, **settings)
    if not window:
        return moved(y, back), back(state), None
    joined = np.concatenate([np.zeros_like(state) if past is None else past, x], 2)
    ends = range(x.shape[2] - window + 1, x.shape[2] + 1)
    states = (joined[..., n : n + state.shape[2]] if n > 0 else np.zeros_like(state) for n in ends)
    return moved(y, back), np.stack(list(map(back, states))), None


@oracle(PACKED_CAUSAL, newest=1)
def packed_causal(ctx: Context, x: Array, w: Array, *rest: Any, **given: Any) -> tuple[Any, ...]:
    offsets, bias, initial, captured, deltas, mask = padded(rest, 6)
    refuse_unread(ctx, kernel_delta=deltas, previous_mask=mask)
    require(x.ndim == 2, "the input must have tokens and channels")
    spans, capacity = spans_of(offsets, len(x)), given["state_update_capacity"]
    require(initial.ndim == 3 and len(initial) == len(spans), "needs a state for each sequence")
    require(0 <= capacity <= _MOST_SLOTS, "state_update_capacity is out of range")
    require((captured is not None) == (capacity > 0), "capture_count goes with a capacity")
    require_shape("capture_count", captured, (len(spans),))
    settings = {name: given[name] for name in ("activation", "dilation")}
    ys, states, update = [], [], np.zeros((len(spans), capacity, x.shape[1]), x.dtype)
    for n, span in enumerate(spans):
        operands = x[span].T[None], w, bias, initial[n, None]
        y, state = convolution.causal_conv_with_state(ctx, *operands, **settings)
        ys.append(y)
        states.append(state)
        kept = x[span][: min(max(captured[n], 0), capacity) if capacity else 0]
        update[n, : len(kept)] = kept
    y = Within.joined(lambda *parts: np.concatenate(parts, 2)[0].T, *ys)
    return y, np.concatenate(states), update


@traits(CONV, like="QLinearConv")
def conv_traits(step: Step, x: Array, *rest: Any, **given: Any) -> Iterator[Fact]:
    x, _ = _as_onnx_has_it(step.op, x, given)
    return quantized_conv_traits(step, x, *rest, **given)


@traits(MAX_POOL, AVERAGE_POOL, like="AveragePool", replaces=PARAMETERS)
def pool_traits(step: Step, x: Array, *rest: Any, **given: Any) -> Iterator[Fact]:
    x, _ = _as_onnx_has_it(step.op, x, given)
    return pooling.pool_traits(step, x, **given)


@traits(TRANSPOSED, like="ConvTranspose")
def transposed_traits(step: Step, x: Array, w: Array, *rest: Any, **given: Any) -> Iterator[Fact]:
    geometry = _with_pads(x, padded(rest, 1)[0], given)
    return conv_transpose.conv_transpose_traits(step, x, w, **geometry)


@traits(CAUSAL, PACKED_CAUSAL, like="CausalConvWithState")
def causal_traits(step: Step, x: Array, w: Array, *rest: Any, **given: Any) -> Iterator[Fact]:
    yield from count_traits("channels", len(w))
    yield from count_traits("kernel", w.shape[2])
    if step.op == CAUSAL:
        yield from count_traits("length", x.shape[1 if given["channels_last"] else 2])
    else:
        yield from count_traits("sequences", len(rest[0]) - 1)
