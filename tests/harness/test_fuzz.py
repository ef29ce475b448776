"""`opdiff fuzz` and `replay`, end to end."""

import json
import platform
import shlex
import shutil
import sys
import time
from pathlib import Path

import onnx
import pytest
from helpers import floats, node_case, read_json, run, save_case

from opdiff.core.backend_record import BackendRecord
from opdiff.operators.registry import operator_names, operator_of
from opdiff.triage.known import load_known

SOUND = ("--backend", "planted:sound")
QUICK = ("--seed", 1, "--jobs", 1)


@pytest.mark.slow
def test_the_dilated_same_bug_is_found_with_no_hint(opdiff):
    ran = opdiff("fuzz", "--no-known", "--op", "averagepool", "--examples", 150, *QUICK)
    report = read_json("opdiff-report")
    assert ran.status == 1
    assert report["backend"]["version"] == "1.32.0"
    assert report["totals"]["cases"] == sum(report["totals"]["verdicts"].values()) == 150
    (finding,) = (f for f in report["findings"] if "dilations>1" in f["trigger"])
    assert (finding["verdict"], finding["status"]) == ("wrong-shape", "new")
    assert "AveragePool-19: wrong shape on onnxruntime 1.32.0 (CPU, optimizations off)" in ran.out
    assert "\x1b" not in ran.out

    folder = Path("opdiff-report", finding["path"])
    assert f"replay: opdiff replay {folder} --no-known\n" in ran.out
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    assert onnx.load_tensor(folder / "test_data_set_0/output_0.pb").dims == [1, 1, 2]
    assert "dilations" in (folder / "issue.md").read_text()
    assert opdiff("replay", folder, "--no-known").status == 1
    assert opdiff("replay", folder, *SOUND).out == f"{folder}: agree\n"
    known = opdiff("replay", folder)
    assert known.status == 0
    assert "known: averagepool-same-ignores-dilations" in known.out
    shutil.copy(folder / "repro.py", "alone.py")
    assert run([sys.executable, "alone.py"], ".").returncode == 1


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="two bugs are in x86's blocked layout")
def test_known_findings_keep_a_run_green_and_are_listed(opdiff):
    ran = opdiff("fuzz", "--examples", 3, "--strict", *QUICK)
    report = read_json("opdiff-report")
    assert ran.status == 0
    assert list(report["operators"]) == operator_names()
    assert f"{len(operator_names())} operators: " in ran.out
    assert {finding["status"] for finding in report["findings"]} == {"known"}
    shipped = {path.stem: known for path, known in load_known().items() if known.op != "graph"}
    listed = {v["known"]["name"] for finding in report["findings"] for v in finding["variants"]}
    backend = BackendRecord.model_validate(report["backend"])
    due = (n for n, k in shipped.items() if k.applies_to(backend) and k.must_show_on(backend))
    assert set(due) - listed == set()
    assert report["fixed"] == []
    assert sum(finding["cases"] for finding in report["findings"]) > 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("reshape_int4_loses_sign", "Reshape"),
        ("reshape_ignores_allowzero", "Reshape"),
        ("gather_truncates_strings", "GatherND"),
        ("scatter_exits_without_updates", "ScatterND"),
        ("scatter_13_writes_in_place", "ScatterND"),
        ("pool_hangs_on_dilated_ceil", "AveragePool"),
    ],
)
def test_repro_and_replay_fail_while_the_bug_is_there(opdiff, name, op):
    only = {
        "reshape_int4_loses_sign": ["--dtype", "int4"],
        "gather_truncates_strings": ["--dtype", "string"],
    }
    options = ["--op", op, "--examples", 200, "--timeout", 1, *only.get(name, []), *QUICK]
    ran = opdiff("fuzz", "--backend", f"planted:{name}", *options)
    assert (ran.status, read_json("opdiff-report")["totals"]["cases"]) == (1, 200)
    words = shlex.split(ran.out.rsplit("replay: ", 1)[1].splitlines()[0])
    assert opdiff(*words[1:], "--timeout", 1).status == 1

    script = Path(words[2], "repro.py").read_text()
    assert "import opdiff" not in script
    for backend, status in ((name, 1), ("sound", 0)):
        Path("repro.py").write_text(script.replace(name, backend))
        assert run([sys.executable, "repro.py"], ".").returncode == status


@pytest.mark.slow
def test_the_same_seed_gives_the_same_cases_at_any_jobs_and_shards(opdiff):
    def seen(*runs):
        for options in runs:
            common = (
                "--backend",
                "unruly:recording",
                "--op",
                "Reshape,GatherND",
                "--examples",
                250,
            )
            assert opdiff("fuzz", *common, *options).status == 0
        lines = set()
        for path in Path().glob("seen-*.txt"):
            lines |= set(path.read_text().splitlines())
            path.unlink()
        return lines

    whole = seen(("--seed", 5, "--jobs", 1, "--out", "whole"))
    assert whole == seen(("--seed", 5, "--jobs", 2))
    assert whole == seen(
        *(("--seed", 5, "--shard", f"{i}/2", "--out", f"parts/{i}") for i in (1, 2))
    )
    assert len(whole - seen(("--seed", 6))) > 200

    assert opdiff("report", "parts", "--out", "merged").status == 0
    for op in ("Reshape", "GatherND"):
        assert (
            read_json("merged")["operators"][op]["grid"]
            == read_json("whole")["operators"][op]["grid"]
        )


def test_a_small_run_is_spread_over_its_shards_and_an_idle_one_passes(opdiff):
    counts = []
    for examples, shard in ((30, "1/3"), (30, "3/3"), (2, "3/3")):
        assert (
            opdiff(
                "fuzz", "--op", "Reshape", "--examples", examples, "--shard", shard, *QUICK
            ).status
            == 0
        )
        counts.append(read_json("opdiff-report")["totals"]["cases"])
    assert counts == [12, 9, 0]


def test_filters_hold_for_all_that_the_backend_is_given(opdiff):
    filters = ("--dtype", "double", "--dtype", "Float16", "--opset", "13,20")
    opdiff(
        "fuzz",
        "--backend",
        "unruly:recording",
        "--op",
        "Reshape",
        "--examples",
        80,
        *filters,
        *QUICK,
    )
    lines = [line for log in Path().glob("seen-*.txt") for line in log.read_text().splitlines()]
    assert {tuple(line.split()[:2]) for line in lines} == {
        (version, dtype) for version in ("13", "19") for dtype in ("float16", "float64")
    }


def test_a_fault_in_opdiff_is_no_verdict_on_the_runtime(opdiff, monkeypatch):
    sound = operator_of("Reshape").compute

    def broken(ctx, data, *rest, **attributes):
        return 1 / 0 if data.ndim == 5 else sound(ctx, data, *rest, **attributes)

    monkeypatch.setattr(operator_of("Reshape"), "compute", broken)
    ran = opdiff("fuzz", *SOUND, "--op", "Reshape", "--examples", 100, *QUICK)
    report = read_json("opdiff-report")
    assert (ran.status, report["findings"]) == (2, [])
    assert "fault in opdiff itself, on Reshape: ZeroDivisionError" in ran.err
    assert report["totals"]["cases"] > 80


def test_a_fault_in_opdiff_that_outlasts_a_job_s_turn_is_reported_too(opdiff, monkeypatch):
    def slow_and_broken(*_):
        time.sleep(0.6)
        raise ZeroDivisionError

    monkeypatch.setattr("opdiff.campaign.search.Search.record", slow_and_broken)
    ran = opdiff("fuzz", *SOUND, "--op", "Reshape", "--examples", 1, "--time", 60, *QUICK)
    assert "fault in opdiff itself, on Reshape: ZeroDivisionError" in ran.err


def test_strict_fails_on_disputed(opdiff, tmp_path):
    node = 'y = AveragePool<kernel_shape=[2], strides=[2], auto_pad="VALID", ceil_mode=1>(a)'
    folder = save_case(node_case(node, 11, floats([[[1, 2, 3]]])), tmp_path / "a case é")
    assert opdiff("replay", folder, "--no-known").status == 0
    assert opdiff("replay", folder / "model.onnx", "--no-known", "--strict").status == 1


def test_replay_gives_each_folder_its_line_and_ignores_stored_outputs(opdiff, tmp_path):
    case = node_case("y = AveragePool<kernel_shape=[2]>(a)", 11, floats([[[1, 2]]]))
    (save_case(case, tmp_path / "all/good") / "test_data_set_0/output_0.pb").write_bytes(b"junk")
    old = node_case("y = Relu(a)", 14, floats([1]))
    old.model.opset_import[0].version = 5
    save_case(old, tmp_path / "all/other")
    ran = opdiff("replay", "all")
    assert (ran.status, ran.out) == (
        0,
        "all/good: agree\nall/other: not judged: no oracle for Relu-1\n",
    )
    assert opdiff("replay", "all/other").status == 2


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("model.onnx", b"version https://git-lfs", "model.onnx: not a valid ONNX model"),
        ("model.onnx", b"", "model.onnx: not a valid ONNX model"),
        ("test_data_set_0/input_0.pb", None, "input_0.pb: missing"),
        ("test_data_set_0/input_0.pb", b"\xff\xff", "input_0.pb: not a valid ONNX value"),
        (
            "test_data_set_0/input_0.pb",
            onnx.numpy_helper.from_array(floats([1])).SerializeToString(),
            "holds float32[1], but input 'a' is float32[1,1,2]",
        ),
    ],
)
def test_a_damaged_case_is_named(opdiff, tmp_path, name, content, words):
    case = node_case("y = AveragePool<kernel_shape=[2]>(a)", 11, floats([[[1, 2]]]))
    path = save_case(case, tmp_path / "case") / name
    path.unlink() if content is None else path.write_bytes(content)
    ran = opdiff("replay", "case")
    assert (ran.status, ran.err.count("\n")) == (2, 1)
    assert words in ran.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("fuzz --op AveragePol", "unknown operator 'AveragePol'; did you mean AveragePool?"),
        ("fuzz --dtype flaot32", "did you mean float32?"),
        ("fuzz --op AveragePool --dtype int8", "no version of AveragePool has dtype int8"),
        ("fuzz --opset 13,99", "there is no opset 99"),
        ("fuzz --transform onnx.version_converter:convert_version", "target_version"),
        ("fuzz --backend nowhere:Backend", "No module named 'nowhere'"),
        ("fuzz --backend planted:absent", "'planted:absent'"),
        ("fuzz --backend json:loads", "has no prepare() method"),
        ("fuzz --backend onnxrutime", "did you mean onnxruntime?"),
        ("fuzz --provider CUDAExecutionProvider", "no provider 'CUDAExecutionProvider'"),
        ("fuzz --backend planted:sound --provider CPU", "is for onnxruntime"),
        ("fuzz --python /no/such/python", "no Python interpreter at /no/such/python"),
        ("fuzz --python false", "cannot load backend 'onnxruntime'"),
        ("fuzz --time soon", "'soon' is not a time"),
        ("fuzz --examples 0", "examples"),
        ("fuzz --shard 3/2", "'3/2' is not I/N"),
        ("fuzz --known nowhere", "nowhere: no such folder"),
        ("fuzz --exmaples 3", "--exmaples"),
        ("fuzz --examples 5 --op Abs --out /dev/null/report", "cannot write /dev/null/report"),
        ("fuzz --examples 5 --op Abs,Conv --backend unruly:skipping", "no case could be judged"),
        ("fuzz --examples 5 --op Abs --backend unruly:incompatible", "is_compatible"),
        ("fuzz --examples 5 --op Reshape --provider azure", "does not take the node"),
        ("replay nowhere", "nowhere: no such file or folder"),
        ("compare nowhere elsewhere", "nowhere"),
        ("report . --out merged", "no report.json"),
        ("accept . --why because", "not a finding's folder"),
    ],
)
def test_a_mistake_gets_one_clear_line(opdiff, arguments, words):
    ran = opdiff(*arguments.split())
    assert (ran.status, ran.err.count("\n")) == (2, 1)
    assert words in ran.err


def test_ops(opdiff):
    covered = json.loads(opdiff("ops", "--json").out)
    assert list(covered) == operator_names()
    assert covered["AveragePool"]["versions"] == [1, 7, 10, 11, 19, 22]
    assert {"int4", "string"} < set(covered["Reshape"]["dtypes"])
    assert "1, 6, 7, 9, 14, 15" in opdiff("ops").out
