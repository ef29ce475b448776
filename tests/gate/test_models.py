"""`check` and `replay` on users' models: what makes them red, and what must not."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import floats, junit_outcomes, read_json, save_case
from models import parsed, save
from onnx import helper, numpy_helper

from opdiff import Case, assert_agrees
from opdiff.operators.registry import operators
from opdiff.oracles.evaluate import _covered

CONTRIB = {"com.microsoft": 1}
POOL = """(float[1,2,8,8] x) => (float[?,?,?,?] y) {
    y = MaxPool<kernel_shape=[2,2], dilations=[2,2], auto_pad="SAME_UPPER">(x) }"""
FUSED = """(float[5,3] a, float[5] b) => (float[3] y) {
    r = Relu(a) t = Transpose<perm=[1,0]>(r) y = com.microsoft.FusedMatMul<alpha=0.5>(t, b) }"""


@pytest.fixture
def fused_mat_mul_unknown(monkeypatch):
    """The optimizer rewrites none of the operators that have no oracle."""
    monkeypatch.setattr(operators()["com.microsoft.FusedMatMul"], "compute", None)
    _covered.cache_clear()  # an earlier test may have used the oracle


def normal(*shape):
    return floats(np.random.default_rng(sum(shape)).normal(0, 0.3, shape))


def with_weights(model, **weights):
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    return model


def test_only_the_user_s_own_known_finding_excuses_a_model(opdiff):
    save(parsed(POOL))
    ran = opdiff("check", "model.onnx")
    assert (ran.status, "known finding: maxpool-same-ignores-dilations" in ran.out) == (1, True)
    assert junit_outcomes("opdiff-report") == (1, 0)
    assert opdiff("report", "opdiff-report", "--out", "again").status == 1
    (folder,) = Path("opdiff-report/findings").iterdir()
    assert opdiff("accept", folder, "--why", "We crop the output.").status == 0
    assert opdiff("check", "model.onnx", "--known", "opdiff-known").status == 0


@pytest.mark.slow
def test_an_optimizer_s_bug_at_a_node_with_no_oracle(opdiff, fused_mat_mul_unknown):
    model = parsed(FUSED, 17, **CONTRIB)
    case = save_case(Case(model, ((normal(5, 3), normal(5)),)), "case")
    ran = opdiff("replay", case)
    assert (ran.status, "at fault: the optimizer MatmulTransposeFusion" in ran.out) == (1, True)
    assert opdiff("check", case, "--partial").status == 1
    (finding,) = read_json("opdiff-report")["findings"]
    assert finding["ops"] == ["Transpose", "com.microsoft.FusedMatMul"]
    folder = Path("opdiff-report", finding["path"])
    assert opdiff("replay", folder).status == 1
    assert opdiff("accept", folder, "--why", "A vector has no axes to swap.").status == 0
    assert opdiff("check", case, "--partial", "--known", "opdiff-known").status == 0


def test_a_sound_fusion_at_a_node_with_no_oracle_is_no_finding(opdiff, fused_mat_mul_unknown):
    graph = """(float[64,32] a, float[64,48] b) => (float[32,48] y) <float c = {0.3}> {
        t = Transpose(a) p = com.microsoft.FusedMatMul<alpha=0.7>(t, b) s = Mul(p, c)
        y = com.microsoft.SampleOp(s) }"""
    case = save_case(
        Case(parsed(graph, 17, **CONTRIB), ((normal(64, 32), normal(64, 48)),)), "case"
    )
    assert opdiff("check", case).status == 2
    assert opdiff("check", case, "--partial", "--strict").status == 0
    ran = opdiff("replay", case, "--strict")
    assert (ran.status, "not judged: no oracle for com.microsoft.FusedMatMul" in ran.out) == (
        2,
        True,
    )


def test_a_crash_needs_no_oracle(opdiff):
    model = parsed("(float[2] x) => (float[2] y) { a = Neg(x) y = mine.Fatal(a) }", mine=1)
    case, backend = save_case(Case(model, ((normal(2),),)), "case"), ("--backend", "mocks:custom")
    assert opdiff("replay", case, *backend).status == 1
    assert opdiff("check", case, *backend, "--partial").status == 1
    (finding,) = read_json("opdiff-report")["findings"]
    assert (finding["verdict"], finding["ops"]) == ("crash", ["mine.Fatal"])
    assert opdiff("replay", "opdiff-report", *backend).status == 1


@pytest.mark.parametrize("node", ["com.microsoft.Absent", "com.microsoft.SampleOp"])
def test_nodes_that_are_not_judged_need_partial(opdiff, node):
    save(parsed(f"(float[4] x) => (float[4] y) {{ a = Relu(x) y = {node}(a) }}", **CONTRIB))
    ran = opdiff("check", "model.onnx")
    assert (ran.status, "1 of 2 nodes could not be judged" in ran.err) == (2, True)
    assert junit_outcomes("opdiff-report") == (0, 1)
    assert opdiff("check", "model.onnx", "--partial").status == 0


@pytest.mark.parametrize(
    "body",
    [
        "y = If(yes) <then_branch = t () => (float[4] p) { p = Neg(x) },"
        " else_branch = e () => (float[4] q) { q = com.microsoft.SampleOp(x) }>",
        "r = RandomNormalLike(x) s = Add(x, r) y = Tanh(s)",
        "y = Loop(none, yes, x) <body = b (int64 i, bool c, float[4] s)"
        " => (bool d, float[4] q) { d = Identity(c) q = Neg(s) }>",
        "y = Loop(two, yes, x) <body = b (int64 i, bool c, float[4] s)"
        " => (bool d, float[4] q) { d = Identity(c) r = RandomUniformLike(s) q = Add(s, r) }>",
    ],
    ids=["branch", "random", "no trips", "random in a loop"],
)
def test_a_node_that_does_not_run_or_is_random_needs_no_partial(opdiff, body):
    constants = "<bool yes = {1}, int64 none = {0}, int64 two = {2}>"
    save(parsed(f"(float[4] x) => (float[4] y) {constants} {{ {body} }}", **CONTRIB))
    ran = opdiff("check", "model.onnx")
    assert ran.status == 0, ran.out


@pytest.mark.parametrize("source", ["initializer", "Constant", "function"])
def test_a_wrong_node_with_a_large_weight_is_cut_out(opdiff, source):
    gru = 'y = GRU<hidden_size=40, activations=["Sigmoid", "ThresholdedRelu"]>(x, w, r)'
    function = f'<domain: "f", opset_import: ["" : 19]> F(x) => (y) {{ {gru} }}'
    graph = "(float[5,1,16] x) => (float[5,1,1,40] y) {{ {} }} {}"
    model = parsed(
        graph.format(*(("y = f.F(x)", function) if source == "function" else (gru, ""))), f=1
    )
    weights = {"w": normal(1, 120, 16), "r": normal(1, 120, 40)}
    nodes = (model.functions[0] if source == "function" else model.graph).node
    for name, value in weights.items() if source != "initializer" else ():
        nodes.insert(
            0, helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))
        )
    save(with_weights(model, **weights) if source == "initializer" else model)
    ran = opdiff("check", "model.onnx")
    assert (ran.status, ran.err, "GRU-14: wrong value" in ran.out) == (1, "", True)


def test_large_constants_stay_in_their_file_but_for_those_of_a_loop(opdiff, monkeypatch):
    """A model holds 2 GB at most, so this is what lets its Constant nodes hold more."""
    monkeypatch.setattr("opdiff.check.weights._MOST_READ_WHOLE", 1 << 20)
    loop = """y = Loop(one, yes, x) <body = b (int64 i, bool c, float[1,600] s)
        => (bool d, float[1,600] q) { d = Identity(c) q = MatMul(s, w) }>"""
    for body, status in (("y = MatMul(x, w)", 0), (loop, 2)):
        constants = "<bool yes = {1}, int64 one = {1}>"
        model = parsed(f"(float[1,600] x) => (float[1,600] y) {constants} {{ {body} }}")
        graph = model.graph.node[0].attribute[0].g if body is loop else model.graph
        weight = numpy_helper.from_array(normal(600, 600), "w")
        graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=weight))
        ran = opdiff("check", save(model))
        assert (ran.status, "the limit is 1;" in ran.err) == (status, bool(status))
    monkeypatch.setattr("opdiff.check.weights._MOST_READ_WHOLE", 1 << 30)
    assert opdiff("check", "model.onnx").status == 0


LEAKY = """<domain: "f", opset_import: ["" : 17]>
    F <alpha: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @alpha>(a) }"""
OUTER = """<domain: "f", opset_import: ["f" : 1]>
    G <slope: float = 0.5> (a) => (b) { t = f.F<alpha: float = @slope>(a) b = f.F(t) }"""


@pytest.mark.parametrize("imports", ['"" : 17, "f" : 1', '"f" : 1', '"" : 18, "f" : 1'])
@pytest.mark.parametrize("call", ["f.F", "f.F<alpha=2.0>", "f.G"])
def test_functions_have_their_own_defaults_and_opsets(opdiff, imports, call):
    graph = f"g (float[4] x) => (float[4] y) {{ y = {call}(x) }}"
    model = onnx.parser.parse_model(
        f"<ir_version: 9, opset_import: [{imports}]> {graph} {LEAKY} {OUTER}"
    )
    case = Case(model, ((floats([-4, -1, 2, 3]),),))
    ran = opdiff("check", save_case(case, "case"), "--strict")
    assert (ran.status, "every node and every output agrees" in ran.out) == (0, True), ran.err
    assert assert_agrees(case, no_known=True) == "agree"


@pytest.mark.parametrize("source", ["r", "x"])
def test_a_random_node_in_a_loop_hides_no_wrong_one(opdiff, source):
    graph = f"""(float[1,1,4] x) => (float[?,?,?,?] y, float[?,?,?,?] z)
        <bool yes = {{1}}, int64 two = {{2}}> {{
        y, z = Loop(two, yes) <body = b (int64 i, bool c)
            => (bool d, float[?,?,?] p, float[?,?,?] q) {{
            d = Identity(c) r = RandomUniformLike(x) q = Neg(r)
            p = AveragePool<auto_pad="SAME_UPPER", dilations=[2], kernel_shape=[2]>({source})
        }}> }}"""
    assert opdiff("check", save(parsed(graph))).status == 1
    assert [finding["ops"] for finding in read_json("opdiff-report")["findings"]] == [
        ["AveragePool"]
    ]
