"""Quantized encoders, decoders, LSTMs and block formats of com.microsoft, worked out again."""

import math
from statistics import NormalDist

import numpy as np
import pytest
from helpers import expectations
from onnx import helper
from onnx.reference import ReferenceEvaluator

from opdiff.core.case import Case
from opdiff.core.errors import InvalidCase
from opdiff.core.verdict import Verdict
from opdiff.judge.compare import compare

F32, I32 = np.float32, np.int32


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def normal(rng, *shape):
    return rng.normal(size=shape).astype(F32)


def codes(rng, *shape, dtype=np.uint8):
    return rng.integers(256, size=shape).astype(dtype)


def one_node(op, inputs, outputs, attributes, domain=""):
    given = {f"i{n}": np.asarray(x) for n, x in enumerate(inputs) if x is not None}
    names = [f"i{n}" * (x is not None) for n, x in enumerate(inputs)]
    infos = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in given.items()
    ]
    node = helper.make_node(op, names, outputs, domain=domain, **attributes)
    results = [helper.make_empty_tensor_value_info(name) for name in outputs if name]
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], op, infos, results)
    return helper.make_model(graph, opset_imports=opsets), given


def standard(op, *inputs, outputs="y", **attributes):
    """One node of the unfused graph, run by onnx.reference."""
    model, given = one_node(op, inputs, list(outputs), attributes)
    results = ReferenceEvaluator(model).run(None, given)
    return results if len(results) > 1 else results[0]


def fused(op, *inputs, outputs="y", **attributes):
    model, given = one_node(op, inputs, list(outputs), attributes, "com.microsoft")
    return expectations(Case(model, (tuple(given.values()),)))


def assert_pinned(answers, *right, slip=1e-3):
    """The oracle takes each result, and not one that is a little off."""
    for answer, values in zip(answers, right, strict=True):
        assert compare(answer, values.astype(F32), {}).verdict is Verdict.AGREE
        assert compare(answer, (values + slip).astype(F32), {}).verdict is not Verdict.AGREE


def test_qattention_is_attention_on_a_dequantized_projection(rng):
    x, w, bias = codes(rng, 2, 3, 5), codes(rng, 5, 12, dtype=np.int8), normal(rng, 12)
    steps, zeros = rng.uniform(0.002, 0.006, 12).astype(F32), codes(rng, 12, dtype=np.int8) // 8
    step, zero, past = F32(0.01), np.uint8(120), normal(rng, 2, 2, 2, 1, 2)
    whole = standard("MatMulInteger", x, w, zero, zeros).astype(F32) * (step * steps) + bias
    seen = (np.arange(4) < [[[[4]]], [[[2]]]]) & np.tri(3, 4, 1, bool)
    heads = {"q_num_heads": 2, "kv_num_heads": 2}
    y, *present = standard("Attention", *np.split(whole, 3, 2), seen, *past, outputs="ykv", **heads)
    inputs = x, w, bias, step, steps, I32([4, 2]), zero, zeros, past
    answers = fused("QAttention", *inputs, outputs="yp", num_heads=2, unidirectional=1)
    assert_pinned(answers, y, np.stack(present))


def test_cross_attention_adds_a_bias_to_the_query_alone(rng):
    q, (k, v), bias = normal(rng, 2, 1, 6), normal(rng, 2, 2, 2, 4, 3), normal(rng, 18)
    heads = (q + bias[:6]).reshape(2, 2, 1, 3)
    op, rest = "DecoderMaskedMultiHeadAttention", (*[None] * 6, bias)
    mask = I32([[1, 1, 1, 0], [1, 0, 1, 1]])
    y = standard("Attention", heads, k, v, mask[:, None, None] > 0)
    assert_pinned(fused(op, q, k, v, mask, *rest, num_heads=2), y.reshape(q.shape))
    answers = fused(op, q, k, v, None, *rest, outputs=["y", "", "", "s"], num_heads=2, output_qk=1)
    assert_pinned(answers[1:], heads @ k.swapaxes(2, 3) / math.sqrt(3))


def test_quantized_embeddings_are_dequantized_added_and_normalized(rng):
    ids, segments = I32([[4, 0, 2]]), I32([[0, 1, 1]])
    tables = [codes(rng, *shape) for shape in ((5, 6), (4, 6), (2, 6), (6,), (6,))]
    steps, zeros = rng.uniform(0.01, 0.02, 5).astype(F32), codes(rng, 5)
    real = [standard("DequantizeLinear", *x) for x in zip(tables, steps, zeros, strict=True)]
    total = real[0][ids] + real[1][:3] + real[2][segments]
    inputs = ids, segments, *tables, I32([[1, 1, 0]]), *steps, *zeros
    y, index = fused("QEmbedLayerNormalization", *inputs, outputs="yi")
    assert_pinned([y], standard("LayerNormalization", total, *real[3:], epsilon=1e-12))
    assert index.tolist() == [2]


@pytest.mark.parametrize(("layout", "streams"), [(0, "0000112"), (1, "0120100")])
def test_each_pair_turns_by_the_position_of_its_section(rng, layout, streams):
    x, places, caches = (
        normal(rng, 2, 2, 3, 14),
        rng.integers(9, size=(3, 2, 3)),
        normal(rng, 2, 9, 7),
    )
    by_stream = [standard("RotaryEmbedding", x, *caches, own) for own in places]
    y = np.choose([int(digit) for digit in streams * 2], by_stream)
    settings = {"mrope_section": [4, 2, 1], "mrope_layout": layout}
    assert_pinned(fused("MRotaryEmbedding", x, places, *caches, **settings), y)


@pytest.mark.parametrize("kind", ["softplus", "sigmoid"])
def test_gated_delta_net_follows_its_recurrence_in_each_request(rng, kind):
    (q, k), v, state = normal(rng, 2, 5, 2, 3), normal(rng, 5, 4, 2), normal(rng, 2, 4, 2, 3)
    decay, beta, a_log, bias = (
        normal(rng, 5, 4, 3),
        normal(rng, 5, 4),
        normal(rng, 4),
        normal(rng, 4, 3),
    )
    rate, raw = np.exp(a_log)[:, None], decay + bias
    gates = np.exp(
        -rate * np.log1p(np.exp(raw)) if kind == "softplus" else -5 / (1 + np.exp(-rate * raw))
    )
    queries, keys = (x / np.linalg.norm(x, axis=2, keepdims=True) for x in (q, k))
    y, deltas, final = np.zeros(v.shape), np.zeros(v.shape), state.astype(float)
    for t, head in np.ndindex(5, 4):
        s, key = final[int(t >= 2), head], keys[t, head // 2]
        s *= gates[t, head]
        deltas[t, head] = (v[t, head] - s @ key) / (1 + np.exp(-beta[t, head]))
        s += np.outer(deltas[t, head], key)
        y[t, head] = s @ queries[t, head // 2] / math.sqrt(3)
    update = [np.concatenate([x[t : t + 2] for x in (gates, keys, deltas)], None) for t in (0, 2)]
    rest = I32([0, 2, 5]), decay, beta, state, a_log, bias, I32([2, 9])
    settings = {"gate_activation": kind, "beta_activation": "sigmoid", "qk_l2_norm": 1}
    packed = np.hstack([x.reshape(5, -1) for x in (q, k, v)])
    for first in ((q, k, v), (packed, None, None)):
        answers = fused(
            "GatedDeltaNet", *first, *rest, outputs="ysu", state_update_capacity=2, **settings
        )
        assert_pinned(answers, y, final, np.stack(update))


@pytest.mark.parametrize("is_mixed", [False, True])
def test_attnlstm_is_one_lstm_step_after_another_on_x_and_the_attention(rng, is_mixed):
    x, w, r, b = (
        normal(rng, 3, 2, 2),
        normal(rng, 1, 8, 5),
        normal(rng, 1, 8, 2),
        normal(rng, 1, 16),
    )
    qw, mw, v, m = (
        normal(rng, 1, 2, 4),
        normal(rng, 1, 3, 4),
        normal(rng, 1, 4),
        normal(rng, 2, 3, 3),
    )
    aw, lengths = normal(rng, 1, 5, 3) if is_mixed else None, I32([3, 2])
    (h, c), state, y = np.zeros((2, 1, 2, 2), F32), np.zeros((2, 3), F32), []
    for token in x:
        joined = np.hstack([token, state])[None]
        _, h, c = standard("LSTM", joined, w, r, b, None, h, c, outputs="yhc", hidden_size=2)
        y.append(h)
        for sample, count in enumerate(lengths):
            own, query = m[sample, :count], h[0, sample]
            context = standard("Softmax", np.tanh(own @ mw[0] + query @ qw[0]) @ v[0]) @ own
            state[sample] = np.append(query, context) @ aw[0] if is_mixed else context
    inputs = x, w, r, b, *[None] * 4, qw, mw, v, m, lengths, aw
    assert_pinned(
        fused("AttnLSTM", *inputs, outputs="yhc", hidden_size=2), np.stack(y), h, c, slip=0.01
    )


def test_a_dynamic_lstm_may_quantize_its_input_and_each_state(rng):
    def coarse(x):
        return standard("DequantizeLinear", *standard("DynamicQuantizeLinear", x, outputs="ysz"))

    x, (w, r), h = normal(rng, 3, 2, 2), codes(rng, 2, 1, 2, 8), normal(rng, 1, 2, 2)
    steps, zeros = rng.uniform(0.003, 0.006, (1, 8)).astype(F32), codes(rng, 1, 8)
    real = [standard("DequantizeLinear", a[0].T, steps[0], zeros[0], axis=0)[None] for a in (w, r)]
    inputs = x, w, r, None, None, h, None, None, steps, zeros, steps, zeros
    c, y = np.zeros_like(h), []
    for token in coarse(x):
        _, h, c = standard(
            "LSTM", token[None], *real, None, None, coarse(h), c, outputs="yhc", hidden_size=2
        )
        y.append(h)
    answers = fused("DynamicQuantizeLSTM", *inputs, outputs="yhc", hidden_size=2)
    assert_pinned(answers, np.stack(y), h, c, slip=0.03)


def test_the_codes_of_nf4_are_quantiles_and_those_of_fp4_are_small_floats():
    below, above = (np.linspace(0.9677083, 0.5, count)[:-1] for count in (8, 9))
    quantiles = [NormalDist().inv_cdf(p) for p in (*(1 - below), 0.5, *above[::-1])]
    small = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3])
    weights = np.frombuffer(bytes.fromhex("0123456789abcdef"), np.uint8)
    for kind, levels in enumerate((np.append(small, -small), np.array(quantiles))):
        settings = {"K": 1, "N": 16, "block_size": 16, "quant_type": kind}
        (y,) = fused("MatMulBnb4", F32([1]), weights, F32([2]), **settings)
        np.testing.assert_allclose(y.value, 2 * levels / levels.max(), atol=1e-6)


@pytest.mark.parametrize("flipped", [0, 1])
def test_the_blocks_of_bnb4_run_on_from_row_to_row(rng, flipped):
    a, ones = normal(rng, 2, 7 if flipped else 3), np.full(11, 0xFF, np.uint8)
    weights = np.repeat(F32([2, 5]), 16)[:21].reshape(3, 7)
    settings = {"K": 7, "N": 3, "block_size": 16, "quant_type": 1, "transB": flipped}
    answers = fused("MatMulBnb4", a, ones, F32([2, 5]), **settings)
    assert_pinned(answers, standard("Gemm", a, weights, transB=flipped))


@pytest.mark.parametrize(
    ("code", "rows", "values"),
    [
        (0, "0000803f 000020c1", [[1], [-10]]),
        (1, "003c 00c9", [[1], [-10]]),
        (30, "803f 20c1", [[1], [-10]]),
        (2, "0038" + "a7" * 16 + "0040" + "0f" * 16, np.repeat([[-0.5, 1], [14, -16]], 16, 1)),
    ],
)
def test_packed_rows_are_decoded_and_an_index_out_of_range_takes_the_first(code, rows, values):
    data, values = np.frombuffer(bytes.fromhex(rows), np.uint8).reshape(2, -1), np.array(values)
    settings = {"K": values.shape[1], "packed_type": code, "output_dtype": 1}
    (y,) = fused("GatherPacked", data, I32([[1, -1], [2, 0]]), **settings)
    np.testing.assert_array_equal(y, values[[[1, 0], [0, 0]], :])


ONE, BYTE = np.ones((1, 1, 1), F32), np.ones((1, 1, 1), np.uint8)
GATES, SECTIONS = np.ones((1, 4, 1), F32), {"mrope_section": [1, 0, 0], "num_heads": 1}
LSTM = ONE, GATES.repeat(2, 2), GATES, *[None] * 5, ONE, ONE, ONE[0], ONE


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "problem"),
    [
        ("QAttention", (BYTE, BYTE[0], ONE[0, 0], F32(1), F32(1)), {"num_heads": 1}, "Q, K and V"),
        (
            "MRotaryEmbedding",
            (F32([[[1, 2]]]), np.ones((3, 1, 1), int), ONE[0], ONE[0]),
            SECTIONS,
            "not cached",
        ),
        ("GatedDeltaNet", (ONE, ONE, ONE, I32([0, 2])), {"update_rule": "linear"}, "offsets"),
        ("AttnLSTM", (*LSTM, I32([2])), {}, "memory_seq_lens"),
        ("GatherPacked", (BYTE[0], I32([0])), {"K": 32, "packed_type": 2}, "18 bytes"),
        (
            "MatMulBnb4",
            (ONE, BYTE[0, 0], ONE[0, 0]),
            {"K": 1, "N": 3, "block_size": 16, "quant_type": 1},
            "B must",
        ),
    ],
)
def test_a_mistaken_node_is_invalid(op, inputs, attributes, problem):
    with pytest.raises(InvalidCase, match=problem):
        fused(op, *inputs, **attributes)
