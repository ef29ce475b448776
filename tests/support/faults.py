"""Faults to plant in the plain runtime, of the kinds that real runtimes have."""

import ctypes
import os
import time
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Fault:
    op: str
    kind: str
    apply: object


FAULTS = {}


def fault(op, kind):
    """The function gets a Call and the sound kernel, and returns None to leave the call alone."""

    def register(apply):
        FAULTS[apply.__name__] = Fault(op, kind, apply)
        return apply

    return register


def _through(array, dtype):
    return array.astype(dtype).astype(array.dtype)


def _drop_tail(outputs, length, width):
    """What a kernel gives that forgets what is left over after its whole vectors."""
    result = outputs[0].copy()
    if result.size and length > width and length % width:
        result.reshape(-1, length)[:, length - length % width :] = result.flat[0]
    return [result, *outputs[1:]]


def _segfault():
    ctypes.string_at(0)


def _spin():
    while True:
        pass


@fault("AveragePool", "attribute")
def pool_ignores_ceil_mode(call, run):
    return run(call.with_attributes(ceil_mode=None))


@fault("AveragePool", "attribute")
def pool_same_lower_as_upper(call, run):
    if call.attributes.get("auto_pad") == "SAME_LOWER":
        return run(call.with_attributes(auto_pad="SAME_UPPER"))


@fault("AveragePool", "attribute")
def pool_swaps_pads(call, run):
    if pads := call.attributes.get("pads"):
        return run(call.with_attributes(pads=pads[len(pads) // 2 :] + pads[: len(pads) // 2]))


@fault("AveragePool", "attribute")
def pool_ignores_third_dilation(call, run):
    if len(dilations := call.attributes.get("dilations", [])) == 3:
        return run(call.with_attributes(dilations=[*dilations[:2], 1]))


@fault("AveragePool", "default")
def pool_counts_pads_by_default(call, run):
    if call.version >= 7 and "count_include_pad" not in call.attributes:
        return run(call.with_attributes(count_include_pad=1))


@fault("AveragePool", "version")
def pool_10_never_counts_pads(call, run):
    if call.version == 10:
        return run(call.with_attributes(count_include_pad=None))


@fault("AveragePool", "tail")
def pool_drops_tail(call, run):
    outputs = run(call)
    return _drop_tail(outputs, outputs[0].shape[-1], 16)


@fault("AveragePool", "precision")
def pool_doubles_in_float(call, run):
    if call.inputs[0].dtype == np.float64:
        return run(call.with_input(0, _through(call.inputs[0], np.float32)))


@fault("AveragePool", "crash")
def pool_crashes_on_stride_over_kernel(call, run):
    pairs = zip(call.attributes.get("strides", []), call.attributes["kernel_shape"], strict=False)
    if any(stride > kernel > 1 for stride, kernel in pairs):
        _segfault()


@fault("AveragePool", "default")
def pool_strides_default_to_kernel(call, run):
    if "strides" not in call.attributes:
        return run(call.with_attributes(strides=call.attributes["kernel_shape"]))


@fault("AveragePool", "tail")
def pool_drops_channel_tail(call, run):
    (y,) = run(call)
    if y.ndim == 4 and y.shape[1] > 8 and max(call.attributes["kernel_shape"]) > 1:
        y[:, y.shape[1] // 8 * 8 :] = 0
        return [y]


@fault("AveragePool", "attribute")
def pool_drops_nan(call, run):
    return run(
        call.with_input(
            0, np.where(np.isnan(call.inputs[0]), 0, call.inputs[0]).astype(call.inputs[0].dtype)
        )
    )


@fault("AveragePool", "hang")
def pool_hangs_on_dilated_ceil(call, run):
    if call.attributes.get("ceil_mode") and max(call.attributes.get("dilations", [1])) > 1:
        _spin()


@fault("BatchNormalization", "attribute")
def norm_inverts_momentum(call, run):
    if "momentum" in call.attributes:
        return run(call.with_attributes(momentum=1 - call.attributes["momentum"]))


@fault("BatchNormalization", "attribute")
def norm_ignores_epsilon(call, run):
    return run(call.with_attributes(epsilon=None))


@fault("BatchNormalization", "default")
def norm_default_epsilon(call, run):
    if "epsilon" not in call.attributes:
        return run(call.with_attributes(epsilon=1e-3))


@fault("BatchNormalization", "attribute")
def norm_unbiased_running_var(call, run):
    x, var = call.inputs[0], call.inputs[4]
    if call.attributes.get("training_mode") and x.size > var.size > 0:
        outputs, count = run(call), x.size / var.size
        kept = var * call.attributes.get("momentum", 0.9)
        unbiased = kept + (outputs[2] - kept) * count / (count - 1)
        return [*outputs[:2], unbiased.astype(var.dtype)]


@fault("BatchNormalization", "dtype")
def norm_bfloat16_drops_bias(call, run):
    if call.inputs[0].dtype.name == "bfloat16":
        return run(call.with_input(2, np.zeros_like(call.inputs[2])))


@fault("BatchNormalization", "dtype")
def norm_mixed_types_return_float(call, run):
    if call.inputs[0].dtype != call.inputs[1].dtype:
        y, *rest = run(call)
        return [y.astype(call.inputs[1].dtype), *rest]


@fault("BatchNormalization", "version")
def norm_9_swaps_scale_and_bias(call, run):
    if call.version == 9:
        return run(call.with_input(1, call.inputs[2]).with_input(2, call.inputs[1]))


@fault("BatchNormalization", "tail")
def norm_drops_channel_tail(call, run):
    scale = call.inputs[1].copy()
    if scale.ndim == 1 and len(scale) > 8:
        scale[len(scale) // 8 * 8 :] = 1
        return run(call.with_input(1, scale))


@fault("BatchNormalization", "precision")
def norm_variance_in_half(call, run):
    if call.inputs[4].dtype == np.float32:
        return run(call.with_input(4, _through(call.inputs[4], np.float16)))


@fault("BatchNormalization", "default")
def norm_default_momentum(call, run):
    if "momentum" not in call.attributes:
        return run(call.with_attributes(momentum=0.99))


@fault("BatchNormalization", "attribute")
def norm_per_cell_reads_first_cell(call, run):
    scale = call.inputs[1]
    if scale.ndim > 1 and scale.size:
        return run(call.with_input(1, np.broadcast_to(scale[:, :1], scale.shape)))


@fault("BatchNormalization", "tail")
def norm_drops_width_tail(call, run):
    if call.inputs[0].ndim == 4 and call.inputs[0].dtype == np.float32:
        return _drop_tail(run(call), call.inputs[0].shape[-1], 32)


@fault("BatchNormalization", "crash")
def norm_aborts_on_rank_1(call, run):
    if call.inputs[0].ndim == 1:
        os.abort()


@fault("GatherND", "attribute")
def gather_clamps_negative_indices(call, run):
    return run(call.with_input(1, np.maximum(call.inputs[1], 0)))


@fault("GatherND", "attribute")
def gather_reads_first_batch(call, run):
    data = call.inputs[0]
    if call.attributes.get("batch_dims", 0) > 1 and data.size:
        return run(call.with_input(0, np.broadcast_to(data[:, :1], data.shape)))


@fault("GatherND", "dtype")
def gather_int64_through_double(call, run):
    if call.inputs[0].dtype == np.int64:
        return run(call.with_input(0, _through(call.inputs[0], np.float64)))


@fault("GatherND", "dtype")
def gather_truncates_strings(call, run):
    if call.inputs[0].dtype == object:
        return run(call.with_input(0, _through(call.inputs[0], "U15")))


@fault("GatherND", "version")
def gather_12_reverses_tuples(call, run):
    data, indices = call.inputs
    batch_dims = call.attributes.get("batch_dims", 0)
    if call.version == 12 and len(set(data.shape[batch_dims:][: indices.shape[-1]])) == 1:
        return run(call.with_input(1, indices[..., ::-1]))


@fault("GatherND", "tail")
def gather_drops_slice_tail(call, run):
    data, indices = call.inputs
    rest = data.shape[call.attributes.get("batch_dims", 0) + indices.shape[-1] :]
    return _drop_tail(run(call), int(np.prod(rest)), 32)


@fault("GatherND", "attribute")
def gather_wraps_by_batch_length(call, run):
    data, indices = call.inputs
    if (batch_dims := call.attributes.get("batch_dims", 0)) and indices.size:
        lengths = np.array(data.shape[batch_dims:][: indices.shape[-1]])
        wrapped = (indices + data.shape[: indices.shape[-1]]) % lengths
        return run(call.with_input(1, np.where(indices < 0, wrapped, indices)))


@fault("GatherND", "precision")
def gather_half_loses_sign_of_zero(call, run):
    if call.inputs[0].dtype == np.float16:
        return [np.asarray(run(call)[0] + np.float16(0))]


@fault("GatherND", "crash")
def gather_crashes_without_indices(call, run):
    if call.inputs[1].size == 0:
        _segfault()


@fault("GatherND", "hang")
def gather_hangs_on_deep_indices(call, run):
    if call.inputs[1].ndim >= 4 and call.inputs[1].shape[-1] >= 3:
        time.sleep(3600)


@fault("Reshape", "attribute")
def reshape_ignores_allowzero(call, run):
    return run(call.with_attributes(allowzero=None))


@fault("Reshape", "default")
def reshape_allows_zero_by_default(call, run):
    if call.version >= 14 and "allowzero" not in call.attributes:
        return run(call.with_attributes(allowzero=1))


@fault("Reshape", "attribute")
def reshape_scalar_has_rank_1(call, run):
    return [np.atleast_1d(run(call)[0])]


@fault("Reshape", "dtype")
def reshape_int4_loses_sign(call, run):
    if call.inputs[0].dtype.name == "int4":
        return [(run(call)[0].astype(np.int8) & 7).astype(call.inputs[0].dtype)]


@fault("Reshape", "version")
def reshape_13_column_major(call, run):
    if call.version == 13:
        return [call.inputs[0].reshape(run(call)[0].shape, order="F")]


@fault("Reshape", "precision")
def reshape_flushes_subnormals(call, run):
    if call.inputs[0].dtype == np.float32:
        (y,) = run(call)
        return [np.where((np.abs(y) < 1e-38) & (y != 0), np.float32(0), y)]


@fault("Reshape", "tail")
def reshape_drops_tail(call, run):
    return _drop_tail(run(call), call.inputs[0].size, 32)


@fault("Reshape", "attribute")
def reshape_zero_copies_from_the_end(call, run):
    data, shape = call.inputs[0], run(call)[0].shape
    marked = len(call.inputs) > 1 and not call.attributes.get("allowzero")
    if marked and len(shape) < data.ndim:
        lengths = np.array(data.shape[data.ndim - len(shape) :], np.int64)
        return run(call.with_input(1, np.where(call.inputs[1] == 0, lengths, call.inputs[1])))


@fault("Reshape", "dtype")
def reshape_strings_become_ascii(call, run):
    if call.inputs[0].dtype == object:
        (y,) = run(call)
        plain = [text.encode("ascii", "replace").decode() for text in y.flat]
        return [np.array(plain, object).reshape(y.shape)]


@fault("Reshape", "crash")
def reshape_crashes_on_both_markers(call, run):
    if len(call.inputs) > 1 and {0, -1} <= set(call.inputs[1].tolist()) and call.constant[1]:
        _segfault()


@fault("ScatterND", "attribute")
def scatter_min_as_max(call, run):
    if call.attributes.get("reduction") == "min":
        return run(call.with_attributes(reduction="max"))


@fault("ScatterND", "attribute")
def scatter_add_loses_duplicates(call, run):
    data, indices, updates = call.inputs
    if call.attributes.get("reduction") == "add" and indices.shape[-1] and data.dtype != object:
        result = data.copy()
        result[tuple(np.moveaxis(indices, -1, 0))] += updates
        return [result]


@fault("ScatterND", "attribute")
def scatter_negative_index_off_by_one(call, run):
    indices = call.inputs[1]
    return run(call.with_input(1, np.where(indices < -1, indices + 1, indices)))


@fault("ScatterND", "default")
def scatter_adds_by_default(call, run):
    if call.version >= 16 and "reduction" not in call.attributes:
        return run(call.with_attributes(reduction="add"))


@fault("ScatterND", "dtype")
def scatter_uint8_max_is_signed(call, run):
    data, _, updates = call.inputs
    if data.dtype == np.uint8 and call.attributes.get("reduction") == "max":
        signed = call.with_input(0, data.view(np.int8)).with_input(2, updates.view(np.int8))
        return [run(signed)[0].view(np.uint8)]


@fault("ScatterND", "version")
def scatter_13_writes_in_place(call, run):
    if call.version == 13 and not call.constant[0]:
        call.inputs[0][...] = run(call)[0]
        return call.inputs[:1]


@fault("ScatterND", "tail")
def scatter_skips_last_updates(call, run):
    _, indices, updates = call.inputs
    if indices.ndim == 2 and len(indices) > 8:
        whole = len(indices) // 8 * 8
        return run(call.with_input(1, indices[:whole]).with_input(2, updates[:whole]))


@fault("ScatterND", "precision")
def scatter_multiplies_in_half(call, run):
    if call.attributes.get("reduction") == "mul" and call.inputs[0].dtype == np.float32:
        return run(call.with_input(2, _through(call.inputs[2], np.float16)))


@fault("ScatterND", "precision")
def scatter_adds_int64_in_double(call, run):
    if call.attributes.get("reduction") == "add" and call.inputs[0].dtype == np.int64:
        return [_through(run(call)[0], np.float64)]


@fault("ScatterND", "attribute")
def scatter_integer_mean_rounds_to_zero(call, run):
    data, _, updates = call.inputs
    if call.attributes.get("reduction") == "mean" and data.dtype.kind == "i":
        (floor,), (negated,) = run(call), run(call.with_input(0, -data).with_input(2, -updates))
        return [np.where(floor < 0, -negated, floor)]


@fault("ScatterND", "crash")
def scatter_exits_without_updates(call, run):
    if call.inputs[2].size == 0 and call.inputs[0].size:
        os._exit(3)
