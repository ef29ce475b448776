"""Grown graphs are valid, varied and lively, and their motifs do set onnxruntime's rewrites off."""

import contextlib
from collections import Counter
from functools import cache

import numpy as np
import pytest
from helpers import expected, floats, graph_case, words
from hypothesis import given
from onnx import TensorProto, checker
from onnx.shape_inference import infer_shapes

from opdiff import Case, OpdiffError
from opdiff.backends.client import Worker
from opdiff.backends.spec import BackendSpec
from opdiff.core.dtypes import PrecisionProfile
from opdiff.core.expectation import example_of
from opdiff.core.net import Net
from opdiff.core.nodes import nested
from opdiff.judge.kernels import same
from opdiff.judge.rewrites import rewrites
from opdiff.operators.registry import operator_of
from opdiff.oracles.trace import traces_of
from opdiff.strategies import graphs
from opdiff.strategies.constraints import UNCONSTRAINED
from opdiff.strategies.graph.builder import Misfit, anything
from opdiff.strategies.graph.cuttings import Cutting, lay
from opdiff.strategies.graph.finish import finished
from opdiff.strategies.graph.motifs import MOTIFS
from opdiff.strategies.graph.motifs.quantized import _Code, _with_quantized_operands
from opdiff.strategies.graph.mutants import mutant
from opdiff.strategies.graph.rng import Rng
from opdiff.strategies.graph.scope import GraphScope
from opdiff.strategies.graph.single_nodes import _fixed_ranks
from opdiff.strategies.graph.sketch import Sketch
from opdiff.strategies.graph.variations import other_type

PROFILE = PrecisionProfile()


def grown(seed):
    sketch = GraphScope().sketch(seed, PROFILE)
    return finished(sketch, sketch.rng, one_run=False)


@cache
def sample():
    return list(map(grown, range(300)))


def test_graphs_are_valid_and_of_2_to_30_nodes_but_for_a_whole_attention_layer():
    for case in sample():
        checker.check_model(case.model, full_check=True)
        ops = [node.op_type for node in nested(case.model.graph.node)]
        assert 2 <= len(ops) <= (51 if {"ReduceMean", "MatMul"} <= set(ops) else 30)


def test_what_was_traced_while_growing_is_what_the_written_model_gives():
    for case in sample()[:120]:
        afresh = traces_of(Case(case.model, case.inputs), PROFILE)
        for name in (info.name for info in case.model.graph.output):
            for own, other in zip(traces_of(case, PROFILE), afresh, strict=True):
                if isinstance(value := example_of(own.values[name]), np.ndarray):
                    assert same(value, example_of(other.values[name])), case


def test_a_seed_decides_the_graph():
    assert [grown(seed).model for seed in range(10)] == [case.model for case in sample()[:10]]
    assert len({case.model.SerializeToString() for case in sample()}) == len(sample())


def test_every_kind_of_structure_is_met():
    seen = Counter()
    for case in sample():
        traits = words(expected(case).traits)
        seen.update({trait.rpartition(": ")[2] for trait in traits})
        seen["several outputs"] += len(case.model.graph.output) > 1
    wanted = (
        "several readers,several outputs,also an output,symbolic dimensions,second run,If,Loop,"
        "Shape,input with a default,declared inner shapes,type float16,type int8,empty tensor"
    )
    assert [trait for trait in wanted.split(",") if seen[trait] < 3] == []


def test_values_stay_meaningful():
    values = [
        example_of(traces_of(c, PROFILE)[0].values[o.name])
        for c in sample()
        for o in c.model.graph.output
    ]
    numbers = [
        v for v in values if isinstance(v, np.ndarray) and v.dtype.kind == "f" and v.size > 1
    ]
    assert all(np.isfinite(value).all() for value in numbers)
    assert sum(value.min() < value.max() for value in numbers) > 0.85 * len(numbers)


@pytest.mark.parametrize("ops", [["Relu", "Clip"], ["TopK"], ["If"], ["SequenceAt"]])
def test_the_public_strategy_keeps_to_its_arguments(ops, seeded):
    @seeded
    @given(graphs(ops, dtypes=["float32"], opsets=[18]))
    def check(case):
        checker.check_model(case.model, full_check=True)
        assert {node.op_type for node in nested(case.model.graph.node)} & set(ops)
        assert case.model.opset_import[0].version == 18

    check()


@pytest.mark.parametrize("op", ["DepthToSpace", "Einsum"])
@pytest.mark.parametrize("before", ["DequantizeLinear", "Transpose"])
def test_an_operator_that_takes_few_shapes_still_meets_the_others(op, before):
    scope = GraphScope.of([before, op, *["QuantizeLinear"] * (before != "Transpose")], [], [])
    sketches = (scope.sketch(seed, PROFILE) for seed in range(80))
    cases = (finished(g, g.rng, one_run=True) for g in sketches)
    assert any(f"{before} -> {op}" in words(expected(case).traits) for case in cases)


def test_a_cast_between_quantizers_may_give_what_cannot_be_quantized():
    scope = GraphScope.of(["QuantizeLinear", "DequantizeLinear", "Cast"], [], [])
    steps = (step for seed in range(150) for step in scope.sketch(seed, PROFILE).trace.steps)
    assert any(step.op == "Cast" and step.attributes["to"] == TensorProto.STRING for step in steps)


def test_a_long_list_of_operators_may_be_that_of_one_large_pattern():
    ops = [
        "MatMul",
        "Add",
        "Reshape",
        "Transpose",
        "Div",
        "Softmax",
        "Unsqueeze",
        "Sub",
        "Mul",
        "LayerNormalization",
    ]
    scope = GraphScope.of(ops, [], [])
    sketches = (scope.sketch(seed, PROFILE) for seed in range(30))
    assert any(len(g.nodes) > 30 and g.opset <= 12 for g in sketches)


def test_an_unknown_operator_is_named():
    with pytest.raises(OpdiffError, match="Rellu"):
        graphs(["Rellu"])


REWRITES = {
    "convolution_and_what_follows": "removes BatchNormalization",
    "pad_before_window": "removes Pad",
    "linear_layer": "makes Gemm",
    "product_of_transposes": "makes FusedMatMul",
    "gemm_and_its_neighbours": "makes FusedGemm",
    "layer_norm": "makes LayerNormalization",
    "rms_norm": "makes SimplifiedLayerNormalization",
    "skip_and_norm": "makes SkipLayerNormalization",
    "gelu": "makes BiasGelu",
    "gelu_by_tanh": "makes FastGelu",
    "gated_by_sigmoid": "makes QuickGelu",
    "quantized_around": "makes QLinear",
    "integer_product_to_float": "makes DynamicQuantizeMatMul",
    "product_with_quantized_weights": "makes MatMulNBits",
    "relu_and_clip": "removes Relu",
    "neutral_operand": "removes Add",
    "parts_of_one_axis": "makes Split",
    "computed_shape": "removes Shape",
    "transposed_around": "removes Transpose",
}


@pytest.fixture(scope="module")
def worker():
    with Worker(BackendSpec()) as started:
        yield started


@pytest.mark.parametrize(("name", "rewrite"), REWRITES.items())
def test_a_motif_with_no_near_miss_is_rewritten(name, rewrite, worker):
    (motif,) = (motif for motif in MOTIFS if motif.draw.__name__ == name)

    def seen(seed):
        g = Sketch(Rng(seed), 17, PROFILE, lambda *node: True, frozenset(), UNCONSTRAINED)
        g.is_enclosed = True
        with contextlib.suppress(Misfit), np.errstate(all="ignore"):
            motif.draw(g)
        g.close()
        model = finished(g, g.rng, one_run=True).model
        return rewrites(model, worker, 30) or []

    assert any(text.startswith(rewrite) for seed in range(40) for text in seen(seed))


def test_a_quantized_bias_is_drawn_beside_data_that_has_no_scales():
    scope = GraphScope.of(["DequantizeLinear", "Gemm", "QuantizeLinear"], [], [])
    g = scope.sketch(0, PrecisionProfile())
    x, bias = g.leaf(np.ones((0, 2), np.float32), "input"), g.weight(2, dtype=np.dtype("float32"))
    code = _Code(np.dtype("uint8"), np.ones(0, np.float32), None, axis=0)
    call = _with_quantized_operands(
        g, g.call("Gemm", x, g.weight(2, 2, dtype=x.dtype), bias), x, code
    )
    assert call.operands[2].shape == (2,)


def mutants(text, opset, *inputs):
    net = Net.of(graph_case(text, opset, *inputs))
    parent = Cutting(net, frozenset(name for node in net.nodes for name in node.output))
    drawn = (mutant(GraphScope(), parent, Rng(seed), PROFILE, anything) for seed in range(500))
    return [finished(g, g.rng, one_run=True) for g in drawn if g]


@pytest.mark.parametrize(
    ("text", "opset", "wanted"),
    [
        (
            "<float a = {0}, float b = {6}> { r = Relu(x) y = Clip(r, a, b) }",
            13,
            "Clip: bounds cross,Clip: huge constant,Clip: tiny constant,Clip: min not constant,"
            "Relu: also an output,Relu: several readers,type float64,type float16,empty tensor",
        ),
        (
            "<float s = {0.5}> { q = QuantizeLinear(x, s) y = DequantizeLinear(q, s) }",
            13,
            "DequantizeLinear: scale not positive,input with a default",
        ),
        (
            "<float[2] s = {1, 2}> { a = Add(x, x) y = LayerNormalization(a, s) }",
            17,
            "LayerNormalization: Mean wanted,LayerNormalization: B set,"
            "LayerNormalization: not over the last axis,LayerNormalization: in a subgraph,"
            "LayerNormalization: last input has an empty name,Split -> LayerNormalization",
        ),
        (
            "<int64[4] p = {0, 1, 0, 1}> { a = Pad(x, p) y = Neg(a) }",
            18,
            "Pad: mode=edge,Pad: constant_value set,Pad: negative pads,Pad: axes out of order",
        ),
        (
            "<int64[2] n = {4, 4}> { a = Resize(x, , , n) y = Neg(a) }",
            18,
            "Resize: keep_aspect_ratio_policy=not_larger,Resize: nearest_mode=ceil,"
            "Resize: coordinate_transformation_mode=align_corners,Resize: mode=cubic",
        ),
    ],
)
def test_near_misses_come_from_any_node_s_schema(text, opset, wanted):
    cases = mutants(f"(float[2,2] x) => (float[?,?] y) {text}", opset, floats([[1, -2], [3, 4]]))
    seen = {trait for case in cases for trait in words(expected(case).traits)}
    assert [trait for trait in wanted.split(",") if trait not in seen] == []
    assert len({case.model.opset_import[0].version for case in cases}) > 3


def test_mutants_divide_the_data_into_other_counts_and_have_equal_lengths():
    text = "(float[6,2] x) => (float[?,?] y) { a, b = Split(x) y = Neg(a) }"
    cases = mutants(text, 13, floats([[1, 2]] * 6))
    nodes = (node for case in cases for node in case.model.graph.node)
    assert {len(node.output) for node in nodes if node.op_type == "Split"} >= {1, 2, 3}
    assert (6, 6) in {x.shape for case in cases for x in case.inputs[0]}


def test_mutants_change_type_on_the_way_and_have_extreme_numbers_with_data_to_match():
    text = "(float[2] x) => (float[?] y) <float k = {2}> { a = Div(x, k) b = Neg(a) y = Mul(b, a) }"
    graphs = [expected(case) for case in mutants(text, 13, floats([1, -2]))]
    wirings = [words(graph.traits) for graph in graphs]
    for wanted in ({"Cast -> Div"}, {"Cast -> Cast"}, {"Neg -> Cast", "Div -> Cast"}):
        assert any(wanted <= wiring for wiring in wirings), wanted
    divisions = (step for graph in graphs for step in graph.steps if step.op == "Div")
    assert any(np.all(abs(example_of(step.inputs[1]).astype(float)) < 1e-38) for step in divisions)


def test_a_mutant_never_has_pads_beside_auto_pad():
    text = "(float[1,1,3] x) => (float[?,?,?] y)"
    text += "{ a = MaxPool<kernel_shape=[2], pads=[0,0]>(x) y = Neg(a) }"
    steps = [s for case in mutants(text, 13, floats([[[1, 2, 3]]])) for s in expected(case).steps]
    automatic = [s.node for s in steps if s.attributes.get("auto_pad", "NOTSET") != "NOTSET"]
    assert automatic
    assert "pads" not in {attribute.name for node in automatic for attribute in node.attribute}


def test_scales_follow_their_axis_to_another_and_codes_may_become_floats():
    text = "(uint8[2,3] x) => (float[?,?] y) <float[2] s = {1, 2}, uint8[2] z = {3, 3}>"
    text += "{ a = DequantizeLinear<axis=0>(x, s, z) y = Neg(a) }"
    cases = mutants(text, 13, np.ones((2, 3), np.uint8))
    steps = [s for case in cases for s in expected(case).steps if s.op == "DequantizeLinear"]
    assert ((2, 3), (3,)) in {(np.shape(s.inputs[0]), np.shape(s.inputs[1])) for s in steps}
    net = Net.of(graph_case(text, 19, np.ones((2, 3), np.uint8)))
    zeros = (other_type(net, Rng(seed)).leaves["z"].value() for seed in range(100))
    assert {float(z[0]) for z in zeros if z.dtype.name.startswith("float8")} == {0}


def test_a_mutant_s_constant_may_have_more_axes_than_any_other_value():
    text = "(float[2] x, float[1,1,2] v) => (float[?,?,?] y) <float one = {1}>"
    cases = mutants(
        f"{text} {{ r = Div(one, x) y = Mul(r, v) }}", 13, floats([1, 2]), floats([[[3, 4]]])
    )
    assert [1] * 4 in [list(t.dims) for case in cases for t in case.model.graph.initializer]


def test_a_near_miss_hides_an_operand_s_rank_from_shape_inference():
    text = "(float[2,2] x) => (float[?,?] y) { a = Relu(x) y = Neg(a) }"
    inferred = (infer_shapes(case.model).graph for case in mutants(text, 13, floats([[1, 2]] * 2)))
    assert any(not i.type.tensor_type.HasField("shape") for g in inferred for i in g.value_info)


def test_a_loop_s_count_and_condition_stay_scalars_whatever_it_carries():
    ranks = _fixed_ranks("Loop", max(operator_of("Loop").versions))
    assert (ranks[0], ranks[1]) == ({0}, {0})


def test_a_mutant_keeps_the_ranks_that_the_specification_fixes():
    text = "(float[1,2] x) => (float[?] y) <int64[1] a = {0}> { n = Neg(x) y = Squeeze(n, a) }"
    steps = (s for case in mutants(text, 13, floats([[1, 2]])) for s in expected(case).steps)
    axes = [x for step in steps if step.op == "Squeeze" for x in step.inputs[1:] if x is not None]
    assert {np.ndim(x) for x in axes} == {1}


def test_attention_and_embeddings_are_fused(worker):
    (motif,) = (motif for motif in MOTIFS if motif.draw.__name__ == "bert_attention")
    fired = set()
    for seed in range(12):
        g = Sketch(Rng(seed), 12, PROFILE, anything, frozenset(), UNCONSTRAINED)
        g.most_nodes = motif.nodes
        with np.errstate(all="ignore"):
            motif.draw(g)
        told = worker.passes(finished(g, g.rng, one_run=True).model, 30)
        fired.update(name for name, did in told.fired.items() if did)
    assert {"AttentionFusion", "EmbedLayerNormFusion"} <= fired


def test_mutants_of_empty_strings_and_of_moved_attributes_can_be_written():
    text = """(string[0,2] x) => (string[?,?,?] y) <int64[1] a = {0}, string[0,2] c = {}>
    { j = Concat<axis=0>(x, c) y = Unsqueeze(j, a) }"""
    for case in mutants(text, 13, np.zeros((0, 2), object)):
        checker.check_model(case.model)


def test_a_cutting_whose_other_branch_is_invalid_is_not_laid():
    text = """(bool k, float[2] x) => (float[?] y) <int64[1] c = {LENGTH}> { y = If(k) <
        then_branch = t () => (float[?] a) { a = Expand(x, c) },
        else_branch = e () => (float[?] b) { b = Neg(x) }> }"""

    def laid(length, holds=False, seed=0, missed=()):
        case = graph_case(text.replace("LENGTH", length), 13, np.array(holds), floats([1, 2]))
        g = Sketch(Rng(seed), 13, PROFILE, anything, frozenset(), UNCONSTRAINED)
        lay(g, Cutting(Net.of(case), frozenset("y")), missed)
        return [step.op for step in g.trace.steps]

    assert laid("2") == ["Neg", "If"]
    with pytest.raises(Misfit):
        laid("0")
    for seed in range(150):  # nor if a near miss would keep that branch from being taken
        with pytest.raises(Misfit):
            laid("0", True, seed, [0])


def test_a_mutant_hands_a_loop_the_ranks_that_its_body_declares():
    text = """(float[2] x) => (float[?] y) <int64 n = {2}> { r = Loop(n, , x) <body =
        b (int64 i, bool c, float[?] v) => (bool d, float[?] w) { d = Identity(c) w = Neg(v) }>
        y = Abs(r) }"""
    steps = [s for case in mutants(text, 13, floats([1, 2])) for s in expected(case).steps]
    loops = [(s, s.attributes["body"].input[2:]) for s in steps if s.op == "Loop"]
    ranks = [
        (np.ndim(example_of(x)), len(info.type.tensor_type.shape.dim))
        for step, formals in loops
        for x, info in zip(step.inputs[2:], formals, strict=False)
        if info.type.tensor_type.HasField("shape")
    ]
    assert ranks
    assert all(given == declared for given, declared in ranks)
