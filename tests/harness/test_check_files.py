"""`opdiff check` reads a model however it was saved, and names what is wrong with a bad one."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import expectations, floats
from models import parsed, save
from onnx import helper, numpy_helper, printer

from opdiff import Case
from opdiff.oracles.onnx.linear_algebra import matmul

AGREES = "every node and every output agrees"


def linear(size=40):
    model = parsed(
        f"(float[n,{size}] x) => (float[n,{size}] y) {{ t = MatMul(x, w) y = Add(t, b) }}"
    )
    rng = np.random.default_rng(0)
    for name, shape in (("w", (size, size)), ("b", (size,))):
        model.graph.initializer.append(numpy_helper.from_array(floats(rng.random(shape)), name))
    return model


def external(location="data"):
    path = save(
        linear(), "m/model.onnx", save_as_external_data=True, location="data", size_threshold=0
    )
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    return path


def written(name, content):
    Path(name).write_bytes(content)
    return name


def in_a_subfolder():
    path = external("sub\\data")
    Path("m/sub").mkdir()
    Path("m/data").rename("m/sub/data")
    return path


def as_a_download_cache_has_it():
    external()
    Path("snapshot").mkdir()
    for name in ("model.onnx", "data"):
        Path("snapshot", name).symlink_to(f"../m/{name}")
    return "snapshot/model.onnx"


def text():
    return printer.to_text(linear(2))


@pytest.mark.parametrize(
    "make",
    [
        external,
        in_a_subfolder,
        as_a_download_cache_has_it,
        lambda: save(linear(), "mes modèles/$a 'b' [c].ONNX"),
        lambda: written("model.txt", text().encode()),
        lambda: written("model.onnx", text().replace("\n", "\r\n").encode("utf-8-sig")),
        lambda: written("model.onnxtxt", text().encode("utf-16")),
        lambda: save(linear(), "model.textproto"),
        lambda: save(linear(), "model.json"),
    ],
)
def test_a_model_is_read_however_it_was_saved(opdiff, make):
    path = make()
    before = {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}
    ran = opdiff("check", path)
    assert (ran.status, AGREES in ran.out) == (0, True), ran.err
    assert {file: file.read_bytes() for file in before} == before


def with_data(change):
    path = external()
    change(Path("m/data"))
    return path


def linked_outside(data):
    data.rename("elsewhere")
    data.symlink_to("../elsewhere")


def nested_ifs(depth):
    node = helper.make_node("Neg", ["x"], ["y0"])
    for level in range(depth):
        info = helper.make_tensor_value_info(f"y{level}", 1, [])
        body, spare = (helper.make_graph(nodes, "b", [], [info]) for nodes in ([node], []))
        node = helper.make_node("If", ["c"], [f"y{level + 1}"], then_branch=body, else_branch=spare)
    model = parsed(f"(float x, bool c) => (float y{depth}) {{ }}")
    model.graph.node.append(node)
    return save(model)


def functions(count, body):
    texts = (
        f'<domain: "f", opset_import: ["" : 19, "f" : 1]> F{n}(a) => (b) {{ {body(n)} }}'
        for n in range(count)
    )
    return save(parsed("(float x) => (float y) { y = f.F0(x) }" + "\n".join(texts), f=1))


def graph(text):
    return lambda: save(parsed(text))


def lying_tensor():
    model = linear()
    model.graph.initializer[0].dims[0] = 2**40
    return save(model)


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
HUGE = "(float[1] x) => (float[?,?] y) <int64[1] n = {1000000}>"


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: "absent.onnx", "no such file"),
        (lambda: written("m.onnx", b""), "is empty"),
        (lambda: written("m.onnx", linear().SerializeToString()[:900]), "truncated"),
        (lambda: written("m.onnx", POINTER), "Git LFS pointer"),
        (lambda: written("m.onnx", b"<!DOCTYPE html><p>Not found"), "a web page"),
        (lambda: written("m.onnx", b"hello"), "not an ONNX model"),
        (lambda: with_data(Path.unlink), "external data m/data is missing"),
        (lambda: with_data(lambda data: data.write_bytes(b"short")), "data is truncated"),
        (lambda: with_data(lambda data: data.write_bytes(POINTER)), "data is a Git LFS pointer"),
        (lambda: external("../data"), "outside the model's folder"),
        (lambda: external(str(Path("m/data").resolve())), "outside the model's folder"),
        (lambda: with_data(linked_outside), "outside the model's folder"),
        (lying_tensor, "'w' has shape [1099511627776, 40], but holds 6,400 bytes"),
        (graph("(float x) => (float y) { y = Neg(z) }"), "nothing makes 'z'"),
        (graph("(float x) => (float y) { y = Neg(z) z = Neg(y) }"), "part of a cycle"),
        (graph("(float x) => (float y) { t = Neg(x) y = Nope(t) }"), "No Op registered for Nope"),
        (graph("(float x, int64 n) => (float y) { y = Add(x, n) }"), "not a valid ONNX model"),
        (graph("(float[2] x) => (float[3] y) <int64[1] s = {3}> { y = Reshape(x, s) }"), "Reshape"),
        (
            graph("(float[100000,100000] x) => (float[?,?] y) { y = Neg(x) }"),
            "the limit is 134,217,728",
        ),
        (graph(HUGE + "{ s = Concat<axis=0>(n, n) y = Expand(x, s) }"), "the limit is 134,217,728"),
        (lambda: nested_ifs(28), "deeper than the limit of 24"),
        (lambda: written("m.txt", b"g () => () " + b"{" * 100_000), "deeper than the limit of 24"),
        (lambda: functions(1, lambda n: "b = f.F0(a)"), "a function calls itself"),
        (
            lambda: functions(22, lambda n: f"t = f.F{n + 1}(a) b = f.F{n + 1}(t)"),
            "4,194,304 nodes, and the limit is 200,000",
        ),
    ],
)
def test_a_bad_model_gets_one_line_that_names_the_cause(opdiff, make, words):
    ran = opdiff("check", make())
    assert (ran.status, ran.err.count("\n")) == (2, 1)
    assert words in ran.err
    assert not Path("opdiff-report").exists()


@pytest.mark.parametrize(
    ("make", "options", "words"),
    [
        (lambda: np.savez("in.npz"), "--inputs in.npz", "no value for the input 'x'"),
        (lambda: np.savez("in.npz", X=floats([1])), "--inputs in.npz", "did you mean x?"),
        (lambda: np.save("in.npy", floats([1])), "--inputs in.npy", "float32[1], but input 'x' is"),
        (lambda: np.save("in.npy", np.full((1, 40), 0.1)), "--inputs in.npy", "holds float64, but"),
        (lambda: np.save("in.npy", np.array([{}])), "--inputs in.npy", "holds Python objects"),
        (lambda: written("in.npz", b"PK\x03\x04"), "--inputs in.npz", "truncated or damaged"),
        (lambda: written("in.csv", b"1,2"), "--inputs in.csv", "not a .npz, .npy or .pb file"),
        (lambda: None, "--inputs absent.npy", "no such file"),
        (lambda: None, "--dim N=2", "did you mean n?"),
        (lambda: None, "--dim n=-1", "such as batch=2"),
        (lambda: None, "--dim n=9999999999", "the limit is"),
    ],
)
def test_bad_inputs_get_one_line_that_names_the_cause(opdiff, make, options, words):
    make()
    ran = opdiff("check", save(linear()), *options.split())
    assert (ran.status, ran.err.count("\n")) == (2, 1)
    assert words in ran.err


@pytest.mark.parametrize("node", ["MatMul(x, w)", "Gemm<alpha=2.0, transB=1>(x, w, b)"])
def test_wide_weights_taken_in_blocks_give_the_same_bounds(node, monkeypatch):
    model = linear(7)
    model.graph.node[0].CopyFrom(onnx.parser.parse_node(f"y = {node}"))
    del model.graph.node[1]
    x = floats(np.arange(14).reshape(2, 7))
    (whole,) = expectations(Case(model, ((x,),)))
    monkeypatch.setattr(matmul, "_BLOCK", 20)
    (joined,) = expectations(Case(model, ((x,),)))
    assert np.array_equal(whole.value, joined.value)
    assert np.array_equal(whole.bound, joined.bound)
