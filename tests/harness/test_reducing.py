"""Reducing a graph's failure keeps to the bug that it has."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import floats, graph_case

from opdiff.backends.client import Worker
from opdiff.backends.spec import BackendSpec
from opdiff.core.errors import InvalidCase
from opdiff.core.expectation import PrecisionProfile
from opdiff.core.net import INPUT, Net
from opdiff.core.verdict import Symptom, Verdict
from opdiff.findings.grouping import group
from opdiff.judge.question import ask
from opdiff.judge.runner import Trials
from opdiff.oracles.trace import traced
from opdiff.shrink.reduce import _may_derail
from opdiff.strategies.simpler.values import plainer_sources
from opdiff.triage import explaining
from opdiff.triage.graph_triage import GraphTriage
from opdiff.triage.known import LiveKnown


def normalization(start, end):
    """Its epsilon has more axes than the data."""
    graph = f"""(float[2] x) => (float[?,?] y)
    <float two = {{2}}, float[1,1] eps = {{0.25}}, float[2] s = {{2,3}}, float[2] b = {{1,0}}> {{
        {start} q = Pow(d, two) v = ReduceMean<axes=[-1]>(q) e = Add(v, eps) r = Sqrt(e)
        n = Div(d, r) {end} }}"""
    return graph_case(graph, 13, floats([1, 4]))


@pytest.fixture(scope="module")
def variants():
    """Of two fusions that lose an axis. One's pattern lies inside the other's."""
    rms = normalization("d = Neg(x)", "y = Mul(n, s)")
    layer = normalization(
        "m = ReduceMean<axes=[-1]>(x) d = Sub(x, m)", "t = Mul(n, s) y = Add(t, b)"
    )
    with Worker(BackendSpec()) as worker:
        trials = Trials(worker, 30)
        triage = GraphTriage(trials, LiveKnown({}, trials))
        inner = triage.examine(rms, []).new
        outer = triage.examine(layer, [inner.key]).new
        again = triage.examine(layer, [inner.key, outer.key])
    assert (again.keys, again.new) == ([outer.key], None)
    return inner, outer


def test_a_fusion_s_bug_is_not_laid_to_another_whose_pattern_is_a_part_of_its_own(variants):
    inner, outer = variants
    assert inner.symptom.optimizer == "SimplifiedLayerNormFusion"
    assert outer.symptom.optimizer.startswith("LayerNormFusion")
    assert {"Add: constant adds axes", "Sub -> Pow"} <= set(outer.trigger)
    assert len(group(variants)) == 2


@pytest.mark.parametrize(("oddities", "findings"), [(["type float64"], 1), ([], 2)])
def test_one_oddity_of_a_pattern_is_one_finding_however_that_is_wired(variants, oddities, findings):
    wirings = (["Sub -> Div", "Sub -> Pow"], ["Sub -> Div.B", "Sub -> Pow"])
    spelt = [variants[1].model_copy(update={"trigger": each + oddities}) for each in wirings]
    assert len(group(spelt)) == findings


def respelt(variant, trigger, error=""):
    verdict = Verdict.REJECTED if error else Verdict.WRONG_SHAPE
    symptom = replace(variant.symptom, verdict=verdict, error=error)
    return variant.model_copy(update={"trigger": trigger, "symptom": symptom})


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
        (("Input does not exist: a_q", "Input does not exist: b_dq"), 1),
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
    assert _may_derail(SimpleNamespace(verdict=verdict, got=np.ones(1, dtype))) is may


@pytest.mark.parametrize(
    ("culprits", "is_explained"), [({"Late"}, True), ({"Early", "Late"}, False)]
)
def test_an_error_alone_does_not_explain_what_an_earlier_pass_brought_about(
    variants, monkeypatch, culprits, is_explained
):
    symptom = Symptom(Verdict.REJECTED, error="No such input", optimized=True)
    update = {"symptom": replace(symptom, optimizer="Late")}
    keys = [
        variants[0].model_copy(update=update | {"trigger": [t]}).key for t in ("A -> B", "C -> D")
    ]
    case = graph_case("(float[1] x) => (float[1] y) { t = Neg(x) y = Abs(t) }", 13, floats([1]))
    question = ask(case, PrecisionProfile())
    failure = SimpleNamespace(question=question, symptom=symptom, verdict=symptom.verdict)
    trials = SimpleNamespace(worker=SimpleNamespace(optimizers=["Early", "Late"]), usual_wait=1)
    monkeypatch.setattr(explaining, "cures", lambda how, *_: bool(culprits & set(how.without)))
    assert (explaining.Explainer(trials, None).explanation(failure, keys) in keys) is is_explained


@pytest.mark.parametrize("node", ['Sum(x, "", x)', 'Concat<axis=0>("", x)'])
def test_an_edit_may_not_omit_one_of_a_list_of_inputs(node):
    net = Net.of(graph_case(f"(float[1] x) => (float[?] y) {{ y = {node} }}", 13, floats([1])))
    with pytest.raises(InvalidCase, match="omits one"):
        traced(net, PrecisionProfile())


def test_a_constant_that_comes_first_stays_a_constant():
    graph = "(float[1] x) => (float[1] y) <float c = {2}> { t = Neg(x) y = Add(c, t) }"
    net = Net.of(graph_case(graph, 13, floats([1])))
    assert [n for n in plainer_sources(net, []) if n.leaves["c"].source == INPUT] == []


@pytest.mark.parametrize(("scale", "is_odd"), [(0.03, False), (0.0301, True), (0.06, True)])
def test_a_bias_whose_scale_is_not_that_of_the_products_is_an_oddity(scale, is_odd):
    case = graph_case(
        f"""(uint8[1,1] a, uint8[1,1] b, int32[1] c) => (float[1,1] y)
        <float s = {{0.1}}, float t = {{0.3}}, float u = {{{scale}}}> {{
            x = DequantizeLinear(a, s) w = DequantizeLinear(b, t) bias = DequantizeLinear(c, u)
            y = Gemm(x, w, bias) }}""",
        13,
        *[np.ones((1, 1), np.uint8)] * 2,
        np.ones(1, np.int32),
    )
    assert ("Gemm: bias in other units" in ask(case, PrecisionProfile()).traits) is is_odd


@pytest.mark.parametrize(("code", "is_odd"), [(129, False), (130, True)])
def test_codes_whose_products_may_saturate_once_fused_are_an_oddity(code, is_odd):
    case = graph_case(
        """(uint8[1,2] a, int8[2,1] b) => (float[1,1] y) <float s = {0.1}> {
            x = DequantizeLinear(a, s) w = DequantizeLinear(b, s) y = MatMul(x, w) }""",
        13,
        np.full((1, 2), code, np.uint8),
        np.full((2, 1), 127, np.int8),
    )
    traits = ask(case, PrecisionProfile()).traits
    assert ("MatMul: two products may pass 16 bits" in traits) is is_odd
