"""Sloppy arithmetic at real sizes fails every command, and sound arithmetic passes."""

import numpy as np
import pytest
from helpers import expected, floats, node_case, read_json, save_case, verdict_on

from opdiff.backends.client import Reply
from opdiff.core.trait import Trait
from opdiff.judge.judge import judge
from opdiff.triage.trigger import Trigger, without_luck

RNG = np.random.default_rng(0)


def normal(*shape):
    return floats(RNG.standard_normal(shape))


DEEP = node_case("y = MatMul(a, b)", 17, normal(4, 4096), normal(4096, 16))
VOCABULARY = node_case("y = Softmax(a)", 17, normal(2, 32_000))
OFFSET = node_case("y = LayerNormalization(a, b)", 17, normal(4, 768) + 100, normal(768))
CANCELLING = node_case("y = MatMul(a, b)", 17, floats([[3e38] * 3]), floats([[1], [1], [-1]]))
SLOPPY = {
    "matmul_in_bfloat16_when_deep": DEEP,
    "matmul_drops_last_product": DEEP,
    "softmax_too_large_over_a_vocabulary": VOCABULARY,
    "layernorm_nan_under_a_mean_of_100": OFFSET,
    "matmul_gives_42_on_overflow": CANCELLING,
}


@pytest.mark.parametrize("command", ["replay", "check"])
@pytest.mark.parametrize("fault", SLOPPY)
def test_a_user_s_case_shows_it(opdiff, fault, command):
    folder = save_case(SLOPPY[fault], "case")
    ran = opdiff(command, folder, "--backend", f"tuned:{fault}", "--out", "out")
    assert ran.status == 1
    assert [finding["verdict"] for finding in read_json("out")["findings"]] == ["wrong-value"]


def test_the_trigger_from_check_holds_for_the_user_s_node(opdiff):
    backend = ("--backend", "tuned:matmul_second_panel_overwrites")
    opdiff("check", folder := save_case(DEEP, "case"), *backend)
    assert read_json("opdiff-report")["findings"][0]["trigger"] == ["K>=256"]
    assert opdiff("accept", "opdiff-report").status == 0
    assert opdiff("replay", folder, *backend).status == 0


def test_onnxruntime_passes_those_cases(opdiff):
    folders = [save_case(case, f"case{n}") for n, case in enumerate([DEEP, VOCABULARY, OFFSET])]
    assert opdiff("replay", *folders, "--strict", "--no-known").status == 0


@pytest.mark.slow
@pytest.mark.parametrize("fault", SLOPPY)
def test_blind_search_shows_it(opdiff, fault):
    op = SLOPPY[fault].model.graph.node[0].op_type
    options = ("--op", op, "--dtype", "float32", "--examples", 3000, "--seed", 1, "--jobs", 1)
    assert opdiff("fuzz", "--backend", f"tuned:{fault}", *options).status == 1


@pytest.mark.parametrize(
    ("got", "verdict"),
    [(3e38, "agree"), (np.inf, "imprecise"), (np.nan, "imprecise"), (42, "wrong-value")],
)
def test_an_overflow_excuses_only_what_it_could_give(got, verdict):
    assert verdict_on(CANCELLING, [[got]]) == verdict


@pytest.mark.parametrize(
    ("node", "inputs", "got"),
    [
        ("y = LayerNormalization(a, b)", [np.full((1, 384), 3003), np.ones(384)], np.nan),
        ("y = Softplus(a)", [[200]], np.inf),
        ("y = ReduceLogSumExp(a)", [[100, 1000]], np.inf),
    ],
)
def test_ordinary_inputs_with_a_finite_result_must_not_overflow(node, inputs, got):
    case = node_case(node, 18, *map(floats, inputs))
    shape = (1,) if "Reduce" in node else np.shape(inputs[0])
    assert verdict_on(case, np.full(shape, got, np.float32)) == "wrong-value"


@pytest.mark.parametrize(
    ("node", "values", "right", "wrapped"),
    [
        ("y = ReduceMean(a)", [2**31 - 1, 2**31 - 1], 2**31 - 1, -1),
        ("y = ReduceSum(a)", [2**31 - 1, 5, -10], 2**31 - 6, 2**31 - 11),
    ],
)
def test_an_integer_result_that_fits_is_judged(node, values, right, wrapped):
    case = node_case(node, 18, np.array(values, np.int32))
    assert [verdict_on(case, [got]) for got in (right, wrapped)] == ["agree", "wrong-value"]


def test_a_slip_of_a_few_last_places_is_imprecise_at_any_length():
    case = node_case("y = ReduceSum(a)", 18, floats([1.5] + [0] * 5000))
    last_place = np.spacing(np.float32(1.5))
    verdicts = [verdict_on(case, [1.5 + n * last_place]) for n in (0, 12, 400)]
    assert verdicts == ["agree", "imprecise", "wrong-value"]


def test_a_plain_sum_of_millions_of_equal_values_is_imprecise():
    x = np.full(2**22, 0.7, np.float32)
    case = node_case("y = ReduceSum(a)", 18, x)
    assert verdict_on(case, np.cumsum(x)[-1:]) == "imprecise"
    assert verdict_on(case, [x.sum()]) == "agree"


def test_an_unlucky_long_sum_needs_its_length_and_not_its_values():
    x = np.full(2**22, 0.7, np.float32)
    own = expected(node_case("y = ReduceSum(a)", 18, x))
    failure = judge(own, Reply("ran", outputs=[[np.cumsum(x)[-1:]]]))
    long, fractions = Trait("size", ">=", 1024), Trait("data", "has", "fractions")
    assert without_luck(Trigger(frozenset([long, fractions])), failure).traits == {long}
