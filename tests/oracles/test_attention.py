"""Attention, rotary embedding and linear attention, on values worked out from the text."""

import numpy as np
import pytest
from helpers import expectations, floats, node_case, verdict_on

from opdiff.core.errors import InvalidCase
from opdiff.core.expectation import Unspecified, allows_refusal

INF, NAN = np.inf, np.nan


def column(*values):
    return floats(values).reshape(1, 1, -1, 1)


def attend(attributes="", more="", *rest, opset=25, queries=1, k=(0, 0, 0), outputs="y"):
    """Queries of 1 on the values 2, 4 and 12."""
    node = f"{outputs} = Attention{attributes}(a, b, c{more})"
    return node_case(node, opset, column(*[1] * queries), column(*k), column(2, 4, 12), *rest)


NONPAD = ', "", "", "", d'


@pytest.mark.parametrize(
    ("case", "right", "wrong"),
    [
        (attend(), [[6]], [6.001]),
        (attend("<is_causal=1>", queries=2), [[2, 3]], [3, 6]),
        (attend("<is_causal=1>", NONPAD, np.array([3]), queries=2), [[3, 6]], [2, 3]),
        (attend("<is_causal=1>", NONPAD, np.array([1]), queries=2), [[0, 2]], [NAN, 2]),
        (attend("<left_window_size=0, right_window_size=1>", queries=3), [[3, 8, 12]], [2, 4, 12]),
        (attend("<softcap=1.0>", ", d", floats([0, -INF, 0])), [[7]], [6.53]),
        (attend("", ", d", floats([0, np.finfo(np.float32).min, 0])), [[7]], [6]),
        (attend("", ", d", np.array([True, True])), [[3]], [6]),
        (attend("", ", d", np.array([True])), [[2], [6]], [0]),  # ruling mask-of-one
        (attend("", ", d", np.array([True]), opset=23), [[6]], [2]),
        (attend("<scale=-1.0>", k=(0, 0, 200)), [[3], [NAN]], [12]),  # ruling negative-scale
        (attend(k=(0, 0, NAN)), [[NAN]], [3]),
    ],
)
def test_attention(case, right, wrong):
    assert {verdict_on(case, column(*values)) for values in right} == {"agree"}
    assert verdict_on(case, column(*wrong)) == "wrong-value"


@pytest.mark.parametrize(
    ("mode", "scores"),
    [(0, [0, 100, 100]), (1, [0, 2, 2]), (2, [-INF, 2, 2]), (3, [0, 0.5, 0.5])],
)
def test_each_stage_of_the_scores(mode, scores):
    attributes = f"<qk_matmul_output_mode={mode}, softcap=2.0, scale=4.0>"
    mask = np.array([False, True, True])
    case = attend(attributes, ", d", mask, k=(0, 25, 25), outputs='y, "", "", s')
    case.model.graph.output[0].name = "s"
    assert verdict_on(case, floats([[[scores]]])) == "agree"
    assert verdict_on(case, floats([[[scores]]]) + 0.01) == "wrong-value"


def test_a_masked_score_may_overflow_before_it_is_masked():
    case = attend("<is_causal=1, scale=4.0>", k=(0, 0, 3e38))
    assert verdict_on(case, column(NAN)) == "imprecise"


def test_what_is_left_open():
    masked_nan = attend("<is_causal=1>", k=(0, 0, NAN))
    assert verdict_on(masked_nan, column(2)) == "unspecified"
    assert verdict_on(attend("", ", d", floats([-INF, NAN, -INF])), column(0)) == "unspecified"
    integers = attend("<is_causal=1>", ", d", np.array([0, 0, 0]))
    assert isinstance(expectations(integers)[0], Unspecified)
    assert allows_refusal(expectations(attend(outputs="y, k, v"))[0])
    assert not allows_refusal(expectations(attend())[0])


@pytest.mark.parametrize(
    ("attributes", "cos", "expected"),
    [
        ("", [0, 1], [-3, -2, 1, 6]),
        ("<interleaved=1>", [0, 1], [-2, 1, -1, 7]),
        ("<rotary_embedding_dim=2>", [0], [-2, 1, 3, 4]),
    ],
)
def test_rotary_embedding(attributes, cos, expected):
    x, cache = floats([[[[1, 2, 3, 4]]]]), floats([[cos]])
    case = node_case(f"y = RotaryEmbedding{attributes}(a, b, c)", 23, x, cache, np.ones_like(cache))
    assert verdict_on(case, [[[expected]]]) == "agree"
    assert verdict_on(case, x) == "wrong-value"


def linear(rule, more):
    """One token with q = 1, k = 2 and v = 3, on a state of 8, a gate of 1/2 and a rate of 1/4."""
    node = f'y, s = LinearAttention<q_num_heads=1, kv_num_heads=1, update_rule="{rule}">'
    q, k, v, decay, beta = (floats([[[number]]]) for number in (1, 2, 3, np.log(0.5), 0.25))
    return node_case(f"{node}(a, b, c, d{more})", 29, q, k, v, column(8), decay, beta)


@pytest.mark.parametrize(
    ("rule", "more", "y"),
    [
        ("linear", "", 14),
        ("gated", ", e", 10),
        ("delta", ', "", f', 1.5),
        ("gated_delta", ", e, f", 1.5),
    ],
)
def test_linear_attention(rule, more, y):
    assert verdict_on(linear(rule, more), [[[y]]]) == "agree"
    assert verdict_on(linear(rule, more), [[[y + 0.01]]]) == "wrong-value"


@pytest.mark.parametrize(("value", "verdict"), [(np.inf, "agree"), (np.nan, "wrong-value")])
def test_linear_attention_may_multiply_query_and_key_before_an_infinite_value(value, verdict):
    node = 'y, s = LinearAttention<q_num_heads=1, kv_num_heads=1, update_rule="linear", scale=1.0>'
    q, k, v = (floats([[row]]) for row in ([1, 1], [1, 0], [3, value]))
    assert verdict_on(node_case(f"{node}(a, b, c)", 29, q, k, v), [[[3, np.inf]]]) == verdict


@pytest.mark.parametrize(
    "case",
    [
        attend(k=(0, 0)),
        attend("", ", d", floats([0, 0]), opset=23),
        attend("", NONPAD, np.array([4])),
        attend("", ', "", d', column(1)),
        linear("gated", ""),
        node_case("y = RotaryEmbedding(a, b, b)", 23, column(1), floats([[[1]]])),
    ],
)
def test_invalid_cases_are_refused(case):
    with pytest.raises(InvalidCase):
        expectations(case)
