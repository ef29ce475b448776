"""A graph's failure is shrunk to the bug that it has, and grouped with its like."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import expected, floats, graph_case, typed, words
from onnx import TensorProto

from opdiff.backends.client import Worker
from opdiff.backends.error_text import error_gist
from opdiff.backends.spec import BackendSpec
from opdiff.campaign.session import Session
from opdiff.core.dtypes import PrecisionProfile
from opdiff.core.errors import InvalidCase
from opdiff.core.net import INPUT, Net
from opdiff.core.trait import Trait
from opdiff.core.verdict import Verdict
from opdiff.findings.grouping import group
from opdiff.judge.runner import Runner
from opdiff.oracles.trace import traced
from opdiff.reports.wording import trigger_words
from opdiff.shrink.drift import may_derail
from opdiff.strategies.simpler.values import plainer_sources
from opdiff.triage.known import LiveKnown
from opdiff.triage.triage import Triage

LAYER = "m = ReduceMean<axes=[-1]>(x) d = Sub(x, m)", "t = Mul(n, s) y = Add(t, b)"


def found_in(*cases):
    """The variants that explain each case in turn."""
    with Worker(BackendSpec()) as worker:
        session = Session(worker, 30, {})
        return [session.check(case).variants for case in cases]


def normalization(start, end, data="d"):
    """Its epsilon has more axes than the data."""
    graph = f"""(float[2] x) => (float[?,?] y)
    <float two = {{2}}, float[1,1] eps = {{0.25}}, float[2] s = {{2,3}}, float[2] b = {{1,0}}> {{
        {start} q = Pow(d, two) v = ReduceMean<axes=[-1]>(q) e = Add(v, eps) r = Sqrt(e)
        n = Div({data}, r) {end} }}"""
    return graph_case(graph, 13, floats([1, 4]))


@pytest.fixture(scope="module")
def variants():
    """Of two fusions that lose an axis. One's pattern lies inside the other's."""
    rms = normalization("d = Neg(x)", "y = Mul(n, s)")
    layer = normalization(*LAYER)
    (inner,), (outer,), again = found_in(rms, layer, layer)
    assert again == [outer]
    return inner, outer


def test_a_fusion_s_bug_is_not_laid_to_another_whose_pattern_is_a_part_of_its_own(variants):
    inner, outer = variants
    assert inner.symptom.optimizer == "SimplifiedLayerNormFusion"
    assert outer.symptom.optimizer.startswith("LayerNormFusion")
    assert {"Add: constant adds axes", "Sub -> Pow"} <= words(outer.trigger)
    assert len(group(variants)) == 2


def test_both_fusions_are_named_if_shrinking_strays_from_one_to_the_other():
    layer = normalization(*LAYER)
    (found,) = found_in(layer)
    blamed = [variant.symptom.optimizer.partition("+")[0] for variant in found]
    assert sorted(blamed) == ["LayerNormFusion", "SimplifiedLayerNormFusion"]


def test_two_like_nodes_that_the_optimizer_merges_are_shrunk_away():
    twins = normalization("d = Sub(x, s) twin = Sub(x, s)", "y = Mul(n, s)", data="twin")
    ((found,),) = found_in(twins)
    assert "Sub" not in found.ops


@pytest.mark.parametrize(("unusual", "findings"), [(["type float64"], 1), ([], 2)])
def test_one_unusual_trait_of_a_pattern_is_one_finding_however_that_is_wired(
    variants, unusual, findings
):
    wirings = (["Sub -> Div", "Sub -> Pow"], ["Sub -> Div.B", "Sub -> Pow"])
    spelt = [variants[1].model_copy(update={"trigger": typed(*each, *unusual)}) for each in wirings]
    assert len(group(spelt)) == findings


def respelt(variant, trigger, error=""):
    verdict = Verdict.REJECTED if error else Verdict.WRONG_SHAPE
    symptom = replace(variant.symptom, verdict=verdict, error=error)
    return variant.model_copy(update={"trigger": typed(*trigger), "symptom": symptom})


@pytest.mark.parametrize(
    ("one", "other", "findings"),
    [
        ("Reshape -> Reshape", "Flatten -> Reshape", 1),
        ("DequantizeLinear -> Conv", "DequantizeLinear -> MatMul", 2),
    ],
)
def test_a_pattern_that_fails_in_two_ways_on_an_empty_tensor_is_one_finding(
    variants, one, other, findings
):
    refused = respelt(variants[0], [one, "empty tensor"], "cannot reshape")
    misshapen = respelt(variants[0], [other, "empty tensor", "type float64"])
    assert len(group([refused, misshapen])) == findings


@pytest.mark.parametrize(
    ("errors", "findings"),
    [
        (("Bad zero point", "Bad zero point."), 1),
        (("Bad zero point", "Bad scale"), 2),
    ],
)
def test_errors_that_differ_only_in_their_ending_are_one_finding(variants, errors, findings):
    wirings = (["Conv -> Relu"], ["Gemm -> Clip"])
    assert len(group(list(map(respelt, [variants[0]] * 2, wirings, errors)))) == findings


@pytest.mark.parametrize(
    ("verdict", "dtype", "may"),
    [
        (Verdict.WRONG_VALUE, np.float32, False),
        (Verdict.WRONG_VALUE, np.uint8, False),
        (Verdict.WRONG_VALUE, np.int64, True),
        (Verdict.WRONG_SHAPE, np.float32, True),
    ],
)
def test_wrong_data_is_not_taken_for_the_cause_of_another_symptom(verdict, dtype, may):
    assert may_derail(SimpleNamespace(verdict=verdict, got=np.ones(1, dtype))) is may


@pytest.mark.parametrize("node", ['Sum(x, "", x)', 'Concat<axis=0>("", x)'])
def test_an_edit_may_not_omit_one_of_a_list_of_inputs(node):
    net = Net.of(graph_case(f"(float[1] x) => (float[?] y) {{ y = {node} }}", 13, floats([1])))
    with pytest.raises(InvalidCase, match="omits one"):
        traced(net, PrecisionProfile())


def test_a_constant_that_comes_first_stays_a_constant():
    graph = "(float[1] x) => (float[1] y) <float c = {2}> { t = Neg(x) y = Add(c, t) }"
    net = Net.of(graph_case(graph, 13, floats([1])))
    assert [n for n in plainer_sources(net, []) if n.leaves["c"].source == INPUT] == []


@pytest.mark.parametrize(("scale", "is_unusual"), [(0.03, False), (0.0301, True), (0.06, True)])
def test_a_bias_whose_scale_is_not_that_of_the_products_is_unusual(scale, is_unusual):
    case = graph_case(
        f"""(uint8[1,1] a, uint8[1,1] b, int32[1] c) => (float[1,1] y)
        <float s = {{0.1}}, float t = {{0.3}}, float u = {{{scale}}}> {{
            x = DequantizeLinear(a, s) w = DequantizeLinear(b, t) bias = DequantizeLinear(c, u)
            y = Gemm(x, w, bias) }}""",
        13,
        *[np.ones((1, 1), np.uint8)] * 2,
        np.ones(1, np.int32),
    )
    assert ("Gemm: bias in other units" in words(expected(case).traits)) is is_unusual


@pytest.mark.parametrize(("code", "is_unusual"), [(129, False), (130, True)])
def test_codes_whose_products_may_saturate_once_fused_are_unusual(code, is_unusual):
    case = graph_case(
        """(uint8[1,2] a, int8[2,1] b) => (float[1,1] y) <float s = {0.1}> {
            x = DequantizeLinear(a, s) w = DequantizeLinear(b, s) y = MatMul(x, w) }""",
        13,
        np.full((1, 2), code, np.uint8),
        np.full((2, 1), 127, np.int8),
    )
    traits = words(expected(case).traits)
    assert ("MatMul: two products may pass 16 bits" in traits) is is_unusual


SCALAR = "(float x) => (float y) <int64[0] p = {}> { t = Neg(x) u = Pad(t, p) y = Abs(u) }"
EMPTY = """(float[0,2] x) => (float[?,?] y) <int64[4] p = {0,1,0,1}> {
    t = Neg(x) u = Pad<mode="wrap">(t, p) y = Abs(u) }"""


@pytest.mark.parametrize(
    ("case", "trigger"),
    [
        (graph_case(SCALAR, 13, floats(2)), ["rank<1"]),
        (graph_case(EMPTY, 19, np.zeros((0, 2), np.float32)), ["empty input", "mode=wrap"]),
    ],
)
def test_the_trigger_has_only_what_matters_and_explains_the_graph(case, trigger):
    (found,), again = found_in(case, case)
    assert (found.op, words(found.trigger), again) == ("Pad", set(trigger), [found])


def test_the_trigger_says_what_is_unusual_though_shrinking_leaves_only_constants():
    graph = """(float[2] x, float[2] d) => (float[?,?] y) <float[1,1] one = {1}> {
        r = Div(one, d) y = Mul(x, r) }"""
    ((found,),) = found_in(graph_case(graph, 13, floats([2, 5]), floats([1, 4])))
    assert words(found.trigger) == {"Div -> Mul", "Div: constant is 1", "Div: constant adds axes"}


def test_the_trigger_says_that_a_value_is_also_an_output_whichever_node_makes_it():
    graph = """(float[2,1] x) => (float[?,?] n, uint8[?,?] y) <float s = {2}, uint8 z = {9}> {
        n = Neg(x) t = Transpose(n) u = Transpose(t) y = QuantizeLinear(u, s, z) }"""
    ((found,),) = found_in(graph_case(graph, 13, floats([[0.5], [1.25]])))
    assert "a value that is read is also an output" in words(found.trigger)


def scaled_product(to, end):
    graph = f"""(uint8[2,1] a, {to} s) => ({to}[?,?] y)
        <uint8[1,1] b = {{5}}, {to} u = {{2}}, {to}[3] k = {{3, 2, 1}}> {{
        p = MatMulInteger(a, b) f = Cast<to={TensorProto.DataType.Value(to.upper())}>(p)
        m = Mul(s, u) {end} }}"""
    scale = np.array(4, np.float32 if to == "float" else to)
    return graph_case(graph, 13, np.full((2, 1), 3, np.uint8), scale)


def test_a_refusal_in_other_words_is_looked_into_though_a_new_finding_seems_to_explain_it():
    mistyped = scaled_product("double", "y = Mul(f, m)")
    stretched = scaled_product("float", "t = Mul(f, m) y = Add(t, k)")
    with Worker(BackendSpec()) as worker:
        runner = Runner(worker, 30)
        triage = Triage(runner, LiveKnown({}, runner))
        (first,) = triage.settle(runner.judge(runner.expect(mistyped)), []).found.values()
        broad = first.key._replace(trigger=frozenset(typed("Cast: narrows")))
        failures = (runner.judge(runner.expect(stretched)) for _ in range(4))
        found = [v for f in failures for v in triage.settle(f, [broad]).found.values()]
    assert "Add: constant stretches the data" in words(found[0].trigger)


def test_an_error_that_names_an_output_is_the_same_whatever_its_name():
    def refusal(name):
        graph = f"""(float[2,2] x) => (float[?,?] {name}, float[?,?] y) {{
            t = Transpose(x) {name} = Gemm(t, x) y = Transpose({name}) }}"""
        return runner.judge(runner.expect(graph_case(graph, 13, floats([[1, 2], [3, 4]])))).symptom

    with Worker(BackendSpec()) as worker:
        runner = Runner(worker, 30)
        assert refusal("m").verdict is Verdict.REJECTED
        assert refusal("m") == refusal("product")


def test_an_error_of_shape_inference_is_the_same_inside_a_function():
    words = "[ShapeInferenceError] bias shape must be [N] where N = 1"
    inner = (
        f"[ShapeInferenceError] Inference error(s): (op_type:MatMulNBits, node name: a): {words}"
    )
    assert error_gist(f"Node (f) Op (Local) {inner}") == error_gist(
        f"Node () Op (MatMulNBits) {words}"
    )


@pytest.mark.parametrize(("mask", "is_unusual"), [([1, 0], False), ([1, 2], True)])
def test_a_mask_of_other_numbers_than_0_and_1_is_unusual(mask, is_unusual):
    graph = """(int64[1,2] x) => (float[?,?,?,?] y) <float one = {1}> {
        u = Unsqueeze<axes=[1, 2]>(x) f = Cast<to=1>(u) y = Sub(one, f) }"""
    traits = words(expected(graph_case(graph, 11, np.array([mask]))).traits)
    assert ("Sub: mask not of 0 and 1" in traits) is is_unusual


@pytest.mark.parametrize("axis", [0, 1])
def test_positions_that_count_the_samples_are_unusual(axis):
    graph = f"""(int64 n) => (int64[?,?] y) <int64 first = {{0}}, int64 step = {{1}}> {{
        r = Range(first, n, step) y = Unsqueeze<axes=[{axis}]>(r) }}"""
    traits = words(expected(graph_case(graph, 11, np.array(2))).traits)
    assert ("Unsqueeze: positions in a column" in traits) is bool(axis)


def test_what_is_unusual_leads_the_trigger_of_a_large_pattern():
    wiring = [Trait("", "reads", f"Op{n}", "Add") for n in range(12)]
    assert trigger_words([*wiring, Trait("type", "kind", "float64")])[0] == "type float64"
    assert trigger_words([wiring[0], Trait("type", "kind", "float64")])[0] == "Op0 -> Add"
