"""Control flow, sequences, optionals and created tensors, on values worked out from the text."""

import numpy as np
import pytest
from helpers import expectations, floats, node_case, verdict_on
from onnx import helper, numpy_helper, parser

from opdiff import Case
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.expectation import Unspecified, example_of, unspecified_elements
from opdiff.core.folder import folder_files, read_case
from opdiff.core.verdict import Verdict
from opdiff.findings.known_file import KnownVariant
from opdiff.oracles.validity import is_valid

A, B, C = floats([1]), floats([2, 3]), floats([4])
DOUBLING = """g (int64 m, float x) => (float y, float[?] all) {
    y, all = Loop<body = b (int64 i, bool c, float v) => (bool d, float w, float%s s) {
        d = Constant<value = bool {0}>()  w = Add(v, v)  s = Identity(v)
    }>(m, "", x)
}"""


def graph_case(text, opset, *inputs):
    return Case(
        parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> {text}'), (inputs,)
    )


def lists(case):
    values = map(example_of, expectations(case))
    return [[t.tolist() for t in v] if isinstance(v, list) else v.tolist() for v in values]


def test_a_loop_without_a_condition_ignores_the_body_s():
    case = graph_case(DOUBLING % "", 13, np.array(3), floats(1))
    assert lists(case) == [8, [1, 2, 4]]
    assert [verdict_on(case, y) for y in (8, 2, 4)] == ["agree", "disputed", "wrong-value"]


def test_a_loop_that_never_runs_has_scan_outputs_only_of_a_declared_shape():
    y, scanned = expectations(graph_case(DOUBLING % "[2]", 13, np.array(0), floats(1)))
    assert (y, scanned.shape) == (1, (0, 2))
    assert isinstance(
        expectations(graph_case(DOUBLING % "[?]", 13, np.array(0), A))[1], Unspecified
    )


def test_an_endless_loop_is_not_judged():
    with pytest.raises(NoOracle, match="trips"):
        expectations(
            graph_case(DOUBLING.replace("Add(v, v)", "Identity(v)") % "", 13, np.array(2**40), A)
        )


SUMS = """body = b (float[1] s, float[1] x) => (float[1] t, float[1] y) {
    t = Add(s, x)  y = Identity(t)
}"""


def test_scan_heeds_each_axis_and_direction():
    layout = "scan_input_axes=[-1], scan_input_directions=[1], scan_output_axes=[1]"
    node = f"t, y = Scan<num_scan_inputs=1, {layout}, {SUMS}>(s, x)"
    text = f"g (float[1] s, float[1,3] x) => (float[1] t, float[?,?] y) {{ {node} }}"
    assert lists(graph_case(text, 11, A, floats([[10, 20, 30]]))) == [[61], [[31, 51, 61]]]


def test_the_first_scan_reverses_within_each_length_and_leaves_the_rest_open():
    node = f"t, y = Scan<num_scan_inputs=1, directions=[1], {SUMS}>(n, s, x)"
    signature = "(int64[1] n, float[1,1] s, float[1,3,1] x) => (float[1,1] t, float[1,3,1] y)"
    text = f"g {signature} {{ {node} }}"
    case = graph_case(text, 8, np.array([2]), floats([[1]]), floats([[[10], [20], [30]]]))
    assert lists(case)[0] == [[31]]
    assert verdict_on(case, [[[21], [31], [99]]], output=1) == "agree"
    assert unspecified_elements(expectations(case)[1]).ravel().tolist() == [False, False, True]


def on_sequence(node, *inputs):
    declared = ", ".join(["seq(float[?]) s", "int64 p", "float[1] t"][: len(inputs)])
    return graph_case(f"g ({declared}) => (seq(float[?]) y) {{ y = {node} }}", 17, *inputs)


@pytest.mark.parametrize(
    ("node", "position", "expected"),
    [
        ("SequenceInsert(s, t, p)", -1, [[1], [4], [2, 3]]),
        ("SequenceInsert(s, t, p)", 2, [[1], [2, 3], [4]]),
        ("SequenceErase(s, p)", -2, [[2, 3]]),
        ('SequenceErase(s, "")', 0, [[1]]),
        ("SequenceAt(s, p)", -1, [2, 3]),
        ("ConcatFromSequence<axis=-1>(s)", 0, [1, 2, 3]),
    ],
)
def test_positions_in_a_sequence(node, position, expected):
    assert lists(on_sequence(node, [A, B], np.array(position), C)) == [expected]


@pytest.mark.parametrize("node", ["SequenceAt(s, p)", "ConcatFromSequence<axis=0, new_axis=1>(s)"])
def test_an_invalid_use_of_a_sequence_is_refused(node):
    with pytest.raises(InvalidCase):
        expectations(on_sequence(node, [A, B], np.array(2)))


def test_keepdims_is_ignored_beside_a_split():
    text = "g (float[3] x, int64 n) => (seq(float[?]) y) { y = SplitToSequence<keepdims=0>(x, %s) }"
    inputs = floats([1, 2, 3]), np.array(2)
    assert lists(graph_case(text % "n", 11, *inputs)) == [[[1, 2], [3]]]
    assert lists(graph_case(text % '""', 11, *inputs)) == [[1, 2, 3]]


@pytest.mark.parametrize("value", [None, [], [A, B]])
def test_sequences_and_optionals_survive_folders_and_known_findings(value, tmp_path):
    text = "g (optional(seq(float[?])) x) => (bool y) { y = OptionalHasElement(x) }"
    case = graph_case(text, 18, value)
    for name, content in folder_files(case, [expectations(case)]).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    stored = KnownVariant.of(case, verdict=Verdict.CRASH, trigger=["second run"]).model_dump_json()
    for again in (read_case(tmp_path), KnownVariant.model_validate_json(stored).case()):
        assert repr(again.inputs) == repr(case.inputs)
        assert lists(again) == [value is not None]


def test_a_range_of_integers_is_exact():
    bounds = np.array(2**53 + 1), np.array(2**53 + 6), np.array(2)
    assert lists(node_case("y = Range(a, b, c)", 11, *bounds)) == [[2**53 + n for n in (1, 3, 5)]]


def test_a_range_of_floats_may_end_as_its_own_type_rounds():
    case = node_case("y = Range(a, b, c)", 11, floats(0), floats(0.3), floats(0.1))
    results = ([0, 0.1, 0.2], [0, 0.1, 0.2, 0.3], [0, 0.1], [0, 0.1, 0.21])
    assert [verdict_on(case, y) for y in results] == [
        "agree",
        "agree",
        "wrong-shape",
        "wrong-value",
    ]


def test_a_diagonal_may_lie_far_outside():
    x = floats([[5, 5, 5]])
    assert lists(node_case("y = EyeLike<k=2>(a)", 9, x)) == [[[0, 0, 1]]]
    assert lists(node_case(f"y = EyeLike<k={2**63 - 1}>(a)", 9, x)) == [[[0, 0, 0]]]


@pytest.mark.parametrize("indices", [[2], [[1, 0]]])
def test_a_sparse_constant_is_dense(indices):
    parts = numpy_helper.from_array(C, "v"), numpy_helper.from_array(np.array(indices))
    case = graph_case("g () => (float[2,2] y) { y = Constant() }", 13)
    sparse = helper.make_attribute("sparse_value", helper.make_sparse_tensor(*parts, [2, 2]))
    case.model.graph.node[0].attribute.append(sparse)
    assert lists(case) == [[[0, 0], [4, 0]]]


def test_stopping_is_disputed_for_a_rounded_result_too():
    case = graph_case(DOUBLING.replace("Add(v, v)", "Exp(v)") % "", 13, np.array(2), floats(1))
    verdicts = [verdict_on(case, y) for y in (np.exp(np.e), np.e, 4)]
    assert verdicts == ["agree", "disputed", "wrong-value"]


@pytest.mark.parametrize(("declared", "is_lawful"), [("float[?]", True), ("float[?,?]", False)])
def test_a_loop_must_carry_the_ranks_that_its_body_declares(declared, is_lawful):
    text = f"""g (int64 n, float[2] x) => (float[?] y) {{ t = Abs(x) y = Loop(n, , t) <body =
        b (int64 i, bool c, {declared} v) => (bool d, {declared} w) {{
        d = Identity(c) w = Neg(v) }}> }}"""
    assert is_valid(graph_case(text, 13, np.array(2), floats([1, 2])).model) is is_lawful


def test_a_mistake_in_a_trip_that_a_runtime_may_skip_is_not_judged():
    text = """g (int64 n, float[2] x) => (float[?] y) { y = Loop(n, , x) <body =
        b (int64 i, bool c, float[?] v) => (bool d, float[?] w) {
        d = Not(c) s = Add(v, x) w = Concat<axis=0>(s, s) }> }"""
    with pytest.raises(NoOracle, match="mistake"):
        expectations(graph_case(text, 13, np.array(2), floats([1, 2])))
