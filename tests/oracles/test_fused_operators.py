"""Each fused operator's oracle allows what the graph of standard operators in its place gives."""

import math
from functools import partial

import numpy as np
import pytest
from helpers import floats, verdict_on
from models import parsed
from onnx import TensorProto
from unfused import assert_allowed, op, plus

from opdiff import Case

FORMS = {}
SINGLE = ("float32",)


def unfused(*names, dtypes=SINGLE, domain="com.microsoft.", **options):
    def register(form):
        FORMS.update({domain + name: (form, {"dtypes": dtypes, **options}) for name in names})
        return form

    return register


on_codes = partial(unfused, dtypes=())

unfused("Gelu", "BiasGelu")(lambda x, bias=None: op.Gelu(plus(x, bias)))
unfused("FastGelu")(lambda x, bias=None: op.Gelu(plus(x, bias), approximate="tanh"))
unfused("QuickGelu")(lambda x, alpha: op.Mul(x, op.Sigmoid(op.Mul(x, alpha))))


def rms_normalized(x, scale, epsilon, axis=-1):
    mean = op.ReduceMean(op.Mul(x, x), list(range(axis % x.ndim, x.ndim)))
    inverse = op.Reciprocal(op.Sqrt(op.Add(mean, epsilon)))
    return op.Mul(op.Mul(x, inverse), scale), inverse


@unfused("SimplifiedLayerNormalization", domain="")
def simplified(x, scale, *, axis, epsilon, stash_type):
    return rms_normalized(x, scale, epsilon, axis)


@unfused("SkipLayerNormalization")
def skip_normalization(x, skip, gamma, beta=None, bias=None, *, epsilon):
    total = plus(x, skip, bias)
    return *op.LayerNormalization(total, gamma, beta, epsilon=epsilon, outputs=3), total


@unfused("SkipSimplifiedLayerNormalization")
def skip_simplified(x, skip, gamma, bias=None, *, epsilon):
    y, inverse = rms_normalized(total := plus(x, skip, bias), gamma, epsilon)
    return y, None, inverse, total


@unfused("EmbedLayerNormalization")
def embedded(ids, kinds, words, positions, segments, gamma, beta, mask=None, at=None, **given):
    at = np.arange(ids.shape[1]) if at is None else at
    by_segment = None if kinds is None else op.Gather(segments, kinds)
    total = plus(op.Gather(words, ids), op.Gather(positions, at), by_segment)
    index = None if mask is None else op.ReduceSum(mask, [1], keepdims=0)
    return op.LayerNormalization(total, gamma, beta, epsilon=given["epsilon"]), index, total


@unfused("GatedRMSNorm")
def gated(x, scale, gate, *, activation, epsilon):
    y, _ = rms_normalized(op.Reshape(x, [-1, scale.size]), scale, epsilon)
    opening = op.Sigmoid(gate) if activation == "sigmoid" else op.Swish(gate, alpha=1.0)
    return op.Mul(op.Reshape(y, x.shape), opening)


@unfused("FusedMatMul", "TransposeMatMul", count=25)
def fused_matmul(a, b, *, alpha, **flips):
    def flipped(x, side):
        axes = list(range(x.ndim))
        if flips.get(f"transBatch{side}"):
            axes = [*axes[1:-1], 0, axes[-1]]
        if flips[f"trans{side}"]:
            axes[-2:] = axes[-2:][::-1]
        return op.Transpose(x, perm=axes)

    return op.Mul(op.MatMul(flipped(a, "A"), flipped(b, "B")), alpha)


def activated(x, name, parameters):
    if name == "Clip":
        return op.Clip(x, *parameters)
    return getattr(op, name)(x, **dict(zip(("alpha", "beta"), parameters, strict=False)))


@unfused("FusedGemm", count=20)
def fused_gemm(*operands, activation, activation_alpha=None, activation_beta=None, **given):
    return activated(op.Gemm(*operands, **given), activation, (activation_alpha, activation_beta))


@unfused("FusedConv", applies=lambda step: step.attributes["auto_pad"] == "NOTSET")
def fused_conv(x, w, b=None, z=None, *, activation, activation_params=(), **geometry):
    return activated(plus(op.Conv(x, w, b, **geometry), z), activation, activation_params)


def heads_of(x, count):
    if x.ndim == 4:
        return x
    return op.Transpose(op.Reshape(x, [0, 0, count, -1]), perm=[0, 2, 1, 3])


def attended(q, k, v, added, scale, softcap=0.0):
    y = op.Attention(q, k, v, added, scale=scale, softcap=softcap)
    return op.Reshape(op.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, -1])


def encoder_attention(parts, mask, bias, pasts, given):
    q, *new = (heads_of(x, given["num_heads"]) for x in parts)
    k, v = (x if p is None else op.Concat(p, x, axis=2) for p, x in zip(pasts, new, strict=True))
    batch, queries, keys = len(q), q.shape[2], np.arange(k.shape[2])
    seen = np.ones((batch, 1, queries, len(keys)), bool)
    if mask is not None and mask.ndim == 1:
        ends, *starts = mask.reshape(-1, batch, 1, 1, 1)
        seen &= (keys < ends) & (keys >= sum(starts))
    elif mask is not None:
        seen &= mask.reshape(batch, 1, -1, len(keys)) == 1
    if given["unidirectional"]:
        seen = op.Trilu(seen, len(keys) - queries, upper=0)
    added = plus(op.Where(seen, 0.0, given["mask_filter_value"]), bias)
    return attended(q, k, v, added, given.get("scale")), k, v


@unfused("Attention", count=20)
def attention(x, w, bias=None, mask=None, past=None, added=None, *_, **given):
    sizes = given.get("qkv_hidden_sizes", [w.shape[1] // 3] * 3)
    parts = op.Split(plus(op.MatMul(x, w), bias), sizes, axis=2, outputs=3)
    y, k, v = encoder_attention(parts, mask, added, (None, None) if past is None else past, given)
    return y, None if past is None else np.stack([k, v])


@unfused("MultiHeadAttention", count=20)
def multi_head(q, k, v, bias=None, mask=None, added=None, past_k=None, past_v=None, *_, **given):
    parts = q, k, v
    if bias is not None:
        parts = map(op.Add, parts, op.Split(bias, [x.shape[2] for x in parts], outputs=3))
    return encoder_attention(parts, mask, added, (past_k, past_v), given)


@unfused("RotaryEmbedding")
def rotary(x, positions, cos, sin, *, num_heads, rotary_embedding_dim, interleaved, **_):
    if positions.ndim == 1:
        positions = op.Expand(op.Add(positions, np.arange(x.shape[-2])), [len(x), 1])
    heads = num_heads or x.shape[-1] // (2 * cos.shape[1])
    settings = {"interleaved": interleaved, "rotary_embedding_dim": rotary_embedding_dim}
    return op.RotaryEmbedding(x, cos, sin, positions, num_heads=heads, **settings)


def one_sample(q, k, v, pasts, before, count, bias, sink, given):
    """Its keys are those of its past and its own, up to `count`."""
    k, v = (
        (x if past is None else op.Concat(past[:, :, :before], x, axis=2))[:, :, :count]
        for past, x in zip(pasts, (k, v), strict=True)
    )
    seen = np.ones((q.shape[2], count), bool)
    seen = op.Trilu(seen, before, upper=0) if given["causal"] else seen
    if (window := given["local_window_size"]) > 0:
        seen = op.Trilu(seen, before - window + 1)
    added = plus(op.Where(seen, 0.0, -1e30), None if bias is None else bias[..., :count])
    added, keys, values = op.Expand(added, [*q.shape[:3], count]), k, v
    if sink is not None:  # one more key, of zeros, whose score is all bias
        column = op.Expand(op.Reshape(sink, [-1, 1, 1]), [*q.shape[:3], 1])
        added = op.Concat(added, column, axis=3)
        keys, values = (op.Pad(x, [0, 1], None, [2]) for x in (k, v))
    return attended(q, keys, values, added, given.get("scale"), given["softcap"]), k, v


@unfused("GroupQueryAttention", count=25)
def grouped(q, k, v, past_k, past_v, last, total, *rest, **given):
    cos, sin, positions, bias, sink = (*rest, *[None] * 5)[:5]
    counts, total = [given["num_heads"], *[given["kv_num_heads"]] * 2], total.item()
    if k is None:
        q, k, v = op.Split(heads_of(q, sum(counts)), counts, axis=1, outputs=3)
    q, k, v = map(heads_of, (q, k, v), counts)
    before = last + 1 - q.shape[2] if total > q.shape[2] else 0 * last
    if given["do_rotary"]:
        at = before[:, None] + np.arange(q.shape[2]) if positions is None else positions
        how = {"interleaved": given["rotary_interleaved"], "rotary_embedding_dim": 2 * cos.shape[1]}
        q, k = (op.RotaryEmbedding(x, cos, sin, at, **how) for x in (q, k))
    sink = np.zeros(1) if sink is None and given["smooth_softmax"] == 1 else sink
    capacity, rows = max(total, 0 if past_k is None else past_k.shape[2]), []
    for n, count in enumerate(last + 1):
        *own, past_keys, past_values, added = (
            None if x is None else x[[n % len(x)]] for x in (q, k, v, past_k, past_v, bias)
        )
        y, *cache = one_sample(*own, (past_keys, past_values), before[n], count, added, sink, given)
        rows.append([y, *(op.Pad(x, [0, capacity - count], None, [2]) for x in cache)])
    return tuple(op.Concat(*parts, axis=0) for parts in zip(*rows, strict=True))


@unfused("LinearAttention", count=8)
def linear_attention(q, k, v, state=None, decay=None, beta=None, **given):
    count, group = given["kv_num_heads"], given["q_num_heads"] // given["kv_num_heads"]
    q, k, v = heads_of(q, count * group), heads_of(k, count), heads_of(v, count)
    state = np.zeros((*k.shape[:2], k.shape[3], v.shape[3])) if state is None else state
    gates = None if decay is None else op.Exp(heads_of(decay, count))
    reads = []
    for token in range(k.shape[2]):
        key, value = k[:, :, token, :, None], v[:, :, token, None]
        if gates is not None:
            state = op.Mul(state, gates[:, :, token, :, None])
        if beta is not None:
            surprise = op.Sub(value, op.MatMul(key.swapaxes(2, 3), state))
            value = op.Mul(surprise, beta[:, token, :, None, None])
        state = op.Add(state, op.MatMul(key, value))
        read = op.MatMul(op.Reshape(q[:, :, token], [0, count, group, -1]), state)
        reads.append(op.Reshape(read, [0, 1, -1]))
    return op.Mul(op.Concat(*reads, axis=1), given["scale"] or 1 / math.sqrt(k.shape[3])), state


def real(codes, scale, zero=None):
    """DequantizeLinear gives float32, so it only takes off the zero point, which is exact."""
    centred = op.DequantizeLinear(codes, np.float32(1), zero)
    return op.Mul(op.Cast(centred, to=TensorProto.DOUBLE), scale)


def coded(y, scale, zero, like):
    zero = np.zeros((), like.dtype) if zero is None else zero
    return op.QuantizeLinear(op.Clip(op.Div(y, scale), -1e3, 1e3), 1.0, zero)


def between_quantizers(name, function, operands=1):
    def form(*inputs, **given):
        reals = (real(*inputs[3 * n : 3 * n + 3]) for n in range(operands))
        scale, zero = (*inputs[3 * operands :], None)[:2]
        return coded(function(*reals, **given), scale, zero, inputs[0])

    on_codes(f"QLinear{name}")(form)


def softmax(x, axis, opset):
    rows = op.Flatten(x, axis=axis) if opset < 13 else x
    return op.Reshape(op.Softmax(rows, axis=1 if opset < 13 else axis), x.shape)


def pooled(x, channels_last):
    if not channels_last:
        return op.GlobalAveragePool(x)
    return op.ReduceMean(x, list(range(1, x.ndim - 1)))


between_quantizers("Add", op.Add, 2)
between_quantizers("Mul", op.Mul, 2)
between_quantizers("Sigmoid", op.Sigmoid)
between_quantizers("LeakyRelu", op.LeakyRelu)
between_quantizers("Softmax", softmax)
between_quantizers("GlobalAveragePool", pooled)


@on_codes("QLinearWhere")
def where(condition, *inputs):
    y = op.Where(condition, real(*inputs[:3]), real(*inputs[3:6]))
    return coded(y, *inputs[6:], inputs[0])


@on_codes("QLinearConcat")
def concat(scale, zero, *inputs, axis):
    parts = map(real, inputs[::3], inputs[1::3], inputs[2::3])
    return coded(op.Concat(*parts, axis=axis), scale, zero, zero)


@on_codes("MatMulIntegerToFloat")
def integer_to_float(a, b, a_scale, b_scale, a_zero=None, b_zero=None, bias=None):
    total = op.Cast(op.MatMulInteger(a, b, a_zero, b_zero), to=TensorProto.DOUBLE)
    return plus(op.Mul(total, op.Mul(a_scale, b_scale)), bias)


@on_codes("DynamicQuantizeMatMul")
def dynamic(a, b, b_scale, b_zero=None, bias=None):
    codes, scale, zero = op.DynamicQuantizeLinear(a.astype(np.float32), outputs=3)
    return integer_to_float(codes, b, scale.astype(float), b_scale, zero, b_zero, bias)


@on_codes("QGemm", count=20)
def qgemm(a, a_scale, a_zero, b, b_scale, b_zero, c=None, scale=None, zero=None, **given):
    a, b = (op.Transpose(x) if given[f"trans{side}"] else x for side, x in (("A", a), ("B", b)))
    total = op.Cast(plus(op.MatMulInteger(a, b, a_zero, b_zero), c), to=TensorProto.DOUBLE)
    y = op.Mul(total, op.Mul(op.Mul(a_scale, b_scale), given["alpha"]))
    return y if scale is None else coded(y, scale, zero, zero)


@on_codes("MatMulInteger16")
def integer16(a, b):
    to = TensorProto.UINT32 if a.dtype == b.dtype == np.uint16 else TensorProto.INT32
    return op.MatMul(op.Cast(a, to=to), op.Cast(b, to=to))


def unpacked(packed, bits):
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    shifted = op.BitShift(op.Unsqueeze(packed, [-1]), shifts, direction="RIGHT")
    return op.Reshape(op.BitwiseAnd(shifted, np.uint8(2**bits - 1)), [*packed.shape[:-1], -1])


@unfused("MatMulNBits", count=20)
def matmul_nbits(a, b, scales, zeros=None, groups=None, bias=None, **given):
    bits, blocks = given["bits"], b.shape[:2]
    if zeros is None:
        zeros = np.full(blocks, 2.0 ** (bits - 1))
    elif zeros.dtype == np.uint8:
        zeros = unpacked(op.Reshape(zeros, [len(b), -1]), bits)[:, : blocks[1]]
    scales, zeros = (op.Reshape(x, [*blocks, 1]).astype(float) for x in (scales, zeros))
    weights = op.Flatten(op.Mul(op.Sub(unpacked(b, bits).astype(float), zeros), scales))
    return plus(op.MatMul(a, op.Transpose(weights[:, : given["K"]])), bias)


@on_codes("GatherBlockQuantized", count=25)
def gather_blocks(data, indices, scales, zeros=None, *, bits, block_size, **axes):
    if data.dtype == np.uint8:
        middle = np.full(scales.shape, 2 ** (bits - 1))
        zeros = middle if zeros is None else unpacked(zeros, bits)[..., : scales.shape[-1]]
        data = unpacked(data, bits)
    axis, zeros = axes["quantize_axis"], np.zeros(scales.shape) if zeros is None else zeros
    blocks = np.arange(data.shape[axis]) // (block_size or data.shape[axis])
    scales, zeros = (op.Gather(x.astype(float), blocks, axis=axis) for x in (scales, zeros))
    table = op.Mul(op.Sub(data.astype(float), zeros), scales)
    return op.Gather(table, indices, axis=axes["gather_axis"])


@pytest.mark.parametrize("name", FORMS)
def test_the_unfused_graph_is_allowed(name):
    form, options = FORMS[name]
    assert_allowed(name, form, **options)


def test_a_graph_that_is_slightly_off_is_not():
    with pytest.raises(AssertionError, match="wrong-value"):
        assert_allowed("com.microsoft.Gelu", partial(op.Gelu, approximate="tanh"), dtypes=SINGLE)


@pytest.mark.parametrize(("term", "verdict"), [(2e38, "unspecified"), (2, "wrong-value")])
def test_a_fused_sum_may_overflow_before_an_infinite_bias_is_added(term, verdict):
    graph = """(float[1,1,1] x, float[1,1,1] w, float[1] b, float[1,1,1] z) => (float[1,1,1] y) {
        y = com.microsoft.FusedConv<activation="Relu">(x, w, b, z) }"""
    inputs = floats([[[term]]]), floats([[[1]]]), floats([-np.inf]), floats([[[term]]])
    case = Case(parsed(graph, 13, **{"com.microsoft": 1}), (inputs,))
    assert verdict_on(case, [[[np.nan]]]) == verdict
