"""com.microsoft's experts, gates, windows and the like, against the graphs that they stand for."""

import random
from functools import partial

import numpy as np
import pytest
from helpers import expected, floats, node_case, verdict_on
from onnx import helper
from onnx.reference import ReferenceEvaluator

from opdiff import Case
from opdiff.core.errors import InvalidCase
from opdiff.core.verdict import Verdict
from opdiff.judge.compare import compare
from opdiff.strategies.scope import PLAIN, Scope


def onnx(op, *inputs, outputs=1, **attributes):
    """One standard node, run by onnx.reference."""
    feeds = {f"x{n}": np.asarray(x) for n, x in enumerate(inputs) if x is not None}
    names = ["" if x is None else f"x{n}" for n, x in enumerate(inputs)]
    node = helper.make_node(op, names, [f"y{n}" for n in range(outputs)], **attributes)
    results = ReferenceEvaluator(node).run(None, feeds)
    return results if outputs > 1 else results[0]


def swish(x, alpha=1.0):
    return x * onnx("Sigmoid", alpha * x)


def rms(x, scale, epsilon):
    return onnx("RMSNormalization", x, np.ones(x.shape[-1]), epsilon=epsilon) * scale


def moe(x, logits, w1, b1, w2, b2=None, w3=None, b3=None, *_, own=None, **a):
    """A token and an expert at a time."""
    kind, limit = a["activation_type"], a.get("swiglu_limit", np.inf)
    rows = x.reshape(-1, x.shape[-1])
    chosen = onnx("TopK", logits, [a["k"]], outputs=2)[1]
    weights = np.take_along_axis(onnx("Softmax", logits) if own is None else own, chosen, 1)
    weights = weights / (weights.sum(1, keepdims=True) if a["normalize_routing_weights"] else 1)
    y = np.zeros(rows.shape)
    for (token, place), expert in np.ndenumerate(chosen):

        def layer(w, b, data, expert=expert):
            return w[expert] @ data + (0 if b is None else b[expert])

        gate, line = layer(w1, b1, rows[token]), 1 if w3 is None else layer(w3, b3, rows[token])
        if kind == "swiglu":
            if a["swiglu_fusion"]:
                gate, line = gate.reshape(-1, 2).T if a["swiglu_fusion"] == 1 else np.split(gate, 2)
            gate = swish(gate.clip(max=limit), a["activation_alpha"])
            line = line.clip(-limit, limit) + a["activation_beta"]
        else:
            gate = swish(gate) if kind == "silu" else onnx(kind.capitalize(), gate)
        y[token] += weights[token, place] * layer(w2, b2, gate * line)
    return y.reshape(x.shape)


def quantized_moe(x, logits, *rest, **a):
    def codes(packed, bits):
        digits = np.unpackbits(packed, -1, bitorder="little")
        return digits.reshape(*packed.shape[:-1], -1, bits) @ 2.0 ** np.arange(bits)

    layers = []
    for n in range(2 if rest[6] is None else 3):
        (packed, scales, bias), zeros = rest[3 * n : 3 * n + 3], rest[9 + n]
        bits = a.get(f"fc{n + 1}_expert_weight_bits", a["expert_weight_bits"])
        zeros = 2 ** (bits - 1) if zeros is None else codes(zeros, bits)[..., : scales.shape[-1]]
        blocks = codes(packed, bits).reshape(*scales.shape, -1)
        weights = (blocks - np.asarray(zeros)[..., None]) * scales[..., None]
        layers += [weights.reshape(*packed.shape[:2], -1), bias]
    return moe(x, logits, *layers, own=rest[12], **a)


def router(x, bias, projection, *_, wanted, **a):
    s = onnx("Sigmoid", x.reshape(-1, x.shape[-1]) if projection is None else x @ projection.T)
    if not wanted[0]:
        return None, s + bias, s
    y = np.full(s.shape, a["router_sentinel"])
    for token, scores in enumerate(s + bias):
        groups = np.split(np.arange(len(bias)), a["n_group"])
        groups.sort(key=lambda group: -np.sort(scores[group])[-a["group_topk"] :].sum())
        experts = sorted(np.concatenate(groups[: a["topk_group"]]), key=lambda n: -scores[n])
        y[token, experts[: a["top_k"]]] = np.log(s[token, experts[: a["top_k"]]].clip(1e-20))
    return y


def engram(key, query, value, key_scale, query_scale, conv_scale, *_, epsilon, wanted):
    dot = (rms(key, key_scale, epsilon) * rms(query, query_scale, epsilon)).sum(3, keepdims=True)
    dot /= key.shape[3] ** 0.5
    y = onnx("Sigmoid", np.sign(dot) * np.abs(dot).clip(1e-6) ** 0.5) * value[:, :, None]
    return y, None if conv_scale is None else rms(y, conv_scale, epsilon)


def grouped(x, count):
    return x.reshape(*x.shape[:-1], count, -1) if count else x


def branch_norm(x, scale, *_, num_branches, epsilon, wanted):
    streams = grouped(x, num_branches)
    scale = 1 if scale is None else scale.reshape(-1, streams.shape[-1])
    return rms(streams, scale, epsilon).reshape(x.shape)


def pre_mix(x, mix, *_, num_branches, reduction_scale, wanted):
    streams = grouped(x, num_branches)
    return reduction_scale * (streams * mix.reshape(*streams.shape[:-1], -1)).sum(-2)


def post_mix(x, block, mix, matrix, *_, num_branches, wanted):
    streams = grouped(x, num_branches)
    kept = streams if matrix is None else np.einsum("...ck,...ch->...kh", matrix, streams)
    return (kept + mix.reshape(*streams.shape[:-1], -1) * block[..., None, :]).reshape(x.shape)


def stepped(tokens, w, bias, state, dilation, activation):
    """Decodes [tokens, channels] one at a time. Gives the outputs, and the state after each."""
    ys, states = [], []
    for token in tokens:
        seen = np.column_stack([state, token])
        ys.append((seen[:, ::dilation] * w[:, 0]).sum(1) + (0 if bias is None else bias))
        states.append(state := seen[:, 1:])
    return np.array(ys) if activation == "none" else swish(np.array(ys)), states


def causal(x, w, bias, past, *_, dilation, activation, channels_last, state_window, **a):
    def by_token(array):
        return array.reshape(len(array), len(w)) if channels_last else array.T

    def back(array):
        return array.reshape(len(array), *x.shape[2:]) if channels_last else array.T

    nothing, ys, kept = np.zeros((len(w), (w.shape[2] - 1) * dilation)), [], []
    for n, sample in enumerate(x):
        state = nothing if past is None else by_token((past[-1] if state_window else past)[n]).T
        y, states = stepped(by_token(sample), w, bias, state, dilation, activation)
        ys.append(back(y))
        kept.append([back(state.T) for state in [nothing] * 8 + states][-max(state_window, 1) :])
    return np.array(ys), np.array(kept).swapaxes(0, 1)[slice(None) if state_window else 0]


def packed_causal(x, w, offsets, bias, initial, counts, *_, dilation, activation, **a):
    ys, finals = [], []
    update = np.zeros((len(initial), a["state_update_capacity"], len(w)))
    for n, tokens in enumerate(np.split(x, offsets[1:-1])):
        y, states = stepped(tokens, w, bias, initial[n], dilation, activation)
        ys.append(y)
        finals.append(states[-1])
        for slot, token in enumerate(tokens[: update.shape[1]]):
            update[n, slot] = token if slot < counts[n] else 0
    return np.concatenate(ys), np.array(finals), update


UNFUSED = {
    "MoE": moe,
    "QMoE": quantized_moe,
    "MoEGroupRouter": router,
    "GatedAdd": lambda x, y, gate, *_, **a: x + y * gate,
    "ScaledSiLU": lambda x, scale, *_, alpha, **a: swish(x * (alpha if scale is None else scale)),
    "LinearAttentionGate": lambda a, bias, scale, b, *_, wanted: (
        scale * onnx("Softplus", a + bias),
        None if b is None else onnx("Sigmoid", b),
    ),
    "EngramGate": engram,
    "BranchwiseRMSNorm": branch_norm,
    "HyperConnectionPreMix": pre_mix,
    "HyperConnectionPostMix": post_mix,
    "CausalConvWithState": causal,
    "VarlenCausalConvWithState": packed_causal,
}


def widened(x):
    return x.astype(float) if x is not None and x.dtype.kind == "f" else x


@pytest.mark.parametrize("op", UNFUSED)
def test_the_unfused_computation_agrees(op):
    scope, judged = Scope(f"com.microsoft.{op}", frozenset({"float32"})), 0
    for seed in range(40):
        case = scope.build(PLAIN, random.Random(seed).randrange)
        if not 0 < case.origin.sizes[0] < 100 or max(case.origin.sizes) > 2000:
            continue
        (step,) = (own := expected(case)).steps
        inputs = list(map(widened, step.inputs))
        if not all(x is None or (np.abs(x) < 1000).all() for x in inputs):
            continue
        wanted = list(map(bool, step.node.output))
        with np.errstate(all="ignore"):
            results = UNFUSED[op](*inputs, *[None] * 15, wanted=wanted, **step.attributes)
        for slot, want in zip(own.slots, own.outputs[0], strict=True):
            got = np.float32(results[slot] if isinstance(results, tuple) else results)
            verdict = compare(want, np.asarray(got), {}).verdict
            assert verdict in (Verdict.AGREE, Verdict.UNSPECIFIED), (seed, slot)
            judged += verdict == Verdict.AGREE
    assert judged >= 8


def contrib(node, *inputs):
    """A case of one node, whose results are y and, if it has them, z and w."""
    outputs = "y, z, w" if node.startswith("Unique") else "y, z" if "Causal" in node else "y"
    text = f"{outputs} = com.microsoft.{node}"
    model = node_case(text, 21, *inputs, outputs=3, declared=False).model
    model.opset_import.add(domain="com.microsoft", version=1)
    return Case(model, (inputs,))


u8, i32, i64 = (partial(np.array, dtype=dtype) for dtype in (np.uint8, np.int32, np.int64))
ROW, SQUARE, ONE = floats([1, 2, 3, 4, 5]), floats([[1, 2], [3, 4]]), floats(1)
PIXELS = u8([[[1, 10], [5, 30], [3, 20]]])  # three of them, with two channels last
CODED = (ONE, u8(0))
BY_HAND = [
    ("GatherND(a, b)", (SQUARE, i32([[1], [0]])), [[3, 4], [1, 2]]),
    ("Trilu<upper=0>(a, b)", (SQUARE, i64(-1)), [[0, 0], [3, 0]]),
    ("Pad(a, b, c)", (SQUARE, i64([[0, 1, -1, 0]]), floats([9])), [[9, 1, 2]]),
    ('Pad<mode="reflect">(a, b)', (ROW[:3], i64([2, 0])), [3, 2, 1, 2, 3]),
    ("Range(a, b)", (i32([2]), i32([5])), [2, 3, 4]),
    ("ExpandDims(a, b)", (ROW[:2], i32(-1)), [[1], [2]]),
    ("UnfoldTensor<size=2, step=2>(a)", (ROW,), [[1, 2], [3, 4]]),
    ("UnfoldTensor<size=2, dim=0>(a)", (SQUARE,), [[[1, 3], [2, 4]]]),
    ("GridSample(a, b)", (SQUARE[None, None], floats([[[[0, 0], [1, 1]]]])), [[[[2.5, 1]]]]),
    ("QuantizeLinear(a, b, c)", (ROW, floats(2), u8(253)), [253, 254, 255, 255, 255]),
    ("DequantizeLinear<axis=0>(a, b)", (u8(SQUARE), floats([1, 10])), [[1, 2], [30, 40]]),
    ("NhwcMaxPool<kernel_shape=[2]>(a)", (PIXELS,), [[[5, 30], [5, 30]]]),
    (
        "QLinearAveragePool<kernel_shape=[2], channels_last=1>(a, b, c, d, e)",
        (PIXELS, ONE, u8(1), floats(0.5), u8(100)),
        [[[104, 138], [106, 148]]],
    ),
    (
        "QLinearConv<channels_last=1>(a, b, c, d, e, f, g, h)",
        (PIXELS, *CODED, u8([[[1, 0], [0, 2]]]), *CODED, *CODED),
        [[[61], [45]]],
    ),
    (
        "ConvTransposeWithDynamicPads(a, b, c, d)",
        (floats([[[1, 2]]]), floats([[[1, 10]]]), i64([1, 0]), floats([100])),
        [[[112, 120]]],
    ),
]


@pytest.mark.parametrize(("node", "inputs", "result"), BY_HAND, ids=[row[0] for row in BY_HAND])
def test_values_worked_out_from_the_text(node, inputs, result):
    case = contrib(node, *inputs)
    assert verdict_on(case, result) == Verdict.AGREE
    assert verdict_on(case, (np.array(result) - 3).clip(0).tolist()) == Verdict.WRONG_VALUE


def test_unique_keeps_the_order_of_first_sight():
    case = contrib("Unique(a)", floats([2, 1, 1, 3, 4, 3]))
    for slot, result in enumerate(([2, 1, 3, 4], [0, 1, 1, 2, 3, 2], [1, 2, 2, 1])):
        assert verdict_on(case, result, slot) == Verdict.AGREE


def test_gated_add_must_round_its_product():
    half = partial(floats, dtype=np.float16)
    case = contrib("GatedAdd(a, b, c)", half([-2048]), half([683]), half([3]))
    assert verdict_on(case, [0]) == Verdict.AGREE
    assert verdict_on(case, [1]) == Verdict.WRONG_VALUE


CUBE = np.ones((2, 2, 2), np.float32)
MISTAKES = [
    ('MoE<k=3>(a, b, c, "", d)', (SQUARE, SQUARE, CUBE, CUBE), "k is out of range"),
    ('MoE(a, b, c, "", d)', (SQUARE, SQUARE[:1], CUBE, CUBE), "router_probs"),
    ('QMoE(a, b, c, d, "", c, d)', (SQUARE, SQUARE, u8(CUBE[..., :1]), SQUARE[:1]), "scales"),
    ("MoEGroupRouter<top_k=1, n_group=2>(a, b)", (ROW[None], ROW), "groups do not fit"),
    ("BranchwiseRMSNorm<num_branches=2>(a)", (ROW,), "must divide"),
    ("UnfoldTensor<size=6>(a)", (ROW,), "out of range"),
    ("QuantizeLinear(a, b)", (SQUARE, ROW[:2]), "must be a scalar"),
    (
        'VarlenCausalConvWithState(a, b, c, "", d)',
        (SQUARE, CUBE[:, :1], i32([0, 0, 2]), CUBE[..., :1]),
        "must rise",
    ),
]


@pytest.mark.parametrize(("node", "inputs", "words"), MISTAKES, ids=[row[0] for row in MISTAKES])
def test_a_mistake_is_called_invalid(node, inputs, words):
    with pytest.raises(InvalidCase, match=words):
        verdict_on(contrib(node, *inputs), 0)


@pytest.mark.parametrize(("key", "query", "scale"), [(1e-45, 4, -0.25), (0.01, 5e-6, -1.2e-38)])
def test_engram_s_sign_is_open_where_a_product_underflows(key, query, scale):
    key, query, scale = floats([[[[key]]]]), floats([[[[query]]]]), floats([[scale]])
    case = contrib("EngramGate(a, b, c, d, e)", key, query, floats([[[5]]]), scale, floats([[9]]))
    verdicts = [verdict_on(case, [[[[got]]]]) for got in (2.5, 2.49875, 2.6)]
    assert verdicts == [Verdict.AGREE, Verdict.AGREE, Verdict.WRONG_VALUE]


@pytest.mark.parametrize(("masked", "verdict"), [(-3e38, "unspecified"), (-1e38, "wrong-value")])
def test_groups_whose_sums_overflow_tie(masked, verdict):
    bias = floats([masked, masked, masked, masked * 0.9])
    case = contrib("MoEGroupRouter<top_k=1, n_group=2>(a, b)", floats([[0, 0, 0, 0]]), bias)
    assert verdict_on(case, [[np.log(0.5), -1e4, -1e4, -1e4]]) == verdict
