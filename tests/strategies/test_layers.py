"""Layers are valid cases of real sizes, with constant weights that bring on tuned paths."""

import random

import onnxruntime as ort
import pytest
from helpers import expected, read_json

from opdiff.backends.client import Worker
from opdiff.backends.spec import BackendSpec
from opdiff.core.dtypes import PrecisionProfile
from opdiff.judge.rewrites import rewrites
from opdiff.oracles.validity import is_valid
from opdiff.strategies.graph.scope import GraphScope
from opdiff.strategies.layers.blocks import block_case
from opdiff.strategies.layers.drawing import layer_case
from opdiff.strategies.layers.families import FAMILIES
from opdiff.strategies.scope import PLAIN, Scope


def layer(op, seed):
    scope = Scope(op)
    given = {**scope.signature_near(23), "second run": None}
    return layer_case(scope, FAMILIES[op], given, random.Random(seed))


@pytest.mark.parametrize("op", FAMILIES)
def test_a_layer_is_valid_and_of_a_real_size(op):
    case = layer(op, 0)
    assert is_valid(case.model)
    assert 2**10 <= max(case.origin.sizes) <= 2**24


def test_weights_are_mostly_constants():
    cases = [layer("Gemm", seed) for seed in range(20)]
    assert sum(case.origin.values["B source"] != "input" for case in cases) >= 14


def test_onnxruntime_prepacks_those_weights(tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "model.onnx")
    for key, value in {
        "optimized_model_external_initializers_file_name": "weights",
        "save_external_prepacked_constant_initializers": "1",
    }.items():
        options.add_session_config_entry(f"session.{key}", value)
    options.log_severity_level, packed = 4, 0
    for seed in range(6):
        ort.InferenceSession(layer("Gemm", seed).model.SerializeToString(), options)
        packed += b"prepacked" in (tmp_path / "model.onnx").read_bytes()
    assert packed >= 3


def test_a_layer_shrinks_to_the_plainest_case():
    origin = layer("Conv", 0).origin
    assert expected(origin.without(origin.choices.keys() - PLAIN.keys())).size[0] == 1


def test_blocks_bring_on_the_fusions_of_deployed_models():
    with Worker(BackendSpec()) as worker:
        blocks = (
            block_case(GraphScope.of((), (), ()), PrecisionProfile(), str(n)) for n in range(8)
        )
        seen = " ".join(words for case in blocks for words in rewrites(case.model, worker, 30))
    for fused in ("SkipLayerNormalization", "Gemm", "FusedMatMul", "Conv"):
        assert fused in seen


def test_layers_are_left_out_with_large(opdiff):
    options = ("--op", "Relu", "--examples", 50, "--seed", 1, "--jobs", 1)
    for without, has_layers in (((), True), (("--without", "large"), False)):
        assert opdiff("fuzz", *options, *without).status == 0
        report = read_json("opdiff-report")
        assert any("layers" in series for series in report["progress"]) is has_layers
        assert report["totals"]["cases"] == 50
