"""What is done for speed changes no result."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import floats, node_case, read_json
from onnx import helper, numpy_helper

from opdiff.backends._client import Worker
from opdiff.backends._spec import BackendSpec
from opdiff.core._dtypes import DTYPES, STRING, onnx_code
from opdiff.core._expectation import PrecisionProfile
from opdiff.core._protos import declaration, tensor_proto
from opdiff.judge._judge import judge_many
from opdiff.judge._question import FirstLook, Question
from opdiff.search._known import load_known


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_parts_of_a_model_are_as_onnx_writes_them(dtype):
    for shape in ((), (0, 2), (3, 2)):
        value = np.full(shape, "a" if dtype == STRING else 1, dtype).T
        assert tensor_proto(value, "w") == numpy_helper.from_array(value, "w")
    for dims in ((), (0, None, "n")):
        written = helper.make_tensor_value_info("x", onnx_code(dtype), dims)
        assert declaration("x", dtype, dims) == written


def test_a_result_that_misses_the_first_look_is_judged_in_full():
    """onnxruntime folds the mean into the bias, which loses digits that subtracting would keep."""
    x, one, mean = floats([[10_000.3]]), floats([1.1]), floats([10_000.1])
    case = node_case("y = BatchNormalization(a, b, c, d, e)", 15, x, one, floats([0]), mean, one)
    first, full = FirstLook(case, PrecisionProfile()), Question(case, PrecisionProfile())
    with Worker(BackendSpec()) as worker:
        (judgement,) = judge_many([first], worker, 30)
    narrow, wide = (question.evaluations[0].outputs[0] for question in (first, full))
    assert narrow.bound < abs(judgement.got - narrow.value) <= wide.bound
    assert judgement.verdict == "agree"


def test_only_the_shipped_known_findings_of_other_operators_are_left_unread():
    everything = load_known()
    assert load_known(ops={known.op for known in everything.values()}).keys() == everything.keys()
    assert {known.op for known in load_known(ops=["Pad"]).values()} == {"Pad"}


def test_copies_of_a_known_finding_are_one_finding_and_each_is_fixed(opdiff):
    def fuzz(fault, *more):
        Path("mine.py").write_text(f"from planted import {fault} as backend\n")
        shutil.rmtree("__pycache__", ignore_errors=True)
        options = ("--op", "ScatterND", "--examples", 150, "--seed", 1, "--jobs", 1)
        opdiff("fuzz", "--backend", "mine:backend", *options, *more)
        return read_json("opdiff-report")

    (finding,) = fuzz("scatter_min_as_max")["findings"]
    opdiff("accept", Path("opdiff-report", finding["path"]), "--why", "It is min.")
    (path,) = Path("opdiff-known").iterdir()
    shutil.copy(path, path.with_stem("copy"))
    (known,) = fuzz("scatter_min_as_max", "--known", "opdiff-known")["findings"]
    assert (known["status"], known["cases"]) == ("known", finding["cases"])
    fixed = fuzz("sound", "--known", "opdiff-known")["fixed"]
    assert {entry["name"] for entry in fixed} == {path.stem, "copy"}
