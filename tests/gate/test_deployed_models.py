"""`check` on small models that are built as deployed ones are. tests/downloads has real ones."""

import re
from functools import cache

import conversions
import deployed
import numpy as np
import pytest
from models import save
from one_kernel import target
from onnxruntime.quantization import QuantFormat, QuantType

from opdiff import check_model


def decoder(**options):
    return deployed.decoder(deployed.llama_weights(), **options)


def quantized_vision(**options):
    images = np.random.default_rng(0).normal(size=(20, 1, 3, 16, 16)).astype(np.float32)
    samples = [{"image": each} for each in images]
    return conversions.in_static_int8(deployed.vision(), samples, **options)


# How each is made, and the operator whose kernel gets a fault.
MODELS = {
    "encoder": (deployed.encoder, "MatMul"),
    "optimized": (lambda: conversions.optimized(deployed.encoder()), "Attention"),
    "float16": (lambda: conversions.in_float16(deployed.encoder()), "MatMul"),
    "int8": (lambda: conversions.in_int8(deployed.encoder()), "MatMulInteger"),
    "4 bits": (lambda: conversions.in_4_bits(deployed.encoder()), "MatMulNBits"),
    "decoder": (decoder, "MatMul"),
    "fused decoder": (lambda: conversions.in_4_bits(decoder(fused=True)), "GroupQueryAttention"),
    "vision": (deployed.vision, "Conv"),
    "quantized vision": (quantized_vision, "DequantizeLinear"),
    "vision in codes": (
        lambda: quantized_vision(quant_format=QuantFormat.QOperator),
        "QLinearConv",
    ),
}
CLASSICAL = {
    "forest": "TreeEnsembleClassifier",
    "boosted": "TreeEnsembleClassifier",
    "regression-forest": "TreeEnsembleRegressor",
    "logistic": "LinearClassifier",
    "pipeline": "Scaler",
}
ORIGINALS = dict.fromkeys(("optimized", "float16", "int8", "4 bits"), "encoder")
ORIGINALS |= {"fused decoder": "decoder", "quantized vision": "vision", "vision in codes": "vision"}


@cache
def built(name):
    return deployed.classical(name) if name in CLASSICAL else (MODELS[name][0](), None)


@pytest.fixture
def file(tmp_path):
    return lambda name: save(built(name)[0], tmp_path / f"{name}.onnx")


@pytest.mark.parametrize("name", [*MODELS, *CLASSICAL])
def test_every_node_is_judged_with_no_false_alarm(file, name):
    result = check_model(file(name), built(name)[1])
    assert (result.passed, result.judged) == (True, result.nodes), result
    assert "every node and every output agrees" in result.text


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * ("Tree" in CLASSICAL.get(name, "")))
        for name in (*MODELS, *CLASSICAL)
    ],
)
def test_a_fault_in_one_node_s_kernel_is_laid_to_that_node(file, name):
    model, rows = built(name)
    node, options = target(model, CLASSICAL.get(name) or MODELS[name][1])
    result = check_model(file(name), rows, backend="one_kernel:faulty", options=options)
    assert (result.status, [each.name for each in result.wrong_nodes]) == (1, [node]), result


@pytest.mark.parametrize("name", ORIGINALS)
def test_a_sound_conversion_passes(file, name):
    result = check_model(file(ORIGINALS[name]), against=file(name))
    assert (result.passed, result.comparison.parting) == (True, None), result
    assert result.comparison.matched >= 4


@pytest.mark.parametrize(
    ("name", "scale", "factor", "node"),
    [
        ("int8", "constant_24_scale", 2, "MatMul_46"),
        ("int8", "constant_7_scale", 1.4, "MatMul_15"),
        ("4 bits", "constant_24_scales", 0.5, "MatMul_46"),
        ("quantized vision", "Relu_3:0_scale", 0.1, "Relu_3"),
        ("quantized vision", "constant_2_scale", 3, "Conv_2"),
        ("vision in codes", "constant_4_scale", 2, "Conv_4"),
    ],
)
def test_a_wrong_scale_is_stopped_where_it_is(file, tmp_path, name, scale, factor, node):
    spoilt = conversions.with_wrong_scale(built(name)[0], scale, factor)
    result = check_model(file(ORIGINALS[name]), against=save(spoilt, tmp_path / "spoilt.onnx"))
    parting = result.comparison.parting
    assert (result.status, parting.node.name, parting.right) == (1, node, "both"), result


@pytest.mark.slow
@pytest.mark.parametrize("per_channel", [False, True])
def test_shrinking_does_not_lead_to_a_bug_that_the_model_lacks(tmp_path, per_channel):
    """Signed codes saturate on processors with AVX2 and no VNNI, and are right on the others."""
    signed = dict.fromkeys(("weight_type", "activation_type"), QuantType.QInt8)
    model = quantized_vision(per_channel=per_channel, **signed)
    cited = re.findall(r"known finding: (\S+);", check_model(save(model, tmp_path / "m.onnx")).text)
    assert set(cited) <= {"graph-quantized-products-saturate"}
