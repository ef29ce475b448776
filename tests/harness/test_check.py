"""`opdiff check` on models with a bug in them, and on sound ones of every make."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import floats, read_json
from models import POOL, TRANSPOSED, long_model, parsed, save
from onnx import numpy_helper


def places(report):
    return [[n["output"] for n in nodes] for p in report["model"]["places"] for nodes in p["nodes"]]


def test_one_wrong_node_of_120_is_named_alone_with_its_releases(opdiff):
    save(long_model(POOL))
    ran = opdiff("check", "model.onnx")
    report = read_json("opdiff-report")
    assert (ran.status, places(report), report["totals"]["cases"]) == (1, [["secret_bad"]], 120)
    assert "known finding: averagepool-same-ignores-dilations; releases that have it: >=" in ran.out
    assert "the runtime gets this model wrong" in ran.out
    assert (
        "the AveragePool that makes &#39;secret_bad&#39;"
        in Path("opdiff-report/index.html").read_text()
    )


@pytest.mark.parametrize(
    ("middle", "at_fault", "ops", "words"),
    [
        (POOL, ["secret_bad"], ["AveragePool"], "at fault: the AveragePool kernel"),
        (
            TRANSPOSED,
            ["secret_t", "secret_bad"],
            ["Transpose", "MatMul"],
            "disabled_optimizers=['Mat",
        ),
    ],
    ids=["kernel", "fusion"],
)
def test_a_fault_is_cut_out_with_none_of_the_user_s_data(opdiff, middle, at_fault, ops, words):
    before = save(long_model(middle)).read_bytes()
    ran = opdiff("check", "model.onnx", "--no-known")
    report = read_json("opdiff-report")
    (finding,) = report["findings"]
    assert (ran.status, places(report), finding["ops"]) == (1, [at_fault], ops)
    assert words in ran.out
    assert "none of your data is left" in ran.out
    assert finding["variants"][0]["size"][0] <= 4
    folder = Path("opdiff-report", finding["path"])
    assert not [path for path in folder.rglob("*.*") if b"secret" in path.read_bytes()]
    assert opdiff("replay", folder, "--no-known").status == 1
    assert Path("model.onnx").read_bytes() == before
    assert "choose another --out" in opdiff("check", folder).err


def test_two_faults_are_both_found(opdiff):
    save(long_model(POOL, TRANSPOSED.replace("secret_bad", "secret_worse")))
    assert opdiff("check", "model.onnx", "--no-known").status == 1
    assert places(read_json("opdiff-report")) == [["secret_bad"], ["secret_t", "secret_worse"]]


def test_data_that_the_bug_needs_is_said_to_be_left(opdiff):
    graph = """(double[1] x) => (double[?] y) <double c = {1e-300}> {
        a = Neg(x) b = Add(a, c) y = Neg(b)
    }"""
    save(parsed(graph))
    np.save("x.npy", np.zeros(1))
    ran = opdiff("check", "model.onnx", "--inputs", "x.npy")
    assert "NoopElimination" in ran.out
    assert "the bug needs some of your data, which is in the reproducer: c float64[]" in ran.out


def test_a_sound_model_agrees(opdiff):
    save(long_model("{y} = Identity({x})"))
    ran = opdiff("check", "model.onnx", "--dim", "batch=2", "--strict")
    assert (ran.status, read_json("opdiff-report")["totals"]["verdicts"]) == (0, {"agree": 120})
    assert "secret_input float32[2,4,4]" in ran.out
    assert "every node and every output agrees" in ran.out


@pytest.mark.parametrize(
    "body",
    [
        "y = local.Pool(a)",
        "y = If(yes) <then_branch = t () => (float[?,?,?] p) { p = POOL(a) },"
        " else_branch = e () => (float[?,?,?] p) { p = Neg(a) }>",
        "y = Loop(once, yes, a) <body = b (int64 i, bool c, float[?,?,?] s)"
        " => (bool d, float[?,?,?] q) { d = Identity(c) p = POOL(s) q = Neg(p) }>",
    ],
    ids=["function", "If", "Loop"],
)
def test_a_wrong_node_is_found_inside(opdiff, body):
    graph = f"""(float[1,1,4] x) => (float[?,?,?] y) <bool yes = {{1}}, int64 once = {{1}}> {{
        a = Sigmoid(x) {body}
    }}
    <domain: "local", opset_import: ["" : 19]> Pool(u) => (v) {{ p = POOL(u) v = Neg(p) }}"""
    pool = 'AveragePool<auto_pad="SAME_UPPER", dilations=[2], kernel_shape=[2]>'
    save(parsed(graph.replace("POOL", pool), local=1))
    assert opdiff("check", "model.onnx", "--no-known").status == 1
    report = read_json("opdiff-report")
    assert [finding["ops"] for finding in report["findings"]] == [["AveragePool"]]
    assert [n["op"] for n in report["model"]["places"][0]["nodes"][0]] == ["AveragePool"]


def test_any_backend_is_checked(opdiff):
    save(parsed("(float[2,2] x) => (float[?,?] y) { a = Neg(x) b = MatMul(a, x) y = Sub(b, x) }"))
    ran = opdiff("check", "model.onnx", "--backend", "rewriting:fuses_sub_as_bias")
    assert (ran.status, places(read_json("opdiff-report"))) == (1, [["b", "y"]])


@pytest.mark.parametrize(
    ("node", "counts", "words"),
    [
        (
            "com.microsoft.SampleOp",
            "2 of 3 nodes judged",
            "there is no oracle for com.microsoft.SampleOp",
        ),
        ("mine.Thing", "1 of 3 nodes judged", "the runtime does not run the model as a whole"),
    ],
)
def test_nodes_with_no_oracle_are_passed_over_and_named(opdiff, node, counts, words):
    graph = f"(float[4] x) => (float[?] y) {{ a = Neg(x) b = {node}(a) y = Exp(b) }}"
    save(parsed(graph, mine=1, **{"com.microsoft": 1}))
    ran = opdiff("check", "model.onnx")
    assert (ran.status, counts in ran.out, words in ran.out) == (2, True, True)
    assert f"the {node} that makes 'b'" in ran.out
    assert "not the whole model" in ran.out


def test_a_model_with_nothing_to_judge_is_not_called_right(opdiff):
    save(
        parsed(
            "(float[4] x) => (float[?] y) { y = com.microsoft.SampleOp(x) }",
            **{"com.microsoft": 1},
        )
    )
    ran = opdiff("check", "model.onnx")
    assert (ran.status, "no node of model.onnx could be judged" in ran.err) == (2, True)


def test_made_up_indices_masks_and_channels_fit(opdiff):
    graph = """(int64[b,s] ids, int64[b,s] mask, float[b,c,h,w] image)
        => (float[?,?,?] y, float[?,?,?,?] z)
        <float[3,1] table = {1,2,3}, float[1,2,1,1] w = {1,2}> {
        narrow = Cast<to=6>(ids) rows = Gather(table, narrow) ones = Cast<to=1>(mask)
        y = Div(rows, ones) z = Conv(image, w)
    }"""
    save(parsed(graph))
    ran = opdiff("check", "model.onnx", "--dim", "s=40")
    assert (ran.status, "5 of 5 nodes judged" in ran.out) == (0, True)
    assert "ids int64[1,40], mask int64[1,40], image float32[1,2,32,32]" in ran.out


def test_old_opsets_defaults_sequences_and_unsorted_nodes(opdiff):
    old = parsed(
        "(float[2] x, float[2] w) => (float[2] y) <float[2] w = {1,2}> { y = Mul(x, w) }", 7
    )
    old.ir_version = 3
    mixed = parsed(
        """(float[2] x) => (float[?] y) {
            y = ConcatFromSequence<axis=0>(s) s = SequenceConstruct(x, r) r = Relu(x)
        }"""
    )
    for model in (old, mixed):
        save(model)
        assert "every node and every output agrees" in opdiff("check", "model.onnx").out


def write_tensor(path, value, name=""):
    Path(path).parent.mkdir(exist_ok=True, parents=True)
    onnx.save_tensor(numpy_helper.from_array(value, name), path)


def test_inputs_are_read_in_every_form(opdiff):
    # Integers are divided wrongly only where the first input is not 1.
    graph = """(int64[1] a, int64[1] b, int64 one) => (int64[?] y)
        <int64 one = {1}, int64 c = {1}> {
        t = Div(c, a) u = Mul(t, b) y = Mul(u, one)
    }"""
    save(parsed(graph), "folder/model.onnx")
    a, b = np.array([2]), np.array([1])
    np.savez("named.npz", b=b * 4, a=a)
    np.savez_compressed("in order.npz", a.astype(">i4"), floats([4]))
    np.save("first.npy", a)
    np.save("b.npy", b * 4)
    write_tensor("p.pb", b * 4, "b")
    write_tensor("q.pb", a, "a")
    for number, values in enumerate([(b, b), (a, b * 4)]):
        for slot, value in enumerate(values):
            write_tensor(f"folder/test_data_set_{number}/input_{slot}.pb", value)
    forms = (
        "named.npz",
        "in order.npz",
        "b.npy;first.npy",
        "b=b.npy;a=q.pb",
        "p.pb;q.pb",
        "folder",
    )
    for form in (*forms, "folder/test_data_set_1"):
        inputs = [word for path in form.split(";") for word in ("--inputs", path)]
        assert opdiff("check", "folder/model.onnx", "--no-known", *inputs).status == 1, form
    np.savez("zero.npz", a=a, b=b * 4, one=np.array(0))
    assert opdiff("check", "folder", "--no-known", "--inputs", "zero.npz").status == 0


def test_the_report_can_be_rendered_again(opdiff):
    save(long_model(POOL))
    opdiff("check", "model.onnx")
    assert opdiff("report", "opdiff-report", "--out", "again").status == 1
    assert json.dumps(read_json("again")["model"]) == json.dumps(
        read_json("opdiff-report")["model"]
    )
