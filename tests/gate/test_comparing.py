"""`check --against`, stored outputs, and samples."""

import re
from pathlib import Path

import conversions
import deployed
import numpy as np
import pytest
from helpers import floats, junit_outcomes, read_json
from models import parsed, save
from onnx import compose, numpy_helper, save_tensor

from opdiff import OpdiffError, check_model

CHAIN = """(float[n,8] x) => (float[n,8] scores) {{
    a = Abs(x) b = {}(a) c = Neg(b) scores = Softmax(c) }}"""
SPOILT = "rewriting:tanh_for_sigmoid"


def chain(op="Sigmoid", path="model.onnx"):
    return save(parsed(CHAIN.format(op)), path)


def comparison():
    return read_json("opdiff-report")["model"]["comparison"]


@pytest.mark.parametrize(
    ("options", "right"),
    [(["--against", SPOILT], "this"), (["--backend", SPOILT, "--against", "onnxruntime"], "other")],
)
def test_it_names_where_two_runtimes_part_and_which_is_right(opdiff, options, right):
    ran = opdiff("check", chain(), *options)
    parting, (output,) = comparison()["parting"], comparison()["outputs"]
    assert (ran.status, parting["node"]["op"], parting["right"]) == (1, "Sigmoid", right)
    assert (output["relative"] > 0.01, output["rows"]) == (True, 1)
    assert f"onnxruntime 1.32.0 is right there and {SPOILT} is wrong" in ran.out
    assert junit_outcomes("opdiff-report")[0] >= 1
    assert opdiff("report", "opdiff-report", "--out", "again").status == 1


def test_two_runtimes_that_differ_by_rounding_pass(opdiff):
    ran = opdiff("check", save(deployed.vision()), "--against", "reference")
    (output,) = comparison()["outputs"]
    assert (ran.status, comparison()["parting"], 0 < output["relative"] < 1e-5) == (0, None, True)
    assert "optimizations on against off, 'logits': " in ran.out


def test_the_distance_is_relative_l2_and_the_tolerance_decides(opdiff):
    graph = "(float[2] x) => (float[2] y) <float[2] k = {{{}}}> {{ y = Mul(x, k) }}"
    save(parsed(graph.format("3, 4")), "other.onnx"), save(parsed(graph.format("4.5, 4")))
    np.save("x.npy", floats([1, 1]))
    arguments = ("check", "model.onnx", "--inputs", "x.npy", "--against", "other.onnx")
    assert opdiff(*arguments, "--tolerance", 0.31).status == 0
    assert opdiff(*arguments, "--tolerance", 0.29).status == 1
    (output,) = comparison()["outputs"]
    figures = output["relative"], output["largest"], output["top_changed"]
    assert figures == pytest.approx((0.3, 1.5, 1))


def test_inner_values_are_matched_by_structure_where_no_name_is_kept(opdiff):
    spoilt = conversions.with_wrong_scale(
        conversions.in_int8(deployed.encoder()), "constant_24_scale", 4
    )
    save(deployed.encoder()), save(compose.add_prefix(spoilt, "other/"), "other.onnx")
    ran = opdiff("check", "model.onnx", "--against", "other.onnx")
    assert (ran.status, comparison()["parting"]["node"]["name"]) == (1, "MatMul_46")
    assert "it is 4 times as large there" in ran.out


def test_a_random_output_is_not_held_against_another_model(opdiff):
    graph = "(float[8] x) => (float[8] y) {{ r = RandomNormalLike<seed={}.0>(x) y = Add(x, r) }}"
    save(parsed(graph.format(1))), save(parsed(graph.format(2)), "other.onnx")
    ran = opdiff("check", "model.onnx", "--against", "other.onnx")
    assert (ran.status, "depends on a random node" in ran.err) == (2, True)


def test_an_output_that_the_other_model_lacks_is_no_pass(opdiff):
    save(parsed("(float[2] x) => (float[2] y, float[2] z) { y = Abs(x) z = Neg(x) }"))
    save(parsed("(float[2] x) => (float[2] y) { y = Abs(x) }"), "other.onnx")
    ran = opdiff("check", "model.onnx", "--against", "other.onnx")
    assert (ran.status, "'z' is not in the other model" in ran.err) == (2, True)


@pytest.mark.parametrize(("factor", "status"), [(1, 0), (1 + 1e-6, 0), (1.05, 1)])
def test_stored_outputs_are_compared(opdiff, factor, status):
    save(parsed("(float[3] x) => (float[3] y) { y = Exp(x) }"), "case/model.onnx")
    x, folder = floats([1, 2, 3]), Path("case/test_data_set_0")
    folder.mkdir()
    save_tensor(numpy_helper.from_array(x), folder / "input_0.pb")
    save_tensor(numpy_helper.from_array(floats(np.exp(x) * factor)), folder / "output_0.pb")
    ran = opdiff("check", "case")
    is_told = "differs from both the runtime and the oracles" in ran.out
    assert (ran.status, is_told) == (status, bool(status))


def test_a_fault_that_only_the_second_sample_shows(opdiff):
    np.savez("vast.npz", x=np.full((1, 8), np.inf, np.float32))  # where the two functions meet
    np.savez("ones.npz", x=np.ones((1, 8), np.float32))
    arguments = ("check", chain(), "--backend", SPOILT, "--inputs", "vast.npz")
    assert opdiff(*arguments).status == 0
    assert opdiff(*arguments, "--inputs", "ones.npz").status == 1


def test_inputs_that_are_made_up_fit_those_given_and_a_cache(opdiff):
    save(deployed.decoder(deployed.llama_weights(), fused=True))
    np.savez("ids.npz", input_ids=[[1, 2, 3]])
    options = ("--inputs", "ids.npz", "--dim", "past_sequence_length=5", "--samples", 2)
    ran = opdiff("check", "model.onnx", *options)
    assert (ran.status, "attention_mask int64[1,8]" in ran.out) == (0, True)
    assert read_json("opdiff-report")["model"]["runs"] == 2


def test_strings_load_or_the_message_says_how_to_save_them(opdiff):
    model, rows = deployed.classical("pipeline")
    np.savez("text.npz", **rows)
    np.savez("objects.npz", x=rows["x"], colour=rows["colour"].astype(object))
    assert opdiff("check", save(model), "--inputs", "text.npz").status == 0
    ran = opdiff("check", "model.onnx", "--inputs", "objects.npz")
    assert (ran.status, "np.array(texts, dtype=str)" in ran.err) == (2, True)


def test_the_function_gives_a_typed_result_and_writes_nothing_unasked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = check_model(chain(), {"x": np.ones((2, 8))}, backend=SPOILT)
    assert (bool(result), [node.op for node in result.wrong_nodes]) == (False, ["Sigmoid"])
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    with pytest.raises(OpdiffError, match="needs --against"):
        check_model("model.onnx", tolerance=0.1)


@pytest.mark.parametrize(("factor", "status"), [(1, 0), (2, 1)])
def test_one_output_value_may_be_near_zero_by_chance(opdiff, factor, status):
    graph = deployed.Graph({"w": floats(np.random.default_rng(0).normal(size=(32, 1)))})
    graph.output(graph.MatMul(graph.input("x", deployed.FLOAT, 1, 32), "w"), "y", 1, 1)
    other = conversions.with_wrong_scale(conversions.in_int8(graph.model(17)), "w_scale", factor)
    save(graph.model(17)), save(other, "other.onnx")
    ran = opdiff("check", "model.onnx", "--against", "other.onnx", "--samples", 60)
    assert (ran.status, comparison()["outputs"][0]["relative"] > 0.1) == (status, True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--against reference --against tract", "takes one other side"),
        ("--against other.onx", "no such file"),
        ("--against onnxruntime=1.22.1", "a release is onnxruntime==X.Y.Z"),
        ("--tolerance 0.1", "needs --against"),
    ],
)
def test_a_slip_in_naming_the_other_side(opdiff, options, words):
    ran = opdiff("check", chain(), *options.split())
    assert (ran.status, words in ran.err) == (2, True)


def test_the_report_plots_error_against_depth(opdiff):
    save(deployed.encoder()), save(conversions.in_int8(deployed.encoder()), "other.onnx")
    assert opdiff("check", "model.onnx", "--against", "other.onnx").status == 0
    page, depths = Path("opdiff-report/index.html").read_text(), comparison()["by_depth"]
    (points,) = re.findall(r'id="error-by-depth".*?points="([^"]*)"', page, re.DOTALL)
    assert len(points.split()) == len(depths) > 40
    assert comparison()["add_most"][0]["node"]["name"] in page.partition('id="add-most"')[2]
