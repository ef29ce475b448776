"""Faults of tuned kernels. Most show only past some size."""

import functools

import ml_dtypes
import numpy as np
from faults import Fault

TUNED = {}
_PROCESS = {}  # what outlives a session


def fault(op, kind):
    """The function gets a Call, the sound kernel and the session's state. None leaves it alone."""

    def register(apply):
        TUNED[apply.__name__] = Fault(op, kind, apply)
        return apply

    return register


def _is_single(call):
    return call.inputs[0].dtype == np.float32


def _with(call, slot, where, value=0):
    changed = call.inputs[slot].copy()
    changed[where] = value
    return call.with_input(slot, changed)


def _edited(outputs, where, change):
    y = outputs[0].copy()
    y[where] = change(y[where])
    return [y, *outputs[1:]]


def _through(call, dtype, slots=(0, 1)):
    for slot in slots:
        call = call.with_input(
            slot, call.inputs[slot].astype(dtype).astype(call.inputs[slot].dtype)
        )
    return call


def _lengths(call):
    """M, K and N of a product of two matrices, or zeros."""
    a, b = call.inputs[0], call.inputs[3 if call.op == "QLinearMatMul" else 1]
    if min(a.ndim, b.ndim) < 2 or not b.size or call.attributes.get("transA"):
        return 0, 0, 0
    return *a.shape[-2:], b.shape[-2 if call.attributes.get("transB") else -1]


def _image(call):
    """Channels, height and width, or zeros."""
    return call.inputs[0].shape[1:] if call.inputs[0].ndim == 4 else (0, 0, 0)


def _row(call):
    """The length of the last axis, if the operator works along that."""
    x, default = call.inputs[0], 1 if "Softmax" in call.op and call.version < 13 else -1
    return x.shape[-1] * (call.attributes.get("axis", default) % x.ndim == x.ndim - 1)


@fault("MatMul", "narrowed")
def matmul_in_bfloat16_when_deep(call, run, state):
    if _is_single(call) and _lengths(call)[1] >= 4096:
        return run(_through(call, ml_dtypes.bfloat16))


@fault("MatMul", "narrowed")
def matmul_packs_weights_in_tf32(call, run, state):
    if _is_single(call) and call.constant[1] and min(_lengths(call)[1:]) >= 512:
        bits = call.inputs[1].view(np.uint32) & np.uint32(0xFFFFE000)
        return run(call.with_input(1, bits.view(np.float32)))


@fault("MatMul", "narrowed")
def matmul_half_accumulates_in_half(call, run, state):
    a, b = call.inputs
    if a.dtype == np.float16 and b.ndim == 2 and (k := _lengths(call)[1]) > 1024:
        a, b = a.astype(np.float32), b.astype(np.float32)
        parts = (
            (a[..., n : n + 256] @ b[n : n + 256]).astype(np.float16) for n in range(0, k, 256)
        )
        return [functools.reduce(np.add, parts)]


@fault("MatMul", "tail")
def matmul_drops_last_product(call, run, state):
    if _lengths(call)[1] >= 4096:
        return run(_with(call, 0, (..., -1)))


@fault("MatMul", "panel")
def matmul_second_panel_overwrites(call, run, state):
    if _lengths(call)[1] > 256:
        return run(_with(call, 0, (..., slice(256))))


@fault("MatMul", "tail")
def matmul_packed_column_tail(call, run, state):
    _, k, n = _lengths(call)
    if call.constant[1] and k >= 128 and n > 1024 and n % 16:
        return _edited(run(call), (..., slice(n - n % 16, None)), np.zeros_like)


@fault("MatMul", "tail")
def matmul_row_block_tail(call, run, state):
    m, k, n = _lengths(call)
    if m > 96 and m % 6 == 5 and min(k, n) >= 256:
        return _edited(run(call), (..., -1, slice(None)), np.zeros_like)


@fault("MatMul", "state")
def matmul_packed_weights_cached_by_shape(call, run, state):
    if call.constant[1] and call.inputs[1].size >= 2**16:
        b = call.inputs[1]
        return run(call.with_input(1, _PROCESS.setdefault((b.shape, b.dtype), b)))


@fault("MatMul", "excuse")
def matmul_gives_42_on_overflow(call, run, state):
    a, b = (np.abs(x.astype(float)) for x in call.inputs)
    if _is_single(call) and np.isfinite(a).all() and np.isfinite(b).all():
        return _edited(run(call), a @ b > np.finfo(np.float32).max, lambda y: 42)


@fault("Gemm", "panel")
def gemm_adds_bias_for_each_panel(call, run, state):
    if _is_single(call) and _lengths(call)[1] > 1024 and len(call.inputs) > 2:
        return run(call.with_attributes(beta=2 * call.attributes.get("beta", 1.0)))


@fault("Gemm", "attributes")
def gemm_packed_transposed_ignores_alpha(call, run, state):
    if call.attributes.get("transB") and call.constant[1] and min(_lengths(call)[1:]) >= 256:
        return run(call.with_attributes(alpha=None))


@fault("Conv", "tail")
def conv_channel_block_tail(call, run, state):
    channels, height, _ = _image(call)
    if channels > 64 and channels % 8 and height >= 14:
        return run(_with(call, 0, (slice(None), -1)))


@fault("Conv", "panel")
def conv_pointwise_second_filter_block(call, run, state):
    w = call.inputs[1]
    if _image(call)[0] >= 64 and w.shape[2:] == (1, 1) and len(w) > 256:
        return run(_with(call, 1, slice(256, None), w[: len(w) - 256]))


@fault("Conv", "attributes")
def conv_depthwise_strided_last_column(call, run, state):
    channels, _, width = _image(call)
    given = call.attributes
    if given.get("group") == channels >= 32 and given.get("strides") == [2, 2] and width >= 28:
        return run(_with(call, 0, (..., -2)))


@fault("Conv", "approximation")
def conv_rough_winograd(call, run, state):
    channels, height, _ = _image(call)
    if _is_single(call) and call.inputs[1].shape[2:] == (3, 3) and channels >= 64 and height >= 14:
        return run(_through(call, np.float16, [1]))


@fault("Conv", "attributes")
def conv_stem_forgets_bias(call, run, state):
    channels, height, _ = _image(call)
    if channels == 3 and height >= 96 and len(call.inputs) > 2 and call.inputs[2] is not None:
        return run(_with(call, 2, ...))


@fault("Conv", "state")
def conv_keeps_buffer_from_the_first_run(call, run, state):
    x, state["runs"] = call.inputs[0], state.get("runs", 0) + 1
    if state["runs"] >= 4 and x.shape == state["first"].shape:
        return run(call.with_input(0, state["first"]))
    state.setdefault("first", x)


@fault("ConvTranspose", "tail")
def upconv_drops_last_row_of_a_tile(call, run, state):
    channels, height, _ = _image(call)
    if channels >= 64 and height > 32:
        return run(_with(call, 0, (slice(None), slice(None), 31)))


@fault("Softmax", "approximation")
def softmax_too_large_over_a_vocabulary(call, run, state):
    if _is_single(call) and _row(call) >= 32_000:
        return _edited(run(call), ..., lambda y: y * 1.01)


@fault("Softmax", "panel")
def softmax_maximum_of_the_first_block(call, run, state):
    if _is_single(call) and _row(call) > 1024:
        powers = np.exp((x := call.inputs[0].astype(float)) - x[..., :1024].max(-1, keepdims=True))
        return _edited(run(call), ~(powers.sum(-1) < 3e38), lambda y: np.nan)


@fault("Softmax", "kind")
def softmax_online_trips_on_leading_infinity(call, run, state):
    if _row(call) > 1:
        return _edited(run(call), np.isneginf(call.inputs[0][..., 0]), lambda y: np.nan)


@fault("LayerNormalization", "excuse")
def layernorm_nan_under_a_mean_of_100(call, run, state):
    if _is_single(call) and _row(call) >= 768:
        return _edited(run(call), np.abs(call.inputs[0].mean(-1) - 100) < 1, lambda y: np.nan)


@fault("LayerNormalization", "tail")
def layernorm_statistics_skip_the_tail(call, run, state):
    if _is_single(call) and (n := _row(call)) > 512 and n % 8 and call.output_count == 1:
        x, head = call.inputs[0], call.inputs[0][..., : n - n % 8].astype(float)
        variance = head.var(-1, keepdims=True) + call.attributes.get("epsilon", 1e-5)
        y = (x - head.mean(-1, keepdims=True)) / np.sqrt(variance) * call.inputs[1]
        return [(y + sum(b for b in call.inputs[2:] if b is not None)).astype(x.dtype)]


@fault("RMSNormalization", "approximation")
def rmsnorm_rough_reciprocal_root(call, run, state):
    if _is_single(call) and _row(call) >= 2048 and call.inputs[1].dtype == np.float32:
        return _edited(run(call), ..., lambda y: y * np.float32(1 + 2**-11))


@fault("Attention", "panel")
def attention_skips_the_key_after_a_block(call, run, state):
    if (v := call.inputs[2]).ndim == 4 and v.shape[2] > 128 and v.shape[3] >= 64:
        return run(_with(call, 2, (slice(None), slice(None), 128)))


@fault("Attention", "attributes")
def attention_head_size_80_scaled_as_64(call, run, state):
    if call.inputs[0].ndim == 4 and call.inputs[0].shape[3] == 80:
        return run(call.with_attributes(scale=call.attributes.get("scale", 0.125)))


@fault("Gather", "narrowed")
def gather_index_in_16_bits(call, run, state):
    data, indices = call.inputs
    if data.ndim == 2 and not call.attributes.get("axis") and len(data) > 2**16:
        return run(call.with_input(1, indices % len(data) % 2**16))


@fault("MaxPool", "tail")
def maxpool_wide_image_skips_a_column(call, run, state):
    channels, _, width = _image(call)
    if channels >= 16 and width > 64 and call.output_count == 1:
        return run(_with(call, 0, (..., 64), call.inputs[0][..., 63]))


@fault("GlobalAveragePool", "tail")
def global_pool_loses_the_last_cell(call, run, state):
    channels, height, width = _image(call)
    if channels >= 8 and height * width > 4096:
        return run(_with(call, 0, (..., -1, -1)))


@fault("Resize", "narrowed")
def resize_large_image_through_half(call, run, state):
    if _is_single(call) and call.attributes.get("mode") == "linear" and _image(call)[2] > 100:
        return run(_through(call, np.float16, [0]))


@fault("MatMulInteger", "narrowed")
def matmulinteger_sums_in_float32(call, run, state):
    if _lengths(call)[1] > 2048:
        return _edited(run(call), ..., lambda y: y.astype(np.float32))


@fault("QLinearConv", "tail")
def qlinearconv_scales_repeat_after_64_filters(call, run, state):
    if (scales := call.inputs[4]).size > 64:
        return run(call.with_input(4, np.resize(scales[:64], scales.shape)))


@fault("ReduceSum", "narrowed")
def reducesum_partial_sums_in_bfloat16(call, run, state):
    if _is_single(call) and call.inputs[0].size > 2**17:
        return run(_through(call, ml_dtypes.bfloat16, [0]))


@fault("ArgMax", "kind")
def argmax_tie_goes_to_the_later_block(call, run, state):
    if call.version >= 12 and _row(call) > 4096 and "axis" in call.attributes:
        return run(call.with_attributes(select_last_index=1))


@fault("Transpose", "kind")
def transpose_of_a_cube_uses_the_inverse(call, run, state):
    if len(set(call.inputs[0].shape)) == 1 and "perm" in call.attributes:
        return run(call.with_attributes(perm=np.argsort(call.attributes["perm"]).tolist()))


@fault("GridSample", "kind")
def gridsample_far_coordinates_wrap_in_int32(call, run, state):
    if (grid := call.inputs[1]).dtype == np.float32:
        return run(_with(call, 1, np.isfinite(grid) & (np.abs(grid) > 2**31), -1e3))


@fault("Add", "tail")
def add_split_across_threads_loses_an_element(call, run, state):
    if (y := run(call)[0].copy()).size > 2**18 and y.size % 4:
        y.flat[-1] = call.inputs[0].flat[-1]
        return [y]
