"""Failures that need state, threads or a large case, and how they are told."""

from pathlib import Path

import numpy as np
import pytest
from helpers import expected, floats, node_case, read_json, sample, save_case

from opdiff.backends.worker.onnxruntime.defaults import default_options
from opdiff.core.values import value_text
from opdiff.strategies.scope import Scope
from opdiff.triage.second_opinions import _with_nan

OUT = "opdiff-report"


def fuzz(opdiff, fault, op, examples, *options):
    budget = ("--examples", examples, "--seed", 1, "--jobs", 1, "--dtype", "float32")
    ran = opdiff("fuzz", "--backend", f"tuned:{fault}", "--op", op, *budget, *options)
    return ran, read_json(OUT)["findings"]


def test_a_session_has_up_to_five_runs_whose_shapes_change():
    cases = sample("Relu", 600)
    assert {len(case.inputs) for case in cases} == {1, 2, 3, 4, 5}
    assert any(len({run[0].shape for run in case.inputs if run}) > 2 for case in cases)


@pytest.mark.slow
def test_a_fault_in_the_fourth_run_is_found(opdiff):
    _, findings = fuzz(
        opdiff, "conv_keeps_buffer_from_the_first_run", "Conv", 1000, "--without", "large"
    )
    assert len(list(Path(OUT, findings[0]["path"]).glob("test_data_set_*"))) == 4


@pytest.mark.slow
def test_constants_that_sessions_mix_up_are_found(opdiff):
    ran, findings = fuzz(opdiff, "matmul_packed_weights_cached_by_shape", "MatMul", 3000)
    assert ran.status == 1
    assert Path(OUT, findings[0]["path"], "ran_before").is_dir()


@pytest.mark.slow
def test_a_large_failure_names_its_threshold_and_is_small_enough_to_post(opdiff):
    _, (finding,) = fuzz(opdiff, "softmax_too_large_over_a_vocabulary", "Softmax", 2000)
    head = finding["variants"][0]
    assert head["size"][0] == 32_000
    assert head["trigger"] == ["row>=32000"]
    folder = Path(OUT, finding["path"])
    assert max((folder / name).stat().st_size for name in ("repro.py", "issue.md")) < 20_000
    assert opdiff("accept", folder).status == 0
    assert (
        opdiff("replay", folder, "--backend", "tuned:softmax_too_large_over_a_vocabulary").status
        == 0
    )


def test_cuda_computes_in_float32_unless_asked():
    assert default_options("CUDAExecutionProvider", "1.32.0") == {"use_tf32": "0"}
    assert default_options("CUDAExecutionProvider", "1.17.3") == {}  # which has no such option
    assert default_options("CPUExecutionProvider", "1.32.0") == {}


@pytest.mark.parametrize(
    ("faults", "verdicts"), [("", []), ("max-drops-nan", []), ("max-drops-first-nan", ["disputed"])]
)
def test_passing_over_nan_is_disputed_only_if_it_is_kept_elsewhere(opdiff, faults, verdicts):
    Path("faults").write_text(faults)
    case = save_case(node_case("y = Max(a, b)", 13, floats([np.nan]), floats([1])), "case")
    opdiff("replay", case, "--backend", "mocks:young", "--out", OUT)
    assert [finding["verdict"] for finding in read_json(OUT)["findings"]] == verdicts


@pytest.mark.parametrize(
    "op", ["Relu", "Clip", "Max", "ReduceMax", "MaxPool", "ArgMax", "ScatterND"]
)
def test_every_operator_that_may_drop_nan_can_be_asked_again(op):
    cases = (_with_nan(Scope(op), {"dtype": "float32"}, seed) for seed in range(120))
    assert sum(any(t.value == "NaN" for t in expected(case).traits) for case in cases) > 50


def test_a_long_result_is_shown_where_it_first_differs():
    text = value_text(np.arange(1000), focus=500)
    assert text.startswith("[498 before ..., 498, 499, 500, ")
    assert text.endswith(" 509, ... 490 more]")
