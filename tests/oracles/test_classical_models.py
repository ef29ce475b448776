"""The oracles of ai.onnx.ml, on cases that can be worked out by hand."""

import math

import numpy as np
import pytest
from helpers import expectations, floats, verdict_on
from onnx import helper, parser

from opdiff import Case
from opdiff.core.errors import InvalidCase
from opdiff.core.expectation import example_of
from opdiff.core.folder import folder_files, read_case
from opdiff.findings.known_file import StoredCase
from opdiff.strategies.scope import Scope

NAN = math.nan
STUMP = """nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2], nodes_featureids=[0,0,0],
    nodes_values=[1.0,0.0,0.0], nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0]"""


def case(node, *inputs, version=1, outputs="y"):
    names = [f"x{n}" for n in range(len(inputs))]
    parsed = parser.parse_node(f"{outputs} = ai.onnx.ml.{node}({', '.join(names)})")
    infos = (map(helper.make_empty_tensor_value_info, each) for each in (names, parsed.output))
    graph = helper.make_graph([parsed], "g", *map(list, infos))
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", version)]
    return Case(helper.make_model(graph, opset_imports=opsets), (inputs,))


def regressor(mode, x, more=""):
    votes = "target_treeids=[0,0], target_nodeids=[1,2], target_ids=[0,0]"
    votes += ", target_weights=[7.0,-2.0]"
    modes = f'nodes_modes=["BRANCH_{mode}","LEAF","LEAF"]'
    node = f"TreeEnsembleRegressor<n_targets=1, {STUMP}, {modes}, {votes}{more}>"
    return case(node, floats(x)[:, None])


def results(made):
    return [example_of(result).tolist() for result in expectations(made)]


@pytest.mark.parametrize(
    ("made", "right"),
    [
        (case("Scaler<offset=[1.0,2.0], scale=[2.0,0.5]>", np.array([[3, 4]])), [[4, 1]]),
        (case('Normalizer<norm="L1">', floats([[1, -3], [0, 0]])), [[0.25, -0.75], [0, 0]]),
        (case("Normalizer", floats([1, -4, 2])), [0.5, -2, 1]),
        (case("Imputer<imputed_value_floats=[5.0,6.0]>", floats([[[0, 0]]])), [[[5, 6]]]),
        (case("OneHotEncoder<cats_int64s=[4,1]>", floats([1.9, 3])), [[0, 1], [0, 0]]),
        (case("FeatureVectorizer", np.array([1]), np.array([2, 3])), [[1, 2, 3]]),
        (case("ArrayFeatureExtractor", floats([[1, 2, 3]]), np.array([2, 0])), [[3, 1]]),
        (case('DictVectorizer<string_vocabulary=["a","b"]>', {"b": floats(4)}), [[0, 4]]),
        (case('CastMap<map_form="SPARSE", max_map=3>', {2: floats(4)}), [[0, 0, 4]]),
        (case("CastMap", {9: floats(1), -1: floats(2)}), [[2, 1]]),
        (case('LabelEncoder<classes_strings=["a","b"]>', np.array([1, 2])), ["b", "_Unused"]),
        (
            case("LabelEncoder<keys_int64s=[1,1], values_int64s=[5,6]>", np.array([1]), version=4),
            [6],
        ),
        (case("LinearRegressor<coefficients=[1.0,2.0], intercepts=[3.0]>", floats([4, 5])), [[17]]),
        (regressor("LEQ", [0, 1, 2, NAN]), [[7], [7], [-2], [-2]]),
        (regressor("LT", [0, 1], ", base_values=[10.0]"), [[17], [8]]),
        (regressor("NEQ", [NAN]), [[-2]]),
        (regressor("GT", [NAN], ", nodes_missing_value_tracks_true=[1,0,0]"), [[7]]),
    ],
)
def test_right_values(made, right):
    assert results(made) == [right]


def test_a_single_score_is_transformed_too():
    made = regressor("LEQ", [0], ', post_transform="LOGISTIC"')
    assert [verdict_on(made, [[got]]) for got in (1 / (1 + math.exp(-7)), 7)] == [
        "agree",
        "wrong-value",
    ]


def test_either_of_two_top_classes_is_right():
    node = 'LinearClassifier<classlabels_strings=["a","b","c"], coefficients=[1.0,0.0,1.0]>'
    made = case(node, floats([[2]]), outputs="y, z")
    assert [verdict_on(made, [label]) for label in "abc"] == ["agree", "wrong-value", "agree"]


def test_each_pair_of_classes_has_a_vote():
    node = """SVMClassifier<classlabels_ints=[5,6,7], vectors_per_class=[1,1,1], rho=[0.0,0.0,0.0],
        support_vectors=[1.0,2.0,3.0], coefficients=[1.0,-1.0,-1.0,4.0,3.0,-1.0]>"""
    assert results(case(node, floats([[1]]), outputs="y, z")) == [[6], [[-1, 1, 3]]]


@pytest.mark.parametrize(
    "made",
    [
        case("OneHotEncoder<cats_int64s=[4], zeros=0>", np.array([1])),
        case("ArrayFeatureExtractor", floats([1]), np.array([1])),
        case("LinearRegressor<coefficients=[1.0]>", floats([[1, 2]])),
        case("ZipMap<classlabels_int64s=[1]>", floats([[1, 2]])),
        case('DictVectorizer<string_vocabulary=["a"]>', {"b": floats(4)}),
        regressor("SIMILAR", [0]),
    ],
)
def test_invalid_cases(made):
    with pytest.raises(InvalidCase):
        expectations(made)


@pytest.mark.parametrize("op", ["ZipMap", "DictVectorizer", "CastMap"])
@pytest.mark.parametrize("given", [{}, {"string labels": True, "key": np.dtype(object)}])
def test_maps_are_stored_and_read_back(op, given, tmp_path):
    made = Scope(f"ai.onnx.ml.{op}").build(given)
    for name, data in folder_files(made, [list(map(example_of, expectations(made)))]).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    assert read_case(tmp_path).inputs == StoredCase.of(made).case().inputs == made.inputs
