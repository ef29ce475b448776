"""Convolutions and pools in other layouts, on codes, or with a state."""

import math

import numpy as np

from opdiff.core.dtypes import DTYPES
from opdiff.operators import generator
from opdiff.oracles.microsoft import windows as ops
from opdiff.oracles.microsoft.fused import channels_last
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.microsoft.quantized import coded_result, parameters
from opdiff.strategies.onnx.quantization.quantized_conv import qlinear_conv
from opdiff.strategies.onnx.windows.convolution import conv_transpose
from opdiff.strategies.onnx.windows.layout import image, lean
from opdiff.strategies.onnx.windows.pooling import pooled
from opdiff.strategies.shapes import Shape

_INT32 = DTYPES["int32"]
_POOL_RANKS = {3: 20, 4: 65, 5: 15}
_MOST_INPUT, _MOST_WORK = 1 << 14, 1 << 18
_KERNELS = odds({1: 3, 2: 5, 3: 5, 4: 8, 5: 2, 9: 1})
_SLOTS = {0: 5, 1: 1, 2: 2, 3: 1, 8: 1}


def _put_channels_last(d: Draft) -> None:
    """Of the first operand, which ONNX's own generator has made."""
    first = d.operands[0]
    assert first
    first.value = np.ascontiguousarray(channels_last(first.value))


@generator(ops.CONV)
def conv(d: Draft) -> None:
    qlinear_conv(d)
    if d.option("channels_last", {0: 1, 1: 3}):  # which is what the optimizer makes it for
        _put_channels_last(d)


@generator(ops.MAX_POOL)
def max_pool(d: Draft) -> None:
    d.output("y", len(pooled(d, _POOL_RANKS, _MOST_INPUT, _MOST_WORK)))
    _put_channels_last(d)


@generator(ops.AVERAGE_POOL)
def average_pool(d: Draft) -> None:
    rank = len(pooled(d, _POOL_RANKS, _MOST_INPUT, _MOST_WORK))
    d.option("count_include_pad", {0: 1, 1: 1})
    if d.option("channels_last", {0: 1, 1: 1}):
        _put_channels_last(d)
    assert d.operands[0]
    coded_result(d, "y", parameters(d, "x", d.operands[0].value), rank)


@generator(ops.TRANSPOSED)
def transposed(d: Draft) -> None:
    conv_transpose(d)
    bias, rank = d.operands.pop(), d.results[0].rank
    pads = d.attributes.pop("pads", None)
    if pads or not d.choices.flag("no Pads", 10):
        d.fixed("Pads", pads or [0] * (2 * rank - 4), np.int64)
    else:
        d.skip()
    d.operands.append(bias)


def _taps(d: Draft, *lengths: int) -> tuple[int, int]:
    """The length of the kernel, and of the state."""
    most = d.room_beside(*lengths)
    kernel = d.choices.integer("kernel", 1, min(most, 33), _KERNELS)
    dilation = d.choices.integer("dilation", 1, min(most // kernel, 8), (1, 1, 1, 1, 1, 2, 2, 3))
    d.set("dilation", dilation)
    d.option("activation", {"none": 3, "silu": 2, "swish": 1})
    return kernel, (kernel - 1) * dilation


@generator(ops.CAUSAL, left_out=dict.fromkeys(ops.CUDA_ONLY, "only CUDA has it"))
def causal(d: Draft) -> None:
    batch, channels, length = image(d, lean(d), {3: 1}, _MOST_INPUT)
    d.set("ndim", 1)  # the text does not say how the other axes are padded
    window = d.option("state_window", _SLOTS | {0: 40})
    kernel, kept = _taps(d, batch, channels, max(length, 2 * window))
    trailing: Shape = ()
    if d.option("channels_last", {0: 3, 1: 2}):
        groups = math.gcd(channels, 4) if d.choices.flag("two axes of channels", 25) else 0
        trailing = (groups, channels // groups) if groups else (channels,)

    def laid_out(steps: int) -> Shape:
        return (batch, steps, *trailing) if trailing else (batch, channels, steps)

    state = (window,) * bool(window) + laid_out(kept)
    d.tensor("x", laid_out(length))
    d.tensor("w", (channels, 1, kernel))
    if d.given("b"):
        d.tensor("b", (channels,))
    d.mark_weights(2)
    if d.given("past", 65):
        d.tensor("past", state)
    d.output("y", len(laid_out(length)))
    d.output("present", len(state))


@generator(
    ops.PACKED_CAUSAL,
    left_out=dict.fromkeys(
        ("kernel_delta", "previous_mask", "delta_offset", "group_size"), "only CUDA has it"
    ),
)
def packed_causal(d: Draft) -> None:
    shape = d.shape("x", {2: 1}, simplest_rank=2, limit=_MOST_INPUT, may_be_empty=lambda _: False)
    tokens, channels = shape
    count = d.choices.integer("sequences", 1, tokens, odds({1: 3, 2: 4, 3: 3, 4: 1, 8: 1}))
    capacity = d.option("state_update_capacity", _SLOTS)
    kernel, kept = _taps(d, *shape)
    d.tensor("x", shape)
    d.tensor("w", (channels, 1, kernel))
    d.mark_weights()
    cuts = np.sort(d.rng().permutation(np.arange(1, tokens))[: count - 1])
    d.fixed("offsets", [0, *cuts, tokens], _INT32)
    if d.given("b"):
        d.tensor("b", (channels,))
        d.mark_weights()
    d.tensor("initial", (count, channels, kept))
    d.output("y", 2)
    d.output("final", 3)
    if capacity:  # a count out of range is clamped
        d.fixed("capture_count", d.rng().integers(-1, capacity + 2, count), _INT32)
        d.output("update", 3)
