"""`check` on real models, whole. Run by `tox -e downloads`, each night."""

import conversions
import onnx
import pytest
from downloaded import MODELS
from models import save
from one_kernel import target

from opdiff import check_model

# The operator whose kernel gets a fault.
PLANTED = {
    "minilm": "MatMul",
    "minilm-optimized": "Attention",
    "minilm-float16": "MatMul",
    "minilm-int8": "MatMulInteger",
    "minilm-4-bits": "MatMulNBits",
    "smollm": "MatMul",
    "smollm-fused-4-bits": "MatMulNBits",
    "piper": "ConvTranspose",
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    def saved(name):
        path = folder / f"{name}.onnx"
        return path if path.exists() else save(MODELS[name](), path)

    return saved


@pytest.mark.parametrize("name", PLANTED)
def test_every_node_is_judged_with_no_false_alarm(file, name):
    result = check_model(file(name))
    assert (result.passed, result.judged) == (True, result.nodes), result


@pytest.mark.parametrize("name", PLANTED)
def test_a_fault_in_one_node_s_kernel_is_laid_to_that_node(file, name):
    node, options = target(onnx.load(file(name)), PLANTED[name])
    result = check_model(file(name), backend="one_kernel:faulty", options=options)
    assert (result.status, [each.name for each in result.wrong_nodes]) == (1, [node]), result


@pytest.mark.parametrize("name", [name for name in PLANTED if name.startswith("minilm-")])
def test_a_sound_conversion_passes(file, name):
    result = check_model(file("minilm"), against=file(name))
    assert (result.passed, result.comparison.parting) == (True, None), result


def test_a_wrong_scale_that_the_output_hardly_shows_is_stopped(file, tmp_path):
    spoilt = conversions.with_wrong_scale(MODELS["minilm-int8"](), "onnx::MatMul_801_scale", 2)
    result = check_model(file("minilm"), against=save(spoilt, tmp_path / "spoilt.onnx"))
    parting = result.comparison.parting
    assert (result.status, parting.node.name) == (1, "/encoder/layer.1/attention/self/key/MatMul")
    assert parting.ratio == pytest.approx(2, 0.05)
