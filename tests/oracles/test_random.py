import numpy as np
import pytest
from helpers import (
    expectations,
    expected,
    floats,
    graph_case,
    node_case,
    steps_and_results,
    verdict_on,
)

from opdiff.core.errors import InvalidCase
from opdiff.core.expectation import Satisfies, example_of
from opdiff.judge.compare import compare, compare_outputs

N = 4096
RNG = np.random.default_rng(1)
U, Z = RNG.random(N), RNG.standard_normal(N)
ONES, TRAINING = np.ones(N, np.float32), np.array(True)

UNIFORM = node_case(f"y = RandomUniform<shape=[{N}], low=2.0, high=4.0>()", 22)
NORMAL = node_case("y = RandomNormalLike<mean=1.0, scale=2.0>(a)", 22, ONES)
BERNOULLI = node_case("y = Bernoulli(a)", 22, floats([0.25, 0.75] * (N // 2)))
CHANCES = np.tile([0.25, 0.75], N // 2)
MULTINOMIAL = node_case(
    f"y = Multinomial<sample_size={N}>(a)", 22, floats([[0, np.log(3), -np.inf]])
)
DROPOUT = node_case("y = Dropout(a, b, c)", 22, ONES, floats(0.25), TRAINING)


def twice(values):
    return np.tile(values[: N // 2], 2)


@pytest.mark.parametrize(
    ("case", "right", "faults"),
    [
        (
            UNIFORM,
            2 + 2 * U,
            [
                2 + 4 * U,
                2 + 1.9 * U,
                2 + 2 * U**1.3,
                twice(2 + 2 * U),
                np.sort(2 + 2 * U),
                np.r_[2 + 2 * U[1:], 0],
                np.r_[2 + 2 * U[99:], 2 + 2 * U[-99:]],
            ],
        ),
        (
            NORMAL,
            1 + 2 * Z,
            [1 + 4 * Z, 1 + 2**0.5 * Z, 1.5 + 2 * Z, twice(1 + 2 * Z), 1 + 7 * (U - 0.5)],
        ),
        (BERNOULLI, U < CHANCES, [U > CHANCES, U < 0.5, twice(U < CHANCES), 2 * (U < CHANCES)]),
        (MULTINOMIAL, [U < 0.75], [[U < 0.5], [twice(U < 0.75)], [np.r_[U[1:] < 0.75, 2]]]),
        (DROPOUT, (U > 0.25) / 0.75, [U > 0.25, (U > 0.75) / 0.75, twice(U > 0.25) / 0.75, ONES]),
    ],
)
def test_a_sound_sample_agrees_and_faulty_ones_are_wrong(case, right, faults):
    dtype = example_of(expectations(case)[0]).dtype
    verdicts = [verdict_on(case, np.array(values).astype(dtype)) for values in (right, *faults)]
    assert verdicts == ["agree"] + ["wrong-value"] * len(faults)


@pytest.mark.parametrize(
    "op", ["RandomUniform", "RandomNormal", "Bernoulli", "Multinomial", "Dropout"]
)
def test_the_example_shown_is_itself_right(op):
    for case, _, results in steps_and_results(op, 40, ()):
        examples = {slot: example_of(result) for slot, result in results.items()}
        for slot, result in results.items():
            if isinstance(result, Satisfies):
                assert compare(result, examples[slot], examples).verdict == "agree", case


@pytest.mark.parametrize(
    ("y", "mask", "verdict"),
    [
        ([2, 0], [True, False], "agree"),  # rulings default-ratio and dropped-nan
        ([2, np.nan], [True, False], "agree"),
        ([2, 0], [False, False], "wrong-value"),
        ([1, np.inf], [True, True], "wrong-value"),
    ],
)
def test_dropout_follows_its_mask(y, mask, verdict):
    case = node_case('y, m = Dropout(a, "", b)', 13, floats([1, np.inf]), TRAINING, outputs=2)
    assert (
        compare_outputs(expectations(case), [floats(y), np.array(mask)], [0, 1])[0].verdict
        == verdict
    )


@pytest.mark.parametrize(("opset", "verdict"), [(10, "unspecified"), (12, "wrong-value")])
def test_the_mask_in_inference(opset, verdict):
    case = node_case("y, m = Dropout(a)", opset, floats([1]), outputs=2)
    assert verdict_on(case, [1]) == "agree"
    assert verdict_on(case, [False], 1) == verdict  # ruling old-dropout


@pytest.mark.parametrize(
    ("case", "problem"),
    [
        (node_case("y = RandomUniformLike<low=2.0>(a)", 22, ONES), "above high"),
        (node_case("y = RandomNormalLike(a)", 22, np.array([1])), "floating-point"),
        (node_case("y = Bernoulli(a)", 22, floats([2])), "from 0 to 1"),
        (node_case("y = Multinomial(a)", 22, floats([1])), "matrix"),
        (node_case("y = Dropout(a, b, c)", 22, ONES, floats(1), TRAINING), "ratio"),
    ],
)
def test_an_invalid_case_is_refused(case, problem):
    with pytest.raises(InvalidCase, match=problem):
        expectations(case)


@pytest.mark.parametrize(("y", "verdict"), [(0, "agree"), (-6, "agree"), (-3, "wrong-value")])
def test_another_node_s_output_is_not_taken_for_a_random_one(y, verdict):
    text = """() => (float[?] y, float[?] x) <bool t = {1}>
        { x = Constant<value_floats=[-3.0]>() y = Dropout(x, , t) }"""
    own, got = expected(graph_case(text, 21)), [floats([y]), floats([-3])]
    assert compare_outputs(own.outputs[0], got, own.slots)[0].verdict == verdict
